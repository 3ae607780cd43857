"""Utilities for every layer: errors, logging, arrays, threads, caching, JSON and option declarations."""

"""Correlation, model scores, significance tests, audit and monitoring. Results are plain data; nothing is rendered."""

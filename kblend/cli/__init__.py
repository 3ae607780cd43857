"""The command line."""

from kblend.cli.commands import main

__all__ = ["main"]

"""The Python interface: a function for each command, and the `Pool` and `Blend` classes."""

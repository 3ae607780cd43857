"""Surrogate losses, their quadratic approximations over blocks of rows, and the solvers that minimize them."""

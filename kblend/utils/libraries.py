"""Imports of compiled libraries that may fail to load."""

from typing import Any

from kblend.utils.errors import KblendError


def import_lightgbm() -> Any:
    """Return the module. Its wheels need an OpenMP runtime that macOS and minimal Linux images do not have."""
    try:
        import lightgbm
    except (ImportError, OSError) as error:
        raise KblendError(
            f"LightGBM cannot be loaded: {str(error).partition('\n')[0]}. It requires OpenMP: run"
            " `brew install libomp` on macOS, or `apt-get install libgomp1` on Debian. `stack` and `climb` do not use"
            " LightGBM by default.",
            "missing_library",
        ) from error
    return lightgbm

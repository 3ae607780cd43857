"""Blend Kaggle-style prediction files: compare, average, hill-climb and stack, with cross-validated scores."""

from importlib import import_module
from typing import TYPE_CHECKING

from kblend.utils.errors import DataError, KblendError, UsageError

if TYPE_CHECKING:
    from kblend.api.apply import apply
    from kblend.api.blend import Blend
    from kblend.api.check import check
    from kblend.api.compare import compare
    from kblend.api.corr import corr
    from kblend.api.cross_predict import cross_predict
    from kblend.api.distill import distill
    from kblend.api.estimators import BlendClassifier, BlendRegressor
    from kblend.api.fit import auto, avg, climb, stack
    from kblend.api.history import history
    from kblend.api.load import Pool, load
    from kblend.api.monitor import monitor
    from kblend.api.plan import plan
    from kblend.api.score import score
    from kblend.api.select import select
    from kblend.api.serve import load_recipe

__version__ = "0.3.0"

__all__ = [
    "Blend",
    "BlendClassifier",
    "BlendRegressor",
    "DataError",
    "KblendError",
    "Pool",
    "UsageError",
    "apply",
    "auto",
    "avg",
    "check",
    "climb",
    "compare",
    "corr",
    "cross_predict",
    "distill",
    "history",
    "load",
    "load_recipe",
    "monitor",
    "plan",
    "score",
    "select",
    "stack",
]

# Imported on first use, so that `kblend --help` does not import numpy.
_NAMES_BY_API_MODULE = {
    "apply": ("apply",),
    "blend": ("Blend",),
    "check": ("check",),
    "compare": ("compare",),
    "corr": ("corr",),
    "cross_predict": ("cross_predict",),
    "distill": ("distill",),
    "estimators": ("BlendClassifier", "BlendRegressor"),
    "fit": ("auto", "avg", "climb", "stack"),
    "history": ("history",),
    "load": ("Pool", "load"),
    "monitor": ("monitor",),
    "plan": ("plan",),
    "score": ("score",),
    "select": ("select",),
    "serve": ("load_recipe",),
}

# Hidden from type checkers, which would otherwise accept any misspelled attribute.
if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for module_name, names in _NAMES_BY_API_MODULE.items():
            if name in names:
                return getattr(import_module(f"kblend.api.{module_name}"), name)
        raise AttributeError(f"module 'kblend' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__

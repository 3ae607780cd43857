"""Checks of a batch against the fit. They never change a prediction: they count its faults, or refuse it."""

from collections.abc import Iterator
from dataclasses import fields, is_dataclass

import numpy as np

from kblend.data.features import Feature
from kblend.data.predictions import ExtraColumn
from kblend.recipes.schema import ModelStatistics
from kblend.utils.arrays import Array
from kblend.utils.errors import DataError

MIN_BATCH_ROW_COUNT = 30
"""Fewer rows may all be unusual by chance."""
MIN_GAP_RATIO = 10
"""A batch is on another scale if its distance from the fit's range is this many times its own range."""
MISSING_TEXTS = ("", "nan", "None", "<NA>", "NaT")


def iter_features(value: object) -> Iterator[Feature]:
    """Yield the features in a fitted blender, at any depth."""
    if isinstance(value, Feature):
        yield value
    elif is_dataclass(value):
        for entry in fields(value):
            yield from iter_features(getattr(value, entry.name))
    elif isinstance(value, list | tuple) and value and not isinstance(value[0], int | float | str):
        for item in value:
            yield from iter_features(item)


def count_unseen_categories(feature: Feature, column: ExtraColumn) -> tuple[int, int]:
    """Return the number of rows whose category the fit did not have, and the number that have any."""
    is_present = np.array([label not in MISSING_TEXTS for label in column.labels], bool)
    is_unseen = is_present & np.isnan([feature.get_category_index(label) for label in column.labels])
    return int(is_unseen[column.values].sum()), int(is_present[column.values].sum())


def is_on_another_scale(values: Array, is_valid: Array, statistics: ModelStatistics) -> bool:
    """`values` are one model's `(outputs, rows)` after its transform, and `is_valid` marks the rows within bounds."""
    is_present = np.isfinite(values).all(axis=0)
    if is_present.sum() < MIN_BATCH_ROW_COUNT:
        return False
    if is_valid[is_present].mean() < 0.5:
        return True
    if not statistics.min_median_max:
        return False
    fitted_minimum, _, fitted_maximum = np.array(statistics.min_median_max)
    minimum, maximum = values[:, is_present].min(axis=1), values[:, is_present].max(axis=1)
    gaps = np.maximum(fitted_minimum - maximum, minimum - fitted_maximum)
    return bool(((gaps > MIN_GAP_RATIO * (maximum - minimum)) & (maximum > minimum)).all())


def build_batch_error(name: str, problem: str) -> DataError:
    return DataError(
        f"{name} {problem}. Pass it as it was at the fit, or pass check_batch=False to predict with fallbacks.",
        "batch_mismatch",
    )

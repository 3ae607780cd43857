"""`--clip`: the bounds that outlying predictions are clipped to."""

import numpy as np

from kblend.data.dataset import Dataset
from kblend.utils.console import Notes
from kblend.utils.errors import format_count, format_list

CENTRAL_QUANTILES = [0.02, 0.98]


def compute_clip_bounds(pool: Dataset) -> list[list[float]]:
    """Return `[minima, maxima]` by output: the range of the labels and of the models that have no outliers.

    Most of the models may have outliers, so the range grows from the median of their central quantiles.
    """
    splits = [split for split in (pool.oof, pool.test) if split]
    if pool.task.is_classification:
        return [[0.0] * splits[0].output_count, [1.0] * splits[0].output_count]
    model_bounds = np.array([split.get_bounds(name) for split in splits for name in split.names])
    minima, maxima = model_bounds[:, 0], model_bounds[:, 1]
    central_ranges = [
        np.quantile(split.get_sample(name), CENTRAL_QUANTILES, axis=1) for split in splits for name in split.names
    ]
    low, high = np.median(central_ranges, axis=0)
    if pool.y_true is None:
        # Extend to the nearest minimum and maximum of a model that cover the central range.
        low = np.max(minima, axis=0, where=minima <= low, initial=-np.inf)
        high = np.min(maxima, axis=0, where=maxima >= high, initial=np.inf)
    else:
        low = np.minimum(low, pool.y_true.min(axis=1))
        high = np.maximum(high, pool.y_true.max(axis=1))
    # Include every model that exceeds this range by at most half its width.
    margin = (high - low) / 2
    lower_bounds = np.minimum(low, np.min(minima, axis=0, where=minima >= low - margin, initial=np.inf))
    upper_bounds = np.maximum(high, np.max(maxima, axis=0, where=maxima <= high + margin, initial=-np.inf))
    return [lower_bounds.tolist(), upper_bounds.tolist()]


def log_clipped_counts(pool: Dataset, bounds: list[list[float]], notes: Notes) -> None:
    """Log how many values of each model lie outside `bounds`."""
    lower_bounds, upper_bounds = np.array(bounds)[..., None]
    descriptions = []
    for name in pool.models:
        arrays = (split.take(name) for split in (pool.oof, pool.test) if split)
        if count := sum(np.count_nonzero((values < lower_bounds) | (values > upper_bounds)) for values in arrays):
            descriptions.append(f"{format_count(int(count), 'value')} of {name}")
    notes.log_info(
        f"Clipped to between {lower_bounds.min():,.6g} and {upper_bounds.max():,.6g}:"
        f" {format_list(descriptions) or 'nothing'}."
    )

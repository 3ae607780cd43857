"""Bounds for the isolated spikes that forecasts of a volatile series have."""

import numpy as np

from kblend.analysis.audit.context import AuditContext
from kblend.analysis.audit.value_checks import check_outliers
from kblend.data.dataset import Dataset

MAX_SPIKE_FRACTION = 0.01
"""A model with a larger fraction of out-of-range values is invalid, and is left to the audit."""


def compute_spike_bounds(pool: Dataset) -> list[list[float]] | None:
    """Return `[minima, maxima]` of the target and of the models without spikes, if spikes would stop the run."""
    if pool.y_true is None or pool.task.is_classification or not pool.task.has_numeric_predictions:
        return None
    spiked_models = {finding.model for finding in check_outliers(AuditContext(pool)) if finding.is_blocking}
    if not spiked_models:
        return None
    splits = [split for split in (pool.oof, pool.test) if split]
    ranges = [split.get_bounds(name) for split in splits for name in split.names if name not in spiked_models]
    extremes = np.concatenate([*ranges, [pool.y_true.min(axis=1), pool.y_true.max(axis=1)]])
    low, high = extremes.min(axis=0), extremes.max(axis=0)
    for values in (split.take(name) for split in splits for name in spiked_models):
        if ((values < low[:, None]) | (values > high[:, None])).mean() > MAX_SPIKE_FRACTION:
            return None
    return [low.tolist(), high.tolist()]

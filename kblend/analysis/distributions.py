"""Descriptive statistics of predictions: means, quantiles and reliability curves."""

from dataclasses import dataclass, field

import numpy as np

from kblend.analysis.correlation import compute_ks_distance
from kblend.data.dataset import Dataset
from kblend.data.predictions import Predictions
from kblend.data.task import Task
from kblend.utils.arrays import Array
from kblend.utils.codec import json_key

RELIABILITY_BIN_COUNT = 10
QUANTILE_LEVELS = (0.02, 0.25, 0.5, 0.75, 0.98)


@dataclass(frozen=True)
class Overview:
    task: str = field(metadata=json_key("task"))
    row_counts: dict[str, int] = field(metadata=json_key("rows"))
    """By split."""
    means: dict[str, list[float]] = field(metadata=json_key("means"))
    """By model: the mean of the last output in each split."""
    notes: list[str] = field(metadata=json_key("notes"))


def _get_splits(pool: Dataset) -> dict[str, Predictions]:
    return {split_name: split for split_name, split in (("OOF", pool.oof), ("test", pool.test)) if split}


def summarize_pool(pool: Dataset) -> Overview:
    splits = _get_splits(pool)
    row_counts = {split_name: split.row_count for split_name, split in splits.items()}
    means = {name: [float(split.take(name)[-1].mean()) for split in splits.values()] for name in pool.models}
    return Overview(pool.task.kind, row_counts, means, list(pool.notes))


@dataclass(frozen=True)
class ReliabilityCurve:
    name: str
    squared_error: float
    """The Brier score for classification, else the MSE."""
    mean_predictions: list[float]
    mean_targets: list[float]


def compute_reliability_curve(name: str, y_true: Array, y_pred: Array, task: Task) -> ReliabilityCurve:
    """Return the mean prediction and mean target in quantile bins of `y_pred`. All outputs are pooled."""
    squared_error = ((y_pred - y_true) ** 2).mean(axis=1).sum() / task.independent_output_count
    y_pred, y_true = y_pred.ravel(), y_true.ravel()
    edges = np.unique(np.quantile(y_pred, np.linspace(0, 1, RELIABILITY_BIN_COUNT + 1)[1:-1]))
    bins = np.searchsorted(edges, y_pred)
    counts = np.bincount(bins)
    mean_predictions, mean_targets = (
        np.bincount(bins, values)[counts > 0] / counts[counts > 0] for values in (y_pred, y_true)
    )
    return ReliabilityCurve(name, float(squared_error), mean_predictions.tolist(), mean_targets.tolist())


@dataclass(frozen=True)
class Distribution:
    """The distribution of a model's last output."""

    model: str
    quantiles: dict[str, list[float]]
    """By split, at `QUANTILE_LEVELS`."""
    ks_distance: float | None
    """Between the OOF and test predictions; None with only one split."""


def compute_distributions(pool: Dataset) -> list[Distribution]:
    """Return each model's distribution on a sample of rows, by decreasing KS distance."""
    distributions = []
    for name in pool.models:
        samples = {split_name: np.sort(split.get_sample(name)[-1]) for split_name, split in _get_splits(pool).items()}
        quantiles = {
            split_name: np.quantile(values, QUANTILE_LEVELS).tolist() for split_name, values in samples.items()
        }
        ks_distance = compute_ks_distance(*samples.values()) if len(samples) == 2 else None
        distributions.append(Distribution(name, quantiles, ks_distance))
    return sorted(distributions, key=lambda distribution: -(distribution.ks_distance or 0))

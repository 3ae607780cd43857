"""Metrics on class labels.

`counts` holds confusion matrices of shape `(..., outputs, true classes, predicted classes)`, so that one call scores
every candidate threshold. The result is the mean over outputs.
"""

import numpy as np

from kblend.data.target import Target
from kblend.utils.arrays import Array, compute_weighted_mean

ZERO_TOLERANCE = 1e-9
"""Weighted counts up to this are rounding errors."""


def compute_confusion_matrix(
    true_codes: Array,
    predicted_codes: Array,
    sample_weight: Array | None,
    class_count: int,
    column_count: int | None = None,
) -> Array:
    """Count two `(outputs, rows)` arrays of codes into `(outputs, class_count, column_count or class_count)`."""
    column_count = column_count or class_count
    counts = [
        np.bincount(true * column_count + predicted, sample_weight, class_count * column_count)
        for true, predicted in zip(true_codes, predicted_codes)
    ]
    return np.array(counts, float).reshape(-1, class_count, column_count)


def _divide_or_zero(numerator: Array, denominator: Array) -> Array:
    return numerator / np.where(denominator > ZERO_TOLERANCE, denominator, np.inf)


def _compute_class_totals(counts: Array) -> tuple[Array, Array, Array]:
    """Return each class's true positives, support and predicted count."""
    return np.diagonal(counts, axis1=-2, axis2=-1), counts.sum(axis=-1), counts.sum(axis=-2)


def compute_accuracy(counts: Array) -> Array:
    true_positives, support, _ = _compute_class_totals(counts)
    return _divide_or_zero(true_positives.sum(axis=-1), support.sum(axis=-1)).mean(axis=-1)


def compute_balanced_accuracy(counts: Array) -> Array:
    true_positives, support, _ = _compute_class_totals(counts)
    recalls = _divide_or_zero(true_positives, support)
    return _divide_or_zero(recalls.sum(axis=-1), (support > 0).sum(axis=-1)).mean(axis=-1)


def compute_binary_f1(counts: Array) -> Array:
    true_positives, support, predicted = _compute_class_totals(counts)
    return _divide_or_zero(2 * true_positives, support + predicted)[..., 1].mean(axis=-1)


def compute_micro_f1(counts: Array) -> Array:
    return compute_binary_f1(counts.sum(axis=-3, keepdims=True))


def compute_macro_f1(counts: Array) -> Array:
    """Average F1 over the classes that occur in the target or in the predictions."""
    true_positives, support, predicted = _compute_class_totals(counts)
    occurrences = support + predicted
    class_scores = _divide_or_zero(2 * true_positives, occurrences)
    return _divide_or_zero(class_scores.sum(axis=-1), (occurrences > ZERO_TOLERANCE).sum(axis=-1)).mean(axis=-1)


def compute_fbeta(counts: Array, beta: float) -> Array:
    """Return the positive class's F-beta; with more than two classes, the macro average."""
    true_positives, support, predicted = _compute_class_totals(counts)
    class_scores = _divide_or_zero((1 + beta**2) * true_positives, beta**2 * support + predicted)
    if true_positives.shape[-1] == 2:
        return class_scores[..., 1].mean(axis=-1)
    is_present = support + predicted > ZERO_TOLERANCE
    return _divide_or_zero(class_scores.sum(axis=-1), is_present.sum(axis=-1)).mean(axis=-1)


def compute_mcc(counts: Array) -> Array:
    """Return the Matthews correlation coefficient, in Gorodkin's multiclass form."""
    true_positives, support, predicted = _compute_class_totals(counts)
    total = support.sum(axis=-1)
    covariance = true_positives.sum(axis=-1) * total - (support * predicted).sum(axis=-1)
    variance_product = (total**2 - (support**2).sum(axis=-1)) * (total**2 - (predicted**2).sum(axis=-1))
    return _divide_or_zero(covariance, np.sqrt(np.maximum(variance_product, 0))).mean(axis=-1)


def compute_kappa(counts: Array, distances: Array) -> Array:
    """Return Cohen's kappa, with `distances[i, j]` as the cost of predicting class `j` for class `i`."""
    _, support, predicted = _compute_class_totals(counts)
    expected_cost = _divide_or_zero(((support @ distances) * predicted).sum(axis=-1), support.sum(axis=-1))
    observed_cost = (counts * distances).sum(axis=(-2, -1))
    return _divide_or_zero(expected_cost - observed_cost, expected_cost).mean(axis=-1)


def compute_quadratic_kappa(counts: Array, levels: Array) -> Array:
    """Use squared differences between the values of `levels`, so that an unobserved level still adds distance."""
    return compute_kappa(counts, (levels[:, None] - levels) ** 2)


def compute_subset_accuracy(target: Target, codes: Array) -> float:
    return float(compute_weighted_mean((codes == (target.values > 0.5)).all(axis=0), target.weights))


def compute_samples_f1(target: Target, codes: Array) -> float:
    is_positive = target.values > 0.5
    true_positives = (is_positive & (codes > 0)).sum(axis=0)
    occurrences = is_positive.sum(axis=0) + codes.sum(axis=0)
    return float(compute_weighted_mean(_divide_or_zero(2 * true_positives, occurrences), target.weights))

"""Metrics that are means over rows. `y_true` and `y_pred` are `(outputs, rows)` arrays."""

import numpy as np

from kblend.data.target import Target
from kblend.utils.arrays import Array, find_top_class, sum_arrays

LOG_LOSS_EPSILON = 1e-15
"""Kaggle's clipping bound for probabilities."""


def compute_log_losses(y_true: Array, y_pred: Array, is_multiclass: bool) -> Array:
    """Follow Kaggle: class probabilities are divided by their sum, and then clipped."""
    lower, upper = LOG_LOSS_EPSILON, 1 - LOG_LOSS_EPSILON
    if is_multiclass:
        probabilities = np.clip(y_pred / np.maximum(y_pred.sum(axis=0), 1e-300), lower, upper)
        return -np.einsum("kr,kr->r", y_true, np.log(probabilities, out=probabilities))[None]
    complement = 1 - y_true
    if (y_true * complement).any():
        probabilities = np.clip(y_pred, lower, upper)
        return -(y_true * np.log(probabilities) + complement * np.log1p(-probabilities))
    # Hard labels need only the logarithm of the true class's probability, which is computed in place.
    likelihoods = complement
    likelihoods += (y_true - complement) * y_pred
    np.clip(likelihoods, lower, upper, out=likelihoods)
    return np.negative(np.log(likelihoods, out=likelihoods), out=likelihoods)


def compute_kl_divergences(y_true: Array, y_pred: Array, is_multiclass: bool) -> Array:
    """Return the cross-entropy minus the entropy of `y_true`."""
    return compute_log_losses(y_true, y_pred, is_multiclass) - compute_log_losses(y_true, y_true, is_multiclass)


def compute_brier_losses(y_true: Array, y_pred: Array, is_multiclass: bool) -> Array:
    errors = compute_squared_errors(y_true, y_pred)
    return errors.sum(axis=0, keepdims=True) if is_multiclass else errors


def compute_class_weights(target: Target, is_multiclass: bool) -> Array:
    """Return the inverse frequency of each row's class: `(1, rows)` if multiclass, else `(outputs, rows)`."""

    def divide_by_class_size(indicators: Array) -> Array:
        return indicators / np.maximum(indicators.sum(axis=1, keepdims=True), 1e-9)

    if is_multiclass:
        return divide_by_class_size(target.values).sum(axis=0, keepdims=True)
    return sum_arrays(map(divide_by_class_size, (target.values, 1 - target.values)))


def compute_balanced_log_loss(target: Target, y_pred: Array, is_multiclass: bool) -> float:
    weights = compute_class_weights(target, is_multiclass) * (1 if target.weights is None else target.weights)
    losses = compute_log_losses(target.values, y_pred, is_multiclass)
    return float(np.mean((losses * weights).sum(axis=1) / weights.sum(axis=1)))


def compute_squared_errors(y_true: Array, y_pred: Array) -> Array:
    errors = y_pred - y_true
    with np.errstate(over="ignore"):
        return np.square(errors, out=errors)


def compute_squared_log_errors(y_true: Array, y_pred: Array) -> Array:
    return compute_squared_errors(np.log1p(y_true), np.log1p(np.maximum(y_pred, 0)))


def compute_squared_relative_errors(y_true: Array, y_pred: Array) -> Array:
    return compute_squared_errors(y_true, y_pred) / y_true**2


def compute_absolute_errors(y_true: Array, y_pred: Array) -> Array:
    errors = y_pred - y_true
    return np.abs(errors, out=errors)


def compute_relative_errors(y_true: Array, y_pred: Array) -> Array:
    return compute_absolute_errors(y_true, y_pred) / np.maximum(np.abs(y_true), np.finfo(float).eps)


def compute_symmetric_errors(y_true: Array, y_pred: Array) -> Array:
    return 2 * compute_absolute_errors(y_true, y_pred) / np.maximum(np.abs(y_true) + np.abs(y_pred), 1e-300)


def compute_pinball_losses(y_true: Array, y_pred: Array, quantile: float | Array) -> Array:
    residuals = y_true - y_pred
    return np.maximum(quantile * residuals, (quantile - 1) * residuals)


def compute_winkler_scores(y_true: Array, y_pred: Array, alpha: float) -> Array:
    """Return the width of each `1 - alpha` interval, plus `2 / alpha` times the target's distance from it."""
    lower, upper = y_pred
    distances = np.maximum(lower - y_true[0], 0) + np.maximum(y_true[0] - upper, 0)
    return (upper - lower + 2 / alpha * distances)[None]


def score_true_class_ranks(y_true: Array, y_pred: Array, score_by_rank: Array) -> Array:
    """Return `(1, rows)` scores for the rank of each row's true class. Ranks past the table get its last entry.

    Tied classes are ranked by class index.
    """
    true_classes = find_top_class(y_true)
    true_class_predictions = np.take_along_axis(y_pred, true_classes[None], axis=0)
    is_earlier_tie = (y_pred == true_class_predictions) & (np.arange(len(y_pred))[:, None] < true_classes)
    ranks = ((y_pred > true_class_predictions) | is_earlier_tie).sum(axis=0)
    return score_by_rank[np.minimum(ranks, len(score_by_rank) - 1)][None]

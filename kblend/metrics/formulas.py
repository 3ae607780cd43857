"""Metrics that are not means over rows: AUC, average precision, R² and correlations.

A `Formula` takes one output as `(rows,)` arrays, and returns NaN where the metric is undefined.
"""

from collections.abc import Callable

import numpy as np

from kblend.data.target import Target
from kblend.metrics.row_values import compute_absolute_errors, compute_squared_errors
from kblend.utils.arrays import Array, compute_doubled_ranks, compute_weighted_mean, find_run_starts
from kblend.utils.threads import map_in_threads

type Formula = Callable[[Array, Array, Array | None], float]
"""From `y_true`, `y_pred` and `sample_weight` to a score."""

AMEX_NEGATIVE_WEIGHT = 20.0
AMEX_TOP_FRACTION = 0.04
DISCARDED_MANTISSA_BITS = 13
"""Of float32's 23. The other 10 give 1,024 histogram bins per power of two."""
FIRST_BIN = (127 - 30) << 10
"""The leading bits of 2 ** -30. All smaller predictions are in the same bin."""


def average_over_outputs(formula: Formula) -> Callable[[Target, Array], float]:
    """Return a scorer that averages `formula` over the outputs where it is defined."""

    def compute_score(target: Target, y_pred: Array) -> float:
        scores = [formula(*columns, target.weights) for columns in zip(target.values, y_pred)]
        defined_scores = [score for score in scores if not np.isnan(score)]
        return float(np.mean(defined_scores)) if defined_scores else np.nan

    return compute_score


def _group_ties(y_true: Array, y_pred: Array, sample_weight: Array | None) -> tuple[Array, Array, Array, Array]:
    """Return the ascending sort order, the start of each run of ties, and each run's positive and negative weight."""
    order = np.argsort(y_pred)
    starts = find_run_starts(y_pred[order])
    positives = y_true[order]
    negatives = 1 - positives
    if sample_weight is not None:
        positives, negatives = positives * sample_weight[order], negatives * sample_weight[order]
    if len(starts) < len(y_pred):
        positives, negatives = np.add.reduceat(positives, starts), np.add.reduceat(negatives, starts)
    return order, starts, positives, negatives


def _sort_by_class(y_true: Array, y_pred: Array, sample_weight: Array | None) -> tuple[Array, Array] | None:
    """Return the sorted predictions of the positives and of the negatives, which is much faster than `argsort`.

    Return None unless the rows are unweighted and have hard labels of both classes.
    """
    is_positive, is_negative = y_true == 1, y_true == 0
    positive_count, negative_count = np.count_nonzero(is_positive), np.count_nonzero(is_negative)
    has_soft_labels = positive_count + negative_count < len(y_true)
    if sample_weight is not None or has_soft_labels or not (positive_count and negative_count):
        return None
    positives, negatives = np.compress(is_positive, y_pred), np.compress(is_negative, y_pred)
    positives.sort()
    negatives.sort()
    return positives, negatives


def _compute_histograms(y_true: Array, y_pred: Array, sample_weight: Array | None) -> tuple[Array, Array]:
    """Return the positive and negative weight in narrow bins of ascending prediction, without sorting."""
    # Positive floats have the same order as their bit patterns.
    leading_bits = y_pred.astype(np.float32).view(np.int32) >> DISCARDED_MANTISSA_BITS
    bins = np.maximum(leading_bits - FIRST_BIN, 0).astype(np.intp)
    positives = np.bincount(bins, y_true if sample_weight is None else y_true * sample_weight)
    return positives, np.maximum(np.bincount(bins, sample_weight) - positives, 0)


def compute_auc(y_true: Array, y_pred: Array, sample_weight: Array | None) -> float:
    """Return the ROC AUC as the normalized Mann-Whitney U statistic, in which a tied pair counts one half."""
    if sorted_classes := _sort_by_class(y_true, y_pred, sample_weight):
        positives, negatives = sorted_classes
        lower_counts = np.searchsorted(negatives, positives)
        is_tied = negatives[np.minimum(lower_counts, len(negatives) - 1)] == positives
        tie_counts = np.searchsorted(negatives, positives[is_tied], side="right") - lower_counts[is_tied]
        return float((lower_counts.sum() + tie_counts.sum() / 2) / (len(positives) * len(negatives)))
    _, _, positives, negatives = _group_ties(y_true, y_pred, sample_weight)
    pair_weight = positives.sum() * negatives.sum()
    return float(positives @ (np.cumsum(negatives) - negatives / 2) / pair_weight) if pair_weight else np.nan


def compute_auc_bound(y_true: Array, y_pred: Array, sample_weight: Array | None) -> float:
    """Return an upper bound on the AUC: its value if the positives ranked highest within each histogram bin."""
    positives, negatives = _compute_histograms(y_true, y_pred, sample_weight)
    pair_weight = positives.sum() * negatives.sum()
    return float(positives @ np.cumsum(negatives) / pair_weight) if pair_weight else np.nan


def compute_auc_row_losses(y_true: Array, y_pred: Array, sample_weight: Array | None) -> Array:
    """Return DeLong's structural components as `(outputs, rows)` losses, omitting outputs with only one class.

    Their mean is 1 - AUC, and their variance gives that of the AUC.
    """
    losses = []
    for labels, predictions in zip(y_true, y_pred):
        order, starts, positives, negatives = _group_ties(labels, predictions, sample_weight)
        positive_sum, negative_sum = positives.sum(), negatives.sum()
        if not positive_sum or not negative_sum:
            continue
        negatives_below = (np.cumsum(negatives) - negatives / 2) / negative_sum
        positives_above = 1 - (np.cumsum(positives) - positives / 2) / positive_sum
        auc = positives @ negatives_below / positive_sum
        tie_indices = np.empty(len(predictions), np.intp)
        tie_indices[order] = np.repeat(np.arange(len(starts)), np.diff(starts, append=len(predictions)))
        influence = (
            labels * (negatives_below[tie_indices] - auc) / positive_sum
            + (1 - labels) * (positives_above[tie_indices] - auc) / negative_sum
        )
        losses.append(1 - auc - influence * (positive_sum + negative_sum))
    return np.array(losses) if losses else np.zeros((1, y_true.shape[1]))


def compute_partial_auc(y_true: Array, y_pred: Array, sample_weight: Array | None, min_recall: float) -> float:
    """Return the area under the ROC curve and above the true positive rate `min_recall`."""
    _, _, positives, negatives = _group_ties(y_true, y_pred, sample_weight)
    if not (positives.any() and negatives.any()):
        return np.nan
    # The false negative rate and the true negative rate, by ascending threshold.
    miss_rates = np.append(0, np.cumsum(positives)) / positives.sum()
    specificities = np.append(0, np.cumsum(negatives)) / negatives.sum()
    max_miss_rate = 1 - min_recall
    stop = np.searchsorted(miss_rates, max_miss_rate, side="right")
    last_specificity = np.interp(max_miss_rate, miss_rates[stop - 1 : stop + 1], specificities[stop - 1 : stop + 1])
    heights = np.append(specificities[:stop], last_specificity)
    return float(np.trapezoid(heights, np.append(miss_rates[:stop], max_miss_rate)))


def compute_gini(
    y_true: Array, y_pred: Array, sample_weight: Array | None, auc_formula: Formula = compute_auc
) -> float:
    """Return the area between the Lorenz curve and the diagonal, divided by that of a perfect ordering."""
    if sample_weight is None and ((y_true == 0) | (y_true == 1)).all():
        return 2 * auc_formula(y_true, y_pred, None) - 1

    def compute_lorenz_area(sort_keys: Array) -> float:
        _, _, target_sums, complement_sums = _group_ties(y_true, sort_keys, sample_weight)
        weight_sums = target_sums + complement_sums
        return float(target_sums @ (np.cumsum(weight_sums) - weight_sums / 2 - weight_sums.sum() / 2))

    return compute_lorenz_area(y_pred) / compute_lorenz_area(y_true) if y_true.min() < y_true.max() else np.nan


def compute_average_precision(y_true: Array, y_pred: Array, sample_weight: Array | None) -> float:
    if sorted_classes := _sort_by_class(y_true, y_pred, sample_weight):
        positives, negatives = sorted_classes
        true_positives = len(positives) - np.searchsorted(positives, positives)
        false_positives = len(negatives) - np.searchsorted(negatives, positives)
        return float(np.mean(true_positives / (true_positives + false_positives)))
    _, _, positives, negatives = _group_ties(y_true, y_pred, sample_weight)
    return _average_precisions(positives[::-1], np.cumsum(negatives[::-1]))


def compute_average_precision_bound(y_true: Array, y_pred: Array, sample_weight: Array | None) -> float:
    """Return an upper bound on average precision: its value if the positives tied for first in each histogram bin."""
    positives, negatives = (histogram[::-1] for histogram in _compute_histograms(y_true, y_pred, sample_weight))
    return _average_precisions(positives, np.cumsum(negatives) - negatives)


def _average_precisions(positives: Array, false_positives: Array) -> float:
    """Average the precision over descending thresholds, weighted by the `positives` that each threshold adds."""
    true_positives = np.cumsum(positives)
    if not true_positives[-1]:
        return np.nan
    precisions = true_positives / np.maximum(true_positives + false_positives, 1e-300)
    return float(positives @ precisions / true_positives[-1])


def compute_amex(y_true: Array, y_pred: Array, sample_weight: Array | None) -> float:
    """Return the mean of the normalized Gini coefficient and the recall in the top 4%, with negatives weighted 20."""
    if not y_true.min() < y_true.max():
        return np.nan
    weights = np.where(y_true > 0.5, 1.0, AMEX_NEGATIVE_WEIGHT) * (1 if sample_weight is None else sample_weight)

    def compute_gini_and_recall(sort_keys: Array) -> tuple[float, float]:
        # Negatives come first among ties, so that the row order cannot leak the target.
        order = np.lexsort((y_true, -sort_keys))
        cumulative_weights = np.cumsum(weights[order])
        true_positives = np.cumsum((y_true * weights)[order])
        recalls = true_positives / true_positives[-1]
        gini = (recalls - cumulative_weights / cumulative_weights[-1]) @ weights[order]
        top_count = np.searchsorted(cumulative_weights, int(AMEX_TOP_FRACTION * cumulative_weights[-1]), side="right")
        return gini, recalls[top_count - 1] if top_count else 0.0

    gini, recall = compute_gini_and_recall(y_pred)
    return float(gini / compute_gini_and_recall(y_true)[0] + recall) / 2


def compute_r2(y_true: Array, y_pred: Array, sample_weight: Array | None) -> float:
    variance = compute_weighted_mean((y_true - compute_weighted_mean(y_true, sample_weight)) ** 2, sample_weight)
    if not variance:
        return np.nan
    return float(1 - compute_weighted_mean(compute_squared_errors(y_true, y_pred), sample_weight) / variance)


def compute_median_error(y_true: Array, y_pred: Array, sample_weight: Array | None) -> float:
    """Return the median absolute error; with weights, the mean of the lower and upper weighted medians."""
    errors = compute_absolute_errors(y_true, y_pred)
    if sample_weight is None:
        return float(np.median(errors))
    order = np.argsort(errors)
    cumulative_weights = np.cumsum(sample_weight[order])
    lower_index = np.searchsorted(cumulative_weights, cumulative_weights[-1] / 2, side="left")
    upper_index = np.searchsorted(cumulative_weights, cumulative_weights[-1] / 2, side="right")
    return float(errors[order[[lower_index, upper_index]]].mean())


def compute_pearson(y_true: Array, y_pred: Array, sample_weight: Array | None) -> float:
    """Return the Pearson correlation: NaN for a constant target, and 0 for constant predictions."""
    if y_true.min() == y_true.max():
        return np.nan
    if y_pred.min() == y_pred.max():
        return 0.0
    true_deviations = y_true - compute_weighted_mean(y_true, sample_weight)
    predicted_deviations = y_pred - compute_weighted_mean(y_pred, sample_weight)
    true_variance = compute_weighted_mean(true_deviations * true_deviations, sample_weight)
    predicted_variance = compute_weighted_mean(predicted_deviations * predicted_deviations, sample_weight)
    covariance = compute_weighted_mean(true_deviations * predicted_deviations, sample_weight)
    return float(covariance / np.sqrt(true_variance * predicted_variance))


def compute_spearman(y_true: Array, y_pred: Array, sample_weight: Array | None) -> float:
    """Return the Pearson correlation of the midranks. An integer weight is equivalent to repeating the row."""

    def compute_midranks(values: Array) -> Array:
        if sample_weight is None:
            return compute_doubled_ranks(values).astype(float)
        _, tie_indices = np.unique(values, return_inverse=True)
        tie_weights = np.bincount(tie_indices, sample_weight)
        return (np.cumsum(tie_weights) - tie_weights / 2)[tie_indices]

    true_ranks, predicted_ranks = map_in_threads(compute_midranks, [y_true, y_pred], 8 * len(y_true))
    return compute_pearson(true_ranks, predicted_ranks, sample_weight)

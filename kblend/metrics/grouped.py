"""Metrics within groups. A `GroupFormula` takes one output, and returns each group's score, or NaN if undefined."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from kblend.data.target import Target
from kblend.metrics.metric import GroupScorer, Metric
from kblend.utils.arrays import Array
from kblend.utils.grouping import Grouping

type GroupFormula = Callable[[Grouping, Array, Array, Array | None], Array]

MAX_CONFUSION_CELLS = 20_000_000
"""The limit for all groups' confusion matrices together."""
MIN_LOG_ARGUMENT = 1e-9


def average_over_outputs(formula: GroupFormula) -> GroupScorer:
    """Return a scorer that averages each group's `formula` over the outputs where it is defined."""

    def compute_scores(target: Target, y_pred: Array) -> Array:
        with np.errstate(invalid="ignore", divide="ignore"):
            scores = np.array([formula(target.grouping, *pair, target.weights) for pair in zip(target.values, y_pred)])
            return np.nansum(scores, axis=0) / np.count_nonzero(~np.isnan(scores), axis=0)

    return compute_scores


def compute_pearson(groups: Grouping, y_true: Array, y_pred: Array, sample_weight: Array | None) -> Array:
    def compute_deviations(values: Array) -> Array:
        # Subtracting one of the group's values first makes a constant group exactly 0.
        offsets = np.empty(len(groups))
        offsets[groups.group_indices] = values
        return groups.subtract_means(values - offsets[groups.group_indices], sample_weight)

    true_deviations, predicted_deviations = compute_deviations(y_true), compute_deviations(y_pred)
    true_squares = groups.compute_sums(true_deviations * true_deviations, sample_weight)
    predicted_squares = groups.compute_sums(predicted_deviations * predicted_deviations, sample_weight)
    products = groups.compute_sums(true_deviations * predicted_deviations, sample_weight)
    return products / np.sqrt(true_squares * np.where(predicted_squares > 0, predicted_squares, 1))


def compute_spearman(groups: Grouping, y_true: Array, y_pred: Array, sample_weight: Array | None) -> Array:
    return compute_pearson(groups, groups.compute_ranks(y_true), groups.compute_ranks(y_pred), sample_weight)


def compute_auc(groups: Grouping, y_true: Array, y_pred: Array, sample_weight: Array | None) -> Array:
    order = groups.sort_rows_descending(y_pred)
    starts, lengths = groups.find_ties(y_pred[order])
    weights = 1 if sample_weight is None else sample_weight[order]
    positives, negatives = y_true[order] * weights, (1 - y_true)[order] * weights
    positives_above = groups.compute_cumulative_sums(positives)
    if len(starts) < len(y_pred):
        tied_positives = np.add.reduceat(positives, starts)
        positives_above = np.repeat(positives_above[starts + lengths - 1] - tied_positives / 2, lengths)
    pair_weights = groups.sum_sorted_values(positives) * groups.sum_sorted_values(negatives)
    return groups.sum_sorted_values(positives_above * negatives) / pair_weights


def _sort_gains(groups: Grouping, gains: Array, y_pred: Array, average_ties: bool) -> Array:
    """Sort `gains` by group and descending prediction. Ties are averaged, or else have their relevant rows last."""
    order = groups.sort_rows_descending(y_pred)
    sorted_gains = gains[order]
    starts, lengths = groups.find_ties(y_pred[order])
    if len(starts) == len(y_pred):
        return sorted_gains
    tie_sums = np.add.reduceat(sorted_gains, starts)
    if average_ties:
        return np.repeat(tie_sums / lengths, lengths)
    return (np.arange(len(gains)) >= np.repeat(starts + lengths - tie_sums, lengths)).astype(float)


def _find_hits(groups: Grouping, y_true: Array, y_pred: Array, depth: int, average_ties: bool) -> Array:
    """Return, in sorted order, 1 for the relevant rows among the first `depth` of each group."""
    relevance = (y_true > 0).astype(float)
    return _sort_gains(groups, relevance, y_pred, average_ties) * (groups.indices_within_group < depth)


def compute_ndcg(groups: Grouping, y_true: Array, y_pred: Array, sample_weight: Array | None, depth: int) -> Array:
    ranks = np.arange(groups.sizes.max())
    discounts = ((ranks < depth) / np.log2(ranks + 2))[groups.indices_within_group]
    ideal_dcg = groups.sum_sorted_values(y_true[groups.sort_rows_descending(y_true)] * discounts)
    dcg = groups.sum_sorted_values(_sort_gains(groups, y_true, y_pred, average_ties=True) * discounts)
    return dcg / np.where(ideal_dcg > 0, ideal_dcg, np.inf)


def compute_recall(groups: Grouping, y_true: Array, y_pred: Array, sample_weight: Array | None, depth: int) -> Array:
    hits = _find_hits(groups, y_true, y_pred, depth, average_ties=True)
    return groups.sum_sorted_values(hits) / groups.compute_sums(y_true > 0)


def compute_average_precision(
    groups: Grouping, y_true: Array, y_pred: Array, sample_weight: Array | None, depth: int
) -> Array:
    hits = _find_hits(groups, y_true, y_pred, depth, average_ties=False)
    precisions = hits * groups.compute_cumulative_sums(hits) / (groups.indices_within_group + 1)
    return groups.sum_sorted_values(precisions) / np.minimum(groups.compute_sums(y_true > 0), depth)


def compute_reciprocal_rank(
    groups: Grouping, y_true: Array, y_pred: Array, sample_weight: Array | None, depth: int
) -> Array:
    hits = _find_hits(groups, y_true, y_pred, depth, average_ties=False)
    reciprocal_ranks = np.maximum.reduceat(hits / (groups.indices_within_group + 1), groups.starts)
    return np.where(groups.compute_sums(y_true > 0) > 0, reciprocal_ranks, np.nan)


def score_groups(metric: Metric, target: Target, metric_input: Array) -> Array:
    """Return `metric` for each group of `target`, vectorized over the groups where its form allows."""
    groups, weights, class_count = target.grouping, target.weights, len(metric.levels)
    if metric.group_formula and metric.output_weights is None:
        return metric.group_formula(target, metric_input)
    if metric.row_values:
        row_values = metric.row_values(target.values, metric_input)
        means = np.array([groups.compute_means(values, weights) for values in row_values])
        return np.average(np.sqrt(means) if metric.applies_sqrt else means, axis=0, weights=metric.output_weights)
    cells_per_output = len(groups) * class_count**2
    if metric.confusion_formula and not metric.formula and len(metric_input) * cells_per_output <= MAX_CONFUSION_CELLS:
        cells = (groups.group_indices * class_count + metric.to_class_codes(target.values)) * class_count + metric_input
        counts = np.array([np.bincount(output_cells, weights, cells_per_output) for output_cells in cells], float)
        counts = counts.reshape(len(cells), len(groups), class_count, class_count)
        return metric.confusion_formula(counts.swapaxes(0, 1))
    return np.array([metric(target.take(rows), metric_input[:, rows]) for rows in groups.split_row_indices()])


def _combine_scores(scores: Array, combination: str, metric: Metric) -> float:
    """Reduce the defined group scores as `--combine` specifies. Under "mean-sd" the deviation is always a penalty."""
    scores = scores[~np.isnan(scores)]
    if not len(scores):
        return np.nan
    match combination:
        case "mean-sd":
            return float(scores.mean() + metric.sign * scores.std())
        case "mean/sd":
            return float(scores.mean() / scores.std()) if scores.std() else np.nan
        case "log":
            return float(np.log(np.maximum(scores, MIN_LOG_ARGUMENT)).mean())
        case _:
            return float(scores.mean())


def build_grouped_metric(metric: Metric, combination: str) -> Metric:
    """Return `metric` computed within each group and reduced by `combination`, skipping undefined groups."""

    def compute_score(target: Target, metric_input: Array) -> float:
        return _combine_scores(score_groups(metric, target, metric_input), combination, metric)

    def compute_surrogate_weight(target: Target) -> Array:
        """Give every group the same total weight."""
        groups = target.grouping
        divisors = groups.compute_weight_sums(target.weights)
        if combination == "log":
            # The gradient of log(error) is 1 / error, and the target's dispersion estimates a group's error.
            variances = groups.compute_means(groups.subtract_means(target.values[0]) ** 2)
            exponent = 1 if metric.surrogate_loss == "squared" else 0.5
            divisors = divisors * (variances + 1e-9 * variances.mean() + 1e-300) ** exponent
        return (metric.surrogate_weight(target) if metric.surrogate_weight else 1) / divisors[groups.group_indices]

    return replace(
        metric,
        formula=compute_score,
        is_grouped=True,
        requires_tuning=True,
        has_exact_surrogate=False,
        is_fold_averaged=False,
        optimistic_formula=None,
        row_values=None,
        influence=None,
        surrogate_weight=compute_surrogate_weight,
        proxy=metric.proxy and build_grouped_metric(metric.proxy, combination),
    )

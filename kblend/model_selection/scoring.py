"""Score a view's models and predictions, and estimate the standard error of a difference between two scores.

A `metric_input` is an `(outputs, rows)` array in the view's row order: class codes if the metric takes labels, else
predictions. `metric` defaults to the view's.
"""

import numpy as np

from kblend.metrics import Metric, resolve_metric
from kblend.metrics.confusion import compute_confusion_matrix
from kblend.model_selection.view import Block, FitContext, View
from kblend.utils.arrays import Array, compute_doubled_ranks
from kblend.utils.caching import memoize
from kblend.utils.threads import map_in_threads

JACKKNIFE_BATCH_COUNT = 20
MIN_BATCH_MEANS_ROWS = 100_000
"""From this row count, each batch is scored by itself, which is 20 times faster than scoring its complement."""


def score_models(view: View, metric: Metric | None = None, pooled: bool = True) -> Array:
    """Return each model's score. Unless `pooled`, a metric that is not a mean over rows is averaged over the folds."""
    metric = metric or view.metric
    if metric.row_values:
        block_sums = view.map_blocks(lambda block: [_sum_row_values(block, metric, name) for name in view.models])
        return np.array([metric.aggregate_means(means) for means in np.sum(block_sums, axis=0) / view.weight_sum])
    if not pooled and len(view.folds) > 1:
        fold_scores = score_models_by_fold(view, metric)
        if not np.isnan(fold_scores).all():
            return average_over_folds(fold_scores.T)
    scores = _get_score_cache(view.select_models(()), metric)
    if missing_names := [name for name in view.models if name not in scores]:
        target = view.target
        new_scores = map_in_threads(
            lambda name: metric.score_predictions(target, view.get_values(name)),
            missing_names,
            _count_parallel_values(metric, view.y_true.size * len(missing_names)),
        )
        scores.update(zip(missing_names, new_scores))
    return np.array([scores[name] for name in view.models])


@memoize
def _get_score_cache(view_without_models: View, metric: Metric) -> dict[str, float]:
    """Return the scores by model name that all views of the same folds share."""
    return {}


def _count_parallel_values(metric: Metric, value_count: int) -> int:
    """Return 0 for a custom metric, which disables threads: it may not be thread-safe."""
    return 0 if metric.is_custom else value_count


@memoize
def _sum_row_values(block: Block, metric: Metric, name: str) -> Array:
    assert metric.row_values
    values = metric.row_values(block.y_true, block.get_model_values(name))
    return values.sum(axis=1) if block.sample_weight is None else values @ block.sample_weight


def score_models_by_fold(view: View, metric: Metric | None = None) -> Array:
    """Return `(folds, models)` scores, with NaN where the metric is undefined."""
    return np.array([score_models(view.select_folds([fold]), metric) for fold in view.folds])


def average_over_folds(scores: Array) -> Array:
    """Return the mean over the last axis, ignoring NaN."""
    is_defined = ~np.isnan(scores)
    with np.errstate(invalid="ignore"):
        return np.where(is_defined, scores, 0).sum(axis=-1) / is_defined.sum(axis=-1)


def score_by_fold(view: View, metric_input: Array, metric: Metric | None = None) -> Array:
    metric, target = metric or view.metric, view.target
    scores = map_in_threads(
        lambda fold_slice: metric(target.take(fold_slice), metric_input[:, fold_slice]),
        view.get_fold_slices(),
        _count_parallel_values(metric, 4 * view.y_true.size),
    )
    return np.array(scores)


def compute_cv_score(view: View, metric_input: Array, metric: Metric | None = None) -> float:
    """Score out-of-fold predictions, allowing for the different scales that the folds' fits may have."""
    metric = metric or view.metric
    if metric.is_fold_averaged:
        mean_score = float(average_over_folds(score_by_fold(view, metric_input, metric)))
        if not np.isnan(mean_score):
            return mean_score
    return metric(view.target, _normalize_fold_quantiles(view, metric_input) if metric.is_rank_based else metric_input)


def _normalize_fold_quantiles(view: View, y_pred: Array) -> Array:
    """Replace each `(1, rows)` prediction by the quantile of all predictions at its rank within its fold."""
    folds = [y_pred[0, fold_slice] for fold_slice in view.get_fold_slices()]
    ranks = np.concatenate([(compute_doubled_ranks(fold) + 1) / (2 * fold.size) for fold in folds])
    return np.sort(y_pred[0])[(ranks * y_pred.shape[1]).astype(np.intp)][None]


def get_smooth_metric(view: View, replaced_input_kinds: tuple[str, ...] = ("labels", "top")) -> Metric:
    """Return the task's smooth metric if the view's takes one of `replaced_input_kinds`, else the view's metric.

    Labels change too rarely to distinguish similar blends.
    """
    metric = view.metric
    if metric.input_kind not in replaced_input_kinds or (metric.is_grouped and metric.input_kind == "order"):
        return metric
    return _build_smooth_metric(view.context)


@memoize
def _build_smooth_metric(context: FitContext) -> Metric:
    task = context.metric.task
    return resolve_metric(task.smooth_metric, task, context.target.values)


def compute_loss_covariance(
    view: View,
    metric_inputs: list[Array],
    metric: Metric | None = None,
    pooled: bool = False,
    cluster_ids: Array | None = None,
) -> Array:
    """Return the sampling covariance matrix of the losses of `metric_inputs`, by influence function or jackknife.

    Rows with the same `cluster_ids` (by default, the same group) count as one observation. With `pooled`, even a
    fold-averaged metric is computed on all rows at once.
    """
    metric, target, sample_weight = metric or view.metric, view.target, view.sample_weight
    if cluster_ids is None and target.groups is not None:
        cluster_ids = np.unique(target.groups, return_inverse=True)[1]
    fold_slices = view.get_fold_slices() if metric.is_fold_averaged and not pooled else [slice(None)]
    if not (metric.influence or metric.row_values):
        return _compute_jackknife_covariance(view, metric_inputs, metric, cluster_ids, fold_slices)

    def compute_influence(metric_input: Array) -> Array:
        centered_losses = []
        for fold_slice in fold_slices:
            fold_target = target.take(fold_slice)
            losses = metric.compute_row_losses(fold_target, metric_input[:, fold_slice])
            assert losses is not None
            centered_losses.append(losses - np.average(losses, weights=fold_target.weights))
        row_fractions = 1 / view.row_count if sample_weight is None else sample_weight / sample_weight.sum()
        influence = np.concatenate(centered_losses) * row_fractions
        return influence if cluster_ids is None else np.bincount(cluster_ids, influence)

    influences = np.array(map_in_threads(compute_influence, metric_inputs, 8 * view.y_true.size))
    observation_count = influences.shape[1]
    return influences @ influences.T * (observation_count / max(observation_count - 1, 1))


def _compute_jackknife_covariance(
    view: View, metric_inputs: list[Array], metric: Metric, cluster_ids: Array | None, fold_slices: list[slice]
) -> Array:
    """Estimate the covariance from random batches: by delete-a-group jackknife or, for many rows, by batch means."""
    observation_count = view.row_count if cluster_ids is None else int(cluster_ids.max()) + 1
    batch_count = min(JACKKNIFE_BATCH_COUNT, observation_count)
    batch_ids = np.random.default_rng(0).permutation(observation_count) % batch_count
    if cluster_ids is not None:
        batch_ids = batch_ids[cluster_ids]

    def score_subset(is_selected: Array) -> Array:
        fold_rows = [np.flatnonzero(is_selected[fold_slice]) + (fold_slice.start or 0) for fold_slice in fold_slices]
        fold_scores = [
            [metric(view.target.take(rows), metric_input[:, rows]) for rows in fold_rows if len(rows)]
            for metric_input in metric_inputs
        ]
        return average_over_folds(np.array(fold_scores))

    variance_factor = (batch_count - 1) / batch_count
    if metric.confusion_formula and not metric.formula:
        counts = _compute_batch_confusion_matrices(view, metric_inputs, metric, batch_ids, batch_count)
        estimates = metric.confusion_formula(counts.sum(axis=0) - counts)
    elif view.row_count >= MIN_BATCH_MEANS_ROWS:
        estimates = np.array([score_subset(batch_ids == batch) for batch in range(batch_count)])
        variance_factor = 1 / max(batch_count * (batch_count - 1), 1)
    else:
        estimates = np.array([score_subset(batch_ids != batch) for batch in range(batch_count)])
    estimates = estimates[~np.isnan(estimates).any(axis=1)]
    if len(estimates) < 2:
        return np.zeros((len(metric_inputs), len(metric_inputs)))
    deviations = estimates - estimates.mean(axis=0)
    return deviations.T @ deviations * variance_factor


def _compute_batch_confusion_matrices(
    view: View, predicted_codes: list[Array], metric: Metric, batch_ids: Array, batch_count: int
) -> Array:
    """Return `(batches, len(predicted_codes), outputs, classes, classes)` counts, in one pass per prediction."""
    class_count, true_codes = len(metric.levels), metric.to_class_codes(view.y_true)
    offsets, column_count = batch_ids * class_count, batch_count * class_count
    counts = np.array(
        [
            compute_confusion_matrix(true_codes, codes + offsets, view.sample_weight, class_count, column_count)
            for codes in predicted_codes
        ]
    )
    return np.moveaxis(counts.reshape(*counts.shape[:3], batch_count, class_count), 3, 0)


def compute_difference_standard_error(covariance: Array, first: int = 0, second: int = 1) -> float:
    """Return the standard error of the difference between the variables at the indices `first` and `second`."""
    variance = covariance[first, first] + covariance[second, second] - 2 * covariance[first, second]
    return float(np.sqrt(max(variance, 0.0)))


def compute_paired_gain(
    view: View, metric_input: Array, baseline: Array, metric: Metric | None = None
) -> tuple[float, float]:
    """Return the loss of `baseline` minus that of `metric_input`, and the standard error of that difference."""
    metric = metric or view.metric
    gain = metric.sign * (compute_cv_score(view, baseline, metric) - compute_cv_score(view, metric_input, metric))
    return gain, compute_difference_standard_error(compute_loss_covariance(view, [metric_input, baseline], metric))


def compute_fold_gains(view: View, metric_input: Array, baseline: Array) -> Array:
    """Return the loss of `baseline` minus that of `metric_input` in each fold."""
    return view.metric.sign * (score_by_fold(view, baseline) - score_by_fold(view, metric_input))

"""Choose the proxy of a custom metric: the built-in metric that correlates best with it on perturbed predictions."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from kblend.data.target import EVENT_COLUMN, Target
from kblend.data.task import Task
from kblend.metrics.adapters import MetricInputs
from kblend.metrics.metric import Metric
from kblend.metrics.registry import build_built_in_metric
from kblend.utils.arrays import Array, compute_doubled_ranks, sigmoid, softmax, standardize_rows
from kblend.utils.errors import KblendError, UsageError, format_list

PROBE_COUNT = 16
MIN_ANTICORRELATION_Z_SCORE = 4.0
MAX_NORMALIZED_MSE = 3.0
"""Predictions whose MSE exceeds this multiple of the target's variance are not estimates of the target."""
EQUIVALENCE_DISTANCE = 1e-7
"""Two metrics with a smaller correlation distance differ only by rounding."""
MAX_DISTANCE_RATIO = 0.3
"""A candidate replaces the default, the first of its list, only below this fraction of the default's distance."""
LABEL_PROXIES = (
    *("f1", "accuracy", "balanced_accuracy", "f1_macro", "f1_micro", "f1_samples", "hamming_accuracy"),
    *("mcc", "qwk", "kappa", "fbeta@2", "fbeta@0.5"),
)
PROBABILITY_PROXIES = ("logloss", "brier", "balanced_logloss", "auc", "average_precision")
REGRESSION_PROXIES = (
    *("rmse", "mse", "r2", "mae", "rmsle", "mape", "smape", "rmspe", "medae", "pearson", "spearman"),
    *("pinball@0.1", "pinball@0.25", "pinball@0.75", "pinball@0.9"),
)


def attach_proxy(metric: Metric, target: Target, y_pred: Array, inputs: MetricInputs) -> Metric:
    """Return `metric` with a proxy and the proxy's surrogate settings. `y_pred` are typical predictions of `target`."""
    task = metric.task
    metric = replace(metric, is_rank_based=_is_rank_based(metric, target, y_pred))
    if EVENT_COLUMN not in target.columns and metric.input_kind != "labels" and is_in_other_units(task, target, y_pred):
        sign = -1 if is_anticorrelated(target, y_pred) else 1
        proxy = replace(
            build_built_in_metric("pearson", task, target.values),
            surrogate_target=lambda subset: sign * subset.values,
            greater_is_better=sign > 0,
        )
        return replace(metric, proxy=proxy, surrogate_target=proxy.surrogate_target)
    candidates = []
    for name in _get_candidate_names(metric, target):
        with suppress(KblendError):
            candidates.append(build_built_in_metric(name, task, inputs.target.values))
    if not candidates:
        raise UsageError(
            "A custom metric requires the quantile levels in the column names, but the columns are"
            f" {format_list(task.outputs)}. Rename them, as in q0.1.",
            kind="quantile_levels",
        )
    distances = _compute_distances(metric, candidates, target, y_pred)
    nearest = int(np.argmin(np.maximum(distances, EQUIVALENCE_DISTANCE)))
    proxy = candidates[nearest if distances[nearest] < MAX_DISTANCE_RATIO * distances[0] else 0]
    is_equivalent = bool(distances[nearest] < EQUIVALENCE_DISTANCE)
    return replace(
        metric,
        proxy=proxy,
        surrogate_loss=proxy.surrogate_loss,
        surrogate_target=proxy.surrogate_target,
        surrogate_weight=proxy.surrogate_weight,
        quantile=proxy.quantile,
        is_log_scale=proxy.is_log_scale,
        is_scale_invariant=proxy.is_scale_invariant,
        requires_tuning=not is_equivalent or proxy.requires_tuning,
        is_fold_averaged=is_equivalent and proxy.is_fold_averaged,
    )


def _get_candidate_names(metric: Metric, target: Target) -> Sequence[str]:
    if EVENT_COLUMN in target.columns:
        return ("cindex",)
    if metric.task.surrogate_metrics:
        return metric.task.surrogate_metrics
    if metric.input_kind == "labels":
        return LABEL_PROXIES
    return PROBABILITY_PROXIES if metric.task.is_classification else REGRESSION_PROXIES


def _compute_distances(metric: Metric, candidates: Sequence[Metric], target: Target, y_pred: Array) -> Array:
    """Return 1 minus each candidate's correlation with `metric` over the probes; all 1 if it rejects half of them."""
    probes = list(_iter_probes(metric.task, target, y_pred)) if metric.task.has_numeric_predictions else []
    losses = _score_probes(metric, target, probes)
    is_valid = np.isfinite(losses)
    if np.count_nonzero(is_valid) <= PROBE_COUNT / 2:
        return np.ones(len(candidates))
    candidate_losses = np.nan_to_num([_score_probes(candidate, target, probes)[is_valid] for candidate in candidates])
    return 1 - standardize_rows(candidate_losses) @ standardize_rows(losses[is_valid])


def _score_probes(metric: Metric, target: Target, probes: Sequence[Array]) -> Array:
    """Return each probe's loss, or NaN where the metric rejects it."""
    losses = np.full(len(probes), np.nan)
    for index, probe in enumerate(probes):
        with suppress(UsageError):
            losses[index] = metric.sign * metric.score_predictions(target, probe)
    return losses


def _iter_probes(task: Task, target: Target, y_pred: Array) -> Iterator[Array]:
    """Yield `y_pred` with a random shift, scale, noise and step toward the target; in logit space for classes."""
    rng = np.random.default_rng(0)
    residuals = target.values - y_pred
    if task.is_classification:
        probabilities = y_pred.clip(1e-6, 1 - 1e-6)
        base, unit = np.log(probabilities if task.is_multiclass else probabilities / (1 - probabilities)), 1.0
    else:
        base, unit = y_pred, np.abs(residuals).mean(axis=1, keepdims=True)
    for _ in range(PROBE_COUNT):
        shift = rng.uniform(-1, 1, (len(base), 1))
        scale, noise_scale, residual_scale = rng.uniform(-1, 1, 3)
        noise = rng.standard_t(rng.choice([3, 30]), base.shape)  # Heavy-tailed or nearly normal.
        probe = base + 0.3 * scale * (base - base.mean(axis=1, keepdims=True)) + 0.3 * residual_scale * residuals
        probe += unit * (0.6 * shift + 0.6 * noise_scale * noise)
        if task.is_classification:
            yield softmax(probe) if task.is_multiclass else sigmoid(probe.clip(-12, 12))
        else:
            is_non_negative = y_pred.min() >= 0 and target.values.min() >= 0
            yield task.sort_monotonic_outputs(np.maximum(probe, 0) if is_non_negative else probe)


def _is_rank_based(metric: Metric, target: Target, y_pred: Array) -> bool:
    """Test whether the score is unchanged when the predictions are replaced by a linear function of their ranks."""
    if metric.input_kind == "labels" or not metric.task.is_scalar:
        return False
    y_uniform = np.interp(compute_doubled_ranks(y_pred[0]), [0, 2 * target.row_count], np.percentile(y_pred, [25, 75]))
    with suppress(UsageError):
        return bool(np.isclose(metric(target, y_uniform[None]), metric(target, y_pred), rtol=1e-9, atol=0))
    return False


def is_anticorrelated(target: Target, y_pred: Array) -> bool:
    z_score = standardize_rows(y_pred[0]) @ standardize_rows(target.values[0]) * np.sqrt(target.row_count)
    return bool(z_score < -MIN_ANTICORRELATION_Z_SCORE)


def is_in_other_units(task: Task, target: Target, y_pred: Array) -> bool:
    """Test whether regression predictions are not estimates of the target, as with trading positions or risks."""
    if not task.is_single_target_regression:
        return False
    if is_anticorrelated(target, y_pred):
        return True
    return bool(np.mean((y_pred - target.values) ** 2) > MAX_NORMALIZED_MSE * target.values.var())

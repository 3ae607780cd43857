"""Build a `Metric` from a user's function. Trial calls determine its input kind and its direction."""

import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from kblend.data.target import EVENT_COLUMN, Target
from kblend.data.task import Task
from kblend.data.task_traits import TASK_KINDS
from kblend.metrics.adapters import MetricFunction, MetricInputs, is_kaggle_metric, is_sklearn_scorer, iter_adapters
from kblend.metrics.metric import Metric, PredictionLimits, Scorer
from kblend.metrics.proxy import attach_proxy, is_anticorrelated, is_in_other_units
from kblend.metrics.registry import get_class_levels
from kblend.utils.arrays import Array, get_sample_indices
from kblend.utils.console import Notes
from kblend.utils.errors import KblendError, UsageError, format_list

MAX_TRIAL_ROWS = 20_000
MAX_TRIAL_MODELS = 9
RELATIVE_TOLERANCE = 1e-9


def build_custom_metric(
    function: MetricFunction, name: str, task: Task, inputs: MetricInputs, direction: str | None
) -> Metric:
    """Return the first interpretation of `function` that runs and distinguishes good from shuffled predictions.

    `direction` is "max", "min", or None to infer it.
    """
    row_indices = get_sample_indices(inputs.target.row_count, MAX_TRIAL_ROWS)
    target = replace(inputs.target.take(row_indices), weights=None)
    y_median = _compute_median_predictions(inputs, task, row_indices)
    errors, constant_metrics = [], []
    with warnings.catch_warnings(action="ignore"):
        limits = _infer_limits(inputs, task, target, y_median)
        interpretations = _iter_interpretations(function, name, task, inputs, limits)
        for metric in interpretations:
            try:
                difference = _measure_direction(metric, target, y_median)
            except UsageError as error:
                errors.append(error)
                continue
            if abs(difference) > 0:
                if not is_kaggle_metric(function) and not is_sklearn_scorer(function):
                    _warn_if_encoding_matters(metric, next(interpretations, None), target, y_median)
                if inputs.is_weighted:
                    _validate_weight_support(metric, target, y_median)
                greater_is_better = direction == "max" if direction else is_sklearn_scorer(function) or difference > 0
                return attach_proxy(replace(metric, greater_is_better=greater_is_better), target, y_median, inputs)
            constant_metrics.append(metric)
    if not constant_metrics:
        raise errors[0]
    if not direction:
        raise UsageError(
            f"Cannot infer whether a higher {name} is better. Pass --direction max or --direction min.",
            kind="metric_direction",
        )
    return attach_proxy(replace(constant_metrics[0], greater_is_better=direction == "max"), target, y_median, inputs)


def _warn_if_encoding_matters(metric: Metric, alternative: Metric | None, target: Target, y_median: Array) -> None:
    """Warn if the function also works with the other of class codes and labels, and then gives another score."""
    if not alternative or alternative.input_kind != metric.input_kind:
        return
    with suppress(UsageError):
        scores = [candidate.score_predictions(target, y_median) for candidate in (metric, alternative)]
        if _measure_direction(alternative, target, y_median) and not np.isclose(scores[0], scores[1]):
            encoding = "as your labels" if metric.input_kind == "labels" else "numbered from 0"
            Notes().log_warning(
                f"The metric {metric.name} gets the classes {format_list(metric.task.classes)} {encoding}, and its"
                " score depends on that. With a pos_label or labels keyword (--metric-arg), it always gets your labels."
            )


def _validate_weight_support(metric: Metric, target: Target, y_pred: Array) -> None:
    """Raise `UsageError` unless sample weights change the score."""
    weights = np.random.default_rng(0).exponential(size=target.row_count)
    for predictions in (y_pred, np.roll(y_pred, 1, axis=1)):  # A perfect score is the same under any weights.
        score = metric.score_predictions(target, predictions)
        if metric.score_predictions(replace(target, weights=weights), predictions) != score:
            return
    raise UsageError(
        f"The rows are weighted, but the metric {metric.name} ignores the weights. Give it a sample_weight parameter,"
        " or omit --row-weights and --class-weights.",
        kind="sample_weight",
    )


def _infer_limits(inputs: MetricInputs, task: Task, target: Target, y_median: Array) -> PredictionLimits:
    """Return the range that regression predictions are clipped to, since Kaggle metrics reject invalid values.

    Predictions in other units than the target stay in the models' range; non-negative ones stay non-negative.
    """
    if not inputs.pool or not task.is_regression:
        return None, None
    oof, y_true = inputs.pool.require_labeled_oof()
    bounds = np.array([oof.get_bounds(name) for name in oof.names])
    if is_in_other_units(task, target, y_median) and EVENT_COLUMN not in target.columns:
        return bounds[:, 0].min(axis=0).tolist(), bounds[:, 1].max(axis=0).tolist()
    if min(bounds.min(), y_true.min()) >= 0:
        return [0.0] * len(y_true), None
    return None, None


def _compute_median_predictions(inputs: MetricInputs, task: Task, row_indices: Array | slice) -> Array:
    """Return the median of the first models' predictions; without a pool, near-perfect predictions."""
    if not inputs.pool:
        return _make_near_perfect_predictions(inputs.target.take(row_indices))
    oof = inputs.pool.require_labeled_oof()[0]
    names = oof.names[: 1 if task.has_list_predictions else MAX_TRIAL_MODELS]
    return task.normalize_outputs(np.nan_to_num(np.median([oof.take(name, row_indices) for name in names], axis=0)))


def _make_near_perfect_predictions(target: Target) -> Array:
    """Shrink the target by 2% toward its mean, so that a metric on labels rejects it or scores it badly."""
    return 0.98 * target.values + 0.02 * target.values.mean(axis=1, keepdims=True)


def _iter_interpretations(
    function: MetricFunction, name: str, task: Task, inputs: MetricInputs, limits: PredictionLimits
) -> Iterator[Metric]:
    """Yield `function` as a metric on continuous predictions, and then as a metric on labels."""
    template = Metric(name, task, supported_tasks=TASK_KINDS, is_custom=True, requires_tuning=True)
    for adapter in iter_adapters(function, task, inputs, None):
        yield replace(template, formula=_wrap_adapter(adapter, function, name, limits), limits=limits)
    if not task.has_point_predictions:
        return
    with suppress(KblendError):
        levels = get_class_levels(task, inputs.target.values)
        for adapter in iter_adapters(function, task, inputs, levels):
            formula = _wrap_adapter(adapter, function, name, (None, None))
            yield replace(template, formula=formula, input_kind="labels", levels=levels)


def _wrap_adapter(adapter: Scorer, function: MetricFunction, name: str, limits: PredictionLimits) -> Scorer:
    """Clip the predictions to `limits`, and convert any exception of the user's function to a `UsageError`."""
    lower_limits, upper_limits = limits

    def compute_score(target: Target, y_pred: Array) -> float:
        if lower_limits is not None:
            y_pred = np.maximum(y_pred, np.array(lower_limits)[:, None])
        if upper_limits is not None:
            y_pred = np.minimum(y_pred, np.array(upper_limits)[:, None])
        try:
            return float(adapter(target, y_pred))
        except KblendError:
            raise
        except Exception as error:
            signature = (
                "(solution, submission, row_id_column_name) with DataFrames. Pass further arguments with --metric-arg"
                if is_kaggle_metric(function)
                else "(y_true, y_pred) with numpy arrays, and must return one number"
            )
            raise UsageError(
                f"The metric {name} failed on {target.row_count:,} rows: {type(error).__name__}: {error}."
                f" It is called as {name}{signature}.",
                kind="metric_failed",
            ) from error

    return compute_score


def _measure_direction(metric: Metric, target: Target, y_median: Array) -> float:
    """Return the score of near-perfect predictions minus that of their shuffle. Use `y_median` if they are rejected."""
    y_ideal = target.values if metric.task.has_list_predictions else _make_near_perfect_predictions(target)
    if EVENT_COLUMN in target.columns or is_in_other_units(metric.task, target, y_median):
        # Keep the models' values, and give them the target's order.
        sign = -1 if EVENT_COLUMN in target.columns or is_anticorrelated(target, y_median) else 1
        y_ideal = np.sort(y_median)[:, np.argsort(np.argsort(sign * target.values[0]))]
    with suppress(UsageError):
        return _compare_with_shuffle(metric, target, y_ideal)
    return _compare_with_shuffle(metric, target, y_median)


def _compare_with_shuffle(metric: Metric, target: Target, y_pred: Array) -> float:
    score = metric.score_predictions(target, y_pred)
    shuffled_score = metric.score_predictions(target, np.random.default_rng(0).permutation(y_pred, axis=1))
    difference = score - shuffled_score
    return difference if abs(difference) > RELATIVE_TOLERANCE * abs(shuffled_score) else 0.0

"""Build the built-in metrics for a task, and validate them against its target."""

from dataclasses import replace

import numpy as np

from kblend.data.target import Target
from kblend.data.task import Task
from kblend.data.task_traits import CLASSIFICATION_KINDS
from kblend.metrics.definitions import Definition, build_definition, build_definitions
from kblend.metrics.metric import Metric
from kblend.metrics.names import TOP_K_METRICS, parse_name
from kblend.utils.arrays import Array, has_fractions
from kblend.utils.errors import DataError, UsageError

MAX_LEVELS = 200


def _build_binary_definition(base_name: str) -> Definition:
    """Return the definition for a binary task, to read the fields that do not depend on the task."""
    return build_definitions(Task.from_binary_targets(("target",)), np.arange(2.0), 0.5)[base_name]


def get_input_kind(text: str) -> str:
    """Return the `input_kind` of a built-in metric before the task is known.

    It is "probabilities" for every metric that supports only classification.
    """
    base_name = parse_name(text).base_name
    if base_name in TOP_K_METRICS:
        return "top"
    definition = _build_binary_definition(base_name)
    if definition.get("supported_tasks") in (CLASSIFICATION_KINDS, ("binary",)):
        return "probabilities"
    return definition.get("input_kind", "values")


def is_greater_better(base_name: str) -> bool:
    return base_name in TOP_K_METRICS or _build_binary_definition(base_name).get("greater_is_better", False)


def get_class_levels(task: Task, y_true: Array | None) -> Array:
    """Return the numeric value of each class: its label if all are numbers, else its index.

    For a regression task, the classes are all integers in the range of `y_true`.
    """
    if task.is_multiclass:
        try:
            return np.array([float(label) for label in task.classes])
        except ValueError:
            return np.arange(float(len(task.classes)))
    if task.is_classification:
        return np.arange(2.0)
    assert y_true is not None
    if has_fractions(y_true) or np.ptp(y_true) >= MAX_LEVELS:
        raise DataError(
            f"A metric on labels requires classes or at most {MAX_LEVELS} integer levels, but the target"
            f" {task.target!r} is continuous. Use a regression metric, such as --metric rmse.",
            kind="metric_target",
        )
    return np.arange(y_true.min(), y_true.max() + 1)


def build_built_in_metric(text: str, task: Task, y_true: Array) -> Metric:
    """Return the metric that `text` names. Raise an error if it does not support `task` or the values of `y_true`."""
    name = parse_name(text)
    takes_labels = get_input_kind(text) == "labels" and task.has_point_predictions
    levels = get_class_levels(task, y_true) if takes_labels else np.arange(2.0)
    metric = Metric(**{"name": str(name), "task": task, **build_definition(name, task, levels)})
    if not task.is_supported_by(metric.supported_tasks):
        raise UsageError(
            f"The metric {metric.name} supports {' or '.join(metric.supported_tasks)} tasks, but the task of"
            f" {task.target!r} is {task.kind}. Pass another --metric, or --task.",
            kind="unsupported_task",
        )
    _validate_target(metric, name.base_name, y_true)
    if name.base_name == "average_precision":
        # As in scikit-learn, a label without positives scores 0. One that has none only in a fold is skipped there.
        observed_fraction = y_true.any(axis=1).mean()
        if 0 < observed_fraction < 1:
            return replace(
                metric,
                formula=lambda target, y_pred: float(observed_fraction * metric(target, y_pred)),
                optimistic_formula=None,
            )
    return metric


def _validate_target(metric: Metric, base_name: str, y_true: Array) -> None:
    target_name = metric.task.target
    if metric.is_log_scale and y_true.min() < 0:
        raise DataError(
            f"RMSLE requires a non-negative target, but the minimum of {target_name!r} is {y_true.min():g}."
            " Use --metric rmse.",
            kind="metric_target",
        )
    if base_name in ("mape", "rmspe") and not y_true.all():
        raise DataError(
            f"{base_name.upper()} divides by the target, but {target_name!r} contains zeros."
            " Use --metric smape or mae.",
            kind="metric_target",
        )
    if metric.group_formula and base_name in TOP_K_METRICS and y_true.min() < 0:
        raise DataError(
            f"{metric.name} requires non-negative relevance values, but the minimum of {target_name!r} is"
            f" {y_true.min():g}. Use --metric spearman.",
            kind="metric_target",
        )


def with_output_weights(metric: Metric, weights: Array) -> Metric:
    """Return `metric` as the mean of the outputs' scores, with one of `weights` for each output."""
    weighted_metric = replace(metric, output_weights=weights, has_exact_surrogate=False, requires_tuning=True)
    if metric.row_values:
        return weighted_metric

    def compute_score(target: Target, y_pred: Array) -> float:
        scores = np.array(
            [metric(target.select_output(index), y_pred[index : index + 1]) for index in range(len(weights))]
        )
        is_included = ~np.isnan(scores) & (weights > 0)
        return float(np.average(scores[is_included], weights=weights[is_included])) if is_included.any() else np.nan

    return replace(weighted_metric, formula=compute_score, optimistic_formula=None, influence=None)

"""Build the target, the sample weights and the metrics that the evaluation options specify."""

from dataclasses import replace

import numpy as np

from kblend import metrics
from kblend.data.dataset import Dataset
from kblend.data.labels import as_boolean, match_labels
from kblend.data.options import EvaluationOptions, MetricChoice
from kblend.data.table import Column
from kblend.data.target import EVENT_COLUMN, PER_COLUMN, ROW_INDEX_COLUMN, Target
from kblend.loading import get_oof_column
from kblend.metrics import Metric, MetricInputs
from kblend.metrics.grouped import build_grouped_metric
from kblend.metrics.registry import with_output_weights
from kblend.model_selection.class_order import validate_class_order
from kblend.utils.arrays import Array
from kblend.utils.console import Notes
from kblend.utils.errors import DataError, UsageError, build_choice_error
from kblend.utils.parsers import NamedNumbers

MAX_STRATA = 24
"""Up to this many `--per` groups are assumed to recur in the test rows, so the folds are stratified by them."""


def get_category_codes(column: Column) -> Array:
    """Return each row's category code. Raise `DataError` if a value is missing."""
    codes = column.encode_categories()[0]
    if codes.min() < 0:
        raise DataError(
            f"Column {column.name!r} is missing in {int((codes < 0).sum()):,} OOF rows. Provide a value for every row.",
            kind="missing_values",
        )
    return codes


def build_target(pool: Dataset, options: EvaluationOptions, group: Column | None) -> Target:
    """Return the pool's target with the groups and further columns that the metrics read, without sample weights."""
    y_true = pool.require_labeled_oof()[1]
    groups = get_category_codes(group) if group else None
    columns = {}
    if options.per is not None:
        columns[PER_COLUMN] = get_category_codes(get_oof_column(pool, options.per, "--per"))
        if groups is None and columns[PER_COLUMN].max() >= MAX_STRATA:
            groups = columns[PER_COLUMN]
    if options.event is not None:
        columns[EVENT_COLUMN] = _parse_events(get_oof_column(pool, options.event, "--event"))
    if not all(map(metrics.is_built_in, options.metric)):
        columns[ROW_INDEX_COLUMN] = np.arange(pool.rows)
    return Target(y_true, groups=groups, columns=columns)


def _parse_events(column: Column) -> Array:
    flags = [as_boolean(label) for label in column.encode_categories()[1]]
    if None in flags or "1" not in flags:
        raise DataError(
            f"--event requires 1 for an observed event and 0 for a censored row, but {column.name!r} contains other"
            " values or no event.",
            kind="invalid_events",
        )
    return (np.array(flags) == "1")[get_category_codes(column)]


def build_sample_weight(pool: Dataset, options: EvaluationOptions) -> Array | None:
    """Return the product of `--row-weights` and `--class-weights` for each OOF row, or None if neither is set."""
    row_weights = None
    if options.row_weights is not None:
        row_weights = _parse_row_weights(get_oof_column(pool, options.row_weights, "--row-weights"))
    if not options.class_weights:
        return row_weights
    task, y_true = pool.task, pool.require_labeled_oof()[1]
    if not task.is_single_label:
        raise UsageError(
            f"--class-weights requires a binary or multiclass task, but the task is {task.kind}. For several targets,"
            " use --target-weights.",
            kind="unsupported_task",
        )
    class_weights = _resolve_weights(options.class_weights, task.classes, "class")
    return class_weights @ task.to_class_probabilities(y_true) * (1 if row_weights is None else row_weights)


def _parse_row_weights(column: Column) -> Array:
    weights = column.numbers
    if weights is None or not np.isfinite(weights).all() or weights.min() < 0 or not weights.any():
        raise DataError(
            f"The row weights in {column.name!r} must be finite, non-negative numbers, and not all 0.",
            kind="invalid_weights",
        )
    return weights.astype(float)


def _resolve_weights(named_weights: NamedNumbers, names: tuple[str, ...], noun: str) -> Array:
    """Return a weight for each of `names`, 1 by default. `noun` is "class" or "target"."""
    weights = np.ones(len(names))
    for name, weight in named_weights:
        indices = match_labels([name], names)
        if not indices:
            raise build_choice_error(noun, name, names)
        weights[indices[0]] = weight
    if weights.min() < 0 or not weights.any():
        raise UsageError(f"--{noun}-weights must be non-negative, and not all 0.", kind="invalid_weights")
    return weights


def build_metrics(pool: Dataset, options: EvaluationOptions, target: Target, notes: Notes) -> list[Metric]:
    """Return the metric that is optimized, followed by those that are only reported."""
    choices = options.metric or [_choose_default_metric(pool, options)]
    primary_choice, *other_choices = (_adjust_for_log_target(pool, choice, notes) for choice in choices)
    inputs = MetricInputs(target, pool, is_weighted=options.row_weights is not None or bool(options.class_weights))
    primary_inputs = replace(inputs, arguments=options.metric_arg or {})
    resolved = [metrics.resolve_metric(primary_choice, pool.task, target.values, options.direction, primary_inputs)]
    resolved += [metrics.resolve_metric(choice, pool.task, target.values, None, inputs) for choice in other_choices]
    if options.event is not None and not any(metric.surrogate_target for metric in resolved):
        raise UsageError("--event requires --metric cindex or a custom survival metric.", kind="option_conflict")
    return [_apply_metric_options(metric, pool, options) for metric in resolved]


def _choose_default_metric(pool: Dataset, options: EvaluationOptions) -> str:
    oof, y_true = pool.require_labeled_oof()
    if options.event is not None:
        return "cindex"
    if pool.task.has_list_predictions:
        return f"map@{oof.output_count}"
    return "rmsle" if pool.is_converted_from_log and y_true.min() >= 0 else pool.task.default_metric


def _adjust_for_log_target(pool: Dataset, choice: MetricChoice, notes: Notes) -> MetricChoice:
    if pool.inverse and metrics.get_base_name(choice) == "rmsle":
        notes.log_info("The target is already in log space, so RMSLE is computed as its RMSE.")
        return "rmse"
    return choice


def _apply_metric_options(metric: Metric, pool: Dataset, options: EvaluationOptions) -> Metric:
    """Validate `metric` against the pool, and apply `--target-weights`, `--per` and `--combine`."""
    validate_class_order(pool, metric)
    if options.target_weights:
        if not pool.task.is_multioutput or metric.is_custom:
            raise UsageError(
                "--target-weights requires several targets and a built-in metric. For classes, use --class-weights.",
                kind="option_conflict",
            )
        metric = with_output_weights(metric, _resolve_weights(options.target_weights, pool.task.outputs, "target"))
    if options.per is None:
        if not (metric.formula or metric.row_values or metric.confusion_formula):
            raise UsageError(
                f"{metric.name} ranks the rows within each query. Pass the query column with --per.",
                kind="missing_option",
            )
        return metric
    if options.combine == "log" and metric.greater_is_better:
        raise UsageError(
            f"--combine log requires a loss, but a higher {metric.name} is better. Use --combine mean.",
            kind="option_conflict",
        )
    if options.combine == "mean/sd" and not metric.greater_is_better:
        raise UsageError(
            f"--combine mean/sd requires a metric that is maximized, but a lower {metric.name} is better."
            " Use --combine mean-sd.",
            kind="option_conflict",
        )
    return build_grouped_metric(metric, options.combine)

"""Build the `FitContext` of a run from a pool and the evaluation options."""

from collections.abc import Mapping

import numpy as np

from kblend import metrics
from kblend.data.dataset import Dataset
from kblend.data.features import Feature
from kblend.data.options import EvaluationOptions
from kblend.data.predictions import ExtraColumn
from kblend.data.table import Column
from kblend.data.target import PER_COLUMN
from kblend.loading import get_oof_column
from kblend.metrics.names import TOP_K_METRICS
from kblend.model_selection.metric_factory import build_metrics, build_sample_weight, build_target, get_category_codes
from kblend.model_selection.splitters import (
    Splitter,
    assign_folds_from_cv,
    assign_folds_from_pairs,
    is_cv,
    is_index_pairs,
    require_multiple_folds,
)
from kblend.model_selection.task_coercion import coerce_task
from kblend.model_selection.time_folds import find_time_folds
from kblend.model_selection.view import FitContext
from kblend.utils.arrays import Array
from kblend.utils.console import Notes
from kblend.utils.errors import DataError, UsageError, format_count
from kblend.utils.options import UserInput

DEFAULT_FOLD_COUNT = 5
MIN_TIME_FOLD_ROWS = 25
BASE_CACHE_BYTES = 3e8
"""What Python and its libraries leave of the 0.5 GB that is allowed in addition to the predictions."""
MIN_CACHE_CAPACITY = 0.3
WORKING_BYTES_PER_CELL = 120
"""For each row and output: the target, row indices, out-of-fold predictions and a metric's temporaries."""


def build_context(
    pool: Dataset,
    options: EvaluationOptions,
    notes: Notes,
    columns: Mapping[str, bool] | None = None,
    default_fold_count: int = DEFAULT_FOLD_COUNT,
    features: tuple[Feature, ...] = (),
) -> FitContext:
    """Resolve the task, metrics, sample weights and folds. Rows with a sample weight of 0 are excluded.

    `columns` names the extra columns that blenders read, each with whether it is numeric.
    """
    metric_choice = options.metric[0] if options.metric else None
    ranks_queries = options.per is not None and metrics.get_base_name(metric_choice) in TOP_K_METRICS
    if not ranks_queries:
        pool = coerce_task(pool, metric_choice)
    predictions, y_true = pool.require_labeled_oof()
    group = None if options.group is None else get_oof_column(pool, options.group, "--group")
    time = None if options.time is None else get_oof_column(pool, options.time, "--time")
    target = build_target(pool, options, group)
    metric, *other_metrics = build_metrics(pool, options, target, notes)

    has_default_splits = not time and target.groups is None and not options.holdout
    time_folds = find_time_folds(pool, options.folds) if has_default_splits else None
    if time_folds:
        time = time_folds.time
        if options.folds is None:
            notes.log_info(
                f"The folds of {time_folds.name!r} are ordered in time, so each is fitted on earlier {time.name} only,"
                f" as with --time. To fit each on all other folds, pass --folds {time_folds.name}."
            )

    stratifies_by_per = target.groups is None and PER_COLUMN in target.columns
    strata = target.columns[PER_COLUMN] if stratifies_by_per else pool.task.compute_strata(y_true)
    splitter = Splitter(options.seed, strata, target.groups, time.parse_times() if time else None)
    row_indices, sample_weight = np.arange(predictions.row_count), build_sample_weight(pool, options)
    if sample_weight is not None and not sample_weight.all():
        row_indices, sample_weight = row_indices[sample_weight > 0], sample_weight[sample_weight > 0]
    if time_folds:
        fold_ids = np.unique(time_folds.fold_ids[row_indices], return_inverse=True)[1]
        require_multiple_folds(fold_ids)
        cv_description = f"the last {format_count(int(fold_ids.max()), 'fold')} of {time_folds.name!r}"
    else:
        fold_ids, cv_description = _assign_folds(pool, options, splitter, row_indices, notes, default_fold_count)
    if cv_description and time:
        cv_description += f", each fitted on earlier {time.name} only"
    elif cv_description and target.groups is not None:
        cv_description += f", by {(group or get_oof_column(pool, options.per, '--per')).name}"

    column_types = {**(columns or {}), **{feature.name: feature.labels is None for feature in features}}
    extra_columns = {
        name: build_extra_column(get_oof_column(pool, name, "--by or --gate"), is_numeric)
        for name, is_numeric in column_types.items()
    }
    return FitContext(
        pool=pool,
        predictions=predictions,
        target=target,
        metric=metric,
        other_metrics=tuple(other_metrics),
        row_indices=slice(None) if len(row_indices) == predictions.row_count else row_indices,
        fold_ids=fold_ids.astype(np.int32, copy=False),
        sample_weight=sample_weight,
        splitter=splitter,
        is_holdout=bool(options.holdout),
        cv_description=cv_description,
        time=time,
        columns=extra_columns,
        features=features,
        notes=notes,
        cache_capacity=_compute_cache_capacity(pool),
    )


def build_extra_column(column: Column, numeric: bool) -> ExtraColumn:
    """Encode `column` as floats (dates included) if `numeric`, else as category codes."""
    if not numeric:
        return ExtraColumn(*column.encode_categories())
    if column.numbers is None:
        return ExtraColumn(column.parse_times(allow_missing=True))
    return ExtraColumn(column.numbers.astype(float))


def validate_gate_column(column: Column) -> None:
    if not np.isfinite(column.parse_times() if column.numbers is None else column.numbers).all():
        raise DataError(
            f"--gate requires a number in every row, but column {column.name!r} has missing values. Impute them, or"
            " use --by.",
            kind="missing_values",
        )


def _compute_cache_capacity(pool: Dataset) -> float:
    """Return how many float32 copies of the OOF keep peak memory within twice the predictions' size plus 0.5 GB."""
    oof, y_true = pool.require_labeled_oof()
    prediction_bytes = sum(
        column.nbytes for split in (oof, pool.test) if split for columns in split.columns.values() for column in columns
    )
    available_bytes = BASE_CACHE_BYTES + max(prediction_bytes - WORKING_BYTES_PER_CELL * y_true.size, 0)
    return max(available_bytes / (np.float32().itemsize * oof.size), MIN_CACHE_CAPACITY)


def _assign_folds(
    pool: Dataset,
    options: EvaluationOptions,
    splitter: Splitter,
    row_indices: Array,
    notes: Notes,
    default_fold_count: int,
) -> tuple[Array, str]:
    """Return a fold id for each of `row_indices`, and a description of the folds that is empty for `--folds 0`."""
    if options.holdout:
        fold_ids = splitter.assign_holdout(row_indices, options.holdout)
        require_multiple_folds(fold_ids)
        return fold_ids, f"a hold-out of {int(fold_ids.sum()):,} rows"
    row_count = len(row_indices)
    if isinstance(options.folds, int):
        fold_count = options.folds
        if fold_count == 0:
            return np.zeros(row_count, np.int32), ""
        if not 2 <= fold_count <= row_count:
            raise UsageError(
                f"--folds must be 0, or between 2 and the row count ({row_count:,}), not {fold_count}.",
                kind="invalid_folds",
            )
    elif splitter.times is not None:
        if options.folds is not None:
            raise UsageError("--time defines the folds, so --folds must be a number.", kind="option_conflict")
        fold_count = max(min(default_fold_count, row_count // MIN_TIME_FOLD_ROWS - 1), 2)
    elif predefined_folds := _resolve_predefined_folds(pool, options.folds, splitter, row_indices, notes):
        return predefined_folds
    else:
        fold_count = default_fold_count
    fold_ids = splitter.assign_folds(row_indices, fold_count + splitter.training_only_fold_count)
    require_multiple_folds(fold_ids)
    return fold_ids, f"{np.count_nonzero(np.bincount(fold_ids)) - splitter.training_only_fold_count} folds"


def _resolve_predefined_folds(
    pool: Dataset, choice: UserInput, splitter: Splitter, row_indices: Array, notes: Notes
) -> tuple[Array, str] | None:
    """Return the fold ids and description for `choice`, else for the files' fold column; None if there is neither."""
    if choice is not None:
        name, fold_ids = _read_explicit_folds(pool, choice, splitter.groups)
    elif pool.folds:
        # Rows without a fold have the code -1, and form a separate fold.
        name, fold_ids = pool.folds.name, pool.folds.encode_categories()[0] + 1
    else:
        return None
    fold_ids = fold_ids[row_indices]
    if splitter.groups is None or not _has_split_groups(fold_ids, splitter.groups[row_indices]):
        require_multiple_folds(fold_ids)
        return fold_ids - fold_ids.min(), f"the {np.count_nonzero(np.bincount(fold_ids))} folds of {name!r}"
    if choice is not None:
        raise UsageError(
            f"The folds of {name!r} split some groups of --group or --per. Pass a number as --folds, or folds that"
            " keep each group together.",
            kind="split_groups",
        )
    notes.log_info(f"The files' folds ({name!r}) split some groups, and are not used.")
    return None


def _read_explicit_folds(pool: Dataset, choice: UserInput, groups: Array | None) -> tuple[str, Array]:
    """Return the name of a splitter, index pairs, column, file or array, and its fold id for each row of the pool."""
    rows = pool.oof_rows
    assert rows
    if is_index_pairs(choice):
        # The indices refer to the same row order as an array of fold ids does.
        choice = assign_folds_from_pairs(choice, rows.row_count)
    if not is_cv(choice):
        column = get_oof_column(pool, choice, "--folds")
        return column.name, get_category_codes(column)
    # A splitter gets the rows in the user's order.
    order = np.arange(pool.rows) if rows.reference_indices is None else np.argsort(rows.reference_indices)
    y_true = pool.require_labeled_oof()[1][:, order]
    fold_ids = assign_folds_from_cv(choice, pool.task, y_true, None if groups is None else groups[order])
    return type(choice).__name__, fold_ids[np.argsort(order)]


def _has_split_groups(fold_ids: Array, groups: Array) -> bool:
    group_fold_pairs = groups.astype(np.int64) * (fold_ids.max() + 1) + fold_ids
    return len(np.unique(group_fold_pairs)) > len(np.unique(groups))

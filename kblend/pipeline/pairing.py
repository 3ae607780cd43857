"""Aligns the held-out predictions of several blends or models, for paired comparisons."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from kblend.blenders.single_model import SingleModelBlender
from kblend.data.dataset import AlignedTable, Dataset, RowSet
from kblend.data.options import METRIC_OPTIONS, EvaluationOptions
from kblend.data.plan import PartialPlan
from kblend.data.predictions import Predictions
from kblend.data.table import Column, Table
from kblend.data.target import EVENT_COLUMN, PER_COLUMN
from kblend.loading import decode_target_columns, locate_ids
from kblend.model_selection.context_factory import build_context
from kblend.model_selection.cross_validation import cross_validate, get_validation_view
from kblend.model_selection.task_coercion import coerce_task
from kblend.model_selection.view import FitContext, View
from kblend.pipeline.held_out import HeldOutPredictions, convert_item_codes
from kblend.utils.arrays import Array
from kblend.utils.console import Notes
from kblend.utils.errors import DataError, format_list

TARGET_TOLERANCE = 1e-6
"""Relative; a target that was saved as float32 is still the same."""
VALIDATION_OPTIONS = {"folds", "seed", "group", "per", "time", "holdout"}
WEIGHT_OPTIONS = {"row_weights", "class_weights"}


@dataclass(frozen=True)
class PairedPredictions:
    view: View
    """The rows that every candidate predicts."""
    metric_inputs: dict[str, Array]
    """By candidate, in the row order of `view`: class codes if the metric takes labels, else predictions."""


def pair_predictions(
    sources: Mapping[str, HeldOutPredictions | Array], pool: Dataset | None, options: EvaluationOptions
) -> PairedPredictions:
    """Align `sources` on the rows that all of them predict. An array has the rows of `pool`, with NaN if missing.

    The first blend supplies whatever `options` leaves unset: the metric, folds, weights and groups. Without `pool`, it
    also supplies the target.
    """
    blends = {name: source for name, source in sources.items() if isinstance(source, HeldOutPredictions)}
    first = next(iter(blends.values()), None)
    if not pool:
        assert first
        pool = build_held_out_dataset(first)
    if first:
        pool = match_task(pool, first)
    indices = {name: _locate_held_out_rows(name, held_out, pool) for name, held_out in blends.items()}
    is_complete = [
        indices[name] >= 0 if isinstance(source, HeldOutPredictions) else ~np.isnan(source).any(axis=0)
        for name, source in sources.items()
    ]
    common_rows = np.flatnonzero(np.all(is_complete, axis=0))
    if not len(common_rows):
        raise DataError(
            f"{format_list(sources)} have no validation row in common. Fit them on the same rows.", "baseline"
        )
    indices = {name: row_indices[common_rows] for name, row_indices in indices.items()}
    values_by_name = {
        name: _take_predictions(source, indices[name], pool)
        if isinstance(source, HeldOutPredictions)
        else source[:, common_rows]
        for name, source in sources.items()
    }
    pool = _build_common_dataset(pool, common_rows, values_by_name)
    if first:
        pool, options = _inherit_evaluation(pool, options, first, next(iter(indices.values())))
    context = build_context(pool, options, Notes(pool.notes))
    view = get_validation_view(context.cv_splits) if context.cv_splits else context.view
    metric_inputs = {
        name: _compute_metric_input(context, view, name, blends.get(name), indices.get(name)) for name in sources
    }
    return PairedPredictions(view, metric_inputs)


def build_held_out_dataset(held_out: HeldOutPredictions) -> Dataset:
    """Return a dataset with the validation rows of `held_out`, whose only model is the blend."""
    task, rows = held_out.task, held_out.rows
    ids = [column.take(rows.reference_indices) for column in rows.ids]
    target_columns = decode_target_columns(task, held_out.target.values, held_out.item_encoder)
    source = AlignedTable("the blend", Table("the blend", [*ids, *target_columns]), ids, None)
    return Dataset(
        task=task,
        oof=Predictions({"blend": list(held_out.predictions)}),
        test=None,
        y_true=held_out.target.values,
        oof_rows=replace(rows, sources=[source]),
        test_rows=None,
        template=None,
        origins={"oof": {}, "sub": {}},
        input_order=("blend",),
        input_paths=(),
        plan=PartialPlan(target=tuple(column.name for column in target_columns)),
        item_encoder=held_out.item_encoder,
    )


def match_task(pool: Dataset, held_out: HeldOutPredictions) -> Dataset:
    """Return `pool` with the task that the blend's metric implied at its fit."""
    return pool if pool.task.is_supported_by([held_out.task.kind]) else coerce_task(pool, held_out.provenance.metric)


def locate_rows(reference: RowSet, rows: RowSet) -> Array:
    """Return the index in `rows` of each row of `reference`, or -1: by id if both have ids, else by position."""
    if reference.ids and rows.ids:
        file_indices = locate_ids(reference.ids, rows.ids)
    else:
        file_indices = None if reference.row_count == rows.row_count else np.full(reference.row_count, -1)
    if file_indices is None:
        file_indices = np.arange(reference.row_count)
    if reference.reference_indices is not None:
        file_indices = file_indices[reference.reference_indices]
    if rows.reference_indices is None:
        return file_indices
    row_indices = np.full(rows.row_count + 1, -1)  # The last entry maps -1 to -1.
    row_indices[rows.reference_indices] = np.arange(len(rows.reference_indices))
    return row_indices[file_indices]


def _locate_held_out_rows(name: str, held_out: HeldOutPredictions, pool: Dataset) -> Array:
    """Return the index in `held_out` of each row of `pool`, or -1. Raise `DataError` if the targets differ."""
    task, y_true = held_out.task, pool.require_labeled_oof()[1]
    if not task.is_compatible_with(pool.task):
        raise DataError(
            f"{name} is a {task.kind} blend of {format_list(task.outputs)}. Pass blends of the same task.", "baseline"
        )
    assert pool.oof_rows
    indices = locate_rows(pool.oof_rows, held_out.rows)
    is_present = indices >= 0
    expected, actual = y_true[:, is_present], held_out.target.values[:, indices[is_present]]
    if held_out.item_encoder and pool.item_encoder:
        is_equal = held_out.item_encoder.decode_lists(actual) == pool.item_encoder.decode_lists(expected)
    else:
        # The target of a scale output is derived from the models.
        outputs = slice(1 if task.has_scale_output else None)
        is_equal = np.allclose(actual[outputs], expected[outputs], rtol=TARGET_TOLERANCE, atol=0)
    if not is_equal:
        raise DataError(
            f"{name} was fitted on other target values for the same rows, so the scores are not comparable. Fit the"
            " blends on the same labels, in the same units.",
            "different_target",
        )
    return indices


def _take_predictions(held_out: HeldOutPredictions, indices: Array, pool: Dataset) -> Array:
    predictions = held_out.predictions[:, indices]
    if held_out.item_encoder and pool.item_encoder:
        return convert_item_codes(predictions, held_out.item_encoder, pool.item_encoder)
    return predictions


def _build_common_dataset(pool: Dataset, row_indices: Array, values_by_name: Mapping[str, Array]) -> Dataset:
    if len(row_indices) < pool.rows:
        Notes().log_info(f"Comparing on the {len(row_indices):,} of {pool.rows:,} rows that have every prediction.")
        pool = pool.select_models(pool.models[:1]).select_rows(row_indices)
    # List predictions may differ in length. The item code -1 pads the shorter lists.
    output_count, padding = max(map(len, values_by_name.values())), np.full(pool.rows, -1)
    columns = {name: [*values, *[padding] * (output_count - len(values))] for name, values in values_by_name.items()}
    return replace(pool, oof=Predictions(columns), test=None, input_order=tuple(columns))


def _inherit_evaluation(
    pool: Dataset, options: EvaluationOptions, held_out: HeldOutPredictions, indices: Array
) -> tuple[Dataset, EvaluationOptions]:
    """Add the blend's per-row inputs to `pool` as columns, and complete `options` with them and with its metric."""
    target, explicit = held_out.target.take(indices), set(options.explicit)
    has_same_metric = not options.metric or options.explicit["metric"] == held_out.provenance.options.get("metric")
    stored = {
        "folds": None if explicit & VALIDATION_OPTIONS else held_out.folds[indices],
        "group": None if "time" in explicit else target.groups,
        "per": target.columns.get(PER_COLUMN),
        "event": target.columns.get(EVENT_COLUMN) if has_same_metric else None,
        "row_weights": None if explicit & WEIGHT_OPTIONS else target.weights,
    }
    columns = {
        name: Column(f"{name} of the blend", values)
        for name, values in stored.items()
        if values is not None and name not in explicit
    }
    values: dict[str, object] = {name: column.name for name, column in columns.items()}
    if "folds" in columns and columns["folds"].distinct_count == 1:
        values["folds"] = 0
    options = options.replace_explicit(**values)
    # The stored weights include the class weights.
    names = set(METRIC_OPTIONS) - (WEIGHT_OPTIONS if "row_weights" in columns else set())
    if held_out.options:
        options = options.copy_options_from(held_out.options, names - set(options.explicit))
    else:
        options = held_out.provenance.restore_scoring_options(options, names)
    if not columns:
        return pool, options
    assert pool.oof_rows
    source = AlignedTable("the blend", Table("the blend", list(columns.values())), [], None)
    return replace(pool, oof_rows=replace(pool.oof_rows, sources=[*pool.oof_rows.sources, source])), options


def _compute_metric_input(
    context: FitContext, view: View, name: str, held_out: HeldOutPredictions | None, indices: Array | None
) -> Array:
    """Under a metric on labels, use the blend's own decisions if it has them, and else fit some inside the folds."""
    metric = context.metric
    if metric.input_kind != "labels":
        return view.get_values(name)
    has_same_labels = (
        held_out and held_out.provenance.metric == metric.name and np.array_equal(held_out.levels, metric.levels)
    )
    if held_out and has_same_labels and held_out.class_codes is not None:
        assert indices is not None
        return held_out.class_codes[:, indices[view.row_indices]]
    if not context.cv_splits:
        return metric.to_metric_input(view.get_values(name))
    return cross_validate(context.cv_splits, SingleModelBlender(name)).metric_input

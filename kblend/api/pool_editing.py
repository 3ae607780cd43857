"""Adding a model or a blend to a dataset, and exporting its predictions as a DataFrame."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from kblend.data.cell_format import CellFormat
from kblend.data.dataset import Dataset, RowSet
from kblend.data.items import join_items
from kblend.data.origin import Origin
from kblend.data.plan import ModelSources
from kblend.data.predictions import Predictions
from kblend.loading import locate_ids, read_additional_model
from kblend.pipeline.prediction import predict_test_rows
from kblend.pipeline.result import BlendResult
from kblend.utils.arrays import Array
from kblend.utils.console import Notes
from kblend.utils.errors import DataError, UsageError
from kblend.utils.options import UserInput, is_path

if TYPE_CHECKING:
    import pandas as pd


def _get_split(pool: Dataset, split: str) -> tuple[Predictions, RowSet] | None:
    predictions, rows = (pool.oof, pool.oof_rows) if split == "oof" else (pool.test, pool.test_rows)
    return (predictions, rows) if predictions and rows else None


def _is_blend(value: UserInput) -> bool:
    return isinstance(getattr(value, "result", None), BlendResult)


def replace_blends_by_submissions(inputs: UserInput) -> UserInput:
    """Replace each blend in a list or dict of test predictions by its submission, as if it had been written."""

    def get_submission(blend: UserInput) -> UserInput:
        if blend.submission is None:
            raise UsageError(
                "A blend without test predictions cannot be an input. Fit it with --sub.", "missing_option"
            )
        return blend.submission

    if isinstance(inputs, dict):
        return {name: get_submission(item) if _is_blend(item) else item for name, item in inputs.items()}
    items = [inputs] if _is_blend(inputs) else inputs
    if not (isinstance(items, list | tuple) and any(map(_is_blend, items))):
        return inputs
    return [
        {f"blend_{number}": get_submission(item)} if _is_blend(item) else item for number, item in enumerate(items, 1)
    ]


def add_model(pool: Dataset, name: str, oof: UserInput, sub: UserInput) -> Dataset:
    """Return `pool` with one more model. A blend passed for one split also supplies the other."""
    if not isinstance(name, str) or not name or name in pool.models:
        raise UsageError(f"The name must be a string that no model of the pool has, got {name!r}.", "invalid_value")
    blend = next(filter(_is_blend, (oof, sub)), None)
    notes = Notes(pool.notes)
    for split, value in (("oof", oof), ("sub", sub)):
        source = blend if value is None else value
        if not _get_split(pool, split):
            if value is not None and value is not blend:
                raise UsageError(f"The pool has no {split} predictions. Omit `{split}`.", "conflicting_options")
        elif source is None:
            raise UsageError(
                f"The pool has {split} predictions, so {name} needs them. Pass `{split}`.", "missing_option"
            )
        else:
            pool = _add_predictions(pool, name, split, source)
    if pool.oof and len(rows := np.flatnonzero(~np.isnan(pool.oof.take(name)).any(axis=0))) < pool.rows:
        if not len(rows):
            raise DataError(f"{name} predicts none of the pool's OOF rows. Check its ids.", "missing_rows")
        notes.log_warning(f"{name} predicts {len(rows):,} of the {pool.rows:,} OOF rows. The new pool has only those.")
        pool = pool.select_rows(rows)
    return replace(pool, input_order=(*pool.input_order, name), notes=notes)


def _add_predictions(pool: Dataset, name: str, split: str, source: UserInput) -> Dataset:
    existing = _get_split(pool, split)
    assert existing
    predictions, rows = existing
    if _is_blend(source):
        values, origin = _align_blend(pool, source.result, split, rows), Origin([f"{split}[{name!r}]"])
    else:
        values, loaded = read_additional_model(pool, source, name, split)
        (loaded_name,) = loaded.models
        origin, transform = loaded.origins[split][loaded_name], loaded.transforms.get(loaded_name)
        if log_transform := pool.find_log_transform(predictions, values):
            transform, values = log_transform, np.array(log_transform(list(values), False))
        # A recipe converts new predictions as the test predictions were converted, and "sub" is added last.
        transforms = {key: value for key, value in pool.transforms.items() if key != name}
        plan_models = dict(pool.plan.models)
        if is_path(source):
            sources = plan_models.get(name, ModelSources()).by_split | loaded.plan.models[loaded_name].by_split
            plan_models[name] = ModelSources(**sources)
        pool = replace(
            pool,
            transforms=transforms | ({name: transform} if transform else {}),
            plan=replace(pool.plan, models=plan_models),
            input_paths=(*pool.input_paths, *loaded.input_paths),
            findings=(*pool.findings, *loaded.findings),
        )
    extended = Predictions(predictions.columns | {name: list(values)})
    pool = replace(pool, origins={**pool.origins, split: {**pool.origins[split], name: origin}})
    return replace(pool, oof=extended) if split == "oof" else replace(pool, test=extended)


def _align_blend(pool: Dataset, result: BlendResult, split: str, rows: RowSet) -> Array:
    """Return the blend's predictions before any decision, for the pool's `rows`. Unpredicted OOF rows are NaN."""
    source = result.pool
    is_same_task = pool.task.is_compatible_with(source.task) and pool.task.classes == source.task.classes
    is_same_order = len(pool.task.outputs) == 1 or pool.task.outputs == source.task.outputs
    if not (is_same_task and is_same_order and pool.inverse == source.inverse):
        raise DataError("The blend and the pool differ in task, outputs or `inverse`. Load both alike.", "task")
    if not pool.task.has_numeric_predictions:
        raise UsageError("Only a blend of numeric predictions can be added to a pool.", "unsupported_task")
    source_split = _get_split(source, split)
    if not source_split:
        raise UsageError(f"The blend has no {split} predictions. Fit it with `{split}`.", "missing_option")
    source_rows = source_split[1]
    indices = _locate_rows(rows, source_rows, split)
    if split == "sub":
        # `mix` is unvalidated, so the OOF predictions do not describe it.
        values = predict_test_rows(result.scored_blender, source) if pool.oof and result.scored_blender else None
        values = result.test_predictions if values is None else values
        assert values is not None
        return source_rows.restore_row_order(values, np.arange(values.shape[1]))[:, indices]
    out_of_fold = result.get_validation("Adding a blend to a pool")[1]
    y_true, values = (
        source_rows.restore_row_order(array, out_of_fold.view.row_indices)[:, indices]
        for array in (out_of_fold.view.y_true, out_of_fold.predictions)
    )
    if not (np.isnan(y_true) | np.isclose(y_true, pool.require_labeled_oof()[1])).all():
        raise DataError("The blend and the pool have different labels for the same rows. Load both alike.", "labels")
    return values


def _locate_rows(rows: RowSet, source_rows: RowSet, split: str) -> Array:
    """Return, for each of the pool's `rows`, its index in the reference file of `source_rows`."""
    has_ids = bool(rows.ids and source_rows.ids)
    indices = locate_ids(rows.ids, source_rows.ids) if has_ids else None
    if indices is None:
        indices = np.arange(rows.row_count)
    if rows.reference_indices is not None:
        indices = indices[rows.reference_indices]
    if indices.min() < 0 or (not has_ids and rows.row_count != source_rows.row_count):
        raise DataError(f"The blend and the pool have different {split} rows. Load both alike.", "missing_rows")
    return indices


def build_prediction_frame(pool: Dataset, split: str) -> "pd.DataFrame":
    """Return one column for each model, or for each model and output, in input order and indexed by id."""
    import pandas as pd

    if not (existing := _get_split(pool, split)):
        raise UsageError(f"The pool has no {split} predictions. Load it with `{split}`.", "missing_option")
    (predictions, rows), task = existing, pool.task
    columns: dict[object, object] = {}
    for name in predictions.names:
        values = rows.restore_row_order(predictions.take(name), np.arange(predictions.row_count))
        if pool.item_encoder:
            cells = join_items(CellFormat(), pool.item_encoder.item_texts, np.nan_to_num(values, nan=-1))
            columns[name] = cells.to_pylist()
        elif task.has_label_predictions:
            columns[name] = pd.Categorical.from_codes(np.nan_to_num(values[0], nan=-1).astype(int), task.classes)
        elif len(values) == 1:
            columns[name] = values[0]
        else:
            columns |= {(name, output): output_values for output, output_values in zip(task.outputs, values)}
    return pd.DataFrame(columns, build_id_index(rows))


def build_id_index(rows: RowSet) -> "pd.Index | None":
    """Return the ids in the reference file's order; None if there are none."""
    import pandas as pd

    ids = [pd.Index(column.to_typed_array(), name=column.name or None) for column in rows.ids]
    return pd.MultiIndex.from_arrays(ids) if len(ids) > 1 else next(iter(ids), None)

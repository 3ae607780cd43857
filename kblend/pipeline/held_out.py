"""A blend's held-out predictions, and the file that stores them beside its submission."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from kblend.data.arrow import Arrow
from kblend.data.cell_format import CellFormat
from kblend.data.dataset import RowSet
from kblend.data.items import ItemEncoder, join_items
from kblend.data.options import EvaluationOptions
from kblend.data.table import Column
from kblend.data.target import EVENT_COLUMN, PER_COLUMN, Target
from kblend.data.task import Task
from kblend.io.array_store import read_arrays, serialize_arrays
from kblend.io.formats import RECIPE_SUFFIX
from kblend.pipeline.result import BlendResult
from kblend.recipes.schema import Provenance, Recipe
from kblend.utils.arrays import Array
from kblend.utils.codec import JsonObject
from kblend.utils.errors import DataError

FORMAT = "kblend held-out predictions"
VERSION = 1
SUFFIX = ".kblend.heldout"
_TARGET_COLUMNS = (PER_COLUMN, EVENT_COLUMN)
_ITEM_FORMAT = CellFormat("|")


@dataclass(frozen=True, eq=False, kw_only=True)
class HeldOutPredictions:
    """The validation rows of a fit. Predictions have shape `(outputs, rows)`, and exclude `--mix`."""

    provenance: Provenance
    task: Task
    rows: RowSet
    target: Target
    folds: Array
    predictions: Array
    class_codes: Array | None
    """The predictions after each fold's decision, if the metric takes labels."""
    levels: Array
    """The numeric value of each class code."""
    item_encoder: ItemEncoder | None = None
    options: EvaluationOptions | None = None
    """The options of a fit in this process. Unlike those of `provenance`, they include functions and arrays."""
    test_rows: RowSet | None = None
    test_predictions: Array | None = None
    """Those of the submission, so they include `--mix`."""


def build_held_out(result: BlendResult) -> HeldOutPredictions:
    """Return the held-out predictions of `result`. Raise `UsageError` if it was not cross-validated."""
    context, out_of_fold, _ = result.get_validation("Comparing a blend")
    pool, view = result.pool, out_of_fold.view
    assert pool.oof_rows and isinstance(result.options, EvaluationOptions)
    columns = {name: values for name, values in view.target.columns.items() if name in _TARGET_COLUMNS}
    return HeldOutPredictions(
        provenance=result.provenance,
        task=pool.task,
        rows=replace(pool.oof_rows, sources=()).select_rows(view.row_indices),
        target=replace(view.target, columns=columns),
        folds=view.row_folds,
        predictions=out_of_fold.predictions,
        class_codes=out_of_fold.metric_input if out_of_fold.has_decision else None,
        levels=context.metric.levels,
        item_encoder=pool.item_encoder,
        options=result.options,
        test_rows=pool.test_rows,
        test_predictions=None if pool.item_encoder else result.test_predictions,
    )


def get_held_out_path(path: Path) -> Path:
    """Return the path of the held-out predictions of a submission, given its path or that of its recipe."""
    return path.with_name(path.name.removesuffix(RECIPE_SUFFIX) + SUFFIX)


def convert_item_codes(codes: Array, source: ItemEncoder, destination: ItemEncoder) -> Array:
    """Return the `(positions, rows)` item codes of `source` as codes of `destination`."""
    return destination.encode_cells(join_items(_ITEM_FORMAT, source.item_texts, codes), "the blend")


def serialize_held_out(held_out: HeldOutPredictions, recipe: Recipe) -> bytes:
    """Return the content of the file that accompanies `recipe`."""
    target = held_out.target
    arrays = {
        "target": target.values,
        "weights": target.weights,
        "groups": target.groups,
        **target.columns,
        "folds": held_out.folds,
        "predictions": held_out.predictions,
        "class_codes": held_out.class_codes,
        "levels": held_out.levels,
        "items": held_out.item_encoder.item_texts if held_out.item_encoder else None,
        "test_predictions": held_out.test_predictions,
    }
    splits = {}
    for split, rows in (("oof", held_out.rows), ("sub", held_out.test_rows)):
        if rows:
            splits[split] = {"rows": rows.row_count, "ids": [column.name for column in rows.ids]}
            arrays |= {f"{split}.id.{index}": column.values for index, column in enumerate(rows.ids)}
            arrays[f"{split}.row_indices"] = rows.reference_indices
    header = {"format": FORMAT, "version": VERSION, "fit": _identify_fit(recipe), "splits": splits}
    return serialize_arrays(header, {name: values for name, values in arrays.items() if values is not None})


def read_held_out(path: Path, recipe: Recipe) -> HeldOutPredictions | None:
    """Read the file at `path`. Return None if there is none, or if it belongs to another fit than `recipe`."""
    if not path.is_file():
        return None
    try:
        header, arrays = read_arrays(path)
        if (header["format"], header["version"], header["fit"]) != (FORMAT, VERSION, _identify_fit(recipe)):
            return None
        return _decode_held_out(header["splits"], arrays, recipe)
    except (ValueError, KeyError, TypeError) as error:
        raise DataError(
            f"{path} is not a valid file of held-out predictions: {error}. Delete it, so that the blend is refitted.",
            "invalid_held_out",
        ) from error


def _identify_fit(recipe: Recipe) -> JsonObject:
    provenance = recipe.provenance
    output_digest = (provenance.output or {}).get("sha256")
    return {"output": output_digest, "cv_score": repr(provenance.cv_score and float(provenance.cv_score))}


def _decode_held_out(splits: JsonObject, arrays: dict[str, Arrow], recipe: Recipe) -> HeldOutPredictions:
    def decode_rows(split: str) -> RowSet:
        ids = [Column(name, arrays[f"{split}.id.{index}"]) for index, name in enumerate(splits[split]["ids"])]
        return RowSet(splits[split]["rows"], ids, arrays.get(f"{split}.row_indices"), ())

    item_encoder = None
    if "items" in arrays:
        item_encoder = ItemEncoder()
        item_encoder.item_texts = arrays["items"]
    columns = {name: arrays[name] for name in _TARGET_COLUMNS if name in arrays}
    return HeldOutPredictions(
        provenance=recipe.provenance,
        task=recipe.model.task,
        rows=decode_rows("oof"),
        target=Target(np.array(arrays["target"]), arrays.get("weights"), arrays.get("groups"), columns),
        folds=arrays["folds"],
        predictions=arrays["predictions"],
        class_codes=arrays.get("class_codes"),
        levels=arrays["levels"],
        item_encoder=item_encoder,
        test_rows=decode_rows("sub") if "sub" in splits else None,
        test_predictions=arrays.get("test_predictions"),
    )

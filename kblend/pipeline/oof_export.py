"""`--save-oof`: a blend's OOF and test predictions as input files for a next level."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from kblend.data.table import Column
from kblend.io.formats import split_file_name
from kblend.io.table_writer import serialize_table
from kblend.io.write import TABLE_FORMATS, build_digest_file, require_writable
from kblend.loading import decode_target_columns
from kblend.pipeline.prediction import predict_test_rows
from kblend.pipeline.result import BlendResult
from kblend.utils.errors import UsageError
from kblend.utils.options import PathName

TEST_DIRECTORY_NAMES = ("sub", "subs", "submissions", "test", "preds")


def build_oof_files(result: BlendResult, path: Path, test: PathName | None) -> dict[Path, bytes]:
    """Return file contents by path: the OOF predictions for `path`, and any test predictions for `test`.

    If `test` is None, that path is derived from `path`, and a digest file follows, so that a later run may replace it.
    """
    pool = result.pool
    require_writable(path, pool.input_paths, TABLE_FORMATS)
    contents = {path: serialize_table(path, _build_oof_table(result))}
    if pool.template and pool.test_rows:
        test_path = Path(test) if test else derive_test_path(path)
        require_writable(test_path, pool.input_paths, TABLE_FORMATS, is_derived=not test)
        contents[test_path] = serialize_table(test_path, _build_test_table(result))
        if not test:
            contents |= build_digest_file(test_path, contents[test_path])
    return contents


def derive_test_path(oof_path: Path) -> Path:
    """Return `sub/a.csv` for `oof/a.csv`, `sub_a.csv` for `oof_a.csv`, and `a_test.csv` for `a.csv`."""
    name, parent = re.sub(r"(?i)oof", "sub", oof_path.name), oof_path.parent
    if "oof" in parent.name.lower():
        directories = [parent.with_name(re.sub(r"(?i)oofs?", word, parent.name)) for word in TEST_DIRECTORY_NAMES]
        return next(filter(Path.is_dir, directories), directories[0]) / name
    if name != oof_path.name:
        return oof_path.with_name(name)
    stem = split_file_name(name)[0]
    return oof_path.with_name(f"{stem}_test{name.removeprefix(stem)}")


def _build_oof_table(result: BlendResult) -> list[Column]:
    """Return the id, fold, target and prediction columns, in the row order of the input files."""
    out_of_fold, rows, task = result.out_of_fold, result.pool.oof_rows, result.pool.task
    if not (out_of_fold and result.context and rows):
        raise UsageError(
            "--save-oof writes out-of-fold predictions, so it needs labels and cannot be combined with --folds 0.",
            "validation_required",
        )
    view = result.context.view
    id_columns = _rename_unnamed_ids(rows.ids) or [Column("row", np.arange(rows.row_count))]
    fold_column = Column("fold", rows.restore_row_order(view.row_folds[None], view.row_indices)[0])
    target_columns = decode_target_columns(task, rows.restore_row_order(view.y_true, view.row_indices))
    names = ["pred"] if len(task.outputs) == 1 else [f"pred_{output}" for output in task.outputs]
    predictions = rows.restore_row_order(out_of_fold.predictions, out_of_fold.view.row_indices)
    return [*id_columns, fold_column, *target_columns, *map(Column, names, predictions)]


def _build_test_table(result: BlendResult) -> list[Column]:
    """Return the id and prediction columns. As in the OOF table, `--mix` and the decision are not applied."""
    pool, predictions = result.pool, result.test_predictions
    assert pool.template and pool.test_rows and result.scored_blender and predictions is not None
    if result.model.external_weights:
        predictions = predict_test_rows(result.scored_blender, pool)
    names, layout = dict(enumerate(pool.task.outputs)), pool.template.layout
    if not layout.expects_labels:
        names |= {index: name for name, index in layout.outputs.items()}
    prediction_columns = [Column(names[index], values) for index, values in enumerate(predictions)]
    return [*_rename_unnamed_ids(pool.test_rows.ids), *prediction_columns]


def _rename_unnamed_ids(columns: Sequence[Column]) -> list[Column]:
    return [column.with_name(column.name or "id") for column in columns]

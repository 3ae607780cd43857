"""Predicts a dataset's test rows, and formats the predictions as a submission."""

import numpy as np

from kblend.data.dataset import Dataset
from kblend.data.predictions import ExtraColumn, Predictions, RowBlock, split_into_blocks, split_into_slices
from kblend.data.ragged import RaggedLists
from kblend.data.submission import SubmissionTemplate
from kblend.data.table import Column
from kblend.model_selection.context_factory import build_extra_column
from kblend.model_selection.protocol import FittedBlender
from kblend.recipes.schema import Recipe
from kblend.utils.arrays import Array
from kblend.utils.errors import DataError
from kblend.utils.threads import map_in_threads

MIN_THREADED_ROW_COUNT = 8000
"""Up to this many rows, dispatching to threads takes longer than predicting."""


def predict_test_rows(blender: FittedBlender, pool: Dataset) -> Array:
    """Return `(outputs, rows)` predictions, before any decision or inverse transform."""
    split = pool.test
    assert split
    extra_columns = _build_extra_columns(blender, pool)
    blender.prepare_split(split)
    work_size = split.size if split.row_count > MIN_THREADED_ROW_COUNT else 0
    return np.concatenate(map_in_threads(blender.predict, split_into_blocks(split, extra_columns), work_size), axis=1)


def predict_test_lists(blender: FittedBlender, pool: Dataset) -> RaggedLists:
    """The equivalent of `predict_test_rows` for lists. Rows of similar length share a block, which limits padding."""
    split = pool.test
    assert split
    models = {
        name: columns if isinstance(columns, RaggedLists) else RaggedLists.from_padded(split.take(name))
        for name, columns in split.columns.items()
    }
    # A blended list may contain the items of all models.
    max_lengths = np.clip(sum(lists.counts for lists in models.values()), 1, split.output_count)
    length_buckets = np.ceil(np.log2(max_lengths))
    extra_columns, blocks = _build_extra_columns(blender, pool), []
    for bucket in np.unique(length_buckets):
        rows = np.flatnonzero(length_buckets == bucket)
        length = int(max_lengths[rows].max())
        narrowed = Predictions({name: lists.with_length(length) for name, lists in models.items()})
        blender.prepare_split(narrowed)
        slices = split_into_slices(len(rows), narrowed.compute_block_size())
        blocks += [RowBlock(narrowed, rows[block_slice], extra_columns) for block_slice in slices]
    work_size = split.size if split.row_count > MIN_THREADED_ROW_COUNT else 0
    parts = map_in_threads(lambda block: RaggedLists.from_padded(blender.predict(block)), blocks, work_size)
    return RaggedLists.from_parts(parts).take_rows(np.argsort(np.argsort(length_buckets, kind="stable")))


def _build_extra_columns(blender: FittedBlender, pool: Dataset) -> dict[str, ExtraColumn]:
    return {
        name: build_extra_column(pool.get_test_column(name), is_numeric)
        for name, is_numeric in blender.get_extra_columns().items()
    }


def build_list_submission_columns(recipe: Recipe, lists: RaggedLists, template: SubmissionTemplate) -> list[Column]:
    """Return all columns of a submission of lists, ids included."""
    return template.build_submission(template.layout.build_list_columns(recipe.model.task, lists, recipe.model.top_k))


def build_submission_columns(recipe: Recipe, predictions: Array, template: SubmissionTemplate) -> list[Column]:
    """Return all columns of the submission, ids included. Raise `DataError` if a value is not finite."""
    output_columns = recipe.build_output_columns(predictions, template.layout)
    for values in output_columns.values():
        if isinstance(values, np.ndarray) and not (is_finite := np.isfinite(values)).all():
            raise DataError(
                f"The blend is not finite in row {is_finite.argmin() + 1:,}. Run `kblend check` on the files.",
                "not_finite",
            )
    return template.build_submission(output_columns)

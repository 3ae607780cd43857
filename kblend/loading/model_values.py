"""One model's columns as numbers in the pool's row order."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from kblend.data.items import ItemEncoder
from kblend.data.labels import normalize_label
from kblend.data.plan import AS_IS, LABELS
from kblend.data.predictions import compute_bounds
from kblend.data.ragged import RaggedLists
from kblend.data.table import Column
from kblend.data.task import Task
from kblend.loading.resolved_plan import ResolvedSource
from kblend.loading.tables import InputTable
from kblend.loading.targets import encode_classes, to_class_indicators
from kblend.utils.arrays import Array
from kblend.utils.errors import DataError, format_count, format_list


class AlignedColumns(NamedTuple):
    table: InputTable
    columns: list[Column]
    rows: Array | None
    """The table's row for each row of the pool, or -1; None if they are the same."""


class ModelValues(NamedTuple):
    outputs: Sequence[Array]
    bounds: Array
    """`(2, outputs)` minimum and maximum; NaN if a value is missing."""

    @classmethod
    def from_outputs(cls, outputs: Sequence[Array]) -> "ModelValues":
        return cls(outputs if isinstance(outputs, RaggedLists) else list(outputs), compute_bounds(outputs))

    def select_rows(self, rows: Array) -> "ModelValues":
        if isinstance(self.outputs, RaggedLists):
            return self.from_outputs(self.outputs.take_rows(rows))
        return self.from_outputs([column[rows] for column in self.outputs])


def read_model_values(
    parts: Sequence[AlignedColumns], source: ResolvedSource, task: Task, is_complete: bool
) -> ModelValues:
    """Average the sets of columns in `parts`, and transform them. Only if not `is_complete` may values be NaN."""
    width, column_sets = source.transform.count_inputs(task), []
    for table, columns, rows in parts:
        arrays = _parse_numbers(table, columns, source, task)
        if not arrays or len(arrays) % width:
            raise DataError(
                f"The plan lists {format_count(len(arrays), 'column')} of {table.label}, and the scale"
                f" {source.transform.scale!r} needs {width} for this task. Correct `columns` or `scale`.",
                "columns",
            )
        if source.transform.scale == LABELS or not np.isfinite([column.bounds for column in columns]).all():
            _validate_finite(table, arrays, is_complete)
        arrays = [Column("", array).take(rows).values for array in arrays]
        column_sets += [arrays[start : start + width] for start in range(0, len(arrays), width)]
    if source.has_unfilled_zeros:
        column_sets = [list(np.where(np.any(arrays, axis=0), arrays, np.nan)) for arrays in column_sets]
    outputs = column_sets[0] if len(column_sets) == 1 else _average_ignoring_nan(column_sets)
    table, columns, rows = parts[0]
    is_permutation = rows is None or (len(rows) == table.row_count and rows.min() >= 0)
    if is_permutation and len(column_sets) == 1 and source.transform.scale == AS_IS and not source.has_unfilled_zeros:
        return ModelValues(outputs, np.array([column.bounds for column in columns]).T)
    return ModelValues.from_outputs(source.transform.apply(outputs, task))


def _average_ignoring_nan(column_sets: Sequence[Sequence[Array]]) -> list[Array]:
    stacked: Array = np.array(column_sets)
    counts = np.count_nonzero(~np.isnan(stacked), axis=0)
    return list(np.nansum(stacked, axis=0, dtype=float) / np.where(counts > 0, counts, np.nan))


def read_list_values(parts: Sequence[AlignedColumns], item_encoder: ItemEncoder) -> ModelValues:
    table, columns, rows = parts[0]
    if len(parts) > 1 or len(columns) != 1 or columns[0].parse_error or columns[0].is_fractional:
        raise DataError(
            f"{table.label} must be its model's only file, with one list in each row, as the other models are. Save it"
            " in that form, or omit it with --exclude.",
            "columns",
        )
    lists = item_encoder.encode_lists(columns.pop().text, table.label)
    return ModelValues.from_outputs(lists if rows is None else lists.take_rows(rows))


def pad_lists(models: Mapping[str, ModelValues], length: int) -> dict[str, ModelValues]:
    """Pad every model's lists with -1 to `length` positions."""
    padded = {}
    for name, (outputs, bounds) in models.items():
        assert isinstance(outputs, RaggedLists)
        padded_bounds = np.pad(bounds, ((0, 0), (0, length - len(outputs))), constant_values=-1)
        padded[name] = ModelValues(outputs.with_length(length), padded_bounds)
    return padded


def _parse_numbers(table: InputTable, columns: Sequence[Column], source: ResolvedSource, task: Task) -> list[Array]:
    if source.transform.scale == LABELS:
        return [row for column in columns for row in _parse_labels(table, column, task)]
    arrays = []
    for column in columns:
        if column.numbers is None:
            row, problem = column.find_first_non_number()
            raise DataError(
                f"{table.label} has {problem}, at {table.describe_row(row)} of column {column.name!r}. Correct it, or"
                " omit the model with --exclude.",
                "not_a_number",
            )
        arrays.append(column.numbers)
    return arrays


def _parse_labels(table: InputTable, column: Column, task: Task) -> Array:
    if (codes := encode_classes(column, task.classes)) is not None:
        return to_class_indicators(codes, task)
    codes, labels = column.encode_categories()
    known_labels = set(map(normalize_label, task.classes))
    code = next((code for code, label in enumerate(labels) if normalize_label(label) not in known_labels), 0)
    raise DataError(
        f"{table.label} has {labels[code]!r} at {table.describe_row(int((codes == code).argmax()))}, which is neither a"
        f" probability nor one of the classes {format_list(task.classes)}. Correct it, or omit it with --exclude.",
        "not_a_number",
    )


def _validate_finite(table: InputTable, arrays: Sequence[Array], is_complete: bool) -> None:
    is_invalid = np.any([~np.isfinite(array) if is_complete else np.isinf(array) for array in arrays], axis=0)
    if is_invalid.any():
        row = int(is_invalid.argmax())
        value = "inf" if any(np.isinf(array[row]) for array in arrays) else "NaN (no value)"
        raise DataError(
            f"{table.label} has {value} at {table.describe_row(row)}; {int(is_invalid.sum()):,} of its"
            f" {len(is_invalid):,} rows have no finite prediction. Fill them in, or omit it with --exclude.",
            "not_finite",
        )

"""Converts single entries of `Predictor` input to arrays, without importing pandas."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime

import numpy as np

from kblend.data.cell_format import CellFormat
from kblend.data.predictions import ExtraColumn
from kblend.utils.arrays import Array
from kblend.utils.errors import DataError, format_list
from kblend.utils.options import UserInput

SECONDS_PER_DAY = 86400


def has_column_names(entry: UserInput) -> bool:
    """Return whether `entry` is a DataFrame, Series or mapping whose keys are strings."""
    if hasattr(entry, "columns"):
        names = entry.columns
    elif hasattr(entry, "keys"):
        names = entry.keys()
    else:
        return False
    return isinstance(next(iter(names), None), str)


def has_entry(table: UserInput, name: str) -> bool:
    return name in (table.columns if hasattr(table, "columns") else table)


def get_entry(table: UserInput, name: str, role: str) -> UserInput:
    """Return `table[name]`. `role` is "model" or "column", for the error if the entry is missing."""
    if not has_entry(table, name):
        raise DataError(
            f"The input is missing the {role} {name!r}, which the blend needs. If it has no value for these rows,"
            " pass NaN.",
            f"missing_{role}",
        )
    return table[name]


def to_floats(values: Array) -> Array:
    """Return `values` as float64, with NaN for anything that is not a number."""
    if values.dtype.kind in "biuf":
        return values.astype(float)
    return np.array([_parse_float(value) for value in values.ravel()]).reshape(values.shape)


def _parse_float(value: UserInput) -> float:
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        return np.nan


def parse_extra_column(entry: UserInput, is_numeric: bool, row_count: int) -> ExtraColumn:
    """Return a feature, segment or gate column. A scalar is broadcast, and dates become days since 1970."""
    values = np.broadcast_to(np.asarray(entry), row_count)
    if not is_numeric:
        labels, codes = np.unique(values.astype(str), return_inverse=True)
        return ExtraColumn(codes, labels.tolist())
    if values.dtype.kind in "biuf":
        return ExtraColumn(values.astype(float))
    texts, codes = np.unique(values.astype(str), return_inverse=True)
    return ExtraColumn(np.array([_parse_number_or_date(text) for text in texts.tolist()])[codes])


def _parse_number_or_date(text: str) -> float:
    """Each cell is parsed alone, so that an invalid one cannot change the others."""
    with suppress(ValueError):
        return float({"True": "1", "False": "0"}.get(text, text))
    with suppress(ValueError):
        moment = datetime.fromisoformat(text)
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() / SECONDS_PER_DAY
    return np.nan


def to_named_entries(x: UserInput, names: Sequence[str], outputs: Sequence[str]) -> UserInput:
    """Return a list of records as a dict of columns, and a dict with its pandas entries in one row order."""
    if isinstance(x, list | tuple) and x and all(isinstance(record, Mapping) for record in x):
        return {name: [record.get(name, np.nan) for record in x] for name in {key for record in x for key in record}}
    if not isinstance(x, dict):
        return x
    # A Series whose index names the outputs is one row.
    indexed = {
        name: x[name]
        for name in names
        if hasattr(x.get(name), "iloc") and not set(outputs) <= set(x[name].index[: len(outputs) + 1])
    }
    if not indexed:
        return x
    reference_name, reference = next(iter(indexed.items()))
    for name, entry in indexed.items():
        if entry.index.equals(reference.index):
            continue
        positions = entry.index.get_indexer(reference.index) if entry.index.is_unique else np.array([-1])
        if len(entry) != len(reference) or positions.min() < 0:
            raise DataError(
                f"The index of {name} does not match that of {reference_name}. Give them the same unique index, or pass"
                " arrays to match rows by position.",
                "missing_ids",
            )
        x = x | {name: entry.iloc[positions]}
    return x


def encode_lists(entries: Sequence[UserInput], fitted_format: CellFormat | None) -> tuple[Array, list[str]]:
    """Return `(models, positions, rows)` item codes padded with -1, and the item of each code.

    Each entry is one model's cells, as strings or as lists of items. A single string is one row.
    """
    code_by_item: dict[str, int] = {}

    def encode_cell(cell: UserInput) -> list[int]:
        if isinstance(cell, str):
            # A cell with one item shows no separator, and the spaces in that item must not count as one.
            own_format = CellFormat.from_cells([cell])
            cell = (fitted_format if fitted_format and own_format == CellFormat() else own_format).parse_cell(cell)
        elif not np.iterable(cell):
            return []
        return [code_by_item.setdefault(str(item), len(code_by_item)) for item in cell]

    cells_by_model = [list(map(encode_cell, [entry] if isinstance(entry, str) else entry)) for entry in entries]
    row_counts = [len(cells) for cells in cells_by_model]
    if len(set(row_counts)) > 1:
        raise DataError(f"The models have different numbers of rows: {format_list(row_counts)}.", "shape")
    max_length = max((len(cell) for cells in cells_by_model for cell in cells), default=0)
    codes = np.full((len(entries), max_length or 1, row_counts[0]), -1)
    for model_codes, cells in zip(codes, cells_by_model):
        for row_index, cell in enumerate(cells):
            model_codes[: len(cell), row_index] = cell
    return codes, list(code_by_item)

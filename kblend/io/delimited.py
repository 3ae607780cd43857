"""Reading delimited text with pyarrow, in the dialect detected from its first lines."""

import re
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from kblend.data.arrow import Arrow, to_numpy
from kblend.data.table import MISSING_TOKENS, Column, Table, build_arrow_columns
from kblend.io.dialect import NUMBER_PATTERN, Dialect, detect_dialect
from kblend.io.vocabulary import can_contain_vectors, is_id_name
from kblend.utils.arrays import Array
from kblend.utils.errors import DataError

HEAD_BYTES = 1 << 17
"""The size of the prefix from which a file's structure is inferred."""
MAX_ROW_BYTES = 1 << 28
_MAX_QUOTED_LENGTH = 80


def read_delimited(source: str, path: Path, content: bytes | None = None) -> Table:
    """Read `content`, or the file at `path` if it is None. `source` names the input in messages."""

    def open_stream() -> Arrow:
        return pa.OSFile(str(path)) if content is None else pa.BufferReader(content)

    with open_stream() as stream:
        dialect = detect_dialect(source, stream, HEAD_BYTES)
    try:
        table = _read_typed(open_stream, dialect)
    except pa.ArrowInvalid:
        table = _read_untyped(source, open_stream, dialect)
    columns = [
        column
        for name, values in zip(dialect.column_names, table.columns)
        for column in build_arrow_columns(name, values, can_contain_vectors(name, table.num_columns))
    ]
    columns, dropped_rows = _drop_unit_and_total_rows(_drop_blank_rows_and_columns(columns))
    return Table(source, columns, path, dialect.has_header, dropped_rows=[*dialect.dropped_rows, *dropped_rows])


def _read_typed(open_stream: Callable[[], Arrow], dialect: Dialect) -> Arrow:
    """The fast path: parse the float columns while reading. Raise `ArrowInvalid` for any irregular row or cell."""
    types = [pa.float64() if is_float else pa.string() for is_float in dialect.is_float_column]
    parse_options = arrow_csv.ParseOptions(delimiter=dialect.delimiter, newlines_in_values=dialect.has_quotes)
    with open_stream() as stream:
        return _read_csv(stream, dialect, types, parse_options)


def _read_untyped(source: str, open_stream: Callable[[], Arrow], dialect: Dialect) -> Arrow:
    """Read every cell as bytes, so that an invalid one can be reported with its row. Skip blank lines and comments."""
    ragged_rows = []

    def handle_ragged_row(row: Arrow) -> str:
        if row.text.strip(" \t,;\x1a") and not row.text.startswith("#"):
            ragged_rows.append(row)
        return "error" if ragged_rows else "skip"

    types = [pa.binary()] * len(dialect.column_names)
    parse_options = arrow_csv.ParseOptions(
        delimiter=dialect.delimiter, newlines_in_values=True, invalid_row_handler=handle_ragged_row
    )
    try:
        with open_stream() as stream:
            return _read_csv(stream, dialect, types, parse_options, block_size=min(stream.size() + 1, MAX_ROW_BYTES))
    except pa.ArrowInvalid as error:
        if not ragged_rows:
            raise
        row = ragged_rows[0]
        raise DataError(
            f"{source} has {row.expected_columns} columns, but the line {row.text[:_MAX_QUOTED_LENGTH]!r} has"
            f" {row.actual_columns}. Correct or remove that line; the file may be truncated.",
            "shape",
        ) from error


def _read_csv(
    stream: Arrow, dialect: Dialect, types: list[Arrow], parse_options: Arrow, block_size: int | None = None
) -> Arrow:
    # Columns are numbered, because the names in the header may repeat.
    column_types = {str(index): column_type for index, column_type in enumerate(types)}
    read_options = arrow_csv.ReadOptions(
        column_names=list(column_types), skip_rows=dialect.skipped_line_count, use_threads=False, block_size=block_size
    )
    convert_options = arrow_csv.ConvertOptions(column_types=column_types, null_values=MISSING_TOKENS)
    return arrow_csv.read_csv(stream, read_options, parse_options, convert_options)


def _find_blank_cells(column: Column) -> Array:
    return to_numpy(pc.binary_length(column.text)) == 0 if column.is_text else np.isnan(column.values)


def _drop_blank_rows_and_columns(columns: list[Column]) -> list[Column]:
    """Drop the blank rows and the unnamed blank columns that spreadsheets export."""
    columns = [column for column in columns if column.name or not _find_blank_cells(column).all()]
    # In a table without an id or label column, a blank row is a missing prediction.
    if not any(column.is_text for column in columns) or len(columns) < 2:
        return columns
    is_blank_row: Array | np.bool_ = np.True_
    # Numeric columns are tested first, since they are cheaper and usually decide.
    for column in sorted(columns, key=lambda column: column.is_text):
        is_blank_row = is_blank_row & _find_blank_cells(column)
        if not is_blank_row.any():
            return columns
    return [column.take(np.flatnonzero(~is_blank_row)) for column in columns]


def _drop_unit_and_total_rows(columns: list[Column]) -> tuple[list[Column], list[str]]:
    """Drop a spreadsheet's first row of units and last row of totals. Also return descriptions of those dropped.

    This applies only if the remaining ids are integers: among text ids, "Total" may be a valid one.
    """
    if len(columns) < 2 or not columns[0].is_text or len(columns[0]) < 3 or columns[0].parse_error:
        return columns, []
    first_id, last_id = (columns[0].values[index].as_py().strip() for index in (0, -1))
    has_unit_row = not first_id and all(
        column.is_text and not NUMBER_PATTERN.fullmatch(column.values[0].as_py() or "") for column in columns
    )
    has_total_row = re.fullmatch(r"(?i)(grand )?(total|sum)s?:?", last_id) if last_id else is_id_name(columns[0].name)
    if not (has_unit_row or has_total_row):
        return columns, []
    data_rows = slice(1 if has_unit_row else 0, -1 if has_total_row else None)
    data_columns = [Column(column.name, column.values[data_rows]) for column in columns]
    if data_columns[0].integers is None:
        return columns, []
    descriptions = {"a row of units": has_unit_row, "a last row of totals": has_total_row}
    return data_columns, [description for description, is_dropped in descriptions.items() if is_dropped]

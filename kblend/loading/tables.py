"""Input tables: each file is read once, and reshaped once for each `TableSpec`."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import pyarrow as pa

from kblend.data.table import Column, Table, transpose_table
from kblend.io.discover import expand_address
from kblend.io.limits import require_memory
from kblend.io.read import TableFile, read_table
from kblend.loading.keys import are_identical, locate_ids
from kblend.loading.pivot import Pivot, average_repeats, index_blocks, join_blocks, pivot_to_wide
from kblend.loading.resolved_plan import TableSpec
from kblend.utils.console import track_progress
from kblend.utils.errors import DataError, format_count, format_list
from kblend.utils.threads import MIN_PARALLEL_VALUES, THREAD_COUNT, map_in_threads

MIN_PARALLEL_BYTES = 1e6
MAX_BATCH_BYTES = 1e9


@dataclass(frozen=True, eq=False)
class InputTable:
    spec: TableSpec
    table: Table
    ids: list[Column]
    pivot: Pivot | None = None

    @property
    def label(self) -> str:
        return self.table.source

    @property
    def row_count(self) -> int:
        return self.table.row_count

    def describe_row(self, row: int) -> str:
        ids = ", ".join(f"{column.name or 'id'} {column.text[row].as_py()}" for column in self.ids)
        return f"{ids} (row {row + 1:,})" if ids else f"row {row + 1:,}"


def select_columns(table: Table, names: Sequence[str]) -> list[Column]:
    """Return the columns in the order of `names`. Raise `DataError` if any is missing."""
    columns = table.select_columns(names)
    if columns is None:
        missing_names = [name for name in names if not table.get_column(name)]
        raise DataError(
            f"{table.source} has no column {format_list(map(repr, missing_names))}; its columns are"
            f" {format_list(table.header)}. Correct the file, or the option or plan entry that names the column.",
            "columns",
        )
    return columns


class TableCache:
    """The tables of one load, by address: a path, `archive:member`, or the label of an in-memory input."""

    def __init__(self) -> None:
        self.files: dict[str, TableFile] = {}
        self._parsed: dict[str, Table | DataError] = {}
        self._reshaped: dict[TableSpec, InputTable] = {}
        self._index_blocks = cache(index_blocks)

    def add_file(self, file: TableFile) -> str:
        self.files[str(file)] = file
        return str(file)

    def add_table(self, address: str, table: Table | DataError) -> str:
        self._parsed[address] = table
        return address

    def read(self, address: str) -> Table:
        """Return the table as it was saved."""
        if address not in self._parsed:
            try:
                self._parsed[address] = read_table(self._locate_file(address))
            except DataError as error:
                self._parsed[address] = error
        if isinstance(table := self._parsed[address], DataError):
            raise table
        return table

    def _locate_file(self, address: str) -> TableFile:
        if address not in self.files:
            files = expand_address(address)
            if not files:
                raise DataError(f"{address} does not exist. Check the path.", "unreadable")
            if len(files) > 1:
                raise DataError(f"{address} contains several tables. Pass one of {format_list(files)}.", "unreadable")
            self.files[address] = files[0]
        return self.files[address]

    def read_all(self, addresses: Iterable[str]) -> None:
        """Read files in parallel, deferring their errors. Equal columns, such as ids and targets, are stored once."""
        pending = [address for address in dict.fromkeys(addresses) if address not in self._parsed]
        files = [self.files.get(address) or next(iter(expand_address(address)), None) for address in pending]
        byte_count = sum(file.estimate_memory() for file in files if file)
        require_memory(byte_count, f"Reading {pending[0] if len(pending) == 1 else format_count(len(pending), 'file')}")
        first_columns: dict[tuple[str, int], Column] = {}

        def read_and_deduplicate(address: str) -> None:
            try:
                table = self.read(address)
            except DataError:
                return
            for index, column in enumerate(table.columns if table.has_header else ()):
                first = first_columns.setdefault((column.name, len(column)), column)
                if are_identical(first, column) and first not in table.columns:
                    table.columns[index] = first

        batch_size = max(4 * THREAD_COUNT, len(pending) // 4 if byte_count < MAX_BATCH_BYTES else 0)
        value_count = MIN_PARALLEL_VALUES if byte_count > MIN_PARALLEL_BYTES else 0
        for start in track_progress(range(0, len(pending), batch_size), "Reading"):
            map_in_threads(read_and_deduplicate, pending[start : start + batch_size], value_count)

    def open(self, spec: TableSpec) -> InputTable:
        """Return the table that `spec` describes."""
        if spec not in self._reshaped:
            self._reshaped[spec] = self._reshape(spec)
        return self._reshaped[spec]

    def _reshape(self, spec: TableSpec) -> InputTable:
        pivot = None
        if spec.pivot:
            table = self.open(replace(spec, id=(), pivot="", long=(), has_repeats=False)).table
            name_column, *ids = (select_columns(table, [name])[0] for name in (spec.pivot, *spec.id))
            table, pivot = pivot_to_wide(table, name_column, ids, spec.long)
        elif spec.targets:
            table, pivot = _join_targets([self.read(address) for address in spec.files], spec)
        elif spec.id:
            table = self.open(replace(spec, id=(), has_repeats=False)).table
        elif spec.where:
            table = self._select_block(self.open(replace(spec, where=())).table, spec.where)
        else:
            table = _concatenate_folds([self.read(address) for address in spec.files])
            table = transpose_table(table) if spec.is_transposed and not table.is_transposed else table
        if spec.has_repeats and spec.id:
            table = average_repeats(table, select_columns(table, spec.id))
        return InputTable(spec, table, select_columns(table, spec.id), pivot)

    def _select_block(self, table: Table, conditions: Sequence[str]) -> Table:
        names, _, values = zip(*(condition.partition("=") for condition in conditions))
        key_columns = select_columns(table, names)
        rows = self._index_blocks(tuple(key_columns)).get(values)
        if rows is None:
            raise DataError(f"{table.source} has no row with {format_list(conditions)}. Correct `where`.", "columns")
        columns = [column.take(rows) for column in table.columns if column not in key_columns]
        return Table(f"{table.source} [{', '.join(conditions)}]", columns, table.path)


def _concatenate_folds(parts: Sequence[Table]) -> Table:
    """Concatenate one OOF table for each fold, adding a `fold` column if the tables have a header."""
    first = parts[0]
    if len(parts) == 1:
        return first
    columns = []
    for pieces in zip(*(select_columns(part, first.header) for part in parts)):
        if any(piece.is_text for piece in pieces):
            columns.append(Column(pieces[0].name, pa.concat_arrays([piece.text for piece in pieces])))
        else:
            columns.append(Column(pieces[0].name, np.concatenate([piece.values for piece in pieces])))
    if first.has_header and not first.get_column("fold"):
        columns.insert(-1, Column("fold", np.repeat(np.arange(len(parts)), [part.row_count for part in parts])))
    return Table(f"{first.source} and {len(parts) - 1} more", columns, first.path, first.has_header)


def _join_targets(parts: Sequence[Table], spec: TableSpec) -> tuple[Table, Pivot]:
    """Set one OOF table for each target side by side. Their columns correspond by position."""
    first, ids = parts[0], select_columns(parts[0], spec.id)
    names = [column.name for column in first.columns if column not in ids]
    blocks: dict[str, list[Column]] = {name: [] for name in names}
    for part in parts:
        part_ids = select_columns(part, spec.id)
        rows = locate_ids(ids, part_ids) if ids else None
        has_same_rows = part.row_count == first.row_count and (rows is None or rows.min() >= 0)
        if not has_same_rows or len(part.columns) != len(first.columns) or len(parts) != len(spec.targets):
            raise DataError(
                f"{part.source} must have the rows and columns of {first.source}, with one file for each of"
                f" {format_list(spec.targets)}. Save one OOF file for each model, with a column for each target.",
                "columns",
            )
        values = part.select_columns(names) or [column for column in part.columns if column not in part_ids]
        for name, column in zip(names, values):
            blocks[name].append(column.take(rows))
    columns, origins = join_blocks(blocks, spec.targets)
    table = Table(f"{first.source} and {len(parts) - 1} more", [*ids, *columns], first.path)
    return table, Pivot(first.header, origins)

"""Long tables. Key columns split a table into blocks, which are then selected, averaged or set side by side."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kblend.data.arrow import Arrow, from_strings, to_numpy
from kblend.data.table import Column, Table
from kblend.loading.keys import are_identical, combine_key, find_first_occurrences
from kblend.utils.arrays import Array
from kblend.utils.errors import DataError, format_list
from kblend.utils.grouping import Grouping


@dataclass(frozen=True)
class JoinedKey:
    """How an id and an output's name are joined in one cell, as in `1234_height`."""

    separator: str
    is_name_first: bool


@dataclass(frozen=True)
class Pivot:
    """The long table that a wide one was made from."""

    header: list[str]
    origins: dict[str, tuple[str, str]]
    """For each wide column that varies between outputs: its long column, and the output's name."""
    joined_key: JoinedKey | None = None
    cells: Array | None = None
    """For each long row: its wide row times the number of outputs, plus its output's index."""


def index_blocks(key_columns: Sequence[Column]) -> dict[tuple[str, ...], Array]:
    """Return the row indices for each combination of values in `key_columns`, in order of first appearance."""
    blocks = Grouping(find_first_occurrences(combine_key(key_columns))).split_row_indices()
    return {tuple(column.text[rows[0]].as_py() for column in key_columns): rows for rows in blocks}


def average_repeats(table: Table, ids: Sequence[Column]) -> Table:
    """Average the rows of each id. Text columns that vary within an id are omitted."""
    first_rows = find_first_occurrences(combine_key(ids))
    unique_rows, groups, counts = np.unique(first_rows, return_inverse=True, return_counts=True)
    columns = []
    for column in table.columns:
        if are_identical(column, column.take(first_rows)):
            columns.append(column.take(unique_rows))
        elif column.numbers is not None:
            columns.append(Column(column.name, np.bincount(groups, column.numbers) / counts))
    return Table(table.source, columns, table.path, table.has_header)


def find_joined_key(cell: str, names: Sequence[str]) -> JoinedKey | None:
    """Return how `cell` joins an id with one of `names`, if it does."""
    alternatives = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    if match := re.fullmatch(rf".+?([\W_]+)(?:{alternatives})", cell):
        return JoinedKey(match[1], is_name_first=False)
    if match := re.fullmatch(rf"(?:{alternatives})([\W_]+).+", cell):
        return JoinedKey(match[1], is_name_first=True)
    return None


def split_joined_key(cells: Arrow, names: Sequence[str], key: JoinedKey) -> tuple[Arrow, Array]:
    """Return each cell's id, and the index of its name in `names`, or -1."""
    name_indices, id_parts, row_parts = np.full(len(cells), -1), [], []
    # Longer names come last, so that they take the cells that also end with a shorter name.
    for index in sorted(range(len(names)), key=lambda index: len(names[index])):
        if key.is_name_first:
            name_indices[to_numpy(pc.starts_with(cells, names[index] + key.separator))] = index
        else:
            name_indices[to_numpy(pc.ends_with(cells, key.separator + names[index]))] = index
    if name_indices.min() < 0:
        return cells, name_indices
    for rows in Grouping(name_indices).split_row_indices():
        length = len((names[name_indices[rows[0]]] + key.separator).encode())
        start, stop = (length, cells.nbytes) if key.is_name_first else (0, -length)
        id_parts.append(pc.binary_slice(Column("", cells).take(rows).values.cast("binary"), start, stop))
        row_parts.append(rows)
    ids = Column("", pa.concat_arrays(id_parts).cast("string"))
    row_order = np.empty(len(cells), np.intp)
    row_order[np.concatenate(row_parts)] = np.arange(len(cells))
    return ids.take(row_order).values, name_indices


@dataclass(frozen=True)
class _PivotIndex:
    ids: list[Column]
    grid: Array
    """`(ids, outputs)` long row indices, or -1."""
    cells: Array
    joined_key: JoinedKey | None


@lru_cache(maxsize=1)
def _build_pivot_index(name_column: Column, ids: tuple[Column, ...], names: tuple[str, ...]) -> _PivotIndex | str:
    """Return the index, or the fault. It is cached because the files of one split share their key columns."""
    joined_key = None
    if name_column in ids:
        joined_key = find_joined_key(name_column.text[0].as_py(), names) or JoinedKey("", False)
        id_text, name_indices = split_joined_key(name_column.text, names, joined_key)
        ids = (Column(name_column.name, id_text),)
    else:
        name_indices = np.nan_to_num(to_numpy(pc.index_in(name_column.text, value_set=from_strings(names))), nan=-1)
    if name_indices.min() < 0:
        return f"row {name_indices.argmin() + 1:,} of column {name_column.name!r} names none of {format_list(names)}"
    first_rows = find_first_occurrences(combine_key(ids))
    is_first = first_rows == np.arange(len(first_rows))
    cells = (np.cumsum(is_first) - 1)[first_rows] * len(names) + name_indices.astype(np.int64)
    grid = np.full(np.count_nonzero(is_first) * len(names), -1)
    grid[cells] = np.arange(len(cells))
    if np.count_nonzero(grid >= 0) < len(cells):
        return f"several rows have the same id and {name_column.name!r}"
    unique_ids = [column.take(np.flatnonzero(is_first)) for column in ids]
    return _PivotIndex(unique_ids, grid.reshape(-1, len(names)), cells, joined_key)


def clear_pivot_cache() -> None:
    _build_pivot_index.cache_clear()


def pivot_to_wide(
    table: Table, name_column: Column, ids: Sequence[Column], names: tuple[str, ...]
) -> tuple[Table, Pivot]:
    """Turn a table with one row for each id and name into one with a column for each name."""
    index = _build_pivot_index(name_column, tuple(ids), names)
    if isinstance(index, str):
        raise DataError(
            f"{table.source} cannot be pivoted: {index}. Correct the file, or `long` in the plan.", "columns"
        )
    values = [column for column in table.columns if column is not name_column and column not in ids]
    blocks = {column.name: [column.take(rows) for rows in index.grid.T] for column in values}
    columns, origins = join_blocks(blocks, names)
    wide = Table(table.source, [*index.ids, *columns], table.path)
    return wide, Pivot(table.header, origins, index.joined_key, index.cells)


def join_blocks(
    blocks: dict[str, list[Column]], names: Sequence[str]
) -> tuple[list[Column], dict[str, tuple[str, str]]]:
    """Set each column's aligned blocks side by side, and return the columns with `Pivot.origins`.

    A column that is equal in all blocks stays one column. If only one varies, its blocks are called `names`, and
    otherwise `COLUMN_NAME`.
    """
    varying = [name for name, parts in blocks.items() if not all(are_identical(parts[0], part) for part in parts[1:])]
    varying = varying or list(blocks)[-1:]
    columns, origins = [parts[0] for name, parts in blocks.items() if name not in varying], {}
    for column_name in varying:
        for name, part in zip(names, blocks[column_name]):
            columns.append(part.with_name(name if len(varying) == 1 else f"{column_name}_{name}"))
            origins[columns[-1].name] = column_name, name
    return columns, origins

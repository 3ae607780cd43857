"""Locating one table's ids among another's."""

import re
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kblend.data.arrow import Arrow, from_numpy, to_numpy
from kblend.data.table import Column
from kblend.utils.arrays import Array
from kblend.utils.errors import DataError

MAX_LOOKUP_RANGE_RATIO = 8
"""Integer ids whose range is at most this many times their count are indexed directly, without hashing."""


def are_identical(first: Column, second: Column) -> bool:
    if first is second:
        return True
    if first.is_text != second.is_text or len(first) != len(second):
        return False
    if first.is_text:
        return bool(first.values.equals(second.values))
    return (
        first.values.dtype == second.values.dtype
        and np.array_equal(first.values[:20], second.values[:20])
        and np.array_equal(first.values, second.values)
    )


def combine_key(columns: Sequence[Column]) -> Column:
    """Return one column whose values are equal in two rows exactly if those of all `columns` are."""
    if len(columns) == 1:
        return columns[0]
    return Column("", _combine_codes([find_first_occurrences(column) for column in columns]))


def _combine_codes(codes: Sequence[Array]) -> Array:
    """Combine non-negative integer arrays in mixed radix, renumbering where that would overflow."""
    combined = codes[0].astype(np.int64)
    for digits in codes[1:]:
        radix = int(digits.max()) + 1
        if int(combined.max()) * radix >= 2**62:
            combined = np.unique(combined, return_inverse=True)[1]
        combined = combined * radix + digits
    return combined


def find_first_occurrences(column: Column) -> Array:
    """Return, for each row, the index of the first row with the same value."""
    values = column.text if column.is_text else from_numpy(column.values)
    return to_numpy(pc.index_in(values, value_set=values))


def sort_by_key(ids: Sequence[Column]) -> Array | None:
    """Return the row indices in the order of the ids; None if the rows are in that order already."""
    keys = {}
    for index, column in enumerate(sorted(ids, key=lambda column: column.key)):
        numbers = column.integers if column.has_integer_keys else None
        if numbers is not None and len(ids) == 1 and (numbers[1:] > numbers[:-1]).all():
            return None
        keys[str(index)] = column.text if numbers is None else from_numpy(numbers)
    table = pa.RecordBatch.from_arrays(list(keys.values()), list(keys))
    order = to_numpy(pc.sort_indices(table, [(name, "ascending") for name in keys])).astype(np.int32)
    return None if (order[1:] > order[:-1]).all() else order


def locate_ids(reference: Sequence[Column], ids: Sequence[Column]) -> Array | None:
    """Return the row of `ids` for each row of `reference`, or -1. None means the same ids in the same order."""
    if not reference or len(reference) != len(ids):
        return np.full(len(reference[0]) if reference else 0, -1, np.int32)
    if {column.key for column in reference} == {column.key for column in ids}:
        reference, ids = (sorted(columns, key=lambda column: column.key) for columns in (reference, ids))
    if all(map(are_identical, reference, ids)):
        return None
    if len(ids) == 1:
        return _locate_values(reference[0], ids[0])
    codes = []
    for expected, available in zip(reference, ids):
        located, first_rows = _locate_values(expected, available), find_first_occurrences(available)
        # Code 0 is for values that `available` does not contain.
        expected_codes = first_rows if located is None else np.where(located < 0, -1, first_rows[located])
        codes.append(np.concatenate([expected_codes, first_rows]) + 1)
    return _locate_integers(*np.split(_combine_codes(codes), [len(reference[0])]))


def _locate_values(expected: Column, available: Column) -> Array | None:
    if available.integers is not None and expected.integers is not None and expected.has_integer_keys:
        return _locate_integers(expected.integers, available.integers)
    rows = _locate_by_hash(expected.text, available.text)
    if rows.min() < 0:
        expected_values, available_values = _parse_key_values(expected), _parse_key_values(available)
        if expected_values is not None and available_values is not None:
            return _locate_by_hash(expected_values, available_values)
    return rows


def _locate_by_hash(expected: Arrow, available: Arrow) -> Array:
    return np.nan_to_num(to_numpy(pc.index_in(expected, value_set=available)), nan=-1).astype(np.int32)


def _locate_integers(expected: Array, available: Array) -> Array | None:
    if np.array_equal(expected, available):
        return None
    expected, available = expected.astype(np.int64, copy=False), available.astype(np.int64, copy=False)
    minimum = min(int(expected.min()), int(available.min()))
    value_range = max(int(expected.max()), int(available.max())) - minimum + 1
    if value_range > MAX_LOOKUP_RANGE_RATIO * len(available):
        return _locate_by_hash(from_numpy(expected), from_numpy(available))
    rows = np.full(value_range, -1, np.int32)
    rows[available - minimum] = np.arange(len(available), dtype=np.int32)
    return rows[expected - minimum]


def _parse_key_values(key: Column) -> Arrow | None:
    """Return the ids as numbers or times, so that 0.10 matches 0.1; None if that would merge two distinct ids."""
    values = key.numbers
    if key.is_text and re.match(r"\d{4}-\d\d-\d\d", key.text[0].as_py()):
        with suppress(DataError):
            values = key.parse_times()
    if values is None or len(np.unique(values)) < key.distinct_count:
        return None
    return from_numpy(values.astype(float))


def locate_permutations(reference: Column, others: Sequence[Column]) -> list[Array | None]:
    """Do `locate_ids` for several text columns with one hash table. The result is None for a non-permutation."""
    row_count = len(reference)
    indices = pc.index_in(pa.chunked_array([other.values for other in others]), value_set=reference.values)
    results: list[Array | None] = []
    for start in range(0, len(indices), row_count):
        rows, reference_rows = np.full(row_count, -1, np.int32), indices[start : start + row_count]
        if not reference_rows.null_count:
            rows[to_numpy(reference_rows)] = np.arange(row_count, dtype=np.int32)
        results.append(rows if rows.min() >= 0 else None)
    return results


def is_permuted_range(ids: Sequence[Column]) -> bool:
    """Return whether `ids` are a default pandas index, in any order."""
    numbers = ids[0].integers if len(ids) == 1 and not ids[0].name else None
    return numbers is not None and np.array_equal(np.sort(numbers), np.arange(len(numbers)))

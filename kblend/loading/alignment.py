"""Aligning the rows of each table with those of one reference table."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property, partial

import numpy as np

from kblend.data.plan import BY_FOLD, BY_ID, BY_POSITION, BY_ROW_NUMBER, BY_SORTED_ID, FIRST_ROWS
from kblend.data.table import Column
from kblend.loading.keys import (
    are_identical,
    combine_key,
    find_first_occurrences,
    locate_ids,
    locate_permutations,
    sort_by_key,
)
from kblend.loading.tables import InputTable
from kblend.utils.arrays import Array
from kblend.utils.errors import DataError, format_count
from kblend.utils.threads import THREAD_COUNT, map_in_threads

MIN_OVERLAP = 0.05
"""An OOF table that shares a smaller fraction of its ids with the reference is about other rows."""
HASH_COST = 20
"""Of hashing one id, in array operations on one value."""
type MatchCache = dict[tuple[tuple[Column, ...], tuple[Column, ...]], Array | None]


def select_majority_table(tables: Sequence[InputTable], prefers_longest: bool = False) -> InputTable:
    """Return a table with unique, real ids and with the most common length, row order and id spelling."""

    def get_order(table: InputTable) -> tuple[object, ...]:
        probe_rows = (0, table.row_count // 2, -1)
        return table.row_count, *(str(column.values[row]) for column in table.ids for row in probe_rows)

    orders = {table: get_order(table) for table in tables}
    id_patterns = {table: re.sub(r"\d+", "0", str(order[1:2])) for table, order in orders.items()}
    order_votes, pattern_votes = Counter(orders.values()), Counter(id_patterns.values())
    length_votes = Counter(table.row_count for table in tables)
    name_votes = Counter(table.spec.id for table in tables)

    def compute_priority(table: InputTable) -> tuple[int, ...]:
        return (
            bool(table.ids) and all(table.spec.id),
            bool(table.ids),
            0 if prefers_longest else length_votes[table.row_count],
            table.row_count,
            name_votes[table.spec.id],
            pattern_votes[id_patterns[table]],
            order_votes[orders[table]],
        )

    ranked = sorted(tables, key=compute_priority, reverse=True)
    unique = (table for table in ranked if not table.ids or combine_key(table.ids).distinct_count == table.row_count)
    return next(unique, ranked[0])


def select_oof_reference(tables: Sequence[InputTable], labels: InputTable | None, keeps_unlabeled: bool) -> InputTable:
    """Return the labels' table, unless only the OOF tables identify the rows or, if `keeps_unlabeled`, have more."""
    majority = select_majority_table(tables, prefers_longest=True)
    if labels is None or labels in tables:
        return majority
    if majority.ids and (not labels.ids or keeps_unlabeled) and majority.row_count >= labels.row_count:
        return majority
    return labels


def select_test_reference(
    tables: Sequence[InputTable], sample: InputTable | None, test: InputTable | None
) -> InputTable:
    """Return the sample, else a submission with ids, else the test table if that has ids."""
    majority = sample or select_majority_table(tables)
    return test if test and test.ids and not majority.ids and test.row_count == majority.row_count else majority


def validate_unique_ids(table: InputTable, used_rows: Array | slice = slice(None)) -> None:
    """Raise if an id of `used_rows` repeats. Unused rows may share a placeholder, such as -1 or a blank."""
    key = combine_key(table.ids)
    if key.distinct_count == len(key):
        return
    first_rows = find_first_occurrences(key)
    repeated = np.flatnonzero((first_rows != np.arange(len(key))) & np.isin(first_rows, first_rows[used_rows]))
    if not len(repeated):
        return
    row = int(repeated[0])
    if not key.text[row].as_py():
        raise DataError(
            f"{table.label} has rows without an id, such as row {row + 1:,}. Fill in their ids, or remove the rows.",
            "repeated_ids",
        )
    raise DataError(
        f"{table.label} has repeated ids: {table.describe_row(row)} is also in row {first_rows[row] + 1:,}. Keep one"
        " row for each id, pass all the id columns with --id, or average the rows with `repeats = true` in a plan.",
        "repeated_ids",
    )


class RowAlignment:
    """For each added table, its row for each reference row, or -1. None means the same rows in the same order."""

    def __init__(self, reference: InputTable, matches: MatchCache) -> None:
        self.reference, self.row_count, self._matches = reference, reference.row_count, matches
        self.rows: dict[InputTable, Array | None] = {reference: None}
        self.fold_column: Column | None = None
        """In the reference's row order. `BY_FOLD` needs it."""

    def match_ids(self, table: InputTable) -> Array | None:
        if not (self.reference.ids and table.ids):
            return np.full(self.row_count, -1, np.int32)
        key = tuple(self.reference.ids), tuple(table.ids)
        if key not in self._matches:
            self._matches[key] = locate_ids(*key)
        return self._matches[key]

    def precompute_matches(self, tables: Iterable[InputTable]) -> None:
        """Match ids in parallel. Text ids share one hash table for each thread, since building it dominates."""
        reference_ids = tuple(self.reference.ids)
        pending = {
            tuple(table.ids): table for table in tables if (reference_ids, tuple(table.ids)) not in self._matches
        }
        value_count = HASH_COST * self.row_count
        if len(reference_ids) == 1 and (reference := reference_ids[0]).is_text and reference.integers is None:
            columns = [ids[0] for ids in pending if len(ids) == 1 and ids[0].is_text and len(ids[0]) == self.row_count]
            columns = [column for column in columns if not are_identical(column, reference)]
            batches = [columns[start::THREAD_COUNT] for start in range(min(THREAD_COUNT, len(columns)))]
            results = map_in_threads(partial(locate_permutations, reference), batches, value_count)
            for batch, batch_rows in zip(batches, results):
                matched = {(column,): rows for column, rows in zip(batch, batch_rows) if rows is not None}
                self._matches |= {(reference_ids, ids): rows for ids, rows in matched.items()}
        map_in_threads(self.match_ids, pending.values(), value_count)

    def locate_rows(self, table: InputTable, order: str) -> Array | None:
        """Return the rows of `table` under `order`. Raise `DataError` if that order cannot apply."""
        if table is self.reference:
            return None
        if order == BY_ID and self.reference.ids:
            return self.match_ids(table)
        if order == BY_ROW_NUMBER:
            return self._locate_row_numbers(table)
        if order == FIRST_ROWS and table.row_count >= self.row_count:
            return np.arange(self.row_count)
        if table.row_count != self.row_count:
            raise DataError(
                f"{table.label} has {table.row_count:,} rows and no ids to match, and {self.reference.label} has"
                f" {self.row_count:,} rows. Save both with an id column, or omit the model with --exclude.",
                "row_count",
            )
        if order in (BY_POSITION, BY_ID):
            return None
        if order == BY_SORTED_ID:
            return None if self.sorted_rows is None else np.argsort(self.sorted_rows)
        if order == BY_FOLD and self.fold_column:
            return np.argsort(np.argsort(self.fold_column.encode_categories()[0], kind="stable"))
        for other, rows in self.rows.items():
            if order in (other.label, *other.spec.files):
                return rows
        raise DataError(
            f"{table.label} has the `order` {order!r}, which names no table that is read. Add it to the plan as"
            " `labels`, `folds` or `test`.",
            "row_order",
        )

    def _locate_row_numbers(self, table: InputTable) -> Array:
        numbers = table.ids[0].integers if len(table.ids) == 1 else None
        if numbers is None or numbers.min() < 0 or numbers.max() >= self.row_count:
            raise DataError(f"The ids of {table.label} are not row numbers from 0. Correct `order`.", "row_order")
        rows = np.full(self.row_count, -1, np.int32)
        rows[numbers] = np.arange(len(numbers))
        return rows

    @cached_property
    def sorted_rows(self) -> Array | None:
        """The reference rows in the order of their ids; None if they are in that order."""
        return sort_by_key(self.reference.ids) if self.reference.ids else None

    def add_table(self, table: InputTable, order: str, is_complete: bool) -> Array | None:
        """Align `table`. If `is_complete`, it must have exactly the reference's rows."""
        if table not in self.rows:
            rows = self.locate_rows(table, order)
            if rows is not None and (len(rows) != table.row_count or rows.min() < 0):
                self._validate_partial_match(table, rows, is_complete)
            self.rows[table] = rows
        return self.rows[table]

    def _validate_partial_match(self, table: InputTable, rows: Array, is_complete: bool) -> None:
        if table.ids:
            validate_unique_ids(table, slice(None) if is_complete else rows[rows >= 0])
        missing, reference = np.flatnonzero(rows < 0), self.reference
        if not is_complete and len(rows) - len(missing) >= MIN_OVERLAP * min(table.row_count, len(rows)):
            return
        problems = []
        if len(missing):
            example = reference.describe_row(int(missing[0]))
            problems.append(f"is missing {format_count(len(missing), 'id')} of {reference.label}, such as {example}")
        if len(extra := np.setdiff1d(np.arange(table.row_count), rows)):
            example = table.describe_row(int(extra[0]))
            problems.append(f"has {format_count(len(extra), 'id')} not in {reference.label}, such as {example}")
        raise DataError(
            f"{table.label} {', and '.join(problems)}. Save it with the same rows, or omit it with --exclude.",
            "missing_ids" if len(missing) else "extra_ids",
        )

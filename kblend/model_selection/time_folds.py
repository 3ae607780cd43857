"""Recognize folds that are consecutive periods, so that a blend is never fitted on rows later than those it scores."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from kblend.data.dataset import Dataset, RowSet
from kblend.data.table import Column
from kblend.model_selection.splitters import assign_forward_folds, is_cv, is_index_pairs
from kblend.utils.arrays import Array
from kblend.utils.errors import DataError
from kblend.utils.options import UserInput

ISO_DATE = re.compile(r"\d{4}-\d{2}(-\d{2}|$)")
TIME_NAME = re.compile(r"(^|[^a-z])(date|datetime|timestamp|time|day|week|month|year|period|era)([^a-z]|$)")


@dataclass(frozen=True)
class TimeFolds:
    name: str
    fold_ids: Array
    """One for each row of the pool, ascending in time."""
    time: Column


def find_time_folds(pool: Dataset, choice: UserInput) -> TimeFolds | None:
    """Return the folds of `choice`, the value of `--folds`, if they are forward-chaining splits.

    If `choice` is None, return the files' folds if they are ordered in time.
    """
    if pool.oof_rows is None:
        return None
    if choice is None:
        return _find_in_fold_column(pool, pool.folds) if pool.folds else None
    if not is_cv(choice):
        return None
    rows = pool.oof_rows
    positions = np.arange(pool.rows) if rows.reference_indices is None else rows.reference_indices
    name, cv_splits, row_count = "folds", choice, rows.row_count
    if not is_index_pairs(choice):
        # A splitter gets only the pool's rows, in the user's order.
        name, row_count, positions = type(choice).__name__, pool.rows, np.argsort(np.argsort(positions))
        try:
            cv_splits = choice.split(np.zeros((row_count, 1)))
        except (TypeError, ValueError):  # It requires the target, so it does not split by position.
            return None
    fold_ids = assign_forward_folds(cv_splits, row_count)
    return None if fold_ids is None else _build_positional_folds(name, fold_ids[positions], positions)


def _find_in_fold_column(pool: Dataset, folds: Column) -> TimeFolds | None:
    rows, codes = pool.oof_rows, folds.encode_categories()[0]
    assert rows
    if codes.min() < 0 or codes.min() == codes.max():
        return None
    for column in _iter_time_columns(rows):
        with suppress(DataError):  # The column has values that are not times.
            times = column.parse_times()
            fold_ids = _order_folds(codes, times)
            if fold_ids is None:
                continue
            test_column = pool.test_rows.find_column(column.name) if pool.test_rows else None
            if test_column and np.median(test_column.parse_times()) < times.max():
                return None  # The test rows are not a later period.
            return TimeFolds(folds.name, fold_ids, column)
    # Forward chaining predicts consecutive blocks of a table, and never its first rows.
    for source in rows.sources:
        positions = source.row_indices
        if positions is not None and 0 < positions.min() == source.table.row_count - len(positions):
            fold_ids = _order_folds(codes, positions)
            if fold_ids is not None:
                return _build_positional_folds(folds.name, fold_ids, positions)
    return None


def _iter_time_columns(rows: RowSet) -> Iterator[Column]:
    """Yield the columns that start with an ISO 8601 date, or that have a time unit in their name."""
    for source in rows.sources:
        for column in source.table.columns:
            first_text = column.take(np.zeros(1, np.intp)).text[0].as_py() or ""
            is_time = ISO_DATE.match(first_text) or TIME_NAME.search(column.name.lower())
            if is_time and (aligned := rows.find_column(column.name)):
                yield aligned


def _order_folds(codes: Array, times: Array) -> Array | None:
    """Renumber the folds in time order, or return None if two of them overlap in more than a boundary value."""
    codes = np.unique(codes, return_inverse=True)[1]
    starts, ends = np.full(codes.max() + 1, np.inf), np.full(codes.max() + 1, -np.inf)
    np.minimum.at(starts, codes, times.astype(float))
    np.maximum.at(ends, codes, times.astype(float))
    order = np.argsort(starts)
    is_ordered = (ends[order][:-1] <= starts[order][1:]).all() and (np.diff(starts[order]) > 0).all()
    return np.argsort(order)[codes] if is_ordered else None


def _build_positional_folds(name: str, fold_ids: Array, positions: Array) -> TimeFolds:
    """Without a time column, rows are ordered by fold and then by position."""
    return TimeFolds(name, fold_ids, Column("rows", np.argsort(np.lexsort((positions, fold_ids)))))

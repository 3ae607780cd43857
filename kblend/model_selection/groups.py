"""Detect columns that group the training rows, such as a patient id: their values repeat, but not in the test rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow.compute as pc

from kblend.data.arrow import Arrow, from_numpy, from_strings, to_numpy
from kblend.data.dataset import Dataset
from kblend.data.labels import normalize_name
from kblend.data.table import MISSING_TOKENS, Column
from kblend.io.vocabulary import is_fold_name
from kblend.utils.arrays import Array, get_sample_indices

PROBE_ROW_COUNT = 1000
MIN_REPEATED_FRACTION = 0.1
"""Of the training rows, those whose value also occurs in another one."""
MAX_SEEN_RATIO = 0.1
"""The fraction of test rows whose value occurs in training, over the repeated fraction. It is 1 for i.i.d. rows."""
MIN_EXPECTED_SEEN_COUNT = 10
MIN_GROUP_COUNT = 10
MAX_GROUP_FRACTION = 0.25
"""Fewer or larger groups would give unbalanced folds."""


@dataclass(frozen=True)
class GroupColumn:
    column: Column
    """The values of the OOF rows."""
    repeated_fraction: float
    seen_fraction: float

    @property
    def name(self) -> str:
        return self.column.name

    @cached_property
    def codes(self) -> Array:
        """Each OOF row's group code; -1 if the value is missing."""
        return self.column.encode_categories()[0]

    @cached_property
    def group_count(self) -> int:
        return int(self.codes.max()) + 1

    @property
    def can_define_folds(self) -> bool:
        if self.codes.min() < 0 or self.group_count < MIN_GROUP_COUNT:
            return False
        return bool(np.bincount(self.codes).max() <= MAX_GROUP_FRACTION * len(self.codes))

    def is_nested_in(self, partition_codes: Array) -> bool:
        """Return whether all rows of each group have the same partition code."""
        is_present = self.codes >= 0
        codes, partition_codes = self.codes[is_present], partition_codes[is_present]
        partition_by_group = np.empty(self.group_count, partition_codes.dtype)
        partition_by_group[codes] = partition_codes
        return bool((partition_by_group[codes] == partition_codes).all())

    def describe(self) -> str:
        return (
            f"Column {self.name!r} has {self.group_count:,} values, which repeat in {self.repeated_fraction:.0%} of the"
            f" training rows but occur in {self.seen_fraction:.0%} of the test rows."
        )


def list_shared_columns(pool: Dataset) -> list[tuple[Column, Column]]:
    """Return the (OOF rows, test rows) columns that both splits have, except predictions, target, folds and row id."""
    if not (pool.oof_rows and pool.test_rows):
        return []
    sources = [source for model in pool.plan.models.values() for source in model.by_split.values()]
    excluded_names = [*(pool.plan.target or ()), *(name for source in sources for name in source.columns or ())]
    if len(pool.test_rows.ids) == 1:  # A part of a composite id can be a group.
        excluded_names.append(pool.test_rows.ids[0].name)
    excluded_keys = set(map(normalize_name, excluded_names))
    names = dict.fromkeys(
        name
        for source in pool.test_rows.sources
        for name in source.table.header
        if source.table.has_header and name and normalize_name(name) not in excluded_keys and not is_fold_name(name)
    )
    pairs = []
    for name in names:
        train_column = pool.oof_rows.find_column(name)
        test_column = train_column and pool.test_rows.find_column(name)
        if train_column and test_column and not (train_column.parse_error or test_column.parse_error):
            pairs.append((train_column, test_column))
    return pairs


def find_group_columns(pool: Dataset) -> list[GroupColumn]:
    """Return the group columns. The first is the best to define folds: it keeps the most others whole."""
    groups = list(filter(None, (_test_column(*pair) for pair in list_shared_columns(pool))))

    def get_priority(group: GroupColumn) -> tuple[bool, int, bool, int]:
        nested_count = sum(other.is_nested_in(group.codes) for other in groups) if group.can_define_folds else 0
        return group.can_define_folds, nested_count, not group.column.is_fractional, group.group_count

    return sorted(groups, key=get_priority, reverse=True)


def get_fold_group(groups: Sequence[GroupColumn]) -> GroupColumn | None:
    """Return the column of `find_group_columns` to keep whole in the folds, if any can be."""
    return groups[0] if groups and groups[0].can_define_folds else None


def _test_column(train_column: Column, test_column: Column) -> GroupColumn | None:
    """Compare how often a test value occurs in the training rows with how often a training value does in the others.

    For i.i.d. rows the two are equal: the second is the Good-Turing estimate of the first.
    """
    train_keys, test_keys = _build_keys(train_column, test_column)
    if not (len(train_keys) and len(test_keys)):
        return None
    repeated_fraction = float(np.mean(_count_sample_occurrences(train_keys, train_keys) > 1))
    if repeated_fraction < max(MIN_REPEATED_FRACTION, MIN_EXPECTED_SEEN_COUNT / len(test_keys)):
        return None
    seen_fraction = float(np.mean(_count_sample_occurrences(test_keys, train_keys) > 0))
    if seen_fraction > MAX_SEEN_RATIO * repeated_fraction or train_column.distinct_count == 1:
        return None
    return GroupColumn(train_column, repeated_fraction, seen_fraction)


def _build_keys(train_column: Column, test_column: Column) -> list[Arrow]:
    """Return both columns' non-missing values, in a form that is equal if the tables differ only in format."""
    columns = (train_column, test_column)
    numbers = [column.numbers for column in columns if column.numbers is not None]
    if len(numbers) < len(columns):
        texts = [pc.utf8_lower(column.text) for column in columns]
        missing_tokens = pc.utf8_lower(from_strings(MISSING_TOKENS))
        return [text.filter(pc.invert(pc.is_in(text, value_set=missing_tokens))) for text in texts]
    # One table may have been saved as float32. Large integers, such as ids, need float64.
    dtype = np.float32 if train_column.is_fractional else np.float64
    with np.errstate(over="ignore"):
        return [from_numpy(values[~np.isnan(values)].astype(dtype)) for values in numbers]


def _count_sample_occurrences(keys: Arrow, population: Arrow) -> Array:
    """Return how often each of a sample of `keys` occurs in `population`. Only the sample is hashed."""
    sample = keys.take(from_numpy(np.arange(len(keys))[get_sample_indices(len(keys), PROBE_ROW_COUNT)]))
    values = pc.unique(sample)
    sample_codes, population_codes = (
        to_numpy(pc.index_in(array, value_set=values).drop_null()).astype(np.intp) for array in (sample, population)
    )
    return np.bincount(population_codes, minlength=len(values))[sample_codes]

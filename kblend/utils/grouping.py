"""Vectorized sums and sorts within groups."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from kblend.utils.arrays import Array


class _SizeBucket(NamedTuple):
    """Groups of similar size, as a matrix with one group per row."""

    row_indices: Array
    """Padded with -1."""
    is_valid: Array
    """False for the padding."""
    sorted_indices: Array
    """The index of each valid cell in group order."""


class Grouping:
    """A partition of rows by non-negative integer `codes`.

    Groups are numbered from 0, by ascending code. An array in "group order" has the rows of one group after another.
    """

    def __init__(self, codes: Array) -> None:
        counts = np.bincount(codes)
        self.group_indices = codes if counts.all() else (np.cumsum(counts > 0) - 1)[codes]
        self.sizes = counts[counts > 0]
        self.starts = np.cumsum(self.sizes) - self.sizes

    def __len__(self) -> int:
        return len(self.sizes)

    def compute_sums(self, values: Array, weights: Array | None = None) -> Array:
        return np.bincount(self.group_indices, values if weights is None else values * weights, len(self))

    def compute_weight_sums(self, weights: Array | None) -> Array:
        return self.sizes if weights is None else self.compute_sums(weights)

    def compute_means(self, values: Array, weights: Array | None = None) -> Array:
        return self.compute_sums(values, weights) / self.compute_weight_sums(weights)

    def subtract_means(self, values: Array, weights: Array | None = None) -> Array:
        return values - self.compute_means(values, weights)[self.group_indices]

    @cached_property
    def order(self) -> Array:
        """The row indices in group order, ascending within each group."""
        # Sorting (group, row) packed into one int64 is several times faster than a stable argsort.
        keys = self.group_indices.astype(np.int64) << 32 | np.arange(len(self.group_indices))
        return (keys if (keys[1:] > keys[:-1]).all() else np.sort(keys)) & 0xFFFFFFFF

    def split_row_indices(self) -> list[Array]:
        """Return the row indices of each group."""
        return np.split(self.order, self.starts[1:])

    @cached_property
    def indices_within_group(self) -> Array:
        """For rows in group order, each one's zero-based index within its group."""
        return np.arange(len(self.group_indices)) - np.repeat(self.starts, self.sizes)

    @cached_property
    def _size_buckets(self) -> list[_SizeBucket]:
        """Sizes within a bucket differ by a factor of at most sqrt(2), which bounds the padding."""
        buckets, bucket_ids = [], np.ceil(2 * np.log2(self.sizes))
        for bucket_id in np.unique(bucket_ids):
            groups = np.flatnonzero(bucket_ids == bucket_id)
            offsets = np.arange(self.sizes[groups].max())
            is_valid = offsets < self.sizes[groups, None]
            sorted_indices = self.starts[groups, None] + offsets
            row_indices = np.where(is_valid, self.order[sorted_indices * is_valid], -1)
            buckets.append(_SizeBucket(row_indices, is_valid, sorted_indices[is_valid]))
        return buckets

    def sort_rows_descending(self, values: Array) -> Array:
        """Return the row indices in group order, by descending value within each group."""
        # Many short sorts are faster than one long one. The padding index -1 reads the last key, and so sorts last.
        keys, order = np.append(-values, np.inf), np.empty(len(values), np.intp)
        for row_indices, is_valid, sorted_indices in self._size_buckets:
            order_within_groups = np.argsort(keys[row_indices], axis=1)
            order[sorted_indices] = np.take_along_axis(row_indices, order_within_groups, axis=1)[is_valid]
        return order

    def find_ties(self, sorted_values: Array) -> tuple[Array, Array]:
        """Return the start and length of each run of equal values within a group. The input is in group order."""
        is_new_value = np.append(True, sorted_values[1:] != sorted_values[:-1])
        starts = np.flatnonzero((self.indices_within_group == 0) | is_new_value)
        return starts, np.diff(starts, append=len(sorted_values))

    def compute_ranks(self, values: Array) -> Array:
        """Return each row's zero-based ascending rank within its group. Ties get their mean rank."""
        order, ranks = self.sort_rows_descending(-values), np.empty(len(values))
        starts, lengths = self.find_ties(values[order])
        ranks[order] = np.repeat(self.indices_within_group[starts] + (lengths - 1) / 2, lengths)
        return ranks

    def sum_sorted_values(self, values: Array) -> Array:
        """Return each group's sum of `values`, which are in group order."""
        return np.add.reduceat(values, self.starts)

    def compute_cumulative_sums(self, values: Array) -> Array:
        """Return the cumulative sums of `values`, which are in group order, restarting at each group."""
        totals = np.cumsum(values)
        return totals - np.repeat(totals[self.starts] - values[self.starts], self.sizes)

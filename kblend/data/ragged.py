"""Lists of item codes, stored without padding."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self, override

import numpy as np

from kblend.utils.arrays import Array, Index

MISSING_ROW = -1
"""The count of a row that has no prediction, as opposed to an empty list."""


@dataclass(frozen=True, eq=False)
class RaggedLists(Sequence[Array]):
    """One list per row, in memory proportional to the number of items.

    As a sequence, it is the `(positions, rows)` matrix of codes, padded with -1 and with NaN in missing rows. Each
    position is computed on demand.
    """

    codes: Array
    starts: Array
    """The index in `codes` of each row's first item."""
    counts: Array
    length: int
    """The number of positions. No count exceeds it."""

    @classmethod
    def from_counts(cls, codes: Array, counts: Array, length: int) -> Self:
        """`codes` are the items of all rows, concatenated."""
        return cls(codes, np.cumsum(counts) - counts, counts.astype(np.int32), length)

    @classmethod
    def from_padded(cls, padded: Array) -> Self:
        """`padded` has shape `(positions, rows)`, with -1 for no item."""
        is_present = padded.T >= 0
        return cls.from_counts(padded.T[is_present].astype(np.int32), is_present.sum(axis=1), len(padded))

    @classmethod
    def from_parts(cls, parts: Sequence["RaggedLists"]) -> Self:
        """Concatenate the rows of `parts`, none of which may be missing."""
        codes = np.concatenate([part.flatten_codes() for part in parts])
        return cls.from_counts(codes, np.concatenate([part.counts for part in parts]), max(map(len, parts)))

    @override
    def __len__(self) -> int:
        return self.length

    @override
    def __getitem__(self, position: int) -> Array:  # type: ignore[override]
        return self._gather_positions(np.array([range(self.length)[position]]))[0]

    @override
    def __iter__(self) -> Iterator[Array]:
        return (self[position] for position in range(self.length))

    def take_rows(self, index: Index) -> Self:
        """Return the rows `index`, which share `codes`. The index -1 gives a missing row."""
        counts = self.counts[index]
        if not isinstance(index, slice):
            counts[index < 0] = MISSING_ROW
        return replace(self, starts=self.starts[index], counts=counts)

    def with_length(self, length: int) -> Self:
        """Return the lists with `length` positions: longer lists are truncated."""
        return replace(self, counts=np.minimum(self.counts, length), length=length)

    def flatten_codes(self) -> Array:
        """Return the items of all rows, concatenated."""
        counts = self.counts.clip(0)
        indices = np.repeat(self.starts - (np.cumsum(counts) - counts), counts)
        indices += np.arange(len(indices))
        return self.codes[indices]

    def to_padded(self, dtype: type = np.int32) -> Array:
        """Return the `(positions, rows)` matrix. `dtype` must be a float type if a row is missing."""
        padded: Array = np.full((self.length, len(self.counts)), -1, dtype)
        used_length = self.counts.max(initial=0)
        padded[:used_length] = self._gather_positions(np.arange(used_length))
        if (is_missing := self.counts == MISSING_ROW).any():
            padded[:, is_missing] = np.nan
        return padded

    def _gather_positions(self, positions: Array) -> Array:
        is_present = positions[:, None] < self.counts
        values = np.full(is_present.shape, -1, np.int32)
        values[is_present] = self.codes[(positions[:, None] + self.starts)[is_present]]
        is_missing = self.counts == MISSING_ROW
        return np.where(is_missing, np.nan, values) if is_missing.any() else values

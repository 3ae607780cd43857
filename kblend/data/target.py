"""The target values of a set of rows, with the other per-row inputs of a metric."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from kblend.utils.arrays import Array, Index, take_rows
from kblend.utils.grouping import Grouping

PER_COLUMN = "per"
"""The code of the `--per` group within which the metric is computed."""
EVENT_COLUMN = "event"
"""The event indicator of a survival target."""
ROW_INDEX_COLUMN = "row"
"""The row's index in the dataset."""


@dataclass(frozen=True, eq=False)
class Target:
    values: Array
    """`y_true`, with shape `(outputs, rows)`."""
    weights: Array | None = None
    """The sample weights."""
    groups: Array | None = None
    """Each row's group code, if rows within a group are dependent."""
    columns: Mapping[str, Array] = field(default_factory=dict)
    """Further per-row arrays, under the `*_COLUMN` keys."""

    @classmethod
    def from_parts(cls, parts: Sequence["Target"]) -> Self:
        """Concatenate the rows of `parts`."""
        return cls(
            np.concatenate([part.values for part in parts], axis=1),
            _concatenate_optional([part.weights for part in parts]),
            _concatenate_optional([part.groups for part in parts]),
            {name: np.concatenate([part.columns[name] for part in parts]) for name in parts[0].columns},
        )

    @property
    def row_count(self) -> int:
        return self.values.shape[1]

    @cached_property
    def grouping(self) -> Grouping:
        """The `--per` groups; a single group if there are none."""
        return Grouping(self.columns[PER_COLUMN] if PER_COLUMN in self.columns else np.zeros(self.row_count, np.intp))

    def select_output(self, index: int) -> "Target":
        return replace(self, values=self.values[index : index + 1])

    def take(self, index: Index) -> "Target":
        """Return the rows `index`."""
        weights, groups = (None if array is None else array[index] for array in (self.weights, self.groups))
        columns = {name: column[index] for name, column in self.columns.items()}
        return Target(take_rows(self.values, index), weights, groups, columns)


def _concatenate_optional(arrays: Sequence[Array | None]) -> Array | None:
    present = [array for array in arrays if array is not None]
    return np.concatenate(present) if present else None

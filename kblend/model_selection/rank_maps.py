"""Rank and min-max transforms that can be applied to new rows independently of each other."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from kblend.data.predictions import Predictions, RowBlock
from kblend.utils.arrays import Array, soft_clip
from kblend.utils.codec import json_key

KNOT_COUNT = 200
"""Bounds the interpolation error of a rank by 0.005."""


@dataclass(frozen=True)
class RankMap:
    """A strictly increasing, piecewise linear map from one output's values to their ranks in a reference split."""

    values: list[float] = field(metadata=json_key("values"))
    ranks: list[float] = field(metadata=json_key("ranks"))
    """The midrank of each of `values`, in (0, 1)."""

    @classmethod
    def from_values(cls, column: Array) -> "RankMap":
        sorted_values = np.sort(column)
        knots = np.unique(sorted_values[np.linspace(0, len(column) - 1, KNOT_COUNT).round().astype(int)])
        doubled_ranks = np.searchsorted(sorted_values, knots, "left") + np.searchsorted(sorted_values, knots, "right")
        return cls(knots.tolist(), (doubled_ranks / (2 * len(column))).tolist())

    @cached_property
    def _knots(self) -> tuple[Array, Array]:
        return np.array(self.values), np.array(self.ranks)

    def __call__(self, column: Array) -> Array:
        """Map `column` to ranks. Outside the knots they approach 0 and 1 asymptotically, which creates no ties."""
        ranks = np.interp(column, *self._knots)
        lower, upper = self.values[0], self.values[-1]
        if lower <= column.min() and column.max() <= upper:
            return ranks
        value_range = upper - lower or 1.0
        below, above = np.maximum(lower - column, 0) / value_range, np.maximum(column - upper, 0) / value_range
        return ranks - self.ranks[0] * below / (1 + below) + (1 - self.ranks[-1]) * above / (1 + above)


def fit_rank_maps(predictions: Predictions, name: str) -> list[RankMap]:
    """Return one map for each output of the model `name`."""
    return [RankMap.from_values(column) for column in predictions.take(name)]


def compute_ranks(rows: RowBlock, name: str, maps: Sequence[RankMap] | None) -> Array:
    """Return a model's `(outputs, rows)` ranks: within the split if it is complete, else from the stored `maps`."""
    if maps is None or rows.predictions.is_full_split:
        return rows.predictions.get_ranks(name, rows.index)
    return np.array([rank_map(column) for rank_map, column in zip(maps, rows.get_model_values(name), strict=True)])


def scale_min_max(values: Array, bounds: Array, is_complete: bool) -> Array:
    """Scale `(outputs, rows)` values so that the `(2, outputs)` `bounds` become 0 and 1.

    Unless the rows are a complete split they may exceed the bounds, and are soft-clipped.
    """
    lower, upper = bounds[..., None]
    scaled = (values - lower) / np.where(upper > lower, upper - lower, np.inf)
    return scaled if is_complete else soft_clip(scaled)

"""The encoding of a feature column of the training and test tables."""

from dataclasses import dataclass, field
from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np

from kblend.data.labels import as_boolean, normalize_label
from kblend.data.predictions import ExtraColumn, RowBlock
from kblend.utils.arrays import Array
from kblend.utils.codec import json_key

_MAX_MAGNITUDE = 1e30
"""Keeps values finite in float32."""


@dataclass(frozen=True)
class Feature:
    name: str = field(metadata=json_key("name"))
    labels: tuple[str, ...] | None = field(default=None, metadata=json_key("labels"))
    """The known categories; None for a numeric feature."""
    offset: float = field(default=0.0, metadata=json_key("origin"))
    """Subtracted from numeric values, so that large ones such as timestamps stay distinct in float32."""

    def encode_rows(self, rows: RowBlock) -> Array:
        """Return each row's number or index into `labels`. Missing values and unknown categories are NaN."""
        values = rows.get_column_values(self.name)
        if self.labels is None:
            return np.clip(values - self.offset, -_MAX_MAGNITUDE, _MAX_MAGNITUDE)
        column = rows.columns[self.name]
        if column not in self._code_maps:
            codes = list(map(self.get_category_index, column.labels))
            # The last entry is read by the missing code, -1.
            self._code_maps[column] = np.array([*codes, np.nan])
        return self._code_maps[column][values]

    def get_category_index(self, label: str) -> float:
        """Return NaN for an unknown category. An exact match takes precedence, so that `5.1` is not `5.10`."""
        indices = self._category_indices
        return indices.get(label, indices.get(_normalize_category(label), np.nan))

    @cached_property
    def _category_indices(self) -> dict[str, int]:
        exact = {label: index for index, label in enumerate(self.labels or ())}
        return {_normalize_category(label): index for label, index in exact.items()} | exact

    @cached_property
    def _code_maps(self) -> WeakKeyDictionary[ExtraColumn, Array]:
        """For each column, the map from its codes to indices into `labels`."""
        return WeakKeyDictionary()


def _normalize_category(label: str) -> str:
    """Return a key under which `1.0` equals `1`, and `True` equals `true`, since test rows may differ in format."""
    if label.casefold() in ("true", "false"):
        return as_boolean(label) or ""
    return normalize_label(label)

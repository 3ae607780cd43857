"""The predictions of all models for one split, and blocks of their rows."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import cast, override
from weakref import WeakKeyDictionary

import numpy as np

from kblend.data.ragged import RaggedLists
from kblend.utils.arrays import Array, Index, compute_doubled_ranks, get_sample_indices, has_fractions, take_rows
from kblend.utils.threads import map_in_threads

SAMPLE_ROWS = 4000
"""Enough to estimate a model's mean and range."""
BLOCK_VALUES = 3_200_000
"""Models times outputs times rows in a block: about what fits in the CPU cache."""
MIN_BLOCK_CELLS = 16_384
"""Outputs times rows in a block: enough to amortize Python's overhead."""
MIN_BLOCK_ROWS = 512
MAX_BLOCK_ROWS = 65_536


class Predictions:
    """The input columns of each model, uncopied and in their original dtype. `take` converts rows to float64."""

    is_full_split = True
    """Whether these are all rows of a split, so that they may be ranked or min-max scaled among themselves."""

    def __init__(self, columns: Mapping[str, Sequence[Array]], bounds: Mapping[str, Array] | None = None) -> None:
        """`columns` has one array per output for each model. `bounds` are known results of `get_bounds`."""
        self.columns = dict(sorted(columns.items()))
        self.names = tuple(self.columns)
        first_model = self.columns[self.names[0]]
        self.output_count, self.row_count = len(first_model), len(first_model[0])
        self._reset_caches()
        self._bounds.update(bounds or {})

    def _reset_caches(self) -> None:
        self._bounds: dict[str, Array] = {}
        self._results_by_owner: WeakKeyDictionary[object, object] = WeakKeyDictionary()
        self._doubled_ranks: dict[str, Array] = {}
        self._base_matrices: dict[str, Array | None] = {}
        self._samples: dict[str, Array] = {}

    def take(self, name: str, index: Index = slice(None)) -> Array:
        """Return a model's `(outputs, rows)` values. They may be a view of the user's array: never write to them."""
        columns = self.columns[name]
        if isinstance(columns, RaggedLists):
            return columns.take_rows(index).to_padded(float)
        if len(columns) == 1:
            return np.ascontiguousarray(columns[0][index], float)[None]
        if name not in self._base_matrices:
            self._base_matrices[name] = _find_base_matrix(columns)
        if (matrix := self._base_matrices[name]) is not None:
            return np.array(matrix[index].T, float, order="C")
        return np.array([column[index] for column in columns], float)

    def stack_models(self, names: tuple[str, ...], index: Index) -> Array:
        """Return a new `(models, outputs, rows)` array."""
        return np.array([self.take(name, index) for name in names])

    def get_sample(self, name: str) -> Array:
        """Return a model's values for a fixed sample of at most `SAMPLE_ROWS` rows."""
        if name not in self._samples:
            self._samples[name] = self.take(name, get_sample_indices(self.row_count, SAMPLE_ROWS))
        return self._samples[name]

    def get_or_compute[Result](self, owner: object, compute: Callable[["Predictions"], Result]) -> Result:
        """Return `compute(self)`, cached for the lifetime of `owner`."""
        if owner not in self._results_by_owner:
            self._results_by_owner[owner] = compute(self)
        return cast(Result, self._results_by_owner[owner])

    def sample_rows(self, max_count: int) -> "Predictions":
        return self.select_rows(get_sample_indices(self.row_count, max_count))

    def select_rows(self, index: Index) -> "Predictions":
        return Predictions({name: self.select_model_rows(name, index) for name in self.names})

    def select_model_rows(self, name: str, index: Index) -> Sequence[Array]:
        """Return a model's columns for the rows `index`. Unlike `take`, this does not pad lists."""
        columns = self.columns.get(name)
        return columns.take_rows(index) if isinstance(columns, RaggedLists) else list(self.take(name, index))

    def has_only_integers(self) -> bool:
        """Whether every model's sampled values are integers."""
        return not any(has_fractions(self.get_sample(name)) for name in self.names)

    def get_bounds(self, name: str) -> Array:
        """Return a model's minimum and maximum for each output, with shape `(2, outputs)`."""
        if name not in self._bounds:
            self._bounds[name] = compute_bounds(self.take(name))
        return self._bounds[name]

    def get_ranks(self, name: str, index: Index = slice(None)) -> Array:
        """Return `(rank + 0.5) / row_count` for the rows `index`, where `rank` is zero-based within this split."""
        if name not in self._doubled_ranks:
            self._doubled_ranks[name] = np.array([compute_doubled_ranks(column) for column in self.take(name)])
        return (take_rows(self._doubled_ranks[name], index) + 1.0) / (2 * self.row_count)

    def precompute_ranks(self, names: Iterable[str]) -> None:
        """Rank the models in parallel. Otherwise concurrent row blocks would all sort the same model."""
        if not self.is_full_split:
            return
        unranked_names = [name for name in names if name not in self._doubled_ranks]
        map_in_threads(lambda name: self.get_ranks(name, slice(1)), unranked_names, self.size)

    @property
    def size(self) -> int:
        """The total number of values."""
        return len(self.names) * self.output_count * self.row_count

    def select_models(self, names: Iterable[str]) -> "Predictions":
        return Predictions({name: self.columns[name] for name in names}, self._bounds)

    def compute_block_size(self) -> int:
        """Return the number of rows to process at a time."""
        rows_in_cache = BLOCK_VALUES // (len(self.names) * self.output_count)
        return min(max(rows_in_cache, MIN_BLOCK_CELLS // self.output_count, MIN_BLOCK_ROWS), MAX_BLOCK_ROWS)


class LazyPredictions(Predictions):
    """Predictions with the shape of `base`, computed on demand by `take(name, index)`."""

    def __init__(self, base: Predictions, names: Iterable[str], take: Callable[[str, Index], Array]) -> None:
        self.names, self.output_count, self.row_count = tuple(names), base.output_count, base.row_count
        self.columns = {}
        self._take, self.is_full_split = take, base.is_full_split
        self._reset_caches()

    @override
    def take(self, name: str, index: Index = slice(None)) -> Array:
        return self._take(name, index)


class BatchPredictions(Predictions):
    """New rows to predict, as one `(models, outputs, rows)` array. A row's result must not depend on the others."""

    is_full_split = False

    def __init__(self, model_indices: Mapping[str, int], values: Array) -> None:
        self.model_indices, self.values, self.names = model_indices, values, tuple(model_indices)
        self.columns = {}
        _, self.output_count, self.row_count = values.shape
        self._reset_caches()

    @override
    def take(self, name: str, index: Index = slice(None)) -> Array:
        return np.ascontiguousarray(self.values[self.model_indices[name]][:, index])

    @override
    def stack_models(self, names: tuple[str, ...], index: Index) -> Array:
        return self.values[..., index].take([self.model_indices[name] for name in names], axis=0)


def _find_base_matrix(columns: Sequence[Array]) -> Array | None:
    """Return the contiguous `(rows, outputs)` array that `columns` are views of, if any. Its rows index much faster."""
    base = columns[0].base
    if not isinstance(base, np.ndarray) or not base.flags.c_contiguous or base.size != len(columns) * len(columns[0]):
        return None
    matrix = base.reshape(-1, len(columns))
    is_same = all(view.__array_interface__ == column.__array_interface__ for view, column in zip(matrix.T, columns))
    return matrix if is_same else None


def compute_bounds(columns: Iterable[Array]) -> Array:
    """Return the minimum and maximum of each column, with shape `(2, columns)`."""
    return np.array([(column.min(), column.max()) for column in columns], float).T


@dataclass(frozen=True, eq=False)
class ExtraColumn:
    """A feature, segment or gate column: numbers, or indices into `labels`."""

    values: Array
    labels: Sequence[str] = ()


@dataclass(eq=False)
class RowBlock:
    """The input of a fitted blender: the rows `index` of one split's predictions and extra columns."""

    predictions: Predictions
    index: Index
    columns: Mapping[str, ExtraColumn] = field(default_factory=dict)
    conversion_cache: dict[Hashable, Array] | None = None
    """Model values converted to a blending space, by model and space. None disables caching."""

    def with_conversion_cache(self) -> "RowBlock":
        """Return the same rows with caching enabled, so that several blenders convert each model only once."""
        return self if self.conversion_cache is not None else RowBlock(self.predictions, self.index, self.columns, {})

    @property
    def row_count(self) -> int:
        return len(range(self.predictions.row_count)[self.index] if isinstance(self.index, slice) else self.index)

    def get_model_values(self, name: str) -> Array:
        return self.predictions.take(name, self.index)

    def get_column_values(self, name: str) -> Array:
        return self.columns[name].values[self.index]

    def select_rows(self, row_indices: Array) -> "RowBlock":
        """Return a subset of the block. `row_indices` are relative to the block."""
        if isinstance(self.index, slice):
            return RowBlock(self.predictions, row_indices + (self.index.start or 0), self.columns)
        return RowBlock(self.predictions, self.index[row_indices], self.columns)

    def with_predictions(self, predictions: Predictions) -> "RowBlock":
        return RowBlock(predictions, self.index, self.columns)


def split_into_slices(row_count: int, max_size: int) -> list[slice]:
    """Return nearly equal slices of at most `max_size` rows. Unless the input is small, their number is even."""
    slice_count = -(-row_count // max_size)
    if row_count > max_size // 2:
        slice_count += slice_count % 2  # Balances the load of two cores.
    edges = np.linspace(0, row_count, slice_count + 1).astype(int).tolist()
    return [slice(start, stop) for start, stop in pairwise(edges) if stop > start]


def split_into_blocks(predictions: Predictions, columns: Mapping[str, ExtraColumn]) -> list[RowBlock]:
    slices = split_into_slices(predictions.row_count, predictions.compute_block_size())
    return [RowBlock(predictions, index, columns) for index in slices]

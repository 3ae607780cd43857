"""The data that a blender is fitted on: a subset of the pool's rows and models, in blocks that each lie in one fold.

Views of complete folds share their blocks, and therefore the features and sums that the blocks cache.
"""

import hashlib
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING

import numpy as np

from kblend.data.predictions import ExtraColumn, Predictions, RowBlock, split_into_slices
from kblend.data.target import Target
from kblend.data.task import Task
from kblend.metrics import Metric
from kblend.model_selection.spaces import Space, SpaceKind, build_logit_space
from kblend.model_selection.splitters import Splitter
from kblend.utils.arrays import Array, Index
from kblend.utils.caching import Cache, memoize
from kblend.utils.console import Notes
from kblend.utils.threads import map_in_threads

if TYPE_CHECKING:
    from kblend.data.dataset import Dataset
    from kblend.data.features import Feature
    from kblend.data.table import Column
    from kblend.model_selection.protocol import Blender, FittedBlender

INNER_FOLD_COUNT = 5
MIN_FOLD_COUNT = 3
"""With fewer folds, a training view has too few left for nested validation."""
MIN_THREADED_BLOCK_CELLS = 4000
"""Work on smaller blocks is dominated by Python code, which holds the GIL."""
OVERHEAD_MODELS = 8
"""The work on a block's target and blended predictions costs about as much as this many models."""


@dataclass(frozen=True, eq=False, kw_only=True)
class FitContext:
    """The data, metrics and cross-validation folds that all views of one run share."""

    pool: "Dataset"
    predictions: Predictions
    """The OOF predictions of every row of the pool. A derived context may hold transformed ones."""
    target: Target
    metric: Metric
    other_metrics: tuple[Metric, ...]
    row_indices: Index
    """The rows of the pool whose sample weight is not 0. `fold_ids` and `sample_weight` have one entry for each."""
    fold_ids: Array
    sample_weight: Array | None
    splitter: Splitter
    is_holdout: bool
    """Whether only the last fold is used for validation."""
    cv_description: str
    """A description of the folds, for display."""
    time: "Column | None"
    columns: Mapping[str, ExtraColumn]
    features: tuple["Feature", ...]
    notes: Notes
    cache_capacity: float
    """How many copies of the transformed predictions fit in memory. Below 1, some blocks recompute theirs."""

    cache: Cache = field(default_factory=dict, init=False)
    cache_scope = ()

    @cached_property
    def view(self) -> "View":
        """The root view: all rows in `row_indices`, and all models."""
        row_indices = np.arange(self.predictions.row_count)[self.row_indices]
        # The view gets a copy of this context: a reference cycle would keep the arrays until a garbage collection.
        return View.from_rows(replace(self), row_indices, self.fold_ids, self.sample_weight)

    @cached_property
    def cv_splits(self) -> list[tuple["View", "View"]]:
        """The (training, validation) views of the outer cross-validation; empty with `--folds 0`."""
        cv_splits = self.view.get_cv_splits(None)
        return cv_splits[-1:] if self.is_holdout else cv_splits

    @cached_property
    def logit_space(self) -> Space:
        return build_logit_space(self.predictions, self.metric.task.is_multiclass)

    def compute_fold_fingerprint(self) -> str:
        """Return a hash that is equal for two runs only if they validate the same rows in the same folds."""
        digest = hashlib.sha256()
        for _, validation in self.cv_splits:
            for block in validation.blocks:
                digest.update(np.r_[block.index].astype(np.int64).tobytes())
        digest.update(str([validation.row_count for _, validation in self.cv_splits]).encode())
        return digest.hexdigest()[:12]

    @memoize
    def compute_model_mean(self, name: str, space: Space) -> list[float]:
        """Return the mean of each output of the model `name` in `space`, on a sample of the rows."""
        sample = RowBlock(Predictions({name: list(self.predictions.get_sample(name))}), slice(None))
        return space.transform_model(sample, name).mean(axis=1).tolist()

    def get_block_cache_capacity(self, block_index: int) -> int:
        """Return how many feature matrices a block may cache.

        A capacity below 1 goes to that fraction of every ten pairs of blocks. Pairs keep two threads equally loaded.
        """
        if self.cache_capacity >= 1:
            return int(self.cache_capacity)
        pair_index = block_index // 2 % 10
        return int(pair_index / 10 < self.cache_capacity)


@dataclass(eq=False, kw_only=True)
class Block(RowBlock):
    """Rows of one fold, with their target and caches."""

    fold: int
    target: Target
    cache_capacity: int = 1
    """The maximum number of entries in `features`."""
    features: dict[Hashable, Array] = field(default_factory=dict)
    """Feature matrices, by the basis that produced them. They are large, and are released before `cache`."""
    cache: Cache = field(default_factory=dict)
    cache_scope = ()

    @property
    def y_true(self) -> Array:
        return self.target.values

    @property
    def sample_weight(self) -> Array | None:
        return self.target.weights

    @property
    def row_count(self) -> int:
        return self.target.row_count

    @property
    def weight_sum(self) -> float:
        return self.row_count if self.sample_weight is None else float(self.sample_weight.sum())


def _to_slice_if_contiguous(indices: Array) -> Index:
    is_contiguous = indices[-1] - indices[0] == len(indices) - 1 and (indices[1:] > indices[:-1]).all()
    return slice(int(indices[0]), int(indices[-1]) + 1) if is_contiguous else indices


@dataclass(eq=False)
class View:
    """Rows and models of a `FitContext`. Its arrays have their rows in block order, which is sorted by fold."""

    context: FitContext
    blocks: list[Block]
    models: tuple[str, ...]
    parent: "View | None" = None
    """The root view that this one selects folds or models from, and shares `cache` with; None for a root."""
    cache: Cache = field(default_factory=dict)

    @classmethod
    def from_rows(
        cls,
        context: FitContext,
        row_indices: Array,
        fold_ids: Array,
        sample_weight: Array | None,
        models: Sequence[str] = (),
    ) -> "View":
        """Return a root view of the pool's `row_indices`, each with a fold id and weight; by default of all models."""
        blocks: list[Block] = []
        for fold in range(fold_ids.min(), fold_ids.max() + 1):
            is_in_fold = fold_ids == fold
            positions = slice(None) if is_in_fold.all() else np.flatnonzero(is_in_fold)
            fold_rows = row_indices[positions]
            fold_weights = None if sample_weight is None else sample_weight[positions]
            for block_slice in split_into_slices(len(fold_rows), context.predictions.compute_block_size()):
                index = _to_slice_if_contiguous(fold_rows[block_slice])
                block_weights = None if fold_weights is None else fold_weights[block_slice]
                block = Block(
                    context.predictions,
                    index,
                    context.columns,
                    fold=fold,
                    target=replace(context.target.take(index), weights=block_weights),
                    cache_capacity=context.get_block_cache_capacity(len(blocks)),
                )
                blocks.append(block)
        return cls(context, blocks, tuple(models) or context.predictions.names)

    @property
    def cache_scope(self) -> Hashable:
        """Views of the same folds and models, which recur in nested validation, share memoized results."""
        return tuple(self.folds), self.models

    @property
    def metric(self) -> Metric:
        return self.context.metric

    @property
    def task(self) -> Task:
        return self.context.metric.task

    @property
    def root(self) -> "View":
        return self.parent or self

    @cached_property
    def row_count(self) -> int:
        return sum(block.row_count for block in self.blocks)

    @cached_property
    def weight_sum(self) -> float:
        return sum(block.weight_sum for block in self.blocks)

    @cached_property
    def folds(self) -> list[int]:
        return sorted({block.fold for block in self.blocks})

    @cached_property
    def target(self) -> Target:
        return Target.from_parts([block.target for block in self.blocks])

    @property
    def y_true(self) -> Array:
        return self.target.values

    @property
    def sample_weight(self) -> Array | None:
        return None if self.blocks[0].sample_weight is None else self.target.weights

    @property
    def row_indices(self) -> Array:
        """Each row's index in the pool."""
        return np.concatenate([np.r_[block.index] for block in self.blocks])

    @property
    def row_folds(self) -> Array:
        """Each row's fold id."""
        block_folds = np.array([block.fold for block in self.blocks], np.int32)
        return np.repeat(block_folds, [block.row_count for block in self.blocks])

    @property
    def has_large_blocks(self) -> bool:
        return self.row_count > MIN_THREADED_BLOCK_CELLS * len(self.blocks) // len(self.task.outputs)

    def get_fold_slices(self) -> list[slice]:
        """Return the slice of this view's rows for each of `folds`."""
        fold_sizes = (sum(block.row_count for block in self.blocks if block.fold == fold) for fold in self.folds)
        return [slice(start, stop) for start, stop in pairwise(accumulate(fold_sizes, initial=0))]

    def get_column(self, name: str) -> Array:
        """Return the `(rows,)` values of the extra column `name`."""
        return np.concatenate([block.get_column_values(name) for block in self.blocks])

    def get_values(self, name: str) -> Array:
        """Return the `(outputs, rows)` predictions of the model `name`."""
        return np.concatenate([block.get_model_values(name) for block in self.blocks], axis=1)

    def get_space(self, kind: SpaceKind | None = None) -> Space:
        """Return the space of `kind`. The default is logit for classification, log1p for RMSLE, and otherwise raw."""
        if kind == "logit" or (kind is None and self.task.is_classification):
            return self.context.logit_space
        if kind is None:
            kind = "log1p" if self.metric.is_log_scale else "raw"
        if kind == "rank":
            self.context.predictions.precompute_ranks(self.root.models)
        return Space(kind, self.task.is_multiclass)

    def map_blocks[Result](self, function: Callable[[Block], Result]) -> list[Result]:
        """Apply `function` to each block, in threads if the blocks are large."""
        value_count = self.row_count * len(self.task.outputs) * (len(self.models) + OVERHEAD_MODELS)
        return map_in_threads(function, self.blocks, value_count if self.has_large_blocks else 0)

    @memoize
    def fit(self, blender: "Blender") -> "FittedBlender":
        return blender.fit(self)

    def predict(self, fitted_blender: "FittedBlender") -> Array:
        """Return the `(outputs, rows)` predictions of `fitted_blender`."""
        fitted_blender.prepare_split(self.context.predictions)
        return self.task.sort_monotonic_outputs(np.concatenate(self.map_blocks(fitted_blender.predict), axis=1))

    def release_features(self) -> None:
        """Free the cached feature matrices. They are recomputed on demand."""
        for block in self.blocks:
            block.features.clear()

    def select_folds(self, folds: Iterable[int]) -> "View":
        selected_folds = set(folds)
        blocks = [block for block in self.blocks if block.fold in selected_folds]
        return View(self.context, blocks, self.models, self.root, self.cache)

    def select_models(self, models: Iterable[str]) -> "View":
        return View(self.context, self.blocks, tuple(sorted(models)), self.root, self.cache)

    def select_like(self, other: "View") -> "View":
        """Select the folds and models of `other` from this view, which must have the same rows as `other.root`."""
        return self if other.parent is None else self.select_folds(other.folds).select_models(other.models)

    def select_rows(self, positions: Array, weight_factors: Array | None = None, models: Sequence[str] = ()) -> "View":
        """Return a root view of the rows at `positions` in this view, with their weights times `weight_factors`."""
        weights = None if self.sample_weight is None else self.sample_weight[positions]
        if weight_factors is not None:
            weights = weight_factors if weights is None else weights * weight_factors
        row_indices, fold_ids = self.row_indices[positions], self.row_folds[positions]
        return View.from_rows(self.context, row_indices, fold_ids, weights, models or self.models)

    def sample_rows(self, max_rows: int, purpose: str) -> "View":
        """Return a seeded sample of `max_rows` rows, in complete groups for a grouped metric, and log `purpose`."""
        if self.row_count <= max_rows:
            return self
        self.context.notes.log_info(f"{purpose} uses a random sample of {max_rows:,} rows.")
        rng = np.random.default_rng(self.context.splitter.seed)
        if self.metric.is_grouped and self.target.groups is not None:
            groups = self.target.grouping
            order = rng.permutation(len(groups))
            sampled_groups = order[: np.searchsorted(np.cumsum(groups.sizes[order]), max_rows) + 1]
            return self.select_rows(np.flatnonzero(np.isin(groups.group_indices, sampled_groups)))
        return self.select_rows(np.sort(rng.choice(self.row_count, max_rows, replace=False)))

    def with_predictions(self, predictions: Predictions, models: Sequence[str] = ()) -> "View":
        """Return a root view of the same rows with other predictions or models, and with empty caches."""
        blocks = [replace(block, predictions=predictions, features={}, cache={}) for block in self.blocks]
        context = self.context
        if predictions is not context.predictions:
            context = replace(context, predictions=predictions)
        return View(context, blocks, tuple(models) or self.models)

    def ensure_inner_folds(self) -> "View":
        """Return this view if it has enough folds for nested validation, else the same rows in new folds."""
        validation_fold_count = len(self.folds) - self.context.splitter.training_only_fold_count
        return self if validation_fold_count >= MIN_FOLD_COUNT else self._refolded_view

    @cached_property
    def _refolded_view(self) -> "View":
        order = np.argsort(self.row_indices, kind="stable")
        row_indices = self.row_indices[order]
        weights = None if self.sample_weight is None else self.sample_weight[order]
        fold_ids = self.context.splitter.assign_folds(row_indices, INNER_FOLD_COUNT)
        return View.from_rows(self.context, row_indices, fold_ids, weights, self.models)

    def get_cv_splits(self, max_splits: int | None = INNER_FOLD_COUNT) -> list[tuple["View", "View"]]:
        """Return (training, validation) views. Adjacent folds are validated together to stay within `max_splits`."""
        splitter, folds = self.context.splitter, self.folds
        section_count = len(folds)
        if max_splits is not None:
            section_count = min(section_count, max_splits + splitter.training_only_fold_count)
        cv_splits = []
        for section in np.array_split(folds, section_count):
            training_folds = [fold for fold in splitter.get_training_folds(section[0], folds) if fold not in section]
            if training_folds:
                cv_splits.append((self.select_folds(training_folds), self.select_folds(section.tolist())))
        return cv_splits

"""Assign rows to cross-validation folds."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from kblend.data.task import Task
from kblend.utils.arrays import Array, find_run_starts
from kblend.utils.errors import DataError, UsageError
from kblend.utils.options import UserInput


@dataclass(frozen=True)
class Splitter:
    """Splits by time if `times` is set, else by group if `groups` is, else at random within `strata`.

    Each array has one value for every row of the pool.
    """

    seed: int = 0
    strata: Array | None = None
    groups: Array | None = None
    times: Array | None = None

    @property
    def training_only_fold_count(self) -> int:
        """With `times`, the earliest fold has no earlier rows to train on, and is never validated."""
        return 0 if self.times is None else 1

    def assign_folds(self, row_indices: Array, fold_count: int) -> Array:
        """Return a fold id for each of `row_indices`. With `times`, higher folds contain later rows."""
        if self.times is not None:
            return _split_at_quantiles(self.times[row_indices], np.arange(1, fold_count) / fold_count)
        if self.groups is not None:
            return self._assign_group_folds(self.groups[row_indices], fold_count)
        fold_ids = np.empty(len(row_indices), np.int32)
        fold_ids[self._shuffle_within_strata(row_indices)] = np.arange(len(row_indices), dtype=np.int32) % fold_count
        return fold_ids

    def assign_holdout(self, row_indices: Array, fraction: float) -> Array:
        """Return 1 for about `fraction` of `row_indices` (the latest, with `times`), and 0 for the others."""
        if self.times is not None:
            return _split_at_quantiles(self.times[row_indices], np.array([1 - fraction]))
        if self.groups is not None:
            group_ids, group_indices = np.unique(self.groups[row_indices], return_inverse=True)
            group_ranks = np.random.default_rng(self.seed).permutation(len(group_ids))
            return _split_at_quantiles(group_ranks[group_indices], np.array([1 - fraction]))
        # Systematic sampling: one row in every 1 / fraction.
        is_selected = np.diff(np.floor(np.arange(len(row_indices) + 1) * fraction + 1e-9))
        fold_ids = np.empty(len(row_indices), np.int32)
        fold_ids[self._shuffle_within_strata(row_indices)] = is_selected
        return fold_ids

    def get_training_folds(self, fold: int, folds: list[int]) -> list[int]:
        """Return those of `folds` that may train a model for the validation `fold`: with `times`, the earlier ones."""
        return [other for other in folds if other < fold or (other > fold and self.times is None)]

    def _assign_group_folds(self, groups: Array, fold_count: int) -> Array:
        """Balance the fold sizes by assigning groups, largest first, in serpentine order (0, 1, 2, 2, 1, 0, ...)."""
        _, group_indices, sizes = np.unique(groups, return_inverse=True, return_counts=True)
        order = np.random.default_rng(self.seed).permutation(len(sizes))
        order = order[np.argsort(-sizes[order], kind="stable")]
        phases = np.arange(len(sizes)) % (2 * fold_count)
        group_folds = np.empty(len(sizes), np.int32)
        group_folds[order] = np.minimum(phases, 2 * fold_count - 1 - phases)
        return group_folds[group_indices]

    def _shuffle_within_strata(self, row_indices: Array) -> Array:
        """Return a permutation of the positions in `row_indices` that is sorted by stratum and otherwise random."""
        order = np.random.default_rng(self.seed).permutation(len(row_indices))
        return order if self.strata is None else order[np.argsort(self.strata[row_indices][order], kind="stable")]


def _split_at_quantiles(values: Array, quantiles: Array) -> Array:
    """Return each value's bin, with bin edges as near to `quantiles` as is possible without separating ties."""
    sorted_values = np.sort(values)
    starts = find_run_starts(sorted_values)[1:]
    if not len(starts):
        return np.zeros(len(values), np.int32)
    edge_indices = [starts[np.abs(starts - quantile * len(values)).argmin()] for quantile in quantiles]
    return np.searchsorted(np.unique(sorted_values[edge_indices]), values, side="right").astype(np.int32)


def require_multiple_folds(fold_ids: Array) -> None:
    if fold_ids.min() == fold_ids.max():
        raise DataError(
            "All rows are in one fold, so there are no validation rows. Use a fold, group or time column with several"
            " values, or pass --folds 0.",
            kind="single_fold",
        )


def is_cv(folds: UserInput) -> bool:
    """Test whether `folds` is a scikit-learn splitter or an iterable of (train, validation) index pairs."""
    return hasattr(folds, "get_n_splits") or is_index_pairs(folds)


def is_index_pairs(folds: UserInput) -> bool:
    """Distinguish index pairs from a list of fold ids. `assign_folds_from_pairs` validates the pairs."""
    if isinstance(folds, list | tuple):
        return bool(folds) and isinstance(folds[0], list | tuple) and not all(map(np.isscalar, folds[0]))
    return isinstance(folds, Iterator)


def assign_folds_from_cv(cv: UserInput, task: Task, y_true: Array, groups: Array | None) -> Array:
    """Return each row's fold id under `cv`, for which `is_cv` is true. `y_true` is `(outputs, rows)`."""
    row_count = y_true.shape[1]
    if is_index_pairs(cv):
        return assign_folds_from_pairs(cv, row_count)
    labels = task.predict_class_codes(y_true) if task.is_classification else y_true
    source = f"--folds {type(cv).__name__}"
    try:
        cv_splits = cv.split(np.zeros((row_count, 1)), labels[0] if len(labels) == 1 else labels.T, groups)
        return assign_folds_from_pairs(cv_splits, row_count, source)
    except ValueError as error:
        raise UsageError(f"{source} cannot split these rows: {error}", kind="invalid_folds") from error


def assign_folds_from_pairs(cv_splits: Iterable[UserInput], row_count: int, source: str = "--folds") -> Array:
    """Return, for each row, the index of the (train, validation) pair that validates it.

    The validation sets must partition the rows, and each training set must be the complement of its validation set.
    `source` names the pairs in error messages.
    """

    def build_partition_error(reason: str) -> UsageError:
        return UsageError(
            f"{source} must validate each row exactly once and train on all other rows, but {reason}. For splits in"
            " time, pass --time and a fold count; for a single split, pass --holdout.",
            kind="invalid_folds",
        )

    fold_ids, validation_counts = np.zeros(row_count, np.int32), np.zeros(row_count, np.intp)
    for fold, cv_split in enumerate(cv_splits):
        description = f"Split {fold} of {source}"
        if not isinstance(cv_split, list | tuple) or len(cv_split) != 2:
            raise UsageError(f"{description} must be a (train, validation) pair of row indices.", kind="invalid_folds")
        in_train, in_validation = (_count_occurrences(indices, row_count, description) for indices in cv_split)
        if (is_invalid := in_train + in_validation != 1).any():
            row = is_invalid.argmax()
            raise build_partition_error(
                f"in split {fold}, row index {row} has {in_train[row]} training and {in_validation[row]} validation"
                " entries"
            )
        fold_ids[in_validation > 0] = fold
        validation_counts += in_validation
    if (is_invalid := validation_counts != 1).any():
        row = is_invalid.argmax()
        raise build_partition_error(f"row index {row} is in {validation_counts[row]} validation sets")
    return fold_ids


def assign_forward_folds(cv_splits: Iterable[UserInput], row_count: int) -> Array | None:
    """Return each row's period if the pairs are forward-chaining, as those of `TimeSeriesSplit` are; else None.

    Period 0 is the first training set. Each split must train on all earlier periods, and validate the next one.
    """
    fold_ids = np.full(row_count, -1, np.int32)
    try:
        for fold, (train, validation) in enumerate(cv_splits, 1):
            in_train, in_validation = (_count_occurrences(rows, row_count, "--folds") for rows in (train, validation))
            if fold == 1:
                fold_ids[in_train > 0] = 0
            if (in_train != (fold_ids >= 0)).any() or (in_train + in_validation).max() > 1:
                return None
            fold_ids[in_validation > 0] = fold
    except (TypeError, ValueError, UsageError):  # `assign_folds_from_cv` reports invalid splits.
        return None
    return fold_ids if fold_ids.min() == 0 and fold_ids.max() > 1 else None


def _count_occurrences(selection: UserInput, row_count: int, description: str) -> Array:
    """Return how often each row occurs in `selection`: positional indices, or a boolean mask."""
    with suppress(ValueError):  # A ragged list.
        indices = np.asarray(selection)
        if indices.dtype == bool and indices.shape == (row_count,):
            return indices.astype(np.intp)
        is_integer_vector = indices.ndim == 1 and (indices.dtype.kind in "iu" or not indices.size)
        if is_integer_vector and ((indices >= 0) & (indices < row_count)).all():
            return np.bincount(indices.astype(np.intp), minlength=row_count)
    raise UsageError(
        f"{description} must contain integer row positions from 0 to {row_count - 1:,}, or boolean masks of length"
        f" {row_count:,}.",
        kind="invalid_folds",
    )

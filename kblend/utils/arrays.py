"""Numerical helpers. Predictions and targets have shape `(outputs, rows)` throughout the package."""

from collections.abc import Iterable
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Index = Array | slice

_MIN_DIVISOR = 1e-300
_MIN_NORM = 1e-12
_PREFIX_LENGTH = 50
_GOLDEN_RATIO_CONJUGATE = 0.6180339887
MIN_PACKED_SORT_LENGTH = 10_000


def sum_arrays(arrays: Iterable[Array]) -> Array:
    """Add the arrays sequentially. Over a short first axis, this is faster than `sum(axis=0)`."""
    return reduce(np.add, arrays)


def sigmoid(logits: Array) -> Array:
    with np.errstate(over="ignore"):
        return 1 / (1 + np.exp(-logits))


def softmax(logits: Array) -> Array:
    probabilities = np.exp(logits - logits.max(axis=0))
    probabilities /= sum(probabilities)
    return probabilities


def soft_clip(values: Array, margin: float = 1e-6) -> Array:
    """Map `values` into (0, 1) without creating ties.

    Values in `[margin, 1 - margin]` are unchanged. A smaller `x` becomes `margin / (2 - x / margin)`, and the upper
    end is symmetric.
    """
    lower_tail = margin / (2 - np.minimum(values, margin) / margin)
    upper_tail = 1 - margin / (2 - np.minimum(1 - values, margin) / margin)
    return np.where(values < margin, lower_tail, np.where(values > 1 - margin, upper_tail, values))


def has_fractions(values: Array) -> bool:
    """Whether any value is a non-integer number. A short prefix is tested first, since it usually decides."""
    if values.dtype.kind != "f":
        return False
    return any((np.floor(part) < part).any() for part in (values[..., :_PREFIX_LENGTH], values))


def find_run_starts(sorted_values: Array) -> Array:
    """Return the index at which each run of equal values starts."""
    return np.flatnonzero(np.concatenate([[True], sorted_values[1:] != sorted_values[:-1]]))


def sort_with_indices(values: Array) -> tuple[Array, Array]:
    """Return an order that sorts the 1-D `values`, and the sorted values.

    `np.sort` is several times faster than `np.argsort`, so each index replaces the low mantissa bits of its value.
    """
    if len(values) < MIN_PACKED_SORT_LENGTH or not np.isfinite(values).all():
        order = np.argsort(values)
        return order, values[order]
    index_mask = (1 << len(values).bit_length()) - 1
    keys = values.astype(np.float64)
    order = keys.view(np.int64)
    order &= ~index_mask
    order |= np.arange(len(values))
    keys.sort()
    order &= index_mask
    sorted_values = values.take(order)
    if (sorted_values[1:] < sorted_values[:-1]).any():
        # Only values that differ in nothing but the replaced bits can be out of order, so few are sorted again.
        is_unsorted = np.maximum.accumulate(sorted_values) > np.minimum.accumulate(sorted_values[::-1])[::-1]
        indices = np.flatnonzero(is_unsorted)
        corrected = indices[np.argsort(sorted_values[indices])]
        order[indices], sorted_values[indices] = order[corrected], sorted_values[corrected]
    return order, sorted_values


def compute_doubled_ranks(values: Array) -> Array:
    """Return twice the zero-based rank, as int32. Ties get their mean rank, which doubling keeps an integer."""
    order, sorted_values = sort_with_indices(values)
    starts = find_run_starts(sorted_values).astype(np.int32)
    ranks = np.empty(len(values), np.int32)
    if len(starts) == len(values):
        ranks[order] = 2 * starts
    else:
        lengths = np.diff(starts, append=np.int32(len(values)))
        ranks[order] = np.repeat(2 * starts + lengths - 1, lengths)
    return ranks


def to_one_hot(codes: Array, class_count: int) -> Array:
    """Return `(class_count, rows)` indicators of the class `codes`."""
    return (codes == np.arange(class_count)[:, None]).astype(np.float64)


def find_top_class(predictions: Array) -> Array:
    """Return `predictions.argmax(axis=0)`, which numpy computes slowly over a short first axis."""
    maximum, top_class = predictions[0], np.zeros(predictions.shape[1], np.intp)
    for index in range(1, len(predictions)):
        np.maximum(top_class, (predictions[index] > maximum) * index, out=top_class)
        maximum = np.maximum(maximum, predictions[index])
    return top_class


def get_sample_indices(row_count: int, max_count: int) -> Index:
    """Return a deterministic sample of at most `max_count` rows, one from each equal interval."""
    if row_count <= max_count:
        return slice(None)
    # Without the jitter, a periodic table would be sampled at one phase only.
    jitter = np.arange(max_count) * _GOLDEN_RATIO_CONJUGATE % 1
    return ((np.arange(max_count) + jitter) * (row_count / max_count)).astype(np.intp)


def take_rows(values: Array, index: Index) -> Array:
    """Index the last axis: a view for a slice, else a contiguous copy."""
    return values[..., index] if isinstance(index, slice) else np.take(values, index, axis=-1)


def compute_weighted_mean(values: Array, weights: Array | None) -> Array:
    """Return the mean over the last axis; unweighted if `weights` is None."""
    return values.mean(axis=-1) if weights is None else values @ weights / weights.sum()


def standardize_rows(values: Array) -> Array:
    """Give each vector on the last axis mean 0 and norm 1, so that dot products are correlations.

    A constant vector becomes 0.
    """
    # Scaling first keeps the squares from overflowing.
    centered = values / np.maximum(np.abs(values).max(axis=-1, keepdims=True), _MIN_DIVISOR)
    centered = centered - centered.mean(axis=-1, keepdims=True)
    norm = np.sqrt((centered * centered).sum(axis=-1, keepdims=True))
    return centered / np.where(norm > _MIN_NORM, norm, np.inf)


def normalize_probabilities(predictions: Array) -> Array:
    """Scale each row's outputs to sum to 1. A row of zeros becomes uniform."""
    totals = sum_arrays(predictions)
    if totals.all():
        return predictions / totals
    return np.where(totals > 0, predictions / np.maximum(totals, _MIN_DIVISOR), 1 / len(predictions))

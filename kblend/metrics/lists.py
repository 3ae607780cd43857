"""Metrics on ranked lists of item codes.

`y_true` and `y_pred` have the shape `(list length, rows)` and are padded with -1. Each metric returns `(1, rows)`.
"""

import numpy as np

from kblend.utils.arrays import Array


def _find_hits(y_true: Array, y_pred: Array, depth: int) -> Array:
    """Return a mask over the first `depth` predicted items, true at the first occurrence of each relevant item."""
    y_pred = y_pred[:depth]
    hits, row_indices = np.zeros(y_pred.shape, bool), np.arange(y_pred.shape[1])
    for relevant_items in y_true:
        row_indices = row_indices[relevant_items[row_indices] >= 0]
        predicted_items = y_pred if len(row_indices) == y_pred.shape[1] else y_pred[:, row_indices]
        is_match = predicted_items == relevant_items[row_indices]
        matched = np.flatnonzero(is_match.any(axis=0))
        hits[is_match[:, matched].argmax(axis=0), row_indices[matched]] = True
    return hits


def _count_items(lists: Array) -> Array:
    """Return the number of distinct items in each row."""
    ordered = np.sort(lists, axis=0)
    return (ordered[0] >= 0) + np.count_nonzero(ordered[1:] != ordered[:-1], axis=0)


def _get_ranks(hits: Array) -> Array:
    return np.arange(1, len(hits) + 1)[:, None]


def compute_average_precision(y_true: Array, y_pred: Array, depth: int) -> Array:
    hits = _find_hits(y_true, y_pred, depth)
    precisions = hits * hits.cumsum(axis=0) / _get_ranks(hits)
    return precisions.sum(axis=0, keepdims=True) / _count_items(y_true).clip(1, depth)


def compute_recall(y_true: Array, y_pred: Array, depth: int) -> Array:
    return _find_hits(y_true, y_pred, depth).sum(axis=0, keepdims=True) / _count_items(y_true).clip(1)


def compute_reciprocal_rank(y_true: Array, y_pred: Array, depth: int) -> Array:
    hits = _find_hits(y_true, y_pred, depth)
    return (hits / _get_ranks(hits)).max(axis=0, keepdims=True)


def compute_ndcg(y_true: Array, y_pred: Array, depth: int) -> Array:
    hits = _find_hits(y_true, y_pred, depth)
    ideal_dcg = np.cumsum(1 / np.log2(np.arange(len(y_true)) + 2))[_count_items(y_true).clip(1, depth) - 1]
    return (hits / np.log2(_get_ranks(hits) + 1)).sum(axis=0, keepdims=True) / ideal_dcg


def compute_f1(y_true: Array, y_pred: Array) -> Array:
    true_positives = _find_hits(y_true, y_pred, len(y_pred)).sum(axis=0, keepdims=True)
    return 2 * true_positives / (_count_items(y_true) + _count_items(y_pred)).clip(1)

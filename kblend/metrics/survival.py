"""Metrics on right-censored event times. A higher prediction means a higher risk."""

import numpy as np

from kblend.data.target import EVENT_COLUMN, Target
from kblend.utils.arrays import Array, find_run_starts, sort_with_indices


def _get_events(target: Target) -> Array:
    return target.columns[EVENT_COLUMN] if EVENT_COLUMN in target.columns else np.ones(target.row_count, bool)


def compute_concordance(target: Target, y_pred: Array) -> float:
    """Return Harrell's C-index. A row censored at an event's time survives that event; tied risks count one half."""
    events, row_count = _get_events(target), target.row_count
    weights = np.ones(row_count) if target.weights is None else target.weights
    # An event is comparable with every row of a higher time rank.
    time_ranks = 2 * _compute_dense_ranks(target.values[0]) + ~events
    risk_ranks = _compute_dense_ranks(y_pred[0])
    order = sort_with_indices(time_ranks * row_count + risk_ranks)[0]
    event_weights = (weights * events)[order]
    time_ranks, risk_ranks, weights = time_ranks[order], risk_ranks[order], weights[order]
    comparable_weight = _sum_weights_below(time_ranks, event_weights) @ weights
    if not comparable_weight:
        return np.nan
    # From here on the rows are sorted by risk, then by time.
    order = np.sort(risk_ranks << 32 | np.arange(row_count)) & 0xFFFFFFFF
    risk_ranks, event_weights, weights = risk_ranks[order], event_weights[order], weights[order]
    concordant_weight = _count_inversions(order, event_weights, None if target.weights is None else weights)
    if risk_ranks[-1] < row_count - 1:
        risk_time_keys = risk_ranks * (time_ranks[-1] + 1) + time_ranks[order]
        tied_weights = _sum_weights_below(risk_time_keys, event_weights) - _sum_weights_below(risk_ranks, event_weights)
        concordant_weight += tied_weights @ weights / 2
    return float(concordant_weight / comparable_weight)


def _compute_dense_ranks(values: Array) -> Array:
    order, sorted_values = sort_with_indices(values)
    ranks = np.empty(len(values), np.int64)
    ranks[order] = np.append(0, np.cumsum(sorted_values[1:] != sorted_values[:-1]))
    return ranks


def _sum_weights_below(sorted_keys: Array, weights: Array) -> Array:
    """Return, for each key, the total weight of all strictly smaller keys."""
    starts = find_run_starts(sorted_keys)
    return np.repeat(np.append(0, np.cumsum(weights))[starts], np.diff(starts, append=len(sorted_keys)))


def _count_inversions(order: Array, upper_weights: Array, lower_weights: Array | None) -> float:
    """Sum `upper_weights[i] * lower_weights[j]` over `i > j` with `order[i] < order[j]`, in one radix pass per bit.

    `order` is a permutation, and `lower_weights` defaults to ones.
    """
    counter = np.arange(len(order))
    ranks, max_rank, total = np.empty(len(order), np.int32), len(order) - 1, 0.0
    ranks[order] = counter
    for bit in reversed(range(max_rank.bit_length())):
        # Ranks with equal higher bits form a contiguous group of `2 * half`, in their original order.
        half = 1 << bit
        is_upper = ranks & half > 0
        upper_indices = np.flatnonzero(is_upper)
        upper, lower = ranks.take(upper_indices), ranks.compress(~is_upper)
        # For each upper rank, `lower[start:stop]` are those that follow it in its group.
        starts, stops = upper_indices - counter[: len(upper)], (counter[: len(upper)] | (half - 1)) + 1
        if lower_weights is not None:
            cumulative_weights = np.append(0, np.cumsum(lower_weights.take(lower)))
            starts, stops = cumulative_weights.take(starts), cumulative_weights.take(stops)
        total += upper_weights.take(upper) @ (stops - starts).astype(float, copy=False)
        # Only the group of `max_rank` is incomplete, and it must stay last.
        ranks = np.concatenate([lower, upper] if max_rank & half else [upper, lower])
    return total


def compute_risk_scores(target: Target) -> Array:
    """Return `(1, rows)` Peto scores: the expected fraction of rows that survive each row, by Kaplan-Meier."""
    events, time_ranks = _get_events(target), np.unique(target.values[0], return_inverse=True)[1]
    at_risk_counts = np.cumsum(np.bincount(time_ranks)[::-1])[::-1]
    survival = np.cumprod(1 - np.bincount(time_ranks, events) / at_risk_counts)
    previous_survival = np.append(1, survival[:-1])
    return np.where(events, (previous_survival + survival)[time_ranks] / 2, survival[time_ranks] / 2)[None]

"""Reciprocal rank fusion of ranked lists, and a per-item vote for sets."""

from dataclasses import dataclass, field, replace
from typing import override

import numpy as np

from kblend.blenders.averaging import FittedVotingBlender
from kblend.data.predictions import RowBlock
from kblend.model_selection.coordinate_search import CoordinateSearch
from kblend.model_selection.protocol import FittedBlender
from kblend.model_selection.scoring import score_models
from kblend.model_selection.view import View
from kblend.utils.arrays import Array
from kblend.utils.codec import json_key

DEFAULT_DAMPING = 5.0
CANDIDATE_DAMPINGS = (1.0, 5.0, 60.0)
CANDIDATE_QUORUMS = (0.25, 0.4, 0.5, 0.7)
CANDIDATE_WEIGHT_EXPONENTS = (1.0, 4.0, 16.0)
"""The initial weights of the search are the models' relative scores raised to one of these powers."""
FIXED_POINT_SCALE = 1 << 30
"""Votes are integers in this scale, so that their sums do not depend on the order of addition."""
MAX_SEARCH_ITEMS = 800_000
"""Models times list length times rows."""
MIN_SEARCH_ROWS = 3000
MAX_FUSED_MODELS = 12


class ItemIndex:
    """For each row, the distinct items of the models' lists and the slots where each occurs.

    A slot is an index into a row's concatenated lists: `model_index * list_length + rank`. Sorting integer keys, with a
    value in the high bits and a slot in the low bits, is much faster than an argsort.
    """

    def __init__(self, item_codes: Array) -> None:
        """`item_codes` has shape `(models, list_length, rows)`, and short lists are padded with -1."""
        # The padding is for the longest list of the whole split, which these rows rarely include.
        self.list_length = list_length = int(np.flatnonzero(item_codes.max(axis=(0, 2)) >= 0).max(initial=0)) + 1
        item_codes, row_count = item_codes[:, :list_length], item_codes.shape[2]
        self.items = np.ascontiguousarray(item_codes.reshape(-1, row_count).T, np.int32)
        slot_count = int(self.items.shape[1])
        self.slot_bits = slot_count.bit_length()
        self.slot_mask = (1 << self.slot_bits) - 1
        dtype: type = np.int32 if int(self.items.max()).bit_length() + self.slot_bits < 32 else np.int64
        keys: Array = (self.items.astype(dtype, copy=False) << self.slot_bits) | np.arange(slot_count, dtype=dtype)
        keys.sort()
        sorted_items, self.slots = keys >> self.slot_bits, keys & self.slot_mask
        is_run_start = np.ones(keys.shape, bool)
        np.not_equal(sorted_items[:, 1:], sorted_items[:, :-1], out=is_run_start[:, 1:])
        self.run_starts = np.flatnonzero(is_run_start)
        self.first_slots = self.slots.ravel()[self.run_starts]
        # Padding, and repeats of an item within one list, point to an extra slot that has no votes.
        model_indices = self.slots // list_length
        is_ignored = sorted_items < 0
        is_ignored[:, 1:] |= ~is_run_start[:, 1:] & (model_indices[:, 1:] == model_indices[:, :-1])
        self.slots[is_ignored] = slot_count

    def select_top_items(self, slot_votes: Array, length: int, min_votes: int = 1) -> Array:
        """Return the `(length, rows)` codes of the items with the most votes, given the integer votes of each slot.

        The lower slot wins a tie. Items after the first that have fewer than `min_votes` are replaced by -1.
        """
        totals = np.add.reduceat(np.append(slot_votes, 0).take(self.slots.ravel()), self.run_starts)
        keys: Array = np.zeros(self.items.shape, np.int64)
        keys.ravel()[self.run_starts] = self.first_slots - (totals << self.slot_bits)
        keys.sort()
        keys = keys[:, :length]
        top_items = np.take_along_axis(self.items, keys & self.slot_mask, axis=1)
        top_totals = -(keys >> self.slot_bits)
        required_totals = np.append(1, np.full(keys.shape[1] - 1, min_votes))
        return np.where(top_totals >= required_totals, top_items, -1).T


@dataclass(frozen=True, eq=False)
class FittedFusion(FittedVotingBlender):
    kind = "fusion"
    damping: float = field(default=DEFAULT_DAMPING, metadata=json_key("damping"))
    """An item receives `weight / (damping + rank)` from each model that lists it. Ranks start at 1."""
    quorum: float | None = field(default=None, metadata=json_key("quorum"))
    """For sets: the fraction of the total weight that an item needs, at any ranks. The top item is always kept."""
    length: int | None = field(default=None, metadata=json_key("length"))
    """Of the fused lists. Default: that of the longest input list."""

    @override
    def predict(self, rows: RowBlock) -> Array:
        models = tuple(sorted(self.get_required_models()))
        item_index = ItemIndex(rows.predictions.stack_models(models, rows.index))
        return self.fuse_lists(item_index, models, rows.predictions.output_count)

    def fuse_lists(self, item_index: ItemIndex, models: tuple[str, ...], input_length: int) -> Array:
        """Return `(length, rows)` item codes, padded with -1. `item_index` was built from the lists of `models`."""
        weight_by_model = self.get_model_weights()
        model_weights = [weight_by_model.get(name, 0.0) for name in models]
        ranks = np.arange(1, item_index.list_length + 1)
        rank_weights = np.ones(len(ranks)) if self.quorum else 1 / (self.damping + ranks)
        slot_votes = np.ceil(FIXED_POINT_SCALE * np.outer(model_weights, rank_weights)).astype(np.int64)
        length = self.length or input_length
        min_votes = int(FIXED_POINT_SCALE * (self.quorum or 0)) or 1
        top_items = item_index.select_top_items(slot_votes.ravel(), length, min_votes)
        return np.pad(top_items, ((0, length - len(top_items)), (0, 0)), constant_values=-1)


@dataclass(frozen=True)
class FusionBlender:
    """A grid search over the fusion's settings, followed by a coordinate search over the models' weights."""

    def fit(self, view: View) -> FittedBlender:
        metric, input_length = view.metric, view.context.predictions.output_count
        scores = np.nan_to_num(score_models(view, pooled=False))
        ranking = np.argsort(metric.sign * scores, kind="stable")
        model_indices = np.sort(ranking[:MAX_FUSED_MODELS])
        models = tuple(view.models[index] for index in model_indices)
        max_rows = max(MAX_SEARCH_ITEMS // (len(models) * input_length), MIN_SEARCH_ROWS)
        sample = view.sample_rows(max_rows, "The search for fusion weights")
        item_index = ItemIndex(np.array([sample.get_values(name) for name in models]))

        def predict_sample(fusion: FittedFusion) -> Array:
            return fusion.fuse_lists(item_index, models, input_length)

        grid = _build_grid(view, models, scores[model_indices], best_model=view.models[ranking[0]])
        initial = min(grid, key=lambda fusion: metric.sign * metric(sample.target, predict_sample(fusion)))

        def scale_weights(log2_factors: Array) -> FittedFusion:
            weights = {
                name: weight * 2.0**exponent
                for (name, weight), exponent in zip(initial.weights.items(), log2_factors.tolist())
            }
            weight_sum = sum(weights.values())
            return replace(initial, weights={name: weight / weight_sum for name, weight in weights.items()})

        search = CoordinateSearch(sample, lambda point: predict_sample(scale_weights(point)), len(initial.weights))
        return scale_weights(search.find_minimum())


def _build_grid(view: View, models: tuple[str, ...], scores: Array, best_model: str) -> list[FittedFusion]:
    """Return fusions of `models` for each candidate setting and weight exponent, and one of `best_model` alone."""
    metric, magnitudes = view.metric, np.abs(scores) + 1e-12
    relative_scores = magnitudes / magnitudes.max() if metric.greater_is_better else magnitudes.min() / magnitudes
    length = metric.depth or None
    if metric.input_kind == "sets":
        templates = [FittedFusion({}, quorum=quorum, length=length) for quorum in CANDIDATE_QUORUMS]
    else:
        templates = [FittedFusion({}, damping=damping, length=length) for damping in CANDIDATE_DAMPINGS]
    grid = [
        replace(template, weights=dict(zip(models, (relative_scores**exponent).tolist())))
        for template in templates
        for exponent in CANDIDATE_WEIGHT_EXPONENTS
    ]
    return [*grid, replace(templates[0], weights={best_model: 1.0})]

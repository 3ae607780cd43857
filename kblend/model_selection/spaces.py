"""The transforms (logit, log, rank and others) under which predictions are blended."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

import numpy as np

from kblend.data.predictions import Predictions, RowBlock
from kblend.model_selection.rank_maps import RankMap, compute_ranks, fit_rank_maps, scale_min_max
from kblend.utils.arrays import Array, normalize_probabilities, sigmoid, softmax, sum_arrays
from kblend.utils.codec import json_key

SpaceKind = Literal["raw", "rank", "logit", "log", "log1p", "power", "minmax"]

DEFAULT_EPSILON = 1e-6
BLEND_EPSILON = 1e-12
MIN_EPSILON = 1e-12
MAX_EPSILON = 0.01
"""Keeps 0 and 1 extreme even for a model with few distinct values."""
MIN_EXPECTED_COUNT = 3
"""The rule of three: n rows cannot confirm a probability below 3 / n."""
MAX_EPSILON_FRACTION = 2e-3
"""A fraction of the mean probability. A larger epsilon would compress the differences among rare positives."""
MAX_STACKED_ROWS = 256
"""Up to this many rows, Python's overhead per model exceeds the arithmetic, so all models are processed at once."""


@dataclass(frozen=True)
class Space:
    """A transform of `(outputs, rows)` predictions, with its parameters for each model."""

    kind: SpaceKind = field(default="raw", metadata=json_key("kind"))
    exclusive: bool = field(default=False, metadata=json_key("exclusive"))
    """Whether the outputs are multiclass probabilities: "logit" is the centered log ratio, and inverses sum to 1."""
    epsilons: dict[str, tuple[float, float]] = field(default_factory=dict, metadata=json_key("pads"))
    """For each model, the minimum distance of its probabilities from 0 and from 1."""
    clip: bool = field(default=False, metadata=json_key("clip"))
    """Whether to clip at the epsilons, which keeps other values exact, or to add them, which creates no ties."""
    power: float = field(default=1.0, metadata=json_key("power"))
    rank_maps: dict[str, list[RankMap]] | None = field(default=None, metadata=json_key("maps"))
    """For "rank": each model's reference distribution, for rows that are not a complete split."""
    bounds: dict[str, list[list[float]]] | None = field(default=None, metadata=json_key("ends"))
    """For "minmax": each model's `(2, outputs)` reference bounds, for rows that are not a complete split."""

    def __hash__(self) -> int:
        return hash((self.kind, self.exclusive, len(self.epsilons), self.clip, self.power))

    def transform(self, y_pred: Array) -> Array:
        """Transform blended predictions. Not for the kinds "rank" and "minmax"."""
        return self._transform_values(y_pred, BLEND_EPSILON, BLEND_EPSILON)

    def transform_model(self, rows: RowBlock, name: str) -> Array:
        """Return the transformed `(outputs, rows)` predictions of the model `name`."""
        if self.kind == "rank":
            return compute_ranks(rows, name, (self.rank_maps or {}).get(name))
        if self.kind == "minmax":
            if self.bounds and not rows.predictions.is_full_split:
                return scale_min_max(rows.get_model_values(name), np.array(self.bounds[name]), is_complete=False)
            return scale_min_max(rows.get_model_values(name), rows.predictions.get_bounds(name), is_complete=True)
        epsilons = self._get_epsilons(name)
        cache = {} if rows.conversion_cache is None else rows.conversion_cache
        key = (name, self.kind, self.exclusive, self.clip, self.power, *epsilons)
        if key not in cache:
            cache[key] = self._transform_values(rows.get_model_values(name), *epsilons)
        return cache[key]

    def transform_models(self, rows: RowBlock, names: tuple[str, ...]) -> Array:
        """Return transformed `(models, outputs, rows)` predictions; on few rows, much faster than model by model."""
        if self.kind in ("rank", "minmax") or (rows.conversion_cache and rows.row_count > MAX_STACKED_ROWS):
            return np.array([self.transform_model(rows, name) for name in names])
        if names not in self._epsilon_arrays:
            self._epsilon_arrays[names] = np.array(list(map(self._get_epsilons, names))).T[..., None, None]
        epsilons = self._epsilon_arrays[names]
        cache = {} if rows.conversion_cache is None or rows.row_count > MAX_STACKED_ROWS else rows.conversion_cache
        key = (names, self.kind, self.exclusive, self.clip, self.power, epsilons.tobytes())
        if key not in cache:
            cache[key] = self._transform_values(rows.predictions.stack_models(names, rows.index), *epsilons)
        return cache[key]

    def inverse_transform(self, values: Array) -> Array:
        """Convert blended values back to predictions. Ranks and min-max values have no inverse."""
        if self.kind == "logit":
            return softmax(values) if self.exclusive else sigmoid(values)
        if self.kind == "log":
            values = np.exp(values)
        elif self.kind == "log1p":
            values = np.expm1(np.maximum(values, 0))
        elif self.kind == "power":
            values = values ** (1 / self.power)
        return normalize_probabilities(values) if self.exclusive else values

    def with_reference_quantiles(self, predictions: Predictions, names: Iterable[str]) -> "Space":
        """Return a copy that stores the rank maps or bounds of the models `names`, if its kind uses them."""
        if self.kind == "rank":
            return replace(self, rank_maps={name: fit_rank_maps(predictions, name) for name in sorted(names)})
        if self.kind == "minmax":
            return replace(self, bounds={name: predictions.get_bounds(name).tolist() for name in sorted(names)})
        return self

    def select_models(self, names: Iterable[str]) -> "Space":
        return replace(self, epsilons={name: self.epsilons[name] for name in names if name in self.epsilons})

    @cached_property
    def _epsilon_arrays(self) -> dict[tuple[str, ...], Array]:
        """A cache of `(2, models, 1, 1)` epsilons, by model names."""
        return {}

    def _get_epsilons(self, name: str) -> tuple[float, float]:
        return self.epsilons.get(name, (0.0, 0.0) if self.kind == "log" else (DEFAULT_EPSILON, DEFAULT_EPSILON))

    def _transform_values(self, values: Array, lower_epsilon: Array | float, upper_epsilon: Array | float) -> Array:
        if self.kind == "raw":
            return values
        if self.kind == "log1p":
            return np.log1p(np.maximum(values, 0))
        if self.kind == "power":
            return values**self.power
        odds = np.maximum(values, lower_epsilon) if self.clip else values + lower_epsilon
        if self.kind == "logit" and not self.exclusive:
            odds /= np.maximum(1 - values, upper_epsilon) if self.clip else (1 + upper_epsilon) - values
        with np.errstate(divide="ignore", invalid="ignore"):
            logs = np.log(odds, out=odds)
        if self.kind == "logit" and self.exclusive:
            class_means = sum_arrays(np.moveaxis(logs, -2, 0)) / logs.shape[-2]
            return logs - class_means[..., None, :]
        return logs


def _compute_resolution_epsilon(distances: Array) -> float:
    """Return the value that replaces a distance of exactly 0 from a bound: half the smallest positive distance."""
    return min(float(np.min(distances, where=distances > 0, initial=1.0)) / 2, MAX_EPSILON)


def build_logit_space(predictions: Predictions, is_multiclass: bool) -> Space:
    """Return a logit space that saturates at probabilities too extreme for the row count. It does not use labels."""

    def compute_epsilon(distances: Array) -> float:
        min_mean_distance = float(distances.mean(axis=1).min())
        sampling_epsilon = min(MIN_EXPECTED_COUNT / predictions.row_count, MAX_EPSILON_FRACTION * min_mean_distance)
        resolution_epsilon = _compute_resolution_epsilon(distances) if (distances <= 0).any() else 0.0
        return max(sampling_epsilon, resolution_epsilon, MIN_EPSILON)

    epsilons = {}
    for name in predictions.names:
        sample = predictions.get_sample(name)
        epsilons[name] = compute_epsilon(sample), compute_epsilon(1 - sample)
    return Space("logit", is_multiclass, epsilons)


def compute_clip_epsilons(splits: Iterable[Predictions]) -> dict[str, tuple[float, float]]:
    """Return each model's epsilons such that clipping changes only exact 0 and 1, in all of `splits`."""
    epsilons: dict[str, tuple[float, float]] = {}
    for split in splits:
        for name in split.names:
            values = split.take(name)
            lower, upper = epsilons.get(name, (1.0, 1.0))
            epsilons[name] = (
                min(lower, _compute_resolution_epsilon(values)),
                min(upper, _compute_resolution_epsilon(1 - values)),
            )
    return epsilons

"""The weighted sum that averaging, hill climbing and linear stacking all produce."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self, override

import numpy as np

from kblend.data.predictions import Predictions, RowBlock
from kblend.data.task import Task
from kblend.model_selection.protocol import FittedBlender
from kblend.model_selection.spaces import MAX_STACKED_ROWS, Space, SpaceKind
from kblend.utils.arrays import Array, soft_clip, sum_arrays
from kblend.utils.codec import json_key
from kblend.utils.errors import DataError

MAX_STACKED_TERMS = 1 << 20
"""Rows times weights. It bounds the temporary arrays of a blend with weight matrices."""


@dataclass(frozen=True, eq=False)
class FittedLinear(FittedBlender):
    """A weighted sum of the models in `space` (the margins), mapped back by the space's inverse transform."""

    kind = "linear"
    weights: dict[str, float | list[float] | list[list[float]]] = field(metadata=json_key("weights"))
    """For each model: one weight, one per output, or a `(blend outputs, model outputs)` matrix."""
    space: Space = field(metadata=json_key("space"))
    intercept: list[float] | None = field(default=None, metadata=json_key("intercept"))
    """None for an average, whose weights are divided by their sum."""
    is_classification: bool = field(default=False, metadata=json_key("probabilities"))
    model_means: dict[str, list[float]] | None = field(default=None, metadata=json_key("centres"))
    """Each model's mean in `space`, used to correct the intercept when a model is dropped."""

    def __post_init__(self) -> None:
        if abs(self._divisor) < 1e-9:
            raise DataError(
                "The weights of an average sum to 0, so they cannot be normalized. Use weights with a non-zero sum.",
                kind="invalid_weights",
            )

    @cached_property
    def _divisor(self) -> float:
        if self.intercept is not None:
            return 1.0
        return float(sum(weight if isinstance(weight, float) else np.mean(weight) for weight in self.weights.values()))

    @cached_property
    def _coefficients(self) -> dict[str, Array]:
        """The non-zero weights divided by `_divisor`, in order of model name."""
        coefficients = {name: np.asarray(self.weights[name]) / self._divisor for name in sorted(self.weights)}
        return {name: weight for name, weight in coefficients.items() if weight.any()}

    @cached_property
    def _stacked_coefficients(self) -> Array | None:
        """`_coefficients` as one `(models, outputs or 1, 1)` array; None if they differ in shape.

        Matrices give `(models, model outputs, blend outputs, 1)`.
        """
        if len({weight.shape for weight in self._coefficients.values()}) != 1:
            return None
        return np.array([np.atleast_1d(weight).T for weight in self._coefficients.values()])[..., None]

    @cached_property
    def _is_convex(self) -> bool:
        return self.intercept is None and all(weight.min() >= 0 for weight in self._coefficients.values())

    def compute_margins(self, rows: RowBlock) -> Array:
        """Return the `(outputs, rows)` weighted sum plus the intercept, in `space`."""
        # A matrix product may round equal rows differently; a sequential sum over the models cannot.
        stacked, row_count = self._stacked_coefficients, rows.row_count
        if stacked is not None and row_count <= min(MAX_STACKED_ROWS, MAX_STACKED_TERMS / stacked.size):
            values = self.space.transform_models(rows, tuple(self._coefficients))
            if stacked.ndim == 4:
                terms = np.add.accumulate(values[:, :, None] * stacked, axis=1)[:, -1]
            else:
                terms = values * stacked
            margins = np.add.accumulate(terms)[-1]
        else:
            margins = self._sum_models_sequentially(rows)
        return margins if self.intercept is None else margins + np.array(self.intercept)[:, None]

    def _sum_models_sequentially(self, rows: RowBlock) -> Array:
        margins = None
        for name, weight in self._coefficients.items():
            values = self.space.transform_model(rows, name)
            if weight.ndim == 2:
                term = sum((column[:, None] * output for column, output in zip(weight.T, values)), np.zeros(1))
            else:
                term = values * weight[..., None]
            margins = term if margins is None else np.add(margins, term, out=margins)
        return np.zeros((rows.predictions.output_count, rows.row_count)) if margins is None else margins

    def convert_margins(self, margins: Array, may_leave_range: bool = False) -> Array:
        """Return the predictions for `margins`.

        Probabilities are soft-clipped to [0, 1] if the weights are not convex, or if the caller computed `margins`
        with other weights and sets `may_leave_range`.
        """
        if self.is_classification and self.space.kind in ("raw", "rank"):
            margins = soft_clip(margins) if may_leave_range or not self._is_convex else np.minimum(margins, 1)
        return self.space.inverse_transform(margins)

    @override
    def predict(self, rows: RowBlock) -> Array:
        return self.convert_margins(self.compute_margins(rows))

    @override
    def get_model_weights(self) -> dict[str, float]:
        return {
            name: self._summarize_weight(np.asarray(weight)) / self._divisor for name, weight in self.weights.items()
        }

    def _summarize_weight(self, weight: Array) -> float:
        """Return the mean of a vector, or the mean diagonal entry of a matrix."""
        if weight.ndim < 2:
            return float(weight.mean())
        if self.space.exclusive and self.space.kind == "logit":
            # A softmax is invariant to a common shift, so the mean off-diagonal entry is subtracted.
            return float((np.trace(weight) - weight.sum() / len(weight)) / (len(weight) - 1))
        return float(np.trace(weight) / len(weight))

    @override
    def get_required_models(self) -> set[str]:
        return set(self._coefficients)

    @override
    def has_rank_output(self) -> bool:
        return self.space.kind == "rank"

    @override
    def with_reference_quantiles(self, predictions: Predictions) -> Self:
        return replace(self, space=self.space.with_reference_quantiles(predictions, self.weights))

    @override
    def requires_reference_quantiles(self) -> bool:
        if self.space.kind not in ("rank", "minmax"):
            return False
        return not self.get_required_models() <= set(self.space.rank_maps or self.space.bounds or ())

    @override
    def prepare_split(self, predictions: Predictions) -> None:
        if self.has_rank_output():
            predictions.precompute_ranks(self.get_required_models())

    @override
    def drop_model(self, model: str) -> Self | None:
        required_models = self.get_required_models()
        if model not in required_models:
            return self
        remaining = {name: np.asarray(self.weights[name]) for name in sorted(required_models - {model})}
        if not remaining:
            return None
        # Redistributing in proportion to the L1 norms preserves the sum, and is stable if the signed weights cancel.
        norms = {name: float(np.abs(weight).sum()) for name, weight in remaining.items()}
        weight_per_norm = np.asarray(self.weights[model]) / sum(norms.values())
        weights = {name: (weight + weight_per_norm * norms[name]).tolist() for name, weight in remaining.items()}
        reduced = replace(self, weights=weights, space=self.space.select_models(weights))
        if self.intercept is None or not required_models <= set(self.model_means or ()):
            return reduced
        intercept = self.intercept + self.sum_weighted_means() - reduced.sum_weighted_means()
        return replace(reduced, intercept=intercept.tolist())

    def sum_weighted_means(self) -> Array:
        """Return each output's margin, without the intercept, when every model predicts its mean."""
        assert self.model_means
        return sum_arrays(
            weight @ self.model_means[name] if weight.ndim == 2 else np.multiply(weight, self.model_means[name])
            for name, weight in self._coefficients.items()
        )


def build_weighted_average(weights: Mapping[str, float], space: Space, task: Task) -> FittedLinear:
    """Return the average in `space` of the models that have non-zero `weights`."""
    nonzero_weights = {name: float(weight) for name, weight in weights.items() if weight}
    return FittedLinear(
        dict(nonzero_weights), space.select_models(nonzero_weights), is_classification=task.is_classification
    )


def build_single_model_blender(name: str, task: Task, kind: SpaceKind = "raw") -> FittedLinear:
    """Return a blender that predicts the values of the model `name`, or its ranks if `kind` is "rank"."""
    return build_weighted_average({name: 1.0}, Space(kind, task.is_multiclass), task)

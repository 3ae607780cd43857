"""Blends whose weights are not optimized: means, the weighted median and the weighted vote."""

from dataclasses import dataclass, field, replace
from typing import override

import numpy as np

from kblend.blenders.linear import build_weighted_average
from kblend.data.predictions import RowBlock
from kblend.model_selection.protocol import FittedBlender
from kblend.model_selection.scoring import score_models
from kblend.model_selection.view import View
from kblend.utils.arrays import Array, find_top_class, normalize_probabilities, to_one_hot
from kblend.utils.codec import json_key

TIE_TOLERANCE = 1e-9
"""Sums of normalized weights that differ by less than this are equal."""


@dataclass(frozen=True, eq=False)
class FittedVotingBlender(FittedBlender):
    """Base class of blenders in which `weights` are the models' votes rather than coefficients."""

    weights: dict[str, float] = field(metadata=json_key("weights"))
    is_multiclass: bool = field(default=False, metadata=json_key("exclusive"))
    is_classification: bool = field(default=False, metadata=json_key("probabilities"))

    @override
    def get_model_weights(self) -> dict[str, float]:
        weight_sum = sum(self.weights.values())
        return {name: weight / weight_sum for name, weight in self.weights.items()}

    @override
    def get_required_models(self) -> set[str]:
        return {name for name, weight in self.weights.items() if weight}

    @override
    def drop_model(self, model: str) -> FittedBlender | None:
        weights = {name: self.weights[name] for name in sorted(self.get_required_models() - {model})}
        return replace(self, weights=weights) if weights else None

    def _stack_models(self, rows: RowBlock) -> tuple[Array, Array]:
        """Return the `(models, outputs, rows)` predictions and the normalized weights, in order of model name."""
        names, weights = sorted(self.get_required_models()), self.get_model_weights()
        return np.array([rows.get_model_values(name) for name in names]), np.array([weights[name] for name in names])


class FittedMedian(FittedVotingBlender):
    """The mean of the lower and upper weighted medians."""

    kind = "median"

    @override
    def predict(self, rows: RowBlock) -> Array:
        values, weights = self._stack_models(rows)
        values = np.ascontiguousarray(values.transpose(1, 2, 0))
        if np.ptp(weights):
            order = np.argsort(values)
            values = np.take_along_axis(values, order, axis=2)
            cumulative_weights = np.cumsum(weights[order], axis=2)
        else:
            values.sort()
            cumulative_weights = np.cumsum(weights)[None, None]
        lower, upper = (
            np.take_along_axis(values, (cumulative_weights < level).sum(axis=2, keepdims=True), axis=2)
            for level in (0.5 - TIE_TOLERANCE, 0.5 + TIE_TOLERANCE)
        )
        median = (lower + upper)[..., 0] / 2
        return normalize_probabilities(median) if self.is_multiclass else median


class FittedVote(FittedVotingBlender):
    """The label with the largest total weight. In a tie, the label of the model that sorts first by name."""

    kind = "vote"

    @override
    def predict(self, rows: RowBlock) -> Array:
        values, weights = self._stack_models(rows)
        output_count = values.shape[1]
        if self.is_multiclass:
            values = np.array([find_top_class(probabilities)[None] for probabilities in values])
        elif self.is_classification:
            values = values > 0.5
        labels = values.reshape(len(weights), -1)
        best_labels, best_totals = labels[0].copy(), np.zeros(labels.shape[1])
        undecided = np.arange(labels.shape[1])
        for model_index, remaining_weight in enumerate(np.cumsum(weights[::-1])[::-1]):
            # A label that no earlier model predicted can collect at most the remaining models' weight.
            undecided = undecided[best_totals[undecided] < min(remaining_weight, 0.5) - TIE_TOLERANCE]
            votes = labels[model_index:, undecided]
            totals = weights[model_index:] @ (votes == votes[0])
            is_better = totals > best_totals[undecided] + TIE_TOLERANCE
            best_labels[undecided[is_better]] = votes[0][is_better]
            best_totals[undecided[is_better]] = totals[is_better]
        if self.is_multiclass:
            return to_one_hot(best_labels, output_count)
        return best_labels.reshape(output_count, -1).astype(float)


@dataclass(frozen=True)
class PrefitBlender:
    """Returns `fitted_blender` restricted to the view's models, or their mean if it uses none of them."""

    fitted_blender: FittedBlender

    def fit(self, view: View) -> FittedBlender:
        blender = self.fitted_blender
        for missing_model in sorted(blender.get_required_models() - set(view.models)):
            reduced = blender.drop_model(missing_model)
            if reduced is None:
                return MeanBlender().fit(view)
            blender = reduced
        return blender


@dataclass(frozen=True)
class MeanBlender:
    """The unweighted mean; of `log1p` values for a metric on the log scale."""

    def fit(self, view: View) -> FittedBlender:
        space = view.get_space("log1p" if view.metric.is_log_scale else "raw")
        return build_weighted_average(dict.fromkeys(view.models, 1 / len(view.models)), space, view.task)


@dataclass(frozen=True)
class ScoreWeightedBlender:
    """Returns `template` with weights proportional to `0.5 ** (excess_loss / median_excess_loss)`.

    A model's excess loss is its loss minus that of the best model. The median is over the positive values.
    """

    template: FittedBlender

    def fit(self, view: View) -> FittedBlender:
        losses = view.metric.sign * score_models(view, pooled=view.parent is None)
        # If the metric is undefined on these rows, it is NaN for every model, and the weights are equal.
        excess_losses = np.nan_to_num(losses - losses.min())
        if excess_losses.any():
            weights = 0.5 ** (excess_losses / np.median(excess_losses[excess_losses > 0]))
        else:
            weights = np.ones(len(excess_losses))
        weight_by_model = dict(zip(view.models, (weights / weights.sum()).tolist()))
        return replace(self.template, weights=weight_by_model)  # type: ignore[call-arg]

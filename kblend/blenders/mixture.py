"""A weighted average of several fitted blenders."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import override

import numpy as np

from kblend.blenders.linear import FittedLinear, build_single_model_blender
from kblend.data.predictions import Predictions, RowBlock
from kblend.data.task import Task
from kblend.model_selection.diagnostics import FitDiagnostics
from kblend.model_selection.protocol import FittedBlender
from kblend.model_selection.spaces import SpaceKind
from kblend.utils.arrays import Array
from kblend.utils.codec import json_key
from kblend.utils.errors import DataError


@dataclass(frozen=True, eq=False)
class FittedMixture(FittedBlender):
    """The average of the predictions of `blenders`. `weights` need not sum to 1."""

    kind = "mixture"
    weights: list[float] = field(metadata=json_key("shares"))
    blenders: list[FittedBlender] = field(metadata=json_key("rules"))

    def __post_init__(self) -> None:
        if len(self.weights) != len(self.blenders) or min(self.weights, default=0) < 0 or not sum(self.weights):
            raise DataError(
                f"A mixture's `shares` must be {len(self.blenders)} non-negative weights with a positive sum, one for"
                f" each entry of `rules`; got {self.weights}",
                kind="recipe",
            )

    @override
    def get_components(self) -> list[tuple[float, FittedBlender]]:
        weight_sum = sum(self.weights)
        return [(weight / weight_sum, blender) for weight, blender in zip(self.weights, self.blenders) if weight]

    @override
    def predict(self, rows: RowBlock) -> Array:
        rows = rows.with_conversion_cache()
        return sum((weight * blender.predict(rows) for weight, blender in self.get_components()), np.zeros(1))

    @override
    def with_reference_quantiles(self, predictions: Predictions) -> FittedBlender:
        return replace(self, blenders=[blender.with_reference_quantiles(predictions) for blender in self.blenders])

    @override
    def drop_model(self, model: str) -> FittedBlender | None:
        weights, blenders = [], []
        for weight, blender in self.get_components():
            if reduced := blender.drop_model(model):
                weights.append(weight)
                blenders.append(reduced)
        return replace(self, weights=weights, blenders=blenders) if blenders else None


def build_mixture(
    components: Sequence[tuple[float, FittedBlender]], diagnostics: FitDiagnostics | None = None
) -> FittedBlender:
    """Return the mixture of `(weight, blender)` pairs. Averages of raw values, or of ranks, merge into one average."""
    weights = [float(weight) for weight, _ in components if weight]
    blenders = [blender for weight, blender in components if weight]
    mixture = FittedMixture(weights, blenders, diagnostics=diagnostics or FitDiagnostics())
    averages = [blender for blender in blenders if isinstance(blender, FittedLinear) and blender.intercept is None]
    if len(averages) < len(blenders) or {average.space.kind for average in averages} not in ({"raw"}, {"rank"}):
        return mixture
    model_weights = {name: weight for name, weight in sorted((mixture.get_model_weights() or {}).items()) if weight}
    space = averages[0].space.select_models(model_weights)
    return replace(averages[0], weights=dict(model_weights), space=space, diagnostics=mixture.diagnostics)


def mix_with_fixed_weights(blender: FittedBlender | None, weights: dict[str, float], task: Task) -> FittedBlender:
    """Return a mixture of single models at fixed `weights`, in which `blender` has the remaining weight.

    If `blender` outputs ranks, the single models are converted to ranks too.
    """
    kind: SpaceKind = "rank" if blender and blender.has_rank_output() else "raw"
    components: list[tuple[float, FittedBlender]] = [
        (weight, build_single_model_blender(name, task, kind)) for name, weight in weights.items()
    ]
    if blender is None:
        return build_mixture(components)
    remaining_weight = max(1 - sum(weights.values()), 0)
    return build_mixture([*components, (remaining_weight, blender)], blender.diagnostics)

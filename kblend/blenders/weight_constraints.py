"""Constraints on the weights of single models: fixed values (`--pin`) and upper bounds (`--cap`)."""

from dataclasses import dataclass

from kblend.blenders.hill_climbing import HillClimbingBlender
from kblend.blenders.mixture import mix_with_fixed_weights
from kblend.data.predictions import LazyPredictions
from kblend.model_selection.protocol import Blender, FittedBlender
from kblend.model_selection.view import View
from kblend.utils.arrays import Array, Index
from kblend.utils.errors import UsageError

WEIGHT_TOLERANCE = 1e-9


@dataclass(frozen=True)
class WeightConstrainedBlender:
    """Pinned models have fixed weights, and `base_blender` blends the other models into the remaining weight.

    A model whose weight exceeds its cap is pinned at the cap, and the fit is repeated.
    """

    base_blender: Blender
    pins: tuple[tuple[str, float], ...]
    caps: tuple[tuple[str, float], ...]

    def fit(self, view: View) -> FittedBlender:
        pins = {name: weight for name, weight in self.pins if name in view.models}
        while True:
            blender = mix_with_fixed_weights(self._fit_free_models(view, pins), pins, view.task)
            if not self.caps:
                return blender
            weights = blender.get_model_weights()
            if weights is None:
                raise UsageError(
                    "--cap requires a blend with model weights, and a custom estimator has none. Use --pin instead.",
                    kind="option_conflict",
                )
            exceeded_caps = {
                name: cap
                for name, cap in self.caps
                if name not in pins and weights.get(name, 0) > cap + WEIGHT_TOLERANCE
            }
            if not exceeded_caps:
                return blender
            pins |= exceeded_caps

    def _fit_free_models(self, view: View, pins: dict[str, float]) -> FittedBlender | None:
        """Fit `base_blender` on the models that are not in `pins`. Return None if no model or no weight remains."""
        free_models = [name for name in view.models if name not in pins]
        free_weight = 1 - sum(pins.values())
        if not free_models or free_weight < WEIGHT_TOLERANCE:
            return None
        is_raw_average = isinstance(self.base_blender, HillClimbingBlender) and self.base_blender.space in (None, "raw")
        if not (any(pins.values()) and is_raw_average):
            return view.select_models(free_models).fit(self.base_blender)
        # If each free model includes the pinned terms, their average is the complete blend, which is then optimized.
        predictions = view.context.predictions

        def add_pinned_terms(name: str, index: Index) -> Array:
            pinned_sum = sum(weight * predictions.take(model, index) for model, weight in pins.items())
            return free_weight * predictions.take(name, index) + pinned_sum

        combined = LazyPredictions(predictions, free_models, add_pinned_terms)
        return view.with_predictions(combined, free_models).fit(self.base_blender)

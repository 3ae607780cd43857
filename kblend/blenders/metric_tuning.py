"""Tuning on the metric: a few parameters of a blend fitted on a surrogate loss are adjusted by coordinate search."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import override

import numpy as np

from kblend.blenders.postprocessing import FittedPostprocessor
from kblend.blenders.single_model import compute_model_losses
from kblend.data.predictions import Predictions, RowBlock
from kblend.model_selection.coordinate_search import CoordinateSearch, subsample_for_search
from kblend.model_selection.protocol import Blender, FittedBlender
from kblend.model_selection.spaces import Space
from kblend.model_selection.surrogates import build_proxy_view
from kblend.model_selection.view import View
from kblend.utils.arrays import Array
from kblend.utils.codec import json_key

MAX_TUNED_MODELS = 8
MAX_SEPARATE_OUTPUTS = 6
"""With more outputs, all of them share one shift and one scale."""
SHIFT_STEP = 0.3
"""In mean absolute errors, or in logits for classification."""
LOG_SCALE_STEP = 0.12
WEIGHT_STEP = 0.15


@dataclass(frozen=True, eq=False)
class FittedAdjustment(FittedBlender):
    """Adjusts `base_blender` in `space`: first `weight_shifts`, then `width_factor`, then `scales` and `shifts`."""

    kind = "adjusted"
    base_blender: FittedBlender = field(metadata=json_key("rule"))
    space: Space = field(metadata=json_key("space"))
    weight_shifts: dict[str, float] = field(metadata=json_key("pulls"))
    """The weight that is moved from the blend to each of these models. It may be negative."""
    width_factor: float = field(metadata=json_key("width"))
    """Multiplies the deviations of a row's outputs from their mean, and so the width of a prediction interval."""
    scales: list[float] = field(metadata=json_key("scales"))
    shifts: list[float] = field(metadata=json_key("shifts"))

    @override
    def predict(self, rows: RowBlock) -> Array:
        model_margins = {name: self.space.transform_model(rows, name) for name in self.weight_shifts}
        return self.adjust_margins(self.space.transform(self.base_blender.predict(rows)), model_margins)

    def adjust_margins(self, blend_margins: Array, model_margins: Mapping[str, Array]) -> Array:
        """Return the predictions, given the `(outputs, rows)` values in `space` of the blend and of each model."""
        margins = blend_margins
        for name, weight in sorted(self.weight_shifts.items()):
            margins = margins + weight * (model_margins[name] - blend_margins)
        if self.width_factor != 1:
            margins = margins + (self.width_factor - 1) * (margins - sum(margins) / len(margins))
        return self.space.inverse_transform(margins * np.array(self.scales)[:, None] + np.array(self.shifts)[:, None])

    @override
    def get_components(self) -> list[tuple[float, FittedBlender]]:
        return [(1 - sum(self.weight_shifts.values()), self.base_blender)]

    @override
    def get_model_weights(self) -> dict[str, float] | None:
        weights = super().get_model_weights()
        if weights is None:
            return None
        models = sorted({*weights, *self.weight_shifts})
        return {name: weights.get(name, 0.0) + self.weight_shifts.get(name, 0.0) for name in models}

    @override
    def get_required_models(self) -> set[str]:
        return self.base_blender.get_required_models() | set(self.weight_shifts)

    @override
    def with_reference_quantiles(self, predictions: Predictions) -> FittedBlender:
        return replace(self, base_blender=self.base_blender.with_reference_quantiles(predictions))

    @override
    def drop_model(self, model: str) -> FittedBlender | None:
        base_blender = self.base_blender.drop_model(model)
        if base_blender is None:
            return None
        weight_shifts = {name: weight for name, weight in self.weight_shifts.items() if name != model}
        return replace(self, base_blender=base_blender, weight_shifts=weight_shifts)


@dataclass(frozen=True)
class MetricTuningBlender:
    """Fits `base_blender` on the metric's proxy, then tunes a `FittedAdjustment` on the metric itself."""

    base_blender: Blender
    tune_weights: bool = True
    tune_shift_and_scale: bool = True
    """The width of quantile predictions is tuned regardless."""

    def fit(self, view: View) -> FittedBlender:
        blender, metric = build_proxy_view(view).fit(self.base_blender), view.metric
        if metric.requires_tuning and metric.input_kind not in ("labels", "top") and not blender.has_rank_output():
            blender = self._fit_adjustment(view, blender)
        return _clip_to_metric_limits(blender, view)

    def _build_output_sharing(self, view: View) -> Array:
        """Return a `(parameters, outputs)` 0-1 matrix that assigns the shift, or the scale, parameters to outputs."""
        output_count = len(view.task.outputs)
        if not self.tune_shift_and_scale or (view.metric.is_scale_invariant and not view.metric.is_custom):
            return np.empty((0, output_count))
        return np.eye(output_count) if output_count <= MAX_SEPARATE_OUTPUTS else np.ones((1, output_count))

    def _fit_adjustment(self, view: View, blender: FittedBlender) -> FittedBlender:
        """Return the adjusted `blender`, or `blender` itself if the search finds no supported improvement."""
        task = view.task
        models = _select_tuned_models(view, blender) if self.tune_weights and len(view.models) > 1 else []
        sample, space = subsample_for_search(view), view.get_space()
        blend_margins = space.transform(sample.predict(blender))
        model_margins = {
            name: np.concatenate([space.transform_model(block, name) for block in sample.blocks], axis=1)
            for name in models
        }
        medians = np.median(blend_margins, axis=1)
        if task.is_classification:
            shift_units = np.ones(len(task.outputs))
        else:
            # With a surrogate target, the blend is not in the target's units, so its own dispersion is the unit.
            reference = medians[:, None] if view.metric.surrogate_target else space.transform(sample.y_true)
            shift_units = np.abs(reference - blend_margins).mean(axis=1)
        sharing = self._build_output_sharing(view)
        # A search point is the concatenated steps of the width, the shifts, the scales and the model weights.
        section_ends = np.cumsum([1 if task.has_quantile_outputs else 0, len(sharing), len(sharing)])

        def build_adjustment(point: Array) -> FittedAdjustment:
            width_steps, shift_steps, scale_steps, weight_steps = np.split(point, section_ends)
            width_factor = float(np.exp(LOG_SCALE_STEP * width_steps.sum()))
            scales = np.exp(LOG_SCALE_STEP * scale_steps @ sharing)
            # Scaling about the median keeps the scale and shift coordinates nearly independent.
            shifts = SHIFT_STEP * shift_units * (shift_steps @ sharing) + medians * (1 - scales)
            weight_shifts = {name: WEIGHT_STEP * float(step) for name, step in zip(models, weight_steps) if step}
            return FittedAdjustment(
                blender,
                space.select_models(weight_shifts),
                weight_shifts,
                width_factor,
                scales.tolist(),
                shifts.tolist(),
            )

        def predict_sample(point: Array) -> Array:
            return task.sort_monotonic_outputs(build_adjustment(point).adjust_margins(blend_margins, model_margins))

        best_point = CoordinateSearch(sample, predict_sample, section_ends[-1] + len(models)).find_minimum()
        return build_adjustment(best_point) if best_point.any() else blender


@dataclass(frozen=True)
class MetricClippingBlender:
    """Fits `base_blender`, and clips its predictions to the range that the metric accepts."""

    base_blender: Blender

    def fit(self, view: View) -> FittedBlender:
        return _clip_to_metric_limits(view.fit(self.base_blender), view)


def _clip_to_metric_limits(blender: FittedBlender, view: View) -> FittedBlender:
    """Wrap `blender` in clipping, unless the metric has only a lower limit and the predictions stay far above it."""
    lower_bounds, upper_bounds = view.metric.limits
    if lower_bounds is None or blender.has_rank_output():
        return blender
    predictions = view.predict(blender)
    if upper_bounds or predictions.min() < np.median(predictions) / 4:
        return FittedPostprocessor(blender, lower_bounds, upper_bounds)
    return blender


def _select_tuned_models(view: View, blender: FittedBlender) -> list[str]:
    """Return up to `MAX_TUNED_MODELS` names: half with the best scores, then those with the largest weights."""
    best_first = [view.models[index] for index in np.argsort(compute_model_losses(view), kind="stable")]
    weights = blender.get_model_weights() or {}
    largest_first = sorted(view.models, key=lambda name: -abs(weights.get(name, 0.0)))
    return list(dict.fromkeys([*best_first[: MAX_TUNED_MODELS // 2], *largest_first]))[:MAX_TUNED_MODELS]


def unwrap_metric_tuning(blender: Blender) -> Blender:
    return blender.base_blender if isinstance(blender, MetricTuningBlender) else blender

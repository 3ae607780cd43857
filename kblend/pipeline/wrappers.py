"""Wraps any blender in the constraints, experts, calibration and tuning that the options specify."""

from dataclasses import replace

from kblend.blenders.experts import GatedExpertsBlender, SegmentExpertsBlender
from kblend.blenders.input_transforms import CalibratingBlender
from kblend.blenders.linear_stacking import LinearStackingBlender
from kblend.blenders.method_ensemble import MethodEnsemble
from kblend.blenders.metric_tuning import MetricClippingBlender, MetricTuningBlender
from kblend.blenders.pruning import PruningBlender
from kblend.blenders.rolling import RollingBlender
from kblend.blenders.weight_constraints import WeightConstrainedBlender
from kblend.data.dataset import Dataset
from kblend.model_selection.protocol import Blender
from kblend.model_selection.view import FitContext
from kblend.pipeline.options import AvgOptions, ClimbOptions, ConstraintOptions, StackOptions
from kblend.utils.errors import UsageError
from kblend.utils.parsers import NamedNumbers

WEIGHT_SUM_TOLERANCE = 1e-9


def wrap_blender(blender: Blender, options: ConstraintOptions, context: FitContext) -> Blender:
    """Wrap `blender`, innermost first, in: weight limits and experts, calibration, recency, pruning, metric tuning."""
    pins = _resolve_weight_limits(options.pin, "--pin", context.pool)
    caps = _resolve_weight_limits(options.cap, "--cap", context.pool)
    _validate_weight_limits(dict(pins), dict(caps), len(context.view.models))
    if options.calibrate == "temperature" and not context.view.task.is_classification:
        raise UsageError(
            f"--calibrate temperature needs probabilities, but the task is {context.view.task.kind}."
            " Pass --calibrate platt or --calibrate isotonic.",
            "unsupported_task",
        )

    if not options.gating_columns:
        wrapped = _apply_weight_limits(blender, pins, caps)
    elif isinstance(blender, MethodEnsemble):
        wrapped = _apply_weight_limits(_add_expert_candidates(blender, options), pins, caps)
    else:
        wrapped = _wrap_in_experts(_apply_weight_limits(blender, pins, caps), options)
    if options.calibrate:
        wrapped = CalibratingBlender(wrapped, options.calibrate)
    if options.has_recency_weighting:
        wrapped = RollingBlender(wrapped, options.window, options.half_life)
    if options.prune:
        selector = LinearStackingBlender() if isinstance(blender, MethodEnsemble) else wrapped
        pinned_models = tuple(name for name, weight in pins if weight)
        wrapped = PruningBlender(wrapped, selector, pinned_models, (*caps, *pins))
    return _wrap_in_metric_tuning(wrapped, options, context)


def _resolve_weight_limits(limits: NamedNumbers, flag: str, pool: Dataset) -> NamedNumbers:
    """Return the `(model, weight)` pairs of `flag`, sorted by the pool's model names."""
    weights = {pool.resolve_model_name(name): weight for name, weight in limits}
    for name, weight in weights.items():
        if not 0 <= weight <= 1:
            raise UsageError(f"{flag} weights must be between 0 and 1, got {name}={weight:g}.", "invalid_weights")
    return tuple(sorted(weights.items()))


def _validate_weight_limits(pins: dict[str, float], caps: dict[str, float], model_count: int) -> None:
    """Raise `UsageError` unless some weights that sum to 1 satisfy all pins and caps."""
    if (pinned_sum := sum(pins.values())) > 1 + WEIGHT_SUM_TOLERANCE:
        raise UsageError(f"--pin weights must sum to at most 1, got {pinned_sum:g}.", "invalid_weights")
    if conflicts := pins.keys() & caps.keys():
        raise UsageError(f"{min(conflicts)} has both a --pin and a --cap. Choose one.", "option_conflict")
    max_weights = caps | pins
    if len(max_weights) == model_count and (max_sum := sum(max_weights.values())) < 1 - WEIGHT_SUM_TOLERANCE:
        raise UsageError(
            f"Every model has a --pin or a --cap, and those weights sum to {max_sum:g}, less than 1. Raise one, or"
            " leave a model unconstrained.",
            "invalid_weights",
        )


def _apply_weight_limits(blender: Blender, pins: NamedNumbers, caps: NamedNumbers) -> Blender:
    return WeightConstrainedBlender(blender, pins, caps) if pins or caps else blender


def _wrap_in_experts(blender: Blender, options: ConstraintOptions) -> Blender:
    return SegmentExpertsBlender(blender, options.by) if options.by else GatedExpertsBlender(blender, options.gate)


def _add_expert_candidates(ensemble: MethodEnsemble, options: ConstraintOptions) -> MethodEnsemble:
    """Add experts as candidates: an entire ensemble per segment would take minutes, and overfit small segments."""
    experts = [
        replace(candidate, name=f"{candidate.name} with experts", blender=_wrap_in_experts(candidate.blender, options))
        for candidate in ensemble.candidates
        if candidate.name in ("climb", "stack")
    ]
    return MethodEnsemble((*ensemble.candidates, *experts))


def _wrap_in_metric_tuning(blender: Blender, options: ConstraintOptions, context: FitContext) -> Blender:
    """Tune on the metric itself where the blender minimizes a surrogate loss. An average is never tuned."""
    metric, task = context.metric, context.pool.task
    if isinstance(options, AvgOptions) or task.has_list_predictions or not (metric.requires_tuning or metric.proxy):
        return blender
    if isinstance(options, ClimbOptions):
        # Hill climbing evaluates the metric itself, so its weights need no tuning.
        if task.has_quantile_outputs or not metric.requires_tuning or metric.input_kind == "labels":
            return MetricTuningBlender(blender, tune_weights=False, tune_shift_and_scale=False)
        return MetricClippingBlender(blender)
    is_sparse_stack = isinstance(options, StackOptions) and options.meta in ("lasso", "nonneg")
    is_constrained = options.pin or options.cap or options.prune or options.has_recency_weighting or is_sparse_stack
    return MetricTuningBlender(blender, tune_weights=not is_constrained)

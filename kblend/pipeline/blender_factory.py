"""Builds the blender that a command's options specify."""

from typing import cast

from kblend.blenders.bagging import BaggingBlender
from kblend.blenders.estimator import MetaEstimatorBlender
from kblend.blenders.fold_averaging import FoldAveragingBlender
from kblend.blenders.fusion import FusionBlender
from kblend.blenders.hill_climbing import HillClimbingBlender
from kblend.blenders.input_transforms import RankFeaturesBlender
from kblend.blenders.linear_stacking import LinearStackingBlender, get_default_weight_by
from kblend.blenders.method_ensemble import MethodEnsemble, build_default_candidates
from kblend.blenders.network import NetworkBlender
from kblend.blenders.screening import screen_candidates, select_within_time_limit
from kblend.blenders.trees import BoostingBlender, ForestBlender
from kblend.data.task import Task
from kblend.model_selection.protocol import Blender
from kblend.model_selection.surrogates import build_proxy_view
from kblend.model_selection.view import FitContext
from kblend.pipeline.averaging import build_average_blender
from kblend.pipeline.options import (
    WEIGHT_GRANULARITIES,
    AutoOptions,
    AvgOptions,
    BlendOptions,
    ClimbOptions,
    ConstraintOptions,
    StackOptions,
)
from kblend.solvers.objective import WeightBy
from kblend.utils.errors import UsageError
from kblend.utils.options import format_flag

_LIST_METHOD_OPTIONS = {"method", "weights", "time_limit", "lb"}
_LIST_CONSTRAINT_OPTIONS = {"window", "half_life"}
"""The method options and the constraints that also apply to predictions that are lists."""


def build_blender(options: BlendOptions, context: FitContext) -> Blender:
    """Return the command's unfitted blender, without the wrappers of `wrap_blender`."""
    if isinstance(options, AvgOptions):
        return build_average_blender(options, context)
    if context.pool.task.has_list_predictions:
        return FusionBlender()
    if isinstance(options, ClimbOptions):
        return _build_hill_climbing(options, context)
    if isinstance(options, StackOptions):
        return _build_stacking(options, context)
    assert isinstance(options, AutoOptions)
    return _build_method_ensemble(options, context)


def validate_options_for_task(options: BlendOptions, task: Task) -> None:
    """Raise `UsageError` if the predictions are lists and an explicit option needs numbers."""
    if not task.has_list_predictions:
        return
    method_options = set(options.get_declarations()) - set(BlendOptions.get_declarations())
    numeric_options = {*method_options, *ConstraintOptions.get_declarations(), "save_oof", "clip"}
    numeric_options -= _LIST_METHOD_OPTIONS | _LIST_CONSTRAINT_OPTIONS
    if unsupported := numeric_options & set(options.explicit):
        raise UsageError(
            f"{format_flag(min(unsupported))} is for numbers, but the files contain lists. Omit it.", "unsupported_task"
        )


def _build_hill_climbing(options: ClimbOptions, context: FitContext) -> Blender:
    task, metric, space = context.pool.task, context.metric, options.space
    if space == "logit" and not task.is_classification:
        raise UsageError(
            f"--space logit needs probabilities, but the task is {task.kind}. Pass --space raw.", "unsupported_task"
        )
    if space == "rank" and metric.input_kind not in ("order", "labels") and not metric.is_custom:
        expected = "probabilities" if metric.input_kind == "top" else metric.input_kind
        raise UsageError(
            f"--space rank gives ranks, but {metric.name} needs {expected}. Pass --space raw.", "option_conflict"
        )
    blender = HillClimbingBlender(None if space == "raw" else space, options.negative, options.max_models)
    return BaggingBlender(blender, options.bags) if options.bags else blender


def _build_stacking(options: StackOptions, context: FitContext) -> Blender:
    if options.weight_by not in (None, "model") and len(context.pool.task.outputs) == 1:
        raise UsageError(
            f"--weight-by {options.weight_by} needs several classes or targets, but the task has one output. Omit it.",
            "unsupported_task",
        )
    blender = MetaEstimatorBlender(options.meta) if options.has_estimator else _build_meta_model(options, context)
    return RankFeaturesBlender(blender) if options.ranks else blender


def _build_meta_model(options: StackOptions, context: FitContext) -> Blender:
    """Return the built-in meta-model. A nonlinear one is fitted to the residuals of the linear stack."""
    task, meta = context.pool.task, str(options.meta or "")
    if options.features and not meta:
        meta = "gbm"
    if meta == "logistic" and not task.is_classification:
        raise UsageError(
            f"--meta logistic needs classes, but the task is {task.kind}. Pass --meta ridge.", "unsupported_task"
        )
    default_weight_by: WeightBy = "model" if meta in ("lasso", "nonneg") else get_default_weight_by(context.view)
    weight_by = cast(WeightBy, WEIGHT_GRANULARITIES[options.weight_by]) if options.weight_by else default_weight_by
    linear = LinearStackingBlender(meta if meta in ("ridge", "lasso", "nonneg") else "logistic", weight_by)
    match meta:
        case "gbm":
            return FoldAveragingBlender(BoostingBlender(linear, context.features))
        case "forest":
            return FoldAveragingBlender(ForestBlender(linear, context.features))
        case "mlp":
            return NetworkBlender(linear)
    return linear


def _build_method_ensemble(options: AutoOptions, context: FitContext) -> Blender:
    """Return `auto`'s ensemble of the methods that fit in `--time-limit` and pass screening on the first fold."""
    view, notes = build_proxy_view(context.view), context.notes
    candidates = build_default_candidates(view, context.features)
    if options.time_limit:
        affordable = select_within_time_limit(view, candidates, options.time_limit, options.start_time)
        if skipped := [candidate.name for candidate in candidates if candidate not in affordable]:
            notes.log_warning(
                f"Skipped to stay within the time limit of {options.time_limit:g} s: {', '.join(skipped)}."
            )
        candidates = affordable
    # Constraints change the rows or the models, so screening without them could rank the methods wrongly.
    if not options.get_explicit_names(ConstraintOptions) - {"mix"}:
        screened = screen_candidates(view, candidates)
        if dropped := [candidate.name for candidate in candidates if candidate not in screened]:
            notes.log_info(f"Dropped after the first fold, for scoring worse or no better: {', '.join(dropped)}.")
        candidates = screened
    return MethodEnsemble(tuple(candidates))

"""The summary of a blend: the data behind `--json`, the terminal output and the report."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from kblend.analysis.contributions import Contribution, FamilyContribution, compute_contributions
from kblend.analysis.out_of_fold import (
    SCORE_TOLERANCE,
    FoldWeights,
    Gain,
    MethodSummary,
    ModelScores,
    SecondaryScore,
    SegmentGain,
    compute_method_scores,
    compute_secondary_scores,
    compute_segment_gains,
    compute_validation_scores,
    get_weights_by_fold,
    is_significantly_worse,
)
from kblend.analysis.output_statistics import compute_output_statistics
from kblend.analysis.refits import BaselineComparison, Stability, compare_with_baseline, compute_stability
from kblend.analysis.residuals import ResidualSignal, find_residual_signals
from kblend.blenders.experts import find_experts
from kblend.blenders.linear import FittedLinear
from kblend.blenders.postprocessing import FittedPostprocessor
from kblend.blenders.single_model import SingleModelBlender
from kblend.data.findings import Finding
from kblend.model_selection.cross_validation import cross_validate
from kblend.model_selection.decisions import Decision
from kblend.model_selection.diagnostics import ClimbStep, PruningPoint
from kblend.pipeline.options import AnalysisOptions, ConstraintOptions
from kblend.pipeline.result import BlendResult
from kblend.recipes.schema import Provenance
from kblend.utils.codec import INLINE, json_key

TOP_MODEL_COUNT = 3
"""How many of the best models are compared with the blend even if it does not use them."""


@dataclass(frozen=True)
class OptionalAnalyses:
    """The results of the analyses that run only on request."""

    contributions: list[Contribution] | None = field(default=None, metadata=json_key("contributions", omit_none=True))
    families: list[FamilyContribution] | None = field(default=None, metadata=json_key("families", omit_none=True))
    residuals: list[ResidualSignal] | None = field(default=None, metadata=json_key("residuals", omit_none=True))
    segment_gains: list[SegmentGain] | None = field(default=None, metadata=json_key("breakdown", omit_none=True))
    stability: list[Stability] | None = field(default=None, metadata=json_key("stability", omit_none=True))
    baseline_comparison: BaselineComparison | None = field(default=None, metadata=json_key("against", omit_none=True))


@dataclass(frozen=True)
class DecisionSummary:
    classes: tuple[str, ...] = field(metadata=json_key("classes"))
    outputs: tuple[str, ...] = field(metadata=json_key("outputs"))
    decision: Decision = field(metadata=INLINE)


@dataclass(frozen=True)
class LinearSummary:
    space: str = field(metadata=json_key("space"))
    intercept: list[float] | None = field(metadata=json_key("intercept"))


@dataclass(frozen=True)
class ExpertSummary:
    segment: str = field(metadata=json_key("segment"))
    row_count: int = field(metadata=json_key("rows"))
    shrinkage_weight: float = field(metadata=json_key("trust"))
    """The weight of the expert, from 0 to 1; the global blend has the remainder."""
    weights: dict[str, float] | None = field(metadata=json_key("weights"))


@dataclass(frozen=True)
class CrossValidationSummary:
    """Every field is None for a blend without cross-validation."""

    weight_stds: dict[str, float] | None = field(default=None, metadata=json_key("weight_spread", omit_none=True))
    weights_over_time: list[FoldWeights] | None = field(
        default=None, metadata=json_key("weights_over_time", omit_none=True)
    )
    single_models: list[str] | None = field(default=None, metadata=json_key("single_models", omit_none=True))
    """The models that were selected as the best single model in any fold."""
    secondary_scores: list[SecondaryScore] | None = field(
        default=None, metadata=json_key("other_metrics", omit_none=True)
    )
    model_scores: ModelScores | None = field(default=None, metadata=json_key("own_scores", omit_none=True))
    validation_row_count: int | None = field(default=None, metadata=json_key("validation_rows", omit_none=True))
    better_model: str | None = field(default=None, metadata=json_key("better_model", omit_none=True))
    """The best model on the validation rows, if it scores better there than the blend."""
    is_worse_than_single: bool | None = field(default=None, metadata=json_key("prefer_single", omit_none=True))
    """Only a significant deficit counts: otherwise the blend is usually still better on new rows."""


@dataclass(frozen=True, kw_only=True)
class BlendSummary:
    command: str = field(metadata=json_key("command"))
    method: str | None = field(metadata=json_key("method"))
    task: str = field(metadata=json_key("task"))
    metric: str | None = field(metadata=json_key("metric"))
    greater_is_better: bool | None = field(metadata=json_key("greater_is_better"))
    row_count: int = field(metadata=json_key("rows"))
    cv_description: str | None = field(metadata=json_key("folds"))
    """None if the blend was not fitted on labels in this run; "" if it was fitted without cross-validation."""
    models: Mapping[str, float | None] = field(metadata=json_key("models"))
    """Each model's score, best first; None without labels or leaderboard scores."""
    weights: dict[str, float] | None = field(metadata=json_key("weights"))
    cv_score: float | None = field(metadata=json_key("cv_score"))
    fit_score: float | None = field(metadata=json_key("fit_score"))
    single_cv_score: float | None = field(metadata=json_key("single_cv_score"))
    expected_score: float | None = field(metadata=json_key("expected_score", omit_none=True))
    gain: Gain | None = field(metadata=json_key("gain"))
    output: Path | None = field(metadata=json_key("output"))
    output_paths: Mapping[str, Path] = field(metadata=json_key("files"))
    test_row_count: int | None = field(metadata=json_key("test_rows"))
    output_statistics: dict[str, dict[str, float]] = field(metadata=json_key("balance"))
    external_weights: dict[str, float] = field(metadata=json_key("unvalidated"))
    decision: DecisionSummary | None = field(metadata=json_key("decision"))
    postprocessing: list[str] = field(metadata=json_key("finishing"))
    steps: Sequence[ClimbStep] | None = field(metadata=json_key("steps"))
    penalty: float | None = field(metadata=json_key("penalty"))
    pruning: Sequence[PruningPoint] | None = field(metadata=json_key("pruning"))
    linear: LinearSummary | None = field(metadata=INLINE)
    experts: list[ExpertSummary] | None = field(metadata=json_key("experts", omit_none=True))
    cross_validation: CrossValidationSummary = field(metadata=INLINE)
    methods: list[MethodSummary] | None = field(metadata=json_key("methods", omit_none=True))
    analyses: OptionalAnalyses = field(metadata=INLINE)
    findings: Sequence[Finding] = field(metadata=json_key("findings"))
    notes: list[str] = field(metadata=json_key("notes"))


def run_optional_analyses(result: BlendResult) -> OptionalAnalyses:
    """Run the analyses that the result's options request."""
    options = result.options
    if not isinstance(options, AnalysisOptions):
        return OptionalAnalyses()
    contributions = compute_contributions(result, options.family) if options.contributions or options.family else None
    return OptionalAnalyses(
        contributions=contributions.models if contributions else None,
        families=contributions.families if contributions else None,
        residuals=find_residual_signals(result) if options.residuals else None,
        segment_gains=None if options.breakdown is None else compute_segment_gains(result, options.breakdown),
        stability=compute_stability(result) if options.stability else None,
        baseline_comparison=compare_with_baseline(result, options.against) if options.against else None,
    )


def build_blend_summary(
    result: BlendResult, gain: Gain | None, analyses: OptionalAnalyses, output_paths: Mapping[str, Path]
) -> BlendSummary:
    """Summarize `result`. `output_paths` has the files that the run writes, by option name."""
    model, provenance, context, pool = result.model, result.provenance, result.context, result.pool
    blender, task = model.fitted_blender, model.task
    diagnostics = blender.collect_diagnostics()
    postprocessors = [part for part in blender.iter_blenders() if isinstance(part, FittedPostprocessor)]
    return BlendSummary(
        command=provenance.command,
        method=_get_method_name(provenance),
        task=task.kind,
        metric=provenance.metric,
        greater_is_better=context.metric.greater_is_better if context else None,
        row_count=context.view.row_count if context else pool.rows,
        cv_description=context.cv_description if context else None,
        models=result.model_scores or dict.fromkeys(pool.models),
        weights=result.weights,
        cv_score=provenance.cv_score,
        fit_score=provenance.fit_score,
        single_cv_score=provenance.single_cv_score,
        expected_score=provenance.expected_score,
        gain=gain,
        output=output_paths.get("output"),
        output_paths=output_paths,
        test_row_count=pool.test.row_count if pool.test else None,
        output_statistics=compute_output_statistics(result),
        external_weights=model.external_weights,
        decision=DecisionSummary(task.classes, task.outputs, model.decision) if model.decision else None,
        postprocessing=[step for postprocessor in postprocessors for step in postprocessor.describe_steps()],
        steps=diagnostics.steps,
        penalty=diagnostics.penalty if isinstance(blender, FittedLinear) and blender.intercept else None,
        pruning=diagnostics.pruning,
        linear=LinearSummary(blender.space.kind, blender.intercept) if isinstance(blender, FittedLinear) else None,
        experts=_summarize_experts(result),
        cross_validation=_summarize_cross_validation(result) if result.out_of_fold else CrossValidationSummary(),
        methods=compute_method_scores(result) if diagnostics.candidate_weights else None,
        analyses=analyses,
        findings=result.findings,
        notes=list(result.notes),
    )


def _get_method_name(provenance: Provenance) -> str | None:
    options = provenance.options
    default = "gbm" if provenance.command == "stack" and options.get("features") else None
    return options.get("method") or options.get("meta") or default


def _summarize_experts(result: BlendResult) -> list[ExpertSummary] | None:
    """Return None if experts were not requested, and an empty list if they were but did not improve the score."""
    if fitted_experts := find_experts(result.model.fitted_blender):
        return [
            ExpertSummary(
                expert.format_label(), expert.row_count, expert.shrinkage_weight, expert.blender.get_model_weights()
            )
            for expert in fitted_experts.experts
        ]
    return [] if isinstance(result.options, ConstraintOptions) and result.options.gating_columns else None


def _summarize_cross_validation(result: BlendResult) -> CrossValidationSummary:
    context, blend, single = result.get_validation("The cross-validation summary")
    assert result.scored_blender
    folds = get_weights_by_fold(result)
    weight_stds = None
    if len(folds) > 1:
        weight_stds = {
            name: float(np.std([fold.weights[name] for fold in folds], ddof=1)) for name in context.view.models
        }
    single_models = sorted({name for blender in single.blenders for name in blender.get_required_models()})
    # The selection inside the folds can miss the model that is best on the validation rows, most often under drift.
    sign, listed_scores = context.metric.sign, result.model_scores
    has_all_rows = blend.view.row_count == context.view.row_count
    models = {*result.scored_blender.get_required_models(), *single_models}
    models.update(list(listed_scores)[: TOP_MODEL_COUNT if has_all_rows else None])
    model_scores = compute_validation_scores(context, models)
    losses = {name: sign * score for name, score in model_scores.scores.items()}
    if has_all_rows:
        losses = {name: min(loss, sign * listed_scores[name]) for name, loss in losses.items()}
    max_loss = sign * blend.score - SCORE_TOLERANCE * abs(blend.score)
    better_model = min((name for name in losses if losses[name] < max_loss), key=losses.__getitem__, default=None)
    baselines = [single]
    if better_model:
        baselines.append(cross_validate(context.cv_splits, SingleModelBlender(better_model)))
    return CrossValidationSummary(
        weight_stds=weight_stds,
        weights_over_time=folds if context.time else None,
        single_models=single_models,
        secondary_scores=compute_secondary_scores(context, blend, single),
        model_scores=model_scores,
        validation_row_count=blend.view.row_count,
        better_model=better_model,
        is_worse_than_single=any(is_significantly_worse(blend, baseline) for baseline in baselines),
    )

"""Statistics of a blend's out-of-fold predictions. A gain is positive when the blend is better, for any metric."""

from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np

from kblend.analysis.score_table import iter_segments
from kblend.analysis.significance import Z_95
from kblend.blenders.method_ensemble import MethodEnsemble
from kblend.blenders.metric_tuning import MetricTuningBlender, unwrap_metric_tuning
from kblend.blenders.single_model import SingleModelBlender
from kblend.loading import get_oof_column
from kblend.metrics.metric import Metric
from kblend.model_selection.cross_validation import CrossValidationResult, cross_validate
from kblend.model_selection.scoring import (
    compute_cv_score,
    compute_fold_gains,
    compute_loss_covariance,
    compute_paired_gain,
)
from kblend.model_selection.view import FitContext
from kblend.pipeline.result import BlendResult
from kblend.utils.codec import INLINE, json_key
from kblend.utils.errors import UsageError
from kblend.utils.options import UserInput

SCORE_TOLERANCE = 1e-12
"""Scores that differ by at most this fraction are equal up to rounding."""


@dataclass(frozen=True)
class Gain:
    """The paired improvement over a baseline on the same rows."""

    gain: float = field(metadata=json_key("gain"))
    standard_error: float = field(metadata=json_key("standard_error"))
    folds_won: int = field(metadata=json_key("folds_won"))
    fold_count: int = field(metadata=json_key("folds"))


def compute_gain(blend: CrossValidationResult, baseline: CrossValidationResult) -> Gain:
    fold_gains = compute_fold_gains(blend.view, blend.metric_input, baseline.metric_input)
    gain, standard_error = compute_paired_gain(blend.view, blend.metric_input, baseline.metric_input)
    return Gain(gain, standard_error, int((fold_gains > 0).sum()), len(fold_gains))


def is_significantly_worse(blend: CrossValidationResult, baseline: CrossValidationResult) -> bool:
    """Return whether the 95% confidence interval of the gain lies entirely below 0."""
    gain, standard_error = compute_paired_gain(blend.view, blend.metric_input, baseline.metric_input)
    return bool(gain < -Z_95 * standard_error - SCORE_TOLERANCE * abs(blend.score))


def compute_score_interval(blend: CrossValidationResult) -> tuple[float, float]:
    """Return the 95% confidence interval of the cross-validated score."""
    margin = Z_95 * float(np.sqrt(compute_loss_covariance(blend.view, [blend.metric_input])[0, 0]))
    return blend.score - margin, blend.score + margin


@dataclass(frozen=True)
class ModelScores:
    metric: str = field(metadata=json_key("metric"))
    scores: dict[str, float] = field(metadata=json_key("scores"))


def compute_validation_scores(context: FitContext, models: Collection[str]) -> ModelScores:
    """Score `models` exactly as `cv_score` is computed: on its rows and folds, and with fitted decisions."""
    scores = {name: cross_validate(context.cv_splits, SingleModelBlender(name)).score for name in sorted(models)}
    return ModelScores(context.metric.name, scores)


@dataclass(frozen=True)
class FoldWeights:
    index: dict[str, int | str] = field(metadata=INLINE)
    """One entry: "fold" with the fold number, or "from" with the start time of the validation period."""
    weights: dict[str, float] = field(metadata=INLINE)

    @property
    def label(self) -> str:
        return str(*self.index.values())


def get_weights_by_fold(result: BlendResult) -> list[FoldWeights]:
    """Return the model weights of each cross-validation fit; an empty list if the blender has no weights."""
    context, out_of_fold, _ = result.get_validation("weights_by_fold()")
    models, times = context.view.models, context.splitter.times
    index_name = "from" if context.time else "fold"
    if index_name in models:
        index_name = f" {index_name}"  # The index and the models share one JSON object.
    rows = []
    for (_, validation), blender in zip(context.cv_splits, out_of_fold.blenders):
        if (weights := blender.get_model_weights()) is None:
            return []
        label: int | str = validation.folds[0]
        if context.time and times is not None:
            row_indices = validation.row_indices
            label = context.time.take(row_indices[[times[row_indices].argmin()]]).text[0].as_py()
        rows.append(FoldWeights({index_name: label}, dict.fromkeys(models, 0.0) | weights))
    return rows


@dataclass(frozen=True)
class MethodScore:
    cv_score: float = field(metadata=json_key("cv_score"))
    gain: float = field(metadata=json_key("gain"))
    """Over the best single model."""
    standard_error: float | None = field(metadata=json_key("standard_error"))


@dataclass(frozen=True)
class MethodSummary:
    method: str = field(metadata=json_key("method"))
    score: MethodScore | None = field(metadata=INLINE)
    """None without cross-validation."""
    weight: float | None = field(metadata=json_key("share"))
    """The weight in the method ensemble; None for the best single model, which is listed for reference."""


def compute_method_scores(result: BlendResult) -> list[MethodSummary]:
    """Cross-validate each candidate of the method ensemble on the blend's folds. The best comes first."""
    weights = result.model.fitted_blender.collect_diagnostics().candidate_weights
    if not weights:
        raise UsageError(
            "methods() requires a blend from `auto`, which combines several methods.", "unsupported_method"
        )
    context, single = result.context, result.single_out_of_fold
    ensemble = unwrap_metric_tuning(result.blender) if result.blender else None
    if not (context and single and isinstance(ensemble, MethodEnsemble)):
        return [MethodSummary(name, None, weights[name]) for name in sorted(weights, key=lambda name: -weights[name])]
    scores = {}
    for candidate in ensemble.candidates:
        blender = candidate.blender
        if isinstance(result.blender, MetricTuningBlender):
            blender = MetricTuningBlender(blender, tune_weights=False, tune_shift_and_scale=False)
        out_of_fold = cross_validate(context.cv_splits, blender)
        gain, standard_error = compute_paired_gain(out_of_fold.view, out_of_fold.metric_input, single.metric_input)
        scores[candidate.name] = MethodScore(out_of_fold.score, gain, standard_error)
    scores["best single"] = MethodScore(single.score, 0.0, None)
    names = sorted(scores, key=lambda name: -scores[name].gain)
    return [MethodSummary(name, scores[name], weights.get(name)) for name in names]


@dataclass(frozen=True)
class SecondaryScore:
    metric: str = field(metadata=json_key("metric"))
    blend_score: float = field(metadata=json_key("blend"))
    single_score: float = field(metadata=json_key("single"))


def compute_secondary_scores(
    context: FitContext, blend: CrossValidationResult, single: CrossValidationResult
) -> list[SecondaryScore]:
    """Score the blend and the best single model under each `--metric` after the first."""

    def compute_score(out_of_fold: CrossValidationResult, metric: Metric) -> float:
        if metric.input_kind == "labels" and out_of_fold.has_decision:
            return compute_cv_score(out_of_fold.view, out_of_fold.metric_input, metric)
        return compute_cv_score(out_of_fold.view, metric.to_metric_input(out_of_fold.predictions), metric)

    return [
        SecondaryScore(metric.name, compute_score(blend, metric), compute_score(single, metric))
        for metric in context.other_metrics
    ]


@dataclass(frozen=True)
class SegmentGain:
    segment: str = field(metadata=json_key("segment"))
    row_count: int = field(metadata=json_key("rows"))
    blend_score: float = field(metadata=json_key("blend"))
    single_score: float = field(metadata=json_key("single"))
    gain: float = field(metadata=json_key("gain"))
    standard_error: float = field(metadata=json_key("standard_error"))
    is_worse: bool = field(metadata=json_key("worse"))


def compute_segment_gains(result: BlendResult, by: UserInput) -> list[SegmentGain]:
    """Compare the blend with the best single model for each value of the column `by`."""
    _, blend, single = result.get_validation("--breakdown")
    segment_gains = []
    for label, indices in iter_segments(blend.view, get_oof_column(result.pool, by, "--breakdown")):
        view = blend.view.select_rows(indices)
        blend_input, single_input = blend.metric_input[:, indices], single.metric_input[:, indices]
        gain, standard_error = compute_paired_gain(view, blend_input, single_input)
        segment_gains.append(
            SegmentGain(
                segment=label,
                row_count=len(indices),
                blend_score=compute_cv_score(view, blend_input),
                single_score=compute_cv_score(view, single_input),
                gain=gain,
                standard_error=standard_error,
                is_worse=bool(gain < 0),
            )
        )
    return segment_gains

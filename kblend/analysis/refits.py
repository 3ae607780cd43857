"""Analyses that refit a blend: its stability across seeds, and its gain over a baseline recipe."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from kblend.analysis.out_of_fold import get_weights_by_fold
from kblend.analysis.significance import Z_95
from kblend.data.options import EvaluationOptions
from kblend.metrics.formulas import compute_pearson
from kblend.model_selection.scoring import compute_cv_score, compute_fold_gains, compute_paired_gain, score_by_fold
from kblend.pipeline.baseline import load_baseline, predict_saved_test_rows, refit_blend
from kblend.pipeline.held_out import HeldOutPredictions, build_held_out
from kblend.pipeline.options import BlendOptions, HasRecipe
from kblend.pipeline.pairing import locate_rows, pair_predictions
from kblend.pipeline.result import BlendResult
from kblend.recipes.schema import Recipe
from kblend.recipes.serialization import read_recipe
from kblend.utils.arrays import Array
from kblend.utils.codec import json_key
from kblend.utils.console import track_progress

EXTRA_SEED_COUNT = 3


@dataclass(frozen=True)
class Stability:
    quantity: str = field(metadata=json_key("quantity"))
    value: float = field(metadata=json_key("value"))
    std_over_folds: float | None = field(metadata=json_key("spread_over_folds"))
    std_over_seeds: float = field(metadata=json_key("spread_over_seeds"))


def compute_stability(result: BlendResult) -> list[Stability]:
    """Return the standard deviations of `cv_score`, the gain and each weight, over folds and over seeds."""
    context, blend, single = result.get_validation("--stability")
    options = result.options
    assert isinstance(options, BlendOptions)
    if not (context.time or options.holdout):
        options = options.replace_explicit(folds=max(len(context.cv_splits), 2))  # Folds from a column ignore the seed.
    runs = [result]
    for seed in track_progress(
        range(options.seed + 1, options.seed + 1 + EXTRA_SEED_COUNT), "Refitting with new seeds"
    ):
        runs.append(refit_blend(context.pool, options.replace_explicit(seed=seed)))

    scores, gains = [], []
    for run in runs:
        _, run_blend, run_single = run.get_validation("--stability")
        scores.append(run_blend.score)
        gains.append(context.metric.sign * (run_single.score - scores[-1]))
    fold_gains = compute_fold_gains(blend.view, blend.metric_input, single.metric_input)
    rows = [
        _build_stability("cv_score", scores[0], score_by_fold(blend.view, blend.metric_input), scores),
        _build_stability("gain", gains[0], fold_gains, gains),
    ]
    folds_by_run = [get_weights_by_fold(run) for run in runs]
    for name, weight in sorted((result.weights or {}).items(), key=lambda item: -abs(item[1])):
        weights_by_run = [[fold.weights.get(name, 0.0) for fold in folds] for folds in folds_by_run]
        if any(map(any, weights_by_run)):
            mean_weights = [float(np.mean(weights)) for weights in weights_by_run]
            rows.append(_build_stability(f"weight of {name}", weight, weights_by_run[0], mean_weights))
    return rows


def _build_stability(
    quantity: str, value: float, fold_values: Sequence[float] | Array, seed_values: Sequence[float]
) -> Stability:
    std_over_folds = float(np.nanstd(fold_values, ddof=1)) if len(fold_values) > 1 else None
    return Stability(quantity, value, std_over_folds, float(np.std(seed_values, ddof=1)))


@dataclass(frozen=True)
class BaselineComparison:
    recipe_path: str = field(metadata=json_key("recipe"))
    new_models: list[str] = field(metadata=json_key("new_models"))
    baseline_cv_score: float = field(metadata=json_key("earlier_cv_score"))
    gain: float = field(metadata=json_key("gain"))
    interval: list[float] = field(metadata=json_key("interval"))
    """The 95% confidence interval of `gain`."""
    folds_won: int = field(metadata=json_key("folds_won"))
    fold_count: int = field(metadata=json_key("folds"))
    is_improvement: bool = field(metadata=json_key("improves"))
    test_correlation: float | None = field(default=None, metadata=json_key("correlation", omit_none=True))
    mean_absolute_change: float | None = field(default=None, metadata=json_key("mean_change", omit_none=True))
    changed_label_fraction: float | None = field(default=None, metadata=json_key("labels_changed", omit_none=True))
    """The last three fields compare the test predictions, if both blends have them."""


def compare_with_baseline(result: BlendResult, source: Path | HasRecipe) -> BaselineComparison:
    """Compare the blend's held-out predictions with those of an output, a recipe file or another blend."""
    context, _, _ = result.get_validation("--against")
    options = result.options
    assert isinstance(options, BlendOptions)
    if context.time and not options.holdout:
        options = options.replace_explicit(folds=len(context.cv_splits))
    if isinstance(source, Path):
        name, recipe, baseline = str(source), read_recipe(source), load_baseline(source, result, options)
    else:
        name, recipe, baseline = "the earlier blend", source.recipe, build_held_out(source.result)
        if recipe.provenance.fold_fingerprint != result.provenance.fold_fingerprint:
            result.notes.log_warning("The two blends have different folds, which the interval does not allow for.")
    sources = {"this blend": build_held_out(result), name: baseline}
    paired = pair_predictions(sources, context.pool, EvaluationOptions())
    blend_input, baseline_input = paired.metric_inputs.values()
    gain, standard_error = compute_paired_gain(paired.view, blend_input, baseline_input)
    fold_gains, margin = compute_fold_gains(paired.view, blend_input, baseline_input), Z_95 * standard_error
    comparison = BaselineComparison(
        recipe_path=name,
        new_models=[name for name in context.pool.models if name not in recipe.provenance.model_statistics],
        baseline_cv_score=compute_cv_score(paired.view, baseline_input),
        gain=gain,
        interval=[gain - margin, gain + margin],
        folds_won=int((fold_gains > 0).sum()),
        fold_count=len(fold_gains),
        is_improvement=bool(gain > margin and gain > 0),
    )
    return _add_test_differences(comparison, result, recipe, baseline)


def _get_baseline_test_predictions(result: BlendResult, recipe: Recipe, baseline: HeldOutPredictions) -> Array | None:
    """Return the baseline's predictions for the test rows of `result`, or None if they are not available."""
    if baseline.test_predictions is None:
        return predict_saved_test_rows(recipe, result.pool)
    assert result.pool.test_rows and baseline.test_rows
    indices = locate_rows(result.pool.test_rows, baseline.test_rows)
    return baseline.test_predictions[:, indices] if indices.min() >= 0 else None


def _add_test_differences(
    comparison: BaselineComparison, result: BlendResult, recipe: Recipe, baseline: HeldOutPredictions
) -> BaselineComparison:
    """Add how the numeric test predictions differ from those of the baseline."""
    predictions = result.test_predictions
    if predictions is None or result.pool.task.has_list_predictions:
        return comparison
    if (baseline_predictions := _get_baseline_test_predictions(result, recipe, baseline)) is None:
        return comparison
    changed_label_fraction = None
    if result.model.decision and recipe.model.decision:
        labels = result.model.decision.predict_codes(predictions)
        changed_label_fraction = float((labels != recipe.model.decision.predict_codes(baseline_predictions)).mean())
    return replace(
        comparison,
        test_correlation=compute_pearson(predictions.ravel(), baseline_predictions.ravel(), None),
        mean_absolute_change=float(np.abs(predictions - baseline_predictions).mean()),
        changed_label_fraction=changed_label_fraction,
    )

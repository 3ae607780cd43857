"""Leave-one-out ablation: how much the cross-validated score worsens without each model and each family."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import NamedTuple

import numpy as np

from kblend.analysis.correlation import CORRELATION_SAMPLE_SIZE, compute_pairwise_matrix
from kblend.analysis.seed_gains import SeedGains, estimate_seed_gains
from kblend.analysis.significance import Z_95
from kblend.blenders.fold_averaging import FoldAveragingBlender
from kblend.blenders.method_ensemble import MethodEnsemble
from kblend.blenders.metric_tuning import MetricTuningBlender, unwrap_metric_tuning
from kblend.loading import NamePatterns
from kblend.model_selection.cross_validation import cross_validate
from kblend.model_selection.protocol import Blender
from kblend.model_selection.scoring import compute_cv_score, compute_paired_gain, get_smooth_metric
from kblend.pipeline.options import FamilyPatterns
from kblend.pipeline.result import BlendResult
from kblend.utils.arrays import Array
from kblend.utils.codec import INLINE, json_key
from kblend.utils.console import Notes, track_progress
from kblend.utils.errors import UsageError, build_choice_error, format_list

MAX_ABLATION_CELLS = 150_000_000
"""The limit on rows * outputs * models * refits. Above it, rows are sampled."""
MIN_SAMPLE_SIZE = 20_000
DUPLICATE_CORRELATION = 0.9999
NEAR_DUPLICATE_CORRELATION = 0.985
"""Different seeds of one model typically correlate between this and `DUPLICATE_CORRELATION`."""
FAMILY_DISTANCE_RATIO = 1 / 3
"""Two models may be in one family if their correlation distance is at most this fraction of the upper quartile."""
MAX_FAMILY_GAIN_FRACTION = 0.1
"""The fraction of the blend's gain that keeping one member of a family may cost."""
LOSS_TOLERANCE = 1e-5
MAX_LISTED_MEMBERS = 3
HELPS = "helps"
HURTS = "hurts"
REDUNDANT = "redundant"


@dataclass(frozen=True)
class Contribution:
    model: str = field(metadata=json_key("model"))
    weight: float | None = field(metadata=json_key("weight"))
    loss_increase: float = field(metadata=json_key("loss"))
    """How much the cross-validated score worsens without the model, in the metric's units."""
    interval_low: float = field(metadata=json_key("low"))
    interval_high: float = field(metadata=json_key("high"))
    """The 95% confidence interval of `loss_increase`."""
    verdict: str = field(metadata=json_key("verdict"))
    family: str | None = field(default=None, metadata=json_key("family", omit_none=True))
    """The name of the model's `FamilyContribution`."""
    family_loss_increase: float | None = field(default=None, metadata=json_key("family_loss", omit_none=True))


@dataclass(frozen=True)
class FamilyContribution:
    family: str = field(metadata=json_key("family"))
    """The name from `--family` or, for a family of near-duplicates, the comma-separated model names."""
    models: tuple[str, ...] = field(metadata=json_key("models"))
    weight: float | None = field(metadata=json_key("weight"))
    loss_increase: float = field(metadata=json_key("loss"))
    """NaN if the family contains every model."""
    interval_low: float = field(metadata=json_key("low"))
    interval_high: float = field(metadata=json_key("high"))
    verdict: str = field(metadata=json_key("verdict"))
    seed_gains: SeedGains | None = field(metadata=INLINE)


class Contributions(NamedTuple):
    models: list[Contribution]
    families: list[FamilyContribution]


class _Ablation(NamedTuple):
    loss_increase: float
    standard_error: float
    verdict: str


def compute_contributions(result: BlendResult, family_patterns: FamilyPatterns = ()) -> Contributions:
    """Cross-validate the blend without each used model and each family. Used models come first, by contribution."""
    context, out_of_fold, _ = result.get_validation("--contributions")
    view, fitted_blender = context.view, result.scored_blender
    assert fitted_blender
    if len(view.models) < 2:
        raise UsageError(f"--contributions requires at least 2 models, but got only {view.models[0]}.", "model_count")
    named_families = resolve_families(family_patterns, view.models)
    blend_models = fitted_blender.get_required_models()
    used_models = blend_models.union(*(fold_blender.get_required_models() for fold_blender in out_of_fold.blenders))
    blender = _select_ablation_blender(result)
    cells_per_row = len(view.task.outputs) * len(view.models) * max(len(used_models), 1)
    view = view.sample_rows(max(MAX_ABLATION_CELLS // cells_per_row, MIN_SAMPLE_SIZE), "The contribution analysis")
    split_count = len(context.cv_splits)
    full = cross_validate(view.get_cv_splits(None)[-split_count:], blender)

    @cache
    def run_ablation(removed_models: tuple[str, ...]) -> _Ablation:
        if used_models.isdisjoint(removed_models):
            return _Ablation(0.0, 0.0, REDUNDANT)
        if len(removed_models) == len(view.models):
            return _Ablation(np.nan, np.nan, "all models")
        reduced_view = view.select_models(set(view.models) - set(removed_models))
        reduced = cross_validate(reduced_view.get_cv_splits(None)[-split_count:], blender)
        loss_increase, standard_error = compute_paired_gain(full.view, full.metric_input, reduced.metric_input)
        verdict, smooth_metric = _classify_effect(loss_increase, standard_error), get_smooth_metric(view)
        # A label metric changes too rarely to show that a model is redundant.
        if verdict == REDUNDANT and smooth_metric is not view.metric and not fitted_blender.has_rank_output():
            smooth_gain = compute_paired_gain(full.view, full.predictions, reduced.predictions, smooth_metric)
            if _classify_effect(*smooth_gain) == HELPS:
                verdict = f"{HELPS} in {smooth_metric.name}"
        return _Ablation(loss_increase, standard_error, verdict)

    sample = result.pool.require_labeled_oof()[0].select_models(view.models).sample_rows(CORRELATION_SAMPLE_SIZE)
    measure = "overlap" if view.task.has_list_predictions else "pearson"
    correlations = np.nan_to_num(compute_pairwise_matrix(sample, measure, Notes()))
    exclusion_reasons = _explain_exclusions(result.model_scores, sample.names, correlations, sorted(blend_models))
    smooth_metric = view.metric if fitted_blender.has_rank_output() else get_smooth_metric(view)

    @cache
    def compute_smooth_loss(models: frozenset[str]) -> float:
        reduced = cross_validate(view.select_models(models).get_cv_splits(None)[-split_count:], blender)
        metric_input = reduced.metric_input if smooth_metric is view.metric else reduced.predictions
        return smooth_metric.sign * compute_cv_score(reduced.view, metric_input, smooth_metric)

    def is_interchangeable(family: tuple[str, ...]) -> bool:
        """Test whether the blend keeps its gain with only the best member of `family`, and with only the worst."""
        all_models, ranked = frozenset(view.models), [name for name in result.model_scores if name in family]
        full_loss = compute_smooth_loss(all_models)
        gain = compute_smooth_loss(frozenset(list(result.model_scores)[:1])) - full_loss
        max_loss = full_loss + MAX_FAMILY_GAIN_FRACTION * max(gain, 0) + LOSS_TOLERANCE * abs(full_loss)
        return used_models.isdisjoint(family) or all(
            compute_smooth_loss(all_models - set(family) | {kept}) <= max_loss for kept in (ranked[0], ranked[-1])
        )

    families = named_families | _find_families(sample.names, correlations, named_families, is_interchangeable)
    family_rows = []
    for family_name, models in track_progress(list(families.items()), "Refitting without each family"):
        loss_increase, standard_error, verdict = run_ablation(models)
        family_rows.append(
            FamilyContribution(
                family=family_name,
                models=models,
                weight=sum(result.weights[name] for name in models) if result.weights else None,
                loss_increase=loss_increase,
                interval_low=loss_increase - Z_95 * standard_error,
                interval_high=loss_increase + Z_95 * standard_error,
                verdict=verdict,
                seed_gains=None if used_models.isdisjoint(models) else estimate_seed_gains(result, models),
            )
        )
    family_by_model = {name: family for family in family_rows for name in family.models}

    contributions = []
    for name in track_progress(view.models, "Refitting without each model"):
        loss_increase, standard_error, verdict = run_ablation((name,))
        if name not in blend_models:
            verdict = exclusion_reasons[name]
        family = family_by_model.get(name)
        if family and verdict == REDUNDANT and family.verdict.startswith(HELPS):
            verdict = f"its family {HELPS}"
            if family.family not in named_families and len(family.models) <= MAX_LISTED_MEMBERS:
                verdict += f": keep one of {family.family}"
        contributions.append(
            Contribution(
                model=name,
                weight=(result.weights or {}).get(name),
                loss_increase=loss_increase,
                interval_low=loss_increase - Z_95 * standard_error,
                interval_high=loss_increase + Z_95 * standard_error,
                verdict=verdict,
                family=family.family if family else None,
                family_loss_increase=family.loss_increase if family else None,
            )
        )
    return Contributions(
        sorted(contributions, key=lambda row: (row.model not in blend_models, -row.loss_increase)),
        sorted(family_rows, key=lambda row: -row.loss_increase),
    )


def resolve_families(family_patterns: FamilyPatterns, models: Sequence[str]) -> dict[str, tuple[str, ...]]:
    """Return each named family's models. Raise `UsageError` if a pattern matches nothing, or families overlap."""
    families: dict[str, tuple[str, ...]] = {}
    for family_name, patterns in family_patterns:
        matcher = NamePatterns(patterns)
        members = tuple(name for name in models if matcher.match(name))
        if matcher.unmatched:
            raise build_choice_error("model for --family", matcher.unmatched[0], models)
        for other_name, other_members in families.items():
            if shared := sorted(set(members) & set(other_members)):
                raise UsageError(
                    f"--family {other_name} and {family_name} both match {format_list(shared)}. Narrow the patterns.",
                    "conflicting_options",
                )
        families[family_name] = members
    return families


def _select_ablation_blender(result: BlendResult) -> Blender:
    """Return the blender to refit. A method ensemble is too slow, so its top fast candidate replaces it."""
    blender = result.blender
    assert blender and result.scored_blender
    ensemble = unwrap_metric_tuning(blender)
    if not isinstance(ensemble, MethodEnsemble):
        return blender
    weights = result.scored_blender.collect_diagnostics().candidate_weights or {}
    best = max(
        (candidate for candidate in ensemble.candidates if not isinstance(candidate.blender, FoldAveragingBlender)),
        key=lambda candidate: weights[candidate.name],
    )
    result.notes.log_info(f"Contributions are measured with {best.name}, the fast method with the highest weight.")
    return replace(blender, base_blender=best.blender) if isinstance(blender, MetricTuningBlender) else best.blender


def _classify_effect(loss_increase: float, standard_error: float) -> str:
    """Return the verdict of a two-sided z-test at the 5% level."""
    if loss_increase > Z_95 * standard_error and loss_increase > 0:
        return HELPS
    return HURTS if loss_increase < -Z_95 * standard_error else REDUNDANT


def _find_families(
    names: Sequence[str],
    correlations: Array,
    named_families: dict[str, tuple[str, ...]],
    is_interchangeable: Callable[[tuple[str, ...]], bool],
) -> dict[str, tuple[str, ...]]:
    """Return the clusters of correlated models outside `named_families`, split until they are interchangeable."""
    distances = 1 - correlations
    upper_quartile = np.quantile(distances[np.triu_indices(len(names), 1)], 0.75)
    unnamed_indices = np.flatnonzero(
        [all(name not in members for members in named_families.values()) for name in names]
    )
    pending = [(unnamed_indices, max(FAMILY_DISTANCE_RATIO * upper_quartile, 1 - DUPLICATE_CORRELATION))]
    families: dict[str, tuple[str, ...]] = {}
    while pending:
        indices, max_distance = pending.pop()
        is_connected = (distances[np.ix_(indices, indices)] <= max_distance) | np.eye(len(indices), dtype=bool)
        while not np.array_equal(squared := is_connected @ is_connected, is_connected):  # Transitive closure.
            is_connected = squared
        for is_member in map(np.array, dict.fromkeys(map(tuple, is_connected))):
            family = tuple(names[index] for index in indices[is_member])
            if len(family) in (1, len(names)):
                continue
            if is_interchangeable(family):
                families[", ".join(family)] = family
            elif max_distance > 1 - DUPLICATE_CORRELATION:
                pending.append((indices[is_member], max_distance / 2))
    return families


def _explain_exclusions(
    scores: dict[str, float], names: Sequence[str], correlations: Array, blend_models: list[str]
) -> dict[str, str]:
    """Return each model's verdict for the case that it is not in `blend_models`. `scores` is sorted best first."""
    best_score = next(iter(scores.values()))
    reasons = {}
    for name, row in zip(names, correlations):
        correlation_by_model = dict(zip(names, row))
        nearest = max(blend_models, key=correlation_by_model.__getitem__, default=None)
        correlation = correlation_by_model[nearest] if nearest else 0.0
        if correlation > NEAR_DUPLICATE_CORRELATION:
            relation = "duplicate" if correlation > DUPLICATE_CORRELATION else "near-duplicate"
            reasons[name] = f"unused: {relation} of {nearest} (r = {correlation:.4f})"
        else:
            reasons[name] = f"unused: too weak (score {scores[name]:.5g}, best {best_score:.5g})"
    return reasons

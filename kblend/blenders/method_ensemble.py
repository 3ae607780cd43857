"""`auto`: several blenders fitted on the same folds, and averaged with weights from their out-of-fold losses."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from kblend.blenders.averaging import MeanBlender
from kblend.blenders.fold_averaging import (
    FoldAveragingBlender,
    get_selection_splits,
    predict_out_of_fold,
    prefit_tree_blenders,
)
from kblend.blenders.hill_climbing import HillClimbingBlender
from kblend.blenders.linear_stacking import LinearStackingBlender, get_default_weight_by
from kblend.blenders.mixture import build_mixture
from kblend.blenders.postprocessing import fit_postprocessing
from kblend.blenders.trees import MAX_FOREST_CELLS, BoostingBlender, ForestBlender
from kblend.data.features import Feature
from kblend.model_selection.cross_validation import CvSplits, get_validation_view
from kblend.model_selection.diagnostics import FitDiagnostics
from kblend.model_selection.protocol import Blender, FittedBlender
from kblend.model_selection.scoring import compute_cv_score, compute_loss_covariance, get_smooth_metric
from kblend.model_selection.view import View
from kblend.utils.arrays import Array

MIN_WEIGHT = 0.02
"""A candidate with a smaller weight does not change the score, and would cost a full fit."""
KERNEL_BANDWIDTH = 2.0
"""In standard errors. These understate the variance of a loss difference, because the fits vary too."""
MAX_SCALED_Z_SCORE = 30
"""Keeps the Gaussian kernel from underflowing to 0."""
HIGH_CARDINALITY = 100
TIME_PERIOD_COUNT = 12
"""Errors that are close in time are correlated, so standard errors are clustered by this many periods."""
TIME_ORDERED_PRIORS = {"mean": 0.3, "climb": 2.0}
DEFAULT_TIME_ORDERED_PRIOR = 0.04
"""Intercepts and unconstrained weights fit a bias that changes under drift, so the stacks get a small prior.

The climb's convex weights fit no bias, and unlike the mean they exclude a weak model.
"""


@dataclass(frozen=True)
class Candidate:
    name: str
    blender: Blender
    prior: float = 1.0
    """Its relative weight when the out-of-fold losses do not distinguish the candidates."""
    max_weight: float = 1.0
    """A limit for flexible blenders, which can exploit leakage through the base models' folds."""


def build_default_candidates(view: View, raw_features: tuple[Feature, ...] = ()) -> list[Candidate]:
    """Return the candidates of `auto`, fastest and most robust first, which is their priority under a time limit."""
    linear = LinearStackingBlender(weight_by=get_default_weight_by(view))
    candidates = [
        Candidate("climb", HillClimbingBlender(search_metric=False)),
        Candidate("mean", MeanBlender(), prior=0.3),
        Candidate("stack", linear, prior=0.5),
        Candidate("stack nonneg", LinearStackingBlender("nonneg"), prior=1.5),
        Candidate("stack gbm", FoldAveragingBlender(BoostingBlender(linear, raw_features)), prior=4.0),
    ]
    if view.row_count * len(view.task.outputs) <= MAX_FOREST_CELLS:
        forest = ForestBlender(linear, raw_features)
        candidates.append(Candidate("stack forest", FoldAveragingBlender(forest), prior=1.5, max_weight=0.35))
    elif any(len(feature.labels or ()) > HIGH_CARDINALITY for feature in raw_features):
        boosting = BoostingBlender(linear, raw_features, ignore_rare_categories=True)
        candidates.append(Candidate("stack gbm, coarse", FoldAveragingBlender(boosting), prior=4.0))
    if view.context.splitter.times is None:
        return candidates
    return [
        replace(candidate, prior=TIME_ORDERED_PRIORS.get(candidate.name, DEFAULT_TIME_ORDERED_PRIOR))
        for candidate in candidates
    ]


@dataclass(frozen=True)
class MethodEnsemble:
    """A postprocessed mixture of `candidates`; the first candidate alone if there are no CV splits."""

    candidates: tuple[Candidate, ...]

    def fit(self, view: View) -> FittedBlender:
        cv_splits = get_selection_splits(view)
        if not cv_splits:
            return self._fit_mixture(view, np.eye(len(self.candidates))[0])
        blenders = [candidate.blender for candidate in self.candidates]
        prefit_tree_blenders(cv_splits, blenders)
        out_of_fold = [predict_out_of_fold(cv_splits, blender) for blender in blenders]
        weights = compute_candidate_weights(self.candidates, compute_pairwise_z_scores(cv_splits, out_of_fold))
        mixture = self._fit_mixture(view, weights)
        mixture_out_of_fold = sum(
            (weight * predictions for weight, predictions in zip(weights, out_of_fold) if weight), np.zeros(1)
        )
        return fit_postprocessing(mixture, view, get_validation_view(cv_splits), mixture_out_of_fold)

    def _fit_mixture(self, view: View, weights: Array) -> FittedBlender:
        """Fit the candidates that have non-zero `weights`, and return their mixture."""
        weighted = list(zip(weights, self.candidates))
        components = [(weight, view.fit(candidate.blender)) for weight, candidate in weighted if weight]
        candidate_weights = {candidate.name: float(weight) for weight, candidate in weighted}
        return build_mixture(components, FitDiagnostics(candidate_weights=candidate_weights, steps=[]))

    def prefit_splits(self, cv_splits: CvSplits) -> None:
        for candidate in self.candidates:
            if isinstance(candidate.blender, FoldAveragingBlender):
                candidate.blender.prefit_splits(cv_splits)


def compute_pairwise_z_scores(cv_splits: CvSplits, out_of_fold: list[Array]) -> Array:
    """Return a matrix whose entry `[i, j]` is the loss of `out_of_fold[i]` minus that of `j`, in standard errors.

    The row of a prediction whose loss is not finite is infinite.
    """
    view = get_validation_view(cv_splits)
    # Log loss separates similar blends better than a ranking metric does, even as a predictor of that metric.
    replaced_kinds = ("labels", "top", "order") if view.task.is_classification else ("labels",)
    metric = get_smooth_metric(view, replaced_input_kinds=replaced_kinds)
    losses = np.array([metric.sign * compute_cv_score(view, predictions, metric) for predictions in out_of_fold])
    z_scores = np.zeros((len(losses), len(losses)))
    z_scores[~np.isfinite(losses)] = np.inf
    valid_indices = np.flatnonzero(np.isfinite(losses))
    if len(valid_indices) > 1:
        valid_losses, valid_predictions = losses[valid_indices], [out_of_fold[index] for index in valid_indices]
        covariance = compute_loss_covariance(view, valid_predictions, metric, cluster_ids=_assign_time_periods(view))
        variances = np.diagonal(covariance)[:, None] + np.diagonal(covariance) - 2 * covariance
        min_variance = (1e-9 * np.abs(valid_losses).max()) ** 2 + 1e-300
        standard_errors = np.sqrt(np.maximum(variances, min_variance))
        z_scores[np.ix_(valid_indices, valid_indices)] = (valid_losses[:, None] - valid_losses) / standard_errors
    return z_scores


def _assign_time_periods(view: View) -> Array | None:
    """Return each row's index among `TIME_PERIOD_COUNT` periods of equal row count; None without times."""
    times = view.context.splitter.times
    if times is None:
        return None
    time_ranks = np.argsort(np.argsort(times[view.row_indices], kind="stable"))
    return time_ranks * TIME_PERIOD_COUNT // view.row_count


def compute_candidate_weights(candidates: Sequence[Candidate], z_scores: Array) -> Array:
    """Return normalized weights: each `prior` times a Gaussian kernel of the candidate's largest z-score.

    `z_scores[i, j]` is the loss of candidate `i` minus that of candidate `j`, in standard errors.
    """
    scaled_z_scores = np.minimum(z_scores.max(axis=1) / KERNEL_BANDWIDTH, MAX_SCALED_Z_SCORE)
    weights = np.array([candidate.prior for candidate in candidates]) * np.exp(-(scaled_z_scores**2) / 2)
    for index, candidate in enumerate(candidates):
        if candidate.max_weight < 1 and len(candidates) > 1:
            other_weight = np.delete(weights, index).sum()
            weights[index] = min(weights[index], other_weight * candidate.max_weight / (1 - candidate.max_weight))
    weights[weights < MIN_WEIGHT * weights.sum()] = 0
    return weights / weights.sum()

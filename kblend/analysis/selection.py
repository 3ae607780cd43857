"""Choosing the final submissions from held-out predictions and public leaderboard scores."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import combinations

import numpy as np

from kblend.analysis.private_scores import (
    CV_VARIANCE_FACTOR,
    LossEvidence,
    compute_win_probabilities,
    draw_private_losses,
    extend_row_covariance,
    find_best_subset,
)
from kblend.analysis.significance import Z_95
from kblend.model_selection.scoring import compute_cv_score, compute_difference_standard_error, compute_loss_covariance
from kblend.model_selection.view import View
from kblend.utils.arrays import Array
from kblend.utils.codec import UNSAVED, json_key
from kblend.utils.errors import DataError, format_list

LEAD_QUANTILE_LEVELS = (0.025, 0.25, 0.5, 0.75, 0.975)


@dataclass(frozen=True, eq=False)
class Submission:
    """A candidate. It needs `metric_input`, `public_score` or both."""

    name: str
    metric_input: Array | None
    public_score: float | None
    has_unvalidated_mix: bool = False


@dataclass(frozen=True, kw_only=True)
class CandidateResult:
    name: str = field(metadata=json_key("name"))
    cv_score: float | None = field(default=None, metadata=json_key("cv_score"))
    """None for a candidate without OOF predictions."""
    public_score: float | None = field(metadata=json_key("public_score"))
    expected_score: float | None = field(default=None, metadata=json_key("expected_score"))
    """The expected private score, on the scale of `cv_score`."""
    win_probability: float | None = field(default=None, metadata=json_key("win_probability"))
    public_noise: float | None = field(default=None, metadata=json_key("public_noise"))
    """The 95% margin of error of its public score minus that of the first selected candidate."""
    is_selected: bool = field(metadata=json_key("selected"))
    has_unvalidated_mix: bool = field(metadata=json_key("unvalidated_mix"))
    lead_quantiles: tuple[float, ...] = field(default=(), metadata=UNSAVED)
    """Of its private gain over the best other candidate, at `LEAD_QUANTILE_LEVELS`."""


@dataclass(frozen=True, kw_only=True)
class SelectionResult:
    """If no candidate has OOF predictions, they are ranked by public score, and the other estimates are None."""

    selected: list[str] = field(metadata=json_key("selected"))
    candidates: list[CandidateResult] = field(metadata=json_key("candidates"))
    """Best first."""
    metric: str = field(metadata=json_key("metric"))
    win_probability: float | None = field(default=None, metadata=json_key("win_probability"))
    """The probability that the best candidate is among `selected`."""
    expected_regret: float | None = field(default=None, metadata=json_key("expected_regret"))
    """The expected private loss of the best selected candidate minus that of the best candidate."""
    rows: int | None = field(default=None, metadata=json_key("rows"))
    public_rows: int | None = field(default=None, metadata=json_key("public_rows"))
    private_rows: int | None = field(default=None, metadata=json_key("private_rows"))


def select_submissions(
    view: View, submissions: Sequence[Submission], count: int, test_row_count: int, public_fraction: float, seed: int
) -> SelectionResult:
    """Select the `count` submissions whose best has the best expected private score. There must be at least two."""
    sign = view.metric.sign
    evidence = _collect_evidence(view, submissions, test_row_count, public_fraction)
    draws = draw_private_losses(evidence, seed)
    selected_indices, probabilities = find_best_subset(draws, count), compute_win_probabilities(draws)
    public_covariance = extend_row_covariance(evidence) / evidence.public_row_count
    lowest, second_lowest = np.partition(draws, 1, axis=0)[:2]

    def describe_candidate(index: int) -> CandidateResult:
        submission, losses = submissions[index], draws[index]
        leads = np.where(losses == lowest, second_lowest, lowest) - losses
        return CandidateResult(
            name=submission.name,
            cv_score=None if submission.metric_input is None else float(sign * evidence.cv_losses[index]),
            public_score=submission.public_score,
            expected_score=float(sign * losses.mean()),
            win_probability=float(probabilities[index]),
            public_noise=Z_95 * compute_difference_standard_error(public_covariance, index, selected_indices[0]),
            is_selected=index in selected_indices,
            has_unvalidated_mix=submission.has_unvalidated_mix,
            lead_quantiles=tuple(np.quantile(leads, LEAD_QUANTILE_LEVELS).tolist()),
        )

    return SelectionResult(
        selected=[submissions[index].name for index in selected_indices],
        candidates=list(map(describe_candidate, np.argsort(draws.mean(axis=1), kind="stable").tolist())),
        metric=view.metric.name,
        win_probability=float(probabilities[selected_indices].sum()),
        expected_regret=float((draws[selected_indices].min(axis=0) - lowest).mean()),
        rows=view.row_count,
        public_rows=round(evidence.public_row_count),
        private_rows=round(evidence.private_row_count),
    )


def rank_by_public_score(submissions: Sequence[Submission], count: int, metric: str, sign: int) -> SelectionResult:
    """Select among submissions that all lack OOF predictions. `sign` converts a score to a loss."""
    ranked = sorted(submissions, key=lambda submission: sign * (submission.public_score or 0))
    candidates = [
        CandidateResult(
            name=submission.name,
            public_score=submission.public_score,
            is_selected=rank < count,
            has_unvalidated_mix=submission.has_unvalidated_mix,
        )
        for rank, submission in enumerate(ranked)
    ]
    return SelectionResult(selected=[row.name for row in candidates[:count]], candidates=candidates, metric=metric)


def compute_agreement_margin(view: View, metric_inputs: list[Array], public_row_count: float) -> float:
    """Return the typical 95% margin of error of one output's public score minus its CV score, given the mean of that.

    A difference between two outputs has twice the variance of one output's deviation.
    """
    variance_factor = CV_VARIANCE_FACTOR + view.row_count / public_row_count
    covariance = compute_loss_covariance(view, metric_inputs) * variance_factor / 2
    pairs = combinations(range(len(metric_inputs)), 2)
    return Z_95 * float(np.median([compute_difference_standard_error(covariance, *pair) for pair in pairs]))


def _collect_evidence(
    view: View, submissions: Sequence[Submission], test_row_count: int, public_fraction: float
) -> LossEvidence:
    metric_inputs = {row.name: row.metric_input for row in submissions if row.metric_input is not None}
    cv_scores = {name: compute_cv_score(view, metric_input) for name, metric_input in metric_inputs.items()}
    if undefined_names := [name for name, score in cv_scores.items() if not math.isfinite(score)]:
        raise DataError(
            f"{view.metric.name} is undefined for {format_list(undefined_names)}. Name the other candidates.",
            "undefined_score",
        )
    public_scores = [row.public_score for row in submissions if row.public_score is not None]
    decimal_counts = [len(np.format_float_positional(score).partition(".")[2]) for score in public_scores]
    return LossEvidence(
        cv_losses=view.metric.sign * np.array([cv_scores.get(row.name) for row in submissions], float),
        public_losses=view.metric.sign * np.array([row.public_score for row in submissions], float),
        row_covariance=compute_loss_covariance(view, list(metric_inputs.values())) * view.row_count,
        cv_row_count=view.row_count,
        public_row_count=public_fraction * test_row_count,
        private_row_count=(1 - public_fraction) * test_row_count,
        public_resolution=10.0 ** -max(decimal_counts, default=0),
    )

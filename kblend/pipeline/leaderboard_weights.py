"""`avg --lb`: weights estimated from leaderboard scores, without labels."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from kblend.data.dataset import Dataset
from kblend.data.predictions import Predictions, split_into_blocks
from kblend.data.task import Task
from kblend.loading import read_leaderboard_scores
from kblend.metrics import get_base_name
from kblend.metrics.registry import is_greater_better
from kblend.model_selection.spaces import Space
from kblend.pipeline.options import AvgOptions
from kblend.solvers.active_set import minimize_sparse_quadratic
from kblend.solvers.objective import Quadratic
from kblend.utils.arrays import Array
from kblend.utils.console import Notes
from kblend.utils.errors import DataError, UsageError, format_list

ROOT_SQUARED_ERROR_METRICS = ("rmse", "rmsle", "mcrmse")
SQUARED_ERROR_METRICS = ("mse", "brier")
PUBLIC_ROW_FRACTION = 0.2
"""The assumed fraction of the test rows on the public leaderboard. Most competitions use 10% to 50%."""
PRIOR_WEIGHT_STD = 0.2
"""The assumed standard deviation of an optimal weight around its prior weight."""
MAX_PRIOR_MODEL_COUNT = 4
HALVING_LOSS_FRACTION = 0.02
"""A prior weight halves each time the loss rises by this fraction of the best loss."""
MIN_RELATIVE_VOTER_WEIGHT = 0.25
"""Three files vote only if the third has more than this fraction of the best one's prior weight."""
DOMINANT_WEIGHT = 0.95
MAX_PUBLIC_DISTANCE_RATIO = 1.5
"""How much the distance between two files on the public rows may differ from that on all rows."""
TINY = 1e-300


@dataclass(frozen=True)
class LeaderboardBlend:
    """Weights by model name. `scores` are best first; `expected_score` is known only for squared errors."""

    metric: str
    scores: dict[str, float]
    weights: dict[str, float]
    expected_score: float | None = None


def fit_leaderboard_weights(pool: Dataset, options: AvgOptions, notes: Notes) -> LeaderboardBlend:
    """Solve for the weights if the metric is a squared error; otherwise weight the best files by their scores."""
    base_name = get_base_name(options.metric[0])
    if not (base_name or options.direction):
        raise UsageError(
            "The direction of a custom metric cannot be inferred without labels. Pass --direction max or"
            " --direction min.",
            "direction",
        )
    greater_is_better = is_greater_better(base_name) if base_name else options.direction == "max"
    sign = -1 if greater_is_better else 1
    scores = dict(sorted(_read_scores(pool, options, notes).items(), key=lambda item: (sign * item[1], item[0])))
    weights = _compute_prior_weights(sign * np.array(list(scores.values())))
    metric_name = base_name or str(options.explicit["metric"])

    if base_name and options.method == "mean" and _is_solvable(base_name, pool.task):
        weights, expected_score = _solve_weights(pool, scores, base_name, weights)
        return LeaderboardBlend(metric_name, scores, dict(zip(scores, weights.tolist())), expected_score)

    if options.method == "vote":
        weights = _compute_vote_weights(weights)
    if weights.max() > DOMINANT_WEIGHT * weights.sum():
        notes.log_warning(
            f"The other files score too poorly to contribute, so the result is {next(iter(scores))}, or nearly so."
        )
    notes.log_info(
        f"Optimal weights cannot be computed from {metric_name} scores, so the best files are weighted by their"
        " difference from the best score."
    )
    return LeaderboardBlend(metric_name, scores, dict(zip(scores, weights.tolist())))


def _read_scores(pool: Dataset, options: AvgOptions, notes: Notes) -> dict[str, float]:
    paths = {name: pool.origins["sub"][name].files[0] for name in pool.models}
    scores = {name: entry.score for name, entry in read_leaderboard_scores(options.lb, paths, notes).items()}
    if len(scores) < min(2, len(paths)):
        raise DataError(
            f"--lb has scores for {len(scores)} of {format_list(paths.values())}. List the scores under these file"
            " names.",
            "leaderboard_scores",
        )
    if unscored := [name for name in paths if name not in scores]:
        notes.log_warning(f"Excluded, having no leaderboard score: {format_list(unscored)}.")
    return scores


def _is_solvable(metric_name: str, task: Task) -> bool:
    """Return whether a score determines the MSE. A mean of several outputs' roots does not."""
    is_single_root = metric_name in ROOT_SQUARED_ERROR_METRICS and len(task.outputs) == 1
    return task.has_numeric_predictions and (is_single_root or metric_name in SQUARED_ERROR_METRICS)


def _compute_prior_weights(losses: Array) -> Array:
    """Return normalized weights that decay exponentially with the difference from the best loss.

    `losses` are ascending. A score where greater is better is negated; between 0 and 1, its loss is 1 minus the score.
    """
    best_loss = 1 + losses[0] if -1 < losses[0] < 0 else abs(losses[0])
    weights = 0.5 ** ((losses - losses[0]) / max(HALVING_LOSS_FRACTION * best_loss, TINY))
    weights[MAX_PRIOR_MODEL_COUNT:] = 0
    return weights / weights.sum()


def _compute_vote_weights(prior_weights: Array) -> Array:
    """Give one vote each to the best three files, or only to the best: it takes two to outvote it."""
    has_three_voters = len(prior_weights) > 2 and prior_weights[2] > MIN_RELATIVE_VOTER_WEIGHT * prior_weights[0]
    weights = np.zeros(len(prior_weights))
    weights[: 3 if has_three_voters else 1] = 1
    return weights


def _solve_weights(
    pool: Dataset, scores: Mapping[str, float], metric_name: str, prior_weights: Array
) -> tuple[Array, float]:
    """Return the convex weights that minimize the estimated MSE, and the blend's expected score.

    By the ambiguity decomposition, weights `w` that sum to 1 give `MSE(w) = w @ (mse - diag(G)) + w @ G @ w`, where
    `mse` holds the files' own errors and `G` is the Gram matrix of their deviations from any common reference.
    """
    assert pool.test
    names, is_root = tuple(scores), metric_name in ROOT_SQUARED_ERROR_METRICS
    gram = _compute_gram_matrix(pool.test, pool.task, names, metric_name, prior_weights)
    score_values = np.array(list(scores.values()))
    mse = score_values**2 if is_root else score_values
    decimal_count = max(len(np.format_float_positional(score).partition(".")[2]) for score in score_values)
    score_resolution = 10.0**-decimal_count
    _validate_triangle_inequality(names, np.sqrt(np.abs(mse)), gram, metric_name, score_resolution)

    # This is least squares on the public rows with rounded inputs, so a ridge penalty shrinks towards the prior.
    sampling_variance = mse[0] / (PUBLIC_ROW_FRACTION * pool.test.row_count)
    mse_resolution = score_resolution * (2 * score_values[0] if is_root else 1)
    rounding_variance = mse_resolution**2 / 48  # Half of a uniform rounding error: resolution**2 / 12 / 4.
    gram_scale = max(float(np.median(np.diagonal(gram))), 1e-12 * mse[0], TINY)
    penalty = (sampling_variance + rounding_variance / gram_scale) / PRIOR_WEIGHT_STD**2 + 1e-9 * gram_scale
    penalized_gram = gram + penalty * np.eye(len(names))
    gradient = mse - np.diagonal(gram)
    objective = Quadratic(0, gradient, 2 * penalized_gram)
    weights = minimize_sparse_quadratic(objective, prior_weights, prior_weights, len(names), unit_sum=True)

    # Mallows' Cp corrects for the optimism of fitting the weights to the public rows.
    active = np.ix_(weights > 0, weights > 0)
    degrees_of_freedom = np.trace(np.linalg.solve(penalized_gram[active], gram[active])) if weights.max() < 1 else 0.0
    optimism = 2 * sampling_variance * max(degrees_of_freedom - 1, 0)
    expected_mse = max(float(gradient @ weights + weights @ gram @ weights + optimism), 0.0)
    return weights, expected_mse**0.5 if is_root else expected_mse


def _compute_gram_matrix(
    split: Predictions, task: Task, names: tuple[str, ...], metric_name: str, prior_weights: Array
) -> Array:
    """Return the mean products of the models' deviations from the prior blend, on the metric's scale."""
    space = Space("log1p" if metric_name == "rmsle" else "raw")
    output_count = task.independent_output_count if metric_name == "brier" else split.output_count
    gram = np.zeros((len(names), len(names)))
    for block in split_into_blocks(split, {}):
        values = space.transform_models(block, names).reshape(len(names), -1)
        deviations = values - prior_weights @ values
        gram += deviations @ deviations.T / split.row_count / output_count
    return gram


def _validate_triangle_inequality(
    names: tuple[str, ...], rmse: Array, gram: Array, metric_name: str, score_resolution: float
) -> None:
    """Raise `DataError` unless `|rmse[i] - rmse[j]| <= distance[i, j] <= rmse[i] + rmse[j]`, within a tolerance."""
    distances = np.sqrt(np.maximum(np.diagonal(gram)[:, None] + np.diagonal(gram) - 2 * gram, 0))
    tolerance = score_resolution if metric_name in ROOT_SQUARED_ERROR_METRICS else score_resolution**0.5
    is_too_close = np.abs(rmse[:, None] - rmse) > MAX_PUBLIC_DISTANCE_RATIO * distances + tolerance
    is_too_distant = distances > MAX_PUBLIC_DISTANCE_RATIO * (rmse[:, None] + rmse) + tolerance
    violations = np.argwhere(is_too_close | is_too_distant)
    if len(violations):
        first, second = violations[0]
        unit = "RMSLE" if metric_name == "rmsle" else "RMSE"
        raise DataError(
            f"{names[first]} and {names[second]} differ by {distances[first, second]:.4g} in {unit}, so their scores"
            f" cannot both be their {metric_name}. Check --metric, and that these are the submitted files.",
            "leaderboard_scores",
        )

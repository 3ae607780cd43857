"""The joint distribution of several submissions' private leaderboard losses, and the best subset under it.

A loss is a score that is negated if greater is better. Losses on any set of rows are treated as jointly normal, which
is the limit of the paired bootstrap, with a covariance that is inversely proportional to the number of rows.
"""

from dataclasses import dataclass

import numpy as np

from kblend.utils.arrays import Array

CV_VARIANCE_FACTOR = 1.5
"""The variance of a CV loss as a multiple of its sampling variance: the test predictions come from other fits."""
MIN_RESIDUAL_WEIGHT = 0.2
"""The lower bound of the James-Stein factor."""
RELATIVE_RANK_TOLERANCE = 1e-8
ASSUMED_LOSS_CORRELATION = 0.9
"""The correlation between the sampling errors of a submission without OOF predictions and of the best one with them."""
DRAW_COUNT = 20_000
SEARCH_START_COUNT = 10


@dataclass(frozen=True)
class LossEvidence:
    """What is known about each candidate's loss. An unknown loss is NaN.

    If a candidate has only a public loss, another one must have both losses.
    """

    cv_losses: Array
    public_losses: Array
    row_covariance: Array
    """The covariance of the known CV losses, multiplied by `cv_row_count`."""
    cv_row_count: int
    public_row_count: float
    private_row_count: float
    public_resolution: float = 0.0
    """The unit in the last decimal place of the public scores."""


def extend_row_covariance(evidence: LossEvidence) -> Array:
    """Return `row_covariance` for all candidates. One without a CV loss is the best one plus independent noise."""
    has_cv = ~np.isnan(evidence.cv_losses)
    best_index = int(evidence.cv_losses[has_cv].argmin())
    source_indices = np.where(has_cv, np.cumsum(has_cv) - 1, best_index)
    noise_variance = 2 * (1 - ASSUMED_LOSS_CORRELATION) * evidence.row_covariance[best_index, best_index]
    return evidence.row_covariance[np.ix_(source_indices, source_indices)] + np.diag(noise_variance * ~has_cv)


def combine_cv_and_public_losses(evidence: LossEvidence) -> tuple[Array, Array]:
    """Return the mean and the covariance of the true losses, on the scale of the CV losses.

    The model is `cv = true + cv_error` and `public = true + offset + public_error`, with flat priors on `true` and on
    the shared `offset`. The errors are conditioned on how `public - cv` differs between the candidates.
    """
    cv_losses, public_losses = evidence.cv_losses, evidence.public_losses
    candidate_count, row_covariance = len(cv_losses), extend_row_covariance(evidence)
    identity, zeros = np.eye(candidate_count), np.zeros_like(row_covariance)
    cv_covariance = CV_VARIANCE_FACTOR * row_covariance / evidence.cv_row_count
    public_covariance = row_covariance / evidence.public_row_count + identity * evidence.public_resolution**2 / 12

    # The errors are one vector, `[cv_error, public_error]`, and `true = mean - error_map @ errors`.
    error_covariance = np.block([[cv_covariance, zeros], [zeros, public_covariance]])
    mean, error_map = cv_losses.copy(), np.hstack([identity, zeros])
    offsets, offset_map = public_losses - cv_losses, np.hstack([-identity, identity])
    if (paired_indices := np.flatnonzero(~np.isnan(offsets))).size:
        reference, others = paired_indices[0], paired_indices[1:]
        is_public_only = np.isnan(cv_losses)
        mean[is_public_only] = public_losses[is_public_only] - offsets[reference]
        error_map[is_public_only] = np.hstack([zeros, identity])[is_public_only] - offset_map[reference]

        contrast_map = offset_map[others] - offset_map[reference]
        cross_covariance = error_covariance @ contrast_map.T
        kalman_gain = cross_covariance @ _invert_covariance(contrast_map @ cross_covariance)
        mean -= error_map @ kalman_gain @ (offsets[others] - offsets[reference])
        error_covariance -= kalman_gain @ cross_covariance.T
    return mean, error_map @ error_covariance @ error_map.T


def shrink_towards_distances(mean: Array, covariance: Array, squared_distances: Array) -> tuple[Array, Array]:
    """Apply James-Stein shrinkage to estimated losses, towards their regression on `squared_distances`.

    Near an optimum, a loss grows with the squared distance from it. Without this prior, a candidate that is unlike the
    good ones would be an attractive hedge only because its loss is uncertain.
    """
    centering = np.eye(len(mean)) - 1 / len(mean)
    contrast_covariance, distances = centering @ covariance @ centering, centering @ squared_distances
    precision = _invert_covariance(contrast_covariance)
    projection, information = contrast_covariance @ precision, distances @ precision @ distances
    shrinkage_degrees = round(np.trace(projection)) - 3  # One for the slope, and two by James and Stein.
    if shrinkage_degrees <= 0 or information <= 0:
        return mean, covariance
    slope = max(distances @ precision @ mean / information, 0)
    residuals = projection @ (mean - slope * distances)
    chi_square = max(residuals @ precision @ residuals, shrinkage_degrees)
    shrinkage = min(shrinkage_degrees / chi_square, 1 - MIN_RESIDUAL_WEIGHT)
    slope_covariance = np.outer(distances, distances) / information
    return mean - shrinkage * residuals, (1 - shrinkage) * covariance + shrinkage * slope_covariance


def draw_private_losses(evidence: LossEvidence, seed: int) -> Array:
    """Return `(candidates, DRAW_COUNT)` private losses."""
    row_covariance = extend_row_covariance(evidence)
    private_covariance = row_covariance / evidence.private_row_count
    mean, covariance = combine_cv_and_public_losses(evidence)
    # The optimum is taken to be the mixture of the candidates, by their probabilities of winning.
    contrasts = np.eye(len(mean)) - compute_win_probabilities(_draw_normal(mean, covariance + private_covariance, seed))
    mean, covariance = shrink_towards_distances(mean, covariance, np.diag(contrasts @ row_covariance @ contrasts.T))
    return _draw_normal(mean, covariance + private_covariance, seed)


def _invert_covariance(covariance: Array) -> Array:
    """Return the pseudo-inverse: duplicate candidates make a covariance singular."""
    return np.linalg.pinv(covariance, RELATIVE_RANK_TOLERANCE, hermitian=True)


def _draw_normal(mean: Array, covariance: Array, seed: int) -> Array:
    """Return `(variables, DRAW_COUNT)` draws. They are antithetic, so their mean is exact."""
    eigenvalues, eigenvectors = np.linalg.eigh(covariance)
    square_root = eigenvectors * np.sqrt(np.maximum(eigenvalues, 0)) @ eigenvectors.T
    deviations = square_root @ np.random.default_rng(seed).standard_normal((len(mean), DRAW_COUNT // 2))
    return mean[:, None] + np.hstack([deviations, -deviations])


def compute_win_probabilities(draws: Array) -> Array:
    """Return the fraction of `draws` in which each candidate has the lowest loss. A tie is divided equally."""
    is_best = draws == draws.min(axis=0)
    return (is_best / is_best.sum(axis=0)).mean(axis=1)


def find_best_subset(draws: Array, count: int) -> list[int]:
    """Return the indices of `count` candidates whose minimum loss has the lowest mean, best candidate first.

    The search adds candidates greedily and then exchanges them, starting from each of the best few.
    """
    order = np.argsort(draws.mean(axis=1), kind="stable")
    sorted_draws = draws[order]  # A tie then goes to the candidate with the lower mean.

    def find_best_addition(subset: list[int]) -> int:
        expected_losses = np.minimum(sorted_draws, sorted_draws[subset].min(axis=0, initial=np.inf)).mean(axis=1)
        expected_losses[subset] = np.inf
        return int(expected_losses.argmin())

    def search_from(start: int) -> list[int]:
        subset, visited_subsets = [start], []
        while len(subset) < min(count, len(draws)):
            subset.append(find_best_addition(subset))
        while sorted(subset) not in visited_subsets:
            visited_subsets.append(sorted(subset))
            for _ in range(len(subset)):
                subset = [*subset[1:], find_best_addition(subset[1:])]
        return sorted(subset)

    subsets = map(search_from, range(min(SEARCH_START_COUNT, len(draws))))
    return order[min(subsets, key=lambda subset: sorted_draws[subset].min(axis=0).mean())].tolist()

from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from scipy.stats import norm

from kblend.analysis.private_scores import (
    CV_VARIANCE_FACTOR,
    LossEvidence,
    combine_cv_and_public_losses,
    compute_win_probabilities,
    draw_private_losses,
    find_best_subset,
    shrink_towards_distances,
)

EVIDENCE = LossEvidence(
    cv_losses=np.array([1.0, 1.02]),
    public_losses=np.full(2, np.nan),
    row_covariance=np.array([[1.0, 0.8], [0.8, 1.0]]),
    cv_row_count=1500,
    public_row_count=250,
    private_row_count=1000,
)


def test_win_probability_of_two_candidates_is_the_normal_integral():
    standard_error = np.sqrt(0.4 * (CV_VARIANCE_FACTOR / 1500 + 1 / 1000))
    probabilities = compute_win_probabilities(draw_private_losses(EVIDENCE, seed=0))
    assert probabilities[0] == pytest.approx(norm.cdf(0.02 / standard_error), abs=0.01)


@pytest.mark.parametrize("offset", [0, 5])
def test_public_differences_are_weighted_by_their_rows_whatever_their_offset(offset):
    mean, _ = combine_cv_and_public_losses(replace(EVIDENCE, public_losses=np.array([1.1, 1.0]) + offset))
    assert mean[1] - mean[0] == pytest.approx(np.average([0.02, -0.1], weights=[1500 / CV_VARIANCE_FACTOR, 250]))


def test_candidate_without_cv_loss_differs_by_its_public_difference():
    evidence = replace(
        EVIDENCE, cv_losses=np.array([1.0, np.nan]), public_losses=np.array([3.0, 2.9]), row_covariance=np.eye(1)
    )
    assert combine_cv_and_public_losses(evidence)[0] == pytest.approx([1.0, 0.9])


def test_identical_candidates_share_their_probability():
    evidence = replace(EVIDENCE, cv_losses=np.ones(2), public_losses=np.ones(2), row_covariance=np.ones((2, 2)))
    assert compute_win_probabilities(draw_private_losses(evidence, seed=0)) == pytest.approx([0.5, 0.5], abs=0.02)


def test_shrinkage_reduces_the_error_and_vanishes_for_clear_differences():
    random, distances = np.random.default_rng(0), np.arange(12.0)
    estimates = distances + random.normal(size=(200, 12))
    shrunk = np.array([shrink_towards_distances(row, np.eye(12), distances)[0] for row in estimates])
    assert np.mean((shrunk - distances) ** 2) < 0.6
    clear_losses = 1000 * random.normal(size=12)
    assert shrink_towards_distances(clear_losses, np.eye(12), distances)[0] == pytest.approx(clear_losses, abs=0.01)


@pytest.mark.parametrize("count", [1, 2, 3, 9])
@pytest.mark.parametrize("seed", range(5))
def test_best_subset_equals_exhaustive_search(seed, count):
    random = np.random.default_rng(seed)
    draws = random.normal(size=(8, 1)) + random.normal(size=(8, 4)) @ random.normal(size=(4, 500))
    expected = min(combinations(range(8), min(count, 8)), key=lambda subset: draws[list(subset)].min(axis=0).mean())
    assert set(find_best_subset(draws, count)) == set(expected)

import numpy as np
import pytest
from scipy import stats
from sklearn import metrics

from kblend.data.transforms import InputTransform
from kblend.loading.inference import statistics
from tests.loading.inference.builders import (
    BINARY_TARGET,
    CLASS_COLUMNS,
    CLASS_PROBABILITIES,
    CLASS_TARGET,
    NOISE,
    OTHER_NOISE,
    PERMUTATION,
    PREDICTIONS,
    PROBABILITIES,
    REGRESSION_TARGET,
    ROW_COUNT,
    SIGNAL,
    make_column,
    make_columns,
)

ONE_HOT = np.eye(3)[CLASS_TARGET]


def test_sample_column_spans_the_column():
    values = statistics.sample_column(make_column(np.arange(50_000))).numbers
    assert len(set(values)) == statistics.SAMPLE_ROW_COUNT
    assert values.min() < 500 and values.max() > 49_500


def test_to_floats():
    np.testing.assert_array_equal(statistics.to_floats(make_column(np.array([1, np.inf]))), [1, np.nan])
    np.testing.assert_array_equal(statistics.to_floats(make_column(["b", "", "a"])), [1, np.nan, 0])


def test_select_complete():
    assert np.array_equal(statistics.select_complete(np.array([1, np.nan, 3]), np.array([4, 5, np.nan])), [[1], [4]])


def test_mask_zeros_only_among_fractions():
    np.testing.assert_array_equal(statistics.mask_zeros(np.array([0, 0.5])), [np.nan, 0.5])
    np.testing.assert_array_equal(statistics.mask_zeros(np.array([0, 1.0])), [0, 1])


def test_rank_statistics_match_scipy_with_ties_and_missing_values():
    first, second = SIGNAL.round(1), np.where(OTHER_NOISE > 1, np.nan, REGRESSION_TARGET.round())
    expected = stats.spearmanr(first, second, nan_policy="omit").statistic
    assert statistics.compute_rank_correlation(first, second) == pytest.approx(expected)
    assert statistics.compute_z_score(first, second) == pytest.approx(expected * np.sqrt(np.sum(OTHER_NOISE <= 1)))
    product = statistics.compute_rank_signature(first) @ statistics.compute_rank_signature(NOISE)
    assert product == pytest.approx(stats.spearmanr(first, NOISE).statistic)


def test_compute_r2_matches_scikit_learn():
    assert statistics.compute_r2(REGRESSION_TARGET, PREDICTIONS) == pytest.approx(
        metrics.r2_score(REGRESSION_TARGET, PREDICTIONS)
    )
    assert statistics.compute_r2(np.ones(5), np.arange(5.0)) == -np.inf


@pytest.mark.parametrize(("values", "is_on_scale"), [(PREDICTIONS, True), (PREDICTIONS + 5, False)])
def test_assess_regression_matches_scikit_learn(values, is_on_scale):
    expected = max(
        metrics.r2_score(REGRESSION_TARGET, values),
        metrics.d2_absolute_error_score(REGRESSION_TARGET, values),
        metrics.r2_score(np.log1p(REGRESSION_TARGET), np.log1p(values)),
    )
    skill = statistics.assess_regression(REGRESSION_TARGET, values)
    assert (skill.score, skill.is_on_scale, skill.is_associated) == (pytest.approx(expected), is_on_scale, True)


def test_assess_binary_is_the_brier_skill():
    skill = statistics.assess_binary(1.0 * BINARY_TARGET, PROBABILITIES)
    assert skill.score == pytest.approx(
        1 - metrics.brier_score_loss(BINARY_TARGET, PROBABILITIES) / BINARY_TARGET.var()
    )
    assert skill.is_on_scale and not statistics.assess_binary(1.0 * BINARY_TARGET, SIGNAL).is_on_scale


@pytest.mark.parametrize(("values", "is_on_scale"), [(CLASS_PROBABILITIES, True), (np.log(CLASS_PROBABILITIES), False)])
def test_assess_multiclass_is_the_brier_skill(values, is_on_scale):
    expected = metrics.r2_score(ONE_HOT, CLASS_PROBABILITIES, multioutput="variance_weighted")
    skill = statistics.assess_multiclass(ONE_HOT.T, values.T)
    assert (skill.score, skill.is_on_scale) == (pytest.approx(expected), is_on_scale)


def test_assess_labels_is_the_significant_kappa():
    codes = 1.0 * CLASS_PROBABILITIES.argmax(axis=1)
    assert statistics.assess_labels(1.0 * CLASS_TARGET, codes).score == pytest.approx(
        metrics.cohen_kappa_score(CLASS_TARGET, codes)
    )
    assert statistics.assess_labels(1.0 * CLASS_TARGET, codes[PERMUTATION]).score <= 0


def test_find_best_assignment_inverts_a_permutation():
    assert statistics.find_best_assignment(ONE_HOT.T, CLASS_PROBABILITIES.T[[1, 2, 0]]) == [2, 0, 1]


def test_are_close_tolerates_float32_rounding_only():
    assert statistics.are_close(PREDICTIONS, PREDICTIONS.astype(np.float32))
    assert not statistics.are_close(PREDICTIONS, PREDICTIONS + 0.01)


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        (SIGNAL, SIGNAL.astype(np.float32), (True, True, True)),
        (SIGNAL, np.exp(SIGNAL), (False, True, False)),
        (CLASS_TARGET, np.array(["z", "x", "y"])[CLASS_TARGET], (False, True, False)),
        (SIGNAL, SIGNAL[PERMUTATION], (False, False, True)),
        (SIGNAL, SIGNAL + NOISE / 50, (False, False, False)),
    ],
)
def test_equality_equivalence_and_permutation(first, second, expected):
    predicates = (statistics.are_equal, statistics.are_equivalent, statistics.are_permutations)
    assert tuple(predicate(make_column(first), make_column(second)) for predicate in predicates) == expected


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (np.log1p(PREDICTIONS), InputTransform("expm1")),
        (np.exp(PREDICTIONS), InputTransform("log")),
        ((PREDICTIONS - 12) * 4, InputTransform("divided", 4, 12)),
        (np.sqrt(PREDICTIONS), None),
    ],
)
def test_find_exact_transform(values, expected):
    assert statistics.find_exact_transform(values, PREDICTIONS) == expected


def test_is_sum_one():
    columns = make_columns(**{name: values.round(2) for name, values in CLASS_COLUMNS.items()})
    assert statistics.is_sum_one(columns) and not statistics.is_sum_one(columns[:2])


def test_is_cumulative_and_is_increasing():
    columns = [make_column(stats.norm.cdf(step - SIGNAL)) for step in range(-3, 4)]
    assert statistics.is_cumulative(columns) and statistics.is_increasing(columns)
    assert not statistics.is_cumulative(columns[::-1]) and not statistics.is_increasing(columns[::-1])
    assert not statistics.is_cumulative([make_column(SIGNAL + step) for step in range(5)])


def test_compute_match_rate():
    assert statistics.compute_match_rate(make_column(["a b", "c", "d", "e"]), " ") == 0.25


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (PROBABILITIES, (True, True, False)),
        (BINARY_TARGET, (True, False, True)),
        (np.arange(ROW_COUNT), (False, False, False)),
        (["0.5", "oops", "0.25"], (False, True, False)),
        (["cat", "dog"] * 5, (False, False, True)),
    ],
)
def test_probability_continuous_and_categorical_columns(values, expected):
    predicates = (statistics.is_probability, statistics.is_continuous, statistics.is_categorical)
    assert tuple(predicate(make_column(values)) for predicate in predicates) == expected


def test_is_decision():
    scores, class_scores = [make_column(PROBABILITIES)], make_columns(**CLASS_COLUMNS)
    assert statistics.is_decision(make_column(1 * (PROBABILITIES > 0.3)), scores)
    assert statistics.is_decision(make_column(CLASS_PROBABILITIES.argmax(axis=1)), class_scores)
    assert not statistics.is_decision(make_column(BINARY_TARGET), scores)
    assert not statistics.is_decision(make_column(CLASS_TARGET), class_scores)

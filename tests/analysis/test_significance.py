import numpy as np
import pytest
from scipy import stats

import kblend
from tests.helpers import assert_raises_kind
from tests.pools import compute_rejection_rate, make_dataset


def test_delong_matches_its_definition_with_ties():
    data = make_dataset()
    a, b = data.oof["aaa"].round(1), data.oof["ddd"].round(1)
    # The Mann-Whitney kernel (minus 1/2) for each pair of a positive and a negative row.
    kernel_a, kernel_b = (np.sign(y_pred[data.y == 1, None] - y_pred[data.y == 0]) / 2 for y_pred in (a, b))
    differences = kernel_a - kernel_b
    standard_error = np.hypot(stats.sem(differences.mean(axis=1)), stats.sem(differences.mean(axis=0)))
    result = kblend.compare(a, b, labels=data.y)
    assert (result.method, result.difference) == ("delong", pytest.approx(differences.mean()))
    assert np.ptp(result.interval) == pytest.approx(2 * 1.96 * standard_error, rel=2e-3)


def test_mcnemar_matches_scipy_binomial_test():
    data = make_dataset()
    is_a_correct, is_b_correct = ((data.oof[name] > 0.5) == data.y for name in ("aaa", "ddd"))
    expected = stats.binomtest(int((is_a_correct & ~is_b_correct).sum()), int((is_a_correct != is_b_correct).sum()))
    assert kblend.compare("aaa", "ddd", data.load_pool(), metric="accuracy").p_value == pytest.approx(expected.pvalue)


def test_t_test_matches_scipy():
    data = make_dataset()
    fold_accuracies = [
        [((data.oof[name] > 0.5) == data.y)[data.folds == fold].mean() for fold in range(5)] for name in ("aaa", "ddd")
    ]
    result = kblend.compare("aaa", "ddd", data.load_pool(), metric="accuracy", method="ttest", folds=data.folds)
    assert result.p_value == pytest.approx(stats.ttest_rel(*fold_accuracies).pvalue)
    assert result.folds_won == np.sum(np.greater(*fold_accuracies))


@pytest.mark.parametrize("method", ["delong", "mcnemar"])
def test_method_that_does_not_apply_to_the_metric_is_rejected(method):
    with assert_raises_kind("unsupported_method", method, error_type=kblend.UsageError):
        kblend.compare("aaa", "ddd", make_dataset().load_pool(), metric="logloss", method=method)


@pytest.mark.parametrize(
    "options", [{}, {"method": "bootstrap"}, {"metric": "logloss", "grouped": True}, {"grouped": True}], ids=str
)
def test_false_positive_rate_is_near_the_significance_level(options):
    assert 0.01 <= compute_rejection_rate(150, 0, **options) <= 0.11


def test_bootstrap_has_the_same_power_as_delong():
    expected = compute_rejection_rate(60, 0.7)
    assert compute_rejection_rate(60, 0.7, method="bootstrap") == pytest.approx(expected, abs=0.1)


def test_blend_can_be_compared_with_a_model(cli):
    data = make_dataset(row_count=3000).write_files()
    blend = cli("stack --oof oof --metric logloss --save-oof blend.csv --json")
    result = cli("compare --oof oof --metric logloss blend.csv aaa --json")
    assert result["difference"] == pytest.approx(blend["cv_score"] - blend["models"]["aaa"])
    assert result["interval"][1] < 0
    assert result["better"] == "blend"
    assert "blend is better than aaa" in cli("compare blend.csv oof/aaa.csv")
    assert kblend.compare(kblend.stack(data.load_pool(), holdout=0.5), "aaa").rows == 1500


def test_blend_is_compared_with_its_fitted_decision():
    data = make_dataset(row_count=3000)
    blend = kblend.stack(oof={name: values / 3 for name, values in data.oof.items()}, labels=data.y, metric="f1")
    result = kblend.compare(blend, "aaa")
    assert (result.score_a, result.score_b) == pytest.approx((blend.cv_score, blend.single_cv_score), abs=0.01)


@pytest.mark.parametrize("pool_arguments", ["", "--oof oof"])
def test_compare_accepts_outputs_and_recipes(cli, pool_arguments):
    make_dataset().write_files()
    first = cli("stack --oof oof --sub sub -o first.csv --json")
    second = cli("climb --oof oof --sub sub --exclude aaa -o second.csv --save second.json --json")
    expected = kblend.compare(kblend.stack(oof="oof"), kblend.climb(oof="oof", exclude="aaa")).difference
    for path in ("second.csv", "second.json"):
        assert cli(f"compare first.csv {path} {pool_arguments} --json")["difference"] == pytest.approx(expected)
    assert expected == pytest.approx(first["cv_score"] - second["cv_score"], abs=0.005)

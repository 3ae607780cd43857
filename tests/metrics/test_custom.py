import numpy as np
import pytest
from scipy.stats import kendalltau
from sklearn import metrics as sk

import kblend
from tests.helpers import assert_raises_kind
from tests.pools import make_dataset


@pytest.mark.parametrize(("function", "name"), [(sk.roc_auc_score, "auc"), (sk.log_loss, "logloss")])
def test_direction_of_a_custom_metric_is_inferred(function, name):
    pool = make_dataset().load_pool()
    assert kblend.climb(pool, metric=function, folds=0).fit_score == pytest.approx(
        kblend.climb(pool, metric=name, folds=0).fit_score, abs=1e-3
    )


def test_climb_optimizes_a_custom_metric_that_differs_from_the_default_surrogate():
    data = make_dataset("regression")
    data.oof["high"] = data.oof["ddd"] + 3
    blend = kblend.climb(
        oof=data.oof, labels=data.y, metric=lambda y, y_pred: sk.mean_pinball_loss(y, y_pred, alpha=0.9), folds=0
    )
    assert blend.fit_score == pytest.approx(
        kblend.climb(oof=data.oof, labels=data.y, metric="pinball@0.9", folds=0).fit_score, rel=5e-3
    )


def test_custom_metric_is_imported_on_the_command_line(cli, tmp_path):
    data = make_dataset("regression").write_files()
    (tmp_path / "work" / "worst_error.py").write_text("def largest(y, y_pred):\n    return abs(y - y_pred).max()\n")
    result = cli("score --oof oof --metric worst_error:largest --json")
    assert result["models"]["aaa"] == pytest.approx(abs(data.y - data.oof["aaa"]).max())
    assert (
        next(iter(cli("score --oof oof --metric worst_error:largest --direction max --json")["models"]))
        == list(result["models"])[-1]
    )


def test_rank_based_custom_metric_ignores_offsets_between_folds():
    def compute_kendall_tau(y_true, y_pred):
        return kendalltau(y_true, y_pred).statistic

    data, folds = make_dataset("regression"), np.arange(600) % 3
    predictions = data.oof["aaa"]
    unshifted, shifted = (
        kblend.avg(
            oof={"a": values, "b": values}, labels=data.y, folds=folds, metric=compute_kendall_tau, force=True
        ).cv_score
        for values in (predictions, predictions + folds * predictions.std())
    )
    assert unshifted == shifted == pytest.approx(compute_kendall_tau(data.y, predictions), abs=0.01)


def test_import_error_names_the_missing_dependency(tmp_path):
    (tmp_path / "work" / "broken_metric.py").write_text("import absent_dependency\n")
    with assert_raises_kind("metric_import", "broken_metric", "absent_dependency", error_type=kblend.UsageError):
        kblend.score(make_dataset().load_pool(), metric="broken_metric.py")


def test_constant_metric_requires_a_direction():
    pool = make_dataset().load_pool()
    with assert_raises_kind("metric_direction", "direction", error_type=kblend.UsageError):
        kblend.score(pool, metric=lambda y_true, y_pred: 1.0)
    assert (kblend.score(pool, metric=lambda y_true, y_pred: 1.0, direction="max").score == 1).all()

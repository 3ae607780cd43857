import numpy as np
import pytest

import kblend
from tests.pools import make_dataset


def test_label_metric_has_one_score_with_fitted_thresholds():
    rng = np.random.default_rng(0)
    signal = rng.normal(size=2000)
    target = np.clip(np.round(2 + signal + rng.normal(0, 0.7, 2000)), 0, 4).astype(int)
    oof = {"narrow": 2 + 0.4 * signal, "noisy": 2 + signal + rng.normal(0, 0.5, 2000)}
    pool = kblend.load(oof=oof, labels=target, task="regression")
    scores = kblend.score(pool, metric="qwk").score
    assert list(scores.index) == ["narrow", "noisy"]
    assert kblend.compare("narrow", "noisy", pool, metric="qwk").score_a == pytest.approx(scores["narrow"])
    assert kblend.stack(pool, metric="qwk").data()["models"] == pytest.approx(scores.to_dict())


@pytest.mark.parametrize("options", [{}, {"time": np.arange(600)}, {"holdout": 0.3}], ids=["folds", "time", "holdout"])
def test_fit_score_equals_cv_score_if_nothing_is_fitted(options):
    blend = kblend.avg(make_dataset().load_pool(), metric="auc", **options)
    assert blend.fit_score == pytest.approx(blend.cv_score)


def test_pruning_under_a_label_metric_compares_blends_that_minimize_the_smooth_loss():
    pool = make_dataset(row_count=1500).load_pool()
    f1_curve, logloss_curve = (
        kblend.climb(pool, metric=name, prune=True).data()["pruning"] for name in ("f1", "logloss")
    )
    assert [point["score"] for point in f1_curve] == pytest.approx([point["score"] for point in logloss_curve])


def test_verdict_names_a_model_that_beats_the_blend_on_the_validation_rows():
    rng = np.random.default_rng(0)
    target, is_early = rng.normal(size=600), np.arange(600) < 450
    errors = {"early": np.where(is_early, 0.1, 1.0), "late": np.where(is_early, 1.0, 0.1), "other": 0.6}
    oof = {name: target + std * rng.normal(size=600) for name, std in errors.items()}
    summary = kblend.avg(oof=oof, labels=target, time=np.arange(600), holdout=0.25).data()
    assert summary["gain"]["gain"] > 0
    assert (summary["better_model"], summary["prefer_single"], summary["validation_rows"]) == ("late", True, 150)


def test_correlated_models_whose_average_is_the_gain_are_not_a_family():
    rng = np.random.default_rng(0)
    target = rng.normal(size=1000)
    stds = {"seed0": 0.2, "seed1": 0.2, "seed2": 0.2, "weak0": 3, "weak1": 3}
    blend = kblend.stack(oof={name: target + std * rng.normal(size=1000) for name, std in stds.items()}, labels=target)
    assert "family" not in blend.contributions().dropna(axis=1, how="all")

from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import kblend
from tests.pools import make_dataset


@pytest.mark.parametrize(("noise_weight", "is_significantly_worse"), [(0.7, True), (0.05, False)])
def test_single_model_is_preferred_only_if_the_blend_is_significantly_worse(noise_weight, is_significantly_worse):
    data = make_dataset(row_count=2000)
    data.oof["bbb"] = np.random.default_rng(0).random(2000)
    weights = {"aaa": 1 - noise_weight, "bbb": noise_weight, "ccc": 0, "ddd": 0}
    blend = kblend.avg(data.load_pool(), weights=weights, report="report.html")
    assert blend.gain["gain"] < 0
    assert blend.data()["prefer_single"] == is_significantly_worse
    assert ("Prefer the" in Path("report.html").read_text(encoding="utf-8")) == is_significantly_worse


def test_best_model_has_the_same_score_in_the_weight_and_score_tables():
    data = make_dataset()
    data.oof["aaa"] = (data.oof["aaa"] + data.oof["bbb"] + data.oof["ccc"]) / 3
    blend = kblend.stack(data.load_pool(), folds=data.folds)
    fold_scores = [roc_auc_score(data.y[fold::5], data.oof["aaa"][fold::5]) for fold in range(5)]
    assert blend.single_cv_score == pytest.approx(np.mean(fold_scores))
    assert f"{kblend.score(data.load_pool()).score['aaa']:.5f}" in repr(blend)


def test_multiclass_intercepts_have_zero_mean():
    blend = kblend.stack(make_dataset("multiclass", row_count=90).load_pool())
    assert np.mean(blend.data()["intercept"]) == pytest.approx(0, abs=1e-9)


def test_every_requested_analysis_is_printed(cli):
    make_dataset().write_files(transform=lambda name, oof, sub: (oof.assign(parity=oof["id"] % 2), sub))
    output = cli("auto --oof oof --metric f1,auc --stability --contributions --breakdown parity --folds 2")
    for title in ("Stability", "Contributions", "by segment", "Other metrics"):
        assert title in output

import numpy as np
import pytest
from sklearn.metrics import mean_absolute_error

import kblend
from tests.pools import get_submission_values, make_dataset


def test_auto_lists_its_methods_best_first():
    blend = kblend.auto(make_dataset(row_count=2000).load_pool())
    methods = blend.methods()
    assert {"mean", "climb", "stack", "stack gbm", "best single"} <= set(methods.index)
    assert methods["cv_score"].is_monotonic_decreasing
    assert methods["share"].sum() == pytest.approx(1)
    assert blend.cv_score > methods.loc["best single", "cv_score"]


def test_time_limit_skips_methods_and_names_them():
    blend = kblend.auto(make_dataset().load_pool(), time_limit=1e-6)
    assert any("1e-06" in note and "stack gbm" in note for note in blend.notes)
    assert len(blend.methods()) == 2


def test_screening_drops_significantly_worse_methods_and_names_them():
    data = make_dataset("regression", row_count=12_000)
    blend = kblend.auto(oof=data.oof | {"noise": 12 + np.random.default_rng(0).normal(0, 5, 12_000)}, labels=data.y)
    assert any("fold" in note and "mean" in note for note in blend.notes)
    assert "mean" not in blend.methods().index


def test_auto_stays_close_to_the_mean_when_the_bias_drifts():
    rng, time = np.random.default_rng(0), np.arange(6000)
    y = 30 + time / 200 + rng.normal(0, 3, 6000)
    bias = np.where(time < 3000, np.sin(time / 400) + 0.5, -1)
    models = {name: y + bias + rng.normal(0, 2, 6000) for name in "abcd"}
    oof = {name: values[:3000] for name, values in models.items()}
    sub = {name: values[3000:] for name, values in models.items()}
    blend = kblend.auto(oof=oof, sub=sub, labels=y[:3000], time=time[:3000], metric="mae")
    mean_loss = mean_absolute_error(y[3000:], np.mean(list(sub.values()), axis=0))
    assert mean_absolute_error(y[3000:], get_submission_values(blend)) < 1.05 * mean_loss

"""Properties that hold for every blender."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.metrics import roc_auc_score

import kblend
from tests.pools import get_submission_values, make_dataset


@pytest.mark.parametrize("command", [kblend.climb, kblend.stack])
def test_row_weights_favor_the_model_that_fits_the_weighted_rows(command):
    y, error = np.random.default_rng(0).normal(size=(2, 1000))
    is_first_half = np.arange(1000) < 500
    pool = kblend.load(oof={"a": y + error * ~is_first_half, "b": y + error * is_first_half}, labels=y)
    assert command(pool, row_weights=np.where(is_first_half, 50, 1)).weights["a"] > 0.9


@pytest.mark.parametrize("command", [kblend.climb, kblend.stack, kblend.auto])
@pytest.mark.parametrize(
    ("task", "metric"),
    [
        ("binary", "auc"),
        ("binary", "logloss"),
        ("multiclass", "logloss"),
        ("regression", "rmse"),
        ("regression", "mae"),
    ],
)
def test_duplicate_constant_and_rounded_models_barely_change_the_score(command, task, metric):
    data = make_dataset(task)
    expected = command(data.load_pool(), metric=metric, folds=2).cv_score
    for split in (data.oof, data.sub):
        split["copy"] = split["aaa"]
        split["flat"] = np.ones_like(split["aaa"]) / 3
        split["coarse"] = np.round(split["ddd"] * 4) / 4
    assert command(data.load_pool(), metric=metric, folds=2).cv_score == pytest.approx(expected, rel=0.04)


@pytest.mark.parametrize("command", [kblend.avg, kblend.climb, kblend.stack, kblend.auto])
def test_a_single_model_with_few_rows_keeps_its_order(command):
    data = make_dataset(row_count=12, model_count=1, test_row_count=3)
    predictions = get_submission_values(command(data.load_pool()))
    assert list(predictions.argsort()) == list(data.sub["aaa"].argsort())


def test_logit_space_keeps_the_order_with_rare_positives():
    rng, row_count = np.random.default_rng(0), 60_000
    signal = rng.normal(size=row_count)
    y = (rng.random(row_count) < expit(1.5 * signal - 8)).astype(int)
    oof = {name: expit(1.5 * signal + 0.3 * rng.normal(size=row_count) - 8) for name in "ab"}
    for blend in (kblend.stack(oof=oof, sub=oof, labels=y), kblend.climb(oof=oof, sub=oof, labels=y, space="logit")):
        assert blend.fit_score > roc_auc_score(y, oof["a"]) - 0.005
        assert len(set(get_submission_values(blend))) == row_count


@pytest.mark.parametrize("metric", ["rmse", "mae"])
def test_score_is_invariant_to_a_large_offset(metric):
    data = make_dataset("regression")
    shifted_oof = {name: values + 1e9 for name, values in data.oof.items()}
    shifted = kblend.stack(oof=shifted_oof, labels=data.y + 1e9, metric=metric)
    assert shifted.cv_score == pytest.approx(kblend.stack(data.load_pool(), metric=metric).cv_score, rel=1e-5)


@pytest.mark.parametrize("scale", [1e-6, 1e15])
@pytest.mark.parametrize("metric", ["rmse", "mae"])
def test_score_scales_with_the_units(scale, metric):
    data = make_dataset("regression")
    scaled_oof = {name: scale * values for name, values in data.oof.items()}
    scaled = kblend.stack(oof=scaled_oof, labels=scale * data.y, metric=metric)
    assert scaled.cv_score / scale == pytest.approx(kblend.stack(data.load_pool(), metric=metric).cv_score, rel=0.01)


def test_inputs_are_never_modified():
    data = make_dataset()
    oof, sub, y = pd.DataFrame(data.oof), {name: pd.Series(values) for name, values in data.sub.items()}, data.y.copy()
    original_oof, original_sub = oof.copy(), {name: values.copy() for name, values in sub.items()}
    y.flags.writeable = False
    kblend.auto(oof=oof, sub=sub, labels=y, calibrate="isotonic", folds=2)
    kblend.avg(oof=oof, sub=sub, labels=y, method="logit")
    kblend.climb(oof=oof, sub=sub, labels=y, space="rank")
    assert oof.equals(original_oof)
    assert all(sub[name].equals(original_sub[name]) for name in sub)

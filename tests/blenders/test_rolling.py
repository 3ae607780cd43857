"""Blends with time-ordered folds."""

import numpy as np
import pytest

import kblend
from tests.pools import make_dataset


@pytest.mark.parametrize("rolling_options", [{"window": 10}, {"half_life": 4}], ids=str)
@pytest.mark.parametrize("command", [kblend.climb, kblend.stack])
def test_rolling_weights_follow_drift(command, rolling_options):
    y, early_error, late_error = np.random.default_rng(0).normal(size=(3, 4000))
    day = np.arange(4000) // 40
    oof = {"early": y + early_error * np.where(day < 50, 0.3, 2), "late": y + late_error * np.where(day < 50, 2, 0.3)}
    pool = kblend.load(oof=oof, labels=y)
    blend = command(pool, time=day, **rolling_options)
    assert blend.cv_score < 0.85 * command(pool, time=day, folds=20).cv_score
    weight_by_fold = blend.weights_by_fold()["late"]
    assert weight_by_fold.iloc[2] < 0.2
    assert weight_by_fold.iloc[-1] > 0.8
    assert blend.weights["late"] > 0.8


@pytest.mark.parametrize("options", [{"max_models": 1}, {"prune": True}], ids=str)
def test_climb_handles_a_first_period_without_positives(options):
    data = make_dataset()
    data.y[:110] = 0
    assert kblend.climb(data.load_pool(), time=np.arange(600), **options).cv_score > 0.7


def test_default_time_folds_reserve_25_rows_for_the_first_fit():
    blend = kblend.stack(make_dataset("regression", row_count=100).load_pool(), time=np.arange(100), window=50)
    assert blend.oof.isna().sum() == 25

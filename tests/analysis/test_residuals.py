import numpy as np
import pandas as pd
import pytest

import kblend
from tests.helpers import assert_raises_kind
from tests.pools import TASKS, make_dataset

ROW_COUNT = 4000


def make_features(rng):
    return pd.DataFrame(
        {
            "store": rng.choice(list("abcdef"), ROW_COUNT),
            "item": rng.choice(list("uvwxyz"), ROW_COUNT),
            "flag": rng.integers(2, size=ROW_COUNT),
            "price": rng.normal(size=ROW_COUNT),
        }
    )


def find_significant_columns(oof, table, command=kblend.stack, **options):
    signals = command(oof=oof, labels=table, target="y", **options).residuals()
    assert signals.z_score.is_monotonic_decreasing
    return list(signals[signals.significant]["columns"].map(set))


@pytest.mark.parametrize(
    ("compute_effect", "expected"),
    [
        (lambda table: 0, []),
        (lambda table: np.cos(2 * table.price), [{"price"}]),
        (lambda table: (table.store < "d") ^ (table["item"] < "x"), [{"store", "item"}]),
    ],
)
@pytest.mark.parametrize("options", [{}, {"holdout": 0.5}, {"metric": "mae"}])
def test_only_the_omitted_effect_is_significant(compute_effect, expected, options):
    data, table = make_dataset("regression", ROW_COUNT), make_features(np.random.default_rng(1))
    assert find_significant_columns(data.oof, table.assign(y=data.y + compute_effect(table)), **options) == expected


def test_feature_that_an_uncalibrated_blend_already_uses_is_not_significant():
    data, table = make_dataset("binary", ROW_COUNT, model_count=1), make_features(np.random.default_rng(1))
    table = table.assign(y=data.y, price=data.oof["aaa"])
    assert find_significant_columns({"aaa": data.oof["aaa"] ** 4}, table, kblend.avg, metric="auc") == []


def test_noise_shared_within_groups_is_not_significant():
    rng, data = np.random.default_rng(1), make_dataset("regression", ROW_COUNT)
    groups = np.arange(ROW_COUNT) // 20
    table = make_features(rng).iloc[groups].reset_index(drop=True)
    table["y"] = data.y + 2 * rng.normal(size=ROW_COUNT)[groups]
    assert find_significant_columns(data.oof, table, group=groups) == []


def test_output_with_the_omitted_effect_is_named():
    data, table = make_dataset("multitarget", ROW_COUNT), make_features(np.random.default_rng(1))
    table = table.assign(height=data.y[:, 0], mass=data.y[:, 1] + table.flag)
    signals = kblend.stack(oof=data.oof, labels=table, target=["height", "mass"], residuals=True).data()["residuals"]
    assert [(row["columns"], row["output"]) for row in signals if row["significant"]] == [(["flag"], "mass")]


@pytest.mark.parametrize("task", TASKS[:3])
def test_feature_columns_are_required(task):
    with assert_raises_kind("no_features"):
        kblend.stack(make_dataset(task).load_pool()).residuals()

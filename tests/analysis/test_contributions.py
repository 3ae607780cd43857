import numpy as np
import pytest

import kblend
from tests.helpers import assert_raises_kind
from tests.pools import make_dataset


def test_contribution_equals_the_score_change_from_refitting_without_the_model():
    data = make_dataset("regression", row_count=3000, model_count=2)
    oof = data.oof | {"copy": data.oof["aaa"], "weak": data.oof["aaa"] + 3 * (data.oof["aaa"] - data.y)}
    blend = kblend.climb(oof=oof, labels=data.y)
    reduced_blend = kblend.climb(oof={name: oof[name] for name in oof if name != "bbb"}, labels=data.y)
    table = blend.contributions()
    assert table.loc["bbb", "loss"] == pytest.approx(reduced_blend.cv_score - blend.cv_score)
    assert table.loc["bbb", "low"] > 0
    assert table.loc["aaa", "verdict"] == "its family helps: keep one of aaa, copy"
    assert "duplicate of aaa" in table.loc["copy", "verdict"]
    assert "too weak" in table.loc["weak", "verdict"]


def test_seeds_of_one_model_are_removed_as_a_family():
    data, rng = make_dataset("regression", row_count=3000, model_count=3), np.random.default_rng(1)
    oof = {f"{name}{seed}": values + 0.1 * rng.normal(size=3000) for name, values in data.oof.items() for seed in "012"}
    table = kblend.stack(oof=oof, labels=data.y).contributions().reset_index()
    assert all(row.family == ", ".join(row.model[:3] + seed for seed in "012") for row in table.itertuples())
    assert table.verdict.str.contains("helps").sum() >= 8
    assert (table.family_loss > 5 * table.loss).all()


def test_smooth_metric_decides_when_a_label_metric_is_inconclusive():
    blend = kblend.stack(make_dataset(row_count=1500, model_count=2).load_pool(), metric="f1")
    verdicts = blend.contributions().verdict
    assert verdicts.str.startswith("helps").all()
    assert "helps in logloss" in set(verdicts)


def test_contributions_require_two_models():
    blend = kblend.stack(make_dataset(model_count=1).load_pool())
    with assert_raises_kind("model_count", "aaa", error_type=kblend.UsageError):
        blend.contributions()

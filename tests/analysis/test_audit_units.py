from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import spearmanr

import kblend
from kblend.analysis.audit import audit_dataset
from kblend.data.predictions import Predictions
from tests.helpers import assert_raises_kind
from tests.pools import get_submission_values, make_dataset


def convert_models(data, names, scale, offset):
    for split in (data.oof, data.sub):
        split |= {name: scale * split[name] + offset for name in names}
    return {"oof": data.oof, "sub": data.sub, "labels": data.y}


@pytest.mark.parametrize("names", [["bbb"], ["aaa", "bbb", "ccc", "ddd"]])
@pytest.mark.parametrize(("scale", "offset"), [(0.01, -5), (1000, 0), (1, 500)])
def test_other_units_are_accepted_under_a_rank_metric(names, scale, offset):
    data = make_dataset("regression")
    best_score = max(spearmanr(values, data.y_test).statistic for values in data.sub.values())
    options = convert_models(data, names, scale, offset)
    assert "error" not in set(kblend.check(**options, metric="spearman").severity)
    blend = kblend.stack(**options, metric="spearman")
    assert spearmanr(get_submission_values(blend), data.y_test).statistic > best_score


def test_outlier_in_other_units_stops_the_fit_under_a_rank_metric():
    data = make_dataset("regression")
    options = convert_models(data, list(data.oof), 1000, 0)
    data.sub["bbb"][5] = 1e9
    with assert_raises_kind("exploded", "bbb", error_type=kblend.DataError):
        kblend.stack(**options, metric="spearman")


def test_audit_accepts_a_smooth_model_of_a_skewed_count():
    random = np.random.default_rng(0)
    rates = np.exp(random.normal(0, 1.5, 3000))
    counts = random.poisson(rates)
    # Shrunk toward the median, so that its mean happens to be that of log1p(count).
    smooth = np.sqrt(rates) * np.log1p(counts).mean() / np.sqrt(rates).mean()
    pool = kblend.load(oof={"aaa": rates}, labels=counts, task="regression")
    assert audit_dataset(replace(pool, oof=Predictions({"aaa": [smooth]}))) == []

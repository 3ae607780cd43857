import numpy as np
import pandas as pd
import pytest
from scipy import stats

import kblend
from kblend.analysis import correlation
from tests.helpers import assert_raises_kind
from tests.pools import make_dataset, save_table

REFERENCES = {"pearson": stats.pearsonr, "spearman": stats.spearmanr, "kendall": stats.kendalltau, "ks": stats.ks_2samp}


@pytest.mark.parametrize("method", REFERENCES)
@pytest.mark.parametrize("row_count", [300, 4000])
def test_corr_matches_scipy_with_ties(method, row_count):
    sub = {name: values.round(2) for name, values in make_dataset(test_row_count=row_count).sub.items()}
    expected = REFERENCES[method](sub["bbb"], sub["ddd"]).statistic
    assert kblend.corr(sub, method=method).loc["bbb", "ddd"] == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("method", ["kendall", "ks"])
def test_approximation_on_a_large_pool_is_accurate_and_logged(cli, monkeypatch, method):
    data = make_dataset(test_row_count=20_000).write_files()
    monkeypatch.setattr(correlation, "MAX_EXACT_CELLS", 0)
    expected = REFERENCES[method](data.sub["bbb"], data.sub["ddd"]).statistic
    assert kblend.corr("sub", method=method).loc["bbb", "ddd"] == pytest.approx(expected, abs=1.5e-3)
    assert "estimated" in cli(f"corr sub --method {method}")


def test_error_correlation_matches_numpy(cli):
    data = make_dataset("regression").write_files()
    expected = np.corrcoef(data.oof["aaa"] - data.y, data.oof["bbb"] - data.y)[0, 1]
    assert kblend.corr(data.load_pool(), errors=True).loc["aaa", "bbb"] == pytest.approx(expected)
    assert f"{expected:.5f}" in cli("corr --oof oof")


def test_labels_have_an_agreement_rate_and_no_correlation():
    labels = {"a": ["x", "y", "z", "x"], "b": ["x", "y", "y", "x"]}
    assert kblend.corr(labels).loc["a", "b"] == 0.75
    with assert_raises_kind("unsupported_task", "pearson", error_type=kblend.UsageError):
        kblend.corr(labels, method="pearson")


def test_similar_models_are_adjacent_and_listed_as_pairs(cli):
    rng = np.random.default_rng(0)
    clusters = rng.normal(size=(5, 500))
    for index in range(40):
        frame = pd.DataFrame({"id": range(500), "y": clusters[index % 5] + 0.02 * rng.normal(size=500)})
        save_table(frame, f"sub/m{index:02}.csv")
    result = cli("corr sub --json")
    assert np.count_nonzero(np.diff([int(name[1:]) % 5 for name in result["models"]])) == 4
    assert len(result["pairs"]) == 5 * 28
    assert not cli("corr sub --threshold 0.99999 --json")["pairs"]
    assert max(map(len, cli("corr sub").splitlines())) < 90

import os
import shutil

import pytest

import kblend
from tests.pools import make_dataset


@pytest.fixture
def baseline(cli):
    """The JSON result of a stack that was written to baseline.csv."""
    make_dataset().write_files()
    return cli("stack --oof oof --sub sub -o baseline.csv --json")


def test_score_varies_less_over_seeds_than_over_folds(cli):
    make_dataset().write_files()
    row = cli("stack --oof oof --stability --json")["stability"][0]
    assert row["quantity"] == "cv_score"
    assert 0 < row["spread_over_seeds"] < row["spread_over_folds"]


@pytest.mark.parametrize("command", ["avg", "climb", "stack", "auto"])
def test_gain_against_a_baseline_is_the_difference_of_cv_scores(cli, command):
    make_dataset("regression", row_count=2000).write_files()
    baseline = cli(f"{command} --oof oof --sub sub --exclude bbb --save baseline.json --json")
    current = cli(f"{command} --oof oof --sub sub --against baseline.json --json")
    comparison = current["against"]
    assert comparison["new_models"] == ["bbb"]
    assert comparison["improves"]
    assert 0.9 < comparison["correlation"] < 1
    assert comparison["gain"] == pytest.approx(baseline["cv_score"] - current["cv_score"])


def test_against_loads_baseline_models_that_are_not_in_the_pool(cli, baseline):
    comparison = cli("stack --oof oof --sub sub --exclude aaa --against baseline.csv --json")["against"]
    assert comparison["earlier_cv_score"] == pytest.approx(baseline["cv_score"])
    assert 0.9 < comparison["correlation"] < 1


def test_against_reports_a_missing_baseline_model_before_fitting(baseline, monkeypatch):
    for split in ("oof", "sub"):
        shutil.move(f"{split}/aaa.csv", f"{split}_aaa.old")
    os.remove("baseline.csv.kblend.heldout")
    monkeypatch.delattr("kblend.api.fit.fit_blend")
    with pytest.raises(kblend.DataError, match=r"baseline\.csv.*\baaa\b"):
        kblend.stack(oof="oof", sub="sub", against="baseline.csv")

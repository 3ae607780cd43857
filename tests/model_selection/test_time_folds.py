import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import TimeSeriesSplit

import kblend
from tests.helpers import assert_raises_kind
from tests.pools import get_submission_values, make_dataset

ROWS = np.arange(600)
DATES = pd.date_range("2024-01-01", periods=600).strftime("%Y-%m-%d")


def write_pool(folds, first_row=0, **columns):
    data = make_dataset("regression")
    pd.DataFrame({"id": ROWS, **columns, "target": data.y}).to_csv("train.csv", index=False)
    for name, values in data.oof.items():
        pd.DataFrame({"id": ROWS, "fold": folds, "pred": values})[first_row:].to_csv(f"oof_{name}.csv", index=False)
    return kblend.load(oof=[f"oof_{name}.csv" for name in data.oof], labels="train.csv")


@pytest.mark.parametrize("folds", [TimeSeriesSplit(3), list(TimeSeriesSplit(3).split(ROWS))], ids=["splitter", "pairs"])
def test_forward_chaining_splits_equal_the_time_option(folds):
    pool = make_dataset("regression").load_pool()
    expected = kblend.stack(pool, time=ROWS, folds=3)
    assert kblend.stack(pool, folds=folds).cv_score == pytest.approx(expected.cv_score)


@pytest.mark.parametrize("folds", [ROWS // 120, 4 - ROWS // 120], ids=["ascending", "descending"])
def test_folds_that_are_ordered_by_a_date_are_validated_forward(folds):
    pool = write_pool(folds, sold=DATES)
    assert kblend.stack(pool).cv_score == pytest.approx(kblend.stack(pool, time="sold", folds=4).cv_score)
    assert kblend.stack(pool, folds="fold").oof.notna().all()


def test_consecutive_folds_without_the_first_rows_are_validated_forward():
    assert kblend.stack(write_pool(ROWS // 100, first_row=100)).oof.notna().sum() == 400


@pytest.mark.parametrize(("folds", "columns"), [(ROWS % 5, {"sold": DATES}), (ROWS // 120, {})])
def test_other_folds_validate_every_row(folds, columns):
    assert kblend.stack(write_pool(folds, **columns)).oof.notna().all()


def test_auto_with_time_gives_little_weight_to_a_mean_with_a_weak_model():
    data, rng = make_dataset("regression"), np.random.default_rng(0)
    oof = data.oof | {"weak": data.oof["aaa"] + np.repeat(rng.normal(0, 2, 12), 50)}
    assert kblend.auto(oof=oof, labels=data.y, time=ROWS).methods().share["mean"] < 0.15


def test_spike_is_bounded_with_time_and_stops_a_run_without():
    data = make_dataset("regression")
    expected = get_submission_values(kblend.stack(data.load_pool(), time=ROWS))
    data.sub["bbb"][7] = 5000
    actual = get_submission_values(kblend.stack(data.load_pool(), time=ROWS))
    assert np.delete(actual, 7) == pytest.approx(np.delete(expected, 7), abs=1e-5)
    assert actual[7] <= data.y.max()
    with assert_raises_kind("exploded", "bbb"):
        kblend.stack(data.load_pool())

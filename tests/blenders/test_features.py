"""Columns of the training and test tables as features of a meta-model (`--features`)."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import root_mean_squared_error

import kblend
from tests.helpers import assert_raises_kind
from tests.pools import make_dataset, read_csv, save_table


def write_feature_dataset(row_count=3000):
    """Write files whose target depends on `town`, `opened` and missing `size`, none of which the models use.

    Return the dataset, the test table and the test targets.
    """
    data, rng = make_dataset("regression", row_count=row_count, test_row_count=1000), np.random.default_rng(1)
    total_count = row_count + 1000
    table = pd.DataFrame({"id": np.arange(total_count)})
    table["town"] = rng.choice(["York", "Leeds", "Hull", None], total_count)
    table["size"] = np.where(rng.random(total_count) < 0.3, np.nan, rng.random(total_count))
    table["opened"] = (pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(900, size=total_count), "D")).astype(
        str
    )
    table["receipt"] = [f"r{index}" for index in range(total_count)]
    y = np.r_[data.y, data.y_test] + 2 * (table.town == "Hull") - 2 * table["size"].isna() + (table.opened > "2025")
    table.loc[::9, "opened"] = None
    train, test = table[:row_count], table[row_count:]
    save_table(train.assign(refund=y[:row_count], price=y[:row_count]), "train.csv")
    save_table(test.sample(frac=1, random_state=0), "test.csv")
    for name in data.oof:
        save_table(pd.DataFrame({"id": train.id, "pred": data.oof[name]}), f"oof/{name}.csv")
        save_table(pd.DataFrame({"id": test.id, "price": data.sub[name]}), f"sub/{name}.csv")
    return data, test, y[row_count:]


@pytest.mark.parametrize("command", ["auto", "stack", "stack --meta forest"])
def test_features_improve_the_score_and_are_used_by_apply_and_predict(command, cli):
    data, test, y_test = write_feature_dataset()
    assert "--features all" in cli(f"{command} --oof oof --sub sub -o baseline.csv")
    output = cli(f"{command} --oof oof --sub sub --features all -o a.csv --save a.json")
    assert "town, size, opened." in output  # The selected features.
    assert "receipt, refund" in output  # The excluded columns.
    submission = read_csv("a.csv")
    baseline_loss = root_mean_squared_error(y_test, read_csv("baseline.csv").price)
    assert root_mean_squared_error(y_test, submission.price) < 0.85 * baseline_loss

    cli("apply a.json --sub sub -o b.csv")
    pd.testing.assert_frame_equal(submission, read_csv("b.csv"))
    recipe = kblend.load_recipe("a.json")
    assert recipe.predict(test.assign(**data.sub)) == pytest.approx(submission.price.to_numpy())
    row = dict.fromkeys(data.sub, 12.0) | {"size": 0.5, "opened": "2024-06-01"}
    assert recipe.predict(row | {"town": "Hull"}) > recipe.predict(row | {"town": "Bath"}) + 0.7
    assert recipe.predict(row | {"town": "York", "opened": "2026-01-01"}) > recipe.predict(row | {"town": "York"}) + 0.3


@pytest.mark.parametrize(
    ("options", "error_type", "expected_pattern"),
    [
        ({"target": "price", "features": "town,price"}, kblend.UsageError, r"features.*price"),
        ({"features": "refund"}, kblend.DataError, "'refund'"),
        ({"features": "town", "meta": "ridge"}, kblend.UsageError, r"features.*gbm|gbm.*features"),
    ],
    ids=["target as feature", "missing from the test table", "linear meta-model"],
)
def test_invalid_features_are_rejected(options, error_type, expected_pattern):
    write_feature_dataset(600)
    with pytest.raises(error_type, match=expected_pattern):
        kblend.stack(oof="oof", sub="sub", **options)


def test_ambiguous_dates_are_not_used_as_categories():
    write_feature_dataset(600)
    for path in ("train.csv", "test.csv"):
        table = pd.read_csv(path)
        save_table(table.assign(opened=pd.to_datetime(table.opened).dt.strftime("%m/%d/%Y")), path)
    assert "opened" not in kblend.stack(oof="oof", sub="sub", features="all").predictor.columns
    with assert_raises_kind("ambiguous_dates", "opened", error_type=kblend.DataError):
        kblend.stack(oof="oof", sub="sub", features="opened")


def test_sentinel_does_not_cost_timestamps_their_precision():
    rng = np.random.default_rng(0)
    timestamps, signal = 1_700_000_000 + rng.integers(0, 120, 3000), rng.normal(size=3000)
    labels = pd.DataFrame(
        {"time": np.where(np.arange(3000) % 500, timestamps, 0), "y": signal + 3 * (timestamps % 60 >= 30)}
    )
    oof = {name: signal + 1.5 + rng.normal(0, 0.3, 3000) for name in ("aaa", "bbb")}
    assert kblend.stack(oof=oof, labels=labels, features="time").cv_score < 0.6

import numpy as np
import pandas as pd
import pytest

import kblend
from tests.helpers import assert_raises_kind
from tests.pools import make_dataset, save_table


@pytest.mark.parametrize("task", ["binary", "multiclass", "regression"])
@pytest.mark.parametrize("filler", [np.nan, 0.0])
def test_unfilled_oof_rows_are_omitted(task, filler):
    data = make_dataset(task)
    expected = kblend.stack(oof={name: p[400:] for name, p in data.oof.items()}, sub=data.sub, labels=data.y[400:])
    for p in data.oof.values():
        p[:400] = filler
    blend = kblend.stack(data.load_pool())
    assert blend.data()["rows"] == 200 and blend.cv_score == expected.cv_score
    assert kblend.stack(oof=data.oof, labels=data.y).cv_score == expected.cv_score


def test_model_with_many_missing_rows_is_an_error(cli):
    make_dataset().write_files(transform=lambda name, oof, sub: (oof[{"bbb": 30, "ccc": 200}.get(name, 0) :], sub))
    with assert_raises_kind("unfilled", "ccc", 400, 600):
        kblend.load(oof="oof", sub="sub")
    assert cli("stack --oof oof --exclude ccc --json")["rows"] == 570
    assert cli("stack --oof oof --force --json")["rows"] == 400


def test_predicted_zeros_are_kept():
    data = make_dataset()
    for split in (data.oof, data.sub):
        split["knn"] = np.where(split["ddd"] < 0.5, 0, split["ddd"])
    assert data.load_pool().rows == kblend.load(oof=data.oof, labels=data.y).rows == 600


def test_column_with_many_leading_missing_values_is_numeric():
    random = np.random.default_rng(0)
    labels = random.integers(3, size=9000)
    probabilities = random.dirichlet(np.ones(3), 9000) / 2 + np.eye(3)[labels] / 2 * (random.random((9000, 1)) < 0.6)
    probabilities /= probabilities.sum(axis=1, keepdims=True)
    probabilities[:2500] = np.nan
    save_table(pd.DataFrame(probabilities).add_prefix("prob_").assign(id=range(9000), target=labels), "oof/net.csv")
    assert kblend.load(oof="oof").rows == 6500

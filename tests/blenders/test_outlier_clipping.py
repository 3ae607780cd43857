import pytest

import kblend
from tests.pools import get_submission_values, make_dataset, read_csv


def test_clip_bounds_an_outlier_in_fit_apply_and_predict(cli):
    data = make_dataset("regression")
    data.sub["bbb"][7] = 1e30
    data.write_files()
    assert "--clip" in cli("stack --oof oof --sub sub", 1)
    cli("stack --oof oof --sub sub --clip -o a.csv --save a.json")
    submitted = read_csv("a.csv").iloc[:, 1].to_numpy()
    assert submitted.max() <= data.y.max()
    cli("apply a.json --sub sub -o b.csv")
    assert read_csv("b.csv").iloc[:, 1].to_numpy() == pytest.approx(submitted)
    assert kblend.load_recipe("a.json").predict(data.sub) == pytest.approx(submitted)


def test_clip_uses_the_valid_model_when_the_majority_has_an_outlier():
    data = make_dataset("regression")
    for name in ("aaa", "bbb", "ccc"):
        data.sub[name][7] = 1e47
    assert get_submission_values(kblend.avg(data.sub, clip=True)).max() < 1.5 * data.sub["ddd"].max()

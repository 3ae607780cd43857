import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import mean_squared_error

import kblend
from tests.helpers import assert_raises_kind, load_markup_pool
from tests.pools import TASKS, make_dataset


def write_outputs(cli):
    data = make_dataset().write_files()
    for name, arguments in {"all": "", "two": "--exclude aaa --exclude bbb", "one": "--models ddd"}.items():
        cli(f"stack --oof oof --sub sub {arguments} -o {name}.csv")
    return data


def get_column(result, key):
    return {row["name"]: row[key] for row in result["candidates"]}


def test_default_candidates_are_the_outputs_and_need_no_model_files(cli):
    write_outputs(cli)
    cli("avg --sub sub -o unscored.csv")
    shutil.rmtree("oof")
    result = cli("select --plot select.svg --json")
    assert result["selected"] == ["all.csv", "two.csv"] and Path("select.svg").stat().st_size
    history_scores = kblend.history().dropna(subset="cv_score").set_index("output")["cv_score"].to_dict()
    assert get_column(result, "cv_score") == pytest.approx(history_scores)
    assert sum(get_column(result, "win_probability").values()) == pytest.approx(1)
    assert (result["public_rows"], result["private_rows"]) == (50, 200)
    assert cli("select --count 1 --json")["selected"] == ["all.csv"]
    with assert_raises_kind("validation_required", "unscored.csv"):
        kblend.select(["all.csv", "unscored.csv"])


def test_near_duplicate_is_no_hedge():
    random = np.random.default_rng(0)
    y, errors = random.normal(size=2000), random.normal(size=(3, 2000))
    errors /= np.sqrt(np.mean(errors**2, axis=1, keepdims=True))
    oof = {
        "best": y + errors[0],
        "twin": y + 1.001 * errors[0],
        "other": y + 1.005 * errors[1],
        "weak": y + 2 * errors[2],
    }
    assert kblend.select(oof=oof, labels=y, force=True).selected == ["best", "other"]


def test_public_scores_count_by_their_rows(cli):
    write_outputs(cli)
    cli("history --note all.csv 0.7001 --note two.csv 0.8001")
    assert cli("select all.csv two.csv --count 1 --public-fraction 0.01 --json")["selected"] == ["all.csv"]
    assert cli("select all.csv two.csv --count 1 --test-rows 100000 --json")["selected"] == ["two.csv"]


@pytest.mark.parametrize("group_size", [1, 10])
def test_public_noise_matches_a_bootstrap_of_whole_groups(group_size):
    random = np.random.default_rng(0)
    y = random.normal(size=4000)
    oof = {name: y + np.repeat(random.normal(size=4000 // group_size), group_size) for name in "ab"}
    group = np.arange(4000) // group_size if group_size > 1 else None
    selection = kblend.select(oof=oof, labels=y, metric="mse", group=group, test_rows=5000, force=True)
    differences = []
    for _ in range(500):
        rows = random.choice(np.arange(4000).reshape(-1, group_size), 1000 // group_size).ravel()
        differences.append(np.subtract(*(mean_squared_error(y[rows], values[rows]) for values in oof.values())))
    assert selection.table["public_noise"].max() == pytest.approx(1.96 * np.std(differences), rel=0.12)


def test_models_and_external_submissions_are_candidates(cli):
    write_outputs(cli)
    kblend.history(lb={"all.csv": 0.8001, "aaa.csv": 0.7501, "notebook.csv": 0.9501})
    for line in ("all.csv sub/aaa.csv notebook.csv", "all.csv sub/aaa.csv notebook.csv --oof oof --sub sub"):
        result = cli(f"select {line} --json")
        assert result["selected"] == ["notebook.csv", "all.csv"]
        assert get_column(result, "public_score")["sub/aaa.csv"] == 0.7501
        assert [name for name, score in get_column(result, "cv_score").items() if score is None] == ["notebook.csv"]
    assert get_column(cli("select one.csv all.csv aaa --json"), "cv_score")["aaa"] > 0.5
    assert "no OOF" in cli("select all.csv notebook.csv")
    os.utime("sub/aaa.csv", (4e9, 4e9))
    assert get_column(cli("select all.csv aaa --oof oof --sub sub --json"), "public_score")["aaa"] is None


@pytest.mark.parametrize(("metric", "expected"), [("auc", "b.csv"), ("rmse", "a.csv")])
def test_candidates_without_oof_are_ranked_by_public_score(metric, expected):
    kblend.history(lb={"a.csv": 0.7, "b.csv": 0.8})
    selection = kblend.select(["a.csv", "b.csv"], count=1, metric=metric)
    assert selection.selected == [expected] and selection.win_probability is None and expected in repr(selection)


@pytest.mark.parametrize(
    ("task", "metric"), [*((task, None) for task in TASKS), ("binary", "f1"), ("multiclass", "accuracy")]
)
def test_blends_are_candidates(task, metric):
    pool = make_dataset(task).load_pool()
    blends = [kblend.stack(pool, metric=metric), kblend.avg(pool, metric=metric), kblend.stack(pool, metric=metric)]
    table = kblend.select([*blends, "ddd"]).table
    expected_scores = [blend.cv_score for blend in blends]
    assert list(table["cv_score"][["stack_1", "avg", "stack_3"]]) == pytest.approx(expected_scores)
    assert table["win_probability"].idxmin() == "ddd"


def test_mix_is_marked(cli):
    write_outputs(cli)
    cli("stack --oof oof --sub sub --exclude ddd --mix sub/ddd.csv=0.2 -o mixed.csv")
    assert get_column(cli("select all.csv mixed.csv --json"), "unvalidated_mix") == {
        "all.csv": False,
        "mixed.csv": True,
    }
    assert "--mix" in cli("select") and "--mix" in cli("history")


def test_invalid_candidates_are_rejected(cli):
    with assert_raises_kind("model_count"):
        kblend.select()
    write_outputs(cli)
    with assert_raises_kind("invalid_value", "all.csv"):
        kblend.select(["all.csv", "all.csv"])
    with assert_raises_kind("invalid_value", "public_fraction"):
        kblend.select(public_fraction=1)
    cli("stack --oof oof --sub sub --metric brier -o brier.csv")
    with assert_raises_kind("metric", "brier"):
        kblend.select()
    assert kblend.select(metric="brier").metric == "brier"


def test_names_are_displayed_as_text():
    selection = kblend.select(pool=load_markup_pool())
    assert "<script>" not in selection._repr_html_() and "\x1b" not in repr(selection)
    assert b"<script>" not in selection.plot().to_bytes("svg")


def test_history_plot_has_a_band_that_narrows_with_more_public_rows(cli):
    write_outputs(cli)
    with assert_raises_kind("missing_option"):
        kblend.history(plot="history.png")
    cli("history --note all.csv 0.81 --note two.csv 0.8 --note sub/aaa.csv 0.78 --plot history.png")

    def get_band_width(public_fraction):
        vertices = kblend.history(public_fraction=public_fraction).plot().axes[0].collections[0].get_paths()[0].vertices
        return np.ptp(vertices[vertices[:, 0] == vertices[0, 0], 1])

    assert Path("history.png").exists() and get_band_width(0.1) > 1.5 * get_band_width(0.5) > 0

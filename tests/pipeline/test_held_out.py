"""Comparisons use the predictions that a saved blend was fitted on."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import mean_squared_error, root_mean_squared_error

import kblend
from tests.pools import make_dataset

HELD_OUT_PATH = Path("old.csv.kblend.heldout")


def _retrain_models():
    """Add noise to every prediction file."""
    for index, path in enumerate(sorted([*Path("oof").iterdir(), *Path("sub").iterdir()])):
        frame = pd.read_csv(path)
        frame["pred_y" if "pred_y" in frame else "y"] += np.random.default_rng(index).normal(size=len(frame))
        frame.to_csv(path, index=False)


@pytest.fixture
def old_blend():
    make_dataset("regression").write_files()
    return kblend.stack(oof="oof", sub="sub", output="old.csv", save="old.json")


def test_against_uses_stored_predictions_after_retraining(old_blend):
    _retrain_models()
    blend = kblend.stack(oof="oof", sub="sub")
    comparison = blend.against("old.csv")
    assert comparison["earlier_cv_score"] == pytest.approx(old_blend.cv_score)
    assert comparison["gain"] == pytest.approx(old_blend.cv_score - blend.cv_score)
    changes = blend.submission.iloc[:, -1] - old_blend.submission.iloc[:, -1]
    assert comparison["mean_change"] == pytest.approx(changes.abs().mean())


def test_against_refits_unchanged_models_in_other_folds(old_blend):
    assert kblend.stack(oof="oof", sub="sub", folds=3).against("old.csv")["gain"] == 0
    _retrain_models()
    comparison = kblend.stack(oof="oof", sub="sub", folds=3).against("old.csv")
    assert comparison["earlier_cv_score"] == pytest.approx(old_blend.cv_score)


def test_changed_models_stop_a_refit(old_blend, monkeypatch):
    _retrain_models()
    with pytest.raises(kblend.DataError) as error:
        kblend.compare("old.json", "aaa", oof="oof")
    assert error.value.kind == "changed_model"
    monkeypatch.delattr("kblend.api.fit.fit_blend")
    with pytest.raises(kblend.DataError) as error:
        kblend.stack(oof="oof", against="old.json")
    assert error.value.kind == "changed_model"


def test_refit_prefers_the_unchanged_file_to_a_pool_model_of_the_same_name(old_blend):
    other = make_dataset("regression")
    other.oof["aaa"] = other.oof["ddd"] + 0.1
    other_pool = kblend.load(oof=other.oof, labels=other.y)
    assert kblend.compare("old.json", "bbb", other_pool).score_a == pytest.approx(old_blend.cv_score)


def test_refit_applies_the_saved_clip_bounds():
    data = make_dataset("regression")
    data.oof["aaa"][0] = 1e6
    data.write_files()
    blend = kblend.stack(oof="oof", sub="sub", clip=True, save="old.json")
    assert kblend.compare("old.json", "bbb").score_a == pytest.approx(blend.cv_score)


@pytest.mark.parametrize(
    ("task", "options"),
    [
        ("binary", {"metric": "f1"}),
        ("binary", {"metric": "logloss", "class_weights": {1: 3}}),
        ("multiclass", {"metric": "accuracy"}),
        ("multilabel", {"metric": "logloss"}),
        ("regression", {"row_weights": np.arange(600) % 4}),
        ("regression", {"group": np.arange(600) // 10}),
        ("regression", {"per": np.arange(600) % 3, "combine": "mean-sd", "metric": "pearson"}),
        ("regression", {"holdout": 0.3}),
        ("regression", {"time": np.arange(600)}),
    ],
)
def test_outputs_are_compared_without_their_inputs(task, options):
    make_dataset(task).write_files()
    first = kblend.stack(oof="oof", sub="sub", output="first.csv", **options)
    second = kblend.avg(oof="oof", sub="sub", exclude="aaa", output="second.csv", **options)
    shutil.rmtree("oof")
    comparison = kblend.compare("first.csv", "second.csv", resamples=100)
    assert (comparison.score_a, comparison.score_b) == pytest.approx((first.cv_score, second.cv_score))


def test_lists_are_compared_by_item():
    random = np.random.default_rng(0)
    items = np.array([[f"item{index}" for index in random.choice(50, 3, replace=False)] for _ in range(300)])
    target = items[np.arange(300), random.choice(3, 300, p=[0.6, 0.3, 0.1])]
    models = {"forward": [" ".join(row) for row in items], "reverse": [" ".join(row[::-1]) for row in items]}
    scores = []
    for name, cells in models.items():
        inputs = {"oof": {name: cells}, "sub": {name: cells[:50]}, "labels": target, "metric": "map@3"}
        scores.append(kblend.avg(**inputs, output=f"{name}.csv", save=f"{name}.json").cv_score)
    comparison = kblend.compare("forward.csv", "reverse.csv", resamples=100)
    assert [comparison.score_a, comparison.score_b] == pytest.approx(scores)
    with pytest.raises(kblend.DataError) as error:
        kblend.compare("forward.json", "reverse", oof=models | {"forward": models["reverse"]}, labels=target)
    assert error.value.kind == "changed_model"


def test_stored_rows_are_matched_by_id_and_rescored_under_another_metric(old_blend):
    frame = pd.read_csv("oof/bbb.csv").sample(400, random_state=0)
    frame.to_csv("subset.csv", index=False)
    comparison = kblend.compare("old.csv", "subset", oof="subset.csv", metric="mse")
    assert comparison.rows == 400
    assert comparison.score_a == pytest.approx(mean_squared_error(frame["y"], old_blend.oof[frame["id"]]))


def test_another_target_is_rejected(old_blend):
    data = make_dataset("regression", seed=1)
    with pytest.raises(kblend.DataError) as error:
        kblend.compare("old.csv", "aaa", oof=data.oof, labels=data.y)
    assert error.value.kind == "different_target"


def test_predictions_of_a_replaced_output_are_not_used(old_blend):
    stale_content = HELD_OUT_PATH.read_bytes()
    blend = kblend.avg(oof="oof", sub="sub", output="old.csv")
    HELD_OUT_PATH.write_bytes(stale_content)
    assert kblend.compare("old.csv", "aaa").score_a == pytest.approx(blend.cv_score)


def test_truncated_file_is_reported(old_blend):
    HELD_OUT_PATH.write_bytes(HELD_OUT_PATH.read_bytes()[:500])
    with pytest.raises(kblend.DataError) as error:
        kblend.compare("old.csv", "aaa")
    assert error.value.kind == "invalid_held_out"


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("recipe_path", ["old.json", "recipes/old.json"])
def test_paths_resolve_from_the_recipe(monkeypatch, version, recipe_path):
    data = make_dataset("regression")
    data.write_files()
    blend = kblend.stack(oof="oof", sub="sub", save=recipe_path)
    if version == 1:
        entries = json.loads(Path(recipe_path).read_text())
        del entries["directory"]
        Path(recipe_path).write_text(json.dumps(entries | {"version": 1}))
    project = Path.cwd().rename(Path.cwd().with_name("moved"))
    project.with_name("other").mkdir()
    monkeypatch.chdir(project.with_name("other"))
    make_dataset("regression", seed=1).write_files()
    comparison = kblend.compare(project / recipe_path, "aaa")
    assert comparison.score_a == pytest.approx(blend.cv_score)
    assert comparison.score_b == pytest.approx(root_mean_squared_error(data.y, data.oof["aaa"]))
    with pytest.raises(kblend.UsageError) as error:
        kblend.apply(project / recipe_path, sub=project / "sub", output=project / "oof/aaa.csv")
    assert error.value.kind == "overwrites_input"


@pytest.mark.parametrize("baseline", ["old.csv", "old.json"])
def test_a_recipe_imports_no_metric(baseline):
    data = make_dataset("regression")
    data.write_files()
    Path("metric.py").write_text("open('imported', 'w').close()\ndef score(a, b): return abs(a - b).mean()\n")
    kblend.stack(oof="oof", sub="sub", metric="rmse,metric.py", output="old.csv", save="old.json")
    Path("imported").unlink()
    assert kblend.compare(baseline, "aaa").metric == "rmse"
    kblend.monitor(baseline, oof=data.sub, labels=data.y_test, period=np.arange(250) // 50)
    assert not Path("imported").exists()

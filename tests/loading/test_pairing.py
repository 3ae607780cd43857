from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import kblend
from tests.helpers import TEST_IDS, assert_expected_blend, assert_raises_kind, compute_expected_blend, run_stack
from tests.pools import get_submission_values, make_dataset, save_table


@pytest.mark.parametrize(
    ("oof", "sub"),
    [
        ("oof_{}.csv", "sub_{}.csv"),
        ("{}__oof.csv", "{}__test_preds.csv"),
        ("{}_oof_train.csv", "{}_oof_test.csv"),
        ("OOF_{}.csv", "Submission_{}.csv"),
        ("oof_{}_cv0.9123.csv", "pred_{}_lb0.91.csv"),
        ("{}.csv", "{}_test.csv"),
        ("{}_pred.csv", "{}_test_pred.csv"),
        ("{}_val.csv", "{}.csv"),
        ("{}/oof.csv", "{}/submission.csv"),
        ("{}/train.csv", "{}/test.csv"),
        ("{}/oof_predictions.csv", "{}/final.csv"),
        ("train/{}.csv", "test/{}.csv"),
        ("{}Oof.csv", "{}Test.csv"),
    ],
)
def test_naming_schemes_in_one_directory(oof, sub):
    data = make_dataset().write_files("all", oof, sub)
    save_table(pd.DataFrame({"model": ["a", "b"], "score": [0.9, 0.8]}), "all/leaderboard.csv")
    save_table(data.build_frames("aaa")[1].assign(y=0.5), "all/sample_submission.csv")
    Path("all/notes.json").write_text("{}")
    blend = run_stack(oof="all", sub="all")
    assert [name[:3] for name in blend.weights.index] == list(data.oof)
    assert get_submission_values(blend) == pytest.approx(compute_expected_blend(data))
    assert len(kblend.score(oof="all")) == 4


def test_arrays_with_labels_and_folds_in_the_same_directory():
    data = make_dataset("multiclass")
    for name in data.oof:
        save_table(data.oof[name], f"all/oof_{name}.npy")
        save_table(data.sub[name], f"all/test_{name}.npy")
    save_table(data.y, "all/oof_labels.npy")
    save_table(data.folds % 3, "all/folds.npy")
    assert_expected_blend(data, oof="all", sub="all")
    assert kblend.stack(oof="all").gain["folds"] == 3
    save_table(data.folds % 4, "mine.npy")
    assert kblend.stack(oof="all", labels="all/oof_labels.npy", folds="mine.npy").gain["folds"] == 4


def test_file_for_each_fold():
    data = make_dataset()
    for name in data.oof:
        oof, sub = data.build_frames(name)
        for fold, factor in enumerate((0.999, 1.0, 1.001)):
            save_table(oof[fold::3], f"oof/{name}_fold{fold}.csv")
            save_table(sub.assign(y=0.5 + (sub["y"] - 0.5) * factor), f"sub/{name}_fold{fold}.csv")
    assert_expected_blend(data)


@pytest.mark.parametrize("task", ["binary", "regression"])
def test_wide_files(task):
    data = make_dataset(task)
    save_table(
        pd.DataFrame({"id": range(600), "outcome": data.y, **{f"oof_{name}": p for name, p in data.oof.items()}}),
        "oof/all.csv",
    )
    save_table(
        pd.DataFrame({"id": range(250), **{f"{name}_pred": p for name, p in reversed(data.sub.items())}}), "sub/all.csv"
    )
    assert list(assert_expected_blend(data).submission.columns) == ["id", "outcome"]
    assert list(run_stack(exclude="b*").weights.index) == ["aaa", "ccc", "ddd"]


def test_wide_oof_with_a_submission_for_each_model(cli):
    data = make_dataset().write_files(oof="unused/{}.csv")
    save_table(pd.DataFrame({"id": range(600), "y": data.y, **data.oof}), "oof/all.csv")
    assert_expected_blend(data, output="first.csv")
    cli("apply first.csv.kblend.json --sub sub -o again.csv")
    assert Path("again.csv").read_bytes() == Path("first.csv").read_bytes()


def test_explicit_pairs_unpaired_files_and_exclusions(cli):
    make_dataset().write_files()
    Path("sub/ddd.csv").rename("sub/final.csv")
    assert "--pair oof/ddd.csv sub/final.csv" in cli("stack --oof oof --sub sub", 1)
    assert list(cli("stack --oof oof --sub sub --pair oof/ddd.csv sub/final.csv --exclude 'a*' --json")["weights"]) == [
        "bbb",
        "ccc",
        "ddd",
    ]
    with assert_raises_kind("no_match", "zebra", error_type=kblend.UsageError):
        kblend.load(oof="oof", exclude="zebra")


def test_directory_for_each_model_and_fold():
    data = make_dataset()
    for name in data.oof:
        oof, sub = data.build_frames(name)
        for fold in range(5):
            save_table(oof[data.folds == fold], f"{name}/fold{fold}/oof.csv")
            save_table(sub, f"{name}/fold{fold}/submission.csv")
    assert assert_expected_blend(data, oof=".", sub=".").pool.rows == 600


@pytest.mark.parametrize(("task", "rows"), [("binary", 250), ("regression", 2500), ("multiclass", 250)])
def test_array_with_a_row_for_each_seed_is_averaged(task, rows):
    data = make_dataset(task, test_row_count=rows)
    for name in data.oof:
        for split, scores in (("oof", data.oof[name]), ("sub", data.sub[name])):
            perturbation = 1e-7 * (scores - scores.mean(axis=-1, keepdims=True))
            save_table(np.array([scores - perturbation, scores, scores + perturbation]), f"{split}/{name}.npy")
    assert_expected_blend(data, labels=data.y)


def test_name_with_a_score_and_a_decimal_hyperparameter():
    data = make_dataset()
    for name, rate in zip(data.oof, ("0.01", "0.05", "0.1", "0.2")):
        for path, frame in zip((f"oof_lr{rate}_cv0.83.csv", f"sub_lr{rate}.csv"), data.build_frames(name)):
            save_table(frame, path)
    assert get_submission_values(kblend.stack(oof=".", sub=".")) == pytest.approx(
        get_submission_values(kblend.stack(data.load_pool()))
    )


@pytest.mark.parametrize("layout", ["runs/{role}_{name}", "runs/{name}/{role}"])
def test_raw_test_predictions_take_precedence_over_hard_labels(layout):
    data = make_dataset()
    for name in data.oof:
        save_table(data.oof[name], layout.format(role="oof", name=name) + ".npy")
        save_table(data.sub[name], layout.format(role="test", name=name) + ".npy")
        submission = pd.DataFrame({"id": TEST_IDS, "won": (data.sub[name] > 0.5) * 1})
        save_table(submission, layout.format(role="submission", name=name) + ".csv")
    blend = kblend.stack(oof="runs", sub="runs", labels=data.y)
    assert list(blend.submission["id"]) == list(TEST_IDS)
    assert blend.submission["won"].to_numpy() == pytest.approx(get_submission_values(kblend.stack(data.load_pool())))


def test_test_file_may_have_a_column_for_each_fold():
    def transform(name, oof, sub):
        save_table(pd.DataFrame({"fold": range(3), "auc": [0.81, 0.83, 0.82]}), f"runs/{name}/cv_scores.csv")
        folds = {f"fold_{k}": sub["y"] * (1 + (k - 1) / 1e6) for k in range(3)}
        return oof, sub[["id"]].assign(**folds, mean=sub["y"])

    data = make_dataset().write_files(oof="runs/{}/oof.csv", sub="runs/{}/test.csv", transform=transform)
    assert_expected_blend(data, oof="runs", sub="runs")


def test_explicit_pairs_with_equal_stems_are_named_by_directory():
    data = make_dataset().write_files(oof="runs/{}/oof.csv", sub="runs/{}/sub.csv")
    pool = kblend.load(pair=[(f"runs/{name}/oof.csv", f"runs/{name}/sub.csv") for name in data.oof])
    assert list(pool.models) == list(data.oof)


@pytest.mark.parametrize("suffix", [" (1)", "_2019-02-13-21-05"])
def test_pairing_ignores_a_timestamp_or_download_number(suffix):
    data = make_dataset().write_files()
    Path("sub/aaa.csv").rename(f"sub/aaa{suffix}.csv")
    assert get_submission_values(run_stack()) == pytest.approx(compute_expected_blend(data), abs=1e-6)


def test_table_of_scores_is_not_a_test_file():
    data = make_dataset().write_files(oof="runs/{}/oof.csv")
    for name in data.oof:
        save_table(pd.DataFrame({"fold": range(3), "auc": [0.81, 0.83, 0.82]}), f"runs/{name}/cv_scores.csv")
    with assert_raises_kind("unpaired"):
        kblend.load(oof="runs", sub="runs")


def test_one_file_cannot_be_both_splits():
    make_dataset().write_files()
    with assert_raises_kind("unpaired", "oof/aaa.csv"):
        kblend.load(pair=[("oof/aaa.csv", "oof/aaa.csv")])

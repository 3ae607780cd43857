from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import kblend
from tests.helpers import TEST_IDS, assert_raises_kind, compute_expected_blend, compute_mean_submission, run_avg
from tests.loading.generator import accept_first_choices
from tests.pools import get_submission_values, make_dataset, read_csv, save_table

CLASS_NAMES = np.array(["low", "medium", "high"])


def write_model_files(data, oof, sub, suffix="csv"):
    for name in data.oof:
        save_table(oof(data.oof[name]), f"oof/{name}.csv")
        save_table(sub(data.sub[name]), f"sub/{name}.{suffix}")
    return data


def make_encoded_oof_builder(data):
    return lambda scores: pd.DataFrame(scores).add_prefix("pred_").assign(id=np.arange(600), target=data.y)


def write_sample(**columns):
    save_table(pd.DataFrame({"id": TEST_IDS, **columns}), "sample.csv")


def test_submission_follows_the_sample(cli):
    def transform(name, oof, sub):
        return oof, sub.assign(id=[f"{row:05d}" for row in range(250)])

    data = make_dataset().write_files(transform=transform)
    save_table(
        pd.DataFrame({"Row ID": [f"{row:05d}" for row in range(250)][::-1], "Transported": "False"}), "sample.csv"
    )
    cli("stack --oof oof --sub sub --sample sample.csv --metric accuracy -o out.csv")
    lines = Path("out.csv").read_text().splitlines()
    assert lines[0] == "Row ID,Transported" and lines[1].startswith("00249,")
    assert np.mean([line.endswith("True") for line in lines[:0:-1]] == (compute_expected_blend(data) > 0.5)) > 0.95


def test_named_submission_columns_keep_their_names():
    data = make_dataset("multiclass")
    write_model_files(
        data,
        make_encoded_oof_builder(data),
        lambda scores: pd.DataFrame(scores, columns=CLASS_NAMES).assign(id=TEST_IDS),
    )
    write_sample(medium=0.3, high=0.3, low=0.3)
    assert not kblend.plan(oof="oof", sub="sub", sample="sample.csv", output="plan.toml").is_resolved
    accept_first_choices("plan.toml")
    assert kblend.avg(plan="plan.toml").submission[CLASS_NAMES].to_numpy() == pytest.approx(
        compute_mean_submission(data)
    )
    write_sample(grade="low")
    assert list(kblend.avg(plan="plan.toml", metric="accuracy").submission["grade"]) == list(
        CLASS_NAMES[compute_mean_submission(data).argmax(axis=1)]
    )


@pytest.mark.parametrize(
    ("task", "labels"),
    [("multiclass", CLASS_NAMES), ("multiclass", [1, 2, 3]), ("binary", ["shy", "bold"]), ("binary", [1, 2])],
)
def test_encoded_target_requires_the_original_labels(task, labels):
    data, labels = make_dataset(task), np.array(labels)
    write_model_files(data, make_encoded_oof_builder(data), pd.DataFrame, "npy")
    write_sample(target=labels[-1])
    with assert_raises_kind("columns", "sample.csv"):
        run_avg(metric="accuracy")
    save_table(pd.DataFrame({"id": np.arange(600), "size": np.arange(600) / 7, "target": labels[data.y]}), "train.csv")
    codes = (
        compute_mean_submission(data).argmax(axis=1)
        if task == "multiclass"
        else (compute_mean_submission(data) > 0.5).astype(int)
    )
    assert list(run_avg(metric="accuracy")["target"]) == list(labels[codes])


def test_numbered_classes_with_an_unsorted_header_are_ambiguous():
    data = make_dataset("multiclass")
    write_model_files(data, make_encoded_oof_builder(data), pd.DataFrame, "npy")
    write_sample(low=0.3, medium=0.3, high=0.3)
    for force in (False, True):
        with assert_raises_kind("ambiguous", "classes = "):
            run_avg(force=force)
    kblend.plan(oof="oof", sub="sub", sample="sample.csv", output="plan.toml")
    accept_first_choices("plan.toml")
    assert kblend.avg(plan="plan.toml").submission[CLASS_NAMES].to_numpy() == pytest.approx(
        compute_mean_submission(data)
    )


def test_order_of_unnamed_class_columns_is_suggested():
    data = make_dataset("multiclass")
    with assert_raises_kind("ambiguous"):
        data.load_pool(labels=CLASS_NAMES[data.y])
    blend = kblend.avg(oof=data.oof, sub=data.sub, labels=CLASS_NAMES[data.y], yes=True)
    assert blend.submission[CLASS_NAMES].to_numpy() == pytest.approx(compute_mean_submission(data))


@pytest.mark.parametrize(
    "columns", [{"y": 0.5, "Usage": "Public"}, {"date": "2024-01-31", "y": 0.5}, {"y": 0, "week": 3}]
)
def test_other_sample_columns_are_copied(columns):
    data = make_dataset().write_files()
    write_sample(**columns)
    result = run_avg()
    assert result["y"].to_numpy() == pytest.approx(compute_mean_submission(data))
    assert result.drop(columns="y").to_dict("list") == pd.read_csv("sample.csv").drop(columns="y").to_dict("list")


def test_sample_with_a_column_for_each_of_two_classes():
    data = make_dataset().write_files()
    write_sample(yes=0.5, no=0.5)
    assert run_avg()[["yes", "no"]].to_numpy() == pytest.approx(
        np.column_stack([compute_mean_submission(data), 1 - compute_mean_submission(data)])
    )


def test_sample_determines_the_task_without_labels():
    data = make_dataset()
    write_sample(y=0.5)
    class_pairs = {name: np.column_stack([1 - scores, scores]) for name, scores in data.sub.items()}
    assert get_submission_values(kblend.avg(class_pairs, sample="sample.csv")) == pytest.approx(
        compute_mean_submission(data)
    )
    data = make_dataset("multiclass")
    write_sample(a=1 / 3, b=1 / 3, c=1 / 3)
    logits = {name: np.log(scores) + 2 for name, scores in data.sub.items()}
    assert get_submission_values(kblend.avg(logits, sample="sample.csv")) == pytest.approx(
        compute_mean_submission(data)
    )


def test_unlabeled_submissions_with_different_class_orders_are_rejected():
    subs = make_dataset("multiclass").sub
    with assert_raises_kind("permuted_classes", "bbb"):
        kblend.avg({**subs, "bbb": subs["bbb"][:, [0, 2, 1]]})
    subs = make_dataset().sub
    with assert_raises_kind("inverted"):
        kblend.avg({"aaa": subs["aaa"], "bbb": 1 - subs["bbb"]})


def test_output_keeps_the_submissions_column_order(cli):
    make_dataset("multitarget").write_files(transform=lambda name, oof, sub: (oof, sub[["mass", "id", "height"]]))
    cli("stack --oof oof --sub sub -o out.csv")
    assert list(read_csv("out.csv")) == ["mass", "id", "height"]


def test_sample_of_labels_warns_unless_a_metric_is_stated(cli):
    make_dataset().write_files()
    write_sample(y=TEST_IDS % 2)
    line = "stack --oof oof --sub sub --sample sample.csv"
    assert "Warning" in cli(line)
    assert "Warning" not in cli(f"{line} --metric auc")


def test_output_keeps_a_key_before_the_id_and_omits_a_feature_after_it():
    def add_key_and_feature(frame):
        frame = frame.assign(query_id=frame["id"] // 10, age=frame["id"] % 53)
        return frame[["query_id", *frame.columns.drop("query_id")]]

    make_dataset().write_files(transform=lambda name, oof, sub: (add_key_and_feature(oof), add_key_and_feature(sub)))
    submission = kblend.stack(oof="oof", sub="sub", folds=0).submission
    assert list(submission) == ["query_id", "id", "y"]
    assert list(submission["query_id"]) == list(submission["id"] // 10)

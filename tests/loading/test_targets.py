from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import kblend
from tests.helpers import TEST_IDS, assert_expected_blend, assert_raises_kind, compute_expected_blend, run_stack
from tests.pools import get_submission_values, make_dataset, read_csv, save_table


def test_none_and_na_are_class_names():
    label_texts = {"ant": "NA", "bee": "None", "cat": "Some"}

    def transform(name, oof, sub):
        return oof.replace({"species": label_texts}).rename(columns=lambda c: label_texts.get(c[5:], c)), sub.rename(
            columns=label_texts
        )

    assert_expected_blend(make_dataset("multiclass").write_files(transform=transform))


@pytest.mark.parametrize("labels", [("Absent", "Present"), ("good", "bad")])
def test_positive_class_follows_the_predictions(labels):
    data = make_dataset().write_files(transform=lambda name, oof, sub: (oof.assign(y=np.array(labels)[oof["y"]]), sub))
    assert_expected_blend(data)
    assert set(get_submission_values(run_stack(metric="accuracy"))[compute_expected_blend(data) > 0.9]) == {labels[1]}
    with assert_raises_kind("inverted"):
        run_stack(positive=labels[0])


def test_labels_from_a_discovered_training_table(cli):
    data = make_dataset("regression").write_files(transform=lambda name, oof, sub: (oof.drop(columns="y"), sub))
    assert "--labels" in cli("stack --oof oof --sub sub", 2)
    save_table(
        pd.DataFrame({"size": np.cos(data.y), "y": data.y, "id": np.arange(600) + 1}).sample(frac=1), "train.csv"
    )
    assert "Labels: column 'y' of train.csv" in cli("stack --oof oof --sub sub")
    assert_expected_blend(data)


def test_ambiguous_target_raises_a_question(cli):
    data = make_dataset("regression").write_files(
        transform=lambda name, oof, sub: (oof.drop(columns="y").rename(columns={"pred_y": "pred"}), sub)
    )
    labels = pd.DataFrame({"id": np.arange(600) + 1, "size": np.cos(data.y), "price": data.y})
    save_table(labels, "labels.csv")
    assert "Labels: column 'price'" in cli("score --oof oof --labels labels.csv")
    save_table(labels.assign(questions=data.y + np.random.default_rng(5).normal(size=600)), "labels.csv")
    assert "--target price" in cli("score --oof oof --labels labels.csv", 1)
    assert_expected_blend(data, labels="labels.csv", target="price")


@pytest.mark.parametrize("names", [{"y": "score"}, {"pred_y": "score"}])
def test_score_column_may_be_the_target_or_the_prediction(names):
    assert_expected_blend(
        make_dataset("regression").write_files(
            transform=lambda name, *splits: (split.rename(columns=names) for split in splits)
        )
    )


def test_text_labels_as_target_and_prediction():
    data, class_names = make_dataset("multiclass"), np.array(["ant", "bee", "cat"])
    for name, scores in data.oof.items():
        save_table(
            pd.DataFrame({"id": range(600), "target": class_names[data.y], "pred": class_names[scores.argmax(axis=1)]}),
            f"oof/{name}.csv",
        )
    expected = np.mean(data.oof["bbb"].argmax(axis=1) == data.y)
    assert kblend.score(oof="oof", metric="accuracy").loc["bbb", "score"] == pytest.approx(expected)


def test_submission_header_identifies_the_target():
    data = make_dataset("multiclass")
    data.write_files(transform=lambda name, oof, sub: (oof.iloc[:, 1:4], sub), oof="oof/{}.npy")
    species = np.array(["ant", "bee", "cat"])[data.y]
    save_table(pd.DataFrame({"id": np.arange(600), "site": list("ab") * 300, "species": species}), "train.csv")
    assert get_submission_values(kblend.stack(oof="oof", sub="sub")) == pytest.approx(
        get_submission_values(kblend.stack(data.load_pool()))
    )


@pytest.mark.parametrize("command", [kblend.climb, kblend.stack, kblend.auto])
def test_multilabel_target_without_positives(command):
    data = make_dataset("multilabel")
    save_table(pd.DataFrame({"id": np.arange(600), "red": data.y[:, 0], "round": 0}), "targets.csv")
    blend = command(oof=data.oof, sub=data.sub, labels="targets.csv", metric="logloss")
    assert roc_auc_score(data.y_test[:, 0], get_submission_values(blend)[:, 0]) > 0.75


def test_two_encoded_classes_get_their_names_without_a_sample():
    data, names = make_dataset().write_files(), np.array(["shy", "bold"])
    save_table(pd.DataFrame({"id": np.arange(600) + 1, "y": names[data.y]}), "train.csv")
    result = kblend.avg(oof="oof", sub="sub", metric="accuracy").submission
    assert np.mean(result["y"] == names[data.y_test]) > 0.65


@pytest.mark.parametrize("name_pattern", ["true_{}", "{}_true", "y_{}"])
def test_targets_match_without_label_tokens(name_pattern):
    def add_label_tokens(name, oof, sub):
        return oof.rename(columns={values: name_pattern.format(values) for values in ("height", "mass")}), sub.iloc[
            :, [0, 2, 1]
        ]

    data = make_dataset("multitarget").write_files(transform=add_label_tokens)
    save_table(pd.DataFrame({"id": TEST_IDS, "height": 0, "mass": 0}), "sample.csv")
    blend = kblend.stack(oof="oof", sub="sub", sample="sample.csv")
    assert get_submission_values(blend) == pytest.approx(get_submission_values(kblend.stack(data.load_pool())))


def test_feature_shared_by_the_files_is_not_the_target(cli):
    data = make_dataset("regression")
    earlier = np.r_[data.y, data.y_test] + np.random.default_rng(0).normal(0, 4, 850)
    save_table(pd.DataFrame({"id": np.arange(600), "earlier": earlier[:600], "price": data.y}), "train.csv")
    for name in data.oof:
        save_table(
            pd.DataFrame({"id": np.arange(600), "earlier": earlier[:600], "pred": data.oof[name]}), f"oof/{name}.csv"
        )
        save_table(pd.DataFrame({"id": TEST_IDS, "earlier": earlier[600:], "pred": data.sub[name]}), f"sub/{name}.csv")
    assert "--target price --labels train.csv" in cli("score --oof oof --yes", 1)
    assert_expected_blend(data, target="price", labels="train.csv")


@pytest.mark.parametrize("oof", ["'runs/*/oof.csv'", "runs/a/oof.csv --oof runs/b/oof.csv"])
def test_data_is_searched_from_the_common_parent_directory(cli, oof):
    random = np.random.default_rng(0)
    grades = random.integers(1, 7, 500)
    save_table(pd.DataFrame({"id": np.arange(300), "score": grades[:300]}), "input/train.csv")
    save_table(pd.DataFrame({"id": np.arange(300, 500), "score": 3}), "input/sample_submission.csv")
    for name in "ab":
        table = pd.DataFrame({"id": np.arange(500), "labels": grades - 1, "score": grades})
        table["pred"] = table.labels + random.normal(0, 0.2, 500)
        save_table(table[:300], f"runs/{name}/oof.csv")
        save_table(table[300:][["id", "pred"]], f"runs/{name}/test_pred.csv")
    cli(f"stack --oof {oof} --sub 'runs/*/test_pred.csv' --metric qwk --yes -o out.csv")
    assert np.mean(pd.read_csv("out.csv")["score"] == grades[300:]) > 0.95


def test_logits_with_an_offset_are_classes_and_numbered_regressors_are_not():
    random = np.random.default_rng(0)
    labels, names = random.integers(4, size=800), [f"out_{index}" for index in range(4)]
    logits = 2 * np.eye(4)[labels] + random.normal(size=(800, 4)) + random.normal(0, 3, (800, 1))
    regressions = labels[:, None] * np.array([0.5, 0.7, 0.9, 1]) + random.normal(size=(800, 4))
    for table, kind in ((logits, "multiclass"), (regressions, "regression")):
        save_table(pd.DataFrame(table, columns=names).assign(target=labels), "oof_net.csv")
        assert kblend.plan(oof="oof_net.csv").plan.task == kind


def test_partially_labeled_rows_are_reported(caplog):
    random = np.random.default_rng(0)
    y_true = pd.DataFrame(random.normal(size=(300, 2)), columns=["a", "b"])
    oof = {name: y_true + random.normal(0, 0.3, y_true.shape) for name in ("one", "two")}
    y_true.loc[:99, "a"] = np.nan
    assert kblend.load(oof=oof, labels=y_true).rows == 200
    assert "100 OOF rows have labels for only some targets" in caplog.text
    y_true.loc[100:, "b"] = np.nan
    with assert_raises_kind("unfilled"):
        kblend.load(oof=oof, labels=y_true)


def drop_target(name, oof, sub):
    return oof.drop(columns="y"), sub


def test_table_with_the_submission_column_takes_precedence():
    data = make_dataset().write_files(transform=drop_target)
    ids = read_csv("oof/aaa.csv")["id"]
    save_table(pd.DataFrame({"id": ids, "device": ids % 2}), "input/train_identity.csv")
    save_table(pd.DataFrame({"id": ids, "amount": ids % 17, "y": data.y}), "input/train_transaction.csv")
    assert_expected_blend(data)


@pytest.mark.parametrize("separator", [",", " "])
def test_labels_are_found_in_the_data_directory(separator):
    data = make_dataset().write_files(oof="build/val/{}.csv", sub="build/tst/{}.csv", transform=drop_target)
    ids = read_csv("build/val/aaa.csv")["id"]
    Path("input").mkdir()
    table = pd.DataFrame({"id": ids, "age": ids % 17, "size": ids % 5, "town": "a", "y": data.y})
    table.to_csv("input/train.csv", sep=separator, index=False)
    assert_expected_blend(data, oof="build/val", sub="build/tst")


def test_training_table_may_have_a_prefix():
    data = make_dataset().write_files(transform=drop_target)
    ids = read_csv("oof/aaa.csv")["id"]
    save_table(pd.DataFrame({"id": ids, "age": ids % 17, "size": ids % 5, "y": data.y}), "input/application_train.csv")
    assert_expected_blend(data)


def test_data_is_found_in_an_unpacked_competition_directory():
    data = make_dataset().write_files(
        transform=lambda name, oof, sub: (oof.drop(columns="y"), sub.rename(columns={"y": "test_pred"}))
    )
    save_table(read_csv("oof/aaa.csv")[["id"]].assign(y=data.y), "series-e7/train.csv")
    save_table(read_csv("sub/aaa.csv")[["id"]].assign(y=0.5), "series-e7/sample_submission.csv")
    assert list(assert_expected_blend(data).submission) == ["id", "y"]


def test_training_table_identifies_arrays_with_extra_rows():
    data = make_dataset()
    save_table(pd.DataFrame({"id": range(len(data.y)), "y": data.y}), "train.csv")
    for name, oof in data.oof.items():
        np.save(f"oof_{name}.npy", oof if name == "aaa" else np.concatenate([oof, oof[:100]]))
    questions = kblend.plan(oof="oof_*.npy", output="plan.toml").questions
    assert len(questions) == 3
    assert all(f"oof_{name}.npy" in question.text for name, question in zip(["bbb", "ccc", "ddd"], questions))
    assert kblend.score(plan="plan.toml").score["bbb"] == pytest.approx(roc_auc_score(data.y, data.oof["bbb"]))

import numpy as np
import pandas as pd
import pytest
from scipy.special import logit

import kblend
from tests.helpers import TEST_IDS, assert_expected_blend, assert_raises_kind, compute_expected_blend
from tests.pools import get_submission_values, make_dataset, read_csv, save_table


def add_index_column(frame):
    return frame.reset_index().rename(columns={"index": "Unnamed: 0"})


COLUMN_TRANSFORMS = {
    "saved index": lambda name, oof, sub: (add_index_column(oof), add_index_column(sub)),
    "no ids": lambda name, oof, sub: (oof.drop(columns="id"), sub.drop(columns="id")),
    "one file without ids": lambda name, oof, sub: (
        (oof.drop(columns="id"), sub.drop(columns="id")) if name == "aaa" else (oof, sub)
    ),
    "row numbers in fold order": lambda name, oof, sub: (
        oof.assign(id=oof["id"] - 1).rename(columns={"id": "row_idx"}).sample(frac=1),
        sub,
    ),
    "unconventional id name": lambda name, oof, sub: (oof.rename(columns={"id": "Patient"}).sample(frac=1), sub),
    "features": lambda name, oof, sub: (
        oof.assign(age=np.sin(oof["id"]), town="Leeds"),
        sub.assign(age=np.sin(sub["id"])),
    ),
    "hard label too": lambda name, oof, sub: (oof.assign(label=(oof["pred_y"] > 0.5).astype(int)), sub),
    "two columns": lambda name, oof, sub: (
        (oof.drop(columns="pred_y").assign(prob_1=oof["pred_y"], prob_0=1 - oof["pred_y"]), sub)
        if name == "bbb"
        else (oof, sub)
    ),
    "label encodings": lambda name, oof, sub: (
        oof.assign(
            y=oof["y"].map({"aaa": {0: "No", 1: "Yes"}, "bbb": {0: "FALSE", 1: "TRUE"}}.get(name, {0: 0, 1: 1}))
        ),
        sub,
    ),
    "target under other names": lambda name, oof, sub: (
        oof.rename(columns={"y": f"actual_{name}", "pred_y": name}),
        sub,
    ),
    "predictions called target": lambda name, oof, sub: (
        oof.rename(columns={"y": "y_true", "pred_y": "target"}),
        sub.rename(columns={"y": "target"}),
    ),
    "headers": lambda name, oof, sub: (oof.rename(columns=lambda c: f" {c.upper()} ") if name == "ccc" else oof, sub),
    "logits in one split": lambda name, oof, sub: (
        oof.assign(pred_y=logit(oof["pred_y"])) if name == "bbb" else oof,
        sub,
    ),
    "percentages": lambda name, oof, sub: (oof, sub.assign(y=100 * sub["y"]) if name == "bbb" else sub),
}


def write_submissions(data, columns):
    frames = {name: pd.DataFrame({"id": TEST_IDS, **columns(scores)}) for name, scores in data.sub.items()}
    for name, frame in frames.items():
        save_table(frame.sample(frac=1, random_state=0) if name == "bbb" else frame, f"sub/{name}.csv")
    return sum(frames.values()) / len(frames)


@pytest.mark.parametrize("transform", COLUMN_TRANSFORMS)
def test_column_variants_give_the_same_blend(transform):
    assert_expected_blend(make_dataset().write_files(transform=COLUMN_TRANSFORMS[transform]))


@pytest.mark.parametrize(
    "names",
    [
        ["prob_cat", "prob_bee", "prob_ant"],
        ["2", "1", "0"],
        ["Cat_proba", "Bee_proba", "Ant_proba"],
        ["class_3", "class_2", "class_1"],
    ],
)
def test_class_columns_in_any_order(names):
    def transform(name, oof, sub):
        renamed = dict(zip(["pred_cat", "pred_bee", "pred_ant"], names))
        return (
            (oof[["id", "species", *renamed]].rename(columns=renamed), sub[["cat", "id", "ant", "bee"]])
            if name == "bbb"
            else (oof, sub)
        )

    assert_expected_blend(make_dataset("multiclass").write_files(transform=transform))


@pytest.mark.parametrize("with_sample", [False, True])
@pytest.mark.parametrize(
    "columns",
    [
        lambda scores: {"cases": scores[:, 0], "deaths": (40 * scores[:, 1]).astype(int)},
        lambda scores: {"height": scores[:, 0], "unscored": 0.0, "mass": scores[:, 1]},
        lambda scores: {"height": scores[:, 0], "mass": np.sqrt(TEST_IDS)},
    ],
    ids=["integers", "constant", "equal in all files"],
)
def test_average_keeps_every_column(cli, columns, with_sample):
    expected = write_submissions(make_dataset("multitarget"), columns)
    save_table(pd.DataFrame(1, TEST_IDS, expected.columns).assign(id=TEST_IDS), "sample.csv")
    cli("avg sub -o out.csv --save blend.json" + " --sample sample.csv" * with_sample)
    pd.testing.assert_frame_equal(read_csv("out.csv"), expected, check_dtype=False)
    for name in ("aaa", "bbb", "ccc", "ddd"):
        save_table(read_csv(f"sub/{name}.csv").sort_values("id")[:40], f"new/{name}.csv")
    pd.testing.assert_frame_equal(kblend.apply("blend.json", sub="new").submission, expected[:40], check_dtype=False)


def test_rounded_copy_of_a_prediction_is_not_averaged():
    expected = write_submissions(
        make_dataset("regression"), lambda scores: {"raw": scores, "grade": scores.round().astype(int)}
    )
    assert get_submission_values(kblend.avg("sub")) == pytest.approx(expected["raw"])


def test_unpredicted_sample_column_that_differs_between_submissions_is_an_error():
    make_dataset("regression").write_files(
        transform=lambda name, oof, sub: (oof, sub.assign(spread=(sub["y"] ** 2).astype(int)))
    )
    save_table(pd.DataFrame({"id": TEST_IDS, "y": 0, "spread": 100}), "sample.csv")
    with assert_raises_kind("columns", "sample.csv", "spread"):
        kblend.stack(oof="oof", sub="sub", sample="sample.csv")


def test_hard_labels_in_fold_files_are_not_averaged_as_numbers(cli):
    data = make_dataset("multiclass")
    save_table(pd.DataFrame({"id": np.arange(600), "label": data.y}), "train.csv")
    for name in data.oof:
        save_table(pd.DataFrame({"id": np.arange(600), "label": data.oof[name].argmax(axis=1)}), f"oof/{name}.csv")
        for fold, labels in enumerate([data.sub[name].argmax(axis=1), data.y_test]):
            save_table(pd.DataFrame({"id": TEST_IDS, "label": labels}), f"sub/{name}_fold{fold}.csv")
    assert "--task multiclass" in cli("stack --oof oof --sub sub --metric accuracy", 2)
    cli("stack --oof oof --sub sub --metric accuracy --task multiclass -o out.csv")
    assert np.mean(read_csv("out.csv")["label"] == data.y_test) > 0.9


@pytest.mark.parametrize("labels", [None, "train.csv"])
def test_features_of_a_wide_file_are_not_models(labels):
    data, ratio = make_dataset(), np.random.default_rng(0).random(850)
    train = pd.DataFrame({"id": np.arange(600), "ratio": ratio[:600], "target": data.y})
    save_table(train, "train.csv")
    save_table(train.assign(**data.oof), "oof.csv")
    save_table(pd.DataFrame({"id": TEST_IDS, "ratio": ratio[600:], **data.sub}), "preds.csv")
    assert set(kblend.load(oof="oof.csv", sub="preds.csv", labels=labels).models) == set(data.oof)


def test_integer_labels_with_a_confidence_are_not_averaged_by_default(cli):
    write_submissions(
        make_dataset("multiclass"), lambda scores: {"label": scores.argmax(axis=1), "confidence": scores.max(axis=1)}
    )
    assert "--method vote" in cli("avg sub", 2)


def test_columns_with_mixed_prefixes_are_averaged_separately():
    expected = write_submissions(
        make_dataset("multiclass"),
        lambda values: {"prob_ant": values[:, 0], "prob_bee": values[:, 1], "confidence": values.max(axis=1)},
    )
    pd.testing.assert_frame_equal(kblend.avg("sub").submission, expected, check_dtype=False)


def test_sample_may_have_a_probability_and_its_label(cli):
    make_dataset().write_files(transform=lambda name, oof, sub: (oof, sub.rename(columns={"y": "prob"})))
    save_table(pd.DataFrame({"id": TEST_IDS, "prob": 0.5, "y": 0}), "sample.csv")
    cli("stack --oof oof --sub sub --sample sample.csv --folds 0 -o out.csv")
    output, expected = read_csv("out.csv"), compute_expected_blend(make_dataset())
    assert list(output) == ["id", "prob", "y"]
    assert output["prob"].to_numpy() == pytest.approx(expected)
    assert list(output["y"]) == list(expected > 0.5)


def test_passthrough_column_is_read_from_the_new_files(cli):
    data = make_dataset("multitarget")
    write_submissions(data, lambda scores: {"height": scores[:, 0], "rain": 0})
    cli("avg sub --save blend.json")
    write_submissions(data, lambda scores: {"height": scores[:, 0] + 0.01, "rain": 7})
    assert set(kblend.apply("blend.json", sub="sub").submission["rain"]) == {7}
    write_submissions(data, lambda scores: {"height": scores[:, 0], "rain": scores[:, 1].astype(int)})
    with assert_raises_kind("columns", "rain"):
        kblend.apply("blend.json", sub="sub")


def test_sample_selects_the_prediction_column():
    expected = write_submissions(make_dataset(), lambda scores: {"y": scores, "rank": scores.argsort().argsort()})
    save_table(pd.DataFrame({"id": TEST_IDS, "y": 0}), "sample.csv")
    assert get_submission_values(kblend.avg("sub", sample="sample.csv")) == pytest.approx(expected["y"])


def test_confidence_column_is_not_a_class():
    def add_confidence(name, oof, sub):
        sub = sub.set_axis(oof.columns[:4], axis=1)
        return [split.assign(confidence=split.filter(like="pred_").max(axis=1)) for split in (oof, sub)]

    data = make_dataset("multiclass").write_files(transform=add_confidence)
    assert get_submission_values(kblend.stack(oof="oof", sub="sub")) == pytest.approx(
        get_submission_values(kblend.stack(data.load_pool()))
    )

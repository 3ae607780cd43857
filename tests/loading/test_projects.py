"""Project directories that contain the competition's tables and the predictions."""

from decimal import Decimal
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import kblend
from tests.helpers import TEST_IDS, assert_expected_blend, assert_raises_kind, compute_expected_blend, run_stack
from tests.loading.generator import accept_first_choices
from tests.pools import get_submission_values, make_dataset, read_csv, save_table


def write_arrays(data, **columns):
    for name in data.oof:
        save_table(data.oof[name], f"oof/{name}.npy")
        save_table(data.sub[name], f"sub/{name}.npy")
    save_table(pd.DataFrame({"id": np.arange(600), **columns, "y": data.y}), "train.csv")
    return data


def test_arrays_follow_the_test_table_where_the_sample_is_in_another_order(cli):
    data = write_arrays(make_dataset())
    save_table(pd.DataFrame({"id": TEST_IDS, "age": 1}), "test.csv")
    save_table(pd.DataFrame({"id": TEST_IDS[::-1], "y": 0.5}), "sample_submission.csv")
    assert "--test test.csv" in cli("stack --oof oof --sub sub", status=1)
    cli("plan --oof oof --sub sub -o plan.toml", status=1)
    accept_first_choices("plan.toml")
    for blend in (run_stack(test="test.csv"), kblend.stack(plan="plan.toml", folds=0)):
        assert (
            get_submission_values(blend) == pytest.approx(compute_expected_blend(data)[::-1])
            and blend.submission.id[0] == TEST_IDS[-1]
        )


@pytest.mark.parametrize("name", ["sample_submission", "gender_submission", "submission_format"])
def test_discovered_sample_provides_the_ids_of_arrays(name):
    write_arrays(make_dataset())
    save_table(pd.DataFrame({"id": TEST_IDS, "y": 0}), f"data/{name}.csv")
    assert run_stack().submission.id.tolist() == TEST_IDS.tolist()


def test_discovered_sample_names_the_output_column():
    data = make_dataset().write_files(transform=lambda _, oof, sub: (oof, sub.rename(columns={"y": "proba"})))
    save_table(pd.DataFrame({"id": TEST_IDS, "y": 0.5}), "data/sample_submission.csv")
    assert list(assert_expected_blend(data).submission) == ["id", "y"]


def test_label_column_of_the_sample_is_derived_from_the_probability(cli):
    data = make_dataset().write_files(transform=lambda _, oof, sub: (oof, sub.assign(hard=(sub.y > 0.5) * 1)))
    save_table(pd.DataFrame({"id": TEST_IDS, "hard": 0, "y": 0}), "data/SampleSubmission.csv")
    blend = run_stack(output="first.csv")
    assert blend.submission.y.to_numpy() == pytest.approx(compute_expected_blend(data))
    assert blend.submission.hard.tolist() == (compute_expected_blend(data) > 0.5).tolist()
    assert blend.predict(data.sub) == pytest.approx(blend.submission[["hard", "y"]].to_numpy())
    cli("apply first.csv --sub sub -o second.csv")
    assert read_csv("first.csv").equals(read_csv("second.csv"))


def test_fold_arrays_are_aligned_by_the_fold_column():
    data = write_arrays(make_dataset())
    read_csv("train.csv").assign(kfold=data.folds).to_csv("train_folds.csv", index=False)
    for name, oof in data.oof.items():
        Path(f"oof/{name}.npy").unlink()
        for fold in range(5):
            save_table(oof[data.folds == fold], f"oof/{name}_fold{fold}.npy")
    with assert_raises_kind("ambiguous", 'order = "folds"'):
        run_stack()
    assert get_submission_values(run_stack(yes=True)) == pytest.approx(
        get_submission_values(kblend.stack(data.load_pool(), folds=0)), abs=0.01
    )


def test_shuffled_oof_is_reported():
    data = make_dataset()
    np.random.default_rng(0).shuffle(data.oof["bbb"])
    findings = kblend.stack(data.load_pool()).data()["findings"]
    assert [(finding["model"], finding["kind"]) for finding in findings] == [("bbb", "shuffled")]


@pytest.mark.parametrize("inverse", [None, "expm1"])
def test_target_copy_in_unknown_units_is_an_error(inverse):
    def to_shifted_log(values):
        return np.log(values + 2e4)

    def transform(_, oof, sub):
        return oof.assign(y=to_shifted_log(1000 * oof.y), pred_y=to_shifted_log(1000 * oof.pred_y)), sub.assign(
            y=1000 * sub.y
        )

    data = make_dataset("regression").write_files(transform=transform)
    save_table(pd.DataFrame({"id": np.arange(600) + 1, "y": 1000 * data.y}), "train.csv")
    with assert_raises_kind("units"):
        run_stack(inverse=inverse)


def test_oof_for_one_of_two_targets_gives_no_partial_submission():
    data = make_dataset("multilabel").write_files()
    save_table(data.build_frames("aaa")[0][["id", "red", "round"]], "labels.csv")
    for name in data.oof:
        save_table(data.build_frames(name)[0][["id", "pred_red"]], f"oof/{name}.csv")
    with assert_raises_kind("ambiguous", "round"):
        run_stack(labels="labels.csv")


def test_pairing_ignores_training_logs():
    data = make_dataset().write_files(oof="runs/{}/oof_df.csv", sub="runs/{}/submission.csv")
    for name in data.oof:
        save_table(pd.DataFrame({"epoch": [0, 1], "loss": [0.5, 0.4]}), f"runs/{name}/log.csv")
    assert_expected_blend(data, oof="runs", sub="runs")


def test_labels_that_differ_in_case_are_one_class():
    labels = np.random.default_rng(0).choice(["Obese", "Thin", "Normal"], (3, 250))
    for name, values in zip("abc", (np.char.lower(labels[0]), *labels[1:])):
        save_table(pd.DataFrame({"id": TEST_IDS, "y": values}), f"sub/{name}.csv")
    is_unanimous = labels[0] == labels[2]
    assert get_submission_values(kblend.avg("sub"))[is_unanimous].tolist() == labels[0][is_unanimous].tolist()
    save_table(pd.DataFrame({"id": TEST_IDS, "y": [label[0] for label in labels[0]]}), "sub/a.csv")
    with assert_raises_kind("columns", "sub/a.csv"):
        kblend.avg("sub")


def test_header_is_that_of_most_files():
    make_dataset().write_files(
        transform=lambda name, oof, sub: (oof, sub[["y", "id"]].rename(columns={"y": "Y"}) if name == "aaa" else sub)
    )
    assert list(kblend.avg("sub").submission) == ["id", "y"]


def test_error_names_the_file_with_minority_ids():
    def transform(name, oof, sub):
        named = sub.assign(id=[f"img_{number}{'.jpg' * (name == 'aaa')}" for number in sub.id])
        return oof, named.sample(frac=1, random_state=ord(name[0]))

    make_dataset().write_files(transform=transform)
    with pytest.raises(kblend.DataError, match=r"^sub/aaa\.csv"):
        kblend.avg("sub")


def write_partitions(frame, path):
    path.mkdir()
    for index in range(12):
        frame[index * 50 : (index + 1) * 50].to_parquet(path / f"part.{index}.parquet", index=False)


def write_arrow_stream(frame, path):
    table = pa.Table.from_pandas(frame)
    with pa.ipc.new_stream(path, table.schema) as writer:
        writer.write_table(table)


def write_decimal_ids(frame, path):
    ids = pa.array(map(Decimal, frame.id.tolist()), pa.decimal128(13, 10))
    pq.write_table(pa.Table.from_pandas(frame).set_column(0, "id", ids), path)


WRITERS = {
    "parts": write_partitions,
    "dataset": lambda frame, path: pq.write_to_dataset(pa.Table.from_pandas(frame), path),
    "split.parquet": lambda frame, path: frame.assign(fold=frame.id % 5).to_parquet(path, partition_cols=["fold"]),
    "zipped.parquet.gzip": lambda frame, path: frame.to_parquet(path, compression="gzip"),
    "stream.arrow": write_arrow_stream,
    "decimal.parquet": write_decimal_ids,
    "nested.parquet": lambda frame, path: frame.assign(notes=[{"a": [1]}] * len(frame)).to_parquet(path),
    "essays.csv": lambda frame, path: frame.assign(text=["e a,\n" * 50_000, *"x" * 599]).to_csv(path, index=False),
    "totals.csv": lambda frame, path: path.write_text(f"{frame.to_csv(index=False)},300.5,290\n"),
}


@pytest.mark.parametrize("kind", WRITERS)
def test_library_specific_table_variants(kind):
    data = make_dataset().write_files(transform=lambda _, oof, sub: (oof.assign(id=oof.id - 1), sub))
    frame = read_csv("oof/bbb.csv")
    Path("oof/bbb.csv").unlink()
    WRITERS[kind](frame, Path("oof/bbb" + "".join(Path(kind).suffixes)))
    assert_expected_blend(data)


def test_half_precision_in_feather():
    data = make_dataset().write_files(
        sub="sub/{}.feather", transform=lambda _, oof, sub: (oof, sub.astype({"y": "float16"}))
    )
    assert get_submission_values(run_stack()) == pytest.approx(compute_expected_blend(data), abs=2e-3)


def test_error_names_the_invalid_file():
    data = make_dataset().write_files()
    save_table(pd.DataFrame({"id": np.arange(600) + 1, "y": ["#DIV/0!", *data.y[1:]]}), "labels.csv")
    with assert_raises_kind("not_a_number", "labels.csv", "#DIV/0!"):
        run_stack(labels="labels.csv")
    Path("sub/ccc.csv").write_text("id,y\n")
    with assert_raises_kind("empty", "sub/ccc.csv"):
        run_stack()


def test_training_table_provides_columns_when_the_oof_has_the_target():
    data = make_dataset().write_files()
    save_table(pd.DataFrame({"id": np.arange(600) + 1, "shop": np.arange(600) % 2, "y": data.y}), "train.csv")
    save_table(pd.DataFrame({"id": TEST_IDS, "shop": TEST_IDS % 2}), "test.csv")
    assert len(run_stack(by="shop", test="test.csv").submission) == 250


def test_discovered_sample_may_require_both_classes():
    data = make_dataset().write_files(
        transform=lambda _, oof, sub: (oof, sub[["id"]].assign(class_0=1 - sub.y, class_1=sub.y))
    )
    save_table(pd.DataFrame({"id": TEST_IDS, "class_0": 0.5, "class_1": 0.5}), "input/sample_submission.csv")
    assert get_submission_values(run_stack()) == pytest.approx(
        np.column_stack([1 - compute_expected_blend(data), compute_expected_blend(data)])
    )


def test_earlier_submission_may_be_overwritten(cli):
    make_dataset().write_files()
    save_table(pd.DataFrame({"id": TEST_IDS, "y": 0.5}), "submission.csv")
    cli("stack --oof oof --sub sub -o submission.csv")
    assert read_csv("submission.csv").y.nunique() == 250


def test_output_has_no_header_if_the_sample_has_none(cli):
    data = make_dataset().write_files()
    pd.DataFrame({"id": TEST_IDS, "y": 0.5}).to_csv("form.csv", index=False, header=False)
    cli("stack --oof oof --sub sub --sample form.csv -o first.csv")
    cli("apply first.csv --sub sub -o second.csv")
    for name in ("first.csv", "second.csv"):
        assert np.loadtxt(name, delimiter=",") == pytest.approx(
            np.column_stack([TEST_IDS, compute_expected_blend(data)])
        )


def test_votes_are_soft_labels():
    data, random = make_dataset("multiclass"), np.random.default_rng(0)
    votes = random.multinomial(random.integers(3, 16, 600), data.oof["aaa"])
    by_votes, by_fractions = (
        kblend.stack(oof=data.oof, sub=data.sub, labels=labels, folds=0)
        for labels in (votes, votes / votes.sum(axis=1, keepdims=True))
    )
    assert get_submission_values(by_votes) == pytest.approx(
        get_submission_values(by_fractions)
    ) and get_submission_values(by_votes).sum(axis=1) == pytest.approx(1)


def test_other_layouts_pair():
    data = make_dataset().write_files(oof="exp/{}/oof_df.csv", sub="exp/{}/submission.csv")
    for name, values in data.sub.items():
        save_table(values, f"exp/{name}/test_probs.npy")
    assert_expected_blend(data, oof="exp", sub="exp")
    assert_expected_blend(data.write_files(oof="val/{}.val.csv", sub="tst/{}.tst.csv"), oof="val", sub="tst")
    data.write_files(oof="a/{}_cv.csv", sub="b/submission_{}_2024-03-03.csv")
    assert get_submission_values(run_stack(oof="a", sub="b")) == pytest.approx(compute_expected_blend(data))


@pytest.mark.parametrize("suffix", ["csv", "npy"])
def test_oof_file_for_each_target(cli, suffix):
    data = make_dataset("multilabel").write_files(oof="unused/{}.csv")
    for name, (index, target) in product(data.oof, enumerate(["red", "round"])):
        values = pd.DataFrame({"id": np.arange(600), "y_true": data.y[:, index], "pred": data.oof[name][:, index]})
        save_table(
            values.pred if suffix == "npy" else values.sample(frac=1, random_state=index),
            f"oof/{name}_{target}.{suffix}",
        )
    if suffix == "npy":
        save_table(pd.DataFrame({"id": np.arange(600), "red": data.y[:, 0], "round": data.y[:, 1]}), "train.csv")
    assert_expected_blend(data, output="first.csv")
    cli("plan --oof oof --sub sub -o plan.toml")
    cli("stack --plan plan.toml --folds 0 -o second.csv")
    cli("apply first.csv --sub sub -o third.csv")
    assert read_csv("first.csv").equals(read_csv("second.csv")) and read_csv("first.csv").equals(read_csv("third.csv"))


def test_extra_trailing_rows_of_arrays_raise_a_question(cli):
    data = write_arrays(make_dataset())
    for name, oof in data.oof.items():
        save_table(np.append(oof, oof[:90]), f"oof/{name}.npy")
    assert 'order = "first rows"' in cli("stack --oof oof --sub sub", status=1)
    cli("plan --oof oof --sub sub -o plan.toml", status=1)
    assert get_submission_values(kblend.stack(plan="plan.toml", folds=0)) == pytest.approx(compute_expected_blend(data))


@pytest.mark.parametrize("has_test_table", [True, False])
def test_feature_is_not_the_target_if_a_labels_file_exists(has_test_table):
    data = make_dataset().write_files(
        transform=lambda name, oof, sub: (oof.drop(columns=sub.columns[-1]), sub.set_axis(["id", "prediction"], axis=1))
    )
    ids, bureau = np.arange(600) + 1, 4 * (data.oof["aaa"] - 0.4)
    save_table(pd.DataFrame({"id": ids, "bureau": bureau, "balance": ids * 100.5}), "data/train.csv")
    save_table(pd.DataFrame({"id": ids, "target": data.y}), "data/train_labels.csv")
    if has_test_table:
        save_table(pd.DataFrame({"id": np.arange(250) + 100_000, "bureau": 0.5, "balance": 1.5}), "data/test.csv")
    assert kblend.load(oof="oof", sub="sub").y_true[0].tolist() == data.y.tolist()


def test_caret_row_names_are_not_part_of_the_id():
    data = make_dataset("regression")
    for seed, (name, values) in enumerate(data.oof.items()):
        order = np.random.default_rng(seed).permutation(600)
        frame = pd.DataFrame(
            {"": np.arange(600) + 1, "pred": values[order], "obs": data.y[order], "rowIndex": order + 1}
        )
        save_table(frame, f"oof/{name}.csv")
    assert kblend.score(oof="oof").score.to_dict() == pytest.approx(kblend.score(data.load_pool()).score.to_dict())

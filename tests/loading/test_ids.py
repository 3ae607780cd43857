from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import kblend
from tests.helpers import assert_expected_blend, assert_raises_kind, compute_expected_blend, run_stack
from tests.pools import get_submission_values, make_dataset, read_csv, save_table


def split_id_column(frame):
    return frame.assign(shop=frame["id"] % 7, week=frame["id"] // 7).drop(columns="id").iloc[:, ::-1]


def test_ids_of_several_columns():
    def transform(name, *frames):
        oof, sub = (split_id_column(frame) for frame in frames)
        return oof.sample(frac=1), sub if name == "aaa" else sub.sample(frac=1)

    data = make_dataset().write_files(transform=transform)
    submission = run_stack().submission
    assert set(submission.columns) == {"shop", "week", "y"}
    assert submission["y"].to_numpy() == pytest.approx(compute_expected_blend(data), abs=0.02)


def test_labels_without_ids_against_files_in_fold_order():
    order = np.random.default_rng(0).permutation(600)
    data = make_dataset().write_files(transform=lambda name, oof, sub: (oof.drop(columns="y").iloc[order], sub))
    with assert_raises_kind("ambiguous", "sorted ids"):
        run_stack(labels=data.y)
    assert_expected_blend(data, labels=data.y, yes=True)
    assert_expected_blend(data, labels=data.y[order])


def test_series_are_aligned_by_index():
    data = make_dataset()
    oof = {name: pd.Series(p, index=np.arange(600) * 3).sample(frac=1) for name, p in data.oof.items()}
    blend = kblend.stack(oof=oof, sub=data.sub, labels=pd.Series(data.y, index=np.arange(600) * 3))
    assert get_submission_values(blend) == pytest.approx(compute_expected_blend(data))
    assert blend.oof.to_numpy() == pytest.approx(kblend.stack(data.load_pool()).oof.to_numpy())


def test_rows_without_ids_in_another_order_are_rejected():
    make_dataset().write_files(
        transform=lambda name, oof, sub: (oof.drop(columns="id").iloc[:: -1 if name == "ccc" else 1], sub)
    )
    with assert_raises_kind("row_order", "oof/ccc.csv"):
        run_stack()


def test_row_counts_must_agree_without_ids():
    data = make_dataset()
    with assert_raises_kind("row_count", 600, 598):
        kblend.load(oof=data.oof, labels=data.y[2:])


def test_oof_rows_without_labels_are_omitted():
    data = make_dataset().write_files()
    save_table(pd.DataFrame({"id": np.arange(500) + 1, "y": data.y[:500]}), "labels.csv")
    pool = kblend.load(oof="oof", labels="labels.csv")
    assert pool.rows == 500
    assert any("100" in note and "labels.csv" in note for note in pool.notes)


@pytest.mark.parametrize(
    ("corrupt_lines", "kind", "expected_fragment"),
    [
        (lambda lines: lines[:-1], "missing_ids", "100249"),
        (lambda lines: [*lines, "7,0.5"], "extra_ids", "id 7"),
        (lambda lines: [*lines[:-1], lines[1]], "repeated_ids", "100000"),
        (lambda lines: [*lines, lines[1]], "repeated_ids", "100000"),
        (lambda lines: [*lines[:-1], "100249,"], "not_finite", "100249"),
        (lambda lines: [*lines[:-1], "100249,inf"], "not_finite", "100249"),
        (lambda lines: [*lines[:-1], "100249,oops"], "not_a_number", "oops"),
        (lambda lines: [lines[0], "100000,oops", *lines[2:]], "not_a_number", "100000"),
        (lambda lines: [*lines[:-1], "100249"], "shape", "100249"),
        (lambda lines: lines[:1], "empty", ""),
        (lambda lines: [], "empty", ""),
    ],
)
@pytest.mark.parametrize("name", ["aaa", "ccc"])
def test_invalid_submission_writes_no_output(corrupt_lines, kind, expected_fragment, name):
    make_dataset().write_files()
    path = Path(f"sub/{name}.csv")
    path.write_text("".join(line + "\n" for line in corrupt_lines(path.read_text().split())))
    for run_command in (run_stack, partial(kblend.avg, "sub")):
        with assert_raises_kind(kind, expected_fragment) as exception_info:
            run_command(output="out.csv")
        assert str(exception_info.value).startswith(str(path))
    assert not Path("out.csv").exists()


def test_ids_beyond_int64_stay_distinct():
    ids = [f"1000000000000000000{row}" for row in range(3)]
    save_table(pd.DataFrame({"id": ids, "y": [0.1, 0.2, 0.3]}), "a.csv")
    save_table(pd.DataFrame({"id": ids[::-1], "y": [0.3, 0.2, 0.1]}), "b.csv")
    assert (
        kblend.avg(["a.csv", "b.csv"]).write("out.csv").read_text()
        == f"id,y\n{ids[0]},0.1\n{ids[1]},0.2\n{ids[2]},0.3\n"
    )


def test_fractional_time_is_an_id(cli):
    def use_time_as_id(name, oof, sub):
        splits = [split.assign(id=split["id"] / 10_000).rename(columns={"id": "time"}) for split in (oof, sub)]
        if name == "bbb":
            return [split[::-1] for split in splits]
        return [split.assign(time=split["time"].map("{:.4f}".format)) for split in splits]

    data = make_dataset("regression").write_files(transform=use_time_as_id)
    cli("stack --oof oof --sub sub -o stacked.csv --folds 0")
    cli("avg sub -o mean.csv")
    assert read_csv("stacked.csv")["y"].to_numpy() == pytest.approx(
        get_submission_values(kblend.stack(data.load_pool(), folds=0))
    )
    assert read_csv("mean.csv")["y"].to_numpy() == pytest.approx(np.mean(list(data.sub.values()), axis=0))
    assert list(pd.read_csv("mean.csv", dtype=str)["time"][:2]) == ["10.0000", "10.0001"]


@pytest.mark.parametrize("step", ["D", "h"])
def test_timestamps_in_parquet_match_those_in_csv(step):
    times = pd.DataFrame({"date": pd.date_range("2024-01-31", periods=250, freq=step)})
    for name, scores in make_dataset().sub.items():
        save_table(times.assign(y=scores), f"sub/{name}.parquet")
    save_table(times.assign(y=0), "sample.csv")
    assert list(kblend.avg("sub").submission["date"]) == list(pd.read_csv("sample.csv")["date"])
    mean = np.mean(list(make_dataset().sub.values()), axis=0)
    assert kblend.avg("sub", sample="sample.csv").submission["y"].to_numpy() == pytest.approx(mean)


@pytest.mark.parametrize("saved_as", [None, "csv", "parquet"])
def test_multiindex_without_names(saved_as):
    data, index = make_dataset(), pd.MultiIndex.from_arrays([np.arange(250) // 10, np.arange(250) % 10])
    subs = {name: pd.DataFrame({"y": scores}, index) for name, scores in data.sub.items()}
    subs["bbb"] = subs["bbb"].sample(frac=1, random_state=0)
    for name, frame in subs.items() if saved_as else ():
        getattr(frame, f"to_{saved_as}")(f"{name}.{saved_as}")
    result = kblend.avg(f"*.{saved_as}" if saved_as else subs).submission
    assert result["y"].to_numpy() == pytest.approx(np.mean(list(data.sub.values()), axis=0))


@pytest.mark.parametrize(("oof_shuffled", "weights_shuffled"), [(True, False), (False, True), (True, True)])
def test_series_of_weights_is_aligned_by_its_index(oof_shuffled, weights_shuffled):
    data, weights = make_dataset(), pd.Series(np.random.default_rng(0).random(600) ** 4)
    expected = roc_auc_score(data.y, data.oof["aaa"], sample_weight=weights)
    oof = pd.Series(data.oof["aaa"])
    oof = oof.sample(frac=1, random_state=1) if oof_shuffled else oof
    weights = weights.sample(frac=1, random_state=2) if weights_shuffled else weights
    table = kblend.score(oof={"m": oof}, labels=pd.Series(data.y), row_weights=weights)
    assert table.loc["m", "score"] == pytest.approx(expected)


def test_sorted_target_is_not_an_id():
    data = make_dataset("regression")
    order = np.argsort(data.y)
    for name, scores in data.oof.items():
        save_table(pd.DataFrame({"price": data.y[order], "pred": scores[order]}), f"oof/{name}.csv")
    expected = np.sqrt(np.mean((data.oof["aaa"] - data.y) ** 2))
    assert kblend.score(oof="oof").loc["aaa", "score"] == pytest.approx(expected)


@pytest.mark.parametrize("step", [1, 3, 10**15])
def test_integer_ids_align_at_any_spacing(step):
    data, ids = make_dataset(), (np.arange(250) - 100) * step
    subs = {name: pd.DataFrame({"id": ids, "y": scores}) for name, scores in data.sub.items()}
    subs["bbb"] = subs["bbb"].sample(frac=1, random_state=0)
    assert get_submission_values(kblend.avg(subs)) == pytest.approx(np.mean(list(data.sub.values()), axis=0))
    subs["bbb"].loc[7, "id"] = 150 * step
    with assert_raises_kind("missing_ids", "bbb"):
        kblend.avg(subs)


@pytest.mark.parametrize("placeholder_id", [np.nan, -1])
@pytest.mark.parametrize("labels", [None, "train.csv"])
def test_appended_rows_with_a_placeholder_id_are_omitted(placeholder_id, labels):
    def transform(name, oof, sub):
        oof[["id", "y"]].to_csv("train.csv", index=False)
        return pd.concat([oof, oof.head(90).assign(id=placeholder_id)]) if name == "aaa" else oof, sub

    blend = assert_expected_blend(make_dataset().write_files(transform=transform), labels=labels)
    assert any("90 OOF rows" in note for note in blend.notes)


def test_missing_test_ids_are_rejected():
    make_dataset().write_files(transform=lambda name, oof, sub: (oof, sub.assign(id=sub["id"].where(sub.index > 2))))
    with assert_raises_kind("repeated_ids", "sub/"):
        run_stack()


def test_unrelated_ids_align_by_position_only_if_the_values_agree():
    def transform(name, oof, sub):
        return oof.drop(columns="y").assign(id=[f"{row // 20}-{row % 20}" for row in range(600)]), sub

    data = make_dataset().write_files(transform=transform)
    labels = pd.DataFrame({"stock_id": np.arange(600) // 20, "time_id": np.arange(600) % 20, "y": data.y})
    save_table(labels, "train.csv")
    assert_expected_blend(data)
    save_table(labels.sample(frac=1, random_state=0), "train.csv")
    with assert_raises_kind("missing_ids", "train.csv"):
        run_stack()

from pathlib import Path

import numpy as np
import pytest
from scipy.special import expit, logit
from scipy.stats import rankdata

import kblend
from tests.helpers import assert_raises_kind
from tests.pools import TASKS, make_dataset, save_table


def get_severities(data):
    """Return the severity of each finding by (model, kind)."""
    table = kblend.check(oof=data.oof, sub=data.sub, labels=data.y)
    return {(row.model, row.kind): row.severity for row in table.itertuples()}


def shuffle_rows(values):
    return np.random.default_rng(0).permutation(values)


def with_outlier(values):
    return np.where(np.arange(len(values)) == 5, 1e40, values)


# Each case: task, corruption of one model's (oof, sub), expected kind, expected severity, whether it blocks a blend.
CORRUPTIONS = [
    ("binary", lambda oof, sub, y: (1 - oof, 1 - sub), "inverted", "error", True),
    ("binary", lambda oof, sub, y: (oof, 1 - sub), "mispaired", "error", True),
    ("binary", lambda oof, sub, y: (oof, shuffle_rows(sub)), "mispaired", "error", True),
    ("binary", lambda oof, sub, y: (shuffle_rows(oof), sub), "shuffled", "error", False),
    ("binary", lambda oof, sub, y: (shuffle_rows(oof), shuffle_rows(sub)), "shuffled", "warning", False),
    ("binary", lambda oof, sub, y: (y * 1.0, sub.round()), "labels_as_model", "error", True),
    ("binary", lambda oof, sub, y: (0.6 * y + 0.4 * oof, sub), "too_good", "error", True),
    ("binary", lambda oof, sub, y: (oof, sub.round()), "hard_labels", "error", True),
    ("binary", lambda oof, sub, y: (oof, sub / 1000), "shift", "error", True),
    ("binary", lambda oof, sub, y: (oof, with_outlier(sub)), "exploded", "error", True),
    ("binary", lambda oof, sub, y: (oof, np.full_like(sub, 0.5)), "constant", "error", True),
    ("binary", lambda oof, sub, y: (np.full_like(oof, 0.5), np.full_like(sub, 0.5)), "constant", "warning", False),
    ("binary", lambda oof, sub, y: (oof * (np.arange(len(oof)) % 5 > 0), sub), "unfilled", "error", True),
    ("binary", lambda oof, sub, y: (expit(logit(oof) - 4), rankdata(sub) / len(sub)), "shift", "error", True),
    ("multiclass", lambda oof, sub, y: (oof, sub[:, [1, 0, 2]]), "mispaired", "error", True),
    ("regression", lambda oof, sub, y: (oof, with_outlier(sub)), "exploded", "error", True),
    ("regression", lambda oof, sub, y: (with_outlier(oof), sub), "exploded", "error", True),
    ("regression", lambda oof, sub, y: (y + oof / 1000, sub), "too_good", "error", True),
]


@pytest.mark.parametrize(
    ("task", "corrupt", "kind", "severity", "is_blocking"), CORRUPTIONS, ids=[case[2] for case in CORRUPTIONS]
)
def test_corruption_is_attributed_to_the_corrupted_model(task, corrupt, kind, severity, is_blocking):
    data = make_dataset(task, row_count=2000, test_row_count=1000)
    data.oof["bbb"], data.sub["bbb"] = corrupt(data.oof["bbb"], data.sub["bbb"], data.y)
    severities = get_severities(data)
    assert severities["bbb", kind] == severity
    assert {model for (model, _), value in severities.items() if value == "error"} <= {"bbb"}
    options = {"oof": data.oof, "sub": data.sub, "labels": data.y, "folds": 0}
    if is_blocking:
        with pytest.raises(kblend.DataError, match=r"(?s)bbb.*exclude.{1,3}bbb.*force"):
            kblend.stack(**options)
        assert "bbb" not in kblend.stack(**options, exclude="bbb").weights
    blend = kblend.stack(**options, force=is_blocking)
    assert "bbb" in blend.weights
    assert np.isfinite(blend.submission.to_numpy()).all()


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("seed", range(3))
def test_valid_pool_with_weak_models_has_no_errors(task, seed):
    data = make_dataset(task, row_count=1500, model_count=20, seed=seed)
    unrelated = make_dataset(task, row_count=1500, model_count=1, seed=99)
    for split, noise in ((data.oof, unrelated.oof["aaa"]), (data.sub, unrelated.sub["aaa"])):
        split |= {"weak": 0.15 * split["aaa"] + 0.85 * noise, "noise": noise}
    assert "error" not in get_severities(data).values()


def test_duplicates_and_near_duplicates_are_warnings():
    data = make_dataset()
    for split in (data.oof, data.sub):
        split |= {"copy": split["aaa"], "near": split["bbb"] * (1 - 1e-4 * split["ccc"])}
    assert get_severities(data) == {("copy", "duplicate"): "warning", ("near", "near_duplicate"): "warning"}


def test_swapped_test_files_are_reported_as_mispaired():
    data = make_dataset(row_count=3000, test_row_count=3000, model_count=4)
    for split in (data.oof, data.sub):
        split |= {f"{name}2": 0.85 * split[name] + 0.15 * split["ddd"] for name in ("aaa", "bbb")}
    data.sub["aaa"], data.sub["bbb"] = data.sub["bbb"], data.sub["aaa"]
    assert get_severities(data)["aaa", "mispaired"] == "error"


def test_check_reports_every_invalid_file_in_one_run(cli):
    def corrupt_files(name, oof, sub):
        oof["fold"] = oof["id"] % 5 if name != "eee" else oof["id"] // 5 % 5
        return oof, {"bbb": sub[1:], "ccc": sub.assign(y=np.where(sub.index == 3, np.nan, sub["y"]))}.get(name, sub)

    make_dataset(model_count=6).write_files(transform=corrupt_files)
    Path("oof/ddd.csv").write_text("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n")
    findings = {(row["model"], row["kind"]) for row in cli("check --oof oof --sub sub --json", 1)["findings"]}
    assert {("bbb", "missing_ids"), ("ccc", "not_finite"), ("ddd", "lfs_pointer"), ("eee", "folds_differ")} <= findings


def test_submissions_without_oof_are_checked_against_each_other_and_the_sample(cli):
    data = make_dataset()
    data.sub["ccc"] = 1 - data.sub["ccc"]
    data.write_files()
    sample = data.build_frames("aaa")[1]
    save_table(sample, "sample.csv")
    findings = cli("check --sub sub --sample sample.csv --json", 1)["findings"]
    assert [(row["model"], row["kind"]) for row in findings] == [("ccc", "inverted")]
    assert "0 errors" in cli("check sub/aaa.csv sub/bbb.csv --sample sample.csv")
    save_table(sample[5:], "sample.csv")
    assert {row["kind"] for row in cli("check --sub sub --sample sample.csv --json", 1)["findings"]} == {"extra_ids"}


def test_outlier_blocks_a_mean_but_not_a_median():
    sub = make_dataset("regression").sub
    sub["bbb"] = with_outlier(sub["bbb"])
    with assert_raises_kind("exploded", "bbb", "1e+40", "row 6", error_type=kblend.DataError):
        kblend.avg(sub)
    assert kblend.avg(sub, method="median").submission.max().item() < 30

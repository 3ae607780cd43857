import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import kblend
from tests.helpers import assert_expected_blend
from tests.pools import TASKS, make_dataset, save_table


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("suffix", ["csv", "tsv", "csv.gz", "csv.zip", "parquet", "feather"])
def test_formats_and_tasks(task, suffix):
    data = make_dataset(task).write_files(oof="oof/{}." + suffix, sub="sub/{}." + suffix)
    assert assert_expected_blend(data).pool.task.kind == task


@pytest.mark.parametrize("seed", range(10))
def test_order_and_format_never_change_the_blend(seed):
    random, data = np.random.default_rng(seed), make_dataset(TASKS[seed % 5], seed=seed)
    data.write_files("clean")
    files = {"oof": [], "sub": []}
    for name in random.permutation(list(data.oof)):
        for split, frame in zip(files, data.build_frames(name)):
            files[split].append(f"mixed/{split}_{name}.{random.choice(['csv', 'parquet', 'tsv', 'feather', 'csv.gz'])}")
            save_table(frame.iloc[random.permutation(len(frame)), random.permutation(frame.shape[1])], files[split][-1])
    command = [kblend.stack, kblend.climb][seed % 2]
    expected, blend = command(oof="clean/oof", sub="clean/sub"), command(**files)
    # Shuffled columns change the order that several targets are summed in, and so the last digits.
    is_exact = data.task not in ("multilabel", "multitarget")
    assert blend.cv_score == pytest.approx(expected.cv_score, rel=0 if is_exact else 1e-6, abs=0)
    submission = blend.submission.sort_values("id", ignore_index=True)[expected.submission.columns]
    pd.testing.assert_frame_equal(submission, expected.submission, check_exact=is_exact)


def test_npz_with_both_splits_and_ids():
    data = make_dataset()
    Path("all").mkdir()
    for name in data.oof:
        np.savez(f"all/{name}.npz", oof=data.oof[name], test=data.sub[name], y=data.y, test_ids=np.arange(250) + 7)
    assert list(assert_expected_blend(data, oof="all", sub="all").submission["id"][:2]) == [7, 8]


def test_zip_of_directories():
    data = make_dataset().write_files()
    with zipfile.ZipFile("all.zip", "w") as archive:
        for path in Path().glob("*/*.csv"):
            archive.write(path)
    assert_expected_blend(data, oof="all.zip", sub="all.zip")


def test_ids_in_an_npz_are_not_a_model():
    data, order = make_dataset(), np.random.default_rng(0).permutation(600)
    for name in data.oof:
        rows = order if name == "bbb" else np.arange(600)
        ids = {"train_id": rows, "test_id": np.arange(250) + 600}
        np.savez(f"{name}.npz", oof=data.oof[name][rows], preds=data.sub[name], y=data.y[rows], **ids)
    assert_expected_blend(data, oof=".", sub=".")


def test_glob_matches_text_files_with_any_suffix():
    data = make_dataset()
    for name, oof in data.oof.items():
        np.savetxt(f"{name}.yht", oof)
    assert kblend.load(oof="*.yht", labels=data.y).rows == len(data.y)

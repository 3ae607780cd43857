from pathlib import Path

import pandas as pd
import pytest
from sklearn.linear_model import Ridge

import kblend
from tests.helpers import assert_raises_kind, run_stack
from tests.pools import make_dataset, read_csv


@pytest.mark.parametrize("file_name", ["out.csv", "out.csv.gz", "out.parquet"])
def test_floats_round_trip_exactly(file_name):
    make_dataset().write_files()
    blend = run_stack(output=file_name)
    read_file = pd.read_parquet if file_name.endswith(".parquet") else read_csv
    assert read_file(file_name).equals(blend.submission)


def test_default_output_gets_the_next_unused_name(cli):
    make_dataset().write_files()
    outputs = [cli("stack --oof oof --sub sub --json")["output"] for _ in range(2)]
    assert outputs == ["blend_stack.csv", "blend_stack_2.csv"]


@pytest.mark.parametrize(
    "options",
    [
        {"output": "sub/aaa.csv"},
        {"output": "link.csv"},
        {"save": "oof/bbb.csv"},
        {"save_oof": "oof/bbb.csv"},
        {"exclude": "ccc", "output": "sub/ccc.csv"},
    ],
)
def test_output_cannot_overwrite_an_input(options):
    make_dataset().write_files()
    Path("link.csv").symlink_to("sub/aaa.csv")
    with assert_raises_kind("overwrites_input", error_type=kblend.UsageError):
        run_stack(**options)


@pytest.mark.parametrize(
    ("failure", "expected_error"),
    [(OSError(28, "No space left on device"), kblend.DataError), (KeyboardInterrupt(), KeyboardInterrupt)],
)
def test_failed_write_keeps_the_previous_output(monkeypatch, failure, expected_error):
    make_dataset().write_files()
    Path("out.csv").write_text("previous")

    def raise_failure(file_descriptor):
        raise failure

    monkeypatch.setattr("os.fsync", raise_failure)
    with pytest.raises(expected_error):
        run_stack(output="out.csv")
    assert Path("out.csv").read_text() == "previous"
    assert sorted(path.name for path in Path().iterdir()) == ["oof", "out.csv", "sub"]


@pytest.mark.parametrize("path", ["test.csv", "elsewhere/Train.parquet", "elsewhere/sample_submission.csv"])
def test_competition_table_is_replaced_only_if_kblend_wrote_it(path):
    pool = make_dataset().load_pool()
    for seed in range(2):
        kblend.stack(pool, output=path, seed=seed)
    Path(path).write_text("id,age\n1,30\n")
    with assert_raises_kind("overwrites_input", path):
        kblend.stack(pool, output=path)


def test_files_named_by_options_are_inputs():
    pool = make_dataset("regression").load_pool()
    Path("metric.py").write_text("def score(a, b): return abs(a - b).mean()")
    pd.DataFrame({"fold": range(600)}).mod(3).to_csv("folds.csv", index=False)
    with assert_raises_kind("overwrites_input", "metric.py"):
        kblend.stack(pool, metric="metric.py", save="metric.py")
    with assert_raises_kind("overwrites_input", "folds.csv"):
        kblend.stack(pool, folds="folds.csv").write("folds.csv")


def test_derived_test_path_is_replaced_only_if_kblend_wrote_it():
    blend = kblend.stack(make_dataset().load_pool())
    for _ in range(2):
        assert blend.save_oof("oof/blend.csv") == [Path("oof/blend.csv"), Path("sub/blend.csv")]
    Path("sub/blend.csv").write_text("another model")
    with assert_raises_kind("overwrite", "blend.csv"):
        blend.save_oof("oof/blend.csv")
    blend.save_oof("oof/blend.csv", "sub/blend.csv")


def test_cross_predict_numbers_a_default_name_and_replaces_an_explicit_one():
    data = make_dataset("regression")
    features = pd.DataFrame(data.oof)

    def write_model(penalty, **options):
        return kblend.cross_predict(Ridge(alpha=penalty), features, data.y, features, folder=".", **options)

    names = [write_model(penalty).name for penalty in (1, 0.01, 1)]
    assert names == ["Ridge", "Ridge_2", "Ridge"]
    contents = [write_model(penalty, name="linear").paths[0].read_bytes() for penalty in (1, 0.01)]
    assert contents[0] != contents[1]
    assert len(list(Path("oof").iterdir())) == 3

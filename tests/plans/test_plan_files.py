"""Plan files that kblend 0.2.0 accepted keep their meaning.

Each subdirectory has a `plan.toml`, its input files, and that release's results: the models' scores in
`expected.json`, which depend on how the OOF files are read, and the mean submission in `expected.csv`.
"""

import json
import shutil
import tomllib
from pathlib import Path

import pandas as pd
import pytest

PLAN_PATHS = sorted(Path(__file__).parent.glob("*/plan.toml"))
TABLE_ENTRIES = {"labels", "sample", "folds", "train", "test"}
PLAN_ENTRIES = TABLE_ENTRIES | {
    *("id", "target", "task", "inverse", "classes", "outputs", "blend_in_logs", "exclude", "models", "patterns")
}
SOURCE_ENTRIES = {
    *("file", "columns", "targets", "long", "id", "order", "repeats", "transposed", "scale", "divisor", "offset"),
    "zeros",
}
SOURCE_CHOICES = {
    "order": {"position", "row numbers", "sorted ids", "folds", "first rows"},
    "scale": {
        *("as is", "logits", "logit pair", "labels", "ranks", "scaled", "overshoot", "clipped", "shares", "divided"),
        *("expm1", "exp", "log1p", "log"),
    },
    "zeros": {"unfilled", "predictions"},
}


@pytest.fixture(params=PLAN_PATHS, ids=lambda path: path.parent.name)
def case_directory(request):
    """Copy a plan and its inputs to the working directory, and return the directory with the expected results."""
    shutil.copytree(request.param.parent, ".", dirs_exist_ok=True, ignore=shutil.ignore_patterns("expected.*"))
    return request.param.parent


def test_plan_gives_the_stored_scores(cli, case_directory):
    expected = json.loads((case_directory / "expected.json").read_text())
    segment_option = f"--by {expected['by']}" if "by" in expected else ""
    result = cli(f"score --plan plan.toml --metric {expected['metric']} {segment_option} --json")
    assert result["rows"] == expected["rows"]
    assert result["models"] == pytest.approx(expected["models"])
    # The standard deviation is over the plan's `folds`, and the segments come from its `train` table.
    if "spread" in expected:
        assert {row["model"]: row["spread"] for row in result["table"]} == pytest.approx(expected["spread"])
    segment_scores = {segment["segment"]: segment["models"] for segment in result.get("segments", [])}
    assert segment_scores == {name: pytest.approx(scores) for name, scores in expected.get("segments", {}).items()}


def test_plan_gives_the_stored_submission(cli, case_directory):
    cli("avg --plan plan.toml --method mean --force -o output.csv")
    pd.testing.assert_frame_equal(pd.read_csv("output.csv"), pd.read_csv(case_directory / "expected.csv"), rtol=1e-6)


def list_source_tables(plan):
    """Return the inline tables of a parsed plan that describe a file."""
    models = [*plan.get("models", {}).values(), *plan.get("patterns", [])]
    sources = [source for model in models for source in model.values()] + [plan.get(key) for key in TABLE_ENTRIES]
    return [source for source in sources if isinstance(source, dict)]


def test_every_plan_entry_occurs_in_a_stored_plan():
    plans = [tomllib.loads(path.read_text()) for path in PLAN_PATHS]
    sources = [source for plan in plans for source in list_source_tables(plan)]
    assert {key for plan in plans for key in plan} == PLAN_ENTRIES
    assert {key for source in sources for key in source} == SOURCE_ENTRIES
    for key, choices in SOURCE_CHOICES.items():
        assert choices <= {source.get(key) for source in sources}

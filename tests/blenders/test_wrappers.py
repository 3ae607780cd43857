"""Combinations of the blenders that wrap another blender with tasks and with each other."""

import pytest

import kblend
from tests.pools import TASKS, make_dataset


def add_metadata_columns(name, oof, sub):
    return [frame.assign(kind=frame["id"] % 2, when=frame["id"] % 1000, team=frame["id"] // 5) for frame in (oof, sub)]


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize(
    "options",
    [
        {"by": "kind", "folds": 3},
        {"gate": ["when"], "folds": 3},
        {"prune": True, "folds": 3},
        {"time": "when", "half_life": 200, "folds": 3},
        {"calibrate": "isotonic", "folds": 3},
        {"calibrate": "platt", "group": "team", "folds": 3},
        {"pin": "aaa=0.2", "holdout": 0.3},
    ],
    ids=str,
)
def test_every_wrapper_beats_the_best_model_and_is_reproducible_on_every_task(task, options):
    make_dataset(task).write_files(transform=add_metadata_columns)
    for command in (kblend.climb, kblend.stack):
        blend = command(oof="oof", sub="sub", **options)
        assert set(blend.weights.index) == {"aaa", "bbb", "ccc", "ddd"}
        assert blend.gain["gain"] > 0
        assert kblend.apply(blend.save("blend.json"), sub="sub").submission.equals(blend.submission)


@pytest.mark.parametrize(
    ("arguments", "expected_flags"),
    [
        ("--holdout 0.2 --folds 3", ["--holdout", "--folds"]),
        ("--group id --time id", ["--group", "--time"]),
        ("--window 3", ["--window", "--time"]),
        ("--by y --gate y", ["--by", "--gate"]),
        ("--bags 2 --max-models 2", ["--bags", "--max-models"]),
        ("--folds 0 --save-oof o.csv", ["--folds", "--save-oof"]),
        ("--time id --window 1 --half-life 1", ["--window", "--half-life"]),
    ],
)
def test_incompatible_options_are_a_usage_error_that_names_them(cli, arguments, expected_flags):
    make_dataset().write_files()
    message = cli(f"climb --oof oof {arguments}", 2)
    assert all(flag in message for flag in expected_flags)

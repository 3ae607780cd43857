from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import kblend
from kblend.blenders.fusion import DEFAULT_DAMPING
from tests.blenders.list_datasets import TRAIN_ROW_COUNT, compute_average_precision, write_list_dataset
from tests.helpers import assert_raises_kind


def get_submitted_lists(blend):
    return blend.submission.sort_values("id").prediction.tolist()


@pytest.mark.parametrize("seed", range(3))
def test_fusion_matches_a_reference_loop_on_short_empty_and_repeating_lists(seed):
    rng, weights = np.random.default_rng(seed), {"a": 1.0, "b": 0.71, "c": 0.333}
    lengths_by_model = rng.choice([0, 2, 5, 5, 5, 5, 5], (3, 200))
    models = {
        name: [[f"p{item}" for item in rng.integers(25, size=length)] for length in lengths]
        for name, lengths in zip(weights, lengths_by_model)
    }
    expected = []
    for row in zip(*models.values()):
        votes = defaultdict(float)
        for weight, items in zip(weights.values(), row):
            for item in dict.fromkeys(items):
                votes[item] += weight / (DEFAULT_DAMPING + items.index(item) + 1)
        expected.append(" ".join(sorted(votes, key=votes.get, reverse=True)[:5]))
    sub = {
        name: pd.DataFrame({"id": range(200), "prediction": list(map(" ".join, lists))})
        for name, lists in models.items()
    }
    blend = kblend.avg(sub, weights=weights)
    assert get_submitted_lists(blend) == expected
    assert blend.predict(models).tolist() == expected


@pytest.mark.parametrize(
    ("format_items", "suffix"), [(" ".join, "csv"), (";".join, "csv"), (str, "csv"), (list, "parquet")]
)
def test_climb_on_lists_beats_the_best_model_and_is_reproducible(format_items, suffix, cli):
    relevant_items, models = write_list_dataset(format_items, suffix)
    summary = cli("climb --oof oof --sub sub -o a.csv --save a.json --report a.html --contributions --json")
    assert summary["cv_score"] > summary["single_cv_score"]
    assert summary["weights"]["weak"] < 0.15

    submitted = pd.read_csv("a.csv").sort_values("id").prediction
    fused_lists = submitted.str.findall(r"\d+").tolist()
    assert submitted.tolist() == list(map(format_items if suffix == "csv" else " ".join, fused_lists))
    test_items = relevant_items[TRAIN_ROW_COUNT:]
    test_lists = {name: lists[TRAIN_ROW_COUNT:] for name, lists in models.items()}
    single_score = np.mean(list(map(compute_average_precision, test_items, test_lists["aaa"])))
    assert np.mean(list(map(compute_average_precision, test_items, fused_lists))) > 1.05 * single_score

    cli("apply a.json --sub sub -o b.csv")
    assert Path("a.csv").read_text() == Path("b.csv").read_text()
    assert kblend.load_recipe("a.json").predict(test_lists).tolist() == submitted.tolist()
    assert cli("compare a.json weak --oof oof --target prediction --json")["better"] == "a"
    cli("plan --oof oof --sub sub -o plan.toml")
    assert cli("climb --plan plan.toml --json")["cv_score"] == summary["cv_score"]


def test_sets_require_the_vote_method_and_keep_the_majority_items():
    rows = [["p1 p2", "p1 p2 p3", "p1"], ["p4", "p4 p5 p6 p7 p8", "p4 p5"], ["p9", "p9", "p9 p1"]] * 10
    sub = {
        f"m{index}": pd.DataFrame({"id": range(30), "prediction": list(column)})
        for index, column in enumerate(zip(*rows))
    }
    with pytest.raises(kblend.UsageError, match=r"method\W+vote"):
        kblend.avg(sub, task="lists")
    assert get_submitted_lists(kblend.avg(sub, task="lists", method="vote"))[:3] == ["p1 p2", "p4 p5", "p9"]


def test_numeric_options_are_rejected_for_lists():
    write_list_dataset()
    with assert_raises_kind("unsupported_task", "calibrate", error_type=kblend.UsageError):
        kblend.climb(oof="oof", sub="sub", calibrate="platt")

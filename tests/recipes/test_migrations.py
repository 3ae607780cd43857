"""Recipes written by earlier versions keep their meaning."""

import json
from pathlib import Path

import pytest

import kblend
from tests.pools import make_dataset


@pytest.mark.parametrize(
    ("task", "metric", "saved_entries", "saved_option"),
    [
        ("multiclass", "qwk", {"metric": "qwk"}, "kappa"),
        ("multilabel", "hamming_accuracy", {"metric": "accuracy"}, "accuracy"),
    ],
)
def test_earlier_metric_name_resolves_to_the_fitted_metric(task, metric, saved_entries, saved_option):
    pool = make_dataset(task).load_pool()
    blend = kblend.stack(pool, metric=metric)
    recipe = json.loads(blend.save("blend.json").read_text())
    Path("blend.json").write_text(
        json.dumps(recipe | saved_entries | {"version": 1, "options": {"metric": saved_option}})
    )
    assert kblend.compare("blend.json", "aaa", pool).metric == metric

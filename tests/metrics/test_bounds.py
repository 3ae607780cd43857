import numpy as np
import pytest
from scipy.special import expit, logit
from sklearn import metrics as sk

import kblend
from kblend.data.target import Target
from kblend.data.task import Task
from kblend.metrics import resolve_metric
from tests.pools import make_dataset


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("name", ["auc", "gini", "average_precision"])
def test_optimistic_bound_is_a_tight_upper_bound(name, weighted):
    rng = np.random.default_rng(0)
    y_true = (rng.random((1, 5000)) < 0.2).astype(float)
    metric = resolve_metric(name, Task("binary", ("y",), ("0", "1"), "y"), y_true)
    weights, margins = rng.random(5000) if weighted else None, y_true + rng.normal(size=y_true.shape)
    for scores in (expit(margins), expit(margins - 9), expit(margins).round(1), expit(60 * margins), margins, y_true):
        assert (
            metric.optimistic_bound(Target(y_true, weights), scores) >= metric(Target(y_true, weights), scores) - 1e-12
        )
    assert (
        metric.optimistic_bound(Target(y_true, weights), expit(margins))
        < metric(Target(y_true, weights), expit(margins)) + 0.005
    )


@pytest.mark.parametrize(
    ("metric", "reference"), [("auc", sk.roc_auc_score), ("average_precision", sk.average_precision_score)]
)
def test_screening_by_bound_finds_the_best_of_similar_models(metric, reference):
    data, rng = make_dataset(row_count=60_000, model_count=1), np.random.default_rng(1)
    oof = {f"m{k}": expit(logit(data.oof["aaa"]) + rng.normal(0, 0.02 * (k % 6 + 1), 60_000)) for k in range(17)}
    # This model has the highest upper bound and the lowest score.
    oof["coarse"] = data.oof["aaa"].round(1)
    best = max(reference(data.y, scores) for scores in oof.values())
    blend = kblend.climb(oof=oof, labels=data.y, metric=metric, folds=0)
    assert blend.data()["steps"][0]["score"] == pytest.approx(best, abs=1e-8)

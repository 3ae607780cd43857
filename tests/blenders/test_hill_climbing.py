from itertools import combinations

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.stats import rankdata
from sklearn.metrics import log_loss, mean_absolute_error, roc_auc_score, root_mean_squared_error

import kblend
from tests.helpers import stack_predictions
from tests.pools import get_submission_values, make_dataset

LOSSES = {"logloss": log_loss, "rmse": root_mean_squared_error, "mae": mean_absolute_error}


@pytest.mark.parametrize(
    ("task", "metric"),
    [
        ("binary", "logloss"),
        ("multiclass", "logloss"),
        ("regression", "rmse"),
        ("regression", "mae"),
        ("multitarget", "rmse"),
    ],
)
def test_climb_reaches_the_convex_optimum(task, metric):
    data = make_dataset(task, row_count=3000, model_count=6)

    def compute_loss(weights):
        return LOSSES[metric](data.y, stack_predictions(data.oof) @ (weights / weights.sum()))

    optimum = minimize(compute_loss, np.full(6, 1 / 6), bounds=[(0, 1)] * 6, method="SLSQP", tol=1e-12)
    blend = kblend.climb(data.load_pool(), metric=metric, folds=0)
    weights = blend.weights.to_numpy()
    assert blend.fit_score == pytest.approx(optimum.fun, rel=2e-4 if metric == "mae" else 1e-6)
    assert weights.sum() == pytest.approx(1)
    assert weights.min() >= 0
    assert get_submission_values(blend) == pytest.approx(stack_predictions(data.sub) @ weights)
    assert blend.fit_score == pytest.approx(compute_loss(weights), rel=1e-12)


def test_climb_on_auc_matches_a_grid_search():
    data = make_dataset(row_count=3000, model_count=3)
    grid = [np.array([first, second, 20 - first - second]) / 20 for first in range(21) for second in range(21 - first)]
    best_grid_score = max(roc_auc_score(data.y, stack_predictions(data.oof) @ weights) for weights in grid)
    assert kblend.climb(data.load_pool(), folds=0).fit_score >= best_grid_score - 1e-4


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize(
    ("metric", "space"), [("auc", "raw"), ("auc", "rank"), ("logloss", "logit"), ("f1", "raw"), ("brier", "logit")]
)
def test_climb_is_never_worse_than_the_best_model(seed, metric, space):
    data = make_dataset(row_count=80, seed=seed)
    data.oof["bbb"] = np.round(data.oof["bbb"])
    best_score, worst_score = kblend.score(oof=data.oof, labels=data.y, metric=metric)["score"].iloc[[0, -1]]
    fit_score = kblend.climb(oof=data.oof, labels=data.y, metric=metric, space=space, folds=0).fit_score
    assert (fit_score - best_score) * (best_score - worst_score) >= 0


def test_climb_drops_the_initial_model_when_others_make_it_redundant():
    y, opposite_error, shared_error = np.random.default_rng(0).normal(size=(3, 2000))
    oof = {
        "best": y + 0.5 * shared_error,
        "high": y + opposite_error + 0.1 * shared_error,
        "low": y - opposite_error + 0.1 * shared_error,
    }
    blend = kblend.climb(oof=oof, labels=y, folds=0)
    steps = blend.data()["steps"]
    assert steps[0]["added"] == ["best"]
    assert steps[-1]["dropped"] == ["best"]
    assert blend.weights.to_dict() == pytest.approx({"high": 0.5, "low": 0.5, "best": 0}, abs=0.01)


def test_negative_option_subtracts_a_correlated_error():
    y, error, noise = np.random.default_rng(0).normal(size=(3, 2000))
    pool = kblend.load(oof={"a": y + error + 0.3 * noise, "b": y + 2 * error}, labels=y)
    assert kblend.climb(pool).weights["b"] == 0
    assert kblend.climb(pool, negative=True).weights["b"] < -0.5


@pytest.mark.parametrize("metric", ["auc", "f1"])
@pytest.mark.parametrize("noise_scale", [0, 1e-9])
def test_negative_weights_stay_bounded_with_a_constant_model(metric, noise_scale):
    for seed in range(4):
        data = make_dataset(row_count=1000, seed=seed)
        data.oof["ddd"] = 0.4 + noise_scale * np.random.default_rng(seed).random(1000)
        assert kblend.climb(oof=data.oof, labels=data.y, metric=metric, negative=True).weights.abs().sum() < 300


def test_max_models_finds_the_best_pair():
    data = make_dataset("regression", model_count=6)
    best_pair_score = min(
        kblend.climb(oof={name: data.oof[name] for name in pair}, labels=data.y, folds=0).fit_score
        for pair in combinations(data.oof, 2)
    )
    blend = kblend.climb(data.load_pool(), max_models=2, folds=0)
    assert np.count_nonzero(blend.weights) == 2
    assert blend.fit_score == pytest.approx(best_pair_score)


def test_rank_space_ranks_the_test_split_separately():
    data = make_dataset()
    blend = kblend.climb(data.load_pool(), space="rank")
    expected = sum(weight * (rankdata(data.sub[name]) - 0.5) / 250 for name, weight in blend.weights.items())
    assert get_submission_values(blend) == pytest.approx(expected)


def test_bagging_gives_weight_to_more_models():
    pool = make_dataset(model_count=12, row_count=300).load_pool()
    bagged, unbagged = kblend.climb(pool, bags=10, folds=0), kblend.climb(pool, folds=0)
    assert np.count_nonzero(bagged.weights) > np.count_nonzero(unbagged.weights)


def test_steps_searched_on_a_sample_are_scored_on_all_rows(monkeypatch):
    monkeypatch.setattr("kblend.blenders.hill_climbing.MAX_SEARCH_ROWS", 200)
    data = make_dataset("regression", row_count=3000)
    blend = kblend.climb(data.load_pool(), metric="medae", folds=0)
    predictions = sum(weight * data.oof[name] for name, weight in blend.weights.items())
    assert blend.fit_score == pytest.approx(np.median(np.abs(predictions - data.y)))
    assert blend.fit_score == pytest.approx(min(step["score"] for step in blend.data()["steps"]), rel=1e-5)

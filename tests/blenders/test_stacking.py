import numpy as np
import pytest
from scipy.special import logit
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.metrics import mean_absolute_error
from sklearn.svm import LinearSVR

import kblend
from tests.helpers import stack_predictions
from tests.pools import TASKS, get_submission_values, make_dataset


def test_stack_matches_logistic_regression_on_many_rows():
    data = make_dataset(row_count=40_000)
    expected = LogisticRegression().fit(logit(stack_predictions(data.oof)), data.y).coef_[0]
    assert kblend.stack(data.load_pool(), folds=0).weights.to_numpy() == pytest.approx(expected, abs=0.01)


def test_stack_matches_linear_regression_on_many_rows():
    data = make_dataset("regression", row_count=40_000)
    expected = LinearRegression().fit(stack_predictions(data.oof), data.y).predict(stack_predictions(data.sub))
    assert get_submission_values(kblend.stack(data.load_pool(), folds=0)) == pytest.approx(expected, abs=0.03)


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize(
    "meta", [None, "ridge", "lasso", "nonneg", "gbm", "mlp", Ridge(), LinearSVR(max_iter=20_000)], ids=str
)
def test_every_meta_model_beats_the_best_model(task, meta):
    data = make_dataset(task, row_count=1500)
    is_classification = task in ("binary", "multiclass", "multilabel")
    blend = kblend.stack(data.load_pool(), meta=meta, metric="auc" if is_classification else None, folds=3)
    predictions = get_submission_values(blend)
    assert blend.gain["gain"] > 0
    if is_classification:
        assert 0 <= predictions.min() <= predictions.max() <= 1
    if task == "multiclass":
        assert predictions.sum(axis=1) == pytest.approx(1)


def test_lasso_weights_are_sparse_and_nonneg_weights_are_nonnegative():
    data, rng = make_dataset("regression", row_count=1000), np.random.default_rng(1)
    data.oof |= {f"junk{index}": 12 + rng.normal(size=1000) for index in range(12)}
    pool = kblend.load(oof=data.oof, labels=data.y)
    assert (kblend.stack(pool, meta="lasso").weights == 0).sum() >= 4
    assert kblend.stack(pool, meta="nonneg").weights.min() == 0
    assert kblend.stack(pool).weights.min() < 0


@pytest.mark.parametrize("meta", ["gbm", "mlp"])
def test_nonlinear_meta_models_learn_a_quadratic_relation(meta):
    data = make_dataset("regression", row_count=4000)
    pool = kblend.load(oof=data.oof, labels=data.y + 0.4 * (data.y - 12) ** 2)
    assert kblend.stack(pool, meta=meta, folds=3).cv_score < 0.95 * kblend.stack(pool, folds=3).cv_score


def test_stack_minimizes_the_loss_of_the_metric():
    data = make_dataset("regression", row_count=3000)
    y = data.y + np.random.default_rng(0).exponential(size=3000) ** 3
    mae_oof, rmse_oof = (kblend.stack(oof=data.oof, labels=y, metric=metric).oof for metric in ("mae", "rmse"))
    assert mean_absolute_error(y, mae_oof) < 0.9 * mean_absolute_error(y, rmse_oof)


def test_weight_by_output_helps_when_each_model_predicts_one_output():
    data = make_dataset("multitarget", row_count=2000, model_count=2)
    for output_index, name in enumerate(["aaa", "bbb"]):
        data.oof[name][:, output_index] = data.oof[name][::-1, output_index].copy()
    pool = kblend.load(oof=data.oof, labels=data.y)
    assert kblend.stack(pool, weight_by="output").cv_score < 0.95 * kblend.stack(pool, weight_by="model").cv_score


@pytest.mark.parametrize(("nonlinearity", "max_score_ratio"), [(2, 0.85), (0, 1.0005)])
def test_subsampled_boosting_adds_trees_only_for_a_nonlinear_target(monkeypatch, nonlinearity, max_score_ratio):
    monkeypatch.setattr("kblend.blenders.trees.MAX_BOOSTING_CELLS", 3000)
    data = make_dataset("regression", row_count=12_000)
    y = data.y + nonlinearity * np.abs(data.oof["aaa"] - data.oof["bbb"])
    linear, boosted = (kblend.stack(oof=data.oof, labels=y, meta=meta) for meta in ("ridge", "gbm"))
    assert boosted.cv_score < max_score_ratio * linear.cv_score
    assert any("Boosting" in note and "3,000" in note for note in boosted.notes)

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import kblend
from tests.helpers import assert_raises_kind
from tests.training.feature_datasets import DATASETS


@pytest.mark.parametrize("task", DATASETS)
def test_written_files_load_without_options(task):
    X, y = DATASETS[task]
    if task in ("regression", "multitarget"):
        estimators = [Ridge(), DecisionTreeRegressor()]
    else:
        estimators = [make_pipeline(StandardScaler(), LogisticRegression()), DecisionTreeClassifier()]
    linear, tree = (kblend.cross_predict(estimator, X[:300], y[:300], X[300:], folder=".") for estimator in estimators)
    pool = kblend.load(oof="oof", sub="sub")
    assert pool.task.kind == task
    assert set(pool.models) == {linear.name, tree.name}
    assert kblend.score(pool).loc[linear.name, "score"] == pytest.approx(linear.cv_score, rel=0.03)
    assert tree.gap > linear.gap
    assert kblend.avg(pool).submission.to_numpy() == pytest.approx(((tree.sub + linear.sub) / 2).to_numpy())


def test_predictions_match_scikit_learn_on_stratified_folds():
    X, y = DATASETS["multiclass"]
    labels = np.array(["z", "y", "x"])[y]
    oof = kblend.cross_predict(LogisticRegression(), X, labels).oof
    expected = cross_val_predict(
        LogisticRegression(), X, labels, cv=PredefinedSplit(oof["fold"]), method="predict_proba"
    )
    assert oof[["pred_x", "pred_y", "pred_z"]].to_numpy() == pytest.approx(expected)
    assert np.ptp(pd.crosstab(oof["fold"], labels).to_numpy(), axis=0).max() <= 1


def test_each_group_is_in_one_fold():
    X, y = DATASETS["regression"]
    frame = pd.DataFrame(X).add_prefix("x").assign(team=np.arange(400) // 8)
    oof = kblend.cross_predict(Ridge(), frame, y, group="team").oof
    assert oof.groupby(frame["team"])["fold"].nunique().max() == 1


def test_time_ordered_folds_are_predicted_from_earlier_rows_only():
    X, y = DATASETS["regression"]
    frame = pd.DataFrame(X).add_prefix("x").assign(day=pd.date_range("2020-01-01", periods=400))
    predictions = kblend.cross_predict(Ridge(), frame, y, time="day", folds=np.int64(3)).oof["pred"]
    assert predictions[:100].isna().all()
    assert predictions[100:200].to_numpy() == pytest.approx(Ridge().fit(X[:100], y[:100]).predict(X[100:200]))


def test_class_weight_is_keyed_by_the_original_labels():
    X, y = DATASETS["binary"]

    def predict_with_labels(negative, positive):
        estimator = LogisticRegression(class_weight={negative: 1, positive: 5})
        return kblend.cross_predict(estimator, X, np.where(y, positive, negative)).oof["pred"]

    predictions = predict_with_labels("no", "yes")
    assert predictions.equals(predict_with_labels(0, 1))
    assert predictions.mean() > y.mean() + 0.05


@pytest.mark.parametrize(
    ("arguments", "error_type", "kind", "expected_fragments"),
    [
        ({"group": np.arange(400), "time": np.arange(400)}, kblend.UsageError, "option_conflict", ["group=", "time="]),
        ({"folds": 1}, kblend.UsageError, "invalid_folds", ["folds=", "1"]),
        ({"group": "team"}, kblend.UsageError, "columns", ["group=", "team"]),
        ({"ids": np.arange(399)}, kblend.DataError, "shape", ["ids", "399", "400"]),
        ({"y": np.arange(399.0)}, kblend.DataError, "shape", ["y ", "399", "400"]),
        ({"y": np.r_[np.arange(399.0), np.nan]}, kblend.DataError, "missing_values", ["y ", "400"]),
    ],
)
def test_invalid_arguments_are_named_in_the_error(arguments, error_type, kind, expected_fragments):
    X, y = DATASETS["regression"]
    with assert_raises_kind(kind, *expected_fragments, error_type=error_type):
        kblend.cross_predict(Ridge(), X, **{"y": y} | arguments)

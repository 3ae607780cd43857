import pickle

import lightgbm
import numpy as np
import pytest
from scipy import sparse
from sklearn import datasets
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

import kblend

X, Y = datasets.make_classification(300, n_classes=3, n_informative=5, random_state=0)


def test_splitter_and_sparse_matrix_match_cross_val_predict():
    expected = cross_val_predict(LogisticRegression(), X, Y, cv=KFold(4), method="predict_proba")
    run = kblend.cross_predict(LogisticRegression(), sparse.coo_matrix(X), Y, folds=KFold(4))
    assert run.oof.iloc[:, -3:].to_numpy() == pytest.approx(expected, abs=1e-3)


def test_class_missing_from_training_split_gets_zero_probability():
    y = np.where(np.arange(300) == 7, 1, 2 * (Y > 0))
    scores = kblend.cross_predict(LogisticRegression(), X, y, folds=KFold(4)).oof.iloc[:, -3:].to_numpy()
    assert scores.sum(axis=1) == pytest.approx(1) and scores[7, 1] < 1e-6


@pytest.mark.filterwarnings("ignore:The argument .eval_set")
def test_early_stopping_gets_a_validation_set():
    early_stopping_model, full_model = (
        lightgbm.LGBMClassifier(n_estimators=300, verbose=-1, n_jobs=1, **parameters)
        for parameters in ({"early_stopping_rounds": 5}, {})
    )
    early_stopping_run, full_run = (
        kblend.cross_predict(model, X, np.array(list("abc"))[Y], folds=2)
        for model in (early_stopping_model, full_model)
    )
    assert early_stopping_run.cv_score < full_run.cv_score


def test_svm_supports_multilabel_target():
    features, indicators = datasets.make_multilabel_classification(300, n_classes=3, random_state=0)
    assert kblend.cross_predict(SVC(), features, indicators, metric="auc").cv_score > 0.8


def test_pipeline_may_contain_unfitted_forest():
    assert kblend.cross_predict(make_pipeline(RandomForestClassifier(10)), X, Y, metric="accuracy").cv_score > 0.6


def test_cross_predict_can_be_pickled():
    assert pickle.loads(pickle.dumps(kblend.cross_predict)) is kblend.cross_predict

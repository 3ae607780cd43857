import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from sklearn import metrics as sk
from sklearn.metrics import cohen_kappa_score

import kblend
from tests.helpers import assert_raises_kind
from tests.pools import make_dataset


def test_ordinal_metric_rejects_text_labels_in_the_wrong_order():
    rng = np.random.default_rng(0)
    grade = rng.integers(4, size=600)
    probabilities = [softmax(-((grade + rng.normal(0, 0.6, 600) - np.c_[:4]).T ** 2), axis=1) for _ in range(2)]

    def compute_qwk(names):
        oof = {f"m{index}": pd.DataFrame(values, columns=names) for index, values in enumerate(probabilities)}
        return kblend.score(oof=oof, labels=np.array(names)[grade], metric="qwk", folds=0).loc["m0", "score"]

    assert compute_qwk(list("ABCD")) == pytest.approx(
        cohen_kappa_score(grade, probabilities[0].argmax(1), weights="quadratic")
    )
    with assert_raises_kind("class_order", "qwk", "severe", error_type=kblend.DataError):
        compute_qwk(["low", "medium", "high", "severe"])


def test_class_and_target_weights_match_sklearn():
    data = make_dataset("multiclass")
    weights, y_pred = np.array([1, 5, 0.5])[data.y], data.oof["aaa"]
    actual = kblend.score(data.load_pool(), metric="logloss,balanced_logloss", class_weights="1=5,2=0.5").loc["aaa"]
    assert actual["score"] == pytest.approx(sk.log_loss(data.y, y_pred, sample_weight=weights))
    by_class = [-np.log(y_pred[data.y == label, label]).mean() for label in range(3)]
    assert actual["balanced_logloss"] == pytest.approx(np.average(by_class, weights=[1, 5, 0.5]))
    data = make_dataset("multitarget")
    pool, target_weights = data.load_pool(), [3] + [1] * (data.y.shape[1] - 1)
    actual = kblend.score(pool, metric="rmse,r2", target_weights={pool.task.outputs[0]: 3}).loc["aaa"]
    assert actual["score"] == pytest.approx(
        sk.root_mean_squared_error(data.y, data.oof["aaa"], multioutput=target_weights)
    )
    assert actual["r2"] == pytest.approx(sk.r2_score(data.y, data.oof["aaa"], multioutput=target_weights))
    with assert_raises_kind("choice", "nope", error_type=kblend.UsageError):
        kblend.score(pool, target_weights="nope=2")

import lightgbm
import numpy as np
import pytest
from scipy.special import expit
from sklearn import datasets
from sklearn.ensemble import StackingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.utils.estimator_checks import check_estimator

import kblend
from tests.pools import get_submission_values, make_dataset

X, Y = datasets.make_classification(300, n_classes=3, n_informative=5, random_state=0)


class BinaryBlendClassifier(kblend.BlendClassifier):
    """The checks' features are arbitrary, and only with two classes can any number of them be models."""

    def __sklearn_tags__(self):
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags


INAPPLICABLE_CHECKS = {
    "check_sample_weight_equivalence_on_dense_data",  # Repeated rows change the folds that choose the penalty.
    "check_classifier_not_supporting_multiclass",
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("estimator", [kblend.BlendRegressor(), BinaryBlendClassifier()])
def test_estimators_pass_scikit_learn_checks(estimator):
    results = [
        result for result in check_estimator(estimator, on_fail=None) if result["check_name"] not in INAPPLICABLE_CHECKS
    ]
    assert len(results) > 40
    assert {result["check_name"]: result["exception"] for result in results if result["status"] == "failed"} == {}


def test_regressor_matches_stack():
    data = make_dataset("regression")
    oof, sub = (np.column_stack(list(predictions.values())) for predictions in (data.oof, data.sub))
    expected = get_submission_values(kblend.stack(data.load_pool(), folds=0))
    assert kblend.BlendRegressor().fit(oof, data.y).predict(sub) == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("class_count", [2, 3])
def test_classifier_works_as_final_estimator_of_stacking_classifier(class_count):
    y, estimators = (
        np.array(["a", "b", "c"])[Y % class_count],
        [("linear", LogisticRegression()), ("bayes", GaussianNB())],
    )
    blend_stack, reference_stack = (
        StackingClassifier(estimators, final_estimator).fit(X, y)
        for final_estimator in (kblend.BlendClassifier(), None)
    )
    assert np.mean(blend_stack.predict(X) == reference_stack.predict(X)) > 0.9


@pytest.mark.filterwarnings("ignore")
def test_meta_model_that_returns_margins_is_rejected():
    def compute_gradient_and_hessian(y_true, margins):
        return expit(margins) - y_true, expit(margins) * (1 - expit(margins))

    meta = lightgbm.LGBMClassifier(objective=compute_gradient_and_hessian, n_estimators=30, verbose=-1, n_jobs=1)
    with pytest.raises(kblend.KblendError, match="predict_proba"):
        kblend.stack(make_dataset().load_pool(), meta=meta, metric="logloss")

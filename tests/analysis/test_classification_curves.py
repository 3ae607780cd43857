import numpy as np
import pytest
from sklearn import metrics

import kblend
from kblend.analysis.classification_curves import compute_roc_curve, compute_threshold_curve, count_confusions
from tests.pools import make_dataset


def test_binary_curves_match_scikit_learn():
    data, weights = make_dataset(), np.arange(600) % 3 + 1
    blend = kblend.stack(data.load_pool(), metric="f1", row_weights=weights)
    roc = compute_roc_curve("blend", blend.result.out_of_fold, 0)
    assert roc.auc == pytest.approx(metrics.roc_auc_score(data.y, blend.oof, sample_weight=weights))
    assert np.trapezoid(roc.true_positive_rates, roc.false_positive_rates) == pytest.approx(roc.auc, abs=1e-3)
    curve = compute_threshold_curve(blend.result.out_of_fold)
    expected = [metrics.f1_score(data.y, blend.oof > value, sample_weight=weights) for value in curve.thresholds]
    assert curve.scores == pytest.approx(expected)


def test_confusion_matrix_matches_scikit_learn():
    data = make_dataset("multiclass")
    blend = kblend.stack(data.load_pool())
    expected = metrics.confusion_matrix(data.y, blend.oof.to_numpy().argmax(axis=1))
    assert np.array_equal(count_confusions(blend.result.out_of_fold).counts, expected)

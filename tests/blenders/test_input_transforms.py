import pytest
from scipy.special import expit, logit

import kblend
from tests.pools import make_dataset


def make_overconfident(probabilities):
    if probabilities.ndim == 1:
        return expit(4 * logit(probabilities))
    return probabilities**4 / (probabilities**4).sum(axis=1, keepdims=True)


@pytest.mark.parametrize("task", ["binary", "multiclass"])
@pytest.mark.parametrize("calibration", ["platt", "isotonic", "temperature"])
def test_calibration_corrects_overconfidence(task, calibration):
    data = make_dataset(task, row_count=3000)
    pool = kblend.load(oof={name: make_overconfident(values) for name, values in data.oof.items()}, labels=data.y)
    uncalibrated_score = kblend.climb(pool, metric="logloss").cv_score
    assert kblend.climb(pool, metric="logloss", calibrate=calibration).cv_score < 0.95 * uncalibrated_score


def test_rank_features_help_with_a_nonlinear_scale():
    data = make_dataset("regression", row_count=2000)
    pool = kblend.load(oof={name: 12 + (values - 12) ** 3 / 10 for name, values in data.oof.items()}, labels=data.y)
    assert kblend.stack(pool, ranks=True).cv_score < 0.95 * kblend.stack(pool).cv_score

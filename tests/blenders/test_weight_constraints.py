import numpy as np
import pytest
from scipy.optimize import minimize
from sklearn.linear_model import Ridge
from sklearn.metrics import root_mean_squared_error

import kblend
from tests.helpers import assert_raises_kind, stack_predictions
from tests.pools import make_dataset


@pytest.mark.parametrize("command", [kblend.avg, kblend.climb, kblend.stack, kblend.auto])
def test_pin_fixes_a_weight_and_cap_bounds_it(command):
    weights = command(make_dataset().load_pool(), pin={"ddd": 0.4}, cap="aaa=0.05", folds=0).weights
    assert weights["ddd"] == pytest.approx(0.4)
    assert weights["aaa"] <= 0.05 + 1e-9


def test_climb_with_a_pin_reaches_the_constrained_optimum():
    data = make_dataset("regression")
    data.oof["ddd"] = data.oof["aaa"] + 0.1

    def compute_loss(free_weights):
        weights = [*(0.7 * free_weights / free_weights.sum()), 0.3]
        return root_mean_squared_error(data.y, stack_predictions(data.oof) @ weights)

    optimum = minimize(compute_loss, np.ones(3), bounds=[(0, 9)] * 3, tol=1e-12)
    assert kblend.climb(oof=data.oof, labels=data.y, pin="ddd=0.3").fit_score == pytest.approx(optimum.fun, rel=1e-6)


@pytest.mark.parametrize("options", [{"max_models": 2, "cap": "aaa=0.2"}, {"pin": "aaa=0.3", "cap": "aaa=0.1"}])
def test_conflicting_constraints_are_rejected(options):
    with pytest.raises(kblend.UsageError) as error:
        kblend.climb(make_dataset().load_pool(), **options)
    assert all(keyword in str(error.value).replace("-", "_") for keyword in options)


def test_cap_is_rejected_for_a_custom_estimator():
    with assert_raises_kind("option_conflict", "cap", "pin", error_type=kblend.UsageError):
        kblend.stack(make_dataset("regression").load_pool(), meta=Ridge(), cap="aaa=0.2")

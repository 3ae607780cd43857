import numpy as np
from sklearn.metrics import mean_absolute_error

import kblend
from tests.pools import get_submission_values


def test_auto_rounds_to_discrete_targets_under_mae_but_not_rmse():
    rng = np.random.default_rng(0)
    is_observed, levels = rng.random(4000) < 0.85, 10 * rng.integers(5, size=4000)
    y = np.where(is_observed, levels, 0.0)
    models = {name: levels + rng.normal(0, 3, 4000) for name in "abc"}
    pool = kblend.load(
        oof={name: values[:3000] for name, values in models.items()},
        sub={name: values[3000:] for name, values in models.items()},
        labels=y[:3000],
    )
    blend = kblend.auto(pool, metric="mae")
    assert set(get_submission_values(blend)) <= {0, 10, 20, 30, 40}
    assert "rounded" in repr(blend)
    unrounded_loss = mean_absolute_error(y[3000:], get_submission_values(kblend.stack(pool, metric="mae")))
    assert mean_absolute_error(y[3000:], get_submission_values(blend)) < 0.9 * unrounded_loss
    assert len(set(get_submission_values(kblend.auto(pool, metric="rmse")))) > 500

import numpy as np
import pytest

import kblend
from kblend.model_selection.spaces import Space
from kblend.solvers.features import BlockFeatures
from tests.pools import make_dataset


def test_spaces_that_differ_only_in_parameters_do_not_share_cached_features():
    data = make_dataset()
    view = kblend.stack(data.load_pool(), folds=0).result.context.view
    values = np.array(list(data.oof.values()))
    for power in (2.0, 3.0):
        assert BlockFeatures(view, Space("power", power=power))(view.blocks[0])[:, 0] == pytest.approx(values**power)
    for epsilon in (0.01, 0.1):
        space = Space("log", epsilons=dict.fromkeys(data.oof, (epsilon, epsilon)))
        assert BlockFeatures(view, space)(view.blocks[0])[:, 0] == pytest.approx(np.log(values + epsilon), abs=1e-6)

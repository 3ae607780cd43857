import numpy as np
import pytest

import kblend
from tests.pools import make_dataset


@pytest.mark.parametrize("command", [kblend.avg, kblend.climb, kblend.stack, kblend.auto])
def test_pruning_keeps_one_model_from_each_set_of_near_duplicates(command):
    data, rng = make_dataset("regression", row_count=3000, model_count=3), np.random.default_rng(1)
    duplicates = {
        f"{name}{index}": values + 0.2 * rng.normal(size=3000)
        for name, values in data.oof.items()
        for index in range(4)
    }
    blend = command(oof=data.oof | duplicates, labels=data.y, prune=True, folds=3)
    assert sorted(name[:3] for name in blend.weights[blend.weights != 0].index) == ["aaa", "bbb", "ccc"]
    assert [point["models"] for point in blend.data()["pruning"] if point["chosen"]] == [3]
    assert "number of models" in repr(blend)


@pytest.mark.parametrize("constraint", ["pin", "cap"])
def test_pruning_satisfies_a_pin_or_a_cap(constraint):
    data = make_dataset("regression")
    data.oof["aaa"] = data.y + 0.3 * np.random.default_rng(1).normal(size=600)
    weights = kblend.climb(oof=data.oof, labels=data.y, prune=True, force=True, **{constraint: "aaa=0.2"}).weights
    assert weights["aaa"] == pytest.approx(0.2)
    assert weights.sum() == pytest.approx(1)

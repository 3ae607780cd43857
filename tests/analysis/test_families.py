import numpy as np
import pytest

import kblend
from tests.helpers import assert_raises_kind
from tests.pools import make_dataset

ROW_COUNT = 8000


def make_seeds(seed_count):
    """Return three seeds of one model, more seeds up to `seed_count`, another model, and the target."""
    data, rng = make_dataset("regression", ROW_COUNT, model_count=2), np.random.default_rng(1)
    seeds = {f"lgb_seed{seed}": data.oof["aaa"] + 0.5 * rng.normal(size=ROW_COUNT) for seed in range(seed_count)}
    return seeds | {"linear": data.oof["bbb"]}, data


def test_seed_gains_match_the_gains_from_real_seeds():
    oof, data = make_seeds(12)

    def score_with(seeds):
        return kblend.stack(oof={"mean": seeds, "linear": oof["linear"]}, labels=data.y).cv_score

    seeds = np.array([oof[f"lgb_seed{seed}"] for seed in range(12)])
    three, four = (np.mean([score_with(part.mean(axis=0)) for part in np.split(seeds, count)]) for count in (4, 3))
    pool = kblend.load(oof=oof, labels=data.y)[["lgb_seed0", "lgb_seed1", "lgb_seed2", "linear"]]
    row = kblend.stack(pool).families({"lgb": "lgb_*"}).loc["lgb"]
    assert row.next_seed_gain == pytest.approx(three - four, rel=0.25)
    assert row.unlimited_seed_gain == pytest.approx(three - score_with(data.oof["aaa"]), rel=0.25)


def test_family_contribution_equals_the_score_change_from_refitting_without_it(cli):
    data = make_dataset("regression", row_count=2000).write_files()
    result = cli("stack --oof oof --family first=aaa --family first=b* --json")
    reduced = kblend.stack(oof="oof", exclude=["aaa", "bbb"])
    (family,) = result["families"]
    assert (family["family"], family["models"]) == ("first", ["aaa", "bbb"])
    assert family["loss"] == pytest.approx(reduced.cv_score - result["cv_score"])
    assert "next_seed_gain" not in family
    families = {row["model"]: row.get("family") for row in result["contributions"]}
    assert families == dict.fromkeys(data.oof) | {"aaa": "first", "bbb": "first"}


def test_family_of_all_models_has_seed_gains_but_no_contribution():
    oof, data = make_seeds(3)
    blend = kblend.stack(oof=oof, labels=data.y, exclude="linear", family="lgb=lgb*")
    (family,) = blend.data()["families"]
    assert family["loss"] is None
    assert family["unlimited_seed_gain"] == pytest.approx(4 * family["next_seed_gain"])
    assert f"{family['next_seed_gain']:+.2g}" in repr(blend)


@pytest.mark.parametrize(
    ("family", "kind"), [("aaa", "invalid_value"), ("x=zz*", "choice"), (["x=a*", "y=aaa"], "conflicting_options")]
)
def test_invalid_family_is_rejected(family, kind):
    with assert_raises_kind(kind):
        kblend.stack(make_dataset().load_pool(), family=family)

import pytest

import kblend
from tests.pools import make_dataset


def test_against_accepts_a_blend():
    pool = make_dataset().load_pool()
    earlier, later = kblend.stack(pool[["ccc", "ddd"]]), kblend.stack(pool)
    expected_gain = later.cv_score - earlier.cv_score
    assert later.against(earlier)["gain"] == pytest.approx(expected_gain)
    assert kblend.stack(pool, against=earlier).data()["against"]["gain"] == pytest.approx(expected_gain)

import numpy as np

import kblend
from tests.pools import make_dataset


def test_auto_supports_gate_and_time_on_small_dataset():
    data = make_dataset("multitarget", row_count=60)
    labels = data.build_frames("aaa")[0][["height", "mass"]].assign(day=np.arange(60), size=np.arange(60) % 7)
    blend = kblend.auto(oof=data.oof, labels=labels, target="height,mass", gate="size", time="day")
    assert np.isfinite(blend.cv_score)

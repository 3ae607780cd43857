import numpy as np

from kblend.data.target import Target


def test_take_and_from_parts_keep_all_arrays_aligned():
    rows = np.arange(6)
    target = Target(np.array([rows, -rows]), rows / 2, rows // 2, {"event": rows % 2})
    combined = Target.from_parts([target.take(slice(4, 6)), target.take(np.array([1, 0]))])
    assert combined.values.tolist() == [[4, 5, 1, 0], [-4, -5, -1, 0]]
    assert combined.weights.tolist() == [2, 2.5, 0.5, 0] and combined.groups.tolist() == [2, 2, 0, 0]
    assert combined.columns["event"].tolist() == [0, 1, 1, 0]

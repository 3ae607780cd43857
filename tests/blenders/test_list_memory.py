import tracemalloc
from collections import defaultdict

import numpy as np
import pandas as pd
import pytest

import kblend
from kblend.blenders.fusion import DEFAULT_DAMPING
from kblend.data.ragged import RaggedLists


def build_frame(lists):
    return pd.DataFrame({"id": range(len(lists)), "prediction": list(map(" ".join, lists))})


def measure_peak_bytes(function):
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_one_long_list_does_not_pad_the_other_rows():
    row_count, longest_length = 100_000, 300
    lists = [[f"i{row % 999 + offset}" for offset in range(3)] for row in range(row_count)]
    lists[7] = [f"i{item}" for item in range(longest_length)]
    sub = {"a": build_frame(lists), "b": build_frame([items[::-1] for items in lists])}
    padded_model_bytes = row_count * longest_length * 4
    assert measure_peak_bytes(lambda: kblend.avg(sub, task="lists", method="rank")) < padded_model_bytes / 2


@pytest.mark.parametrize("seed", range(2))
def test_lists_of_varying_length_are_fused_without_truncation(seed):
    rng, weights = np.random.default_rng(seed), {"a": 1.0, "b": 0.713}
    models = {
        name: [[f"p{item}" for item in rng.permutation(90)[:length]] for length in rng.choice([0, 1, 3, 9, 40], 150)]
        for name in weights
    }
    expected = []
    for row in zip(*models.values()):
        votes = defaultdict(float)
        for weight, items in zip(weights.values(), row):
            for rank, item in enumerate(items, 1):
                votes[item] += weight / (DEFAULT_DAMPING + rank)
        expected.append(" ".join(sorted(votes, key=votes.get, reverse=True)[:40]))
    sub = {"a": build_frame(models["a"]), "b": build_frame(models["b"]).iloc[::-1]}
    blend = kblend.avg(sub, task="lists", method="rank", weights=weights)
    assert blend.submission.sort_values("id").prediction.tolist() == expected


def test_ragged_lists_equal_the_padded_matrix():
    padded = np.array([[4, -1, 7], [5, -1, -1], [6, -1, -1]])
    lists = RaggedLists.from_padded(padded)
    assert lists.codes.tolist() == [4, 5, 6, 7]
    np.testing.assert_array_equal(list(lists), padded)
    np.testing.assert_array_equal(lists.with_length(2).to_padded(), padded[:2])
    selected, expected = lists.take_rows(np.array([2, -1, 0])), [[7, np.nan, 4], [-1, np.nan, 5], [-1, np.nan, 6]]
    np.testing.assert_array_equal(selected.to_padded(float), expected)
    np.testing.assert_array_equal(list(selected), expected)
    assert selected.flatten_codes().tolist() == [7, 4, 5, 6]

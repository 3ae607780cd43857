"""Metrics and similarity of list predictions."""

import numpy as np
import pytest

import kblend
from tests.blenders.list_datasets import TRAIN_ROW_COUNT, compute_average_precision, write_list_dataset


def compute_ndcg_at_4(relevant, items):
    gain = sum(1 / np.log2(index + 2) for index, item in enumerate(items[:4]) if item in relevant)
    return gain / sum(1 / np.log2(index + 2) for index in range(min(len(relevant), 4)))


@pytest.mark.parametrize(
    ("metric", "score_row"),
    [
        ("map@6", compute_average_precision),
        ("ndcg@4", compute_ndcg_at_4),
        ("recall@4", lambda relevant, items: len(set(relevant) & set(items[:4])) / len(relevant)),
        ("mrr@4", lambda relevant, items: max((item in relevant) / rank for rank, item in enumerate(items[:4], 1))),
        ("f1_samples", lambda relevant, items: 2 * len(set(relevant) & set(items)) / (len(relevant) + len(items))),
    ],
)
def test_list_metrics_match_reference_implementations(metric, score_row):
    relevant_items, models = write_list_dataset()
    expected = np.mean(list(map(score_row, relevant_items[:TRAIN_ROW_COUNT], models["aaa"])))
    assert kblend.score(oof="oof", target="prediction", metric=metric).score["aaa"] == pytest.approx(expected)


def test_corr_of_lists_is_their_mean_overlap():
    _, models = write_list_dataset()
    list_pairs = zip(models["aaa"][TRAIN_ROW_COUNT:], models["bbb"][TRAIN_ROW_COUNT:])
    expected = np.mean([len(set(first) & set(second)) / 6 for first, second in list_pairs])
    assert kblend.corr("sub").loc["aaa", "bbb"] == pytest.approx(expected)

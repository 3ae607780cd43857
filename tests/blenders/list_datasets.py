"""A synthetic recommendation dataset, whose targets and predictions are lists of items."""

import numpy as np
import pandas as pd

from tests.pools import save_table

NOISE_STDS = {"aaa": 0.5, "bbb": 0.6, "ccc": 0.6, "weak": 4}
ROW_COUNT, TRAIN_ROW_COUNT = 900, 600


def write_list_dataset(format_items=" ".join, suffix="csv"):
    """Write `train`, `oof/` and `sub/`. Return the relevant items and each model's lists, for all rows."""
    rng = np.random.default_rng(0)
    affinities = rng.normal(size=(ROW_COUNT, 80))

    def select_top_items(noise_std, lengths):
        rankings = np.argsort(-(affinities + rng.normal(0, noise_std, affinities.shape)))
        lengths = np.broadcast_to(lengths, ROW_COUNT)
        return [[f"0{100 + item}" for item in ranking[:length]] for ranking, length in zip(rankings, lengths)]

    relevant_items = select_top_items(0.3, rng.integers(1, 9, ROW_COUNT))
    models = {name: select_top_items(noise_std, 6) for name, noise_std in NOISE_STDS.items()}
    targets = list(map(format_items, relevant_items[:TRAIN_ROW_COUNT]))
    save_table(pd.DataFrame({"id": range(TRAIN_ROW_COUNT), "age": 30, "prediction": targets}), f"train.{suffix}")
    for name, lists in models.items():
        frame = pd.DataFrame({"id": range(ROW_COUNT), "prediction": list(map(format_items, lists))})
        save_table(frame[:TRAIN_ROW_COUNT], f"oof/{name}.{suffix}")
        save_table(frame[TRAIN_ROW_COUNT:].sample(frac=1, random_state=0), f"sub/{name}.{suffix}")
    return relevant_items, models


def compute_average_precision(relevant, items, depth=6):
    hits = [item in relevant and item not in items[:index] for index, item in enumerate(items[:depth])]
    return sum(hit * np.mean(hits[: index + 1]) for index, hit in enumerate(hits)) / min(len(relevant), depth)

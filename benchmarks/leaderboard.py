"""The gain of `avg --lb` on private test rows. Run: python -m benchmarks.leaderboard [MAX_TRAIN_ROWS]"""

import logging
import sys

import numpy as np
import pandas as pd

import kblend
from benchmarks.base_models import load_predictions
from benchmarks.datasets import select_small_datasets
from benchmarks.quality import build_loss_function, compute_gain

METRICS = {"regression": ("rmse", "mae"), "binary": ("auc", "logloss"), "multiclass": ("logloss",)}
PUBLIC_FRACTION = 0.2
SUBMISSION_COUNT = 10
REPETITION_COUNT = 4


def simulate_leaderboards(dataset, metric):
    """Yield the private gains over the best public submission, for random models scored to five digits."""
    data, compute_loss = load_predictions(dataset), build_loss_function(metric, dataset.task)
    labels = data["test_labels"]
    for seed in range(REPETITION_COUNT):
        random = np.random.default_rng(seed)
        submissions = data["test"][random.permutation(len(data["test"]))[:SUBMISSION_COUNT]]
        is_public = random.random(len(labels)) < PUBLIC_FRACTION
        public_losses = np.array([compute_loss(labels[is_public], values[is_public]) for values in submissions])
        exact_scores = 1 - public_losses if metric == "auc" else public_losses
        public_scores = {f"m{index}": float(f"{score:.5g}") for index, score in enumerate(exact_scores)}
        blend = kblend.avg(dict(zip(public_scores, submissions)), lb=public_scores, metric=metric, force=True)
        candidates = {
            "best": submissions[public_losses.argmin()],
            "best four": submissions[public_losses.argsort()[:4]].mean(axis=0),
            "--lb": blend.submission.to_numpy(),
        }
        losses = {name: compute_loss(labels[~is_public], values[~is_public]) for name, values in candidates.items()}
        gains = {name: compute_gain(losses[name], losses["best"]) for name in ("best four", "--lb")}
        yield {"metric": metric, **gains, "expected": compute_gain(blend.expected_score or np.nan, public_losses.min())}


def main(max_train_rows="inf"):
    logging.getLogger("kblend").setLevel(logging.ERROR)
    rows = [
        row
        for dataset in select_small_datasets(float(max_train_rows))
        for metric in METRICS.get(dataset.task, ())
        for row in simulate_leaderboards(dataset, metric)
    ]
    print(pd.DataFrame(rows).groupby("metric").agg(["mean", "min", "count"]).round(2).to_string())


if __name__ == "__main__":
    main(*sys.argv[1:])

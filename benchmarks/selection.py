"""The regret and calibration of `select`. Run: python -m benchmarks.selection [MAX_TRAIN_ROWS | DATASET...]"""

import logging
import sys

import numpy as np
import pandas as pd

import kblend
from benchmarks.datasets import load_splits, select_small_datasets
from benchmarks.leaderboard import METRICS, PUBLIC_FRACTION
from benchmarks.quality import build_loss_function
from benchmarks.validity_pools import MAX_TEST_ROWS, load_model_predictions

CANDIDATE_COUNT = 12
COMPETITION_COUNT = 2
"""The number of candidate sets for each dataset and metric."""
SPLIT_COUNT = 5
PROBABILITY_BIN_EDGES = (0, 0.02, 0.1, 0.25, 0.5, 0.75, 1)


def fit_candidates(dataset, metric, random):
    """Return blends of ever more models, by three methods in turn, as a competition produces them."""
    labels, models, _ = load_model_predictions(dataset)
    candidates = {}
    for index in range(CANDIDATE_COUNT):
        names = random.choice(list(models), 2 + index * 2 // 3, replace=False).tolist()
        oof, sub = ({name: models[name][split] for name in names} for split in (0, 1))
        command = (kblend.stack, kblend.climb, kblend.avg)[index % 3]
        candidates[f"blend{index}"] = command(
            oof=oof, sub=sub, labels=labels, task=dataset.task, metric=metric, folds=5, force=True
        )
    return candidates


def simulate_competition(dataset, metric, test_labels, random):
    """Yield, for each split of the test rows, each rule's regret and each candidate's probability and outcome."""
    candidates, compute_loss = fit_candidates(dataset, metric, random), build_loss_function(metric, dataset.task)
    submissions = {name: blend.submission.to_numpy() for name, blend in candidates.items()}
    cv_losses = pd.Series({name: blend.cv_score for name, blend in candidates.items()}) * (-1 if metric == "auc" else 1)
    for _ in range(SPLIT_COUNT):
        is_public = random.permutation(len(test_labels)) < PUBLIC_FRACTION * len(test_labels)
        public_losses, private_losses = (
            pd.Series({name: compute_loss(test_labels[rows], values[rows]) for name, values in submissions.items()})
            for rows in (is_public, ~is_public)
        )
        public_scores = 1 - public_losses if metric == "auc" else public_losses
        selection = kblend.select(candidates, lb={name: float(f"{score:.5g}") for name, score in public_scores.items()})
        pairs = {
            "select": selection.selected,
            "best two by CV": cv_losses.nsmallest(2).index,
            "best two by public score": public_losses.nsmallest(2).index,
        }
        regrets = {rule: 100 * (private_losses[pair].min() / private_losses.min() - 1) for rule, pair in pairs.items()}
        is_best = private_losses == private_losses.min()
        yield regrets, pd.DataFrame({"predicted": selection.table["win_probability"], "won": is_best / is_best.sum()})


def main(*arguments):
    logging.getLogger("kblend").setLevel(logging.ERROR)
    if arguments and not arguments[0].isdigit():
        datasets = [dataset for dataset in select_small_datasets(np.inf) if dataset.name in arguments]
    else:
        datasets = select_small_datasets(float(arguments[0]) if arguments else np.inf)
    random, rows, outcomes = np.random.default_rng(0), [], []
    for dataset in datasets:
        test_labels = load_splits(dataset)[3].to_numpy()[:MAX_TEST_ROWS]
        for metric in METRICS.get(dataset.task, ()) * COMPETITION_COUNT:
            for regrets, outcome in simulate_competition(dataset, metric, test_labels, random):
                rows.append({"dataset": dataset.name, "metric": metric, **regrets})
                outcomes.append(outcome)
    results = pd.DataFrame(rows).set_index(["dataset", "metric"])
    table = results.groupby("metric").mean()
    table.loc["all"] = results.mean()
    table.loc["SE of the difference"] = results.sub(results["select"], axis=0).groupby("dataset").mean().sem()
    print(f"Mean regret in percent, over {len(results)} splits\n{table.round(3).to_string()}\n")
    calibration = pd.concat(outcomes, ignore_index=True)
    bins = calibration.groupby(pd.cut(calibration["predicted"], PROBABILITY_BIN_EDGES, include_lowest=True))
    print(bins.mean().assign(count=bins.size()).round(3).to_string())


if __name__ == "__main__":
    main(*sys.argv[1:])

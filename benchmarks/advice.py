"""Check the verdict and `cv_score` against test rows. Run: python -m benchmarks.advice [MAX_TRAIN_ROWS]"""

import logging
import sys

import numpy as np
import pandas as pd

import kblend
from benchmarks.base_models import load_predictions
from benchmarks.datasets import select_small_datasets
from benchmarks.quality import METRICS, build_loss_function, compute_gain, compute_reference_loss

FIRST_LEVEL_COMMANDS = {"climb": kblend.climb, "stack": kblend.stack, "avg": kblend.avg}


def evaluate_blenders(data, task, metric):
    """Yield each blender's gain by `cv_score`, its gain on the test rows, and whether kblend advised against it."""
    compute_loss = build_loss_function(metric, task)
    metric_name = "accuracy" if metric == "error" else metric
    options = {"labels": data["labels"], "folds": data["folds"], "metric": metric_name, "force": True}
    oof, sub = (dict(zip(data["names"], data[split])) for split in ("oof", "test"))
    blends = {name: command(oof=oof, sub=sub, **options) for name, command in FIRST_LEVEL_COMMANDS.items()}
    blends["a second level"] = kblend.stack(
        oof={name: blend.oof.to_numpy() for name, blend in blends.items()},
        sub={name: blend.predictor.scores(sub) for name, blend in blends.items()},
        **options,
    )
    reference_loss = compute_reference_loss(data, compute_loss)
    for name, blend in blends.items():
        cv_losses = np.array([blend.cv_score, blends["stack"].single_cv_score])
        if metric in ("auc", "error"):
            cv_losses = 1 - cv_losses
        yield {
            "blender": name,
            "cv_gain": compute_gain(*cv_losses),
            "test_gain": compute_gain(compute_loss(data["test_labels"], blend.submission.to_numpy()), reference_loss),
            "prefer_single": blend.data()["prefer_single"],
        }


def split_oof_rows(data, half_index):
    """Return `data` with one random half of the OOF rows as the test rows.

    Unlike real test predictions, these are not a mean over the folds' models.
    """
    is_train = np.random.default_rng(0).permutation(len(data["labels"])) % 2 == half_index
    return data | {
        "oof": data["oof"][:, is_train],
        "test": data["oof"][:, ~is_train],
        "folds": data["folds"][is_train],
        "labels": data["labels"][is_train],
        "test_labels": data["labels"][~is_train],
    }


def iterate_results(datasets):
    for dataset in datasets:
        data = load_predictions(dataset)
        trials = [("test rows", data), *(("other OOF rows", split_oof_rows(data, index)) for index in (0, 1))]
        for metric in METRICS[dataset.task]:
            for evaluated_on, trial_data in trials:
                for row in evaluate_blenders(trial_data, dataset.task, metric):
                    yield {"dataset": dataset.name, "metric": metric, "evaluated_on": evaluated_on, **row}


def summarize_optimism(results):
    """Return the mean of CV gain minus test gain. Its standard error is over datasets, whose cases are correlated."""
    results = results.assign(optimism=results.cv_gain - results.test_gain)
    dataset_means = results.groupby(["evaluated_on", "blender", "dataset"])[["cv_gain", "test_gain", "optimism"]].mean()
    groups = dataset_means.groupby(["evaluated_on", "blender"])
    return groups.mean().assign(standard_error=groups["optimism"].sem())


def summarize_verdicts(results):
    """Return, for each verdict, how often and by how much the blend is better on the test rows."""
    is_first_level = results.blender.isin(list(FIRST_LEVEL_COMMANDS))
    cases = results[(results.evaluated_on == "test rows") & is_first_level & (results.test_gain != 0)]
    verdicts = np.select(
        [cases.prefer_single, cases.cv_gain <= 0], ["prefer the single model", "worse, not significantly"], "better"
    )
    return (
        cases.groupby([cases.blender == "avg", verdicts])
        .test_gain.agg(cases="size", blend_is_better=lambda gains: 100 * (gains > 0).mean(), mean_gain="mean")
        .rename_axis(["avg", "verdict"])
    )


def main(max_train_rows="inf"):
    logging.getLogger("kblend").setLevel(logging.ERROR)
    datasets = select_small_datasets(float(max_train_rows))
    results = pd.DataFrame(iterate_results(datasets))
    print(f"{len(datasets)} datasets, {len(results.groupby(['dataset', 'metric']))} cases")
    print(summarize_optimism(results).round(2), summarize_verdicts(results).round(2), sep="\n\n")


if __name__ == "__main__":
    main(*sys.argv[1:])

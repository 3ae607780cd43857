"""Time kblend against baselines. Run: python -m benchmarks.speed [baselines] [other-shape] [scale] [commands]"""

import logging
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from scipy.special import logit
from sklearn import metrics
from sklearn.linear_model import LogisticRegression

import kblend
from benchmarks import commands
from benchmarks.baselines import fit_ensemble_selection, run_hillclimbers
from benchmarks.end_to_end import DEFAULT_SHAPE, compare_processes
from benchmarks.quality import compute_auc_loss
from benchmarks.synthetic import SyntheticPool
from benchmarks.timing import KBLEND_COMMAND, time_call, time_process

REFERENCE_METRICS = {
    "auc": metrics.roc_auc_score,
    "logloss": metrics.log_loss,
    "rmse": metrics.root_mean_squared_error,
    "mae": metrics.mean_absolute_error,
}
OTHER_SHAPE = (230_000, 410_000, 83, 1, 7)
# The task, OOF rows, test rows, models and outputs.
SCALE_SHAPES = [
    ("binary", 700_000, 300_000, 500, 1),
    ("multiclass", 750_000, 250_000, 100, 7),
    ("binary", 1_150_000, 500_000, 78, 1),
    ("binary", 11_500_000, 5_000_000, 78, 1),
]


def print_comparison(workload, kblend_run, baseline_run, scores=()):
    cells = [
        workload,
        f"{kblend_run.seconds:.3g} s",
        f"{baseline_run.seconds:.3g} s",
        f"{baseline_run.seconds / kblend_run.seconds:.1f}x",
        f"{kblend_run.gigabytes:.2f} / {baseline_run.gigabytes:.2f} GB",
        " / ".join(f"{score:.7f}" for score in scores),
    ]
    print("|", " | ".join(cells), "|", flush=True)


def compare_in_memory(task, metric_names, shape):
    """Time `climb` against AutoGluon's ensemble selection and, for a binary task, `stack` against scikit-learn."""
    pool = SyntheticPool(task, *shape)
    (oof, sub), labels = pool.build_arrays(), pool.labels
    oof_matrix = np.array(list(oof.values()))

    def load_and_climb(metric):
        return kblend.climb(kblend.load(oof=oof, sub=sub, labels=labels), metric=metric, folds=0)

    for metric in metric_names:
        kblend_run = time_call(partial(load_and_climb, metric))
        baseline_run = time_call(
            partial(fit_ensemble_selection, list(oof.values()), labels, task, metric), measure_memory=metric != "auc"
        )
        scores = [
            REFERENCE_METRICS[metric](labels, weights @ oof_matrix)
            for weights in (kblend_run.result.weights.to_numpy(), baseline_run.result.weights_)
        ]
        assert abs(scores[0] - kblend_run.result.fit_score) < 1e-9, "fit_score differs from the float64 reference"
        print_comparison(f"load + climb, {metric}; AutoGluon", kblend_run, baseline_run, scores)
    if task == "binary":
        compare_stack(oof, sub, labels)


def compare_stack(oof, sub, labels, fold_count=5):
    folds = np.random.default_rng(0).integers(fold_count, size=len(labels))
    features = logit(np.clip(np.column_stack(list(oof.values())), 1e-6, 1 - 1e-6)).astype(np.float32)

    def fit_with_scikit_learn():
        # No row has the fold id `fold_count`, so the last fit uses all rows.
        models = [
            LogisticRegression(solver="newton-cholesky").fit(features[folds != fold], labels[folds != fold])
            for fold in range(fold_count + 1)
        ]
        return [models[fold].decision_function(features[folds == fold]) for fold in range(fold_count)]

    kblend_run = time_call(lambda: kblend.stack(oof=oof, sub=sub, labels=labels, folds=folds))
    baseline_run = time_call(fit_with_scikit_learn)
    fold_scores = [
        metrics.roc_auc_score(labels[folds == fold], margins) for fold, margins in enumerate(baseline_run.result)
    ]
    scores = [kblend_run.result.cv_score, np.mean(fold_scores)]
    print_comparison("stack; six newton-cholesky fits", kblend_run, baseline_run, scores)


def compare_hillclimbers(shape=(20_000, 10_000, 20)):
    pool = SyntheticPool("binary", *shape)
    (oof, sub), labels = pool.build_arrays(), pool.labels
    kblend_run = time_call(lambda: kblend.climb(oof=oof, sub=sub, labels=labels, folds=0))
    baseline_run = time_call(
        lambda: run_hillclimbers(list(oof.values()), list(sub.values()), labels, compute_auc_loss), measure_memory=False
    )
    scores = [kblend_run.result.fit_score, metrics.roc_auc_score(labels, baseline_run.result[1])]
    print_comparison(f"climb, auc, {shape[0]:,} x {shape[2]}; hillclimbers", kblend_run, baseline_run, scores)


def compare_shape(shape):
    """`shape` holds the arguments of `SyntheticPool` after the task."""
    print(f"\n{shape[0]:,} OOF rows, {shape[1]:,} test rows, {shape[2]} models\n")
    print("| workload; baseline | kblend | baseline | speedup | memory | scores |\n|---|--:|--:|--:|--:|--:|")
    compare_in_memory("binary", ("auc", "logloss"), shape)
    compare_in_memory("regression", ("rmse", "mae"), shape)


def compare_all_baselines():
    compare_shape(DEFAULT_SHAPE)
    compare_hillclimbers()
    compare_processes(DEFAULT_SHAPE)


def compare_other_shape():
    compare_shape(OTHER_SHAPE)
    compare_processes(OTHER_SHAPE)


def time_large_pools():
    print("\n| pool of float32 .npy files | command | time | peak memory | budget |\n|---|---|--:|--:|--:|")
    for task, row_count, test_row_count, model_count, output_count in SCALE_SHAPES:
        prediction_gigabytes = 4 * (row_count + test_row_count) * model_count * output_count / 1e9
        budget_gigabytes = 2 * prediction_gigabytes + 0.5
        label = f"{row_count:,} + {test_row_count:,} rows, {model_count} models"
        if output_count > 1:
            label += f", {output_count} classes"
        with tempfile.TemporaryDirectory() as directory:
            pool = SyntheticPool(task, row_count, test_row_count, model_count, output_count)
            pool.write_files(Path(directory), "npy", np.float32)
            for command in ("stack", "climb"):
                arguments = [command, "--oof", "oof", "--sub", "sub", "--labels", "y.npy", "-o", "out.csv"]
                run = time_process([*KBLEND_COMMAND, *arguments], directory, max_runs=1)
                cells = [
                    label,
                    command,
                    f"{run.seconds:.1f} s",
                    f"{run.gigabytes:.2f} GB",
                    f"{budget_gigabytes:.2f} GB",
                ]
                print("|", " | ".join(cells), "|", flush=True)


PARTS = {
    "baselines": compare_all_baselines,
    "other-shape": compare_other_shape,
    "scale": time_large_pools,
    "commands": commands.main,
}

if __name__ == "__main__":
    logging.getLogger("kblend").setLevel(logging.ERROR)
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()

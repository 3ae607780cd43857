"""Check the claims that need a known data-generating process. Run: python -m benchmarks.simulations"""

import logging

import numpy as np
from scipy.special import expit
from sklearn.metrics import log_loss, root_mean_squared_error

import kblend
from tests.pools import (
    FAULTS,
    compute_rejection_rate,
    get_submission_values,
    make_segmented_dataset,
    simulate_monitoring,
)

SIGNIFICANCE_TESTS = [
    ("auc", "delong"),
    ("auc", "bootstrap"),
    ("auc", "ttest"),
    ("logloss", "bootstrap"),
    ("accuracy", "mcnemar"),
    ("f1", "bootstrap"),
]


def report_rejection_rates(run_count=1000):
    print("| metric, test | equal models | different models | equal, in groups of 8 |\n|---|--:|--:|--:|")
    for metric, method in SIGNIFICANCE_TESTS:
        options = {"metric": metric, "method": method, "resamples": 200}
        cells = [f"{compute_rejection_rate(run_count, extra_noise, **options):.1%}" for extra_noise in (0, 0.6)]
        if method == "mcnemar":
            cells.append("-")
        else:
            cells.append(f"{compute_rejection_rate(run_count, 0, grouped=True, **options):.1%}")
        print(f"| {metric}, {method} |", " | ".join(cells), "|", flush=True)


def compute_segment_losses(task, is_segmented, segment_option):
    """Return the test losses of the global stack, the stack with `segment_option`, and the ideal blend."""
    compute_loss = log_loss if task == "binary" else root_mean_squared_error
    options, y_test, ideal_predictions = make_segmented_dataset(task, is_segmented)
    blends = [get_submission_values(kblend.stack(**options, **extra)) for extra in ({}, segment_option)]
    return [compute_loss(y_test, predictions) for predictions in (*blends, ideal_predictions)]


def report_segment_gains():
    print("\n| stack | option | ideal gain recovered | loss without segments |\n|---|---|--:|--:|")
    for task in ("regression", "binary"):
        for name, columns in (("by", "kind"), ("gate", "feature,idle")):
            global_loss, segment_loss, ideal_loss = compute_segment_losses(task, True, {name: columns})
            recovered_fraction = (global_loss - segment_loss) / (global_loss - ideal_loss)
            global_loss, segment_loss, _ = compute_segment_losses(task, False, {name: columns})
            excess_loss = segment_loss / global_loss - 1
            print(f"| {task} | `--{name}` | {recovered_fraction:.0%} | {excess_loss:.2%} |", flush=True)


def report_noise_scores(pool_count=10):
    print("\n| mean AUC on pure noise | cv_score | fit_score |\n|---|--:|--:|")
    for command in (kblend.climb, kblend.stack, kblend.auto):
        scores = []
        for random in map(np.random.default_rng, range(pool_count)):
            blend = command(oof=list(expit(random.normal(size=(200, 2000)))), labels=random.integers(2, size=2000))
            scores.append((blend.cv_score, blend.fit_score))
        cv_score, fit_score = np.mean(scores, axis=0)
        print(f"| {command.__name__} | {cv_score:.3f} | {fit_score:.3f} |", flush=True)


def report_alarm_rates(run_count=100):
    print("\n| alarm rate | rows per period |", " | ".join(FAULTS), "|\n|---|--:|", "--:|" * len(FAULTS))
    for task, metric in (("binary", "auc"), ("binary", "logloss"), ("binary", "f1"), ("regression", "rmse")):
        for rows_per_period in (200, 800):
            cells = []
            for fault in FAULTS:
                runs = (
                    simulate_monitoring(task, fault, seed, rows_per_period, metric=metric) for seed in range(run_count)
                )
                cells.append(f"{np.mean([run.roll_back for run in runs]):.0%}")
            print(f"| {metric} | {rows_per_period} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    logging.getLogger("kblend").setLevel(logging.ERROR)
    report_rejection_rates()
    report_segment_gains()
    report_noise_scores()
    report_alarm_rates()

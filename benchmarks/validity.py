"""Measure the audit's missed and false alarms on real pools. Run: python -m benchmarks.validity [DATASET...]"""

import logging
import sys
from itertools import combinations

import numpy as np
import pandas as pd

import kblend
from benchmarks.datasets import CONFIRMATION, DEVELOPMENT, load_splits
from benchmarks.validity_pools import MAX_TEST_ROWS, load_model_predictions

DEFAULT_DATASETS = (
    *("credit_data", "spam7", "wa_churn", "lending_club", "HI", "Arrests", "SmokeBan", "nassCDS", "mlc_churn"),
    *("hpc_data", "WVS", "Cracker", "NMES1988"),
    *("Computers", "CPS1988", "hotel_rates", "gpa2", "Wages", "rwm5yr", "deliveries"),
    *(dataset.name for dataset in CONFIRMATION),
)
LEAKING_MODEL_SETS = (("lgbm", "forest"), ("lgbm", "lgbm_slow", "forest"))
TRIPLE_COUNT = 10
GROUP_SIZE = 5


def find_in_sample_severities(models, labels, task, include_test=True):
    """Return the worst severity of each model's leakage findings."""
    oof, sub = ({name: splits[index] for name, splits in models.items()} for index in (0, 1))
    findings = kblend.check(oof=oof, sub=sub if include_test else None, labels=labels, task=task)
    findings = findings[findings.kind.isin(["in_sample", "too_good", "labels_as_model"])].drop_duplicates("model")
    return dict(zip(findings.model, findings.severity))


def iterate_leakage_trials(dataset):
    """Yield each trial's name, whether it was stopped, and whether it was reported at all.

    A pool with leaks is stopped if only leaking models have errors, and reported if exactly those are named.
    """
    labels, honest, in_sample = load_model_predictions(dataset)
    random = np.random.default_rng(0)

    def run_trial(name, honest_names, leaking_names=(), include_test=True):
        leaking = {f"leak_{model}": in_sample[model] for model in leaking_names}
        models = {model: honest[model] for model in honest_names} | leaking
        severities = find_in_sample_severities(models, labels, dataset.task, include_test)
        errors = {model for model, severity in severities.items() if severity == "error"}
        if leaking:
            return name, bool(errors) and errors <= set(leaking), set(severities) == set(leaking)
        return name, bool(errors), bool(severities)

    yield run_trial("honest: all models", honest)
    yield run_trial("honest: all models, no test files", honest, include_test=False)
    for pair in combinations(honest, 2):
        yield run_trial("honest: two models", pair)
    for _ in range(TRIPLE_COUNT):
        yield run_trial("honest: three models", random.choice(list(honest), 3, replace=False).tolist())
    for model in in_sample:
        yield run_trial(f"leak: {model}", honest, [model])
    yield run_trial("leak: lgbm, no test files", honest, ["lgbm"], include_test=False)
    yield run_trial("leak: lgbm, beside one honest model", ["lgbm_stumps"], ["lgbm"])
    for models in LEAKING_MODEL_SETS:
        yield run_trial(f"leak: {' + '.join(models)}", honest, models)


def iterate_table_trials(dataset):
    """Yield trials of the checks that read the training and test tables. These only warn."""
    labels, honest, _ = load_model_predictions(dataset)
    features, _, test_features, _ = load_splits(dataset)
    train, test = (table.add_prefix("raw_").reset_index(drop=True) for table in (features, test_features))
    test = test.head(MAX_TEST_ROWS)
    targets = pd.DataFrame(labels.reshape(len(labels), -1)).add_prefix("target")

    def list_messages(kind, train_table, test_table):
        findings = kblend.check(
            oof={"lgbm": honest["lgbm"][0]},
            sub={"lgbm": honest["lgbm"][1]},
            labels=train_table.join(targets),
            test=test_table,
            target=list(targets),
            task=dataset.task,
            id="none",
        )
        return list(findings.message[findings.kind == kind])

    yield "no groups", False, bool(list_messages("groups", train, test))
    yield "no shift", False, bool(list_messages("covariate_shift", train, test))

    row_count = len(train) + len(test)
    persons = np.random.default_rng(0).permutation(row_count)[np.arange(row_count) // GROUP_SIZE]
    messages = list_messages(
        "groups", train.assign(person=persons[: len(train)]), test.assign(person=persons[len(train) :])
    )
    yield "groups: an added id", False, any("'person'" in message for message in messages)

    # Selecting test rows by one column shifts real values, and also those of the correlated columns.
    column = train.select_dtypes("number").nunique().idxmax()
    high_rows = test[test[column] >= test[column].median()]
    shifted = high_rows.sample(len(test), replace=True, random_state=0).reset_index(drop=True)
    messages = list_messages("covariate_shift", train, shifted)
    yield "shift: test rows above a column's median", False, any(repr(column) in message for message in messages)


def main(*dataset_names):
    logging.getLogger("kblend").setLevel(logging.ERROR)
    datasets = [
        dataset for dataset in (*DEVELOPMENT, *CONFIRMATION) if dataset.name in (dataset_names or DEFAULT_DATASETS)
    ]
    rows = [
        (dataset.name, *trial)
        for dataset in datasets
        for iterate_trials in (iterate_leakage_trials, iterate_table_trials)
        for trial in iterate_trials(dataset)
    ]
    results = pd.DataFrame(rows, columns=["dataset", "trial", "stopped", "reported"])
    summary = results.groupby("trial").agg(
        pools=("stopped", "size"), stopped=("stopped", "sum"), reported=("reported", "sum")
    )
    print(f"{len(datasets)} datasets", summary.to_string(), sep="\n")


if __name__ == "__main__":
    main(*sys.argv[1:])

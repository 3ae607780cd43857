"""Measure how much of the best model's test loss each blender removes. Run: python -m benchmarks.quality"""

import argparse
import json
import logging
import warnings

import numpy as np
import pandas as pd
from sklearn.metrics import accuracy_score

import kblend
from benchmarks.base_models import CACHE_DIRECTORY, load_predictions
from benchmarks.baselines import BASELINE_NAMES, PREDICTION_ONLY_BASELINES, blend_with_tabular_predictor
from benchmarks.datasets import CONFIRMATION, DEVELOPMENT, LARGE_CONFIRMATION, LARGE_DEVELOPMENT, TEMPORAL, load_splits

METRICS = {
    "binary": ("auc", "logloss", "error"),
    "multiclass": ("logloss", "error"),
    "multilabel": ("auc", "logloss"),
    "regression": ("rmse", "mae"),
}
METHODS = {
    "auto --features all": (kblend.auto, {"features": "all"}),
    "auto": (kblend.auto, {}),
    "auto, custom metric": (kblend.auto, {}),
    "stack": (kblend.stack, {}),
    "stack --meta gbm": (kblend.stack, {"meta": "gbm"}),
    "stack --meta mlp": (kblend.stack, {"meta": "mlp"}),
    "stack --meta lasso": (kblend.stack, {"meta": "lasso"}),
    "stack --meta nonneg": (kblend.stack, {"meta": "nonneg"}),
    "climb": (kblend.climb, {}),
    "avg": (kblend.avg, {}),
}


PARTS = {
    "development": DEVELOPMENT,
    "confirmation": CONFIRMATION,
    "large-development": LARGE_DEVELOPMENT,
    "large-confirmation": LARGE_CONFIRMATION,
    "time": TEMPORAL,
}


def compute_auc_loss(labels, predictions):
    """Return 1 - AUC, with ties counted as one half."""
    negatives, positives = np.sort(predictions[labels == 0]), predictions[labels == 1]
    doubled_ranks = np.searchsorted(negatives, positives, "left") + np.searchsorted(negatives, positives, "right")
    return 1 - doubled_ranks.mean() / (2 * len(negatives))


def build_loss_function(metric, task):
    """Return a loss function of labels and `(rows, outputs)` predictions that is independent of kblend's code."""

    def compute_loss(labels, predictions):
        label_columns = labels.reshape(len(labels), -1)
        if metric == "auc":
            return np.mean([compute_auc_loss(*pair) for pair in zip(label_columns.T, predictions.T)])
        if metric == "error":
            classes = predictions.argmax(axis=1) if predictions.shape[1] > 1 else np.rint(predictions[:, 0])
            return np.mean(classes != labels)
        if metric == "logloss":
            if task == "multiclass":
                likelihoods = np.take_along_axis(predictions, label_columns, 1)
            else:
                likelihoods = np.where(label_columns, predictions, 1 - predictions)
            return -np.log(np.clip(likelihoods, 1e-15, 1)).mean()
        errors = predictions - label_columns
        return np.sqrt(np.mean(errors**2)) if metric == "rmse" else np.abs(errors).mean()

    return compute_loss


def build_custom_metric(metric, task):
    """Return the loss as a user's function, whose name does not identify the built-in metric."""
    compute_loss = build_loss_function(metric, task)

    def compute_custom_metric(y_true, y_pred):
        if metric == "error":
            return 1 - accuracy_score(y_true, y_pred)
        return compute_loss(y_true if task == "regression" else y_true.astype(int), y_pred.reshape(len(y_true), -1))

    return compute_custom_metric


def compute_gain(loss, reference_loss):
    """Return the reduction from `reference_loss` to `loss`, in percent."""
    return 100 * (1 - loss / reference_loss)


def compute_reference_loss(data, compute_loss):
    """Return the test loss of the model with the lowest OOF loss."""
    best_index = np.argmin([compute_loss(data["labels"], oof) for oof in data["oof"]])
    return compute_loss(data["test_labels"], data["test"][best_index])


def load_baseline_losses(dataset, metric, data, compute_loss):
    """Return each baseline's test loss. They are cached, because they do not depend on kblend."""
    path = CACHE_DIRECTORY / f"{dataset.name}_{metric}_baselines.json"
    if not path.exists():
        arguments = data["oof"], data["test"], data["labels"], dataset.task, metric
        features, _, test_features, _ = load_splits(dataset)
        baselines = dict(PREDICTION_ONLY_BASELINES)
        if dataset.is_large:
            del baselines["hillclimbers"]  # It would take hours.
        with warnings.catch_warnings(action="ignore"):
            blends = {name: baseline(*arguments, compute_loss) for name, baseline in baselines.items()}
            blends["TabularPredictor"] = blend_with_tabular_predictor(*arguments, features, test_features)
        blends["50:50"] = (blends["TabularPredictor"] + blends["scikit-learn"]) / 2
        losses = {name: float(compute_loss(data["test_labels"], blend)) for name, blend in blends.items()}
        path.write_text(json.dumps(losses))
    return json.loads(path.read_text())


def load_pool(dataset, data):
    features, _, test_features, _ = (table.reset_index(drop=True) for table in load_splits(dataset))
    targets = pd.DataFrame(data["labels"].reshape(len(features), -1)).add_prefix("target")
    return kblend.load(
        oof=dict(zip(data["names"], data["oof"])),
        sub=dict(zip(data["names"], data["test"])),
        labels=features.add_prefix("raw_").join(targets),
        test=test_features.add_prefix("raw_"),
        target=list(targets),
        task=dataset.task,
        id="none",
    )


def evaluate_case(dataset, metric, method_names, include_baselines):
    """Yield each blender's gain on the test rows and, for kblend's methods, the gain by `cv_score`."""
    data, compute_loss = load_predictions(dataset), build_loss_function(metric, dataset.task)
    reference_loss = compute_reference_loss(data, compute_loss)
    if include_baselines and not dataset.time_column:
        for name, loss in load_baseline_losses(dataset, metric, data, compute_loss).items():
            yield {"blender": name, "gain": compute_gain(loss, reference_loss)}
    pool = load_pool(dataset, data)
    validation = {"time": np.arange(pool.rows)} if dataset.time_column else {"folds": data["folds"]}
    for name in method_names:
        command, options = METHODS[name]
        metric_option = "accuracy" if metric == "error" else metric
        if "custom metric" in name:
            metric_option = build_custom_metric(metric, dataset.task)
        # The baselines accept models with outliers or drift, so the audit must not stop kblend either.
        blend = command(pool, metric=metric_option, force=True, **validation, **options)
        cv_losses = np.array([blend.cv_score, blend.single_cv_score])
        if metric_option in ("auc", "accuracy"):
            cv_losses = 1 - cv_losses
        test_loss = compute_loss(data["test_labels"], blend.submission.to_numpy())
        yield {"blender": name, "gain": compute_gain(test_loss, reference_loss), "cv_gain": compute_gain(*cv_losses)}


def format_summary(results):
    """Return a table of each blender's gains, and the percentage of cases in which it beats each baseline."""
    gains = results.pivot(index=["dataset", "metric"], columns="blender", values="gain")
    table = pd.DataFrame(
        {"mean gain": gains.mean(), "CV gain": results.groupby("blender")["cv_gain"].mean(), "worst": gains.min()}
    )
    reference_names = [name for name in BASELINE_NAMES if name in gains]
    if not reference_names and "avg" in gains:
        reference_names = ["avg"]
    for name in reference_names:
        table[f"better than {name}"] = (100 * gains.gt(gains[name] + 1e-9, axis=0).mean()).round()
    return f"{len(gains)} cases\n{table.sort_values('mean gain', ascending=False).round(2).to_string(na_rep='-')}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=list(PARTS), default=list(PARTS))
    parser.add_argument("--datasets", nargs="+", help="run only the datasets with these names")
    parser.add_argument("--methods", nargs="*", choices=list(METHODS), default=list(METHODS))
    parser.add_argument("--no-baselines", action="store_true")
    options = parser.parse_args()
    logging.getLogger("kblend").setLevel(logging.ERROR)
    rows = []
    for part in options.parts:
        for dataset in PARTS[part]:
            if options.datasets and dataset.name not in options.datasets:
                continue
            for metric in METRICS[dataset.task]:
                if metric == "error" and (dataset.is_large or dataset.time_column):
                    continue
                case_rows = list(evaluate_case(dataset, metric, options.methods, not options.no_baselines))
                cells = [f"{row['blender']} {row['gain']:.2f}" for row in case_rows]
                print(f"{dataset.name:16} {metric:8}", *cells, sep="  ", flush=True)
                rows += [{"part": part, "dataset": dataset.name, "metric": metric, **row} for row in case_rows]
    results = pd.DataFrame(rows, columns=["part", "dataset", "metric", "blender", "gain", "cv_gain"])
    results.to_csv(CACHE_DIRECTORY / f"quality_{'_'.join(options.parts)}.csv", index=False)
    for part, part_results in results.groupby("part", sort=False):
        print(f"\n{part}: {format_summary(part_results)}")


if __name__ == "__main__":
    main()

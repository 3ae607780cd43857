"""Honest and in-sample predictions of the quality suite's models, trained once and cached outside git."""

import warnings

import numpy as np
from sklearn.base import clone
from sklearn.multioutput import MultiOutputClassifier

import kblend
from benchmarks.base_models import CACHE_DIRECTORY, build_models
from benchmarks.datasets import load_splits

MAX_TEST_ROWS = 2000
HONEST_MODELS = (
    *("linear", "splines", "target_linear", "knn_10", "tree", "forest"),
    *("lgbm", "lgbm_stumps", "lgbm_absolute", "mlp", "naive_bayes"),
)
IN_SAMPLE_MODELS = ("lgbm", "lgbm_slow", "lgbm_stumps", "forest", "knn_10")


def load_model_predictions(dataset):
    """Return the labels, and the `(OOF, test)` predictions of the honest models and of the in-sample models by name."""
    path = CACHE_DIRECTORY / f"{dataset.name}_validity.npz"
    if not path.exists():
        with warnings.catch_warnings(action="ignore"):
            arrays = train_models(dataset)
        CACHE_DIRECTORY.mkdir(exist_ok=True)
        np.savez(path, **arrays)
    arrays = dict(np.load(path))
    labels = arrays.pop("labels")
    splits = {name: (values[: len(labels)], values[len(labels) :]) for name, values in arrays.items()}
    honest = {name: splits[name] for name in HONEST_MODELS if name in splits}
    return labels, honest, {name: splits[f"in_sample_{name}"] for name in IN_SAMPLE_MODELS}


def train_models(dataset):
    """Return the labels, and each model's predictions for the training rows followed by the test rows."""
    features, labels, test_features, _ = load_splits(dataset)
    test_features = test_features.head(MAX_TEST_ROWS)
    arrays = {"labels": labels}
    for name, model in build_models(features, dataset.task != "regression").items():
        if name in HONEST_MODELS:
            result = kblend.cross_predict(model, features, labels, test_features)
            arrays[name] = np.vstack([result.oof.filter(regex="^pred"), result.sub.iloc[:, 1:]])
        if name in IN_SAMPLE_MODELS:
            estimator = MultiOutputClassifier(model) if dataset.task == "multilabel" else model
            fitted = clone(estimator).fit(features, labels)
            parts = [predict_outputs(fitted, table, dataset.task) for table in (features, test_features)]
            arrays[f"in_sample_{name}"] = np.vstack(parts)
    return arrays


def predict_outputs(estimator, features, task):
    """Return `(rows, outputs)` predictions."""
    if task == "regression":
        return estimator.predict(features)[:, None]
    probabilities = estimator.predict_proba(features)
    if task == "multilabel":
        return np.column_stack([output[:, 1] for output in probabilities])
    return probabilities[:, 1:] if task == "binary" else probabilities

"""Other blending tools, called as their users call them.

A `blend_with_*` function takes `(models, rows, outputs)` OOF and test arrays, and returns `(rows, outputs)` test
predictions.
"""

import contextlib
import io
import os
import tempfile

import numpy as np
import pandas as pd
from scipy.special import logit
from sklearn.linear_model import LogisticRegression, RidgeCV

from benchmarks.datasets import MIN_LARGE_TRAIN_ROWS

AUTOGLUON_METRICS = {
    "auc": "roc_auc",
    "logloss": "log_loss",
    "error": "accuracy",
    "rmse": "root_mean_squared_error",
    "mae": "mean_absolute_error",
}
CPU_COUNT = int(os.environ.get("OMP_NUM_THREADS", os.cpu_count()))


def fit_ensemble_selection(predictions, labels, task, metric):
    """Fit AutoGluon's greedy selection, with its default of 25 rounds."""
    from autogluon.core.metrics import get_metric
    from autogluon.core.models.greedy_ensemble.ensemble_selection import EnsembleSelection

    return EnsembleSelection(25, task, get_metric(AUTOGLUON_METRICS[metric], task)).fit(predictions, labels)


def run_hillclimbers(oof, test, labels, compute_loss):
    """Run hillclimbers on `(models, rows)` arrays, and return the blended test and OOF predictions."""
    from hillclimbers import climb_hill, partial

    def compute_series_loss(y_true, y_pred):
        return compute_loss(y_true.to_numpy(), y_pred.to_numpy())

    frames = [pd.DataFrame(np.transpose(predictions)).add_prefix("model") for predictions in (oof, test)]
    with contextlib.redirect_stdout(io.StringIO()):
        return climb_hill(
            pd.DataFrame({"y": labels}),
            *frames,
            "y",
            "minimize",
            partial(compute_series_loss),
            plot_hill=False,
            return_oof_preds=True,
        )


def run_per_label(blend):
    """Decorate `blend` to treat a multi-label task as one binary task for each label; no baseline supports it."""

    def wrapper(oof, test, labels, task, *arguments):
        if task != "multilabel":
            return blend(oof, test, labels, task, *arguments)
        return np.hstack(
            [
                blend(oof[..., [index]], test[..., [index]], column, "binary", *arguments)
                for index, column in enumerate(labels.T)
            ]
        )

    return wrapper


def compute_logit_features(predictions):
    return logit(np.clip(np.hstack(predictions), 1e-6, 1 - 1e-6))


def select_output_columns(probabilities, task):
    """Return the positive class's column for a binary task, and all columns otherwise."""
    return probabilities[:, 1:] if task == "binary" else probabilities


@run_per_label
def blend_with_ensemble_selection(oof, test, labels, task, metric, compute_loss):
    predictions = list(oof if task == "multiclass" else oof[..., 0])
    return np.tensordot(fit_ensemble_selection(predictions, labels, task, metric).weights_, test, 1)


@run_per_label
def blend_with_hillclimbers(oof, test, labels, task, metric, compute_loss):
    # hillclimbers takes one column for each model, so class probabilities are flattened.
    def compute_flat_loss(_, predictions):
        return compute_loss(labels, predictions.reshape(len(labels), -1))

    flat_oof, flat_test = (predictions.reshape(len(predictions), -1) for predictions in (oof, test))
    blended_test, _ = run_hillclimbers(flat_oof, flat_test, np.zeros(flat_oof.shape[1]), compute_flat_loss)
    return blended_test.reshape(test.shape[1:])


@run_per_label
def blend_with_scikit_learn(oof, test, labels, task, metric, compute_loss):
    if task == "regression":
        return RidgeCV(np.logspace(-3, 6, 19)).fit(np.hstack(oof), labels).predict(np.hstack(test))[:, None]
    model = LogisticRegression(max_iter=2000).fit(compute_logit_features(oof), labels)
    return select_output_columns(model.predict_proba(compute_logit_features(test)), task)


@run_per_label
def blend_with_tabular_predictor(oof, test, labels, task, metric, features, test_features):
    """Fit AutoGluon's default presets on the models' logits and the raw features, for at most five minutes.

    Neural networks are excluded, and so are forests on the large datasets.
    """
    from autogluon.tabular import TabularPredictor

    def build_table(predictions, raw_features):
        values = np.hstack(predictions) if task == "regression" else compute_logit_features(predictions)
        return pd.concat([pd.DataFrame(values).add_prefix("model_"), raw_features.reset_index(drop=True)], axis=1)

    excluded_types = ["NN_TORCH", "FASTAI"]
    if len(labels) >= MIN_LARGE_TRAIN_ROWS:
        excluded_types += ["RF", "XT"]
    train_table, test_table = build_table(oof, features).assign(y_true=labels), build_table(test, test_features)
    with tempfile.TemporaryDirectory() as directory:
        predictor = TabularPredictor("y_true", task, AUTOGLUON_METRICS[metric], directory, verbosity=0)
        predictor.fit(train_table, excluded_model_types=excluded_types, time_limit=300, num_cpus=CPU_COUNT)
        if task == "regression":
            return predictor.predict(test_table).to_numpy()[:, None]
        return select_output_columns(predictor.predict_proba(test_table).sort_index(axis=1).to_numpy(), task)


PREDICTION_ONLY_BASELINES = {
    "greedy selection": blend_with_ensemble_selection,
    "hillclimbers": blend_with_hillclimbers,
    "scikit-learn": blend_with_scikit_learn,
}
BASELINE_NAMES = [*PREDICTION_ONLY_BASELINES, "TabularPredictor", "50:50"]

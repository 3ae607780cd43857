"""Fit and call scikit-learn estimators with kblend's `(outputs, rows)` arrays."""

import copy
import inspect
import re
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from kblend.data.labels import match_labels
from kblend.data.task import Task
from kblend.utils.arrays import Array, has_fractions, softmax
from kblend.utils.errors import UsageError
from kblend.utils.options import UserInput

EARLY_STOPPING_FRACTION = 0.1
"""The fraction of the training rows reserved for early stopping, which must not see the validation rows."""
PROBABILITY_TOLERANCE = 1e-6
_EARLY_STOPPING_PARAMETER = re.compile(r"(.*__)?(early_stopping_rounds?|od_wait)")


def as_features(X: UserInput) -> UserInput:
    """Convert a sparse matrix, polars table, tensor or list to a type that `select_rows` supports."""
    if hasattr(X, "tocsr"):
        return X.tocsr()
    if hasattr(X, "to_pandas"):
        return X.to_pandas()
    if hasattr(X, "detach"):
        return X.detach().cpu().numpy()
    return np.asarray(X) if isinstance(X, list | tuple) else X


def select_rows(features: UserInput, row_indices: Array) -> UserInput:
    return features.iloc[row_indices] if hasattr(features, "iloc") else features[row_indices]


@dataclass(frozen=True)
class FittedEstimator:
    estimators: list[UserInput]
    """One estimator for all outputs, or one for each."""
    task: Task
    class_codes: list[int] | None = None
    """The class of each column of a single-label classifier. A rare class may be missing from the training rows."""

    @property
    def has_predict_proba(self) -> bool:
        return all(hasattr(estimator, "predict_proba") for estimator in self.estimators)

    def predict(self, features: UserInput) -> Array:
        """Return `(outputs, rows)` predictions."""
        if self.class_codes is None:
            return np.concatenate([_predict_outputs(estimator, features, self.task) for estimator in self.estimators])
        probabilities = _predict_probabilities(self.estimators[0], features)
        if probabilities.shape[1] != len(self.class_codes):
            raise UsageError(
                f"{_get_name(self.estimators[0])} returned {probabilities.shape[1]} columns for"
                f" {len(self.class_codes)} classes. It must return one column per class.",
                kind="estimator_output",
            )
        all_probabilities = np.zeros((len(self.task.classes), len(probabilities)))
        all_probabilities[self.class_codes] = probabilities.T
        return self.task.from_class_probabilities(all_probabilities)


def _get_name(estimator: UserInput) -> str:
    return type(estimator).__name__


def _predict_probabilities(estimator: UserInput, features: UserInput) -> Array:
    """Return `(rows, classes)` probabilities from `predict_proba`, else `decision_function`, else `predict`."""
    if hasattr(estimator, "predict_proba"):
        values = np.asarray(estimator.predict_proba(features), float)
        if values.ndim < 2 or values.min() < -PROBABILITY_TOLERANCE or values.max() > 1 + PROBABILITY_TOLERANCE:
            raise UsageError(
                f"{_get_name(estimator)}.predict_proba returned raw margins, as it does with a custom objective. Use a"
                " built-in objective, or wrap the estimator so that it returns probabilities.",
                kind="estimator_output",
            )
        return values.clip(0, 1)
    if hasattr(estimator, "decision_function"):
        margins = np.asarray(estimator.decision_function(features), float)
        return softmax(np.array([np.zeros(len(margins)), margins]) if margins.ndim == 1 else margins.T).T
    return np.asarray(np.reshape(estimator.predict(features), (-1, 1)) == np.asarray(estimator.classes_), float)


def _predict_outputs(estimator: UserInput, features: UserInput, task: Task) -> Array:
    """Return a regressor's `(outputs, rows)` predictions, or a binary classifier's `(1, rows)` probabilities."""
    if not task.is_classification or not hasattr(estimator, "classes_"):
        values = np.asarray(estimator.predict(features), float)
        return values.reshape(len(values), -1).T
    return (_predict_probabilities(estimator, features) @ (np.asarray(estimator.classes_) == 1))[None]


def _clone_estimator(estimator: UserInput, seed: int) -> UserInput:
    """Return an unfitted copy with `seed` for every unset `random_state`, and one-vs-rest decision functions."""
    from sklearn.base import clone

    if not hasattr(estimator, "fit") or isinstance(estimator, type):
        raise UsageError(
            f"{estimator!r} is not a scikit-learn estimator. Pass an instance, such as Ridge().", kind="estimator"
        )
    try:
        cloned = clone(estimator)
    except RuntimeError:
        # CatBoost copies some parameters in its constructor, which `clone` rejects.
        cloned = copy.deepcopy(estimator)
    parameters = cloned.get_params()
    overrides: dict[str, object] = {
        name: seed for name, value in parameters.items() if name.endswith("random_state") and value is None
    }
    overrides |= {name: "ovr" for name in parameters if name.endswith("decision_function_shape")}
    return cloned.set_params(**overrides) if overrides else cloned


def _get_original_labels(task: Task) -> Array:
    """Return the classes with their original type, which parameters such as `class_weight` refer to."""
    if set(task.classes) == {"True", "False"}:
        return np.array(task.classes) == "True"
    with suppress(ValueError):
        numbers = np.array(task.classes, float)
        if not has_fractions(numbers):
            return numbers.astype(int)
    return np.array(task.classes, object)


def fit_estimator(
    estimator: UserInput,
    features: UserInput,
    y_true: Array,
    task: Task,
    sample_weight: Array | None = None,
    seed: int = 0,
) -> FittedEstimator:
    """Fit copies of `estimator` to the `(outputs, rows)` target: one copy, or one per output if it requires that."""
    from sklearn.base import is_classifier
    from sklearn.dummy import DummyClassifier
    from sklearn.utils import get_tags

    def fit_clone(y: Array, prototype: UserInput = estimator) -> UserInput:
        return _call_fit(_clone_estimator(prototype, seed), features, y, sample_weight, seed)

    if not is_classifier(_clone_estimator(estimator, seed)):
        if len(y_true) > 1 and get_tags(estimator).target_tags.multi_output:
            return FittedEstimator([fit_clone(y_true.T)], task)
        return FittedEstimator(list(map(fit_clone, y_true)), task)
    if not task.is_classification:
        raise UsageError(
            f"{_get_name(estimator)} is a classifier, but the task is {task.kind}. Pass a regressor.",
            kind="unsupported_task",
        )
    codes = task.predict_class_codes(y_true)
    # Most classifiers reject a target with only one class.
    prototypes = [estimator if np.ptp(target_codes) else DummyClassifier() for target_codes in codes]
    if task.is_multilabel:
        return FittedEstimator(list(map(fit_clone, codes, prototypes)), task)
    try:
        classifier = fit_clone(_get_original_labels(task)[codes[0]], prototypes[0])
    except ValueError as error:
        # XGBoost accepts only consecutive integer labels from 0.
        if "Invalid classes inferred" not in str(error):
            raise
        observed_codes, consecutive_codes = np.unique(codes[0], return_inverse=True)
        return FittedEstimator([fit_clone(consecutive_codes)], task, observed_codes.tolist())
    return FittedEstimator([classifier], task, match_labels(list(map(str, classifier.classes_)), task.classes))


def _call_fit(estimator: UserInput, features: UserInput, y: Array, sample_weight: Array | None, seed: int) -> UserInput:
    """Fit and return `estimator`. If it is configured for early stopping, reserve an evaluation set first."""
    fit_parameters: dict[str, object] = {}
    stopping_parameters = [
        name for name, value in estimator.get_params().items() if _EARLY_STOPPING_PARAMETER.fullmatch(name) and value
    ]
    if stopping_parameters:
        if "__" in stopping_parameters[0]:
            raise UsageError(
                f"{stopping_parameters[0]} requires an evaluation set, which cannot be passed through"
                f" {_get_name(estimator)}. Pass the booster itself, or disable early stopping.",
                kind="early_stopping",
            )
        train_rows, evaluation_rows = _split_for_early_stopping(y, seed)
        # LightGBM's newer `eval_y` parameter fails on string labels.
        fit_parameters["eval_set"] = [(select_rows(features, evaluation_rows), y[evaluation_rows])]
        if "verbose" in inspect.signature(estimator.fit).parameters:
            fit_parameters["verbose"] = False
        features, y = select_rows(features, train_rows), y[train_rows]
        sample_weight = None if sample_weight is None else sample_weight[train_rows]
    if sample_weight is not None:
        prefix = f"{estimator.steps[-1][0]}__" if hasattr(estimator, "steps") else ""
        fit_parameters[f"{prefix}sample_weight"] = sample_weight
    try:
        estimator.fit(features, y, **fit_parameters)
    except TypeError as error:
        if "sample_weight" not in str(error):
            raise
        raise UsageError(
            f"The rows are weighted, but {_get_name(estimator)}.fit has no sample_weight parameter. Pass an estimator"
            " that has one.",
            kind="sample_weight",
        ) from error
    return estimator


def _split_for_early_stopping(y: Array, seed: int) -> tuple[Array, Array]:
    """Return the training and evaluation row indices. Every class keeps a training row."""
    order = np.random.default_rng(seed).permutation(len(y))
    eligible_rows = order if y.dtype.kind == "f" else np.delete(order, np.unique(y[order], return_index=True)[1])
    evaluation_rows = eligible_rows[: max(int(EARLY_STOPPING_FRACTION * len(y)), 1)]
    return np.setdiff1d(order, evaluation_rows), evaluation_rows

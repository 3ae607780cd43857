"""scikit-learn estimators whose features are the models' predictions."""

from typing import Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from kblend.api.errors import translate_flags
from kblend.data.dataset import AlignedTable, Dataset, RowSet
from kblend.data.options import MetricChoice
from kblend.data.predictions import Predictions
from kblend.data.table import Column, build_array_table
from kblend.data.task import Task
from kblend.loading import find_probability_transform
from kblend.pipeline.options import BLEND_OPTIONS_BY_COMMAND
from kblend.pipeline.recipe_builder import build_recipe
from kblend.pipeline.run import fit_blend
from kblend.recipes.predictor import Predictor
from kblend.utils.arrays import Array, to_one_hot
from kblend.utils.console import Notes
from kblend.utils.errors import KblendError, format_list
from kblend.utils.options import UserInput
from kblend.utils.threads import limit_blas_threads


class _BlendEstimator(BaseEstimator):
    def __init__(self, method: str = "stack", metric: MetricChoice | None = None, seed: int = 0) -> None:
        self.method = method
        self.metric = metric
        self.seed = seed

    def _fit_blend(self, predictions: Array, y_true: Array, task: Task, sample_weight: UserInput) -> Self:
        """Fit on `predictions` of shape `(rows, models, outputs)` and `y_true` of shape `(outputs, rows)`."""
        if self.method not in BLEND_OPTIONS_BY_COMMAND:
            raise ValueError(f"method must be one of {format_list(BLEND_OPTIONS_BY_COMMAND)}, got {self.method!r}.")
        row_count, model_count, _ = predictions.shape
        digit_count = len(str(model_count))
        names = [f"model_{index:0{digit_count}}" for index in range(model_count)]
        oof = Predictions({name: list(predictions[:, index].T) for index, name in enumerate(names)})
        row_weights = None if sample_weight is None else np.asarray(sample_weight, float)
        if row_weights is not None and (row_weights.shape != (row_count,) or not row_weights.any()):
            raise ValueError(f"sample_weight must have shape ({row_count},), and the weights must not all be zero.")
        rows = RowSet(row_count, [], None, [AlignedTable("y", build_array_table("y", y_true.T), [], None)])
        pool = Dataset(task, oof, None, y_true, rows, None, None, {"oof": {}, "sub": {}}, tuple(names), ())
        keywords: dict[str, UserInput] = {
            "metric": self.metric,
            "seed": self.seed,
            "row_weights": row_weights,
            "folds": 0,
        }
        if self.method == "avg":
            keywords["method"] = "mean"
        try:
            with limit_blas_threads():
                result = fit_blend(pool, BLEND_OPTIONS_BY_COMMAND[self.method](**keywords), Notes(quiet=True))
        except KblendError as error:
            raise ValueError(translate_flags(str(error))) from error
        self.predictor_ = Predictor(build_recipe(result))
        self.weights_ = np.array([(result.weights or {})[name] for name in names])
        return self

    def _blend_predictions(self, predictions: Array) -> Array:
        """Blend `(rows, models, outputs)` to `(outputs, rows)`."""
        model_indices = [self.predictor_.models.index(name) for name in self.predictor_.needs]
        return self.predictor_.blend_values(predictions.transpose(1, 2, 0)[model_indices], {})


class BlendRegressor(RegressorMixin, _BlendEstimator):
    """Blend regression models. Each column of `X` is one model's predictions.

    Parameters
    ----------
    method : {"stack", "climb", "auto", "avg"}, default="stack"
        The blending command.
    metric : str or callable, optional
        The metric to optimize. Default: that of the task.
    seed : int, default=0
        The random seed.

    Attributes
    ----------
    weights_ : numpy.ndarray of shape (n_models,)
        The weight of each model.
    """

    def fit(self, X: UserInput, y: UserInput, sample_weight: UserInput = None) -> Self:
        """Fit the blend.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_models)
            The models' out-of-fold predictions.
        y : array-like of shape (n_samples,)
            The target values.
        sample_weight : array-like of shape (n_samples,), optional
            The weight of each row.

        Returns
        -------
        self
            The fitted estimator.
        """
        X, y = validate_data(self, X, y, dtype=float, y_numeric=True, ensure_min_samples=2)
        return self._fit_blend(X[..., None], y[None].astype(float), Task.from_targets(("y",)), sample_weight)

    def predict(self, X: UserInput) -> Array:
        """Blend new predictions.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features_in_)
            The models' predictions, with the same columns as in `fit`.

        Returns
        -------
        numpy.ndarray of shape (n_samples,)
            The blended predictions.
        """
        check_is_fitted(self)
        return self._blend_predictions(validate_data(self, X, dtype=float, reset=False)[..., None])[0]


class BlendClassifier(ClassifierMixin, _BlendEstimator):
    """Blend the probabilities or decision function values of classifiers.

    As in `StackingClassifier`, `X` has one column per model for two classes, and otherwise one per model and class.

    Parameters
    ----------
    method : {"stack", "climb", "auto", "avg"}, default="stack"
        The blending command.
    metric : str or callable, optional
        The metric to optimize. Default: that of the task.
    seed : int, default=0
        The random seed.

    Attributes
    ----------
    weights_ : numpy.ndarray of shape (n_models,)
        The weight of each model.
    classes_ : numpy.ndarray of shape (n_classes,)
        The class labels.
    """

    def fit(self, X: UserInput, y: UserInput, sample_weight: UserInput = None) -> Self:
        """Fit the blend.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_models) or (n_samples, n_models * n_classes)
            The models' out-of-fold predictions.
        y : array-like of shape (n_samples,)
            The class labels.
        sample_weight : array-like of shape (n_samples,), optional
            The weight of each row.

        Returns
        -------
        self
            The fitted estimator.
        """
        X, y = validate_data(self, X, y, dtype=float, ensure_min_samples=2)
        check_classification_targets(y)
        self.classes_, class_codes = np.unique(y, return_inverse=True)
        class_count = len(self.classes_)
        class_names = tuple(map(str, range(class_count)))
        task = Task.from_binary_targets(("y",), class_names) if class_count == 2 else Task.from_classes(class_names)
        if class_count < 2 or X.shape[1] % len(task.outputs):
            raise ValueError(
                f"y has {class_count} class(es) and X has {X.shape[1]} feature(s)."
                " Expected at least 2 classes and, for more than 2, one column per model and class."
            )
        row_weights = np.asarray(1 if sample_weight is None else sample_weight)
        if row_weights.shape == y.shape and len(np.unique(class_codes[row_weights > 0])) == 1:
            raise ValueError("sample_weight is positive for only one class.")
        predictions = X.reshape(len(X), -1, len(task.outputs))
        self.transforms_ = [
            find_probability_transform([Column("", values) for values in model], task)
            for model in predictions.transpose(1, 2, 0)
        ]
        y_true = task.from_class_probabilities(to_one_hot(class_codes, class_count))
        return self._fit_blend(self._convert_to_probabilities(X), y_true, task, sample_weight)

    def predict_proba(self, X: UserInput) -> Array:
        """Predict class probabilities.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features_in_)
            The models' predictions, with the same columns as in `fit`.

        Returns
        -------
        numpy.ndarray of shape (n_samples, n_classes)
            The probabilities, in the order of `classes_`.
        """
        outputs = self._predict_outputs(X)
        return self.predictor_.task.to_class_probabilities(outputs).T

    def predict(self, X: UserInput) -> Array:
        """Predict class labels, with the fitted thresholds if the metric scores labels.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features_in_)
            The models' predictions, with the same columns as in `fit`.

        Returns
        -------
        numpy.ndarray of shape (n_samples,)
            The predicted labels.
        """
        outputs = self._predict_outputs(X)
        model = self.predictor_.recipe.model
        class_codes = (
            model.decision.predict_codes(outputs) if model.decision else model.task.predict_class_codes(outputs)
        )
        return self.classes_[class_codes[0]]

    def _convert_to_probabilities(self, X: Array) -> Array:
        """Reshape `X` to `(rows, models, outputs)`, and convert each model's scores as the loader would."""
        models = X.reshape(len(X), len(self.transforms_), -1).transpose(1, 2, 0)
        converted = [
            transform(list(values), len(values) > 1) if transform else values
            for transform, values in zip(self.transforms_, models)
        ]
        return np.array(converted).transpose(2, 0, 1)

    def _predict_outputs(self, X: UserInput) -> Array:
        check_is_fitted(self)
        X = validate_data(self, X, dtype=float, reset=False)
        return self._blend_predictions(self._convert_to_probabilities(X))

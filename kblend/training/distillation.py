"""Distillation: one student estimator, trained on a blend's predictions as soft targets."""

from dataclasses import dataclass, field

import numpy as np

from kblend.data.target import Target
from kblend.data.task import Task
from kblend.loading import encode_target, to_column
from kblend.model_selection.decisions import fit_decision
from kblend.model_selection.estimators import FittedEstimator, as_features, fit_estimator, select_rows
from kblend.model_selection.scoring import compute_cv_score
from kblend.model_selection.view import View
from kblend.pipeline.recipe_builder import build_recipe
from kblend.pipeline.result import BlendResult
from kblend.recipes.predictor import Predictor
from kblend.recipes.schema import Recipe
from kblend.utils.arrays import Array, has_fractions, soft_clip, to_one_hot
from kblend.utils.console import track_progress
from kblend.utils.errors import DataError, UsageError
from kblend.utils.options import UserInput

REGRESSOR_CLIP_MARGIN = 1e-3


@dataclass(frozen=True)
class Distillation:
    """The result of `distill`: the fitted student and its scores.

    All scores are on the same rows: those of `holdout` if it was passed, otherwise the blend's validation folds.

    Attributes
    ----------
    student : scikit-learn estimator, or list of them
        The student, fitted on all rows. A list has one estimator per output.
    metric : str
        The name of the metric of the scores.
    student_score : float or None
        The student's score. None without `holdout`: the base models were trained on the OOF rows' targets, which
        leak into the soft targets, so those rows cannot evaluate the student.
    plain_score : float
        The score of the same estimator trained on the true targets.
    blend_score : float
        The blend's score.
    single_score : float
        The score of the best single model.
    gain_kept : float or None
        The student's gain over the best single model, as a fraction of the blend's gain. NaN if the blend has no
        gain, and None without `holdout`.
    """

    fitted_estimator: FittedEstimator = field(repr=False)
    metric: str
    student_score: float | None
    plain_score: float
    blend_score: float
    single_score: float
    gain_kept: float | None

    @property
    def student(self) -> UserInput:
        """The student, fitted on all rows; a list if there is one estimator per output."""
        estimators = self.fitted_estimator.estimators
        return estimators[0] if len(estimators) == 1 else estimators

    def predict(self, X: UserInput) -> Array:
        """Predict with the student.

        Parameters
        ----------
        X : DataFrame, array, sparse matrix or tensor of shape (rows, features)
            The same features as those passed to `distill`.

        Returns
        -------
        numpy.ndarray of shape (rows,) or (rows, outputs)
            Probabilities for classification, otherwise values, with the columns of `blend.oof`.
        """
        predictions = _predict_student(self.fitted_estimator, as_features(X))
        return predictions[0] if len(predictions) == 1 else predictions.T


def distill_blend(
    result: BlendResult, student: UserInput, X: UserInput, holdout: tuple[UserInput, UserInput, UserInput] | None
) -> Distillation:
    """Fit `student` on the blend's out-of-fold predictions, and score it. The parameters are those of `distill`."""
    context, out_of_fold, single_out_of_fold = result.get_validation("Distillation")
    view, metric, task, oof_rows = context.view, context.metric, result.pool.task, result.pool.oof_rows
    assert oof_rows and result.scored_blender
    X = as_features(X)
    if X.shape[0] != oof_rows.row_count:
        raise DataError(
            f"X has {X.shape[0]:,} rows, but the OOF predictions have {oof_rows.row_count:,}. Pass the features of"
            " those rows, in the order of blend.oof.",
            kind="shape",
        )
    _, y_true = result.pool.require_labeled_oof()
    soft_targets = np.zeros_like(y_true)
    # Rows that are in no validation fold, such as the earliest in time, take the predictions of the final fit.
    soft_targets[:, view.row_indices] = view.predict(result.scored_blender)
    soft_targets[:, out_of_fold.view.row_indices] = out_of_fold.predictions

    def get_features(rows: View) -> UserInput:
        input_indices = oof_rows.reference_indices
        return select_rows(X, rows.row_indices if input_indices is None else input_indices[rows.row_indices])

    def fit_on_rows(train: View, targets: Array) -> FittedEstimator:
        return _fit_student(student, get_features(train), targets[:, train.row_indices], task, result.provenance.seed)

    def predict_metric_input(estimator: FittedEstimator, train: View, features: UserInput) -> Array:
        """Predict `features`; for a metric on labels, through a decision that is fitted on `train`."""
        predictions = _predict_student(estimator, features)
        if metric.input_kind != "labels":
            return predictions
        return fit_decision(train, _predict_student(estimator, get_features(train))).predict_codes(predictions)

    fitted_student = fit_on_rows(view, soft_targets)
    if holdout is None:
        fold_predictions = [
            predict_metric_input(fit_on_rows(train, y_true), train, get_features(validation))
            for train, validation in track_progress(context.cv_splits, "Training the student")
        ]
        return Distillation(
            fitted_student,
            metric.name,
            student_score=None,
            plain_score=compute_cv_score(out_of_fold.view, np.concatenate(fold_predictions, axis=1)),
            blend_score=out_of_fold.score,
            single_score=single_out_of_fold.score,
            gain_kept=None,
        )

    X_holdout, y_holdout, model_predictions = as_features(holdout[0]), np.asarray(holdout[1]), holdout[2]
    target_columns = [to_column(values, "y") for values in y_holdout.reshape(len(y_holdout), -1).T]
    target = Target(encode_target(target_columns, task, "holdout"))
    recipe = build_recipe(result)
    assert recipe.model.fallback
    student_score = metric(target, predict_metric_input(fitted_student, view, X_holdout))
    plain_score = metric(target, predict_metric_input(fit_on_rows(view, y_true), view, X_holdout))
    blend_score = metric(target, _predict_recipe(recipe, model_predictions))
    single_score = metric(target, _predict_recipe(recipe.select_model(recipe.model.fallback.model), model_predictions))
    has_gain = metric.sign * (single_score - blend_score) > 0
    gain_kept = (single_score - student_score) / (single_score - blend_score) if has_gain else np.nan
    return Distillation(fitted_student, metric.name, student_score, plain_score, blend_score, single_score, gain_kept)


def _predict_recipe(recipe: Recipe, model_predictions: UserInput) -> Array:
    """Return the recipe's `(outputs, rows)` predictions, as class codes if it has a decision."""
    predictions = np.atleast_2d(Predictor(recipe).scores(model_predictions).T)
    decision = recipe.model.decision
    return decision.predict_codes(predictions) if decision else predictions


def _fit_student(student: UserInput, features: UserInput, targets: Array, task: Task, seed: int) -> FittedEstimator:
    """Fit a clone of `student` on `(outputs, rows)` targets, which may be class probabilities."""
    from sklearn.base import is_classifier

    if not is_classifier(student) or not task.is_classification or not has_fractions(targets):
        return fit_estimator(student, features, targets, task, seed=seed)
    if task.is_multilabel:
        raise UsageError(
            f"student={type(student).__name__} is a classifier, which cannot fit the soft targets of a multilabel task."
            " Pass a regressor.",
            kind="estimator",
        )
    # A classifier fits soft targets on one copy of each row per class, weighted by that class's probability.
    probabilities = task.to_class_probabilities(targets)
    class_codes, row_indices = np.nonzero(probabilities)
    y_true = task.from_class_probabilities(to_one_hot(class_codes, len(probabilities)))
    sample_weight = probabilities[class_codes, row_indices]
    return fit_estimator(student, select_rows(features, row_indices), y_true, task, sample_weight, seed)


def _predict_student(student: FittedEstimator, features: UserInput) -> Array:
    """Return `(outputs, rows)` predictions, which for classification are valid probabilities."""
    from sklearn.base import is_classifier

    predictions, task = student.predict(features), student.task
    if not task.is_classification or is_classifier(student.estimators[0]):
        return predictions
    # A regressor can predict outside [0, 1], and log loss is unbounded at a probability of 0.
    return task.normalize_outputs(soft_clip(predictions, REGRESSOR_CLIP_MARGIN))

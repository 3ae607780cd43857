"""The predictions of a recipe and of its models on new rows, where any label or prediction may be missing."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from kblend.data.dataset import Dataset
from kblend.data.options import EvaluationOptions
from kblend.loading import get_oof_column
from kblend.metrics import Metric, resolve_metric
from kblend.model_selection.context_factory import build_context, build_extra_column
from kblend.model_selection.decisions import Decision
from kblend.model_selection.scoring import compute_difference_standard_error, compute_loss_covariance
from kblend.model_selection.view import View
from kblend.recipes.predictor import Predictor
from kblend.recipes.schema import Recipe
from kblend.utils.arrays import Array
from kblend.utils.console import Notes
from kblend.utils.errors import DataError


class MaskedPredictions(NamedTuple):
    values: Array
    """Shape `(outputs, rows)`."""
    is_valid: Array
    """False for the rows whose prediction is missing or out of range."""
    decision: Decision | None = None

    def select_valid_rows(self, row_indices: Array) -> Array:
        return row_indices[self.is_valid[row_indices]]


class MonitoringData:
    """Scores predictions on the pool's rows `row_indices`.

    Rows without a label or without a valid prediction are skipped. A statistic is NaN if no row remains.
    """

    metric: Metric

    def __init__(self, recipe: Recipe, pool: Dataset, options: EvaluationOptions, notes: Notes) -> None:
        if pool.oof is None:
            raise DataError("The pool has no OOF predictions. Load the new predictions as `oof`.", "missing_oof")
        self.recipe = recipe
        self.pool = pool
        self.models = pool.models
        self._predictions = pool.oof
        self._model_cache: dict[str, MaskedPredictions] = {}
        self._labeled_view: View | None = None
        self._view_positions = np.full(pool.rows, -1)
        """For each row of the pool, its position in `_labeled_view`, or -1."""
        labeled_indices = np.flatnonzero([] if pool.y_true is None else ~np.isnan(pool.y_true).any(axis=0))
        if len(labeled_indices) > 1:
            labeled_pool = pool if len(labeled_indices) == pool.rows else pool.select_rows(labeled_indices)
            self._labeled_view = build_context(labeled_pool, options.replace_explicit(folds=0), notes).view
            self._pool_indices = labeled_indices[self._labeled_view.row_indices]
            self._view_positions[self._pool_indices] = np.arange(len(self._pool_indices))
            self.metric = self._labeled_view.metric
        else:
            output_count = len(pool.task.outputs)
            placeholder_target = np.eye(max(output_count, 2))[:output_count]
            self.metric = resolve_metric(options.metric[0], pool.task, placeholder_target)

    @cached_property
    def blend(self) -> MaskedPredictions:
        return self._predict_recipe(self.recipe)

    def predict_without(self, models: list[str]) -> MaskedPredictions:
        """Return the blend's predictions with `models` dropped."""
        return self._predict_recipe(self.recipe.drop_models(models))

    def get_model_predictions(self, name: str) -> MaskedPredictions:
        if name not in self._model_cache:
            values = self._predictions.take(name)
            is_valid = Predictor(self.recipe.select_model(name)).get_valid_mask(values[None])[0]
            self._model_cache[name] = MaskedPredictions(values, is_valid)
        return self._model_cache[name]

    def get_fallback_predictions(self, name: str) -> MaskedPredictions:
        """Return the model's predictions with the decision that applies when it replaces the blend."""
        return self.get_model_predictions(name)._replace(decision=self.recipe.select_model(name).model.decision)

    def compute_score(self, predictions: MaskedPredictions, row_indices: Array) -> float:
        # This runs for each period and model, so it builds no view, which takes time in proportion to the pool.
        positions = self._find_view_positions(predictions.select_valid_rows(row_indices))
        if not self._labeled_view or not len(positions):
            return np.nan
        target = self._labeled_view.target.take(positions)
        return self.metric(target, self._to_metric_input(predictions, self._pool_indices[positions]))

    def compute_standard_error(self, predictions: MaskedPredictions, row_indices: Array) -> float:
        if not (selection := self._select_labeled_rows(predictions.select_valid_rows(row_indices))):
            return np.nan
        view, indices = selection
        return float(np.sqrt(compute_loss_covariance(view, [self._to_metric_input(predictions, indices)])[0, 0]))

    def compute_gain_over_blend(self, alternative: MaskedPredictions, row_indices: Array) -> tuple[float, float]:
        """Return how much better `alternative` scores than the blend, and the paired standard error."""
        if not (selection := self._select_labeled_rows(alternative.select_valid_rows(row_indices))):
            return np.nan, np.nan
        view, indices = selection
        metric_inputs = [self._to_metric_input(predictions, indices) for predictions in (self.blend, alternative)]
        blend_score, alternative_score = (self.metric(view.target, values) for values in metric_inputs)
        standard_error = compute_difference_standard_error(compute_loss_covariance(view, metric_inputs))
        return self.metric.sign * (blend_score - alternative_score), standard_error

    def _predict_recipe(self, recipe: Recipe) -> MaskedPredictions:
        predictor = Predictor(recipe, Notes(quiet=True))
        columns = {
            name: build_extra_column(get_oof_column(self.pool, name, "--by or --gate"), is_numeric)
            for name, is_numeric in recipe.model.fitted_blender.get_extra_columns().items()
        }
        values = predictor.blend_values(np.array([self._predictions.take(name) for name in predictor.needs]), columns)
        return MaskedPredictions(values, np.ones(self.pool.rows, bool), recipe.model.decision)

    def _select_labeled_rows(self, row_indices: Array) -> tuple[View, Array] | None:
        """Return a view of the labeled rows in `row_indices` and their indices in the pool; None if there are none."""
        positions = self._find_view_positions(row_indices)
        if not self._labeled_view or not len(positions):
            return None
        return self._labeled_view.select_rows(positions), self._pool_indices[positions]

    def _find_view_positions(self, row_indices: Array) -> Array:
        positions = self._view_positions[row_indices]
        return np.sort(positions[positions >= 0])

    def _to_metric_input(self, predictions: MaskedPredictions, indices: Array) -> Array:
        values, decision = predictions.values[:, indices], predictions.decision
        if not (decision and self.metric.input_kind == "labels"):
            return self.metric.to_metric_input(values)
        codes = decision.predict_codes(values)
        if self.pool.task.is_classification:
            return codes
        # The new target may have only some of the fitted levels, so the codes are translated through their values.
        return self.metric.to_class_codes(np.array(decision.levels)[codes])

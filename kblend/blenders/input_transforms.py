"""Blenders that transform each model before blending: calibration, and ranks as additional inputs."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import override

import numpy as np

from kblend.blenders.linear_stacking import ABSOLUTE_LOSS_SMOOTHING, build_linear_blender
from kblend.blenders.single_model import SingleModelBlender
from kblend.data.predictions import LazyPredictions, Predictions, RowBlock
from kblend.model_selection.protocol import Blender, FittedBlender
from kblend.model_selection.rank_maps import RankMap, compute_ranks, fit_rank_maps
from kblend.model_selection.view import View
from kblend.solvers.losses import build_surrogate_loss
from kblend.solvers.objective import Objective
from kblend.solvers.penalized import Penalty, minimize_penalized_loss
from kblend.utils.arrays import Array, Index, normalize_probabilities
from kblend.utils.codec import json_key
from kblend.utils.threads import map_in_threads

MAX_CALIBRATION_CELLS = 50_000
"""Rows times outputs. A function of one variable does not improve with more."""
MIN_CALIBRATION_ROWS = 10_000
FIXED_INTERCEPT_PENALTY = 1e12
"""A penalty factor large enough to keep an intercept at 0."""
RANK_SUFFIX = " (rank)"


@dataclass(frozen=True, eq=False)
class FittedInputTransform(FittedBlender):
    """Applies `base_blender` to the outputs of `transforms`."""

    kind = "transformed"
    transforms: dict[str, FittedBlender] = field(metadata=json_key("inputs"))
    """For each input name of `base_blender`, the function of one model that computes it."""
    base_blender: FittedBlender = field(metadata=json_key("rule"))

    def _get_transformed_predictions(self, predictions: Predictions) -> Predictions:
        # One object is cached per split, because `base_blender` may cache ranks in it.
        return predictions.get_or_compute(self, partial(_transform_lazily, self.transforms))

    @override
    def predict(self, rows: RowBlock) -> Array:
        return self.base_blender.predict(rows.with_predictions(self._get_transformed_predictions(rows.predictions)))

    @override
    def prepare_split(self, predictions: Predictions) -> None:
        for name in self.base_blender.get_required_models():
            self.transforms[name].prepare_split(predictions)
        self.base_blender.prepare_split(self._get_transformed_predictions(predictions))

    @override
    def with_reference_quantiles(self, predictions: Predictions) -> FittedBlender:
        transforms = {
            name: transform.with_reference_quantiles(predictions) for name, transform in self.transforms.items()
        }
        base_blender = self.base_blender.with_reference_quantiles(self._get_transformed_predictions(predictions))
        return replace(self, transforms=transforms, base_blender=base_blender)

    @override
    def requires_reference_quantiles(self) -> bool:
        return any(blender.requires_reference_quantiles() for blender in (self.base_blender, *self.transforms.values()))

    @override
    def get_components(self) -> list[tuple[float, FittedBlender]]:
        return [(1.0, self.base_blender)]

    @override
    def get_model_weights(self) -> dict[str, float] | None:
        input_weights = self.base_blender.get_model_weights()
        if input_weights is None:
            return None
        weights = dict.fromkeys(sorted(self.get_required_models()), 0.0)
        for name in self.base_blender.get_required_models():
            source_model = min(self.transforms[name].get_required_models())
            weights[source_model] += input_weights.get(name, 0.0)
        return weights

    @override
    def get_required_models(self) -> set[str]:
        input_names = self.base_blender.get_required_models()
        return {model for name in input_names for model in self.transforms[name].get_required_models()}

    @override
    def drop_model(self, model: str) -> FittedBlender | None:
        base_blender = self.base_blender
        for name, transform in self.transforms.items():
            if model in transform.get_required_models():
                reduced = base_blender.drop_model(name)
                if reduced is None:
                    return None
                base_blender = reduced
        return _build_input_transform(self.transforms, base_blender)


def _build_input_transform(transforms: dict[str, FittedBlender], base_blender: FittedBlender) -> FittedInputTransform:
    """Return the composition, without the transforms that `base_blender` does not use."""
    used_transforms = {name: transforms[name] for name in sorted(base_blender.get_required_models())}
    return FittedInputTransform(used_transforms, base_blender)


def _transform_lazily(transforms: dict[str, FittedBlender], predictions: Predictions) -> Predictions:
    def apply_transform(name: str, index: Index) -> Array:
        return transforms[name].predict(RowBlock(predictions, index))

    return LazyPredictions(predictions, sorted(transforms), apply_transform)


def _fit_on_transformed(view: View, transforms: dict[str, FittedBlender], blender: Blender) -> FittedBlender:
    """Fit `blender` on the outputs of `transforms`, and return the composition."""
    predictions = view.context.predictions
    for transform in transforms.values():
        transform.prepare_split(predictions)
    transformed_view = view.with_predictions(_transform_lazily(transforms, predictions), sorted(transforms))
    return _build_input_transform(transforms, transformed_view.fit(blender))


@dataclass(frozen=True, eq=False)
class FittedCurve(FittedBlender):
    """A piecewise linear function of the values or ranks of `model`, with one list of knots per output."""

    kind = "curve"
    model: str = field(metadata=json_key("model"))
    x_knots: list[list[float]] = field(metadata=json_key("inputs"))
    y_knots: list[list[float]] = field(metadata=json_key("outputs"))
    is_multiclass: bool = field(default=False, metadata=json_key("exclusive"))
    uses_ranks: bool = field(default=False, metadata=json_key("of_ranks"))
    rank_maps: list[RankMap] | None = field(default=None, metadata=json_key("maps"))

    @override
    def with_reference_quantiles(self, predictions: Predictions) -> FittedBlender:
        return replace(self, rank_maps=fit_rank_maps(predictions, self.model)) if self.uses_ranks else self

    @override
    def requires_reference_quantiles(self) -> bool:
        return self.uses_ranks and self.rank_maps is None

    @override
    def predict(self, rows: RowBlock) -> Array:
        inputs = (
            compute_ranks(rows, self.model, self.rank_maps) if self.uses_ranks else rows.get_model_values(self.model)
        )
        outputs = np.array([np.interp(values, x, y) for values, x, y in zip(inputs, self.x_knots, self.y_knots)])
        return normalize_probabilities(outputs) if self.is_multiclass else outputs

    @override
    def get_required_models(self) -> set[str]:
        return {self.model}

    @override
    def prepare_split(self, predictions: Predictions) -> None:
        if self.uses_ranks:
            predictions.precompute_ranks([self.model])


@dataclass(frozen=True)
class CalibratingBlender:
    """Calibrates each model separately, then fits `base_blender` on the calibrated predictions."""

    base_blender: Blender
    calibration: str
    """One of "platt", "temperature" and "isotonic"."""

    def fit(self, view: View) -> FittedBlender:
        max_rows = max(MAX_CALIBRATION_CELLS // len(view.task.outputs), MIN_CALIBRATION_ROWS)
        sample = view.sample_rows(max_rows, "Calibration")

        def calibrate_model(name: str) -> FittedBlender:
            model_view = sample.with_predictions(sample.context.predictions, [name])
            if self.calibration == "isotonic":
                return _fit_isotonic_calibrator(model_view)
            return _fit_linear_calibrator(model_view, is_platt=self.calibration == "platt")

        calibrators = map_in_threads(calibrate_model, view.models, 40 * sample.y_true.size)
        return _fit_on_transformed(view, dict(zip(view.models, calibrators)), self.base_blender)


def _fit_linear_calibrator(view: View, is_platt: bool) -> FittedBlender:
    """Fit a slope and an intercept per output (Platt scaling), or one slope alone (temperature scaling)."""
    space = view.get_space()
    loss = build_surrogate_loss(view, space, ABSOLUTE_LOSS_SMOOTHING)
    objective = Objective(view, space, loss, "output" if is_platt else "model")
    is_slope = np.arange(objective.parameter_count) < objective.weight_count
    identity = is_slope.astype(float)
    fold_quadratics = objective.compute_fold_quadratics(identity)
    # A penalty with the weight of one row keeps the fit finite if the classes are separable.
    row_hessian = sum(np.diagonal(quadratic.hessian) for quadratic in fold_quadratics.values()) / view.row_count
    matrix = np.diag(row_hessian * np.where(is_slope | is_platt, 1.0, FIXED_INTERCEPT_PENALTY))
    penalty = Penalty(identity, matrix, np.ones(1), objective.weight_count)
    parameters, _ = minimize_penalized_loss(objective, penalty, identity, fold_quadratics)
    return build_linear_blender(objective, parameters)


def _fit_isotonic_calibrator(view: View) -> FittedBlender:
    """Fit centered isotonic regression, which interpolates between the centers of the steps so that few values tie."""
    from scipy.optimize import isotonic_regression

    model, sample_weight = view.models[0], view.sample_weight
    x_knots, y_knots = [], []
    for values, y_true in zip(view.get_values(model), view.y_true):
        unique_values, value_indices = np.unique(values, return_inverse=True)
        weight_sums = np.bincount(value_indices, sample_weight)
        target_sums = np.bincount(value_indices, y_true if sample_weight is None else y_true * sample_weight)
        if view.task.is_classification:
            # Half a row of the opposite class at each end keeps the curve strictly between 0 and 1.
            pseudocount = weight_sums.sum() / view.row_count / 2
            weight_sums = weight_sums + pseudocount * np.isin(np.arange(len(weight_sums)), [0, len(weight_sums) - 1])
            target_sums[0] += pseudocount * (0.5 if len(weight_sums) == 1 else 1)
        has_weight = weight_sums > 0
        unique_values, target_sums, weight_sums = (
            array[has_weight] for array in (unique_values, target_sums, weight_sums)
        )
        regression = isotonic_regression(target_sums / weight_sums, weights=weight_sums)
        step_starts = regression.blocks[:-1]
        step_weights = np.add.reduceat(weight_sums, step_starts)
        x_knots.append((np.add.reduceat(unique_values * weight_sums, step_starts) / step_weights).tolist())
        y_knots.append(regression.x[step_starts].tolist())
    return FittedCurve(model, x_knots, y_knots, view.task.is_multiclass)


@dataclass(frozen=True)
class RankFeaturesBlender:
    """Adds each model's ranks as an input. For regression, they are scaled to the model's 5th to 95th percentiles."""

    base_blender: Blender

    def fit(self, view: View) -> FittedBlender:
        task = view.task
        transforms: dict[str, FittedBlender] = {}
        for name in view.models:
            sample = view.context.predictions.get_sample(name)
            x_knots = [[0.0, 1.0]] * len(sample)
            y_knots = x_knots if task.is_classification else np.quantile(sample, [0.05, 0.95], axis=1).T.tolist()
            transforms[name] = SingleModelBlender(name).fit(view)
            transforms[name + RANK_SUFFIX] = FittedCurve(name, x_knots, y_knots, task.is_multiclass, uses_ranks=True)
        return _fit_on_transformed(view, transforms, self.base_blender)

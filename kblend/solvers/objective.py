"""A loss as a function of linear weights, and its quadratic approximation at any point."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from kblend.model_selection.spaces import Space
from kblend.model_selection.view import Block, View
from kblend.solvers.features import BlockFeatures, FeatureSpecification
from kblend.solvers.losses import Loss, SquaredLoss
from kblend.utils.arrays import Array, sum_arrays
from kblend.utils.caching import memoize

type WeightBy = Literal["model", "output", "mix"]
"""One weight per model, per model and output, or per model and pair of outputs."""

MIN_HESSIAN_ROWS = 10_000
HESSIAN_ROWS_PER_PARAMETER = 60
"""With fewer rows, the error of the subsampled Hessian costs an additional Newton step."""
CANDIDATES_PER_HESSIAN_ROW = 12
"""Importance sampling draws from a strided subset of about this many rows for each row that it selects."""


@dataclass(frozen=True)
class Quadratic:
    """The second-order Taylor expansion of a loss that is summed over rows."""

    value: float
    gradient: Array
    hessian: Array

    def predict_change(self, step: Array) -> float:
        """Return the approximate change in the loss when `step` is added to the parameters."""
        return float(step @ (self.gradient + self.hessian @ step / 2))


def sum_quadratics(quadratics: Iterable[Quadratic]) -> Quadratic:
    values, gradients, hessians = zip(*((term.value, term.gradient, term.hessian) for term in quadratics))
    return Quadratic(sum(values), sum_arrays(gradients), sum_arrays(hessians))


def _arrange_by_output(features: Array, mixes_outputs: bool) -> Array:
    """Return `(models, outputs, rows)` features as each output's design matrix, `(outputs, inputs, rows)`.

    An output's inputs are the models' values for that output or, if `mixes_outputs`, for all. Nothing is copied.
    """
    if mixes_outputs:
        all_inputs = features.reshape(-1, features.shape[2])
        return np.broadcast_to(all_inputs, (features.shape[1], *all_inputs.shape))
    return features.transpose(1, 0, 2)


@memoize
def _compute_full_grams(
    block: Block, specification: FeatureSpecification, loss: SquaredLoss, mixes_outputs: bool
) -> Array:
    """Return float64 Gram matrices of all models, a constant and the target: one per output, or one joint matrix."""
    variables = np.empty((len(specification.models) + 2, *block.y_true.shape))
    specification.write_features(block, variables)
    variables[-2] = 1
    variables[-1] = loss.transform_target(block.y_true) - specification.offset_column
    if block.sample_weight is not None:
        variables *= np.sqrt(block.sample_weight)
    designs = _arrange_by_output(variables, mixes_outputs)
    if mixes_outputs:
        designs = designs[:1]
    return np.array([design @ design.T for design in designs])


class Objective:
    """The total `loss` of a linear blend in `space`. The parameters are the weights, then one intercept per output."""

    def __init__(self, view: View, space: Space, loss: Loss, weight_by: WeightBy = "model") -> None:
        self.view = view
        self.loss = loss
        self.mixes_outputs = weight_by == "mix"
        self.features = BlockFeatures(view, space)
        self.output_count = output_count = len(view.task.outputs)
        input_count = len(view.models) * (output_count if self.mixes_outputs else 1)
        if weight_by == "model":
            weight_indices = np.tile(np.arange(input_count), (output_count, 1))
        else:
            weight_indices = np.arange(output_count * input_count).reshape(output_count, -1)
        self.weight_count = int(weight_indices.max()) + 1
        self.parameter_count = self.weight_count + output_count
        self.parameter_indices = np.column_stack([weight_indices, self.weight_count + np.arange(output_count)])
        """Row `k` indexes the weights and the intercept of output `k`. Outputs share a weight by sharing its index."""
        self._cached_parameters = b""
        self._cached_margins: list[Array] = []

    def append_zero_intercepts(self, weights: Array) -> Array:
        return np.concatenate([weights, np.zeros(self.output_count)])

    def _compute_linear_margins(self, features: Array, parameters: Array) -> Array:
        """Return the `(outputs, rows)` margins of one block's features."""
        coefficients = parameters[self.parameter_indices]
        weights = coefficients[:, :-1].astype(np.float32)
        designs = _arrange_by_output(features, self.mixes_outputs)
        products = np.array([output_weights @ design for output_weights, design in zip(weights, designs)])
        # Probabilities and logits are small, so float32 is precise enough for their margins too.
        dtype = np.float32 if self.view.task.is_classification else float
        return products + (coefficients[:, -1:] + self.features.offsets).astype(dtype)

    def compute_block_margins(self, parameters: Array) -> list[Array]:
        """Return each block's `(outputs, rows)` margins. Those of the last `parameters` are cached."""
        if self._cached_parameters != parameters.tobytes():
            self._cached_margins = self.view.map_blocks(
                lambda block: self._compute_linear_margins(self.features(block), parameters)
            )
            self._cached_parameters = parameters.tobytes()
        return self._cached_margins

    def compute_margins(self, parameters: Array) -> Array:
        """Return the view's float64 `(outputs, rows)` margins."""
        return np.concatenate(self.compute_block_margins(parameters), axis=1, dtype=float)

    def compute_quadratic(self, parameters: Array) -> Quadratic:
        """Return the expansion of the loss of all rows at `parameters`."""
        return sum_quadratics(self.compute_fold_quadratics(parameters).values())

    def compute_fold_quadratics(self, parameters: Array) -> dict[int, Quadratic]:
        """Return the expansion of each fold's loss at `parameters`, by fold number."""
        if isinstance(self.loss, SquaredLoss):
            return self._compute_quadratics_from_grams(parameters)

        def expand_block(block: Block) -> tuple[Array, Quadratic]:
            features = self.features(block)
            margins = self._compute_linear_margins(features, parameters)
            derivatives = self.loss.compute_derivatives(block.y_true.astype(margins.dtype, copy=False), margins)
            loss, gradient, hessian = (
                derivatives if block.sample_weight is None else (term * block.sample_weight for term in derivatives)
            )
            return margins, Quadratic(
                float(loss.sum(dtype=float)),
                self.compute_gradient(features, gradient),
                self._compute_hessian(features, hessian),
            )

        block_margins, block_quadratics = zip(*self.view.map_blocks(expand_block))
        self._cached_parameters, self._cached_margins = parameters.tobytes(), list(block_margins)
        return {fold: sum_quadratics(terms) for fold, terms in self._group_by_fold(block_quadratics).items()}

    def compute_gradient(self, features: Array, margin_gradient: Array) -> Array:
        """Return a block's gradient in the parameters, from its `(outputs, rows)` gradient in the margins."""
        designs = _arrange_by_output(features, self.mixes_outputs)
        weight_gradients = [
            design @ output_gradient
            for design, output_gradient in zip(designs, margin_gradient.astype(np.float32, copy=False))
        ]
        gradients = np.column_stack([weight_gradients, margin_gradient.sum(axis=1, dtype=float)])
        return np.bincount(self.parameter_indices.ravel(), gradients.ravel(), self.parameter_count)

    def sample_hessian_rows(self, margin_hessian: Array) -> tuple[Array | slice, Array]:
        """Return a systematic importance sample of a block's rows: their indices and reweighted `margin_hessian`.

        The Hessian affects only the step direction. The gradient, and therefore the optimum, uses every row.
        """
        row_count = margin_hessian.shape[1]
        view_sample_size = max(MIN_HESSIAN_ROWS, HESSIAN_ROWS_PER_PARAMETER * self.parameter_count)
        sample_size = int(view_sample_size * row_count / self.view.row_count) + 1
        if row_count <= 1.5 * sample_size:
            return slice(None), margin_hessian.astype(float)
        stride = max(row_count // (CANDIDATES_PER_HESSIAN_ROW * sample_size), 1)
        candidates = margin_hessian[:, ::stride]
        importance = np.sqrt(candidates.sum(axis=0), dtype=float) + 1e-30
        cumulative_importance = np.cumsum(importance)
        total_importance = cumulative_importance[-1]
        selected = np.searchsorted(
            cumulative_importance, (np.arange(sample_size) + 0.5) * (total_importance / sample_size)
        )
        inverse_probabilities = stride * total_importance / sample_size / importance[selected]
        return selected * stride, candidates[:, selected] * inverse_probabilities

    def _compute_hessian(self, features: Array, margin_hessian: Array) -> Array:
        """Return a block's Hessian in the parameters, `X' H X`, estimated on a sample of its rows."""
        row_indices, margin_hessian = self.sample_hessian_rows(margin_hessian)
        if not isinstance(row_indices, slice):
            features = np.take(features, row_indices, axis=2)
        row_count, is_softmax = margin_hessian.shape[1], self.loss.has_coupled_outputs
        hessian = np.zeros((self.parameter_count, self.parameter_count))
        scaled_design = np.empty((self.parameter_indices.shape[1], row_count))
        if is_softmax:
            # The `- p p'` term is the outer product of each row's probability-weighted mean features.
            mean_features = np.zeros((self.parameter_count, row_count))
            sqrt_row_weights = np.sqrt(margin_hessian.sum(axis=0)) + 1e-150
        designs = _arrange_by_output(features, self.mixes_outputs)
        for indices, design, sqrt_hessian in zip(self.parameter_indices, designs, np.sqrt(margin_hessian)):
            scaled_design[:-1], scaled_design[-1] = design, 1
            scaled_design *= sqrt_hessian
            hessian[np.ix_(indices, indices)] += scaled_design @ scaled_design.T
            if is_softmax:
                scaled_design *= sqrt_hessian / sqrt_row_weights
                mean_features[indices[0] : indices[-2] + 1] += scaled_design[:-1]
                mean_features[indices[-1]] = scaled_design[-1]
        return hessian - mean_features @ mean_features.T if is_softmax else hessian

    def _compute_block_grams(self, block: Block) -> Array:
        """Return a block's term of `fold_grams`, selected from the cached Gram matrices of all models."""
        assert isinstance(self.loss, SquaredLoss)
        grams = _compute_full_grams(block, self.features.specification, self.loss, self.mixes_outputs)
        model_count, output_count = len(self.view.root.models), self.output_count
        uses_all_models = self.features.model_indices is None
        model_indices = np.arange(model_count) if uses_all_models else np.array(self.features.model_indices)
        constant_and_target = np.array([model_count, model_count + 1])
        if not self.mixes_outputs:
            indices = np.append(model_indices, constant_and_target)
            return grams if uses_all_models else grams[:, indices[:, None], indices]
        input_indices = (model_indices[:, None] * output_count + np.arange(output_count)).ravel()
        indices_by_output = [
            np.append(input_indices, constant_and_target * output_count + output) for output in range(output_count)
        ]
        return np.array([grams[0][np.ix_(indices, indices)] for indices in indices_by_output])

    @cached_property
    def fold_grams(self) -> dict[int, Array]:
        """Each fold's `(outputs, inputs + 2, inputs + 2)` Gram matrices of the inputs, a constant and the target."""
        block_grams = self.view.map_blocks(self._compute_block_grams)
        return {fold: np.sum(grams, axis=0) for fold, grams in self._group_by_fold(block_grams).items()}

    def _group_by_fold[Value](self, block_values: Iterable[Value]) -> dict[int, list[Value]]:
        values_by_fold: dict[int, list[Value]] = {}
        for block, value in zip(self.view.blocks, block_values):
            values_by_fold.setdefault(block.fold, []).append(value)
        return values_by_fold

    def _build_error_coefficients(self, parameters: Array) -> Array:
        """Return each output's coefficients on the variables of `fold_grams` that give prediction minus target."""
        return np.column_stack([parameters[self.parameter_indices], -np.ones(self.output_count)])

    def compute_squared_errors(self, parameters: Array) -> Array:
        """Return each output's weighted sum of squared errors, from the Gram matrices alone."""
        coefficients = self._build_error_coefficients(parameters)
        grams = sum(self.fold_grams.values())
        return np.maximum(np.einsum("kp,kp->k", coefficients, np.einsum("kpq,kq->kp", grams, coefficients)), 0)

    def _compute_quadratics_from_grams(self, parameters: Array) -> dict[int, Quadratic]:
        """Return `compute_fold_quadratics` for the squared loss, without a pass over the rows."""
        coefficients = self._build_error_coefficients(parameters)
        value_scales = derivative_scales = np.ones(self.output_count)
        if self.view.metric.applies_sqrt and self.output_count > 1:
            # For a mean of RMSEs, the chain rule weights each output by the inverse of its RMSE.
            derivative_scales = 1 / np.sqrt(self.compute_squared_errors(parameters) + 1e-300)
            value_scales = 2 * derivative_scales
        quadratics = {}
        for fold, grams in self.fold_grams.items():
            error_products = np.einsum("kpq,kq->kp", grams, coefficients)
            value = float(value_scales @ np.einsum("kp,kp->k", coefficients, error_products)) / 2
            output_gradients = error_products[:, :-1] * derivative_scales[:, None]
            gradient = np.bincount(self.parameter_indices.ravel(), output_gradients.ravel(), self.parameter_count)
            hessian = np.zeros((self.parameter_count, self.parameter_count))
            for indices, gram, scale in zip(self.parameter_indices, grams, derivative_scales):
                hessian[np.ix_(indices, indices)] += scale * gram[:-1, :-1]
            quadratics[fold] = Quadratic(value, gradient, hessian)
        return quadratics

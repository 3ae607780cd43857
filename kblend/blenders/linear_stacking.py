"""Linear stacking: logistic, ridge, lasso and non-negative regression, with a cross-validated penalty."""

from dataclasses import dataclass, replace

import numpy as np

from kblend.blenders.linear import FittedLinear
from kblend.model_selection.diagnostics import FitDiagnostics
from kblend.model_selection.spaces import Space
from kblend.model_selection.surrogates import build_surrogate_view
from kblend.model_selection.view import View
from kblend.solvers.losses import Loss, SquaredLoss, build_surrogate_loss
from kblend.solvers.objective import Objective, Quadratic, WeightBy, sum_quadratics
from kblend.solvers.penalized import Penalty, minimize_penalized_loss
from kblend.utils.arrays import Array
from kblend.utils.caching import memoize

ABSOLUTE_LOSS_SMOOTHING = 0.3
"""The width over which an absolute loss is smoothed, in median absolute errors."""
MAX_DEFAULT_WEIGHT_COUNT = 520
"""With more weights, solving the Newton system costs more than the passes over the rows."""


@dataclass(frozen=True)
class LinearStackingBlender:
    meta: str = "logistic"
    """One of "logistic", "ridge", "lasso" and "nonneg". To classify, "ridge" fits probabilities; the others, logits."""
    weight_by: WeightBy = "model"

    def get_space_and_loss(self, view: View) -> tuple[Space, Loss]:
        if view.task.is_classification and self.meta == "ridge":
            return view.get_space("raw"), SquaredLoss()
        space = view.get_space()
        return space, build_surrogate_loss(view, space, ABSOLUTE_LOSS_SMOOTHING)

    def fit(self, view: View) -> FittedLinear:
        space, _ = self.get_space_and_loss(view)
        surrogate_view = build_surrogate_view(view, space)
        if surrogate_view is not view:
            blender = self.fit(surrogate_view)
            return _restore_intercept(blender, view, space) if view.metric.requires_centering else blender
        objective, parameters, strength = self.solve_parameters(view)
        return replace(build_linear_blender(objective, parameters), diagnostics=FitDiagnostics(penalty=strength))

    def solve_parameters(self, view: View) -> tuple[Objective, Array, float]:
        """Return the objective, the parameters that minimize it under the penalty, and the penalty's strength.

        Per-output weights start from, and are shrunk toward, the solution with one weight per model.
        """
        is_per_output = self.weight_by != "model" and len(view.task.outputs) > 1
        shared = _solve_shared_parameters(view, replace(self, weight_by="model")) if is_per_output else None
        view = view.ensure_inner_folds()
        objective = Objective(view, *self.get_space_and_loss(view), self.weight_by if is_per_output else "model")
        initial = _build_equal_weights(objective) if shared is None else _expand_shared_parameters(shared, objective)
        fold_quadratics = objective.compute_fold_quadratics(initial)
        penalty = self._build_penalty(objective, initial, sum_quadratics(fold_quadratics.values()), is_per_output)
        return objective, *minimize_penalized_loss(objective, penalty, initial, fold_quadratics)

    def _build_penalty(
        self, objective: Objective, initial: Array, quadratic: Quadratic, is_per_output: bool
    ) -> Penalty:
        """Return a penalty centered on `initial`, scaled by the expansion `quadratic` so that it has no units."""
        count, row_count, hessian = objective.weight_count, objective.view.row_count, quadratic.hessian
        # The intercepts absorb the features' means, so the Schur complement measures each weight's effect.
        cross_terms = hessian[:count, count:]
        intercept_inverse = np.linalg.pinv(hessian[count:, count:], rcond=1e-9, hermitian=True)
        covariance = hessian[:count, :count] - cross_terms @ intercept_inverse @ cross_terms.T
        blend_covariances = covariance @ initial[:count]
        blend_variance = max(float(initial[:count] @ blend_covariances), 1e-200)
        matrix = np.zeros_like(hessian)
        if self.meta == "lasso":
            strengths = np.sqrt(blend_variance * quadratic.value / row_count) * np.geomspace(10, 0.01, 10)
            return Penalty(initial, matrix, strengths, count, is_lasso=True)

        # Each input's variance after regressing out the initial blend: its effect beyond rescaling that blend.
        with np.errstate(over="ignore"):
            residual_variances = np.maximum(np.diagonal(covariance) - blend_covariances**2 / blend_variance, 0)
        if is_per_output:
            variances_by_output = residual_variances.reshape(objective.output_count, -1)
            precisions = np.repeat(np.median(variances_by_output, axis=1), variances_by_output.shape[1])
            matrix[:count, :count] = np.diag(precisions + 1e-6 * np.diagonal(covariance).mean())
            strengths = np.geomspace(100, 3e-3, 8)
        else:
            # Shrink the weights toward each other, more for a dissimilar model, and leave their sum almost free.
            jitter = 1e-6 * blend_variance
            precisions = np.sqrt(residual_variances + jitter) * np.sqrt(np.median(residual_variances) + jitter)
            centering = np.diag(precisions) - np.outer(precisions, precisions / precisions.sum())
            matrix[:count, :count] = centering + blend_variance / row_count / count
            strengths = np.geomspace(10, min(1e-3, 3 / row_count), 14)
        return Penalty(initial, matrix, strengths, count, is_nonnegative=self.meta == "nonneg")


@memoize
def _solve_shared_parameters(view: View, blender: LinearStackingBlender) -> Array:
    return blender.solve_parameters(view)[1]


def _restore_intercept(blender: FittedLinear, view: View, space: Space) -> FittedLinear:
    """Convert a fit on group-centered values to `space`, with the intercept that preserves the models' mean."""
    model_means = {name: view.context.compute_model_mean(name, space) for name in blender.weights}
    blender = replace(
        blender,
        space=space.select_models(model_means),
        is_classification=view.task.is_classification,
        model_means=model_means,
    )
    if not blender.get_required_models():
        return blender
    intercept = np.mean(list(model_means.values()), axis=0) - blender.sum_weighted_means()
    return replace(blender, intercept=intercept.tolist())


def get_default_weight_by(view: View) -> WeightBy:
    """Return the most flexible layout that is fast to solve. The penalty removes flexibility that does not help."""
    output_count = len(view.task.outputs)
    weight_count = len(view.models) * output_count
    if view.task.has_coupled_outputs and weight_count * output_count <= MAX_DEFAULT_WEIGHT_COUNT:
        return "mix"
    return "output" if output_count > 1 and weight_count <= MAX_DEFAULT_WEIGHT_COUNT else "model"


def _build_equal_weights(objective: Objective) -> Array:
    return objective.append_zero_intercepts(np.full(objective.weight_count, 1 / objective.weight_count))


def _expand_shared_parameters(shared: Array, objective: Objective) -> Array:
    """Return parameters with one weight per model in the layout of `objective`, which has more."""
    output_count = objective.output_count
    weights, intercepts = shared[:-output_count], shared[-output_count:]
    expanded = np.kron(weights, np.eye(output_count)) if objective.mixes_outputs else np.tile(weights, output_count)
    return np.concatenate([expanded.ravel(), intercepts])


def build_linear_blender(objective: Objective, parameters: Array) -> FittedLinear:
    """Return the blender for `parameters`, with the feature offsets of `objective` folded into its intercept."""
    view, space, offsets = objective.view, objective.features.space, objective.features.offsets[:, 0]
    coefficients = parameters[objective.parameter_indices]
    weights = coefficients[:, :-1]
    if objective.mixes_outputs:
        weights = weights.reshape(objective.output_count, -1, objective.output_count)
        weighted_offsets = weights.sum(axis=1) @ offsets
    else:
        weighted_offsets = weights.sum(axis=1) * offsets
    is_shared = objective.weight_count == len(view.models)
    model_weights = {
        name: (weights[0, index] if is_shared else weights[:, index]).tolist()
        for index, name in enumerate(view.models)
        if weights[:, index].any()
    }
    intercept = coefficients[:, -1] + offsets - weighted_offsets
    if space.exclusive and space.kind == "logit":
        # A softmax is invariant to a common shift, so the fit leaves the mean intercept undetermined.
        intercept -= intercept.mean()
    return FittedLinear(
        model_weights,
        space.select_models(model_weights),
        intercept.tolist(),
        view.task.is_classification,
        {name: view.context.compute_model_mean(name, space) for name in model_weights},
    )

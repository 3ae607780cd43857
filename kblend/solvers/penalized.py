"""Newton's method with a penalty whose strength is cross-validated on the folds' quadratic approximations."""

from dataclasses import dataclass

import numpy as np

from kblend.solvers.active_set import minimize_sparse_quadratic, solve_regularized
from kblend.solvers.objective import Objective, Quadratic, sum_quadratics
from kblend.utils.arrays import Array

MAX_ITERATIONS = 60
BACKTRACKING_STEP_SIZES = 0.4 ** np.arange(12)
MAX_STRENGTH_SELECTIONS = 3
MIN_CONVERGED_RATIO, MAX_CONVERGED_RATIO = 0.7, 1.4
"""The strength has converged when the ratio of two consecutive selections is in this range."""
TOLERANCE = 0.02
"""Iteration stops when the predicted gain is below this multiple of the mean loss per row."""
SELECTION_TEMPERATURE = 6
"""Of the softmax over the strengths' validation losses, in multiples of the mean loss per row."""
STRENGTH_PRIOR_EXPONENT = 0.5
"""A strength's prior weight is the strength to this power, which favors strong penalties."""
LOG_STRENGTH_RESOLUTION = 3
"""The selected strength is rounded to this many steps per unit of its natural logarithm."""
MAX_BATCHED_PARAMETERS = 100
"""Smaller systems are solved for all strengths in one call, because Python's overhead exceeds their arithmetic."""


@dataclass(frozen=True)
class Penalty:
    """`strength * (p - prior)' matrix (p - prior) / 2` at parameters `p`; if `is_lasso`, `strength * sum |weights|`."""

    prior: Array
    matrix: Array
    strengths: Array
    """The candidate strengths, in descending order."""
    weight_count: int
    """The number of leading parameters that are weights. The others are intercepts."""
    is_lasso: bool = False
    is_nonnegative: bool = False

    def compute_value(self, parameters: Array, strength: float) -> float:
        if self.is_lasso:
            return strength * float(np.abs(parameters[: self.weight_count]).sum())
        return strength * float((parameters - self.prior) @ self.matrix @ (parameters - self.prior)) / 2

    def minimize_quadratic(self, quadratic: Quadratic, origin: Array, strength: float, start: Array) -> Array:
        """Return the minimizer of the penalty plus `quadratic`, expanded at `origin`. `start` is a warm start."""
        if self.is_lasso:
            return minimize_sparse_quadratic(
                quadratic, origin, start, self.weight_count, allow_negative=True, l1=strength
            )
        gradient, hessian = self._add_to_quadratic(quadratic, origin, strength)
        if self.is_nonnegative:
            penalized = Quadratic(quadratic.value, gradient, hessian)
            return minimize_sparse_quadratic(penalized, origin, start, self.weight_count)
        return origin - solve_regularized(hessian, gradient)

    def compute_path(self, quadratic: Quadratic, origin: Array, strengths: Array) -> list[Array]:
        """Return the result of `minimize_quadratic` for each of the descending `strengths`."""
        if not (self.is_lasso or self.is_nonnegative) and len(origin) <= MAX_BATCHED_PARAMETERS:
            gradients, hessians = self._add_to_quadratic(quadratic, origin, strengths[:, None, None])
            return list(origin - solve_regularized(hessians, gradients))
        path = [np.where(np.arange(len(origin)) < self.weight_count, 0, origin) if self.is_lasso else origin]
        for strength in strengths:
            path.append(self.minimize_quadratic(quadratic, origin, strength, path[-1]))
        return path[1:]

    def _add_to_quadratic(self, quadratic: Quadratic, origin: Array, strength: Array | float) -> tuple[Array, Array]:
        """Return the gradient and the Hessian of `quadratic` plus the ridge penalty, at `origin`."""
        hessian = strength * self.matrix
        gradient = quadratic.gradient + hessian @ (origin - self.prior)
        hessian += quadratic.hessian
        return gradient, hessian


def minimize_penalized_loss(
    objective: Objective, penalty: Penalty, parameters: Array, fold_quadratics: dict[int, Quadratic]
) -> tuple[Array, float]:
    """Return the parameters that minimize `objective` plus `penalty`, and the selected penalty strength.

    The search starts at `parameters`, where `fold_quadratics` is the expansion of `objective`.
    """
    row_count = objective.view.row_count
    cv_splits = [(train.folds, validation.folds) for train, validation in objective.view.get_cv_splits()]
    strength = float(penalty.strengths[len(penalty.strengths) // 2])
    should_select = len(penalty.strengths) > 1 and bool(cv_splits)
    for iteration in range(MAX_ITERATIONS):
        quadratic = sum_quadratics(fold_quadratics.values())
        if should_select and iteration < MAX_STRENGTH_SELECTIONS:
            # The approximations are most accurate near the optimum, so the selection is repeated until it converges.
            mean_loss = abs(quadratic.value) / row_count
            selected = _select_strength(fold_quadratics, cv_splits, penalty, parameters, mean_loss)
            has_converged = MIN_CONVERGED_RATIO < selected / strength < MAX_CONVERGED_RATIO and iteration > 0
            strength, should_select = selected, not has_converged
        step = penalty.minimize_quadratic(quadratic, parameters, strength, parameters) - parameters
        current_loss = quadratic.value + penalty.compute_value(parameters, strength)
        predicted_loss = (
            quadratic.value + quadratic.predict_change(step) + penalty.compute_value(parameters + step, strength)
        )
        if current_loss - predicted_loss < TOLERANCE * abs(quadratic.value) / row_count:
            return parameters + step, strength
        for step_size in BACKTRACKING_STEP_SIZES:
            trial_parameters = parameters + step_size * step
            trial_quadratics = objective.compute_fold_quadratics(trial_parameters)
            trial_loss = sum(term.value for term in trial_quadratics.values())
            if trial_loss + penalty.compute_value(trial_parameters, strength) < current_loss:
                parameters, fold_quadratics = trial_parameters, trial_quadratics
                break
        else:
            break
    return parameters, strength


def _select_strength(
    fold_quadratics: dict[int, Quadratic],
    cv_splits: list[tuple[list[int], list[int]]],
    penalty: Penalty,
    origin: Array,
    mean_loss: float,
) -> float:
    """Return the geometric mean of the candidate strengths, weighted by a softmax of their validation losses.

    The validation curve is flat and noisy near its minimum, so this varies less than the best candidate.
    `cv_splits` contains training and validation fold numbers; `fold_quadratics` are expanded at `origin`.
    """
    losses = np.zeros(len(penalty.strengths))
    for training_folds, validation_folds in cv_splits:
        training_quadratic = sum_quadratics(fold_quadratics[fold] for fold in training_folds)
        validation_quadratic = sum_quadratics(fold_quadratics[fold] for fold in validation_folds)
        training_strengths = penalty.strengths * len(training_folds) / len(fold_quadratics)
        path = penalty.compute_path(training_quadratic, origin, training_strengths)
        losses += [validation_quadratic.predict_change(parameters - origin) for parameters in path]
    log_strengths = np.log(penalty.strengths)
    log_likelihoods = (losses.min() - losses) / (SELECTION_TEMPERATURE * mean_loss + 1e-300)
    log_weights = log_likelihoods + STRENGTH_PRIOR_EXPONENT * log_strengths
    weights = np.exp(log_weights - log_weights.max())
    grid_index = np.round(LOG_STRENGTH_RESOLUTION * weights @ log_strengths / weights.sum())
    return float(np.exp(grid_index / LOG_STRENGTH_RESOLUTION))

"""An active-set solver for quadratic programs whose solutions have few non-zero weights."""

import numpy as np

from kblend.solvers.objective import Quadratic
from kblend.utils.arrays import Array

MAX_ITERATIONS_PER_PARAMETER = 20
RELATIVE_TOLERANCE = 1e-11
"""A weight enters the active set only if it lowers the objective by more than this fraction."""


def solve_regularized(matrix: Array, vector: Array) -> Array:
    """Solve `matrix @ x = vector`, with diagonal jitter because duplicate models make `matrix` singular.

    Leading axes index independent systems.
    """
    matrix = matrix.copy()
    diagonal = np.einsum("...ii->...i", matrix)
    magnitudes = np.abs(diagonal)
    diagonal += 1e-11 * magnitudes + 1e-15 * magnitudes.max(axis=-1, initial=0, keepdims=True) + 1e-200
    return np.linalg.solve(matrix, vector[..., None])[..., 0]


def minimize_sparse_quadratic(
    quadratic: Quadratic,
    origin: Array,
    start: Array,
    weight_count: int,
    *,
    allow_negative: bool = False,
    l1: float = 0.0,
    unit_sum: bool = False,
    max_additions: int | None = None,
    max_nonzero: int | None = None,
) -> Array:
    """Return the parameters that minimize `quadratic`, expanded at `origin`, plus `l1` times the weights' L1 norm.

    The first `weight_count` parameters are weights, non-negative unless `allow_negative`; the others are unconstrained.
    The search begins at the feasible point `start`, whose sum of 1 is preserved if `unit_sum`. At most `max_additions`
    weights that are 0 in `start` become non-zero, and at most `max_nonzero` weights are non-zero in total.
    """
    parameters, hessian = start.copy(), quadratic.hessian
    is_unconstrained = np.arange(len(parameters)) >= weight_count
    signs = np.where(is_unconstrained, 0.0, np.sign(parameters))
    was_active = signs != 0
    remaining_additions = weight_count if max_additions is None else max_additions
    max_nonzero = max_nonzero or weight_count
    tolerance = RELATIVE_TOLERANCE * abs(quadratic.value)
    for _ in range(MAX_ITERATIONS_PER_PARAMETER * (len(parameters) + 1)):
        active = np.flatnonzero(is_unconstrained | (signs != 0))
        gradient = quadratic.gradient + hessian @ (parameters - origin)
        step = _compute_newton_step(hessian[np.ix_(active, active)], gradient[active] + l1 * signs[active], unit_sum)

        # Ratio test: if weights would change sign, stop where the first one reaches 0 and deactivate it.
        crossing = np.flatnonzero(signs[active] * (parameters[active] + step) < 0)
        if len(crossing):
            step_sizes = -parameters[active[crossing]] / step[crossing]
            leaving_index = active[crossing[step_sizes.argmin()]]
            parameters[active] += step_sizes.min() * step
            parameters[leaving_index] = signs[leaving_index] = 0
            if step_sizes.min() <= 0:
                break
            continue
        parameters[active] += step

        # Activate the weight with the largest gain from a one-dimensional Newton step.
        gradient = quadratic.gradient + hessian @ (parameters - origin)
        second_derivatives = np.diagonal(hessian)
        if unit_sum:
            # Differentiate along the edge from the current point to each vertex of the simplex.
            hessian_product = hessian @ parameters
            gradient = gradient - gradient @ parameters
            second_derivatives = second_derivatives - 2 * hessian_product + parameters @ hessian_product
        kkt_violations = np.maximum((np.abs(gradient) if allow_negative else -gradient) - l1, 0)
        gains = kkt_violations**2 / (np.abs(second_derivatives) + 1e-9 * np.abs(np.diagonal(hessian)) + 1e-200)
        gains[active] = 0
        if remaining_additions <= 0:
            gains[~was_active] = 0
        entering_index = int(gains.argmax())
        if gains[entering_index] <= tolerance or np.count_nonzero(signs) >= max_nonzero:
            break
        if not was_active[entering_index]:
            remaining_additions -= 1
        was_active[entering_index] = True
        signs[entering_index] = -np.sign(gradient[entering_index])
    return parameters


def _compute_newton_step(hessian: Array, gradient: Array, unit_sum: bool) -> Array:
    """Return the Newton step; if `unit_sum`, under the constraint that its entries sum to 0."""
    if not unit_sum:
        return -solve_regularized(hessian, gradient)
    # Eliminate the first variable, which equals minus the sum of the others.
    reduced_hessian = hessian[1:, 1:] - hessian[1:, :1] - hessian[:1, 1:] + hessian[0, 0]
    jitter = np.eye(len(reduced_hessian)) * 1e-13 * abs(hessian[0, 0])
    reduced_step = -solve_regularized(reduced_hessian + jitter, gradient[1:] - gradient[0])
    return np.concatenate([[-reduced_step.sum()], reduced_step])

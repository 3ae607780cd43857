"""Optimization steps for weights that sum to 1."""

from collections.abc import Iterator

import numpy as np

from kblend.solvers.active_set import minimize_sparse_quadratic
from kblend.solvers.objective import Objective, Quadratic
from kblend.utils.arrays import Array

MAX_ITERATIONS = 200
MAX_ADDITIONS_BY_ITERATION = (10, 40, 160, 640, 2560)
"""How many models may be added in each iteration, when an iteration costs a pass over many rows."""
BACKTRACKING_STEP_SIZES = 0.4 ** np.arange(6)
MAX_SWAP_CANDIDATES = 8
MAX_L1_NORM = 100.0
"""Of the weights. With a constant model, negative weights could otherwise grow without bound."""


def iter_newton_steps(
    objective: Objective,
    weights: Array,
    *,
    allow_negative: bool,
    max_models: int,
    tolerance: float,
    add_gradually: bool,
) -> Iterator[tuple[float, Array]]:
    """Yield the loss and the weights: first the initial `weights`, then those after each constrained Newton step.

    A step may add models and refits all weights. Iteration stops when the predicted gain is at most the fraction
    `tolerance` of the loss. With `add_gradually`, the first steps add one model each.
    """
    model_count = len(weights)

    def compute_quadratic(point: Array) -> Quadratic:
        full = objective.compute_quadratic(objective.append_zero_intercepts(point))
        return Quadratic(full.value, full.gradient[:model_count], full.hessian[:model_count, :model_count])

    quadratic = compute_quadratic(weights)
    yield quadratic.value, weights
    for iteration in range(MAX_ITERATIONS):
        if add_gradually:
            max_additions = 1 + iteration * model_count // 100
        else:
            max_additions = MAX_ADDITIONS_BY_ITERATION[min(iteration, len(MAX_ADDITIONS_BY_ITERATION) - 1)]
        step = _solve_subproblem(quadratic, weights, max_additions, allow_negative, max_models) - weights
        if np.abs(weights + step).sum() > MAX_L1_NORM:
            step *= max(MAX_L1_NORM - np.abs(weights).sum(), 0) / np.abs(step).sum() / 2
        if -quadratic.predict_change(step) <= tolerance * abs(quadratic.value):
            return
        for step_size in BACKTRACKING_STEP_SIZES:
            trial_weights = weights + step_size * step
            if np.count_nonzero(trial_weights) > max_models:
                return
            trial_quadratic = compute_quadratic(trial_weights)
            if trial_quadratic.value < quadratic.value:
                weights, quadratic = trial_weights, trial_quadratic
                yield quadratic.value, weights
                break
        else:
            return


def _solve_subproblem(
    quadratic: Quadratic, origin: Array, max_additions: int, allow_negative: bool, max_models: int
) -> Array:
    """Return weights that minimize `quadratic`, expanded at `origin`, with at most `max_models` non-zero entries."""

    def minimize_from(start: Array, max_additions: int, max_nonzero: int) -> Array:
        return minimize_sparse_quadratic(
            quadratic,
            origin,
            start,
            len(start),
            unit_sum=True,
            allow_negative=allow_negative,
            max_additions=max_additions,
            max_nonzero=max_nonzero,
        )

    solutions = [minimize_from(origin, max_additions, max_models)]
    if np.count_nonzero(origin) == max_models < len(origin):
        # At the limit, try swaps: add one more model, then remove each of those with the smallest weights.
        extended = minimize_from(solutions[0], max_additions=1, max_nonzero=max_models + 1)
        smallest_first = sorted(np.flatnonzero(extended), key=lambda index: abs(extended[index]))
        for removed_index in smallest_first[:MAX_SWAP_CANDIDATES]:
            remaining = np.where(np.arange(len(extended)) == removed_index, 0, extended)
            if abs(remaining.sum()) > 1e-6:
                solutions.append(minimize_from(remaining / remaining.sum(), max_additions=0, max_nonzero=max_models))
    return min(solutions, key=lambda solution: quadratic.predict_change(solution - origin))


def iter_coordinate_moves(
    weights: Array, model_index: int, step_size: float, allow_negative: bool, max_models: int
) -> Iterator[tuple[float, Array]]:
    """Yield `(step, new_weights)` for the feasible moves toward and away from one model, by up to `step_size`.

    `new_weights` is `(1 - step) * weights`, with `step` added at `model_index`.
    """
    model_weight = weights[model_index]
    removal_step = -model_weight / (1 - model_weight) if abs(1 - model_weight) > 1e-9 else 0.0
    away_step = -step_size if allow_negative else max(-step_size, removal_step)
    for step in (step_size, away_step):
        new_weights = weights * (1 - step)
        new_weights[model_index] = 0 if step == removal_step else new_weights[model_index] + step
        if step and np.abs(new_weights - weights).max() > 1e-12 and np.count_nonzero(new_weights) <= max_models:
            yield step, new_weights

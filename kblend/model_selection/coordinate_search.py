"""Derivative-free tuning of a few parameters on the metric itself, with each step shrunk by its standard error."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from kblend.data.target import Target
from kblend.model_selection.view import View
from kblend.utils.arrays import Array
from kblend.utils.errors import UsageError

MAX_SEARCH_CELLS = 60_000
"""The limit on rows times outputs."""
MIN_SEARCH_ROWS = 5000
MAX_METRIC_CALLS = 160
MAX_SWEEPS = 3
MAX_STEP_DOUBLINGS = 4
BATCH_COUNT = 6
"""The number of row batches that estimate the standard error of a gain."""
SHRINKAGE = 0.75
"""A step is multiplied by 1 - SHRINKAGE / z ** 2, where z is its gain in standard errors."""
FULL_STEP_FRACTION = 0.95
"""A step that would keep more than this fraction is not shrunk, which saves metric calls."""
RELATIVE_TOLERANCE = 1e-9


def subsample_for_search(view: View, max_cells: int = MAX_SEARCH_CELLS) -> View:
    return view.sample_rows(max(max_cells // len(view.task.outputs), MIN_SEARCH_ROWS), "Tuning on the metric")


class CoordinateSearch:
    """Minimizes the view's loss over a parameter vector, starting at 0 with steps of 1.

    `predict` maps a vector of `parameter_count` values to the metric's input for the view's rows.
    """

    def __init__(self, view: View, predict: Callable[[Array], Array], parameter_count: int) -> None:
        self._view = view
        self._predict = predict
        self._call_count = 0
        self._point = np.zeros(parameter_count)
        self._loss = self._evaluate_point(self._point)
        self._batch_losses: Array | None = None
        """The losses of `_point` on each batch, if they have been computed."""

    def find_minimum(self) -> Array:
        """Sweep over the coordinates, dropping each after its first failed step, and return the best point."""
        if not np.isfinite(self._loss):
            return self._point
        active_axes = list(range(len(self._point)))
        for _ in range(MAX_SWEEPS):
            active_axes = [axis for axis in active_axes if self._call_count < MAX_METRIC_CALLS and self._try_step(axis)]
        return self._point

    def _compute_loss(self, target: Target, metric_input: Array) -> float:
        """Return the loss, or infinity if it is undefined or a custom metric rejects the values."""
        self._call_count += 1
        try:
            loss = self._view.metric.sign * self._view.metric(target, metric_input)
        except UsageError:
            return np.inf
        return loss if np.isfinite(loss) else np.inf

    def _evaluate_point(self, point: Array) -> float:
        return self._compute_loss(self._view.target, self._predict(point))

    @cached_property
    def _batches(self) -> list[tuple[Array, Target]]:
        """The row indices and target of each non-empty random batch. A group is never split."""
        target = self._view.target
        if target.groups is None:
            cluster_ids = np.arange(target.row_count)
        else:
            cluster_ids = np.unique(target.groups, return_inverse=True)[1]
        batch_ids = (np.random.default_rng(0).permutation(cluster_ids.max() + 1) % BATCH_COUNT)[cluster_ids]
        batch_rows = (np.flatnonzero(batch_ids == batch) for batch in range(BATCH_COUNT))
        return [(rows, target.take(rows)) for rows in batch_rows if len(rows)]

    def _evaluate_batches(self, point: Array) -> Array:
        metric_input = self._predict(point)
        return np.array([self._compute_loss(target, metric_input[:, rows]) for rows, target in self._batches])

    def _try_step(self, axis: int) -> bool:
        """Take a shrunk step along `axis`. Return whether the gain was large enough to search that axis again."""
        direction = np.eye(len(self._point))[axis]
        step, loss = self._search_line(direction)
        if not loss < self._loss - RELATIVE_TOLERANCE * abs(self._loss):
            return False
        if self._batch_losses is None:
            self._batch_losses = self._evaluate_batches(self._point)
        new_point = self._point + step * direction
        new_batch_losses = self._evaluate_batches(new_point)
        is_finite = np.isfinite(self._batch_losses) & np.isfinite(new_batch_losses)
        gains = self._batch_losses[is_finite] - new_batch_losses[is_finite]
        gain_variance = gains.var(ddof=1) / len(gains) if len(gains) > 2 else np.inf
        step_fraction = 1 - SHRINKAGE * gain_variance / (self._loss - loss) ** 2
        if step_fraction <= 0:
            return False
        if step_fraction > FULL_STEP_FRACTION:
            self._point, self._loss, self._batch_losses = new_point, loss, new_batch_losses
            return True
        shrunk_point = self._point + step_fraction * step * direction
        shrunk_loss = self._evaluate_point(shrunk_point)
        if shrunk_loss <= self._loss:
            self._point, self._loss, self._batch_losses = shrunk_point, shrunk_loss, None
        return True

    def _search_line(self, direction: Array) -> tuple[float, float]:
        """Return the best step along `direction` and its loss, by step doubling and then parabolic interpolation."""
        losses = {0.0: self._loss}

        def evaluate_step(step: float) -> float:
            if step not in losses:
                losses[step] = self._evaluate_point(self._point + step * direction)
            return losses[step]

        step = 1.0 if evaluate_step(1.0) < self._loss else -1.0
        for _ in range(MAX_STEP_DOUBLINGS):
            if evaluate_step(step) > min(losses.values()) or losses[step] == self._loss:
                break
            step *= 2
        steps = sorted(losses)
        best_index = steps.index(min(losses, key=losses.__getitem__))
        bracket = steps[max(best_index - 1, 0) : best_index + 2]
        loss_changes = np.array([losses[step] for step in bracket]) - self._loss
        if len(bracket) == 3 and np.isfinite(loss_changes).all():
            quadratic, linear, _ = np.polyfit(bracket, loss_changes, 2)
            if quadratic > RELATIVE_TOLERANCE * abs(self._loss):
                evaluate_step(float(-linear / quadratic / 2))
        return min(losses.items(), key=lambda item: item[1])

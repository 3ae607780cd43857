"""Postprocessing of regression blends: clipping to the target's range, and rounding to its distinct values."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import override

import numpy as np

from kblend.data.predictions import Predictions, RowBlock
from kblend.model_selection.protocol import FittedBlender
from kblend.model_selection.scoring import compute_cv_score, compute_paired_gain
from kblend.model_selection.view import View
from kblend.utils.arrays import Array
from kblend.utils.codec import json_key

MAX_GRID_SIZE, MIN_ROWS_PER_GRID_VALUE = 2000, 5
"""A target is discrete if it has few distinct values, each in several rows on average."""
MIN_CLIPPING_Z_SCORE, MIN_ROUNDING_Z_SCORE = 1.0, 2.0
MIN_BOUNDARY_FRACTION = 0.03
"""Under drift, the observed minimum or maximum is a true bound only if this fraction of the targets equals it."""


@dataclass(frozen=True, eq=False)
class FittedPostprocessor(FittedBlender):
    """Clips and rounds the predictions of `base_blender`. Each list has one entry per output."""

    kind = "snapped"
    base_blender: FittedBlender = field(metadata=json_key("rule"))
    lower_bounds: list[float] | None = field(default=None, metadata=json_key("least"))
    upper_bounds: list[float] | None = field(default=None, metadata=json_key("most"))
    grids: list[list[float]] | None = field(default=None, metadata=json_key("values"))
    """Ascending values. A prediction within their range is rounded to the nearest one."""

    @override
    def predict(self, rows: RowBlock) -> Array:
        return self.transform(self.base_blender.predict(rows))

    def transform(self, predictions: Array) -> Array:
        """Return the clipped and rounded `(outputs, rows)` predictions."""
        if self.lower_bounds is not None:
            predictions = np.maximum(predictions, np.array(self.lower_bounds)[:, None])
        if self.upper_bounds is not None:
            predictions = np.minimum(predictions, np.array(self.upper_bounds)[:, None])
        if self.grids is None:
            return predictions
        return np.array([_round_to_grid(values, np.array(grid)) for values, grid in zip(predictions, self.grids)])

    @override
    def get_components(self) -> list[tuple[float, FittedBlender]]:
        return [(1.0, self.base_blender)]

    @override
    def with_reference_quantiles(self, predictions: Predictions) -> FittedBlender:
        return replace(self, base_blender=self.base_blender.with_reference_quantiles(predictions))

    @override
    def drop_model(self, model: str) -> FittedBlender | None:
        base_blender = self.base_blender.drop_model(model)
        return None if base_blender is None else replace(self, base_blender=base_blender)

    def describe_steps(self) -> list[str]:
        settings = {
            "clipped at the minimum target value": self.lower_bounds,
            "clipped at the maximum target value": self.upper_bounds,
            "rounded to the nearest target value": self.grids,
        }
        return [description for description, setting in settings.items() if setting]


def _round_to_grid(values: Array, grid: Array) -> Array:
    midpoints = (grid[1:] + grid[:-1]) / 2
    nearest = grid[np.searchsorted(midpoints, values)]
    return np.where((values < grid[0]) | (values > grid[-1]), values, nearest)


def fit_postprocessing(blender: FittedBlender, view: View, validation: View, out_of_fold: Array) -> FittedBlender:
    """Return `blender` wrapped in the steps that significantly improve its `out_of_fold` predictions on `validation`.

    The bounds and grids come from the targets of `view`.
    """
    metric, task = view.metric, view.task
    if task.is_classification or task.is_distributional or metric.input_kind != "values" or metric.is_scale_invariant:
        return blender
    best = FittedPostprocessor(blender)
    for field_name, setting, min_z_score in _iter_candidate_steps(view):
        candidate = replace(best, **{field_name: setting})  # type: ignore[arg-type]
        new, old = candidate.transform(out_of_fold), best.transform(out_of_fold)
        if np.array_equal(new, old):
            continue
        # The standard error is expensive, so it is computed only for a step that improves the score.
        if metric.sign * (compute_cv_score(validation, old) - compute_cv_score(validation, new)) > 0:
            gain, standard_error = compute_paired_gain(validation, new, old)
            if gain > min_z_score * standard_error:
                best = candidate
    return best if best.describe_steps() else blender


def _iter_candidate_steps(view: View) -> Iterator[tuple[str, object, float]]:
    """Yield a field name of `FittedPostprocessor`, its value, and the z-score that the step's gain must exceed."""
    y_true = view.y_true
    for field_name, bounds in (("lower_bounds", y_true.min(axis=1)), ("upper_bounds", y_true.max(axis=1))):
        if (
            view.context.splitter.times is None
            or (y_true == bounds[:, None]).mean(axis=1).min() > MIN_BOUNDARY_FRACTION
        ):
            yield field_name, bounds.tolist(), MIN_CLIPPING_Z_SCORE
    # Under a squared loss the optimal prediction is a mean, which lies between the grid values.
    if view.metric.surrogate_loss != "squared":
        grids = [np.unique(values) for values in y_true]
        if max(map(len, grids)) <= min(MAX_GRID_SIZE, view.row_count / MIN_ROWS_PER_GRID_VALUE):
            yield "grids", [grid.tolist() for grid in grids], MIN_ROUNDING_Z_SCORE

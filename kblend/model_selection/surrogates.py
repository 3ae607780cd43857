"""Views of the same rows with another metric, target or sample weights, for metrics that solvers cannot optimize."""

from dataclasses import replace

import numpy as np

from kblend.data.predictions import Predictions
from kblend.data.task import Task
from kblend.metrics import Metric, resolve_metric
from kblend.model_selection.spaces import Space
from kblend.model_selection.view import View
from kblend.utils.arrays import Array, sum_arrays
from kblend.utils.caching import memoize


def build_proxy_view(view: View) -> View:
    """Return `view` with the built-in proxy of its custom metric, or `view` itself if there is none."""
    return replace_metric(view.root, view.metric.proxy).select_like(view) if view.metric.proxy else view


def build_surrogate_view(view: View, space: Space) -> View:
    """Return the view that the surrogate loss is minimized on: centered in `space`, reweighted, or `view` itself."""
    if view.metric.requires_centering:
        return _build_centered_view(view.root, space).select_like(view)
    return _build_reweighted_view(view.root).select_like(view) if view.metric.surrogate_weight else view


def center_within_groups(view: View, values: Array) -> Array:
    """Subtract each group's weighted mean from `(outputs, rows)` values."""
    return np.array([view.target.grouping.subtract_means(column, view.sample_weight) for column in values])


@memoize
def replace_metric(root: View, metric: Metric) -> View:
    return View(replace(root.context, metric=metric), [replace(block, cache={}) for block in root.blocks], root.models)


@memoize
def _build_reweighted_view(root: View) -> View:
    """Multiply the sample weights by the metric's `surrogate_weight`, and scale them to a mean of 1."""
    assert root.metric.surrogate_weight
    weights = root.metric.surrogate_weight(root.target) * (1 if root.sample_weight is None else root.sample_weight)
    block_stops = np.cumsum([block.row_count for block in root.blocks])[:-1]
    blocks = [
        replace(block, target=replace(block.target, weights=block_weights), cache={})
        for block, block_weights in zip(root.blocks, np.split(weights / weights.mean(), block_stops))
    ]
    return View(replace(root.context, metric=replace(root.metric, surrogate_weight=None)), blocks, root.models)


@memoize
def _build_centered_view(root: View, space: Space) -> View:
    """Return a regression of the centered surrogate target on the centered predictions in `space`, under MSE."""
    context, metric, row_indices, groups = root.context, root.metric, root.row_indices, root.target.grouping

    def expand_to_pool_rows(values: Array) -> Array:
        expanded = np.zeros((len(values), context.predictions.row_count), np.float32)
        expanded[:, row_indices] = values
        return expanded

    centered_models = {}
    for name in root.models:
        values = np.concatenate([space.transform_model(block, name) for block in root.blocks], axis=1)
        centered_models[name] = expand_to_pool_rows(center_within_groups(root, values))
    y_true = center_within_groups(
        root, metric.surrogate_target(root.target) if metric.surrogate_target else root.y_true
    )

    # Dividing by its sum of squares gives every group the same influence, whatever its size and variance.
    squares = groups.compute_sums((y_true**2).sum(axis=0), root.sample_weight)
    group_weights = 1 / np.where(squares > 1e-12 * squares.mean(), squares, np.inf) + 1e-300
    weights = group_weights[groups.group_indices] * (1 if root.sample_weight is None else root.sample_weight)

    # Dividing by its slope on the mean model gives the target the models' scale, so that blend weights can sum to 1.
    y_mean = (sum_arrays(centered_models.values()) / len(centered_models))[:, row_indices]
    slope = float((y_mean * y_true).sum(axis=0) @ weights / max((y_mean * y_mean).sum(axis=0) @ weights, 1e-300))
    scaled_y_true = expand_to_pool_rows(y_true / (slope if slope > 0 else 1)).astype(float)

    centered_context = replace(
        context,
        predictions=Predictions({name: list(values) for name, values in centered_models.items()}),
        target=replace(context.target, values=scaled_y_true),
        metric=resolve_metric("mse", Task.from_targets(root.task.outputs[: len(y_true)]), y_true),
    )
    return View.from_rows(centered_context, row_indices, root.row_folds, weights / weights.mean(), root.models)

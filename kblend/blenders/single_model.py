"""The best single model, which is the baseline for every blend."""

from dataclasses import dataclass

import numpy as np

from kblend.blenders.linear import FittedLinear, build_single_model_blender
from kblend.metrics import Metric
from kblend.model_selection.decisions import compute_loss_after_decision
from kblend.model_selection.scoring import get_smooth_metric, score_models
from kblend.model_selection.surrogates import build_proxy_view
from kblend.model_selection.view import View
from kblend.utils.arrays import Array
from kblend.utils.caching import memoize
from kblend.utils.threads import THREAD_COUNT, map_in_threads

SHORTLIST_SIZE = 2
MIN_ROWS_FOR_BOUNDS = 50_000
"""On fewer rows, the exact metric is as fast as its optimistic bound."""
BOUND_TOLERANCE = 1e-9
"""Subtracted from a lower bound, so that rounding cannot raise it above the exact loss."""


@dataclass(frozen=True)
class SingleModelBlender:
    model: str | None = None
    """Default: the best model on the training rows."""

    def fit(self, view: View) -> FittedLinear:
        return build_single_model_blender(self.model or find_best_model(view), view.task)


def compute_model_losses(view: View) -> Array:
    """Return each model's loss, or a cheaper lower bound for a model that the bound proves not to be the best."""
    metric = view.metric
    is_pooled = view.parent is None or ((metric.is_custom or metric.is_grouped) and not metric.is_fold_averaged)

    def compute_losses(subset: View, scorer: Metric) -> Array:
        return np.nan_to_num(metric.sign * score_models(subset, scorer, is_pooled), nan=np.inf)

    if not metric.optimistic_formula or view.row_count < MIN_ROWS_FOR_BOUNDS or len(view.models) <= 2 * THREAD_COUNT:
        return compute_losses(view, metric)
    # Replace the lowest bounds by exact losses, one per thread, until the minimum is exact.
    losses = compute_losses(view, metric.optimistic_bound) - BOUND_TOLERANCE
    is_bound = np.ones(len(view.models), bool)
    while is_bound[losses.argmin()]:
        order = np.argsort(losses, kind="stable")
        indices = np.sort(order[is_bound[order]][:THREAD_COUNT])
        losses[indices] = compute_losses(view.select_models(view.models[index] for index in indices), metric)
        is_bound[indices] = False
    return losses


def find_best_model(view: View) -> str:
    """Return the name of the model with the lowest loss; for a metric on labels, after fitting its decision."""
    if view.metric.input_kind == "labels":
        view = build_proxy_view(view)
    losses = compute_model_losses(view)
    if view.metric.input_kind != "labels":
        return view.models[int(losses.argmin())]
    # Fitting a decision is expensive, so it is done only for the top models by two cheap losses.
    smooth_losses = score_models(view, get_smooth_metric(view))
    top_indices = [np.argsort(values, kind="stable")[:SHORTLIST_SIZE] for values in (losses, smooth_losses)]
    shortlist = sorted({view.models[index] for index in np.concatenate(top_indices)})
    decision_losses = map_in_threads(
        lambda name: _compute_decision_loss(view.select_models([name])), shortlist, 4 * view.y_true.size
    )
    return shortlist[int(np.argmin(decision_losses))]


@memoize
def _compute_decision_loss(single_model_view: View) -> float:
    return compute_loss_after_decision(single_model_view, single_model_view.get_values(single_model_view.models[0]))

"""Pruning by the one-standard-error rule: the fewest models whose CV score is that close to the full blend's."""

from dataclasses import dataclass, replace

import numpy as np

from kblend.blenders.single_model import find_best_model
from kblend.model_selection.cross_validation import cross_validate
from kblend.model_selection.diagnostics import PruningPoint
from kblend.model_selection.protocol import Blender, FittedBlender
from kblend.model_selection.scoring import (
    compute_cv_score,
    compute_difference_standard_error,
    compute_loss_covariance,
    get_smooth_metric,
)
from kblend.model_selection.surrogates import replace_metric
from kblend.model_selection.view import View
from kblend.solvers.losses import SquaredLoss
from kblend.solvers.objective import Objective
from kblend.utils.arrays import sum_arrays
from kblend.utils.caching import memoize
from kblend.utils.console import track_progress

NEGATIVE_WEIGHT_DISCOUNT = 0.2
"""A factor on the gain of a model that helps only with a negative weight, which an average cannot use."""


@dataclass(frozen=True)
class PruningBlender:
    """Fits `base_blender` on a prefix of the models in forward-selection order."""

    base_blender: Blender
    selection_blender: Blender
    """The blender whose CV scores select the number of models: `base_blender`, or a faster one."""
    required_models: tuple[str, ...] = ()
    max_weights: tuple[tuple[str, float], ...] = ()
    """The upper bounds on the weights of pinned and capped models."""

    def rank_models(self, view: View) -> list[str]:
        return _rank_by_forward_selection(view, self.required_models)

    def compute_min_model_count(self, view: View) -> int:
        """Return the shortest prefix that includes `required_models` and allows weights that sum to 1."""
        max_weights = dict(self.max_weights)
        max_weight_sums = np.cumsum([max_weights.get(name, 1.0) for name in self.rank_models(view)])
        return max(len(self.required_models), int(np.searchsorted(max_weight_sums, 1 - 1e-9)) + 1)

    def fit(self, view: View) -> FittedBlender:
        is_final_fit, metric = view.parent is None, get_smooth_metric(view)
        view = view.ensure_inner_folds()
        cv_splits, total_count = view.get_cv_splits(), len(view.models)
        if not cv_splits:
            return view.fit(self.base_blender)
        if metric is not view.metric:
            # Weights that were tuned on labels would be compared on a loss that they do not minimize.
            cv_splits = replace_metric(view.root, metric).select_like(view).get_cv_splits()
        full = cross_validate(cv_splits, self.selection_blender, with_decision=False)
        full_score = compute_cv_score(full.view, full.predictions, metric)
        curve, selected_count = [], total_count
        model_counts = _list_model_counts(self.compute_min_model_count(view), total_count)
        for model_count in track_progress(model_counts, "Pruning"):
            top_models = _TopModelsBlender(self.selection_blender, model_count, self)
            predictions = cross_validate(cv_splits, top_models, with_decision=False).predictions
            score = compute_cv_score(full.view, predictions, metric)
            gain = metric.sign * (full_score - score)
            covariance = compute_loss_covariance(full.view, [predictions, full.predictions], metric)
            standard_error = compute_difference_standard_error(covariance)
            curve.append(PruningPoint(model_count, score, gain, standard_error, metric.name))
            if gain >= -standard_error - 1e-9 * abs(score):
                selected_count = min(selected_count, model_count)
                # Only the final fit's curve is displayed, so only that one continues past the selected count.
                if not is_final_fit or model_count >= 2 * selected_count + 2:
                    break
        curve.append(PruningPoint(total_count, full_score, 0.0, 0.0, metric.name))
        curve = [replace(point, chosen=point.model_count == selected_count) for point in curve]
        blender = view.fit(_TopModelsBlender(self.base_blender, selected_count, self))
        return replace(blender, diagnostics=replace(blender.diagnostics, pruning=curve))


@dataclass(frozen=True)
class _TopModelsBlender:
    """Fits `base_blender` on the top `model_count` models, ranked on the training rows alone."""

    base_blender: Blender
    model_count: int
    pruner: PruningBlender

    def fit(self, view: View) -> FittedBlender:
        model_count = max(self.model_count, self.pruner.compute_min_model_count(view))
        return view.select_models(self.pruner.rank_models(view)[:model_count]).fit(self.base_blender)


@memoize
def _rank_by_forward_selection(view: View, required_models: tuple[str, ...]) -> list[str]:
    """Return `required_models`, the best single model, then the others in least-squares forward-selection order."""
    space = view.get_space("raw") if view.task.is_classification else view.get_space()
    loss = SquaredLoss(is_log_scale=space.kind == "log1p")
    grams = sum_arrays(Objective(view, space, loss).fold_grams.values())
    # The variables are the models, a constant and the target. Eliminating the constant centers the others.
    model_count = len(view.models)
    constant = [model_count]
    grams = grams - grams[:, :, constant] * grams[:, constant, :] / grams[:, constant][:, :, constant]
    target_variances = grams[:, -1:, -1:]
    gram = (grams / np.where(target_variances > 0, target_variances, 1)).sum(axis=0)
    jitter = 1e-9 * np.diagonal(gram)[:model_count] + 1e-300

    forced_models = dict.fromkeys([*required_models, find_best_model(view)])
    forced_indices = [view.models.index(name) for name in forced_models if name in view.models]
    order: list[int] = []
    while len(order) < model_count:
        covariances, variances = gram[-1, :model_count], np.abs(np.diagonal(gram)[:model_count])
        signed_gains = covariances * np.abs(covariances) / (variances + jitter)
        gains = np.where(signed_gains > 0, signed_gains, -NEGATIVE_WEIGHT_DISCOUNT * signed_gains)
        gains[order] = -1
        selected = forced_indices.pop(0) if forced_indices else int(gains.argmax())
        order.append(selected)
        # The Schur complement regresses the selected model out of all other variables.
        gram = gram - np.outer(gram[selected], gram[selected]) / (abs(gram[selected, selected]) + jitter[selected])
    return [view.models[index] for index in order]


def _list_model_counts(start: int, stop: int) -> list[int]:
    """Return counts from `start` to below `stop`: every count up to 8, and then about 25% more each time."""
    counts = []
    count = start
    while count < stop:
        counts.append(count)
        count += max(1, count // 4)
    return counts

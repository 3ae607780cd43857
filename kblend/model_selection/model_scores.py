"""The one score of each model that `score`, a blend's weights and the report show."""

import numpy as np

from kblend.model_selection.decisions import fit_decision
from kblend.model_selection.scoring import score_models
from kblend.model_selection.view import View
from kblend.utils.arrays import Array
from kblend.utils.caching import memoize
from kblend.utils.threads import map_in_threads


def has_fitted_decisions(view: View) -> bool:
    """Return whether the models are scored with decisions that are fitted inside the folds of the root `view`.

    Hard labels need none. A custom metric is called as scikit-learn calls it, on the default decision.
    """
    metric = view.metric
    if metric.input_kind != "labels" or metric.is_custom or len(view.folds) < 2:
        return False
    return not view.context.predictions.has_only_integers()


def compute_model_scores(view: View, positions: Array | None = None) -> Array:
    """Return each model's score on the rows of the root `view`, or on those at `positions`."""
    if not has_fitted_decisions(view):
        return score_models(view if positions is None else view.select_rows(positions))
    rows = slice(None) if positions is None else positions
    target = view.target.take(rows)

    def score_model(name: str) -> float:
        return view.metric(target, _predict_class_codes(view, name)[:, rows].astype(np.intp))

    return np.array(map_in_threads(score_model, view.models, 4 * view.y_true.size * len(view.models)))


@memoize
def _predict_class_codes(view: View, name: str) -> Array:
    """Return the model's class codes, each from a decision that was fitted on the other folds."""
    fold_codes = []
    for fold in view.folds:
        train = view.select_folds(set(view.folds) - {fold})
        decision = fit_decision(train, train.get_values(name))
        fold_codes.append(decision.predict_codes(view.select_folds([fold]).get_values(name)))
    return np.concatenate(fold_codes, axis=1).astype(np.min_scalar_type(len(view.metric.levels)))

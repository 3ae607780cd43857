"""Per-fold fits, used both to compare blenders out of fold and, averaged, as a replacement for a single fit."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from kblend.blenders.mixture import build_mixture
from kblend.blenders.trees import BoostingBlender, ForestBlender
from kblend.model_selection.cross_validation import CvSplits
from kblend.model_selection.protocol import Blender, FittedBlender
from kblend.model_selection.view import INNER_FOLD_COUNT, View
from kblend.utils.arrays import Array
from kblend.utils.caching import memoize
from kblend.utils.threads import map_in_threads

MAX_NESTED_CV_CELLS = 10_000
"""Rows times outputs. Up to this size, selection among blenders can overfit, and inner folds are cheap."""


@dataclass(frozen=True)
class FoldAveragingBlender:
    """The mean of the fits of `base_blender` on each training split.

    It has lower variance than a single fit, and cross-validation computes these fits in any case. With time-ordered
    folds, or in an outer fold without nested cross-validation, it is a single fit.
    """

    base_blender: BoostingBlender | ForestBlender

    def fit(self, view: View) -> FittedBlender:
        cv_splits = get_selection_splits(view)
        is_time_ordered = view.context.splitter.times is not None
        if not cv_splits or is_time_ordered or not (view.parent is None or is_nested_cv(view)):
            return view.fit(self.base_blender)
        prefit_tree_blenders(cv_splits, [self])
        return build_mixture([(1.0, train.fit(self.base_blender)) for train, _ in cv_splits])

    def prefit_splits(self, cv_splits: CvSplits) -> None:
        """Fit the splits in parallel, if `fit` will use a single fit for each of them."""
        train = cv_splits[0][0]
        if not is_nested_cv(train) or train.context.splitter.times is not None:
            prefit_tree_blenders(cv_splits, [self])


def is_nested_cv(view: View) -> bool:
    """Return whether blenders are compared on inner folds: for small pools, few folds, or time-ordered folds."""
    root = view.root
    is_small = root.row_count * len(root.task.outputs) <= MAX_NESTED_CV_CELLS and len(root.folds) <= INNER_FOLD_COUNT
    return is_small or view.ensure_inner_folds() is not view or view.context.splitter.times is not None


def get_selection_splits(view: View) -> CvSplits:
    """Return the CV splits on which blenders are compared for `view`.

    Without nested cross-validation, these are the outer splits that validate on the folds of `view`. Their predictions
    are already cached, and on a large pool a selection among a few blenders can hardly overfit.
    """
    if is_nested_cv(view):
        return view.ensure_inner_folds().get_cv_splits()
    outer_splits = view.root.select_models(view.models).get_cv_splits(None)
    return [(train, validation) for train, validation in outer_splits if validation.folds[0] in view.folds]


def unwrap_fold_averaging(blender: Blender) -> Blender:
    return blender.base_blender if isinstance(blender, FoldAveragingBlender) else blender


def prefit_tree_blenders(cv_splits: CvSplits, blenders: Sequence[Blender]) -> None:
    """Cache the fits and validation predictions of the fold-averaged `blenders`, with one thread per fit."""
    tree_blenders = [blender.base_blender for blender in blenders if isinstance(blender, FoldAveragingBlender)]
    for linear_blender in {blender.linear_blender for blender in tree_blenders}:
        # With large blocks, each linear fit already uses all cores, so the fits run sequentially.
        value_count = 0 if cv_splits[0][0].has_large_blocks else math.inf
        linear_jobs = [(train, linear_blender) for train, _ in cv_splits]
        map_in_threads(lambda job: job[0].fit(job[1]), linear_jobs, value_count)
    tree_jobs = [
        (validation, tuple(train.folds), blender) for blender in tree_blenders for train, validation in cv_splits
    ]
    map_in_threads(lambda job: _predict_validation_rows(*job), tree_jobs)


@memoize
def _predict_validation_rows(validation: View, training_folds: tuple[int, ...], blender: Blender) -> Array:
    """Return the predictions for one split. They are cached because the fit of every outer fold uses them."""
    train = validation.root.select_folds(training_folds).select_models(validation.models)
    return validation.predict(train.fit(blender))


def predict_out_of_fold(cv_splits: CvSplits, blender: Blender) -> Array:
    """Return `(outputs, rows)` predictions for the validation rows of `cv_splits`, from a single fit per split."""
    blender = unwrap_fold_averaging(blender)
    predictions = [_predict_validation_rows(validation, tuple(train.folds), blender) for train, validation in cv_splits]
    return np.concatenate(predictions, axis=1)

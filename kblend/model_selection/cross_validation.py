"""Fit any blender with its decision, and compute its out-of-fold predictions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import numpy as np

from kblend.model_selection.decisions import Decision, fit_decision
from kblend.model_selection.protocol import Blender, FittedBlender
from kblend.model_selection.scoring import compute_cv_score
from kblend.model_selection.view import View
from kblend.utils.arrays import Array
from kblend.utils.caching import memoize
from kblend.utils.console import track_progress

type CvSplits = Sequence[tuple[View, View]]
"""Pairs of a training view and a validation view."""


@runtime_checkable
class SupportsPrefit(Protocol):
    """A blender that can fit several splits in parallel, and caches those fits."""

    def prefit_splits(self, cv_splits: CvSplits, /) -> None: ...


@dataclass(frozen=True)
class FitResult:
    blender: FittedBlender
    decision: Decision | None

    def apply_decision(self, y_pred: Array) -> Array:
        """Return the metric's input: class codes if there is a decision, else `y_pred`."""
        return self.decision.predict_codes(y_pred) if self.decision else y_pred


@dataclass(frozen=True)
class CrossValidationResult:
    view: View
    """The validation rows of all splits, in the order of the arrays."""
    predictions: Array
    """The `(outputs, rows)` out-of-fold predictions."""
    metric_input: Array
    """`predictions` after each split's decision; the same object if there is none."""
    blenders: list[FittedBlender]
    """One for each split."""

    @property
    def has_decision(self) -> bool:
        return self.metric_input is not self.predictions

    @property
    def score(self) -> float:
        return compute_cv_score(self.view, self.metric_input)


def fit_blender(view: View, blender: Blender, with_decision: bool = True) -> FitResult:
    """Fit `blender` and, if `with_decision` is set and the metric takes labels, a decision on its predictions."""
    fitted_blender = view.fit(blender)
    if not with_decision or view.metric.input_kind != "labels":
        return FitResult(fitted_blender, None)
    return FitResult(fitted_blender, _fit_blender_decision(view, blender))


@memoize
def _fit_blender_decision(view: View, blender: Blender) -> Decision:
    return fit_decision(view, view.predict(view.fit(blender)))


def get_validation_view(cv_splits: CvSplits) -> View:
    """Return the union of the validation views."""
    first_view = cv_splits[0][1]
    folds = (fold for _, validation in cv_splits for fold in validation.folds)
    return first_view.root.select_folds(folds).select_models(first_view.models)


def cross_validate(cv_splits: CvSplits, blender: Blender, with_decision: bool = True) -> CrossValidationResult:
    """Fit `blender` on each training view, and predict the corresponding validation view."""
    if isinstance(blender, SupportsPrefit):
        blender.prefit_splits(cv_splits)
    fits, fold_predictions = [], []
    for train, validation in track_progress(cv_splits, "Validating"):
        # A temporary copy of the view releases its concatenated arrays after the fit.
        fit = fit_blender(train.select_models(train.models), blender, with_decision)
        fits.append(fit)
        fold_predictions.append(validation.predict(fit.blender))
    predictions = metric_input = np.concatenate(fold_predictions, axis=1)
    if fits[0].decision is not None:
        metric_input = np.concatenate(
            [fit.apply_decision(y_pred) for fit, y_pred in zip(fits, fold_predictions)], axis=1
        )
    return CrossValidationResult(
        get_validation_view(cv_splits), predictions, metric_input, [fit.blender for fit in fits]
    )

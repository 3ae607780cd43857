"""The result of a blending command."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from kblend.data.dataset import Dataset
from kblend.data.findings import Finding
from kblend.data.table import Column
from kblend.model_selection.cross_validation import CrossValidationResult
from kblend.model_selection.model_scores import compute_model_scores
from kblend.model_selection.protocol import Blender, FittedBlender
from kblend.model_selection.view import FitContext
from kblend.pipeline.options import ApplyOptions, BlendOptions
from kblend.recipes.schema import BlendModel, LeaderboardNotes, Provenance
from kblend.utils.arrays import Array
from kblend.utils.console import Notes
from kblend.utils.errors import UsageError


@dataclass(frozen=True, eq=False, kw_only=True)
class BlendResult:
    """A fitted or applied blend, with its inputs, its cross-validation results and its submission."""

    pool: Dataset
    options: BlendOptions | ApplyOptions
    notes: Notes
    findings: Sequence[Finding] = ()

    model: BlendModel
    provenance: Provenance
    """After a fit it has no input statistics: they are slow to compute, so only a recipe gets them."""
    leaderboard: LeaderboardNotes = field(default_factory=LeaderboardNotes)
    """The notes that `apply` carries over from its recipe."""

    context: FitContext | None = None
    """None unless the blend was fitted on labels. The same holds for `blender` and `scored_blender`."""
    blender: Blender | None = None
    scored_blender: FittedBlender | None = None
    """The fitted blender that the scores describe: `model.fitted_blender` before `--mix` adds to it."""
    out_of_fold: CrossValidationResult | None = None
    single_out_of_fold: CrossValidationResult | None = None
    """The predictions of the best single model, which is selected inside the same folds."""
    leaderboard_scores: dict[str, float] | None = None
    """The models' scores from `--lb`."""

    test_predictions: Array | None = None
    """Shape `(outputs, rows)`, before any decision or inverse transform. None for lists."""
    submission_columns: list[Column] | None = None

    @cached_property
    def model_scores(self) -> dict[str, float]:
        """Each model's OOF score, or else its leaderboard score, best first."""
        if not self.context:
            return self.leaderboard_scores or {}
        view = self.context.view
        scores = compute_model_scores(view)
        order = np.argsort(view.metric.sign * scores, kind="stable")
        return {view.models[index]: float(scores[index]) for index in order}

    @cached_property
    def weights(self) -> dict[str, float] | None:
        """Every model's weight, 0 if it is unused; None if the blend has no per-model weights."""
        weights = self.model.fitted_blender.get_model_weights()
        return None if weights is None else dict.fromkeys(self.pool.models, 0.0) | weights

    def get_validation(self, purpose: str) -> tuple[FitContext, CrossValidationResult, CrossValidationResult]:
        """Return `context`, `out_of_fold` and `single_out_of_fold`, or raise an error that names `purpose`."""
        if not (self.context and self.out_of_fold and self.single_out_of_fold):
            raise UsageError(
                f"{purpose} needs cross-validation. Pass labels, and omit --folds 0.", "validation_required"
            )
        return self.context, self.out_of_fold, self.single_out_of_fold

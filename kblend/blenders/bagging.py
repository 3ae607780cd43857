"""Bagging: a blender averaged over random subsets of the models and rows."""

from dataclasses import dataclass, replace

import numpy as np

from kblend.blenders.mixture import build_mixture
from kblend.model_selection.diagnostics import FitDiagnostics
from kblend.model_selection.protocol import Blender, FittedBlender
from kblend.model_selection.view import View
from kblend.utils.console import track_progress

MODEL_FRACTION = ROW_FRACTION = 0.6
"""Small enough for the bags to differ, and large enough for most bags to contain a good model."""


@dataclass(frozen=True)
class BaggingBlender:
    """The mean of `bag_count` fits of `base_blender`, each on models and rows sampled without replacement."""

    base_blender: Blender
    bag_count: int

    def fit(self, view: View) -> FittedBlender:
        rng = np.random.default_rng(view.context.splitter.seed)
        model_count = int(np.ceil(MODEL_FRACTION * len(view.models)))
        fitted_blenders = []
        for _ in track_progress(range(self.bag_count), "Bagging"):
            models = rng.choice(view.models, model_count, replace=False).tolist()
            row_indices = np.flatnonzero(rng.permutation(view.row_count) < ROW_FRACTION * view.row_count)
            fitted_blenders.append(self.base_blender.fit(view.select_rows(row_indices, models=sorted(models))))
        return build_mixture([(1.0, replace(blender, diagnostics=FitDiagnostics())) for blender in fitted_blenders])

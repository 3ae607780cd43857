"""Stacking with any scikit-learn estimator as the meta-model."""

from dataclasses import dataclass
from typing import override

import numpy as np

from kblend.data.predictions import RowBlock
from kblend.data.task import Task
from kblend.model_selection.estimators import FittedEstimator, fit_estimator
from kblend.model_selection.protocol import FittedBlender
from kblend.model_selection.spaces import Space
from kblend.model_selection.view import View
from kblend.utils.arrays import Array, soft_clip
from kblend.utils.options import UserInput


@dataclass(frozen=True, eq=False)
class FittedMetaEstimator(FittedBlender):
    """It has no `kind`, because a user's estimator cannot be serialized."""

    estimator: FittedEstimator
    models: tuple[str, ...]
    space: Space
    task: Task

    @override
    def predict(self, rows: RowBlock) -> Array:
        predictions = self.estimator.predict(_build_meta_features(rows, self.models, self.space))
        if not self.task.is_classification:
            return self.space.inverse_transform(predictions)
        if not self.estimator.has_predict_proba:
            predictions = soft_clip(predictions)
        return self.task.normalize_outputs(predictions)

    @override
    def get_required_models(self) -> set[str]:
        return set(self.models)


def _build_meta_features(rows: RowBlock, models: tuple[str, ...], space: Space) -> Array:
    """Return the `(rows, models * outputs)` predictions in `space`."""
    return np.concatenate([space.transform_model(rows, name) for name in models]).T


@dataclass(frozen=True, eq=False)
class MetaEstimatorBlender:
    """Fits `estimator` on one column per model and output: logits for classification, otherwise the values."""

    estimator: UserInput

    def fit(self, view: View) -> FittedBlender:
        space = view.get_space()
        features = np.concatenate([_build_meta_features(block, view.models, space) for block in view.blocks])
        y_true = np.log1p(view.y_true) if space.kind == "log1p" else view.y_true
        seed = view.context.splitter.seed
        estimator = fit_estimator(self.estimator, features, y_true, view.task, view.sample_weight, seed)
        return FittedMetaEstimator(estimator, view.models, space, view.task)

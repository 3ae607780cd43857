"""Min-max scaling of a blend's predictions to [0, 1] (`--stretch`)."""

from dataclasses import dataclass, field, replace
from typing import override

import numpy as np

from kblend.data.predictions import Predictions, RowBlock, compute_bounds, split_into_blocks
from kblend.model_selection.protocol import Blender, FittedBlender
from kblend.model_selection.rank_maps import scale_min_max
from kblend.model_selection.view import View
from kblend.utils.arrays import Array
from kblend.utils.codec import json_key


@dataclass(frozen=True, eq=False)
class FittedMinMaxScaler(FittedBlender):
    """Scales a full split by its own bounds, and any other rows by the stored `bounds`."""

    kind = "stretched"
    base_blender: FittedBlender = field(metadata=json_key("rule"))
    bounds: list[list[float]] | None = field(default=None, metadata=json_key("ends"))
    """The `(2, outputs)` minimum and maximum of the predictions of `base_blender` on the reference split."""

    def _compute_split_bounds(self, predictions: Predictions) -> Array:
        self.base_blender.prepare_split(predictions)
        blocks = [self.base_blender.predict(rows) for rows in split_into_blocks(predictions, {})]
        return compute_bounds(np.concatenate(blocks, axis=1))

    def _get_split_bounds(self, predictions: Predictions) -> Array:
        return predictions.get_or_compute(self, self._compute_split_bounds)

    @override
    def prepare_split(self, predictions: Predictions) -> None:
        if predictions.is_full_split:
            self._get_split_bounds(predictions)

    @override
    def with_reference_quantiles(self, predictions: Predictions) -> FittedBlender:
        base_blender = self.base_blender.with_reference_quantiles(predictions)
        return FittedMinMaxScaler(base_blender, self._get_split_bounds(predictions).tolist())

    @override
    def requires_reference_quantiles(self) -> bool:
        return self.bounds is None or self.base_blender.requires_reference_quantiles()

    @override
    def predict(self, rows: RowBlock) -> Array:
        uses_split_bounds = rows.predictions.is_full_split or self.bounds is None
        bounds = self._get_split_bounds(rows.predictions) if uses_split_bounds else np.array(self.bounds)
        return scale_min_max(self.base_blender.predict(rows), bounds, uses_split_bounds)

    @override
    def get_components(self) -> list[tuple[float, FittedBlender]]:
        return [(1.0, self.base_blender)]

    @override
    def drop_model(self, model: str) -> FittedBlender | None:
        base_blender = self.base_blender.drop_model(model)
        return None if base_blender is None else replace(self, base_blender=base_blender)


@dataclass(frozen=True)
class MinMaxScalingBlender:
    base_blender: Blender

    def fit(self, view: View) -> FittedBlender:
        return FittedMinMaxScaler(view.fit(self.base_blender))

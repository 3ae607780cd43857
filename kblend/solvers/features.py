"""The solvers' input: a view's transformed predictions, as one float32 `(models, outputs, rows)` array per block."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kblend.model_selection.spaces import Space
from kblend.model_selection.view import Block, FitContext, View
from kblend.utils.arrays import Array
from kblend.utils.caching import memoize

OUTLIER_FACTOR = 1e6
"""Values above this multiple of the largest median are clipped while solving, so that float32 does not overflow."""
MIN_CLIP_BOUND, MAX_CLIP_BOUND = 1e15, 1e30
OFFSET_SAMPLE_MODELS, OFFSET_SAMPLE_ROWS = 9, 200
"""The offsets need only be of the same magnitude as the values, so a small sample is enough."""


@dataclass(frozen=True)
class FeatureSpecification:
    """Everything that a block's features depend on, and therefore their cache key."""

    models: tuple[str, ...]
    space: Space
    offsets: tuple[float, ...]
    """Subtracted from each output: values near a million would lose their differences in float32."""
    clipped_models: frozenset[str] = frozenset()
    clip_bound: float = math.inf

    @cached_property
    def offset_column(self) -> Array:
        """`offsets` with shape `(outputs, 1)`."""
        return np.array(self.offsets)[:, None]

    def write_features(self, block: Block, out: Array) -> Array:
        """Write each model's `(outputs, rows)` features into the leading entries of `out`, and return `out`."""
        for model_features, name in zip(out, self.models):
            values = self.space.transform_model(block, name)
            if name in self.clipped_models:
                values = np.clip(values, -self.clip_bound, self.clip_bound)
            if any(self.offsets):
                np.subtract(values, self.offset_column, out=model_features)
            else:
                model_features[:] = values
        return out


@memoize
def _build_specification(context: FitContext, models: tuple[str, ...], space: Space) -> FeatureSpecification:
    """Choose the offsets (median predictions) and the models to clip. Probabilities need neither."""
    predictions = context.predictions
    offsets = np.zeros(predictions.output_count)
    if context.metric.task.is_classification:
        return FeatureSpecification(models, space, tuple(offsets))
    if space.kind != "rank":
        samples = [predictions.get_sample(name)[:, :OFFSET_SAMPLE_ROWS] for name in models[:OFFSET_SAMPLE_MODELS]]
        offsets = np.median([np.median(sample, axis=1) for sample in samples], axis=0)
        if space.kind == "log1p":
            offsets = np.log1p(np.maximum(offsets, 0))
    clip_bound = float(np.clip(OUTLIER_FACTOR * np.abs(offsets).max(), MIN_CLIP_BOUND, MAX_CLIP_BOUND))
    clipped_models = frozenset(name for name in models if abs(predictions.get_bounds(name)).max() > clip_bound)
    return FeatureSpecification(models, space, tuple(offsets), clipped_models, clip_bound)


class BlockFeatures:
    """The features of a view's models in `space`.

    A block caches the features of all the root view's models, so every fold and subset of models shares them.
    """

    def __init__(self, view: View, space: Space) -> None:
        root_models = view.root.models
        self.view = view
        self.space = space
        self.specification = _build_specification(view.context, root_models, space)
        self.offsets = self.specification.offset_column
        self.model_indices = None if view.models == root_models else [root_models.index(name) for name in view.models]
        """The index of each of the view's models among the root view's; None if they are the same models."""

    def __call__(self, block: Block) -> Array:
        """Return the block's float32 `(models, outputs, rows)` features, with `offsets` subtracted."""
        specification = self.specification
        features = block.features.get(specification)
        if features is None:
            shape = (len(specification.models), *block.y_true.shape)
            features = specification.write_features(block, np.empty(shape, np.float32))
            if block.cache_capacity:
                entries = [*block.features.items(), (specification, features)]
                block.features = dict(entries[-block.cache_capacity :])
        return features if self.model_indices is None else features[self.model_indices]

    def transform_model(self, model_index: int) -> Array:
        """Return one model's `(outputs, rows)` values in the space, over all blocks and without the offsets."""
        name = self.view.models[model_index]
        return np.concatenate([self.space.transform_model(block, name) for block in self.view.blocks], axis=1)

"""The shared part of the non-linear stacks, which learn an additive correction to the margins of a linear stack.

One learner serves all outputs: each cell, that is each output of each row, is one training sample.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import override

import numpy as np

from kblend.blenders.linear import FittedLinear
from kblend.blenders.linear_stacking import LinearStackingBlender
from kblend.data.features import Feature
from kblend.data.predictions import RowBlock
from kblend.model_selection.protocol import FittedBlender
from kblend.model_selection.surrogates import build_surrogate_view, center_within_groups
from kblend.model_selection.view import View
from kblend.solvers.losses import LossDerivatives, SmoothAbsoluteLoss, SquaredLoss
from kblend.utils.arrays import Array
from kblend.utils.codec import json_key

MAX_INPUT_MODELS = 24
MIN_SAMPLE_ROWS = 2000
MAX_SCALED_DEVIATION = 1e6
SUMMARY_FEATURE_COUNT = 3
VALIDATION_FRACTION = 0.12
"""Of the rows, for early stopping."""


@dataclass(frozen=True, eq=False)
class FittedResidual(FittedBlender):
    """Base class of a linear blend plus a learned correction."""

    linear_blender: FittedLinear = field(metadata=json_key("start"))
    input_models: list[str | None] = field(metadata=json_key("inputs"))
    """The models whose deviations from the linear blend are features. None stands for a dropped model."""
    error_scales: list[float] = field(metadata=json_key("scales"))
    """The unit of the features and the correction for each output: the mean absolute error, or 1 for classification."""
    raw_features: list[Feature] | None = field(default=None, kw_only=True, metadata=json_key("columns"))
    """The columns of the training table that are features too."""

    @property
    def raw_feature_offset(self) -> int:
        """The index of the first raw feature in the result of `build_features`."""
        return len(self.input_models) + SUMMARY_FEATURE_COUNT

    def predict_correction(self, features: Array) -> Array:
        """Return one correction per row of `features`, in units of `error_scales`."""
        raise NotImplementedError

    def build_features(self, rows: RowBlock) -> tuple[Array, Array]:
        """Return the linear blend's `(outputs, rows)` margins, and the float32 `(outputs * rows, features)` matrix.

        The features are each input model's deviation from the blend; three summary features (the standard deviation of
        those deviations, the blend itself, and the output's index); and `raw_features`.
        """
        rows = rows.with_conversion_cache()
        linear, model_count = self.linear_blender, len(self.input_models)
        margins, scales = linear.compute_margins(rows), np.array(self.error_scales)[:, None]
        features = np.zeros((self.raw_feature_offset + len(self.raw_features or ()), *margins.shape), np.float32)
        available_indices = [index for index, name in enumerate(self.input_models) if name is not None]
        if available_indices:
            values = linear.space.transform_models(rows, tuple(filter(None, self.input_models)))
            features[available_indices] = np.clip(
                (values - margins) / scales, -MAX_SCALED_DEVIATION, MAX_SCALED_DEVIATION
            )
        deviations = features[:model_count]
        # `accumulate`, unlike `sum`, adds in the same order for any number of rows.
        mean_deviation = np.add.accumulate(deviations)[-1] / model_count
        features[model_count] = np.sqrt(np.add.accumulate((deviations - mean_deviation) ** 2)[-1] / model_count)
        if linear.space.exclusive:
            features[model_count + 1] = np.log(linear.convert_margins(margins) + 1e-12)
        else:
            features[model_count + 1] = margins / scales
        features[model_count + 2] = np.arange(len(margins))[:, None]
        for index, feature in enumerate(self.raw_features or (), self.raw_feature_offset):
            features[index] = feature.encode_rows(rows)
        return margins, features.reshape(len(features), -1).T

    @override
    def predict(self, rows: RowBlock) -> Array:
        margins, features = self.build_features(rows)
        correction = self.predict_correction(features).reshape(margins.shape) * np.array(self.error_scales)[:, None]
        return self.linear_blender.convert_margins(margins + correction)

    @override
    def get_components(self) -> list[tuple[float, FittedBlender]]:
        return [(1.0, self.linear_blender)]

    @override
    def get_required_models(self) -> set[str]:
        return self.linear_blender.get_required_models() | {name for name in self.input_models if name is not None}

    @override
    def get_extra_columns(self) -> dict[str, bool]:
        return {feature.name: feature.labels is None for feature in self.raw_features or ()}

    @override
    def drop_model(self, model: str) -> FittedBlender | None:
        linear_blender = self.linear_blender.drop_model(model)
        if linear_blender is None:
            return None
        input_models = [None if name == model else name for name in self.input_models]
        return replace(self, linear_blender=linear_blender, input_models=input_models)


class ResidualDataset:
    """The training set of a correction: features, targets and the margins of `linear_blender` fitted on `view`.

    The rows are subsampled to about `max_cells` cells, and the note that reports this names `learner_name`.
    """

    def __init__(
        self,
        view: View,
        linear_blender: LinearStackingBlender,
        learner_name: str,
        max_cells: int,
        raw_features: Sequence[Feature] = (),
    ) -> None:
        linear = view.fit(linear_blender)
        assert isinstance(linear, FittedLinear)
        space, self.loss = linear_blender.get_space_and_loss(view)
        weights, output_count = linear.get_model_weights(), len(view.task.outputs)
        largest_first = sorted(weights, key=lambda name: -abs(weights[name]))
        input_models = sorted(largest_first[:MAX_INPUT_MODELS]) or list(view.models[:1])
        linear = replace(linear, space=space.select_models(sorted({*input_models, *weights})))

        self.view = view = view.sample_rows(max(max_cells // output_count, MIN_SAMPLE_ROWS), learner_name)
        surrogate_view = build_surrogate_view(view, space)
        self.y_true = surrogate_view.y_true
        self.is_regression = not surrogate_view.task.is_classification
        sample_weight = surrogate_view.sample_weight
        self.sample_weight = np.ones(view.row_count) if sample_weight is None else sample_weight / sample_weight.mean()
        self.error_scales = np.ones((output_count, 1))
        if self.is_regression:
            margins = np.concatenate(view.map_blocks(linear.compute_margins), axis=1)
            if view.metric.requires_centering:
                # The target takes each group's mean from the blend, which leaves only the order in a group to learn.
                self.y_true = self.y_true + margins - center_within_groups(view, margins)
                self.loss = SquaredLoss()
            y_true = self.loss.transform_target(self.y_true) if isinstance(self.loss, SquaredLoss) else self.y_true
            self.error_scales = np.abs(margins - y_true).mean(axis=1, keepdims=True) + 1e-12

        self.template = FittedResidual(
            linear, list(input_models), self.error_scales[:, 0].tolist(), raw_features=list(raw_features) or None
        )
        """The fields that the fitted blender has in addition to the learner's."""
        block_margins, block_features = zip(*view.map_blocks(self.template.build_features))
        self.margins = np.concatenate(block_margins, axis=1)
        self.features = np.concatenate(
            [features.reshape(output_count, -1, features.shape[1]) for features in block_features], axis=1
        )
        """Shape `(outputs, rows, features)`."""

    def get_batch(self, row_indices: Array | slice) -> "ResidualBatch":
        return ResidualBatch(
            self,
            self.margins[:, row_indices],
            self.y_true[:, row_indices],
            self.sample_weight[row_indices],
            self.features[:, row_indices].reshape(-1, self.features.shape[2]),
        )

    def split_for_early_stopping(self) -> tuple[Array, Array]:
        """Return training and validation row indices. They are the same if the rows cannot be split."""
        is_validation = self.view.context.splitter.assign_holdout(self.view.row_indices, VALIDATION_FRACTION) > 0
        train_indices = np.flatnonzero(~is_validation)
        return train_indices, np.flatnonzero(is_validation) if is_validation.any() else train_indices


@dataclass(frozen=True, eq=False)
class ResidualBatch:
    """Some rows of `dataset`. `margins` and `y_true` have shape `(outputs, rows)`; `features`, `(cells, features)`."""

    dataset: ResidualDataset
    margins: Array
    y_true: Array
    sample_weight: Array
    features: Array

    @property
    def cell_count(self) -> int:
        return len(self.features)

    def compute_derivatives(self, correction: Array) -> LossDerivatives:
        """Return each cell's weighted loss and its derivatives in `correction`, normalized to be of order 1."""
        loss_function, scales = self.dataset.loss, self.dataset.error_scales
        margins = self.margins + correction.reshape(len(scales), -1) * scales
        loss, gradient, hessian = loss_function.compute_derivatives(self.y_true, margins)
        if loss_function.has_coupled_outputs:
            hessian = hessian * (1 - hessian)  # The diagonal of the softmax Hessian.
        elif self.dataset.is_regression:
            loss = loss / scales
            gradient = gradient / (hessian.mean(axis=1, keepdims=True) * scales)
            if isinstance(loss_function, SmoothAbsoluteLoss):
                # Its Hessian is concentrated near zero error, so per-row values are too noisy for a leaf's step.
                hessian = np.ones_like(gradient)
            else:
                loss = loss / scales  # A squared loss has squared units.
        return LossDerivatives(*((term * self.sample_weight).ravel() for term in (loss, gradient, hessian)))

    def compute_total_loss(self, correction: Array) -> float:
        return self.compute_derivatives(correction).loss.sum()

"""LightGBM trees fitted to the residuals of a linear stack: gradient boosting, or extremely randomized trees."""

import hashlib
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, cast, override

import numpy as np

from kblend.blenders.linear_stacking import LinearStackingBlender
from kblend.blenders.residual import FittedResidual, ResidualBatch, ResidualDataset
from kblend.data.features import Feature
from kblend.data.predictions import Predictions
from kblend.model_selection.protocol import FittedBlender
from kblend.model_selection.view import View
from kblend.utils.arrays import Array
from kblend.utils.codec import json_key
from kblend.utils.errors import DataError
from kblend.utils.libraries import import_lightgbm

if TYPE_CHECKING:
    from lightgbm import Booster

MAX_BOOSTING_CELLS, MAX_FOREST_CELLS = 400_000, 50_000
"""Rows times outputs. Larger inputs are subsampled."""
BASE_CAPACITY_CELLS = 9000
MAX_CAPACITY_FACTOR = 4.0
"""Above `BASE_CAPACITY_CELLS`, the learning rate and leaf count grow with the square root of the size, up to this."""
MAX_BOOSTING_ROUNDS = 600
FOREST_TREE_COUNT = 30
STRONG_SIGNAL_ROUNDS = 150
"""If the validation loss still falls after this many rounds, regularization is reduced."""
ROUNDS_PER_EVALUATION = 10
EARLY_STOPPING_RATIO = 1.3
EARLY_STOPPING_ROUNDS = 2 * ROUNDS_PER_EVALUATION
"""Boosting stops at `EARLY_STOPPING_RATIO * best_round + EARLY_STOPPING_ROUNDS`."""


@dataclass(frozen=True, eq=False)
class FittedTrees(FittedResidual):
    """A linear blend plus the output of a LightGBM model."""

    kind = "trees"
    checksum: str = field(metadata=json_key("checksum"))
    """The SHA-256 digest of `model_text`."""
    model_text: str = field(metadata=json_key("model"))
    """The trees, in LightGBM's text format."""

    def __post_init__(self) -> None:
        # LightGBM can crash the process when it parses corrupted text.
        if self.checksum != _compute_checksum(self.model_text):
            raise DataError("The trees in `model` do not match `checksum`", kind="recipe")

    @cached_property
    def booster(self) -> "Booster":
        return cast("Booster", import_lightgbm().Booster(model_str=self.model_text))

    @override
    def predict_correction(self, features: Array) -> Array:
        return np.asarray(self.booster.predict(np.ascontiguousarray(features), raw_score=True, num_threads=1))

    @override
    def prepare_split(self, predictions: Predictions) -> None:
        self.booster  # noqa: B018 (parse the model once, before threads share it)


def _compute_checksum(model_text: str) -> str:
    return hashlib.sha256(model_text.encode()).hexdigest()


def _create_booster(dataset: ResidualDataset, train: ResidualBatch, **overrides: object) -> "Booster | None":
    """Return a booster without trees for `train`, with LightGBM parameter `overrides`; None if no feature varies."""
    lightgbm = import_lightgbm()
    raw_features = enumerate(dataset.template.raw_features or (), dataset.template.raw_feature_offset)
    categorical_indices = [index for index, feature in raw_features if feature.labels]
    parameters = {
        "objective": "none",
        "max_bin": 63,
        "seed": dataset.view.context.splitter.seed,
        "deterministic": True,
        "force_col_wise": True,
        # OpenMP threads busy-wait, which is slow when anything else runs on the machine.
        "num_threads": 1,
        "verbose": -1,
        "bin_construct_sample_cnt": 20_000,
        "cat_smooth": 50,
        **overrides,
    }
    binned = lightgbm.Dataset(
        train.features, np.zeros(train.cell_count), params=parameters, categorical_feature=categorical_indices or "auto"
    ).construct()
    if not any(binned.feature_num_bin(index) for index in range(train.features.shape[1])):
        return None
    return cast("Booster", lightgbm.Booster(parameters, binned))


def _build_fitted_trees(dataset: ResidualDataset, booster: "Booster", tree_count: int) -> FittedBlender:
    """Return the linear blend plus the first `tree_count` trees; the linear blend alone if that is 0."""
    template = dataset.template
    if not tree_count:
        return template.linear_blender
    model_text = booster.model_to_string(tree_count).partition("end of trees")[0] + "end of trees\n"
    return FittedTrees(
        template.linear_blender,
        template.input_models,
        template.error_scales,
        _compute_checksum(model_text),
        model_text,
        raw_features=template.raw_features,
    )


@dataclass(frozen=True)
class BoostingBlender:
    """Gradient boosting from the margins of `linear_blender`, with early stopping on a validation split."""

    linear_blender: LinearStackingBlender
    raw_features: tuple[Feature, ...] = ()
    ignore_rare_categories: bool = False
    """Whether to split on frequent categories only. Rare ones are signal in some tables and noise in others."""

    def fit(self, view: View) -> FittedBlender:
        dataset = ResidualDataset(view, self.linear_blender, "Boosting", MAX_BOOSTING_CELLS, self.raw_features)
        train, validation = map(dataset.get_batch, dataset.split_for_early_stopping())
        # More rows support larger trees and a higher learning rate, and need no randomized splits as regularization.
        capacity_factor = float(np.clip(np.sqrt(train.cell_count / BASE_CAPACITY_CELLS), 1, MAX_CAPACITY_FACTOR))
        initial_hessian = train.compute_derivatives(np.zeros(train.cell_count)).hessian
        booster = _create_booster(
            dataset,
            train,
            learning_rate=0.05 * capacity_factor,
            num_leaves=int(16 * capacity_factor),
            min_data_in_leaf=30,
            lambda_l2=100 * float(initial_hessian.mean()),
            feature_fraction=0.6,
            extra_trees=capacity_factor < MAX_CAPACITY_FACTOR / 2,
            **({"cat_smooth": 300, "max_cat_threshold": 16} if self.ignore_rare_categories else {}),
        )
        if booster is None:
            return dataset.template.linear_blender
        return _build_fitted_trees(dataset, booster, _train_with_early_stopping(booster, train, validation))


def _train_with_early_stopping(booster: "Booster", train: ResidualBatch, validation: ResidualBatch) -> int:
    """Add trees to `booster`, and return the number of rounds with the lowest loss on `validation`."""
    validation_features = np.ascontiguousarray(validation.features)
    correction = np.zeros(validation.cell_count)
    best_loss = validation.compute_total_loss(correction)
    round_count = best_round = 0
    while round_count < min(MAX_BOOSTING_ROUNDS, EARLY_STOPPING_RATIO * best_round + EARLY_STOPPING_ROUNDS):
        if round_count == STRONG_SIGNAL_ROUNDS and best_round > round_count - EARLY_STOPPING_ROUNDS:
            booster.reset_parameter({"extra_trees": False, "learning_rate": max(booster.params["learning_rate"], 0.1)})
        for _ in range(ROUNDS_PER_EVALUATION):
            booster.update(fobj=lambda training_correction, _: train.compute_derivatives(training_correction)[1:])
        if booster.current_iteration() == round_count:  # No leaf can be split.
            break
        correction += booster.predict(validation_features, start_iteration=round_count, raw_score=True, num_threads=1)
        round_count = booster.current_iteration()
        loss = validation.compute_total_loss(correction)
        if loss < best_loss:
            best_loss, best_round = loss, round_count
    return best_round


@dataclass(frozen=True)
class ForestBlender:
    """Extremely randomized trees, each of which takes one Newton step from the margins of `linear_blender`."""

    linear_blender: LinearStackingBlender
    raw_features: tuple[Feature, ...] = ()

    def fit(self, view: View) -> FittedBlender:
        dataset = ResidualDataset(view, self.linear_blender, "The forest", MAX_FOREST_CELLS, self.raw_features)
        train = dataset.get_batch(slice(None))
        derivatives = train.compute_derivatives(np.zeros(train.cell_count))
        gradient, hessian = derivatives.gradient.astype(np.float32), derivatives.hessian.astype(np.float32)
        # Every tree fits the same gradient, so at this learning rate the sum of the trees is their mean.
        booster = _create_booster(
            dataset,
            train,
            learning_rate=1 / FOREST_TREE_COUNT,
            num_leaves=128,
            min_data_in_leaf=5,
            lambda_l2=3 * float(hessian.mean()),
            feature_fraction=0.5,
            extra_trees=True,
            max_bin=31,
            min_data_per_group=20,
        )
        if booster is None:
            return dataset.template.linear_blender
        for _ in range(FOREST_TREE_COUNT):
            booster.update(fobj=lambda *_: (gradient, hessian))
        return _build_fitted_trees(dataset, booster, FOREST_TREE_COUNT)

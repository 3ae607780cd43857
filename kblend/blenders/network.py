"""A neural network with one hidden layer, fitted to the residuals of a linear stack.

scikit-learn's MLP is not used because it accepts neither initial margins nor a custom loss.
"""

from dataclasses import dataclass, field
from typing import override

import numpy as np

from kblend.blenders.linear_stacking import LinearStackingBlender
from kblend.blenders.residual import FittedResidual, ResidualBatch, ResidualDataset
from kblend.model_selection.protocol import FittedBlender
from kblend.model_selection.view import View
from kblend.utils.arrays import Array
from kblend.utils.codec import json_key

HIDDEN_UNIT_COUNT = 32
BATCH_SIZE = 256
MIN_BATCHES_PER_EPOCH, MAX_BATCHES_PER_EPOCH = 10, 100
MAX_EPOCHS = 60
EARLY_STOPPING_EPOCHS = 6
LEARNING_RATE = 0.002
WEIGHT_DECAY = 0.05
FIRST_MOMENT_RATE, SECOND_MOMENT_RATE = 0.1, 0.001
"""Adam's `1 - beta1` and `1 - beta2`."""
MAX_INPUT_Z_SCORE = 5.0
MAX_NETWORK_CELLS = 100_000
"""Rows times outputs. Larger inputs are subsampled."""


@dataclass(frozen=True, eq=False)
class FittedNetwork(FittedResidual):
    """A linear blend plus the output of a ReLU network on standardized features."""

    kind = "network"
    feature_means: list[float] = field(metadata=json_key("means"))
    feature_stds: list[float] = field(metadata=json_key("spreads"))
    hidden_weights: list[list[float]] = field(metadata=json_key("hidden"))
    """Shape `(features + 1, hidden units)`. The last row contains the biases."""
    output_weights: list[float] = field(metadata=json_key("output"))

    @override
    def predict_correction(self, features: Array) -> Array:
        inputs = _build_inputs(features, np.array(self.feature_means), np.array(self.feature_stds))
        # einsum, unlike a BLAS product, rounds equal rows equally.
        activations = np.maximum(np.einsum("rf,fh->rh", inputs, np.array(self.hidden_weights)), 0)
        return np.einsum("rh,h->r", activations, np.array(self.output_weights))


def _build_inputs(features: Array, means: Array, stds: Array) -> Array:
    """Return clipped z-scores, with a constant 1 appended along the last axis for the biases."""
    z_scores = np.clip((features - means) / stds, -MAX_INPUT_Z_SCORE, MAX_INPUT_Z_SCORE)
    return np.concatenate([z_scores, np.ones((*z_scores.shape[:-1], 1))], axis=-1)


@dataclass(frozen=True)
class NetworkBlender:
    """Trains a network from the margins of `linear_blender`, with early stopping on a validation split."""

    linear_blender: LinearStackingBlender

    def fit(self, view: View) -> FittedBlender:
        dataset = ResidualDataset(view, self.linear_blender, "The network", MAX_NETWORK_CELLS)
        features = dataset.get_batch(slice(None)).features.astype(float)
        means, stds = features.mean(axis=0), features.std(axis=0) + 1e-9
        dataset.features = _build_inputs(dataset.features, means, stds).astype(np.float32)
        hidden_weights, output_weights = _train_network(dataset, np.random.default_rng(view.context.splitter.seed))
        template = dataset.template
        return FittedNetwork(
            template.linear_blender,
            template.input_models,
            template.error_scales,
            means.tolist(),
            stds.tolist(),
            hidden_weights.tolist(),
            output_weights.tolist(),
        )


def _compute_gradients(batch: ResidualBatch, hidden_weights: Array, output_weights: Array) -> tuple[Array, Array]:
    """Return the gradients of the batch's mean loss in `hidden_weights` and `output_weights`, by backpropagation."""
    activations = np.maximum(batch.features @ hidden_weights, 0)
    derivatives = batch.compute_derivatives(activations @ output_weights)
    correction_gradient = derivatives.gradient.astype(np.float32) / batch.cell_count
    hidden_gradient = batch.features.T @ (np.outer(correction_gradient, output_weights) * (activations > 0))
    return hidden_gradient, correction_gradient @ activations


def _train_network(dataset: ResidualDataset, rng: np.random.Generator) -> list[Array]:
    """Train with AdamW, and return the hidden and output weights of the epoch with the lowest validation loss."""
    train_indices, validation_indices = dataset.split_for_early_stopping()
    validation, input_count = dataset.get_batch(validation_indices), dataset.features.shape[2]
    batch_count = int(np.clip(len(train_indices) // BATCH_SIZE, MIN_BATCHES_PER_EPOCH, MAX_BATCHES_PER_EPOCH))
    hidden_weights = (rng.normal(size=(input_count, HIDDEN_UNIT_COUNT)) / np.sqrt(input_count)).astype(np.float32)
    # Zero output weights make the initial network equal to the linear stack.
    output_weights = np.zeros(HIDDEN_UNIT_COUNT, np.float32)
    layers = [hidden_weights, output_weights]
    first_moments = [np.zeros_like(layer) for layer in layers]
    second_moments = [np.zeros_like(layer) for layer in layers]
    best_loss, best_layers, epochs_without_gain, step = np.inf, layers, 0, 0
    for _ in range(MAX_EPOCHS):
        loss = validation.compute_total_loss(np.maximum(validation.features @ hidden_weights, 0) @ output_weights)
        epochs_without_gain += 1
        if loss < best_loss:
            best_loss, best_layers, epochs_without_gain = loss, [layer.copy() for layer in layers], 0
        if epochs_without_gain >= EARLY_STOPPING_EPOCHS:
            break
        for batch_indices in rng.choice(train_indices, (batch_count, BATCH_SIZE)):
            step += 1
            gradients = _compute_gradients(dataset.get_batch(batch_indices), hidden_weights, output_weights)
            for layer, first_moment, second_moment, gradient in zip(layers, first_moments, second_moments, gradients):
                first_moment += FIRST_MOMENT_RATE * (gradient - first_moment)
                second_moment += SECOND_MOMENT_RATE * (gradient * gradient - second_moment)
                unbiased_first = first_moment / (1 - (1 - FIRST_MOMENT_RATE) ** step)
                unbiased_second = second_moment / (1 - (1 - SECOND_MOMENT_RATE) ** step)
                layer -= LEARNING_RATE * (unbiased_first / (np.sqrt(unbiased_second) + 1e-8) + WEIGHT_DECAY * layer)
    return best_layers

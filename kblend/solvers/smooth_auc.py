"""A differentiable surrogate of the AUC, computed from one histogram of the margins for each class."""

from typing import NamedTuple, override

import numpy as np

from kblend.model_selection.spaces import Space
from kblend.model_selection.view import Block, View
from kblend.solvers.losses import Loss
from kblend.solvers.objective import Objective, Quadratic
from kblend.utils.arrays import Array, sum_arrays

BIN_COUNT = 2048
MAX_Z_SCORE = 8.0
"""The histograms cover this many standard deviations on either side of the mean."""
BIN_WIDTH = 2 * MAX_Z_SCORE / BIN_COUNT
BIN_CENTERS = np.arange(BIN_COUNT) * BIN_WIDTH - MAX_Z_SCORE
FFT_LENGTH = 4 * BIN_COUNT
MIN_BANDWIDTH, MAX_BANDWIDTH = 0.02, 0.2
"""Of the sigmoid, in standard deviations. The bandwidth shrinks with the fourth root of the minority class size."""
LOGIT_EPSILON = 1e-7


class _BinnedBlock(NamedTuple):
    """A block's standardized margins. All arrays have, or broadcast to, the shape `(outputs, rows)`."""

    z_scores: Array
    z_score_gradient: Array
    """The derivative of `z_scores` with respect to the margins."""
    bin_indices: Array
    """The lower of each value's two bins, as an index into the flattened `(outputs, bins)` histogram."""


class SmoothAucObjective(Objective):
    """The row count times the fraction of misordered positive-negative pairs, with a sigmoid as the step function.

    If `is_bounded` and the space is raw, the margins are probabilities and are binned by their logit, because rare
    positives concentrate them near 0.
    """

    def __init__(self, view: View, space: Space, is_bounded: bool) -> None:
        super().__init__(view, space, Loss())
        self.uses_logits = is_bounded and space.kind == "raw"
        positive_counts = view.y_true.sum(axis=1)
        minority_count = float(np.minimum(positive_counts, view.row_count - positive_counts).min())
        bandwidth = float(np.clip(0.5 * max(minority_count, 1) ** -0.25, MIN_BANDWIDTH, MAX_BANDWIDTH))
        scaled_differences = np.arange(1 - BIN_COUNT, BIN_COUNT) * BIN_WIDTH / bandwidth
        pair_loss = (1 - np.tanh(scaled_differences / 2)) / 2
        pair_gradient = -pair_loss * (1 - pair_loss) / bandwidth
        self.kernel_spectra = np.fft.rfft([pair_loss, pair_gradient], FFT_LENGTH)

    def _convolve_histogram(self, histogram: Array) -> Array:
        """Return `(outputs, 2, bins)`: the smoothed weight of `histogram` above each bin, and its derivative."""
        spectra = np.fft.rfft(histogram, FFT_LENGTH)[:, None] * self.kernel_spectra
        return np.fft.irfft(spectra)[..., BIN_COUNT - 1 : 2 * BIN_COUNT - 1]

    def _bin_margins(self, margins: dict[Block, Array]) -> tuple[dict[Block, _BinnedBlock], Array]:
        """Return the standardized blocks, and the `(2, outputs, bins)` histograms of positives and of negatives."""
        view, output_count = self.view, self.output_count
        transformed: dict[Block, tuple[Array, Array]] = {}
        binned: dict[Block, _BinnedBlock] = {}

        def transform_block(block: Block) -> Array:
            """Store the values to bin and their derivatives; return the sums of the values and of their squares."""
            values, derivatives = margins[block].astype(float), np.ones(1)
            if self.uses_logits:
                positive = np.maximum(values, 0) + LOGIT_EPSILON
                negative = np.maximum(1 - values, 0) + LOGIT_EPSILON
                values, derivatives = np.log(positive / negative), 1 / (positive * negative)
            transformed[block] = values, derivatives
            return np.array([values.sum(axis=1), np.einsum("kr,kr->k", values, values)])

        mean, mean_square = np.sum(view.map_blocks(transform_block), axis=0)[..., None] / view.row_count
        std = np.sqrt(np.maximum(mean_square - mean**2, 1e-18))

        def bin_block(block: Block) -> Array:
            """Store the standardized block; return its histograms."""
            values, derivatives = transformed.pop(block)
            z_scores = (values - mean) / std
            positions = np.clip((z_scores + MAX_Z_SCORE) * (1 / BIN_WIDTH), 0, BIN_COUNT - 1.001)
            bin_indices = positions.astype(np.intp)
            upper_fractions = (positions - bin_indices).ravel()
            bin_indices += np.arange(output_count)[:, None] * BIN_COUNT
            binned[block] = _BinnedBlock(z_scores, derivatives / std, bin_indices)
            sample_weight = np.ones(1) if block.sample_weight is None else block.sample_weight
            histograms = []
            for class_weight in (block.y_true * sample_weight, (1 - block.y_true) * sample_weight):
                # Linear binning splits each row between two bins, which keeps the loss continuous in the weights.
                weights = class_weight.ravel()
                total_counts = np.bincount(bin_indices.ravel(), weights, output_count * BIN_COUNT)
                upper_counts = np.bincount(bin_indices.ravel(), weights * upper_fractions, output_count * BIN_COUNT)
                histograms.append(total_counts - upper_counts + np.roll(upper_counts, 1))
            return np.reshape(histograms, (2, output_count, BIN_COUNT))

        return binned, np.sum(view.map_blocks(bin_block), axis=0)

    @override
    def compute_quadratic(self, parameters: Array) -> Quadratic:
        view = self.view
        margins = dict(zip(view.blocks, self.compute_block_margins(parameters)))
        binned, (positives, negatives) = self._bin_margins(margins)

        # The loss of a positive in each bin, and the gradient of a positive and of a negative there.
        pair_counts = positives.sum(axis=1, keepdims=True) * negatives.sum(axis=1, keepdims=True)
        pair_weight = view.row_count / np.where(pair_counts > 0, pair_counts, np.inf)
        bin_loss, positive_gradient = (self._convolve_histogram(negatives) * pair_weight[..., None]).transpose(1, 0, 2)
        negative_gradient = -self._convolve_histogram(positives[:, ::-1])[:, 1, ::-1] * pair_weight
        # Rescaling all margins changes no ranking, so that direction is projected out of the gradient.
        bin_gradient = positives * positive_gradient + negatives * negative_gradient
        scale_gradient = (bin_gradient @ BIN_CENTERS)[:, None] / view.row_count
        # A row lies between two bins, and takes the mean of their gradients.
        positive_gradient, negative_gradient = (
            (gradient + np.roll(gradient, -1, axis=1)).ravel() / 2
            for gradient in (positive_gradient, negative_gradient)
        )

        def expand_block(block: Block) -> tuple[Array, Array]:
            """Return the gradient, and each output's Gram matrix of the Jacobian, the z-scores and a constant."""
            z_scores, z_score_gradient, bin_indices = binned.pop(block)
            sample_weight = np.ones(1) if block.sample_weight is None else block.sample_weight
            positive_term = block.y_true * positive_gradient[bin_indices]
            negative_term = (1 - block.y_true) * negative_gradient[bin_indices]
            row_gradient = (positive_term + negative_term) * sample_weight - scale_gradient * z_scores
            features = self.features(block)
            gradient = self.compute_gradient(features, row_gradient * z_score_gradient)

            sampled, row_weights = self.sample_hessian_rows(np.abs(negative_term - positive_term) * sample_weight)
            deviations = features[:, :, sampled] - (margins[block] - self.features.offsets)[:, sampled]
            jacobian = deviations * np.broadcast_to(z_score_gradient, bin_indices.shape)[:, sampled]
            constant = np.ones((1, *row_weights.shape))
            variables = np.concatenate([jacobian, z_scores[None, :, sampled], constant]) * np.sqrt(row_weights)
            return gradient, np.array([design @ design.T for design in variables.transpose(1, 0, 2)])

        gradients, grams = zip(*view.map_blocks(expand_block))
        hessian, count = np.zeros((self.parameter_count, self.parameter_count)), self.weight_count
        for gram in sum_arrays(grams):
            # The Schur complement removes shifts and rescalings of the margins, which reorder no rows.
            cross_terms = gram[:count, count:]
            hessian[:count, :count] += (
                gram[:count, :count] - cross_terms @ np.linalg.pinv(gram[count:, count:]) @ cross_terms.T
            )
        # A pair's gradient decays with its z-score difference at about the rate at which the log-odds grow.
        hessian = hessian * _estimate_log_odds_slope(positives, negatives) / 2
        return Quadratic(float((positives * bin_loss).sum()), sum_arrays(gradients), hessian)


def _estimate_log_odds_slope(positives: Array, negatives: Array) -> float:
    """Return the linear discriminant slope of two histograms: their difference in means over their mean variance."""
    densities = [
        histogram / np.maximum(histogram.sum(axis=1, keepdims=True), 1e-300) for histogram in (positives, negatives)
    ]
    mean_difference = float(np.mean((densities[0] - densities[1]) @ BIN_CENTERS))
    variance = float(np.mean([density @ BIN_CENTERS**2 - (density @ BIN_CENTERS) ** 2 for density in densities]))
    return max(mean_difference, 0.3) / max(variance, 0.1)

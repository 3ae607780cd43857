"""Twice-differentiable surrogate losses. A margin is a prediction in the blending space, such as a logit."""

import math
from dataclasses import dataclass
from typing import NamedTuple, override

import numpy as np

from kblend.data.predictions import SAMPLE_ROWS
from kblend.model_selection.spaces import Space
from kblend.model_selection.view import View
from kblend.utils.arrays import Array, get_sample_indices

ERROR_SCALE_SAMPLE_MODELS = 25
"""The error scale is estimated from the median prediction of at most this many models."""
MAX_LOGIT = 40
MIN_SOFTMAX_LOGIT = -60
"""Relative to the row's largest logit. Both limits keep the exponentials within the range of float32."""


class LossDerivatives(NamedTuple):
    """A loss and its first and second derivatives with respect to the margins, element by element."""

    loss: Array
    gradient: Array
    hessian: Array


class Loss:
    has_coupled_outputs = False
    """Whether a row's Hessian is that of a softmax, `diag(p) - p p'`. `LossDerivatives.hessian` is then `p`."""

    def compute_derivatives(self, y_true: Array, margins: Array) -> LossDerivatives:
        """Return the loss and its derivatives. All arrays have shape `(outputs, rows)`."""
        raise NotImplementedError


@dataclass(frozen=True)
class SquaredLoss(Loss):
    """Half the squared error; against `log1p` of the target if `is_log_scale`."""

    is_log_scale: bool = False

    def transform_target(self, y_true: Array) -> Array:
        return np.log1p(np.maximum(y_true, 0)) if self.is_log_scale else y_true

    @override
    def compute_derivatives(self, y_true: Array, margins: Array) -> LossDerivatives:
        errors = margins - self.transform_target(y_true)
        return LossDerivatives(errors * errors / 2, errors, np.ones_like(errors))


class LogisticLoss(Loss):
    """Binary cross-entropy of logits."""

    @override
    def compute_derivatives(self, y_true: Array, margins: Array) -> LossDerivatives:
        margins = np.clip(margins, -MAX_LOGIT, MAX_LOGIT)
        odds = np.exp(margins)
        loss = np.log1p(odds) - y_true * margins
        normalizer = 1 + odds
        probabilities = np.divide(odds, normalizer, out=odds)
        return LossDerivatives(loss, probabilities - y_true, probabilities / normalizer)


class SoftmaxLoss(Loss):
    """Multiclass cross-entropy of logits."""

    has_coupled_outputs = True

    @override
    def compute_derivatives(self, y_true: Array, margins: Array) -> LossDerivatives:
        margins = np.maximum(margins - margins.max(axis=0), MIN_SOFTMAX_LOGIT)
        probabilities = np.exp(margins)
        normalizer = probabilities.sum(axis=0)
        probabilities /= normalizer
        return LossDerivatives(y_true * (np.log(normalizer) - margins), probabilities - y_true, probabilities)


@dataclass(frozen=True)
class ProbabilityLogLoss(Loss):
    """Cross-entropy of margins that are already probabilities."""

    is_multiclass: bool

    @override
    def compute_derivatives(self, y_true: Array, margins: Array) -> LossDerivatives:
        if self.is_multiclass:
            return _differentiate_negative_log(y_true, margins)
        y_negative = 1 - y_true
        has_soft_labels = (y_true * y_negative).any()
        if has_soft_labels:
            positive = _differentiate_negative_log(y_true, margins)
            negative = _differentiate_negative_log(y_negative, 1 - margins)
            return LossDerivatives(
                positive.loss + negative.loss,
                positive.gradient - negative.gradient,
                positive.hessian + negative.hessian,
            )
        # With hard labels, only the probability of the true class enters, which saves one logarithm.
        label_signs = y_true - y_negative
        loss, gradient, hessian = _differentiate_negative_log(1.0, y_negative + label_signs * margins)
        return LossDerivatives(loss, gradient * label_signs, hessian)


def _differentiate_negative_log(coefficients: Array | float, probabilities: Array) -> LossDerivatives:
    """Return `-coefficients * log(probabilities)` and its derivatives."""
    # Without the floor, one confidently wrong prediction would dominate the Hessian and shrink every Newton step.
    inverse = 1 / np.maximum(probabilities, 1e-5)
    gradient = -coefficients * inverse
    return LossDerivatives(-coefficients * np.log(np.maximum(probabilities, 1e-15)), gradient, -gradient * inverse)


@dataclass(frozen=True, eq=False)
class SmoothAbsoluteLoss(Loss):
    """The pseudo-Huber form of the pinball loss: `sqrt(error**2 + width**2) + (1 - 2 * quantile) * error`."""

    kind: str
    """How the error is scaled: "absolute" (MAE, pinball), "relative" (MAPE) or "symmetric" (SMAPE)."""
    quantile: float | Array
    width: Array | float

    def compute_errors(self, y_true: Array, margins: Array) -> tuple[Array, Array | float]:
        """Return the scaled errors and their derivatives with respect to the margins."""
        errors = margins - y_true
        if self.kind == "absolute":
            return errors, 1.0
        if self.kind == "relative":
            denominator = np.maximum(np.abs(y_true), 1e-12)
            errors /= denominator
            return errors, 1 / denominator
        denominator = np.maximum(np.abs(y_true) + np.abs(margins), 1e-12)
        errors /= denominator
        return errors, (1 - errors * np.sign(margins)) / denominator

    @override
    def compute_derivatives(self, y_true: Array, margins: Array) -> LossDerivatives:
        errors, error_gradient = self.compute_errors(y_true, margins)
        smooth_square = errors * errors + self.width**2
        smooth_absolute = np.sqrt(smooth_square)
        asymmetry = 1 - 2 * self.quantile
        return LossDerivatives(
            smooth_absolute + asymmetry * errors,
            (errors / smooth_absolute + asymmetry) * error_gradient,
            (self.width * error_gradient) ** 2 / (smooth_square * smooth_absolute),
        )


def build_surrogate_loss(view: View, space: Space, smoothing: float) -> Loss:
    """Return the surrogate of the view's metric for margins in `space`.

    `smoothing` is the width of a `SmoothAbsoluteLoss`, in median absolute errors.
    """
    metric, task = view.metric, view.task
    if space.kind == "logit":
        return SoftmaxLoss() if task.is_multiclass else LogisticLoss()
    if metric.surrogate_loss in ("absolute", "relative", "symmetric") and space.kind == "raw":
        width = smoothing * _estimate_error_scale(view) + 1e-12
        return SmoothAbsoluteLoss(metric.surrogate_loss, metric.quantile, width)
    if task.is_classification and metric.surrogate_loss != "squared" and space.kind == "raw":
        return ProbabilityLogLoss(task.is_multiclass)
    return SquaredLoss(is_log_scale=space.kind == "log1p")


def _estimate_error_scale(view: View) -> Array:
    """Return the `(outputs, 1)` median absolute error of the models' median, or a tenth of the mean one if larger."""
    row_indices = get_sample_indices(view.row_count, SAMPLE_ROWS)
    sample = view if isinstance(row_indices, slice) else view.select_rows(row_indices)
    sampled_models = view.models[:: math.ceil(len(view.models) / ERROR_SCALE_SAMPLE_MODELS)]
    median_prediction = np.median([sample.get_values(name) for name in sampled_models], axis=0)
    loss = SmoothAbsoluteLoss(view.metric.surrogate_loss, view.metric.quantile, width=1.0)
    errors = np.abs(loss.compute_errors(sample.y_true, median_prediction)[0])
    return np.maximum(np.median(errors, axis=1, keepdims=True), 0.1 * errors.mean(axis=1, keepdims=True))

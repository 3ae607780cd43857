"""Detection of in-sample predictions that were saved as OOF predictions.

An in-sample prediction is an honest one plus a multiple of the row's own residual. Subtracting an honest prediction
from it isolates that residual, and the best combination gives the stack of the honest models a negative weight.
Equivalently, the slope of the target on the model's deviation from that stack exceeds 1.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from kblend.analysis.audit.context import AuditContext
from kblend.data.findings import Finding
from kblend.data.predictions import Predictions
from kblend.utils.arrays import Array, Index, get_sample_indices

MAX_CELLS = 50_000
"""Rows times outputs. `MAX_PARTIAL_CORRELATION` is over 20 standard errors from 0 at this size."""
MAX_MODELS = 32
MIN_ROW_COUNT = 200
MAX_PARTIAL_CORRELATION = -0.1
"""Of the target with the other models' stack, given the model. Honest models are near 0 or above it."""
MAX_Z_SCORE = -4.0
MIN_MISCALIBRATION_CORRELATION = -0.3
"""An underconfident honest model can have a partial correlation down to this, which a cubic calibration removes."""
MIN_VARIANCE_RATIO = 1.1
"""Of the deviation from the stack, OOF over test. Only the OOF deviation of an in-sample model contains residuals."""
MIN_REFERENCE_COUNT = 3
"""Beside an honest model, a stack of fewer models can get a negative weight too, so a second signal is required."""
MIN_VARIANCE = 1e-10
"""A smaller fraction of a variance is rounding error."""


@dataclass(frozen=True)
class InSampleEvidence:
    """The comparison of one model with the least-squares stack of the reference models."""

    name: str
    has_large_reference: bool
    """Whether the reference models are at least half of all, and at least `MIN_REFERENCE_COUNT`."""
    slope: float
    """Of the target on the calibrated model's deviation from the stack."""
    r2: float
    stack_r2: float
    variance_ratio: float | None
    """The deviation's variance on the OOF rows over that on the test rows; None if there are too few test rows."""

    @property
    def is_confirmed(self) -> bool:
        return self.has_large_reference or (self.variance_ratio or 0) > MIN_VARIANCE_RATIO


class _StandardizedPool:
    """Samples of the target and of the best models, best first, centered and scaled to unit norm on the OOF rows."""

    def __init__(self, context: AuditContext) -> None:
        oof, y_true = context.pool.require_labeled_oof()
        self.test, self.output_count = context.pool.test, oof.output_count
        self.max_row_count = max(MAX_CELLS // oof.output_count, MIN_ROW_COUNT)
        indices = get_sample_indices(oof.row_count, self.max_row_count)
        y_true = y_true[:, indices]
        target_stds = y_true.std(axis=1, keepdims=True)
        has_units = not context.task.is_classification and target_stds.all()
        self.output_scales = target_stds if has_units else np.ones_like(target_stds)
        self.target = self._center(y_true)
        self.target /= np.linalg.norm(self.target) or 1.0

        self.norms: dict[str, float] = {}
        correlations = {}
        for name in oof.names:
            values = self._center(oof.take(name, indices))
            if 0 < (norm := float(np.linalg.norm(values))) < np.inf:
                self.norms[name], correlations[name] = norm, values @ self.target / norm
        self.names = sorted(correlations, key=lambda name: -correlations[name])[:MAX_MODELS]
        self.correlations = np.array([correlations[name] for name in self.names])
        self.values = self._standardize(oof, indices)
        self.gram = self.values @ self.values.T

    def _center(self, values: Array) -> Array:
        return ((values - values.mean(axis=1, keepdims=True)) / self.output_scales).ravel()

    def _standardize(self, predictions: Predictions, indices: Index) -> Array:
        return np.array([self._center(predictions.take(name, indices)) / self.norms[name] for name in self.names])

    def find_in_sample_models(self) -> Sequence[InSampleEvidence]:
        """Return the largest set of best models of which each is in-sample against the stack of all worse models.

        Comparing each model with all others would fail when several leak, because they explain each other.
        """
        for suspect_count in range(len(self.names) - 1, 0, -1):
            reference = slice(suspect_count, None)
            weights = np.zeros(len(self.names))
            weights[reference] = np.linalg.lstsq(
                self.gram[reference, reference], self.correlations[reference], rcond=MIN_VARIANCE
            )[0]
            if all(self._has_negative_stack_weight(index, weights) for index in reversed(range(suspect_count))):
                return self._collect_evidence(suspect_count, weights)
        return []

    def _has_negative_stack_weight(self, index: int, weights: Array) -> bool:
        """Test the partial correlation of the target with the stack `weights`, given the model `index`."""
        correlation, stack_covariance = self.correlations[index], self.gram[index] @ weights
        stack_r2 = self.correlations @ weights
        target_variance, stack_variance = 1 - correlation**2, stack_r2 - stack_covariance**2
        if min(target_variance, stack_variance) < MIN_VARIANCE:
            return False
        partial_correlation = (stack_r2 - correlation * stack_covariance) / np.sqrt(target_variance * stack_variance)
        if partial_correlation > MAX_PARTIAL_CORRELATION:
            return False
        # A cubic would fit the target exactly from a strongly overfitted classifier, and so hide it.
        degree = 3 if partial_correlation > MIN_MISCALIBRATION_CORRELATION else 1
        return self._compute_z_score(self.values[index], weights @ self.values, degree) < MAX_Z_SCORE

    def _compute_z_score(self, model: Array, stack: Array, degree: int) -> float:
        """Return the z-score of the covariance of the target and `stack`, given a polynomial in `model`.

        Its standard error is robust to heteroscedasticity, and to the dependence among a row's outputs.
        """
        basis = np.vander(model / model.std(), degree + 1)
        responses = np.column_stack([self.target, stack])
        residuals = responses - basis @ np.linalg.lstsq(basis, responses)[0]
        row_products = residuals.prod(axis=1).reshape(self.output_count, -1).sum(axis=0)
        return float(row_products.sum() / (np.linalg.norm(row_products) or 1.0))

    def _collect_evidence(self, suspect_count: int, weights: Array) -> list[InSampleEvidence]:
        test_values = None
        if self.test and self.test.row_count >= MIN_ROW_COUNT:
            test_values = self._standardize(self.test, get_sample_indices(self.test.row_count, self.max_row_count))
        evidence = []
        for index in range(suspect_count):
            deviation_weights = -weights
            deviation_weights[index] = self.correlations[index]
            deviation = deviation_weights @ self.values
            test_variance = 0.0 if test_values is None else np.var(deviation_weights @ test_values)
            evidence.append(
                InSampleEvidence(
                    name=self.names[index],
                    has_large_reference=len(self.names) - suspect_count >= max(suspect_count, MIN_REFERENCE_COUNT),
                    slope=float((self.target - weights @ self.values) @ deviation / (deviation @ deviation)),
                    r2=float(self.correlations[index] ** 2),
                    stack_r2=float(self.correlations @ weights),
                    variance_ratio=float(np.var(deviation) / test_variance) if test_variance else None,
                )
            )
        return evidence


def check_in_sample_predictions(context: AuditContext) -> Iterator[Finding]:
    """Detect models whose OOF predictions depend on their own rows' labels."""
    pool = context.pool
    if context.y_true is None or not context.task.has_point_predictions:
        return
    if pool.rows < MIN_ROW_COUNT or len(pool.models) < 2:
        return
    with np.errstate(over="ignore"):  # `check_outliers` reports the values that overflow.
        suspects = _StandardizedPool(context).find_in_sample_models()
    for evidence in suspects:
        description = (
            f"{'has' if evidence.is_confirmed else 'may have'} in-sample predictions in its OOF file: its R² is"
            f" {evidence.r2:.3f}, against {evidence.stack_r2:.3f} for the stack of the other models, and the labels"
            f" follow its deviation from that stack with a slope of {evidence.slope:.2f} (at most 1 if honest)"
        )
        remedy = (
            "The blend would overweight it, and cv_score would be too optimistic. Predict each row with a model that"
            " was not trained on it, and fit any target encoding inside the folds."
        )
        severity = "error" if evidence.is_confirmed else "warning"
        yield context.build_finding(
            context.model_names.index(evidence.name), "in_sample", severity, description, remedy
        )

"""A metric bound to a task, with the properties that blenders need to optimize it."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from kblend.data.target import Target
from kblend.data.task import Task
from kblend.data.task_traits import CLASSIFICATION_KINDS, REGRESSION_KINDS
from kblend.metrics.confusion import compute_confusion_matrix
from kblend.utils.arrays import Array, compute_weighted_mean

type Scorer = Callable[[Target, Array], float]
"""From a target and `(outputs, rows)` predictions to a score."""
type GroupScorer = Callable[[Target, Array], Array]
"""From a target and `(outputs, rows)` predictions to one score per group."""
type PredictionLimits = tuple[list[float] | None, list[float] | None]
"""The lower and the upper limit of each output; None if unbounded."""


@dataclass(frozen=True, eq=False)
class Metric:
    """The score is computed by the first of `formula`, `confusion_formula` and `row_values` that is set."""

    name: str
    task: Task
    greater_is_better: bool = False
    supported_tasks: tuple[str, ...] = CLASSIFICATION_KINDS + REGRESSION_KINDS
    input_kind: str = "values"
    """One of "values", "probabilities", "order", "labels", "top" (the best `depth` classes), "lists" and "sets"."""

    # Computing the score.
    formula: Scorer | None = None
    confusion_formula: Callable[[Array], Array] | None = None
    """From confusion matrices to scores."""
    row_values: Callable[[Array, Array], Array] | None = None
    """From `y_true` and `y_pred` to `(outputs, rows)` values, whose mean is the score."""
    applies_sqrt: bool = False
    """Whether the square root is taken of each output's mean of `row_values`."""
    optimistic_formula: Scorer | None = None
    """A faster approximation of `formula` that never gives a worse score."""
    group_formula: GroupScorer | None = None
    influence: Callable[[Array, Array, Array | None], Array] | None = None
    """From `y_true`, `y_pred` and `sample_weight` to each row's first-order contribution to the loss."""

    # Parameters.
    levels: Array = field(default_factory=lambda: np.arange(2.0))
    """The numeric value of each class code."""
    quantile: float | Array = 0.5
    depth: int = 0
    """The k of a top-k metric; 0 if unlimited or not applicable."""
    output_weights: Array | None = None
    limits: PredictionLimits = (None, None)
    """Predictions are clipped to these for a custom metric, and in the submission."""

    # Properties.
    is_ordinal: bool = False
    is_log_scale: bool = False
    is_grouped: bool = False
    """Whether the score is computed within groups and then combined."""
    is_scale_invariant: bool = False
    """Whether shifting and scaling the predictions leaves the score unchanged."""
    is_fold_averaged: bool = False
    """Whether the CV score is the mean of the fold scores, because the folds' predictions may differ in scale."""
    is_custom: bool = False
    is_rank_based: bool = False
    """For a custom metric that needs all rows at once: whether the folds may be quantile-normalized."""

    # Optimizing the score.
    surrogate_loss: str = ""
    """The smooth loss that solvers minimize; by default log loss for classification, else squared error."""
    has_exact_surrogate: bool = False
    """Whether the weights that minimize the surrogate loss also optimize the metric."""
    surrogate_target: Callable[[Target], Array] | None = None
    """The values that the surrogate loss is fitted to, if they differ from the target."""
    surrogate_weight: Callable[[Target], Array] | None = None
    """The sample weights of the surrogate loss."""
    proxy: "Metric | None" = None
    """For a custom metric, the most similar built-in metric, which blenders fit first."""
    requires_tuning: bool = False
    """Whether the surrogate fit is followed by a search on the metric itself."""

    @property
    def sign(self) -> int:
        """The factor that converts a score to a loss."""
        return -1 if self.greater_is_better else 1

    @property
    def requires_centering(self) -> bool:
        """Whether the surrogate loss is fitted to deviations from the group means."""
        ignores_group_means = self.is_scale_invariant and self.is_grouped and not self.task.is_multiclass
        return ignores_group_means or self.surrogate_target is not None

    @cached_property
    def optimistic_bound(self) -> "Metric":
        return replace(self, formula=self.optimistic_formula)

    def __call__(self, target: Target, metric_input: Array) -> float:
        """Score `(outputs, rows)` predictions, which must be class codes if `input_kind` is "labels"."""
        if self.formula:
            return self.formula(target, metric_input)
        if self.confusion_formula:
            true_codes = self.to_class_codes(target.values)
            counts = compute_confusion_matrix(true_codes, metric_input, target.weights, len(self.levels))
            return float(self.confusion_formula(counts))
        assert self.row_values
        return self.aggregate_means(compute_weighted_mean(self.row_values(target.values, metric_input), target.weights))

    def score_predictions(self, target: Target, y_pred: Array) -> float:
        """Score continuous predictions, applying the default decision if the metric takes labels."""
        return self(target, self.to_metric_input(y_pred))

    def aggregate_means(self, means: Array) -> float:
        """Return the score from each output's mean of `row_values`."""
        return float(np.average(np.sqrt(means) if self.applies_sqrt else means, weights=self.output_weights))

    def to_class_codes(self, values: Array) -> Array:
        """Apply the default decision: a threshold of 0.5, the most probable class, or the nearest level."""
        if self.task.is_classification:
            return self.task.predict_class_codes(values)
        return np.searchsorted((self.levels[1:] + self.levels[:-1]) / 2, values)

    def to_metric_input(self, y_pred: Array) -> Array:
        return self.to_class_codes(y_pred) if self.input_kind == "labels" else y_pred

    def compute_row_losses(self, target: Target, y_pred: Array) -> Array | None:
        """Return each row's first-order contribution to the loss, or None if the metric has no such form."""
        if self.influence:
            return self.influence(target.values, y_pred, target.weights).mean(axis=0)
        if not self.row_values:
            return None
        values = self.row_values(target.values, y_pred)
        if self.applies_sqrt:
            # Delta method: the tangent of the square root at the mean.
            roots = np.sqrt(np.maximum(compute_weighted_mean(values, target.weights), 1e-300))[:, None]
            values = (values / roots + roots) / 2
        return self.sign * np.average(values, axis=0, weights=self.output_weights)

"""The prediction task. Code that differs between tasks asks `Task` for a capability, and never compares `kind`."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from kblend.data.task_traits import TASK_TRAITS, TaskTraits
from kblend.utils.arrays import Array, find_top_class, normalize_probabilities
from kblend.utils.codec import json_key
from kblend.utils.errors import DataError


@dataclass(frozen=True)
class Task:
    """What is predicted. Array arguments have shape `(outputs, rows)`; `TaskTraits` defines the basic flags."""

    kind: str = field(metadata=json_key("kind"))
    """A key of `TASK_TRAITS`."""
    outputs: tuple[str, ...] = field(metadata=json_key("outputs"))
    """The name of each predicted column: the classes if multiclass, else the targets."""
    classes: tuple[str, ...] = field(default=(), metadata=json_key("classes"))
    """The class labels as written in the target column; (negative, positive) if binary."""
    target: str = field(default="target", metadata=json_key("target"))

    def __post_init__(self) -> None:
        if self.kind not in TASK_TRAITS:
            raise DataError(f"Unknown task {self.kind!r}; expected one of {', '.join(TASK_TRAITS)}.", "task")

    @classmethod
    def from_targets(cls, names: tuple[str, ...], target: str = "target") -> Self:
        """Return a regression task with one output per name."""
        return cls("regression" if len(names) == 1 else "multitarget", names, target=target)

    @classmethod
    def from_binary_targets(
        cls, names: tuple[str, ...], classes: tuple[str, ...] = ("0", "1"), target: str = "target"
    ) -> Self:
        """Return a binary or multi-label task with one output per name. `classes` is (negative, positive)."""
        return cls("binary" if len(names) == 1 else "multilabel", names, classes, target)

    @classmethod
    def from_classes(cls, classes: tuple[str, ...], target: str = "target") -> Self:
        """Return a multiclass task with one output per class."""
        return cls("multiclass", classes, classes, target)

    @property
    def traits(self) -> TaskTraits:
        return TASK_TRAITS[self.kind]

    @property
    def default_metric(self) -> str:
        return self.traits.default_metric

    @property
    def smooth_metric(self) -> str:
        return self.traits.smooth_metric

    @property
    def surrogate_metrics(self) -> tuple[str, ...]:
        return self.traits.surrogate_metrics

    @property
    def is_classification(self) -> bool:
        return self.traits.is_classification

    @property
    def is_multiclass(self) -> bool:
        return self.traits.is_multiclass

    @property
    def is_regression(self) -> bool:
        return self.traits.is_regression

    @property
    def is_multioutput(self) -> bool:
        return self.traits.is_multioutput

    @property
    def is_distributional(self) -> bool:
        return self.traits.is_distributional

    @property
    def has_quantile_outputs(self) -> bool:
        return self.traits.has_quantile_outputs

    @property
    def has_scale_output(self) -> bool:
        return self.traits.has_scale_output

    @property
    def has_label_predictions(self) -> bool:
        return self.traits.has_label_predictions

    @property
    def has_list_predictions(self) -> bool:
        return self.traits.has_list_predictions

    @property
    def has_classes(self) -> bool:
        return self.traits.has_classes

    @property
    def has_binary_outputs(self) -> bool:
        """Whether each output is the probability of a separate binary target."""
        return self.is_classification and not self.is_multiclass

    @property
    def is_binary(self) -> bool:
        return self.has_binary_outputs and not self.is_multioutput

    @property
    def is_multilabel(self) -> bool:
        return self.has_binary_outputs and self.is_multioutput

    @property
    def is_single_label(self) -> bool:
        """Whether each row belongs to exactly one class."""
        return self.is_classification and not self.is_multioutput

    @property
    def is_single_target_regression(self) -> bool:
        return self.is_regression and not self.is_multioutput

    @property
    def is_scalar(self) -> bool:
        """Whether the prediction and the target of a row are each one number."""
        return self.is_binary or self.is_single_target_regression

    @property
    def has_point_predictions(self) -> bool:
        """Whether each output estimates one target value or one class indicator."""
        return self.is_classification or self.is_regression

    @property
    def has_numeric_predictions(self) -> bool:
        """Whether predictions can be averaged, unlike label codes and item codes."""
        return not (self.has_label_predictions or self.has_list_predictions)

    @property
    def has_coupled_outputs(self) -> bool:
        """Whether a model's other outputs are informative inputs for blending each output."""
        return self.is_multiclass or self.has_quantile_outputs

    @property
    def has_distribution_rows(self) -> bool:
        """Whether each row is a probability distribution, so that a column may be 0 or 1 throughout."""
        return self.is_multiclass or self.traits.has_cdf_outputs

    @property
    def independent_output_count(self) -> int:
        """The divisor of a loss that is summed over outputs. The classes of a multiclass task count as one."""
        return 1 if self.is_multiclass else len(self.outputs)

    @property
    def output_levels(self) -> Array | None:
        """The number in each output's name, as in `q0.1` or `Yards-99`; None unless they strictly increase."""
        matches = [re.search(r"-?\d*\.?\d+(?=\D*$)", re.sub(r"(?<=0)_(?=\d)", ".", name)) for name in self.outputs]
        numbers = np.array([float(match[0]) for match in matches if match])
        # A hyphen is either a minus sign or a separator.
        for levels in (numbers, np.abs(numbers)):
            if len(levels) == len(self.outputs) and (np.diff(levels) > 0).all():
                return levels
        return None

    def is_supported_by(self, kinds: Collection[str]) -> bool:
        """Whether a metric that declares the task kinds `kinds` applies to this task."""
        return self.kind in kinds

    def is_compatible_with(self, other: "Task") -> bool:
        """Whether a blend of `other` can be refitted on this task."""
        return self.kind == other.kind and len(self.outputs) == len(other.outputs)

    def sort_monotonic_outputs(self, predictions: Array) -> Array:
        """Sort each row's quantiles or cumulative probabilities. Other tasks' predictions are returned as is."""
        if self.traits.has_cdf_outputs:
            return np.sort(np.clip(predictions, 0, 1), axis=0)
        return np.sort(predictions, axis=0) if self.has_quantile_outputs else predictions

    def normalize_outputs(self, predictions: Array) -> Array:
        """Scale multiclass rows to sum to 1. Other tasks' predictions are returned as is."""
        return normalize_probabilities(predictions) if self.is_multiclass else predictions

    def predict_class_codes(self, probabilities: Array) -> Array:
        """Return the most probable class: `(1, rows)` codes if multiclass, else `(outputs, rows)` of 0 or 1."""
        return find_top_class(probabilities)[None] if self.is_multiclass else (probabilities > 0.5).astype(np.intp)

    def from_class_probabilities(self, probabilities: Array) -> Array:
        """Convert `(classes, rows)` probabilities to outputs. A binary task keeps only the positive class."""
        return probabilities if self.is_multiclass else probabilities[1:]

    def to_class_probabilities(self, outputs: Array) -> Array:
        """Convert the outputs of a single-label task to `(classes, rows)` probabilities."""
        return outputs if self.is_multiclass else np.concatenate([1 - outputs, outputs])

    def decode_target(self, y_true: Array) -> Array:
        """Return `(targets, rows)` values: class codes for one-hot rows, and one copy of a quantile task's target."""
        if self.is_multiclass:
            return find_top_class(y_true)[None]
        return y_true[:1] if self.has_quantile_outputs else y_true

    def to_point_task(self) -> "Task":
        """Return the regression task of `to_point_predictions`; `self` if the outputs need no conversion."""
        if self.traits.has_cdf_outputs or self.has_scale_output:
            return Task.from_targets(self.outputs[:1], self.target)
        return self

    def to_point_predictions(self, outputs: Array) -> Array:
        """Drop a standard deviation, or reduce a CDF to the expected number of thresholds exceeded."""
        if self.traits.has_cdf_outputs:
            return (1 - outputs).sum(axis=0, keepdims=True)
        return outputs[:1] if self.has_scale_output else outputs

    def compute_strata(self, y_true: Array) -> Array | None:
        """Return what folds are stratified by: the class, or the rarest label. None unless this is classification."""
        if not self.is_classification:
            return None
        if self.is_multiclass:
            return find_top_class(y_true).astype(np.int16)
        return y_true[y_true.mean(axis=1).argmin()] > 0.5

    def count_informative_rows(self, y_true: Array) -> float:
        """Return the number of rows outside the majority class, summed over labels; all rows without classes."""
        row_count = y_true.shape[1]
        if not self.is_classification:
            return row_count
        counts = y_true.sum(axis=1)
        return float(row_count - counts.max() if self.is_multiclass else np.minimum(counts, row_count - counts).sum())

    def count_rarest_class_rows(self, y_true: Array) -> float:
        """Return the number of rows in the rarest class; all rows if there are no classes."""
        if not self.is_classification:
            return y_true.shape[1]
        return float(min(y_true.sum(axis=1).min(), (1 - y_true).sum(axis=1).min()))

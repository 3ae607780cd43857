"""Transforms of a model's input values to probabilities, or to the target's units."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, cast, get_args

import numpy as np

from kblend.data.plan import AS_IS, EXPECTED_VALUE, LOGIT_PAIR
from kblend.data.task import Task
from kblend.utils.arrays import Array, normalize_probabilities, sigmoid, soft_clip, softmax
from kblend.utils.codec import json_key

TransformKind = Literal[
    "logits", "overshoot", "ranks", "scaled", "clipped", "shares", "divided", "expm1", "exp", "log1p", "log"
]
PROBABILITY_TOLERANCE = 1e-6
"""How far outside [0, 1] rounding may put a probability."""
INVERSES: dict[str, TransformKind] = {"expm1": "log1p", "exp": "log"}
MAX_LOG_VALUE = 50
"""Greater values are not the logarithms of any real target."""
_SOFT_CLIP_MARGIN = 1e-3
_MIN_LOG_ARGUMENT = 1e-300
_MAX_EXP_ARGUMENT = 700


@dataclass(frozen=True)
class InputTransform:
    """Computes `values / divisor + offset`, then applies the function that `kind` names."""

    kind: TransformKind = field(metadata=json_key("kind"))
    divisor: float = field(default=1.0, metadata=json_key("divisor"))
    offset: float = field(default=0.0, metadata=json_key("offset"))

    def __call__(self, columns: Sequence[Array], is_multiclass: bool) -> list[Array]:
        """Transform one model's columns, one per output. With `is_multiclass`, probabilities sum to 1 in each row."""
        values = np.array(columns, float) / self.divisor + self.offset
        match self.kind:
            case "logits":
                values = softmax(values) if is_multiclass else sigmoid(values)
            case "overshoot" | "ranks" | "scaled" | "clipped" | "shares":
                values = soft_clip(values, _SOFT_CLIP_MARGIN) if self.kind == "overshoot" else np.clip(values, 0, 1)
                values = normalize_probabilities(values) if is_multiclass else values
            case "log" | "log1p":
                with np.errstate(all="ignore"):
                    values = getattr(np, self.kind)(np.maximum(values, _MIN_LOG_ARGUMENT))
            case "exp" | "expm1":
                with np.errstate(all="ignore"):
                    values = getattr(np, self.kind)(np.minimum(values, _MAX_EXP_ARGUMENT))
        return list(values.astype(np.result_type(*columns)) if self.kind == "shares" else values)

    def format_description(self) -> str:
        """Describe the input and its transform, for a note."""
        if self.kind == "divided":
            steps = [f"multiplied by {1 / self.divisor:g}"] if self.divisor != 1 or not self.offset else []
            if self.offset:
                steps.append(f"shifted by {self.offset:g}")
            return " and ".join(steps)
        return {
            "logits": "logits or margins, converted to probabilities",
            "overshoot": "values slightly outside [0, 1], soft-clipped to that range",
            "ranks": f"ranks, divided by {self.divisor:g}",
            "scaled": f"ranks, percentages or sums, divided by {self.divisor:g}",
            "clipped": "probabilities, clipped to [0, 1]",
            "shares": "class probabilities that did not sum to 1, divided by their sum",
        }.get(self.kind, f"in other units, converted by {self.kind}")


@dataclass(frozen=True)
class ModelTransform:
    """From a model's columns as saved to one column for each output of the task. Each row is converted alone."""

    scale: str = AS_IS
    divisor: float = 1.0
    offset: float = 0.0
    levels: tuple[float, ...] = ()
    """With the scale `EXPECTED_VALUE`: the target value of each class column."""

    @property
    def input_transform(self) -> InputTransform | None:
        """The part that keeps the number of columns, if there is one."""
        if self.scale not in get_args(TransformKind):
            return None
        return InputTransform(cast(TransformKind, self.scale), self.divisor, self.offset)

    def count_inputs(self, task: Task) -> int:
        return {LOGIT_PAIR: 2, EXPECTED_VALUE: len(self.levels)}.get(self.scale, len(task.outputs))

    def apply(self, columns: Sequence[Array], task: Task) -> list[Array]:
        """Labels must be encoded as class indicators already. Missing values stay NaN."""
        if self.scale == LOGIT_PAIR:
            return [sigmoid(np.subtract(columns[1], columns[0], dtype=float))]
        if self.scale == EXPECTED_VALUE:
            probabilities = np.array(columns, float)
            with np.errstate(invalid="ignore"):
                return [np.array(self.levels) @ probabilities / probabilities.sum(axis=0)]
        transform = self.input_transform
        return transform(columns, task.is_multiclass) if transform else list(columns)

    def format_description(self) -> str:
        """Describe the conversion for a note; empty if there is none."""
        if transform := self.input_transform:
            return transform.format_description()
        return {
            LOGIT_PAIR: "two logits, converted to a probability",
            EXPECTED_VALUE: "class probabilities, converted to the expected value",
        }.get(self.scale, "")


def is_closer_after_inverse(logs: Array, originals: Array, inverse: str) -> bool:
    """Return whether the stated `inverse` brings `logs` closer to the level of `originals`."""

    def compute_winsorized_mean(values: Array) -> float:
        return float(np.nanmean(np.clip(values, *np.nanquantile(values, [0.01, 0.99]))))

    level, expected = compute_winsorized_mean(logs), compute_winsorized_mean(originals)
    restored = compute_winsorized_mean(getattr(np, inverse)(np.minimum(logs, 2 * MAX_LOG_VALUE)))
    if expected <= 0 or restored <= 0 or level > MAX_LOG_VALUE:
        return False
    return level <= 0 or bool(abs(np.log(restored / expected)) < abs(np.log(level / expected)) - 0.05)

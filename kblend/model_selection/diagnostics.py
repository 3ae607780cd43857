"""Diagnostics of a fit. They are for display, and do not affect predictions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from kblend.utils.codec import json_key


@dataclass(frozen=True)
class ClimbStep:
    """One step of hill climbing, with the names of the models that it added and dropped."""

    step: int = field(metadata=json_key("step"))
    score: float = field(metadata=json_key("score"))
    model_count: int = field(metadata=json_key("models"))
    added: list[str] = field(metadata=json_key("added"))
    dropped: list[str] = field(metadata=json_key("dropped"))


@dataclass(frozen=True)
class PruningPoint:
    """The validation score of the blend when it is pruned to `model_count` models."""

    model_count: int = field(metadata=json_key("models"))
    score: float = field(metadata=json_key("score"))
    score_difference: float = field(metadata=json_key("gap"))
    standard_error: float = field(metadata=json_key("standard_error"))
    metric: str = field(metadata=json_key("metric"))
    chosen: bool = field(default=False, metadata=json_key("chosen"))


@dataclass(frozen=True, eq=False)
class FitDiagnostics:
    steps: Sequence[ClimbStep] | None = None
    penalty: float | None = None
    pruning: Sequence[PruningPoint] | None = None
    candidate_weights: Mapping[str, float] | None = None
    """The weight of each candidate blender in an ensemble of blenders."""

    def with_defaults_from(self, other: "FitDiagnostics") -> "FitDiagnostics":
        """Return a copy in which the fields that are None take their values from `other`."""
        return replace(other, **{name: value for name, value in vars(self).items() if value is not None})

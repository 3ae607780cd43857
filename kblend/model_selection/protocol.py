"""The interface of all blenders.

A `Blender` is a frozen dataclass of hyperparameters. Its `fit` returns a `FittedBlender`, a dataclass of
JSON-compatible values that a recipe stores.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import reduce
from typing import TYPE_CHECKING, ClassVar, Protocol

from kblend.data.predictions import Predictions, RowBlock
from kblend.model_selection.diagnostics import FitDiagnostics
from kblend.utils.arrays import Array
from kblend.utils.codec import UNSAVED

if TYPE_CHECKING:
    from kblend.model_selection.view import View


class Blender(Protocol):
    def fit(self, view: "View") -> "FittedBlender": ...

    def __hash__(self) -> int: ...


@dataclass(frozen=True, eq=False)
class FittedBlender:
    """The default implementations delegate to the blenders that `get_components` returns."""

    kind: ClassVar[str] = ""
    """The type tag in a recipe; empty if the blender is not serializable."""
    diagnostics: FitDiagnostics = field(default=FitDiagnostics(), kw_only=True, repr=False, metadata=UNSAVED)

    def predict(self, rows: RowBlock) -> Array:
        """Return `(outputs, rows)` predictions in float64. Equal rows get equal predictions."""
        raise NotImplementedError

    def drop_model(self, model: str) -> "FittedBlender | None":
        """Return a blender in which the other models compensate for `model`, or None if there are no others."""
        raise NotImplementedError

    def get_components(self) -> list[tuple[float, "FittedBlender"]]:
        """Return the directly nested blenders, each with its weight in the result."""
        return []

    def get_model_weights(self) -> dict[str, float] | None:
        """Return one weight per model, or None if the blender cannot be summarized by weights."""
        total_weights: dict[str, float] = {}
        for component_weight, component in self.get_components():
            weights = component.get_model_weights()
            if weights is None:
                return None
            for name, weight in weights.items():
                total_weights[name] = total_weights.get(name, 0.0) + component_weight * weight
        return total_weights if self.get_components() else None

    def get_required_models(self) -> set[str]:
        """Return the models that `predict` reads."""
        return set().union(*(component.get_required_models() for _, component in self.get_components()))

    def get_extra_columns(self) -> dict[str, bool]:
        """Return the other columns that `predict` reads, each with whether it is numeric."""
        return {
            name: is_numeric
            for _, component in self.get_components()
            for name, is_numeric in component.get_extra_columns().items()
        }

    def is_serializable(self) -> bool:
        return bool(self.kind) and all(component.is_serializable() for _, component in self.get_components())

    def has_rank_output(self) -> bool:
        return any(component.has_rank_output() for _, component in self.get_components())

    def prepare_split(self, predictions: Predictions) -> None:
        """Precompute what depends on all rows of a split, before its blocks are predicted in threads."""
        for _, component in self.get_components():
            component.prepare_split(predictions)

    def with_reference_quantiles(self, predictions: Predictions) -> "FittedBlender":
        """Return a blender that stores the rank maps or bounds of `predictions`, and so can predict single rows."""
        return self

    def requires_reference_quantiles(self) -> bool:
        """Test whether a row's prediction still depends on the other rows."""
        return any(component.requires_reference_quantiles() for _, component in self.get_components())

    def iter_blenders(self) -> Iterator["FittedBlender"]:
        """Yield this blender and all nested ones, in preorder."""
        yield self
        for _, component in self.get_components():
            yield from component.iter_blenders()

    def collect_diagnostics(self) -> FitDiagnostics:
        """Merge the diagnostics of `iter_blenders`. For each field, the first value that is not None is used."""
        return reduce(FitDiagnostics.with_defaults_from, (blender.diagnostics for blender in self.iter_blenders()))

"""The dataset: aligned and validated predictions, with their target and source tables."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, Self

import numpy as np

from kblend.data.findings import Finding
from kblend.data.items import ItemEncoder
from kblend.data.labels import resolve_name
from kblend.data.origin import Origin
from kblend.data.plan import PartialPlan
from kblend.data.predictions import Predictions
from kblend.data.submission import SubmissionTemplate
from kblend.data.table import Column, Table
from kblend.data.task import Task
from kblend.data.transforms import INVERSES, InputTransform, is_closer_after_inverse
from kblend.utils.arrays import Array
from kblend.utils.console import Notes
from kblend.utils.errors import DataError, UsageError


@dataclass(frozen=True, eq=False)
class AlignedTable:
    """An input table whose rows are matched with the dataset's."""

    label: str
    """The table's name in messages."""
    table: Table
    ids: Sequence[Column]
    row_indices: Array | None
    """For each row of the dataset, its index in `table`, or -1. None is the identity."""


@dataclass(frozen=True, eq=False)
class RowSet:
    """The rows of one split: their ids, and the tables that may have further columns for them."""

    row_count: int
    """The number of rows in the reference file, which defines the row order."""
    ids: Sequence[Column]
    """In the reference file's order."""
    reference_indices: Array | None
    """For each row of the dataset, its index in the reference file. None is the identity."""
    sources: Sequence[AlignedTable]

    def describe_row(self, row: int) -> str:
        """Identify the dataset's row at index `row` for a message: by its ids, or else its one-based row number."""
        index = row if self.reference_indices is None else int(self.reference_indices[row])
        id_texts = [f"{column.name or 'id'} {column.text[index].as_py()}" for column in self.ids]
        return ", ".join(id_texts) or f"row {index + 1:,}"

    def find_column(self, name: str) -> Column | None:
        """Return the column in dataset order, from the first table that has it for every row.

        The name "index" also matches an unnamed column.
        """
        for source in self.sources:
            column = source.table.get_column(name) or (source.table.get_column("") if name == "index" else None)
            if column and (source.row_indices is None or source.row_indices.min() >= 0):
                return (column if column.name else column.with_name(name or "index")).take(source.row_indices)
        return None

    def select_rows(self, row_indices: Array) -> "RowSet":
        def select_indices(indices: Array | None) -> Array:
            return row_indices if indices is None else indices[row_indices]

        sources = [replace(source, row_indices=select_indices(source.row_indices)) for source in self.sources]
        return RowSet(self.row_count, self.ids, select_indices(self.reference_indices), sources)

    def list_column_names(self) -> list[str]:
        return list(dict.fromkeys(column.name or "index" for source in self.sources for column in source.table.columns))

    def restore_row_order(self, values: Array, row_indices: Array) -> Array:
        """Scatter the `(outputs, rows)` values of `row_indices` into the reference file's order. Other rows are NaN."""
        restored = np.full((len(values), self.row_count), np.nan)
        restored[:, row_indices if self.reference_indices is None else self.reference_indices[row_indices]] = values
        return restored


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """The loaded inputs, and the base class of `Pool`. Input arrays are shared, and never modified."""

    task: Task
    oof: Predictions | None
    test: Predictions | None
    y_true: Array | None
    """The `(outputs, rows)` target of the OOF rows; one-hot if multiclass."""
    oof_rows: RowSet | None
    test_rows: RowSet | None
    template: SubmissionTemplate | None
    origins: Mapping[str, Mapping[str, Origin]]
    """By split ("oof" or "sub"), then by model."""
    input_order: tuple[str, ...]
    """The model names in the order of the user's arguments."""
    input_paths: tuple[Path, ...]
    plan: PartialPlan = field(default_factory=PartialPlan)
    folds: Column | None = None
    """The base models' fold assignment, if the files contain it."""
    is_aligned_by_position: bool = False
    """Whether the target was matched with the OOF rows by position, without ids."""
    transforms: Mapping[str, InputTransform] = field(default_factory=dict)
    inverse: Literal["expm1", "exp"] | None = None
    """The numpy function that converts blended predictions to the submission's units."""
    is_converted_from_log: bool = False
    """Whether log-space predictions were converted to the target's units."""
    item_encoder: ItemEncoder | None = None
    """Decodes list predictions."""
    findings: Sequence[Finding] = ()
    notes: Sequence[str] = field(default_factory=Notes)

    @property
    def models(self) -> tuple[str, ...]:
        """The names of the models with OOF predictions or, if there are none, with test predictions."""
        return self._primary_split.names

    @property
    def rows(self) -> int:
        """The number of OOF rows or, if there are none, of test rows."""
        return self._primary_split.row_count

    @property
    def _primary_split(self) -> Predictions:
        split = self.oof or self.test
        assert split
        return split

    def require_labeled_oof(self) -> tuple[Predictions, Array]:
        """Return `oof` and `y_true`. Raise `UsageError` if either is missing."""
        if self.oof is None:
            raise UsageError("Out-of-fold predictions are required. Pass them with --oof.", "missing_oof")
        if self.y_true is None:
            raise UsageError(
                "No labels were found: the OOF files contain no target column, and there is no train.csv near them. "
                "Pass --labels, and --target if that file has several columns.",
                "missing_labels",
            )
        return self.oof, self.y_true

    def resolve_model_name(self, text: str) -> str:
        """Return the model that `text` identifies: by name, source column, path, file name, stem or name prefix."""
        if text in self.models:
            return text
        matches = {
            name
            for origins in self.origins.values()
            for name, origin in origins.items()
            if name in self.models and _is_origin_name(text, origin)
        }
        return matches.pop() if len(matches) == 1 else resolve_name(text, sorted(matches) or self.models)

    def get_test_column(self, name: str) -> Column:
        column = self.test_rows and self.test_rows.find_column(name)
        if not column:
            raise DataError(
                f"The test rows have no column {name!r}. Pass a file that contains it, such as test.csv, with --test.",
                "columns",
            )
        return column

    def select_models(self, models: Sequence[str]) -> Self:
        return replace(
            self,
            oof=self.oof and self.oof.select_models(models),
            test=self.test and self.test.select_models(models),
            input_order=tuple(name for name in self.input_order if name in models),
        )

    def clip_predictions(self, bounds: Sequence[Sequence[float]]) -> Self:
        """Clip every model to `bounds`, of shape `(2, outputs)`, and drop the findings about out-of-range values."""

        def clip_split(split: Predictions) -> Predictions:
            return Predictions({name: list(map(np.clip, columns, *bounds)) for name, columns in split.columns.items()})

        return replace(
            self,
            oof=self.oof and clip_split(self.oof),
            test=self.test and clip_split(self.test),
            findings=[finding for finding in self.findings if finding.kind != "exploded"],
        )

    def find_log_transform(self, split: Predictions, values: Array) -> InputTransform | None:
        """Return the logarithm that brings another model's `values` to the level of `split`, if they need it."""
        if self.inverse and is_closer_after_inverse(split.get_sample(self.models[0])[0], values[0], self.inverse):
            return InputTransform(INVERSES[self.inverse])
        return None

    def select_rows(self, row_indices: Array) -> Self:
        """Keep only the OOF rows `row_indices`. The test rows are unchanged."""
        oof, y_true = self.require_labeled_oof()
        assert self.oof_rows
        return replace(
            self,
            oof=oof.select_rows(row_indices),
            y_true=y_true[:, row_indices],
            oof_rows=self.oof_rows.select_rows(row_indices),
            folds=self.folds.take(row_indices) if self.folds else None,
        )


def _is_origin_name(text: str, origin: Origin) -> bool:
    return text == origin.column or any(text in (file, Path(file).name, Path(file).stem) for file in origin.files)

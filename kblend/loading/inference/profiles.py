"""An input table together with its names, and aligned samples of the tables of one split."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kblend.data.plan import Names
from kblend.data.table import Column
from kblend.io import vocabulary
from kblend.io.vocabulary import has_token, is_fold_name, is_id_name, is_index_name, is_model_name, is_prediction_name
from kblend.loading.alignment import RowAlignment
from kblend.loading.inference.request import InferenceRequest
from kblend.loading.inference.statistics import SAMPLE_ROW_COUNT, is_continuous, is_cumulative, to_floats
from kblend.loading.inputs import InputFile
from kblend.loading.tables import InputTable, select_columns
from kblend.utils.arrays import Array, get_sample_indices


@dataclass(frozen=True, eq=False)
class TableProfile:
    file: InputFile
    table: InputTable

    @property
    def label(self) -> str:
        return self.table.label

    @property
    def row_count(self) -> int:
        return self.table.row_count

    @property
    def has_header(self) -> bool:
        return self.table.table.has_header

    @property
    def block_name(self) -> str:
        """The model's name within a long table."""
        return "/".join(condition.partition("=")[2] for condition in self.table.spec.where)

    @cached_property
    def value_columns(self) -> list[Column]:
        """The columns that do not say which row this is."""
        columns = [column for column in self.table.table.columns if column not in self.table.ids]
        return [column for column in columns if not self._is_row_metadata(column)]

    def _is_row_metadata(self, column: Column) -> bool:
        name = self.get_name(column)
        if is_fold_name(name) or column.parse_error:
            return len(self.table.table.columns) > 1 or not column.is_fractional
        if not self.has_header or len(self.table.table.columns) == 1 or column.is_fractional:
            return False
        return is_index_name(name) or (is_id_name(name) and column is not self.table.table.columns[-1])

    def get_name(self, column: Column) -> str:
        """Return the name that says what the column is: its own, its long column's, or else the file's."""
        pivot = self.table.pivot
        if pivot and column.name in pivot.origins and self.has_header:
            return pivot.origins[column.name][0]
        return column.name if self.has_header else self.file.stem

    def get_column(self, name: str) -> Column | None:
        return self.table.table.get_column(name) if self.has_header else None

    @cached_property
    def has_role_name(self) -> bool:
        """Whether the file is named as predictions or a submission, or the user named its model."""
        tokens = vocabulary.PREDICTION_TOKENS | vocabulary.SUBMISSION_TOKENS
        return (
            self.file.model_name is not None
            or self.file.has_counterpart
            or any(has_token(name, tokens) for name in self.file.names)
        )

    @property
    def has_metadata_name(self) -> bool:
        """Whether the file is named as the competition's data or as a record of a run."""
        is_data = not self.has_role_name and has_token(self.file.stem, {"train", "test"} | vocabulary.LABEL_TOKENS)
        is_model = self.file.model_name is not None or self.file.has_counterpart
        return not is_model and (is_data or has_token(self.file.stem, vocabulary.METADATA_TOKENS))


def get_names(columns: Sequence[Column]) -> Names:
    return tuple(column.name for column in columns)


def list_eligible_columns(profile: TableProfile, request: InferenceRequest) -> list[Column]:
    """Return the value columns that no option rules out as predictions."""
    statement, table = profile.file.statement, profile.table
    if statement and statement.columns:
        # Plans of version 0.2 named the columns of a reshaped table differently.
        is_reshaped = statement.long or statement.targets or (table.spec.where and not statement.where)
        if not is_reshaped or table.table.select_columns(statement.columns):
            return select_columns(table.table, statement.columns)
    referenced = set(filter(None, map(profile.get_column, request.referenced_columns)))
    columns = []
    for column in profile.value_columns:
        name = profile.get_name(column)
        if profile.has_header and request.excluded.match(name, vocabulary.strip_role_tokens(name)):
            request.ignore(profile.label, column.name, "--exclude matches it")
        elif column not in referenced or len(profile.value_columns) == 1:
            columns.append(column)
    return columns


def is_diagnostic_name(name: str) -> bool:
    return has_token(name, vocabulary.DIAGNOSTIC_TOKENS)


def select_predictors(profile: TableProfile, columns: Sequence[Column]) -> list[Column]:
    """Return the columns most likely to be predictions, by their names and types alone."""
    if is_cumulative(columns):
        return list(columns)
    columns = [column for column in columns if not is_diagnostic_name(profile.get_name(column))] or list(columns)
    named = [
        column
        for column in columns
        if profile.has_header and (is_prediction_name(name := profile.get_name(column)) or is_model_name(name))
    ]
    continuous = list(filter(is_continuous, named)) or list(filter(is_continuous, columns))
    return named if named and not any(map(is_continuous, named)) else continuous or columns


class AlignedSample:
    """The same sample of rows from every table of a `RowAlignment`."""

    def __init__(self, alignment: RowAlignment, row_count: int = SAMPLE_ROW_COUNT) -> None:
        self.alignment = alignment
        indices = get_sample_indices(alignment.row_count, row_count)
        self.indices = np.arange(alignment.row_count) if isinstance(indices, slice) else indices
        self._columns: dict[tuple[Column, int], Column] = {}

    def get_column(self, profile: TableProfile, column: Column) -> Column:
        """Return the sample of a column. Rows that its table lacks are missing values."""
        rows = self.alignment.rows.get(profile.table, _NO_ROWS)
        key = column, id(rows)
        if key not in self._columns:
            self._columns[key] = self.take_rows(column, rows)
        return self._columns[key]

    def take_rows(self, column: Column, rows: Array | None) -> Column:
        if rows is _NO_ROWS:
            return column.take(np.full(len(self.indices), -1))
        return column.take(self.indices if rows is None else rows[self.indices])

    def get_values(self, profile: TableProfile, columns: Sequence[Column]) -> Array:
        """Return the `(columns, rows)` sample as floats."""
        return np.array([to_floats(self.get_column(profile, column)) for column in columns])


_NO_ROWS = np.empty(0, np.int32)
"""Stands for the rows of a table that cannot be aligned. Execution reports why."""

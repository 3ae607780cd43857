"""The reading plan as users state it and recipes store it. A field that is None is left to inference."""

from dataclasses import dataclass, field
from typing import Literal

from kblend.utils.codec import json_key

Names = tuple[str, ...]
SPLITS = ("oof", "sub")
TABLE_ROLES = ("labels", "sample", "train", "test", "folds")
AS_IS, LABELS, LOGIT_PAIR, EXPECTED_VALUE = "as is", "labels", "logit pair", "expected value"
ORDERS = "ids", "position", "row numbers", "sorted ids", "folds", "first rows"
BY_ID, BY_POSITION, BY_ROW_NUMBER, BY_SORTED_ID, BY_FOLD, FIRST_ROWS = ORDERS


@dataclass(frozen=True)
class Source:
    """Some columns of a table, and how to read them."""

    files: Names = field(metadata=json_key("files"))
    """Several files are folds: OOF files are concatenated, and test files averaged."""
    columns: Names | None = field(default=None, metadata=json_key("columns"))
    """In the order of the task's outputs. Further sets of columns are averaged with the first."""
    id: Names | None = field(default=None, metadata=json_key("id"))
    order: str | None = field(default=None, metadata=json_key("order"))
    """How rows are aligned: one of `ORDERS`, or the path of a table whose row order they have."""
    has_repeats: bool | None = field(default=None, metadata=json_key("repeats"))
    """Whether rows with the same id are averaged."""
    is_transposed: bool | None = field(default=None, metadata=json_key("transposed"))
    scale: str | None = field(default=None, metadata=json_key("scale"))
    divisor: float | None = field(default=None, metadata=json_key("divisor"))
    offset: float | None = field(default=None, metadata=json_key("offset"))
    zeros: Literal["unfilled", "predictions"] | None = field(default=None, metadata=json_key("zeros"))
    targets: Names | None = field(default=None, metadata=json_key("targets"))
    """If there is one OOF file for each target: the target that each of `files` predicts."""
    long: Names | None = field(default=None, metadata=json_key("long"))
    """If the table has one row for each id and output: the outputs' names, which become columns."""
    pivot: str | None = field(default=None, metadata=json_key("pivot"))
    """The column that contains the names in `long`, alone or joined to the id."""
    where: Names | None = field(default=None, metadata=json_key("where"))
    """`COLUMN=VALUE` conditions that select one model's rows from a long table."""
    levels: tuple[float, ...] | None = field(default=None, metadata=json_key("levels"))
    """With the scale `EXPECTED_VALUE`: the target value of each class column."""


@dataclass(frozen=True)
class ModelSources:
    oof: Source | None = field(default=None, metadata=json_key("oof"))
    sub: Source | None = field(default=None, metadata=json_key("sub"))

    @property
    def by_split(self) -> dict[str, Source]:
        return {split: source for split, source in zip(SPLITS, (self.oof, self.sub)) if source}


@dataclass(frozen=True)
class PartialPlan:
    id: Names | None = field(default=None, metadata=json_key("id"))
    labels: Source | None = field(default=None, metadata=json_key("labels"))
    target: Names | None = field(default=None, metadata=json_key("target"))
    task: str | None = field(default=None, metadata=json_key("task"))
    classes: Names | None = field(default=None, metadata=json_key("classes"))
    """In the order of the outputs. Of two classes, the second is the positive one."""
    outputs: Names | None = field(default=None, metadata=json_key("outputs"))
    """The names of the predicted columns, if they are not those of the target or its classes."""
    inverse: Literal["expm1", "exp"] | None = field(default=None, metadata=json_key("inverse"))
    blend_in_logs: bool | None = field(default=None, metadata=json_key("blend_in_logs"))
    """With `inverse`: whether the blend is fitted in log space, and only its output converted."""
    sample: Source | None = field(default=None, metadata=json_key("sample"))
    train: Source | None = field(default=None, metadata=json_key("train"))
    """A table with more columns for the OOF rows; `test` is the same for the test rows."""
    test: Source | None = field(default=None, metadata=json_key("test"))
    folds: Source | None = field(default=None, metadata=json_key("folds"))
    models: dict[str, ModelSources] = field(default_factory=dict, metadata=json_key("models"))

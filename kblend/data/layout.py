"""The submission's header, and the mapping from predictions to its columns."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from kblend.data.cell_format import CellFormat
from kblend.data.long_format import LongFormat
from kblend.data.ragged import RaggedLists
from kblend.data.task import Task
from kblend.utils.arrays import Array, to_one_hot
from kblend.utils.codec import json_key


class LabelCodes(NamedTuple):
    """An output column of labels or items. All labels of a row are written in one cell."""

    codes: Array
    """`(labels, rows)` indices into the label texts, with -1 for no label."""


@dataclass(frozen=True)
class Layout:
    header: list[str] = field(metadata=json_key("header"))
    """Every column name, in order."""
    outputs: dict[str, int] = field(metadata=json_key("outputs"))
    """The output index of each prediction column. -1 is a binary task's negative class."""
    label_texts: list[str] = field(metadata=json_key("spellings"))
    """The text that is written for each class."""
    expects_labels: bool = field(default=False, metadata=json_key("wants_labels"))
    """Whether the sample submission contains class labels instead of probabilities."""
    is_header_fixed: bool = field(default=False, metadata=json_key("strict"))
    """Whether the header comes from a sample submission, so that the metric cannot change it."""
    label_column: str | None = field(default=None, metadata=json_key("label_column", omit_none=True))
    """The column for the class label, if a binary submission has one in addition to the probability."""
    label_rate: float | None = field(default=None, metadata=json_key("label_rate", omit_none=True))
    """The fraction of positive labels in `label_column`, if the submissions' threshold is not 0.5."""
    label_threshold: float | None = field(default=None, metadata=json_key("label_threshold", omit_none=True))
    """The threshold that gave `label_rate` on the fit's test rows."""
    is_headerless: bool | None = field(default=None, metadata=json_key("headless", omit_none=True))
    """Whether text output omits the header row, as the sample submission does."""
    cell_format: CellFormat | None = field(default=None, metadata=json_key("cell", omit_none=True))
    """The format of a list or a label set in one cell."""
    depth: int | None = field(default=None, metadata=json_key("depth", omit_none=True))
    """The number of top classes in each cell of the sample submission."""
    long_format: LongFormat | None = field(default=None, metadata=json_key("long", omit_none=True))

    @classmethod
    def from_task(cls, task: Task) -> Self:
        """Return the default layout, with one column per output."""
        return cls(list(task.outputs), {name: index for index, name in enumerate(task.outputs)}, list(task.classes))

    def fit_label_threshold(self, test_predictions: Array) -> Self:
        """Return the layout with a fixed threshold, so that a row's label never depends on other rows."""
        if self.label_rate is None:
            return self
        return replace(self, label_threshold=float(np.quantile(test_predictions[0], 1 - self.label_rate)))

    def build_columns(
        self, task: Task, predictions: Array, codes: Array | None, levels: Sequence[float], top_k: int
    ) -> dict[str, Array | LabelCodes]:
        """Return the submission's prediction columns by name.

        `predictions` has shape `(outputs, rows)`. `codes` are a decision rule's results, if there is one: class
        indices, or indices into `levels` for regression. A nonzero `top_k` writes that many top classes or items.
        """
        if not top_k and codes is None:
            top_k = self.depth or 0
        if self.label_column:
            if codes is None and self.label_threshold is not None:
                codes = (predictions > self.label_threshold).astype(np.intp)
            labels = LabelCodes(task.predict_class_codes(predictions) if codes is None else codes)
            return {**dict.fromkeys(self.outputs, predictions[0]), self.label_column: labels}
        if codes is None and self.expects_labels and not top_k:
            codes = task.predict_class_codes(predictions)
        if (labels_in_one_column := self._build_single_column(task, predictions, codes, top_k)) is not None:
            return {self._get_single_column_name(task): labels_in_one_column}
        if codes is not None:
            if task.is_multilabel:
                return {name: LabelCodes(codes[[output]]) for name, output in self.outputs.items()}
            decided = to_one_hot(codes[0], len(task.outputs)) if task.is_multiclass else np.array(levels)[codes]
            predictions = decided.astype(np.int64)
        return {
            name: predictions[output] if output >= 0 else 1 - predictions[0] for name, output in self.outputs.items()
        }

    def build_list_columns(self, task: Task, lists: RaggedLists, top_k: int) -> dict[str, RaggedLists]:
        """The equivalent of `build_columns` for lists without padding."""
        return {self._get_single_column_name(task): lists.with_length(top_k or self.depth or len(lists))}

    def _get_single_column_name(self, task: Task) -> str:
        return next(iter(self.outputs)) if len(self.outputs) == 1 else task.target

    def _build_single_column(
        self, task: Task, predictions: Array, codes: Array | None, top_k: int
    ) -> LabelCodes | None:
        """Return the list, label set, top classes or class of each row; None if each output has a separate column."""
        if task.has_list_predictions:
            return LabelCodes(predictions[: top_k or None].astype(np.int32))
        if self.cell_format and codes is not None:
            return LabelCodes(np.where(codes > 0, np.arange(len(codes))[:, None], -1))
        if top_k:
            return LabelCodes(np.argsort(-predictions, axis=0, kind="stable")[:top_k])
        allows_single_column = len(self.outputs) == 1 or not self.is_header_fixed
        if codes is not None and task.has_classes and len(codes) == 1 and allows_single_column:
            return LabelCodes(codes)
        return None

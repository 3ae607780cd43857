"""Target columns as numbers: one row of indicators for each class, or the values themselves."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow.compute as pc

from kblend.data.arrow import from_numpy, from_strings
from kblend.data.cell_format import CellFormat
from kblend.data.items import ItemEncoder, join_items
from kblend.data.labels import match_labels
from kblend.data.table import Column
from kblend.data.task import Task
from kblend.utils.arrays import Array, find_top_class, has_fractions, to_one_hot
from kblend.utils.errors import DataError, UsageError, format_list

MAX_CLASSES = 2000


def build_task(columns: Sequence[Column], is_classification: bool, source: str = "y", positive: object = None) -> Task:
    """Return the classification or regression task for these target columns."""
    names = tuple(column.name for column in columns)
    if not is_classification:
        return Task.from_targets(names, names[0])
    if len(columns) > 1:
        if any(not column.is_fractional and len(column.encode_categories()[1]) > 2 for column in columns):
            raise DataError(
                f"Each of the targets {format_list(names)} must have two classes. Pass one --target at a time.",
                "target",
            )
        return Task.from_binary_targets(names, target=names[0])
    numbers = columns[0].numbers
    is_soft = numbers is not None and columns[0].is_fractional and 0 <= np.nanmin(numbers) <= np.nanmax(numbers) <= 1
    classes = ("0", "1") if is_soft else list_classes(columns[0], source)
    if positive is not None:
        indices = match_labels([str(positive)], classes)
        if indices is None or len(classes) > 2:
            raise UsageError(f"--positive must be one of two classes, and {names[0]!r} has {format_list(classes)}.")
        classes = classes if indices == [1] else classes[::-1]
    if len(classes) == 2:
        return Task.from_binary_targets(names, classes, names[0])
    return Task.from_classes(classes, names[0])


def list_classes(column: Column, source: str) -> tuple[str, ...]:
    """Return the sorted labels of a target column. Raise `DataError` if its values cannot be classes."""
    subject = f"The target {column.name!r} of {source}"
    if column.parse_error:
        _require_numbers(column, source)
    if column.is_fractional or column.distinct_count > min(MAX_CLASSES, max(20, len(column) // 2)):
        raise DataError(
            f"{subject} has {column.distinct_count:,} distinct values, too many for classes. Pass another --target.",
            "target",
        )
    labels = column.encode_categories()[1]
    if spreadsheet_errors := [label for label in labels if re.fullmatch(r"#[A-Z/0]+[!?]", label)]:
        raise DataError(
            f"{source} has {spreadsheet_errors[0]!r} in the target {column.name!r}. Correct it.", "not_a_number"
        )
    if len(labels) < 2:
        raise DataError(f"{subject} has only one class. Pass the column of true labels with --target.", "target")
    return tuple(labels)


def _require_numbers(column: Column, source: str) -> Array:
    if column.numbers is None:
        row, problem = column.find_first_non_number()
        raise DataError(
            f"{source} has {problem}, in row {row + 1:,} of the target {column.name!r}. Correct it, or pass another"
            " --target.",
            "not_a_number",
        )
    if (is_infinite := np.isinf(column.numbers)).any():
        raise DataError(
            f"{source} has inf in row {is_infinite.argmax() + 1:,} of the target {column.name!r}. Correct it.",
            "not_finite",
        )
    return column.numbers


def encode_classes(column: Column, classes: Sequence[str]) -> Array | None:
    """Return each row's class index, from its label or its number; NaN if missing. None if a value is neither."""
    codes, labels = column.encode_categories()
    indices = match_labels(labels, classes) or match_labels(labels, [str(index) for index in range(len(classes))])
    return None if indices is None else np.array([*indices, np.nan])[codes]


def to_class_indicators(codes: Array, task: Task) -> Array:
    """Return `(outputs, rows)` values for class indices."""
    return (
        np.where(np.isnan(codes), np.nan, to_one_hot(codes, len(task.outputs))) if task.is_multiclass else codes[None]
    )


def _encode_label_sets(column: Column, task: Task, source: str) -> Array:
    encoder = ItemEncoder()
    codes = encoder.encode_cells(column.text, source)
    labels = encoder.item_texts.to_pylist()
    if (indices := match_labels(labels, task.outputs)) is None:
        raise DataError(
            f"The labels of {source} ({format_list(labels)}) are not among {format_list(task.outputs)}. Check"
            " --target.",
            "target",
        )
    indicators = np.zeros((len(task.outputs) + 1, len(column)))
    indicators[np.array([*indices, -1])[codes], np.arange(len(column))] = 1
    return indicators[:-1]


def _encode_column(column: Column, task: Task, source: str, is_one_of_several: bool) -> Array:
    is_indicator = is_one_of_several and column.numbers is not None and np.nanmax(np.abs(column.numbers - 0.5)) == 0.5
    if not task.is_classification or column.is_fractional or is_indicator:
        return _require_numbers(column, source)[None]
    classes = column.encode_categories()[1] if is_one_of_several else task.classes
    if (codes := encode_classes(column, classes)) is None:
        raise DataError(
            f"The labels of {source} ({format_list(column.encode_categories()[1])}) are not the classes"
            f" {format_list(classes)}. Check --target.",
            "target",
        )
    return codes[None] if is_one_of_several else to_class_indicators(codes, task)


def encode_target(
    columns: Sequence[Column], task: Task, source: str = "y", item_encoder: ItemEncoder | None = None
) -> Array:
    """Return the `(outputs, rows)` target, with NaN where a label is missing."""
    if item_encoder:
        # pandas writes integers as 7.0 in a column with missing values.
        text = pc.replace_substring_regex(columns[0].text, r"^(\d+)\.0$", r"\1")
        lists = item_encoder.encode_cells(text, source).astype(np.float32)
        lists[:, lists[0] < 0] = np.nan
        return lists
    if task.is_distributional:
        values = _require_numbers(columns[0], source).astype(float)
        if task.has_distribution_rows:
            return np.where(np.isnan(values), np.nan, values <= np.array(task.output_levels)[:, None])
        return np.tile(values, (len(task.outputs), 1))
    if task.is_multilabel and len(columns) < len(task.outputs):
        return _encode_label_sets(columns[0], task, source)
    if task.is_multiclass and len(columns) > 1:
        votes = np.array([_require_numbers(column, source) for column in columns], float)
        totals = np.where(votes.any(axis=0), votes.sum(axis=0), np.nan)
        return votes if np.nanmax(np.abs(totals - 1), initial=0) < 1e-6 and votes.any(axis=0).all() else votes / totals
    return np.concatenate([_encode_column(column, task, source, len(columns) > 1) for column in columns], dtype=float)


def decode_target_columns(task: Task, y_true: Array, item_encoder: ItemEncoder | None = None) -> list[Column]:
    """Return the target as a user would save it. NaN stays missing."""
    if item_encoder:
        cells = join_items(CellFormat("|"), item_encoder.item_texts, np.nan_to_num(y_true, nan=-1))
        return [Column(task.target, cells)]
    if task.is_distributional and task.has_distribution_rows:
        levels = np.array(task.output_levels)
        values = np.append(levels, levels[-1] + 1)[np.count_nonzero(y_true == 0, axis=0)]
        return [Column(task.target, np.where(np.isnan(y_true[0]), np.nan, values))]
    if task.is_distributional:
        return [Column(task.target, y_true[0])]
    if not task.is_single_label or has_fractions(y_true):
        return [Column(name, values) for name, values in zip(task.outputs, y_true)]
    codes = np.where(
        np.isnan(y_true[0]), len(task.classes), find_top_class(y_true) if task.is_multiclass else y_true[0]
    )
    return [Column(task.target, from_strings([*task.classes, ""]).take(from_numpy(codes.astype(np.int64))))]

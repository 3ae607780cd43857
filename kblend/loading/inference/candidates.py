"""Grouping a table's columns into candidate models: one column, or one for each output."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from kblend.data.labels import sort_labels
from kblend.data.plan import EXPECTED_VALUE, LABELS, LOGIT_PAIR, Source
from kblend.data.table import Column
from kblend.data.task import Task
from kblend.io.vocabulary import is_model_name, is_prediction_name, strip_role_tokens
from kblend.loading.inference import statistics
from kblend.loading.inference.lists import has_list_cells
from kblend.loading.inference.outputs import find_probability_run, match_outputs
from kblend.loading.inference.profiles import AlignedSample, TableProfile, get_names
from kblend.loading.inference.statistics import is_categorical, is_continuous, is_probability, is_sum_one
from kblend.loading.inputs import format_model_number
from kblend.loading.targets import encode_classes, to_class_indicators
from kblend.utils.arrays import Array, sigmoid, softmax


@dataclass(frozen=True, eq=False)
class Candidate:
    """Columns that may be one model's predictions in one split."""

    profile: TableProfile
    columns: Sequence[Column]
    name: str
    """The part of the columns' names that is not an output's; empty for an array."""
    source: Source
    """What is decided about how to read them."""
    is_positional: bool = False
    """Whether no name says which output each column is."""
    is_one_of_several: bool = False
    """Whether its table has other models, so that `name` and not the file's name identifies it."""
    reason: str = ""

    @property
    def label(self) -> str:
        return f"{self.name!r} of {self.profile.label}" if self.name else self.profile.label

    @property
    def selector(self) -> str:
        """A pattern for `--models` or `--exclude` that matches it."""
        is_column = self.name and len(self.profile.value_columns) > len(self.columns)
        return self.name if is_column else self.profile.block_name or self.profile.file.address

    @property
    def has_hard_labels(self) -> bool:
        return not any(map(is_continuous, self.columns))

    @property
    def has_prediction_name(self) -> bool:
        return is_prediction_name(self.name)

    @property
    def has_model_name(self) -> bool:
        return is_model_name(self.name)

    @property
    def spellings(self) -> tuple[str, ...]:
        return self.name, strip_role_tokens(self.name), self.profile.block_name

    def with_source(self, **changes: object) -> "Candidate":
        return replace(self, source=replace(self.source, **changes))  # type: ignore[arg-type]

    def get_values(self, sample: AlignedSample, task: Task) -> Array:
        """Return the `(outputs, rows)` sample of the first set of columns, on the scale of the file."""
        if self.source.scale == LABELS:
            codes = encode_classes(sample.get_column(self.profile, self.columns[0]), task.classes)
            return to_class_indicators(np.full(len(sample.indices), np.nan) if codes is None else codes, task)
        if self.source.scale == LOGIT_PAIR:
            return sigmoid(np.diff(sample.get_values(self.profile, self.columns[:2]), axis=0))
        if self.source.levels:
            values = sample.get_values(self.profile, self.columns)
            probabilities = values if is_probability(self.columns[0]) else softmax(values)
            return (np.array(self.source.levels) @ probabilities)[None]
        return sample.get_values(self.profile, self.columns[: len(task.outputs)])


def build_candidate(profile: TableProfile, columns: Sequence[Column], name: str, **changes: object) -> Candidate:
    source, statement = profile.table.spec.to_source(), profile.file.statement
    if statement:
        changes = {key: value for key, value in changes.items() if getattr(statement, key) is None}
        stated = {key: getattr(statement, key) for key in ("files", "scale", "divisor", "offset", "zeros", "levels")}
        source = replace(source, **stated)
    return Candidate(profile, columns, name, replace(source, columns=get_names(columns), **changes))  # type: ignore[arg-type]


def group_columns(
    profile: TableProfile, columns: Sequence[Column], task: Task, levels: Sequence[str] = ()
) -> list[Candidate]:
    """Return the candidates among `columns`. `levels` are the values of an ordinal regression target."""
    if not columns:
        return []
    if task.has_list_predictions:
        lists = list(filter(has_list_cells, columns)) or [column for column in columns if not column.is_fractional]
        return [build_candidate(profile, [column], _get_name(profile, column)) for column in lists or columns[-1:]]
    statement = profile.file.statement
    if statement and statement.columns and profile.table.table.select_columns(statement.columns):
        return [replace(_build_stated_candidate(profile, columns, task), reason="stated")]
    numeric = [column for column in columns if column.numbers is not None or is_continuous(column)]
    if len(task.outputs) > 1:
        candidates = _group_outputs(profile, numeric, task)
    elif task.is_binary:
        candidates = _group_class_pairs(profile, numeric, task)
    else:
        candidates = _group_class_probabilities(profile, numeric, levels)
    grouped = {column for candidate in candidates for column in _list_covered_columns(candidate, numeric)}
    singles = [column for column in columns if column not in grouped]
    if len(task.outputs) == 1 and profile.table.table.is_transposed and singles:
        return [*candidates, build_candidate(profile, singles, "")]
    for column in singles:
        if _contains_labels(column, task, is_alone=len(columns) == 1):
            candidates.append(build_candidate(profile, [column], _get_name(profile, column), scale=LABELS))
        elif len(task.outputs) == 1 and (column in numeric or (len(columns) == 1 and profile.has_header)):
            candidates.append(build_candidate(profile, [column], _get_name(profile, column)))
    return candidates


def _get_name(profile: TableProfile, column: Column) -> str:
    if profile.has_header:
        return column.name
    return format_model_number(profile.value_columns.index(column)) if len(profile.value_columns) > 1 else ""


def _list_covered_columns(candidate: Candidate, numeric: Sequence[Column]) -> list[Column]:
    """Return the candidate's columns and, for a binary model's positive class, the column of its negative class."""
    column = candidate.columns[0]
    neighbors = numeric[max(numeric.index(column) - 1, 0) : numeric.index(column) + 2]
    return [*candidate.columns, *(other for other in neighbors if is_sum_one([column, other]))]


def _build_stated_candidate(profile: TableProfile, columns: Sequence[Column], task: Task) -> Candidate:
    if len(columns) == 1 and _contains_labels(columns[0], task, is_alone=True):
        return build_candidate(profile, columns, "", scale=LABELS)
    if task.is_binary and len(columns) == 2 and _are_logit_pair(columns):
        return build_candidate(profile, columns, "", scale=LOGIT_PAIR)
    return build_candidate(profile, columns, "")


def _contains_labels(column: Column, task: Task, is_alone: bool) -> bool:
    """Return whether the column has class labels that must be encoded. 0 and 1 are probabilities already."""
    if not task.has_classes or task.is_multilabel or is_continuous(column):
        return False
    if task.is_binary and column.numbers is not None and (is_probability(column) or column.distinct_count > 2):
        return False
    if task.has_label_predictions and is_alone:
        return True
    return is_categorical(column) and (
        is_alone or encode_classes(statistics.sample_column(column), task.classes) is not None
    )


def _group_outputs(profile: TableProfile, columns: Sequence[Column], task: Task) -> list[Candidate]:
    if profile.table.pivot:
        return _group_pivoted_outputs(profile, columns, profile.table.pivot.origins, task)
    width = len(task.outputs)
    if profile.has_header:
        groups = match_outputs(columns, task.outputs)
        numbered = {} if groups else match_outputs(columns, task.outputs, allows_numbers=True)
        if groups or numbered:
            candidates = [build_candidate(profile, group, name) for name, group in (groups or numbered).items()]
            return [replace(candidate, is_positional=bool(numbered)) for candidate in candidates]
        fractional = [column for column in columns if column.is_fractional]
        options = (find_probability_run(columns) if task.is_multiclass else [], columns, fractional)
        columns = next((option for option in options if len(option) == width), [])
    if not columns or len(columns) % width:
        return []
    return [replace(build_candidate(profile, columns, ""), is_positional=True)]


def _group_pivoted_outputs(
    profile: TableProfile, columns: Sequence[Column], origins: Mapping[str, tuple[str, str]], task: Task
) -> list[Candidate]:
    """Return a candidate for each column of the long table that has every output."""
    parts: dict[str, dict[str, Column]] = defaultdict(dict)
    for column in columns:
        if column.name in origins:
            long_name, output = origins[column.name]
            parts[long_name][output] = column
    candidates = []
    for name, by_output in parts.items():
        if groups := match_outputs([column.with_name(output) for output, column in by_output.items()], task.outputs):
            ordered = [by_output[column.name] for column in next(iter(groups.values()))]
            candidates.append(build_candidate(profile, ordered, name if profile.has_header else ""))
    return candidates


def _are_logit_pair(columns: Sequence[Column]) -> bool:
    if is_probability(columns[0]) or any(column.numbers is None for column in columns):
        return False
    values = (statistics.to_floats(statistics.sample_column(column)) for column in columns)
    return statistics.compute_rank_correlation(*values) < 0


def _group_class_pairs(profile: TableProfile, columns: Sequence[Column], task: Task) -> list[Candidate]:
    """Return a candidate for each two columns that are the scores of the negative and the positive class."""
    classes = sort_labels(task.classes)
    pairs = match_outputs(columns, classes, allows_numbers=True) if profile.has_header else {}
    if not pairs and len(run := find_probability_run(columns) or (columns if not profile.has_header else [])) == 2:
        pairs = {"": list(run)}
    candidates = []
    for name, pair in pairs.items():
        negative, positive = pair if classes[1] == task.classes[1] else pair[::-1]
        if is_sum_one(pair) and (negative.is_fractional or len(columns) == 2):
            candidates.append(build_candidate(profile, [positive], name))
        elif _are_logit_pair(pair):
            candidates.append(build_candidate(profile, [negative, positive], name, scale=LOGIT_PAIR))
    return candidates


def _group_class_probabilities(
    profile: TableProfile, columns: Sequence[Column], levels: Sequence[str]
) -> list[Candidate]:
    """Return the classifiers of an ordinal target. Each enters the blend as its expected value."""
    if not 2 < len(levels) <= len(columns):
        return []
    groups = (match_outputs(columns, levels, allows_numbers=True) if profile.has_header else {}) or {"": list(columns)}
    return [
        build_candidate(profile, group, name, scale=EXPECTED_VALUE, levels=tuple(map(float, levels)))
        for name, group in groups.items()
        if len(group) == len(levels) and is_sum_one(group)
    ]

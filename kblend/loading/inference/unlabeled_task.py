"""The task, as far as predictions without labels show it."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow.compute as pc

from kblend.data.arrow import to_numpy
from kblend.data.labels import as_boolean, normalize_label, normalize_name, sort_labels
from kblend.data.table import Column
from kblend.data.task import Task
from kblend.data.task_traits import CLASSIFICATION_KINDS
from kblend.loading.inference.lists import describe_unsupported_cells, has_list_cells
from kblend.loading.inference.outputs import match_outputs, strip_shared_role_tokens
from kblend.loading.inference.profiles import AlignedSample, TableProfile, get_names
from kblend.loading.inference.request import InferenceRequest
from kblend.loading.inference.statistics import is_categorical, is_continuous, is_sum_one, sample_column, to_floats
from kblend.loading.inference.task import (
    ColumnsByTable,
    build_unsupported_cells_error,
    infer_distribution_task,
    infer_list_task,
)
from kblend.utils.errors import DataError, format_list

MAX_LOGIT = 100
MIN_LABEL_AGREEMENT = 0.1
"""Models give exactly the same label in at least this fraction of the rows, and hardly ever the same text."""


def infer_unlabeled_task(
    columns: ColumnsByTable, sample_columns: Sequence[Column], sample: AlignedSample, request: InferenceRequest
) -> Task:
    stated = request.stated
    if stated.task and (outputs := stated.outputs or (stated.classes if stated.task == "multiclass" else None)):
        return Task(stated.task, outputs, stated.classes or (), "target" if stated.task == "multiclass" else outputs[0])
    if task := _infer_text_task(columns, sample, request) or infer_distribution_task(None, columns, request):
        return task
    headers = Counter(tuple(column.key for column in found) for profile, found in columns.items() if profile.has_header)
    profile, usual = min(
        columns.items(),
        key=lambda item: (len(item[1]), not item[0].has_header, -headers[tuple(column.key for column in item[1])]),
    )
    is_distribution = any(map(is_sum_one, columns.values())) and len(usual) > 1
    names = strip_shared_role_tokens(get_names(usual))
    names = names if match_outputs(usual, names) else get_names(usual)
    # Columns are outputs if several files or the sample have them. Those of a single file are models.
    is_shared = sum(bool(match_outputs(found, names, allows_numbers=True)) for found in columns.values()) > 1
    if not is_distribution and (
        not (is_shared or len(sample_columns) == len(usual)) or profile.table.table.is_transposed
    ):
        names = names[:1]
    values = [
        np.nan_to_num([to_floats(sample_column(column)) for column in found], nan=0.5) for found in columns.values()
    ]
    are_probabilities = [table.min() > -1e-6 and table.max() < 1 + 1e-6 for table in values]
    are_logits = [table.min() < -1 and np.abs(table).max() < MAX_LOGIT for table in values]
    if is_distribution and len(names) == 2 and len(sample_columns) == 1:
        output = sample_columns[0]
        classes = sorted(sort_labels(names), key=lambda name: normalize_name(name) == output.key)
        return Task.from_binary_targets((output.name,), tuple(classes), output.name)
    if (
        is_distribution
        or stated.task == "multiclass"
        or (len(names) > 2 and is_sum_one(sample_columns) and all(are_logits))
    ):
        return Task.from_classes(names)
    target_name = names[0] if profile.has_header else "prediction"
    is_bounded = 2 * sum(are_probabilities) >= len(values) and all(map(np.logical_or, are_probabilities, are_logits))
    if stated.task in CLASSIFICATION_KINDS or (is_bounded and not stated.task):
        return Task.from_binary_targets(names, target=target_name)
    return Task.from_targets(names, target_name)


def _is_text(column: Column) -> bool:
    return (column.numbers is None and not is_continuous(column)) or (
        not column.is_text and column.values.dtype == bool
    )


def _infer_text_task(columns: ColumnsByTable, sample: AlignedSample, request: InferenceRequest) -> Task | None:
    """Return the task of lists, or of labels that can only be voted on."""
    texts = {profile: found[0] for profile, found in columns.items() if len(found) == 1 and _is_text(found[0])}
    if request.stated.task == "lists" or not texts:
        return infer_list_task(columns, None, request)
    first, column = next(iter(texts.items()))
    cells = [sample.get_column(profile, text).text for profile, text in list(texts.items())[:5]]
    do_agree = any(to_numpy(pc.equal(cells[0], other)).mean() >= MIN_LABEL_AGREEMENT for other in cells[1:])
    is_sentence = describe_unsupported_cells(column) == "free text"
    if any(map(has_list_cells, texts.values())) and not (do_agree and is_sentence):
        return infer_list_task(columns, None, request)
    if not (do_agree or is_categorical(column)):
        raise build_unsupported_cells_error(first, column, "free text")
    if scored := [profile.label for profile, found in columns.items() if len(found) > 1 or found[0].is_fractional]:
        if 2 * len(texts) <= len(columns) and any(
            len(found) == 1 and found[0].is_fractional for found in columns.values()
        ):
            return None
        raise DataError(
            f"{format_list(scored)} contain scores or a column for each class, and {first.label} contains labels. Save"
            " them in one form, or omit some with --exclude.",
            "columns",
        )
    labels = {profile: found[0].encode_categories()[1] for profile, found in columns.items()}
    return Task("labels", (column.name,), _merge_label_spellings(labels))


def _merge_label_spellings(labels: Mapping[TableProfile, Sequence[str]]) -> tuple[str, ...]:
    """Return each class as most files spell it. Case distinguishes classes only if one file has both spellings."""
    all_labels = [label for file_labels in labels.values() for label in file_labels]
    all_labels.sort(key=lambda label: (label.isdigit(), label))
    are_booleans = all(map(as_boolean, all_labels))
    is_case_sensitive = any(len(set(map(str.casefold, found))) < len(found) for found in labels.values())

    def get_key(label: str) -> str | None:
        return as_boolean(label) if are_booleans else normalize_label(label if is_case_sensitive else label.casefold())

    file_counts = Counter(key for found in labels.values() for key in set(map(get_key, found)))
    has_shared_labels = max(file_counts.values(), default=0) > 1
    for profile, file_labels in labels.items():
        are_unique = all(file_counts[get_key(label)] == 1 for label in file_labels)
        if has_shared_labels and len(file_labels) > 1 and are_unique:
            raise DataError(
                f"{profile.label} has the labels {format_list(file_labels)}, which no other file has. Spell them the"
                " same way, or omit the file with --exclude.",
                "columns",
            )
    spellings: dict[str | None, str] = {"0": "False", "1": "True"} if are_booleans else {}
    spellings |= {get_key(label): label for label, _ in reversed(Counter(all_labels).most_common())}
    return tuple(sort_labels(list(spellings.values())))

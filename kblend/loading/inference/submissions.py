"""Which columns of the test tables are predictions. There are no labels here, so the other tables are the evidence."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np

from kblend.data.table import Column
from kblend.io.vocabulary import build_pairing_key, is_label_name, strip_fold_number
from kblend.loading.inference.candidates import Candidate
from kblend.loading.inference.outputs import get_output_key
from kblend.loading.inference.profiles import (
    AlignedSample,
    TableProfile,
    get_names,
    is_diagnostic_name,
    list_eligible_columns,
)
from kblend.loading.inference.request import InferenceRequest
from kblend.loading.inference.statistics import are_equal, is_continuous, is_cumulative, is_decision, is_sum_one
from kblend.loading.inference.task import ColumnsByTable
from kblend.loading.keys import are_identical
from kblend.loading.template import find_common_column
from kblend.utils.errors import DataError

MAX_COMPARED_TABLE_COUNT = 7
MAX_COMPARED_SCORE_COUNT = 5


def list_unlabeled_columns(
    profiles: Sequence[TableProfile], sample_columns: Sequence[Column], sample: AlignedSample, request: InferenceRequest
) -> dict[TableProfile, list[Column]]:
    """Return each table's columns without those that are equal in all files, or are decisions on another column."""
    columns = {profile: list_eligible_columns(profile, request) for profile in profiles}
    columns = {profile: found for profile, found in columns.items() if found}
    if not columns or any(profile.file.statement and profile.file.statement.columns for profile in profiles):
        return columns
    narrowest = min(columns, key=lambda profile: len(columns[profile]))
    if is_cumulative(columns[narrowest]):
        return columns
    dropped_keys: set[str] = set()
    if len(columns[narrowest]) > 1:
        dropped_keys |= _find_copied_keys(narrowest, columns[narrowest], profiles, sample)
        dropped_keys |= {column.key for column in columns[narrowest] if _is_always_decision(column, columns, sample)}
    sample_keys = {column.key for column in sample_columns}
    for profile, kept in columns.items():
        kept = [column for column in kept if column.key not in dropped_keys] or kept
        if not is_sum_one(kept):
            kept = [column for column in kept if column.key in sample_keys] or kept
        numeric = [column for column in kept if not _is_text(column)]
        if numeric and len(numeric) < len(kept) and len(columns) > 1:
            _validate_text_column(profile, next(filter(_is_text, kept)), list(columns), sample)
        columns[profile] = numeric or kept
    return columns


def _is_text(column: Column) -> bool:
    return column.numbers is None and not is_continuous(column)


def _find_copied_keys(
    profile: TableProfile, columns: Sequence[Column], profiles: Sequence[TableProfile], sample: AlignedSample
) -> set[str]:
    """Return the keys of the `columns` that are equal in all `profiles`. At least one column is not among them."""
    aligned = [other.table for other in profiles if other.table in sample.alignment.rows]
    if len(aligned) < 2 or not profile.has_header:
        return set()
    keys = set()
    compared = profiles[:MAX_COMPARED_TABLE_COUNT]
    for column in columns:
        copies = [sample.get_column(other, copy) for other in compared if (copy := other.get_column(column.name))]
        are_samples_equal = all(are_equal(sample.get_column(profile, column), copy) for copy in copies)
        if len(copies) > 1 and are_samples_equal and find_common_column(column.name, sample.alignment, aligned):
            keys.add(column.key)
    is_text = {column.key: _is_text(column) for column in columns}
    if len(keys) < len(is_text):
        return keys
    return set() if all(is_text.values()) else {key for key in keys if is_text[key]}


def _validate_text_column(
    profile: TableProfile, column: Column, profiles: Sequence[TableProfile], sample: AlignedSample
) -> None:
    for other in profiles:
        copy = other.get_column(column.name)
        if copy and not are_identical(sample.get_column(other, copy), sample.get_column(profile, column)):
            raise DataError(
                f"{other.label} and {profile.label} differ in the text column {column.name!r}, which cannot be blended."
                " Save it the same way in all files, pass it with --id, or list the prediction columns in a plan.",
                "columns",
            )


def _is_always_decision(column: Column, columns: ColumnsByTable, sample: AlignedSample) -> bool:
    """Return whether, in each table, the column with this name contains labels that are derived from its scores."""
    return all(
        _is_decision_column(profile.get_column(column.name) or column, profile, columns[profile], sample)
        for profile in list(columns)[:MAX_COMPARED_TABLE_COUNT]
    )


def _is_decision_column(
    column: Column, profile: TableProfile, columns: Sequence[Column], sample: AlignedSample
) -> bool:
    scores = [sample.get_column(profile, other) for other in columns if other.is_fractional]
    if column.is_fractional or not scores or column not in profile.value_columns:
        return False
    labels = sample.get_column(profile, column)
    if len(scores) > 1 and is_decision(labels, scores):
        return True
    return any(is_decision(labels, [score]) for score in scores[:MAX_COMPARED_SCORE_COUNT])


def select_test_candidates(
    candidates: Sequence[Candidate],
    oof_models: Sequence[Candidate],
    output_names: Sequence[str],
    request: InferenceRequest,
) -> list[Candidate]:
    """Return the candidates of one test table that may be models.

    `output_names` are those of the target and the sample. A column with such a name is the prediction only if no other
    is named as one, since a labeled hold-out set has the target there.
    """
    candidates = _merge_fold_columns(candidates)
    if len(candidates) < 2:
        return candidates
    oof_names = {model.name for model in oof_models}
    table_names = {model.profile.block_name or model.profile.file.stem for model in oof_models}
    oof_keys = {build_pairing_key(name, is_loose=True) for name in oof_names | table_names} - {""}
    output_keys = set(map(get_output_key, output_names)) - {""}

    def is_named(candidate: Candidate) -> bool:
        has_counterpart = candidate.name in oof_names or build_pairing_key(candidate.name, is_loose=True) in oof_keys
        is_prediction = candidate.has_prediction_name or candidate.has_model_name
        return has_counterpart or (is_prediction and not is_diagnostic_name(candidate.name))

    filled = [candidate for candidate in candidates if not _is_empty(candidate.columns[0])]
    are_oof_continuous = not any(model.has_hard_labels for model in oof_models)
    continuous = [candidate for candidate in filled if not candidate.has_hard_labels] if are_oof_continuous else []
    eligible = continuous or filled
    as_output = [
        candidate
        for candidate in eligible
        if get_output_key(candidate.name) in output_keys or is_label_name(candidate.name)
    ]
    as_target = [
        candidate for candidate in as_output if get_output_key(candidate.name) == get_output_key(output_names[0]) != ""
    ]
    selected = list(filter(is_named, eligible)) or as_target or as_output or eligible
    for candidate in set(candidates) - set(selected):
        for column in candidate.columns:
            request.ignore(
                candidate.profile.label, column.name, "no OOF model has its name, and it is not named as a prediction"
            )
    return selected


def _is_empty(column: Column) -> bool:
    return column.numbers is not None and bool(np.isnan(column.numbers).all())


def _merge_fold_columns(candidates: Sequence[Candidate]) -> list[Candidate]:
    """Average columns that differ only in a fold number, and drop a column that is their mean."""
    groups: dict[str, list[Candidate]] = defaultdict(list)
    for candidate in candidates:
        name = strip_fold_number(candidate.name) if "fold" in candidate.name.casefold() else candidate.name
        groups[name].append(candidate)
    merged = []
    for name, group in groups.items():
        if len(group) > 1 and "fold" in group[0].name.casefold():
            columns = [column for candidate in group for column in candidate.columns]
            merged.append(
                replace(group[0], columns=columns, name=name or "pred").with_source(columns=get_names(columns))
            )
        else:
            merged += group
    return merged


def merge_fold_files(candidates: Sequence[Candidate], oof_models: Sequence[Candidate]) -> list[Candidate]:
    """Average test files that differ only in a fold number, unless the OOF models are named with those numbers."""
    oof_keys = {build_pairing_key(" ".join(model.profile.file.names)) for model in oof_models}
    groups: dict[Hashable, list[Candidate]] = defaultdict(list)
    for candidate in candidates:
        file = candidate.profile.file
        names = tuple(map(strip_fold_number, file.names))
        is_fold = names != file.names and bool(oof_models) and build_pairing_key(" ".join(file.names)) not in oof_keys
        key: Hashable = names if is_fold else candidate
        if file.model_name is not None and not file.statement:
            key = file.model_name
        groups[key, candidate.name, candidate.profile.block_name].append(candidate)
    merged = []
    for first, *rest in groups.values():
        if rest:
            *directories, stem = map(strip_fold_number, first.profile.file.names)
            file = replace(first.profile.file, stem=stem, directories=tuple(directories))
            profile = replace(first.profile, file=file)
            files = tuple(candidate.profile.file.address for candidate in (first, *rest))
            first = replace(first, profile=profile).with_source(files=files)
        merged.append(first)
    return merged

"""Inference for the OOF split: the target, the row alignment, the task and the models."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from kblend.data.plan import Source
from kblend.data.table import Column
from kblend.data.task import Task
from kblend.io.vocabulary import is_fold_name, is_label_name, is_model_name, strip_role_tokens
from kblend.loading.alignment import RowAlignment, select_oof_reference
from kblend.loading.inference import order
from kblend.loading.inference.candidates import Candidate, group_columns
from kblend.loading.inference.folds import FoldColumn, find_fold_column, infer_folds
from kblend.loading.inference.models import ModelEvidence, ModelSelection
from kblend.loading.inference.outputs import get_output_key
from kblend.loading.inference.profiles import AlignedSample, TableProfile, list_eligible_columns, select_predictors
from kblend.loading.inference.request import InferenceRequest
from kblend.loading.inference.statistics import SAMPLE_ROW_COUNT, are_equal, are_equivalent, is_categorical
from kblend.loading.inference.target import Target, agree_mostly
from kblend.loading.inference.task import ColumnsByTable, infer_labeled_task
from kblend.loading.targets import encode_target
from kblend.utils.errors import DataError, format_list

MIN_RARE_CLASS_COUNT = 50
"""The sample is enlarged until it has about this many rows of the rarer of two classes."""
MIN_CLASS_RATE = 1e-4
"""A rarer class does not enlarge the sample further."""
MAX_TASK_TABLE_COUNT = 30
MAX_FEATURE_TABLE_COUNT = 7


@dataclass
class OofSplit:
    """The aligned tables of the OOF split."""

    profiles: list[TableProfile]
    target: Target | None
    train: TableProfile | None
    sample: AlignedSample
    orders: dict[TableProfile, str | None]
    folds: FoldColumn | None

    def get_source(self, profile: TableProfile) -> Source:
        return replace(profile.table.spec.to_source(), order=self.orders.get(profile))


def align_oof_split(
    profiles: Sequence[TableProfile],
    target: Target | None,
    train: TableProfile | None,
    fold_tables: Sequence[TableProfile],
    request: InferenceRequest,
) -> OofSplit:
    labels = target.profile if target else None
    reference = select_oof_reference(
        [profile.table for profile in profiles], labels.table if labels else None, request.keeps_incomplete_rows
    )
    sample = AlignedSample(RowAlignment(reference, request.matches), _choose_sample_size(target))
    sample.alignment.precompute_matches(profile.table for profile in profiles if profile.table.ids)
    leader = next(profile for profile in (*profiles, labels) if profile and profile.table is reference)
    orders: dict[TableProfile, str | None] = {}
    if target and target.profile.table is not reference:
        evidence = order.build_peer_evidence(target.profile, target.columns, leader, sample, request)
        orders[target.profile] = order.align_profile(target.profile, sample, evidence, request)
    label_tables = [*fold_tables, *filter(None, [labels, train])]
    tables = dict.fromkeys([*label_tables, *profiles])
    alignment = sample.alignment
    for profile in sorted(tables, key=lambda profile: (not profile.table.ids, profile in profiles)):
        if profile not in orders:
            if target:
                evidence = order.build_oof_evidence(profile, target, sample, request)
            else:
                evidence = order.build_peer_evidence(profile, (), leader, sample, request)
            is_fold_list = profile in fold_tables and not target
            orders[profile] = order.align_profile(profile, sample, None if is_fold_list else evidence, request)
        if not alignment.fold_column and profile.table in alignment.rows and (folds := find_fold_column(profile)):
            alignment.fold_column = folds.column.take(alignment.rows[profile.table])
    return OofSplit(list(profiles), target, train, sample, orders, infer_folds(label_tables, profiles, sample, request))


def _choose_sample_size(target: Target | None) -> int:
    if not target or target.columns[0].is_fractional or target.columns[0].distinct_count != 2:
        return SAMPLE_ROW_COUNT
    codes = target.columns[0].encode_categories()[0]
    rate = min(np.mean(codes == 1), np.mean(codes != 1))
    return int(max(SAMPLE_ROW_COUNT, MIN_RARE_CLASS_COUNT / max(rate, MIN_CLASS_RATE)))


def find_target_copies(
    profile: TableProfile, target: Target, sample: AlignedSample, request: InferenceRequest
) -> list[Column]:
    """Return the columns of an OOF table that are the target again, in any spelling or units."""
    y_samples = {column.key: sample.get_column(target.profile, column) for column in target.columns}
    columns, copies = profile.value_columns, []
    stated = (profile.file.statement and profile.file.statement.columns) or ()
    is_sole_prediction = len(columns) == 1 and profile.has_role_name and not is_label_name(profile.file.stem)
    for column in columns:
        if column in target.columns:
            copies.append(column)
            continue
        name = profile.get_name(column)
        is_named_as_model = profile.has_header and is_model_name(name) and not is_label_name(name)
        if is_sole_prediction or is_named_as_model or column.name in stated:
            continue
        values = sample.get_column(profile, column)
        y_sample = y_samples.get(column.key, y_samples[target.columns[0].key])
        is_named = column.key in y_samples or is_label_name(name)
        may_be_recoded = is_named or not column.is_fractional or len(columns) > 2
        if (is_named and are_equal(values, y_sample)) or (may_be_recoded and are_equivalent(values, y_sample)):
            copies.append(column)
        elif is_named and len(columns) > 1 and agree_mostly(values, y_sample):
            copies.append(column)
            message = (
                f"Some values of {column.name!r} in {profile.label} differ from those of {target.profile.label}, which"
                " are used."
            )
            request.diagnostics.add_finding(profile.label, "labels_differ", message, "warning")
    return copies


def infer_oof_models(
    split: OofSplit, output_names: Sequence[str], test_keys: Collection[str], request: InferenceRequest
) -> tuple[list[Candidate], ModelEvidence, tuple[str, ...]]:
    """Return the models, the evidence on which they were chosen, and the levels of an ordinal target."""
    target, sample, diagnostics = split.target, split.sample, request.diagnostics
    assert target
    copies = {profile: find_target_copies(profile, target, sample, request) for profile in split.profiles}
    columns = {}
    for profile in split.profiles:
        with diagnostics.collect_errors(profile.file.model_name or profile.file.stem):
            order.validate_target_copy(profile, target, sample)
            eligible = list_eligible_columns(profile, request)
            columns[profile] = [column for column in eligible if column not in copies[profile]]
        for column in copies[profile]:
            reason = target.reason if column in target.columns else "it is a copy of the target"
            diagnostics.assign_role(profile.label, column.name, "truth", reason)
    predictors = _select_task_columns(columns, target)
    if request.stated.task == "spread":
        # The spread is named as a diagnostic, such as `std` or `confidence`.
        predictors = {profile: columns[profile] for profile in predictors}
    task = request.task or infer_labeled_task(target, predictors, output_names, sample, request)
    evidence = ModelEvidence(task, sample, _encode_sample(target, task, sample), copies, request.is_scale_free)
    y_true = target.columns[0]
    is_ordinal = task.is_single_target_regression and y_true.numbers is not None and is_categorical(y_true)
    levels = tuple(y_true.encode_categories()[1]) if is_ordinal else ()
    models = []
    for profile, table_columns in columns.items():
        candidates = group_columns(profile, table_columns, task, levels)
        if not candidates:
            report_unusable_table(profile, table_columns, task, request)
            continue
        feature_tables = _list_feature_tables(split, profile, table_columns, len(candidates))
        selected = ModelSelection(candidates, evidence, test_keys, feature_tables, request).select_models()
        for model in selected:
            is_one_of_several = len(selected) > 1 or is_partial_selection(model, candidates, request)
            models.append(replace(model, is_one_of_several=is_one_of_several).with_source(order=split.orders[profile]))
    return models, evidence, levels


def _select_task_columns(columns: ColumnsByTable, target: Target) -> ColumnsByTable:
    """Return the columns from which the task is inferred. Tables that are named as data are the last resort."""
    profiles = [profile for profile in columns if columns[profile]]
    profiles = [profile for profile in profiles if not profile.has_metadata_name] or profiles
    if not profiles:
        raise DataError(
            f"{target.profile.label} has no column besides the target that could be a prediction. Check --oof and"
            " --target.",
            "nothing_left",
        )
    return {profile: select_predictors(profile, columns[profile]) for profile in profiles[:MAX_TASK_TABLE_COUNT]}


def _list_feature_tables(
    split: OofSplit, profile: TableProfile, columns: Sequence[Column], candidate_count: int
) -> list[TableProfile]:
    """Return the tables whose columns may show that a candidate of `profile` is a feature."""
    assert split.target
    may_have_features = profile.has_metadata_name or len(select_predictors(profile, columns)) < len(columns)

    def is_comparable(table: TableProfile) -> bool:
        has_other_header = table.table.table.header != profile.table.table.header
        return may_have_features or table not in split.profiles or (candidate_count > 1 and has_other_header)

    tables = dict.fromkeys([split.target.profile, split.train, *split.profiles[:MAX_FEATURE_TABLE_COUNT]])
    return [table for table in tables if table and is_comparable(table)]


def is_partial_selection(model: Candidate, candidates: Sequence[Candidate], request: InferenceRequest) -> bool:
    """Return whether the options have left one model of a table of several, which keeps its column's name."""
    if request.included.patterns:
        return len(candidates) > 1 and request.included.match(*model.spellings)
    names = (
        column.name for column in model.profile.value_columns if column.is_fractional and column not in model.columns
    )
    has_excluded = model.profile.has_header and any(
        request.excluded.match(name, strip_role_tokens(name)) for name in names
    )
    return has_excluded and bool(get_output_key(model.name))


def report_unusable_table(
    profile: TableProfile, columns: Sequence[Column], task: Task, request: InferenceRequest
) -> None:
    """Raise for a table of predictions whose columns do not fit the task, and ignore any other."""
    is_expected = (profile.has_role_name or profile.file.is_explicit) and not profile.has_metadata_name
    if is_expected and any(column.is_fractional for column in columns) and not is_fold_name(profile.file.stem):
        error = DataError(
            f"{profile.label} has the value columns {format_list(column.name for column in columns)}, and a model needs"
            f" one for each of {format_list(task.outputs)}. Correct the file, list its `columns` in a plan, or omit it"
            " with --exclude.",
            "columns",
        )
        request.diagnostics.add_error(profile.file.model_name or profile.file.stem, error)
    else:
        request.ignore(profile.label, "", "it has no column that could be a prediction")


def _encode_sample(target: Target, task: Task, sample: AlignedSample) -> np.ndarray:
    """Invalid labels count as missing here. Execution reports them, with their row."""
    try:
        if not task.has_list_predictions:
            return encode_target([sample.get_column(target.profile, column) for column in target.columns], task)
    except DataError:
        pass
    return np.full((len(task.outputs), len(sample.indices)), np.nan)

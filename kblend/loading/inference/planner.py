"""From a request to a resolved plan, one step after another. Each step keeps whatever is stated."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from kblend.data.layout import Layout
from kblend.data.plan import SPLITS, ModelSources, Names, PartialPlan
from kblend.data.table import Column
from kblend.data.task import Task
from kblend.io.discover import is_kblend_output
from kblend.io.vocabulary import (
    FOLD_TOKENS,
    METADATA_TOKENS,
    PREDICTION_TOKENS,
    SUBMISSION_TOKENS,
    build_pairing_key,
    has_token,
    is_fold_name,
    is_label_name,
    strip_role_tokens,
)
from kblend.loading.inference.candidates import Candidate, group_columns
from kblend.loading.inference.layout import LayoutInference
from kblend.loading.inference.long_tables import find_model_key
from kblend.loading.inference.models import ModelEvidence
from kblend.loading.inference.nearby import NearbyTables, is_train_name
from kblend.loading.inference.oof_split import OofSplit, align_oof_split, infer_oof_models, report_unusable_table
from kblend.loading.inference.original_labels import consult_train_table, list_train_tables
from kblend.loading.inference.pairs import Model, Pairing, name_models
from kblend.loading.inference.probabilities import infer_column_orders, infer_probability_transforms
from kblend.loading.inference.profiles import AlignedSample, TableProfile, get_names, list_eligible_columns
from kblend.loading.inference.request import InferenceRequest
from kblend.loading.inference.reshaping import open_profile, reshape_tables
from kblend.loading.inference.splits import SplitTables, assign_splits, mark_counterparts
from kblend.loading.inference.submission_split import SubmissionSplit, align_test_split, find_sample
from kblend.loading.inference.submissions import list_unlabeled_columns, merge_fold_files, select_test_candidates
from kblend.loading.inference.target import Target, TargetSearch
from kblend.loading.inference.units import Units, infer_units
from kblend.loading.inference.unlabeled_task import infer_unlabeled_task
from kblend.loading.inference.zeros import infer_unfilled_zeros
from kblend.loading.inputs import InputFile
from kblend.loading.resolved_plan import ResolvedPlan
from kblend.utils.errors import DataError, UsageError, format_list
from kblend.utils.threads import map_in_threads

LONG_FORMAT_PROBE_COUNT = 3
"""This many leading columns, of this many tables, are checked for the key of a long table."""


@dataclass(frozen=True)
class Inference:
    plan: ResolvedPlan
    column_names: Mapping[str, Mapping[str, str]]
    """By split and model: its name within a table of several models."""
    protected_paths: Sequence[Path]
    """The inputs and the competition's tables, which no output may replace."""
    has_mixed_sample_labels: bool


def infer_plan(request: InferenceRequest, known_target: Names = ()) -> Inference:
    """`known_target` names a target that only an earlier pass could find, and that reveals a long table."""
    nearby = NearbyTables(request)
    groups, stated_tables = _open_tables(request, nearby, known_target or request.stated.target or ())
    oof_profiles, test_profiles = groups.by_split["oof"], groups.by_split["sub"]
    sample_table = stated_tables.get("sample")
    if test_profiles and not (sample_table or request.layout):
        sample_table = find_sample(test_profiles, groups.samples, nearby, request)
    output_names = _list_output_names(sample_table, test_profiles)
    oof_split = None
    if oof_profiles:
        search = TargetSearch(oof_profiles, output_names, nearby, request)
        target = search.find_target(stated_tables.get("labels"), groups.others)
        if target and not known_target and _reveals_long_table(target, oof_profiles, request):
            return infer_plan(request, target.names)
        oof_split = _align_oof(search, target, groups, stated_tables, request)
    test_split = None
    if test_profiles:
        test_split = align_test_split(test_profiles, sample_table, stated_tables.get("test"), nearby, request)
    task, candidates, evidence = _find_candidates(
        oof_split, test_split, test_profiles, sample_table, output_names, request
    )
    models = _pair_and_name(candidates, task, oof_split, test_split, request)
    units = _infer_transforms(models, task, evidence, oof_split, sample_table, request)
    layout = request.layout
    test_models = [model["sub"] for model in units.models.values() if "sub" in model]
    if test_split and test_models:
        test_split, sample_table = _select_row_source(test_split, sample_table, test_models)
        if not layout:
            labels = oof_split.target.profile if oof_split and oof_split.target else None
            labels = None if labels in oof_profiles else labels
            inference = LayoutInference(task, test_models, test_split.sample, evidence is not None, labels, request)
            layout = inference.infer_layout(sample_table, test_split.reference)
    plan = _build_plan(units, task, oof_split, test_split)
    _assign_roles(units.models, oof_split, test_split, request)
    return Inference(
        ResolvedPlan.from_decisions(plan, task, layout if test_models else None),
        {split: _get_column_names(units.models, split) for split in SPLITS},
        [*_list_input_paths(oof_split, test_split, request), *nearby.list_protected_paths()],
        _has_mixed_labels(sample_table, layout, task),
    )


def _reveals_long_table(target: Target, oof_profiles: Sequence[TableProfile], request: InferenceRequest) -> bool:
    """Return whether a target that was found by its values alone shows that its table is in long format."""
    if request.stated.target or is_label_name(target.names[0]) or target.profile not in oof_profiles:
        return False
    return bool(find_model_key(target.profile, request, target.names))


def _get_column_names(models: Mapping[str, Model], split: str) -> dict[str, str]:
    candidates = {name: model[split] for name, model in models.items() if split in model}
    return {name: candidate.name if candidate.is_one_of_several else "" for name, candidate in candidates.items()}


def _list_input_paths(oof: OofSplit | None, test: SubmissionSplit | None, request: InferenceRequest) -> list[Path]:
    files = (*request.files, *request.tables.values())
    paths = [file.path for file in files if file.path and (file.is_explicit or not is_kblend_output(file.path))]
    profiles = [profile for split in (oof, test) if split for profile in split.orders]
    paths += [profile.file.path for profile in profiles if profile.file.path]
    return paths


def _open_tables(
    request: InferenceRequest, nearby: NearbyTables, target: Names
) -> tuple[SplitTables, dict[str, TableProfile]]:
    files = mark_counterparts([file for file in request.files if _is_selected(file, request)])
    request.cache.read_all(
        address for file in files for address in (file.statement.files if file.statement else [file.address])
    )
    profiles = [profile for file in files if (profile := _try_to_open(file, files, request))]
    if not profiles:
        raise DataError("No prediction file is left to use. Check the paths, and --exclude.", "nothing_left")
    stated = [open_profile(file, request) for file in request.tables.values()]
    may_be_long = any(
        column.is_text and (column.head.distinct_count < len(column.head) or column.head.integers is None)
        for profile in profiles[:LONG_FORMAT_PROBE_COUNT]
        for column in profile.table.table.columns[:-1][:LONG_FORMAT_PROBE_COUNT]
    )
    nearby_headers = nearby.list_headers(is_train_name) if may_be_long and "labels" not in request.tables else []
    profiles, stated = reshape_tables(profiles, stated, nearby_headers, target, request)
    stated_tables = dict(zip(request.tables, stated))
    if labels := stated_tables.get("labels"):
        # A file that is both the labels and a model is one table.
        shared = (profile for profile in profiles if profile.table is labels.table and not profile.file.statement)
        stated_tables["labels"] = next(shared, labels)
    return assign_splits(profiles, stated_tables.get("labels"), request), stated_tables


def _is_selected(file: InputFile, request: InferenceRequest) -> bool:
    if request.excluded.match(*file.spellings):
        request.ignore(file.address, "", "--exclude matches it")
        return False
    if file.path and file.model_name is None and is_kblend_output(file.path):
        if not file.is_explicit:
            request.ignore(file.address, "", "kblend wrote it")
            return False
        request.diagnostics.notes.log_info(f"{file.address} is kblend's own output, and is used as a model.")
    return True


def _try_to_open(file: InputFile, files: Sequence[InputFile], request: InferenceRequest) -> TableProfile | None:
    try:
        return open_profile(file, request)
    except DataError as error:
        _report_unreadable_file(file, error, files, request)
        request.ignore(file.address, "", "it cannot be read")
        return None


def _has_prediction_token(file: InputFile) -> bool:
    return any(has_token(name, PREDICTION_TOKENS | SUBMISSION_TOKENS) for name in file.names)


def _report_unreadable_file(
    file: InputFile, error: DataError, files: Sequence[InputFile], request: InferenceRequest
) -> None:
    """An unreadable file stops the load unless it was only found in a directory, and is not named as predictions."""
    name = file.model_name or strip_role_tokens(file.stem) or file.stem
    is_missing = not (file.path and file.path.exists())
    is_expected = is_missing or _has_prediction_token(file) or not any(map(_has_prediction_token, files))
    has_data = not is_missing and error.kind not in ("pickle", "lfs_pointer")
    is_requested = file.is_explicit or file.model_name is not None or len(files) == 1
    has_other_format = sum(other.names == file.names and other.splits == file.splits for other in files) > 1
    if is_requested or (is_expected and has_data and not has_token(file.stem, METADATA_TOKENS)):
        request.diagnostics.add_error(name, error)
    elif not has_data and not has_other_format and (is_expected or error.kind != "pickle"):
        request.diagnostics.add_finding(
            name, error.kind, f"Skipped: {error}", "error" if error.kind == "lfs_pointer" else "warning"
        )


def _list_output_names(sample_table: TableProfile | None, test_profiles: Sequence[TableProfile]) -> Names:
    """Return the value columns of the sample, or else of most test tables."""
    tables = [sample_table] if sample_table else [profile for profile in test_profiles if not profile.has_metadata_name]
    tables = tables or list(test_profiles)
    headers = Counter(get_names(profile.value_columns) for profile in tables if profile.has_header)
    return max(headers, key=lambda names: (headers[names], -len(names)), default=())


def _align_oof(
    search: TargetSearch,
    target: Target | None,
    groups: SplitTables,
    stated_tables: Mapping[str, TableProfile],
    request: InferenceRequest,
) -> OofSplit:
    profiles, train = groups.by_split["oof"], stated_tables.get("train")
    if not (train or "labels" in stated_tables) and (not target or target.profile in profiles):
        target, train = consult_train_table(search, target, groups, request)
    if target:
        _validate_rmsle_target(target, request)
    row_count = search.sample.alignment.row_count
    fold_tables = [
        table for table in (*profiles, *groups.others) if is_fold_name(table.file.stem) and table.row_count == row_count
    ]
    if any(len(profile.table.spec.files) > 1 and not profile.table.ids for profile in profiles):
        fold_tables += [
            table for table in list_train_tables(search, groups.others) if has_token(table.file.stem, FOLD_TOKENS)
        ]
    if "folds" in stated_tables:
        fold_tables = [stated_tables["folds"]]
    return align_oof_split(profiles, target, train, fold_tables, request)


def _validate_rmsle_target(target: Target, request: InferenceRequest) -> None:
    is_stated = request.stated.inverse or request.stated.target
    if request.metric == "rmsle" and has_token(target.names[0], {"log", "log1p"}) and not is_stated:
        raise DataError(
            f"The target {target.names[0]!r} of {target.profile.label} is named as a logarithm, and RMSLE would take"
            " its logarithm again. Pass --metric rmse, or the original values with --labels.",
            "log_space",
        )


def _find_candidates(
    oof_split: OofSplit | None,
    test_split: SubmissionSplit | None,
    test_profiles: Sequence[TableProfile],
    sample_table: TableProfile | None,
    output_names: Names,
    request: InferenceRequest,
) -> tuple[Task, dict[str, list[Candidate]], ModelEvidence | None]:
    """Return the task, each split's models, and the evidence of the labels if there are any."""
    candidates: dict[str, list[Candidate]] = {}
    sample_columns = sample_table.value_columns if sample_table else []
    evidence, levels, task = None, tuple[str, ...](), request.task
    if oof_split and oof_split.target:
        test_keys = _list_pairing_keys(test_profiles)
        candidates["oof"], evidence, levels = infer_oof_models(oof_split, output_names, test_keys, request)
        task = evidence.task
    unlabeled_splits: list[tuple[str, OofSplit | SubmissionSplit, Sequence[TableProfile]]] = []
    if test_split:
        unlabeled_splits.append(("sub", test_split, test_profiles))
    if oof_split and not evidence:
        unlabeled_splits.append(("oof", oof_split, oof_split.profiles))
    oof_models = candidates.get("oof", [])
    for name, split, profiles in unlabeled_splits:
        profiles = _drop_data_tables(profiles, oof_models, request)
        if task:
            columns = {profile: list_eligible_columns(profile, request) for profile in profiles}
        else:
            columns = list_unlabeled_columns(profiles, sample_columns, split.sample, request)
            if not columns:
                message = f"{profiles[0].label} has no column besides its id. Check the file, and --id."
                raise DataError(message, "columns")
            task = infer_unlabeled_task(columns, sample_columns, split.sample, request)
        expected_names = (*task.outputs, task.target, *get_names(sample_columns))
        candidates[name] = []
        for profile, table_columns in columns.items():
            selected = _list_table_candidates(profile, table_columns, task, levels, request)
            if evidence or request.task:
                selected = select_test_candidates(selected, oof_models, expected_names, request)
            is_wide = len(selected) > 1
            if request.included.patterns and not evidence:
                selected = _select_included(selected, profile, request)
            for candidate in selected:
                reason = candidate.reason or "it is a value column"
                model = replace(candidate, is_one_of_several=is_wide, reason=reason)
                candidates[name].append(model.with_source(order=split.orders.get(profile)))
    assert task
    if "sub" in candidates:
        candidates["sub"] = merge_fold_files(candidates["sub"], candidates.get("oof", []))
    return task, candidates, evidence


def _list_pairing_keys(profiles: Sequence[TableProfile]) -> set[str]:
    """Return the loose pairing keys of the tables and of their value columns."""
    names = [profile.block_name or profile.file.stem for profile in profiles]
    names += [profile.get_name(column) for profile in profiles for column in profile.value_columns]
    return {build_pairing_key(name, is_loose=True) for name in names} - {""}


def _list_table_candidates(
    profile: TableProfile, columns: list[Column], task: Task, levels: Names, request: InferenceRequest
) -> list[Candidate]:
    """Return the table's candidates that --exclude does not match, and report the table if there is none."""
    candidates = group_columns(profile, columns, task, levels)
    candidates = [candidate for candidate in candidates if not request.excluded.match(*candidate.spellings)]
    if not candidates:
        report_unusable_table(profile, columns, task, request)
    return candidates


def _select_included(candidates: list[Candidate], profile: TableProfile, request: InferenceRequest) -> list[Candidate]:
    """Return the candidates that --models matches, or else all of them if it matches their file."""
    if matches := [candidate for candidate in candidates if request.included.match(*candidate.spellings)]:
        return matches
    return candidates if request.included.match(*profile.file.spellings) else []


def _drop_data_tables(
    profiles: Sequence[TableProfile], oof_models: Sequence[Candidate], request: InferenceRequest
) -> list[TableProfile]:
    """Drop the tables that are named as data, and whose columns are not those of the other tables or the models."""
    predictions = [profile for profile in profiles if not profile.has_metadata_name]
    keys = {column.key for profile in predictions for column in profile.value_columns[-1:]}
    keys |= {build_pairing_key(model.name, is_loose=True) for model in oof_models} - {""}
    oof_keys = {build_pairing_key(" ".join(model.profile.file.names), is_loose=True) for model in oof_models}
    kept = []
    for profile in profiles:
        columns = profile.value_columns
        has_known_column = any(
            {column.key, build_pairing_key(column.name, is_loose=True)} & keys
            or has_token(column.name, PREDICTION_TOKENS)
            for column in columns
        )
        key = build_pairing_key(" ".join(profile.file.names), is_loose=True)
        has_counterpart = key in oof_keys and (bool(key) or len(columns) == 1 or not profile.has_header)
        if profile in predictions or not predictions or has_known_column or has_counterpart:
            kept.append(profile)
        else:
            request.ignore(profile.label, "", "it is named as data, and has no column of the predictions")
    return kept


def _pair_and_name(
    candidates: Mapping[str, list[Candidate]],
    task: Task,
    oof_split: OofSplit | None,
    test_split: SubmissionSplit | None,
    request: InferenceRequest,
) -> dict[str, Model]:
    given_splits = {split for file in request.files for split in file.splits}
    samples: dict[str, AlignedSample] = {
        name: split.sample for name, split in (("oof", oof_split), ("sub", test_split)) if split
    }
    models: list[Model]
    if len(given_splits) > 1:
        pairing = Pairing(
            candidates.get("oof", []),
            candidates.get("sub", []),
            lambda split, candidate: candidate.get_values(samples[split], task)[-1],
            request,
        )
        models = pairing.pair_models()
    else:
        models = [{split: candidate} for split, found in candidates.items() for candidate in found]
    positions = {file.address: index for index, file in enumerate(request.files)}
    stated_positions = {name: index for index, name in enumerate(request.stated.models)}

    def get_position(model: Model) -> int:
        file = list(model.values())[-1].profile.file
        return stated_positions.get(file.model_name or "", positions[file.address])

    return _drop_excluded_models(name_models(sorted(models, key=get_position), request.keeps_file_stems), request)


def _drop_excluded_models(named: dict[str, Model], request: InferenceRequest) -> dict[str, Model]:
    """Drop the failed and excluded models. Raise if a pattern has matched nothing, or no model remains."""
    named = {
        name: model
        for name, model in named.items()
        if not request.excluded.match(name) and name not in request.diagnostics.failed_models
    }
    for pattern in request.excluded.unmatched:
        if len(prefixed := [name for name in named if name.startswith(pattern)]) != 1:
            raise UsageError(
                f"--exclude {pattern} matches nothing. The models are: {format_list(named, 30)}.", "no_match"
            )
        del named[prefixed[0]]
    if unmatched := request.included.unmatched:
        raise UsageError(f"--models {unmatched[0]} matches no file or column.", "no_match")
    if not named:
        raise DataError(
            "No file or column is a model. Run `kblend plan` to see why, or name them with --models.", "nothing_left"
        )
    return named


def _infer_transforms(
    models: Mapping[str, Model],
    task: Task,
    evidence: ModelEvidence | None,
    oof_split: OofSplit | None,
    sample_table: TableProfile | None,
    request: InferenceRequest,
) -> Units:
    if request.stated.inverse and (task.is_classification or not task.has_numeric_predictions):
        raise UsageError(f"--inverse is for regression, and the task is {task.kind}. Omit it.", "inverse")
    if task.has_list_predictions or (task.is_distributional and task.has_distribution_rows):
        return Units(models)
    columns = [column for model in models.values() for candidate in model.values() for column in candidate.columns]
    map_in_threads(lambda column: column.bounds, columns, sum(map(len, columns)))
    if evidence and oof_split:
        if len(task.outputs) > 1 and not task.is_distributional:
            models = infer_column_orders(models, evidence, request)
        if not request.keeps_incomplete_rows:
            models = infer_unfilled_zeros(models, evidence, oof_split.sample.alignment.fold_column, request)
    if task.is_classification:
        return Units({name: infer_probability_transforms(name, model, task, request) for name, model in models.items()})
    if not task.has_numeric_predictions or request.task or (request.is_scale_free and not request.stated.inverse):
        return Units(models)
    sample_columns = sample_table.value_columns if sample_table else []
    sample_values = next((column for column in sample_columns if column.numbers is not None), None)
    return infer_units(models, evidence, sample_values, request)


def _select_row_source(
    split: SubmissionSplit, sample_table: TableProfile | None, models: Sequence[Candidate]
) -> tuple[SubmissionSplit, TableProfile | None]:
    """If the rows come from a submission that is no model, record that submission as the sample."""
    is_reference_model = any(model.profile.table is split.reference.table for model in models)
    if split.row_sample or split.reference is split.test_table or is_reference_model:
        return split, sample_table
    if all(model.profile.table.ids for model in models):
        return replace(split, reference=models[0].profile), sample_table
    return replace(split, row_sample=split.reference), sample_table or split.reference


def _has_mixed_labels(sample_table: TableProfile | None, layout: Layout | None, task: Task) -> bool:
    if not (sample_table and layout and task.is_classification and len(layout.outputs) == 1):
        return False
    column = sample_table.table.table.get_column(next(iter(layout.outputs)))
    return column is not None and not column.is_fractional and 1 < column.distinct_count <= len(task.classes)


def _build_plan(units: Units, task: Task, oof: OofSplit | None, test: SubmissionSplit | None) -> PartialPlan:
    models = {
        name: ModelSources(**{split: candidate.source for split, candidate in model.items()})
        for name, model in units.models.items()
    }
    ids = Counter(source.id for model in models.values() for source in model.by_split.values())
    target = oof.target if oof else None
    has_own_outputs = target and (task.outputs == target.names or (task.is_multiclass and len(target.names) == 1))
    folds = replace(oof.get_source(oof.folds.profile), columns=(oof.folds.column.name,)) if oof and oof.folds else None
    return PartialPlan(
        id=ids.most_common(1)[0][0],
        labels=oof.get_source(target.profile) if oof and target else None,
        target=target.names if target else None,
        task=task.kind,
        classes=task.classes or None,
        outputs=None if has_own_outputs else task.outputs,
        inverse=units.inverse,  # type: ignore[arg-type]
        blend_in_logs=units.blend_in_logs,
        sample=test.get_source(test.row_sample) if test and test.row_sample else None,
        train=oof.get_source(oof.train) if oof and oof.train else None,
        test=test.get_source(test.test_table) if test and test.test_table else None,
        folds=folds,
        models=models,
    )


def _assign_roles(
    models: Mapping[str, Model], oof: OofSplit | None, test: SubmissionSplit | None, request: InferenceRequest
) -> None:
    """Give every column of the tables that are read a role, so that none is passed over in silence."""
    diagnostics = request.diagnostics
    for name, model in models.items():
        for split, candidate in model.items():
            scale = f", as {candidate.source.scale}" if candidate.source.scale else ""
            role = f"{'OOF' if split == 'oof' else 'test'} of {name}{scale}"
            for column in candidate.columns:
                diagnostics.assign_role(candidate.profile.label, column.name, role, candidate.reason)
    if oof and oof.folds:
        diagnostics.assign_role(oof.folds.profile.label, oof.folds.column.name, "folds", "it is named as folds")
    if oof and oof.target:
        for name in oof.target.names:
            diagnostics.assign_role(oof.target.profile.label, name, "truth", oof.target.reason)
    tables = {"train": oof and oof.train, "sample": test and test.row_sample, "test": test and test.test_table}
    for role, table in tables.items():
        if table:
            reason = "stated" if role in request.tables else "it has the same rows, and its name fits"
            diagnostics.assign_role(table.label, "", role, reason)
    for profile in {candidate.profile for model in models.values() for candidate in model.values()}:
        for column in profile.table.table.columns:
            if (profile.label, column.name) in diagnostics.roles:
                continue
            if column in profile.value_columns:
                diagnostics.assign_role(profile.label, column.name, "ignored", "it is no prediction of this task")
            else:
                diagnostics.assign_role(profile.label, column.name, "metadata", "it numbers rows or folds")

"""The notes of a load: what was read, converted and ignored."""

from collections import defaultdict

from kblend.data.dataset import Dataset
from kblend.data.plan import BY_ID
from kblend.loading.diagnostics import IGNORED, Diagnostics
from kblend.loading.resolved_plan import ResolvedPlan
from kblend.utils.errors import format_count, format_list


def log_summary(dataset: Dataset, plan: ResolvedPlan, diagnostics: Diagnostics) -> None:
    notes, stored = diagnostics.notes, plan.stored
    splits = ((dataset.oof, "OOF"), (dataset.test, "test"))
    sizes = " and ".join(f"{split.row_count:,} {title} rows" for split, title in splits if split)
    task = f"{dataset.task.kind}; " if dataset.y_true is not None else ""
    models = f"{format_count(len(dataset.models), 'model')} ({format_list(dataset.models, 4)})"
    notes.log_info(f"{models}; {task}{sizes}, matched by {_describe_alignment(plan)}.")
    sentences = []
    if stored.labels:
        is_own = any(model.oof and model.oof.files == stored.labels.files for model in stored.models.values())
        columns = "" if stored.target == ("0",) else f"column {format_list(map(repr, stored.target or ()))} of "
        sentences.append(f"Labels: {columns}{'the OOF files' if is_own else stored.labels.files[0]}.")
    if stored.sample:
        sentences.append(f"The output follows {stored.sample.files[0]}.")
    if sentences:
        notes.log_info(" ".join(sentences))
    _log_conversions(plan, diagnostics)
    _log_ignored(diagnostics)
    tables = [table for rows in (dataset.oof_rows, dataset.test_rows) if rows for table in rows.sources]
    if dropped := {table.label: " and ".join(table.table.dropped_rows) for table in tables if table.table.dropped_rows}:
        notes.log_info(f"Dropped {next(iter(dropped.values()))} from {format_list(dropped, 3)}.")


def _describe_alignment(plan: ResolvedPlan) -> str:
    sources = [source for models in plan.models.values() for source in models.values()]
    ids = next((source.tables[0].id for source in sources if source.order == BY_ID), None)
    if not ids:
        return "position"
    positional = [source.tables[0].files[0] for source in sources if not source.tables[0].id]
    exceptions = f" ({format_list(positional, 2)} by position)" if positional else ""
    return format_list(name or "index" for name in ids) + exceptions


def _log_conversions(plan: ResolvedPlan, diagnostics: Diagnostics) -> None:
    names_by_conversion: dict[tuple[str, str], list[str]] = defaultdict(list)
    for name in plan.stored.models:
        descriptions = {
            split: models[name].transform.format_description()
            for split, models in plan.models.items()
            if name in models
        }
        if len(set(descriptions.values())) == 1:
            names_by_conversion["", descriptions.popitem()[1]].append(name)
            continue
        for split, description in descriptions.items():
            names_by_conversion["OOF " if split == "oof" else "test ", description].append(name)
    for (title, description), names in names_by_conversion.items():
        if description:
            message = f"The {title}predictions of {format_list(names)} are {description}."
            diagnostics.add_finding(format_list(names), "converted", message)


def _log_ignored(diagnostics: Diagnostics) -> None:
    roles = diagnostics.roles.values()
    used_files = {role.file for role in roles if role.role not in (IGNORED, "id", "metadata")}
    ignored = [role for role in roles if role.role == IGNORED]
    files = list(dict.fromkeys(role.file for role in ignored if role.file not in used_files))
    columns = sorted({role.column for role in ignored if role.file in used_files and role.column})
    parts = [
        f"{title} {format_list(names, 4)}" for title, names in (("the files", files), ("the columns", columns)) if names
    ]
    if parts:
        diagnostics.notes.log_info(f"Not used as predictions: {'; '.join(parts)}. `kblend plan` says why.")

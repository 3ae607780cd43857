"""A plan's patterns: sources with `{name}`, which stand for any number of models."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from kblend.data.plan import ModelSources, Names, PartialPlan, Source
from kblend.io.delimited import HEAD_BYTES
from kblend.io.discover import expand_address, is_kblend_output
from kblend.io.read import read_table
from kblend.io.vocabulary import is_fold_name
from kblend.loading.diagnostics import Diagnostics
from kblend.loading.inputs import NamePatterns
from kblend.utils.errors import DataError, format_list

PLACEHOLDER = "{name}"


def expand_patterns(
    plan: PartialPlan, patterns: Sequence[ModelSources], exclude: Names, diagnostics: Diagnostics
) -> dict[str, ModelSources]:
    """Return the plan's named models, and those that `patterns` find among the other files and columns."""
    models, excluded, seen_names = dict(plan.models), NamePatterns(exclude), set(plan.models)
    for pattern in patterns:
        found = {split: _match_pattern(source, plan) for split, source in pattern.by_split.items()}
        seen_names.update(*found.values())
        for split in (split for split, sources in found.items() if not sources):
            message = f"The pattern {pattern.by_split[split].files[0]} matches nothing. Paths are relative to the plan."
            if len(patterns) == 1 and not models:
                raise DataError(message)
            diagnostics.add_finding("all models", "plan", message, "warning")
        names = sorted(name for name in set().union(*found.values()) if name not in models and not excluded.match(name))
        unpaired = [name for name in names if not all(name in sources for sources in found.values())]
        if unpaired:
            message = f"Omitted, having only one split: {format_list(unpaired)}."
            diagnostics.add_finding(format_list(unpaired), "one_sided", message, "warning")
        for name in (name for name in names if name not in unpaired):
            models[name] = ModelSources(**{split: sources[name] for split, sources in found.items()})
    if excluded_names := sorted(filter(excluded.match, seen_names)):
        diagnostics.notes.log_info(f"Omitted by the plan's `exclude`: {format_list(excluded_names)}.")
    if excluded.unmatched:
        model_names = format_list(sorted(seen_names), 30)
        raise DataError(f"`exclude` has {format_list(excluded.unmatched)}, which matches none of {model_names}")
    return {name: model for name, model in models.items() if name not in excluded_names}


def _iter_matches(template: str, texts: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Yield each text that fits `template`, with the name that fills its placeholder."""
    first, *rest = (re.escape(part).replace(r"\*", r"[^/\\]*") for part in template.split(PLACEHOLDER))
    pattern = re.compile(first + "(?P<name>.+?)" + "(?P=name)".join(rest))
    return ((match["name"], text) for text in texts if (match := pattern.fullmatch(text)))


def _match_pattern(pattern: Source, plan: PartialPlan) -> dict[str, Source]:
    def fill_columns(name: str) -> Names | None:
        return pattern.columns and tuple(column.replace(PLACEHOLDER, name) for column in pattern.columns)

    template = pattern.files[0]
    named = [source for model in plan.models.values() for source in model.by_split.values()]
    if PLACEHOLDER in template:
        taken = {file for source in (*named, plan.sample, plan.train, plan.test) if source for file in source.files}
        found = [
            str(file) for file in expand_address(template.replace(PLACEHOLDER, "*")) if not is_kblend_output(file.path)
        ]
        files: dict[str, list[str]] = defaultdict(list)
        for name, address in _iter_matches(template, (address for address in found if address not in taken)):
            files[name].append(address)
        return {name: replace(pattern, files=tuple(parts), columns=fill_columns(name)) for name, parts in files.items()}
    if not pattern.columns or PLACEHOLDER not in pattern.columns[0]:
        raise DataError(f"a pattern needs {PLACEHOLDER} in its file or its columns")
    header = [name for file in expand_address(template)[:1] for name in read_table(file, HEAD_BYTES).header]
    reserved = {*(pattern.id or plan.id or ()), *(plan.target or ())}
    columns = [column for column in header if column not in reserved and not is_fold_name(column)]
    taken_columns = {source.columns for source in named if source.files[0] == template}
    names = [name for name, _ in _iter_matches(pattern.columns[0], columns) if fill_columns(name) not in taken_columns]
    return {name: replace(pattern, columns=fill_columns(name)) for name in names}

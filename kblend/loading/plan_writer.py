"""Writing a plan as TOML, with patterns for models that are saved alike, and reasons as comments."""

import glob
import json
import os
import re
import textwrap
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from kblend.data.explanation import Question
from kblend.data.plan import ORDERS, ModelSources, Names, PartialPlan, Source
from kblend.loading.diagnostics import Diagnostics
from kblend.loading.plan_patterns import PLACEHOLDER, expand_patterns
from kblend.utils.codec import get_fields_by_key
from kblend.utils.console import Notes, escape_control_characters

PREAMBLE = "# How kblend reads these files. Edit it, and pass it as --plan. Paths are relative to this file."
PATTERN_COMMENT = (
    f"Every model that is saved this way, with its name in place of {PLACEHOLDER}. To read one differently, copy this"
    " block under the title [models.ITS_NAME], and fill in its name."
)


def format_plan(plan: PartialPlan, diagnostics: Diagnostics, questions: Sequence[Question], directory: Path) -> str:
    """The open `questions` become comments, above the entries that have their first choices."""

    def format_questions(topic: str) -> list[str]:
        return _format_comments(
            f"QUESTION: {question.text} Written here: {question.choices[0].description}. "
            + " ".join(f"Alternatively, {choice}." for choice in question.choices[1:])
            for question in questions
            if question.topic == topic
        )

    def format_model(title: str, model: ModelSources) -> list[str]:
        return [
            title,
            *(f"{split} = {_format_source(source, plan.id, directory)}" for split, source in model.by_split.items()),
        ]

    topics = {question.topic for question in questions}
    patterns, named, exclude = _factor_patterns(plan, {topic.removeprefix("models.") for topic in topics})
    # What all the OOF files contain is not tied to one of them, which may be deleted.
    pattern_files = {model.oof.files for name, model in plan.models.items() if model.oof and name not in named}
    lines, entries = [PREAMBLE, ""], _get_entries(plan)
    if any(not question.suggestion for question in questions):
        lines += ["unanswered = true  # Delete this line once you have checked each QUESTION below.", ""]
    for key, value in entries.items():
        if isinstance(value, Source) and value.files in pattern_files and len(pattern_files) > 1 and not questions:
            lines.append(f"# The {key} are in the OOF files.")
        elif key != "models":
            text = _format_source(value, plan.id, directory) if isinstance(value, Source) else _format_value(value)
            lines += [*format_questions(key), *_format_comments(_list_reasons(key, diagnostics)), f"{key} = {text}"]
    failures = (finding for finding in diagnostics.findings if finding.model in diagnostics.failed_models)
    lines += _format_comments(f"LEFT OUT: {finding.message}" for finding in failures)
    lines += [f"exclude = {_format_value(exclude)}"] if exclude else []
    for topic in sorted(topics - (set(entries) - {"models"}) - {f"models.{name}" for name in named}):
        lines += ["", *format_questions(topic)]
    for pattern in patterns:
        lines += ["", *_format_comments([PATTERN_COMMENT]), *format_model("[[patterns]]", pattern)]
    for name, model in named.items():
        key = name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else _format_value(name)
        lines += ["", *format_questions(f"models.{name}"), *format_model(f"[models.{key}]", model)]
    return "\n".join(lines) + "\n"


def _get_entries(record: PartialPlan | Source) -> dict[str, object]:
    record_class: type = type(record)
    values = {key: getattr(record, field.name) for key, field in get_fields_by_key(record_class).items()}
    return {key: value for key, value in values.items() if value is not None}


def _list_reasons(key: str, diagnostics: Diagnostics) -> list[str]:
    role_name = "truth" if key == "target" else key
    reasons = [role.reason for role in diagnostics.roles.values() if role.role == role_name and role.reason != "stated"]
    return [f"Chosen because {reason}." for reason in reasons if reason != "it is a copy of the target"][:1]


def _format_comments(texts: Iterable[str]) -> list[str]:
    return [f"# {line}" for text in texts for line in textwrap.wrap(escape_control_characters(text), 116)]


def _format_value(value: object) -> str:
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def _format_source(source: Source, default_id: Names | None, directory: Path) -> str:
    def make_relative(address: str) -> str:
        return Path(os.path.relpath(address, directory)).as_posix()

    files = list(map(make_relative, source.files))
    entries = {"file": files if len(files) > 1 else files[0]} | _get_entries(source)
    del entries["files"]
    if source.id == default_id and not source.pivot:
        entries.pop("id", None)
    if source.order and source.order not in ORDERS:
        entries["order"] = make_relative(source.order)
    if len(entries) == 1:
        return _format_value(entries["file"])
    return "{ " + ", ".join(f"{key} = {_format_value(value)}" for key, value in entries.items()) + " }"


def _generalize_model(name: str, model: ModelSources) -> ModelSources | None:
    """Return the model with a placeholder for its name; None if that would not identify it."""

    def generalize(text: str) -> str:
        return re.sub(rf"(?<![^\W_]){re.escape(name)}(?![^\W_])", PLACEHOLDER, text)

    sources = {}
    for split, source in model.by_split.items():
        files = set(map(generalize, source.files))
        if len(files) > 1:
            files = {re.sub(r"(?i)(fold[_ -]?)\d+", r"\1*", file) for file in files}
        columns = source.columns and tuple(map(generalize, source.columns))
        if len(files) > 1 or not any(PLACEHOLDER in text for text in (*files, *(columns or ())[:1])):
            return None
        sources[split] = replace(source, files=tuple(files), columns=columns)
    return ModelSources(**sources)


def _factor_patterns(
    plan: PartialPlan, questioned: Collection[str]
) -> tuple[list[ModelSources], dict[str, ModelSources], list[str]]:
    """Return patterns, the models that they do not cover, and the names that they would wrongly add."""
    forms = {name: _generalize_model(name, model) for name, model in plan.models.items() if name not in questioned}
    counts_by_files: dict[Hashable, Counter[ModelSources]] = defaultdict(Counter)
    for form in filter(None, forms.values()):
        counts_by_files[tuple(source.files for source in form.by_split.values())][form] += 1
    patterns = [form for counts in counts_by_files.values() for form, count in counts.most_common(1) if count > 1]
    named = {name: model for name, model in plan.models.items() if forms.get(name) not in patterns}
    found = expand_patterns(replace(plan, models=named), patterns, (), Diagnostics(notes=Notes(quiet=True)))
    if any(found.get(name) != model for name, model in plan.models.items()):
        return [], plan.models, []
    return patterns, named, [glob.escape(name) for name in found if name not in plan.models]

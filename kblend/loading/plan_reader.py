"""Reading a plan from TOML. Its paths are relative to the plan file."""

import math
import os
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import get_args

from kblend.data.options import EvaluationOptions, InputOptions
from kblend.data.plan import (
    AS_IS,
    EXPECTED_VALUE,
    LABELS,
    LOGIT_PAIR,
    ORDERS,
    SPLITS,
    TABLE_ROLES,
    ModelSources,
    PartialPlan,
    Source,
)
from kblend.data.task_traits import TASK_TRAITS
from kblend.data.transforms import TransformKind
from kblend.io.discover import expand_address
from kblend.io.numpy_files import get_array_name
from kblend.io.vocabulary import get_split_from_name
from kblend.loading.diagnostics import Diagnostics
from kblend.loading.plan_patterns import expand_patterns
from kblend.utils.codec import Json, JsonObject, from_json_value, get_fields_by_key
from kblend.utils.errors import DataError, KblendError, UsageError, format_list, require_choice
from kblend.utils.options import Options
from kblend.utils.parsers import parse_strings

DEFAULT_PLAN_NAME = "kblend.toml"
SCALES = (AS_IS, LABELS, LOGIT_PAIR, EXPECTED_VALUE, *get_args(TransformKind))
_LIST_KEYS = ("id", "target", "classes", "outputs", "columns", "files", "targets", "long", "where")
_OPTION_KEYS = tuple(name for name in EvaluationOptions.get_declarations() if name != "folds")


def find_plan_path(options: InputOptions) -> Path | None:
    """Return the plan that `options` name or, if they name no input, the working directory's."""
    has_inputs = options.oof is not None or options.sub is not None or options.pair
    default = Path(DEFAULT_PLAN_NAME)
    return options.plan or (default if not has_inputs and default.is_file() else None)


@contextmanager
def _open_plan(path: Path) -> Iterator[JsonObject]:
    """Yield the plan's entries, and name the file in any error."""
    if not path.is_file():
        raise UsageError(f"There is no plan {path}. Write one with `kblend plan ... -o {path}`.", "not_found")
    try:
        yield tomllib.loads(path.read_text("utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeError, OSError, KblendError) as error:
        raise DataError(f"{path} cannot be used as a plan: {str(error).rstrip('.')}.", "plan") from error


def merge_plan_options[Group: Options](options: Group) -> Group:
    """Add the metric and validation options of the plan file. Those that the user passed take precedence."""
    pool = getattr(options, "pool", None)
    has_pool = pool is not None and not (isinstance(pool, list) and not pool)
    if (
        not isinstance(options, InputOptions)
        or (has_pool and not options.plan)
        or not (path := find_plan_path(options))
    ):
        return options
    with _open_plan(path) as entries:
        keys = [key for key in _OPTION_KEYS if key in entries] + ["folds"] * isinstance(entries.get("folds"), int)
        values = {
            key: entries[key] for key in keys if key in options.get_declarations() and key not in options.explicit
        }
        # Reading a file that was merely found must not run code.
        if not options.plan and "metric" in values and EvaluationOptions(metric=values["metric"]).has_custom_metric:
            raise DataError(f"its `metric` is Python code, which runs only if you pass --plan {path} or --metric")
        return options.replace_explicit(**values)


def read_plan(path: Path, diagnostics: Diagnostics) -> PartialPlan:
    with _open_plan(path) as entries:
        if "unanswered" in entries:
            raise DataError(
                "it has open questions. Check the entries marked QUESTION, and delete the line `unanswered`"
            )
        entries = {key: value for key, value in entries.items() if key not in _OPTION_KEYS}
        if isinstance(entries.get("folds"), int):
            del entries["folds"]
        return _parse_plan(entries, path.parent, diagnostics)


def _parse_plan(entries: JsonObject, directory: Path, diagnostics: Diagnostics) -> PartialPlan:
    named, patterns = entries.pop("models", {}), entries.pop("patterns", [])
    exclude = _parse_list(entries.pop("exclude", []), "exclude")
    if not isinstance(named, dict) or not isinstance(patterns, list):
        raise DataError("write each model as [models.NAME], and each pattern as [[patterns]]")
    tables = {role: _parse_source(entries.pop(role), role, directory) for role in TABLE_ROLES if role in entries}
    plan = replace(from_json_value(_expand_lists(entries), PartialPlan, "the plan", {}), **tables)
    require_choice("task", plan.task or "binary", TASK_TRAITS)
    for key, names in (("classes", plan.classes), ("outputs", plan.outputs), ("target", plan.target)):
        if names is not None and (len(set(names)) < len(names) or len(names) < 1 + (key == "classes")):
            raise DataError(f"`{key}` has too few names, or repeats one: {list(names)}")
    if plan.task == "binary" and plan.classes and len(plan.classes) != 2:
        raise DataError(f"a binary task has two `classes`, not {len(plan.classes)}")
    models = {name: _expand_files(_parse_model(value, f"models.{name}", directory)) for name, value in named.items()}
    parsed_patterns = [_parse_model(value, "patterns", directory) for value in patterns]
    models = expand_patterns(replace(plan, models=models), parsed_patterns, tuple(exclude), diagnostics)
    splits = {split for model in models.values() for split in model.by_split}
    if incomplete := [name for name, model in models.items() if set(model.by_split) != splits]:
        raise DataError(
            f"{format_list(incomplete)} has one split, and other models have both. Add the other, or remove it"
        )
    return replace(plan, models=models)


def _parse_model(value: Json, location: str, directory: Path) -> ModelSources:
    if not isinstance(value, dict) or not value:
        raise DataError(f"{location} needs an `oof`, a `sub` or both")
    if unknown := set(value) - set(SPLITS):
        is_source_key = unknown <= set(get_fields_by_key(Source)) - set(get_fields_by_key(PartialPlan))
        remedy = "inside the braces, beside its file" if is_source_key else "above the first line in brackets"
        raise DataError(f"{location} takes only `oof` and `sub`. Move {format_list(sorted(unknown))} {remedy}")
    return ModelSources(
        **{split: _parse_source(item, f"{location}.{split}", directory) for split, item in value.items()}
    )


def _parse_source(value: Json, location: str, directory: Path) -> Source:
    def resolve_address(address: str) -> str:
        return os.path.normpath(directory / os.path.expanduser(address))

    entries = {"file": value} if isinstance(value, str | list) else value
    if not isinstance(entries, dict) or not entries.get("file"):
        raise DataError(f"{location} needs a `file`")
    entries = _expand_lists({"files" if key == "file" else key: item for key, item in entries.items()})
    source: Source = from_json_value(entries, Source, location, {})
    require_choice("scale", source.scale or AS_IS, SCALES)
    if source.divisor == 0 or not math.isfinite((source.divisor or 1) + (source.offset or 0)):
        raise DataError(f"{location} needs a finite `offset`, and a finite `divisor` other than 0")
    if source.columns == () or (source.scale == EXPECTED_VALUE) != bool(source.levels):
        raise DataError(f"{location} has empty `columns`, or only one of `levels` and the scale {EXPECTED_VALUE!r}")
    is_scaled = source.scale is None and (source.divisor is not None or source.offset is not None)
    order = resolve_address(source.order) if source.order and source.order not in ORDERS else source.order
    files = tuple(map(resolve_address, source.files))
    return replace(source, files=files, order=order, scale="divided" if is_scaled else source.scale)


def _parse_list(value: Json, key: str) -> list[str]:
    """One name may be written without brackets, and a class without quotes."""
    if any(isinstance(item, dict | list) for item in (value if isinstance(value, list) else [value])):
        raise DataError(f"`{key}` must be a name or a list of names, not {value}")
    return list(parse_strings(value))


def _expand_lists(entries: JsonObject) -> JsonObject:
    return {key: _parse_list(value, key) if key in _LIST_KEYS else value for key, value in entries.items()}


def _expand_files(model: ModelSources) -> ModelSources:
    sources = {
        split: replace(
            source, files=tuple(file for address in source.files for file in _list_files(address, split, source))
        )
        for split, source in model.by_split.items()
    }
    return ModelSources(**sources)


def _list_files(address: str, split: str, source: Source) -> list[str]:
    """Expand wildcards, and select the table of an archive that has the source's columns or is named for `split`."""
    files = expand_address(address)
    if len(files) < 2 or "*" in address:
        return list(map(str, files)) or [address]
    names = {file: set(map(get_array_name, file.arrays)) for file in files}
    if source.columns:
        files = [file for file in files if names[file] & set(source.columns)]
    else:
        files = [file for file in files if get_split_from_name(" ".join(names[file])) == split]
    return [str(files[0])] if len(files) == 1 else [address]

"""From a command's options, and the plan that they name, to an inference request."""

import os
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from kblend.data.options import EvaluationOptions, InputOptions
from kblend.data.plan import TABLE_ROLES, ModelSources, PartialPlan, Source
from kblend.io import vocabulary
from kblend.io.discover import expand_address
from kblend.io.formats import split_file_name
from kblend.loading.diagnostics import Diagnostics
from kblend.loading.inference.request import InferenceRequest
from kblend.loading.inputs import (
    InputFile,
    NamePatterns,
    get_identity,
    get_single_input,
    list_inputs,
    list_paired_inputs,
    merge_inputs,
)
from kblend.loading.plan_reader import find_plan_path, read_plan
from kblend.loading.tables import TableCache
from kblend.utils.errors import UsageError
from kblend.utils.options import UserInput, format_flag, is_path, to_list

SCALE_FREE_METRICS = re.compile(r"spearman|kendall|c.?index|concordance|ndcg|gini")


def build_request(
    options: InputOptions, diagnostics: Diagnostics, reserved: Sequence[UserInput] = ()
) -> InferenceRequest:
    """`reserved` are inputs of other options, such as `--mix`, which a directory of models may also contain."""
    cache = TableCache()
    given = [*list_inputs(options.oof, "oof", cache), *list_inputs(options.sub, "sub", cache)]
    files = merge_inputs([*list_paired_inputs(options.pair, cache), *given], cache)
    plan_path = find_plan_path(options)
    stated = read_plan(plan_path, diagnostics) if plan_path else PartialPlan()
    if files and stated.models:
        raise UsageError(f"{plan_path} lists the models' files, so omit --oof, --sub and --pair.")
    if not (files or stated.models):
        raise UsageError("Pass the prediction files, as in --oof oof/ --sub sub/.")
    request = build_stated_request(options, stated, cache, diagnostics)
    if stated.models:
        return request
    column_files = [name for name in options.get_referenced_columns() if os.path.isfile(name)]
    tables = [*request.tables.values(), *(get_single_input(name, "column", cache) for name in column_files)]
    taken = {get_identity(table, cache) for table in tables if not _is_named_as_oof(table)}
    for path in (path for path in reserved if is_path(path) and os.path.isfile(path)):
        taken |= {get_identity(file, cache) for file in list_inputs(path, "sub", cache)}
    files = [file for file in files if file.model_name is not None or get_identity(file, cache) not in taken] or files
    # A table that is also a model must be read under one address.
    addresses = {get_identity(file, cache): file.address for file in files}
    stated_tables = {
        role: replace(table, address=addresses.get(get_identity(table, cache), table.address))
        for role, table in request.tables.items()
    }
    return replace(
        request, files=files, tables=stated_tables, search_directories=_list_search_directories(options, files)
    )


def build_stated_request(
    options: InputOptions, stated: PartialPlan, cache: TableCache, diagnostics: Diagnostics
) -> InferenceRequest:
    """Return the request for the models of `stated`. Options take precedence over its other entries."""
    stated = replace(
        stated,
        id=() if options.id == ("none",) else options.id or stated.id,
        target=options.target or stated.target,
        task=options.task or stated.task,
        inverse=options.inverse or stated.inverse,
        classes=stated.classes if options.positive is None else None,
    )
    tables = {role: _describe_source(source) for role in TABLE_ROLES if (source := getattr(stated, role))}
    for role, value in (("labels", options.labels), ("sample", options.sample), ("test", options.test)):
        if value is not None:
            tables[role] = get_single_input(value, role, cache)
    request = InferenceRequest(
        stated,
        _list_stated_files(stated.models),
        cache,
        tables,
        diagnostics,
        included=NamePatterns(options.models),
        excluded=NamePatterns(options.exclude),
        referenced_columns=tuple(name for name in options.get_referenced_columns() if not os.path.isfile(name)),
        test_columns=tuple(options.get_test_columns()),
        positive=options.positive,
    )
    request = replace(request, search_directories=_list_search_directories(options, request.files))
    if not isinstance(options, EvaluationOptions):
        return request
    name = None
    if options.metric:
        metric = options.metric[0]
        is_built_in = isinstance(metric, str) and ":" not in metric
        name = str(metric).casefold() if is_built_in else ""
    return replace(
        request,
        metric=name,
        is_scale_free=options.event is not None or bool(SCALE_FREE_METRICS.search(name or "")),
        requires_train_table=options.has_custom_metric or "all" in request.test_columns,
    )


def _describe_source(source: Source) -> InputFile:
    table_files = expand_address(source.files[0])
    stem = split_file_name(Path(source.files[0]).name)[0]
    return InputFile(source.files[0], stem, path=table_files[0].path if table_files else None, statement=source)


def _list_stated_files(models: Mapping[str, ModelSources]) -> list[InputFile]:
    return [
        replace(_describe_source(source), splits=frozenset([split]), model_name=name)
        for name, model in models.items()
        for split, source in model.by_split.items()
    ]


def _is_named_as_oof(file: InputFile) -> bool:
    """Return whether a file that is passed for its labels or folds may be a model's file too."""
    names = (file.stem, *(file.path.parts[-2:-1] if file.path else ()))
    is_prediction = any(vocabulary.has_token(name, vocabulary.PREDICTION_TOKENS) for name in names)
    return is_prediction and not vocabulary.has_token(file.stem, vocabulary.LABEL_TOKENS | vocabulary.FOLD_TOKENS)


def _list_search_directories(options: InputOptions, files: Sequence[InputFile]) -> list[Path]:
    """Return the directories of the predictions, their parents and the working directory."""
    paths = [file.path for file in files if file.path and "oof" in file.splits]
    paths = paths or [file.path for file in files if file.path]
    if not paths:
        return []
    arguments = options.oof if isinstance(options.oof, list | tuple) else [options.oof]
    directories = [Path(os.path.expanduser(path)) for path in arguments if is_path(path)]
    root = os.path.commonpath([path.absolute().parent for path in paths])
    directories = [*filter(Path.is_dir, directories), Path(root if paths[0].is_absolute() else os.path.relpath(root))]
    parents = [Path(os.path.normpath(directory / "..")) for directory in directories]
    # The parent of the working directory belongs to another project.
    working_directory = Path.cwd()
    parents = [parent for parent, child in zip(parents, directories) if child.resolve() != working_directory]
    is_inside = Path(root).resolve().is_relative_to(working_directory)
    return list(dict.fromkeys([*directories, *parents, *([Path()] if is_inside else [])]))


def format_plan_command(options: InputOptions) -> str | None:
    """Return the command that writes the plan for `options`; None if some inputs are in memory."""
    arguments = ["kblend", "plan"]
    for name in sorted(options.get_explicit_names(InputOptions) - {"force", "yes"}):
        for value in to_list(options.explicit[name]):
            if isinstance(options.explicit[name], dict) or str(value).startswith("<"):
                return None
            arguments += [format_flag(name), *map(str, to_list(value))]
    return shlex.join(arguments)

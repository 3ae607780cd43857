"""From the values of `--oof`, `--sub` and the like to a list of inputs."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatch
from pathlib import Path

import numpy as np

from kblend.data.plan import Names, Source
from kblend.data.table import Table
from kblend.io.discover import DiscoveredFile, discover_files
from kblend.io.formats import split_file_name
from kblend.io.numpy_files import get_array_name
from kblend.io.vocabulary import get_split_from_name, strip_role_tokens, strip_score
from kblend.loading.array_adapters import to_table
from kblend.loading.tables import TableCache
from kblend.utils.errors import DataError, UsageError
from kblend.utils.options import UserInput, is_path


@dataclass(frozen=True, eq=False)
class InputFile:
    """A file or in-memory table, with everything that its name and the user say about it."""

    address: str
    """Its key in the `TableCache`, and its name in plans and messages."""
    stem: str
    splits: frozenset[str] = frozenset()
    """Which of "oof" and "sub" it was passed for."""
    path: Path | None = None
    is_explicit: bool = True
    directories: Names = ()
    """The directories below the argument. Only these count as names."""
    model_name: str | None = None
    """Set if the user named the model, by a dict key, `--pair` or a plan."""
    has_counterpart: bool = False
    """Whether a file of the other split has the same name, which then says nothing but which model it is."""
    statement: Source | None = None
    """What a plan states about it."""

    @property
    def names(self) -> Names:
        return (*self.directories, self.stem)

    @property
    def named_split(self) -> str | None:
        return next(filter(None, map(get_split_from_name, reversed(self.names))), None)

    @property
    def spellings(self) -> Names:
        """The names by which a pattern may match it."""
        path = self.path or Path(self.stem)
        names = (self.address, str(path), path.name, self.model_name or "", *self.names)
        return (*names, *map(strip_role_tokens, self.names))


@dataclass
class NamePatterns:
    """The patterns of `--exclude` or `--models`, with a record of those that have matched."""

    patterns: Names = ()
    matched: set[str] = field(default_factory=set)

    def match(self, *names: str) -> bool:
        """Return whether a pattern matches one of `names`, with or without its score."""
        spellings = {*names, *map(strip_score, names)} - {""} if self.patterns else set()
        matching = {
            pattern for pattern in self.patterns if any(name == pattern or fnmatch(name, pattern) for name in spellings)
        }
        self.matched |= matching
        return bool(matching)

    @property
    def unmatched(self) -> list[str]:
        return [pattern for pattern in self.patterns if pattern not in self.matched]


def describe_file(discovered: DiscoveredFile, cache: TableCache, splits: Iterable[str] = ()) -> InputFile:
    file = discovered.file
    stem, directories = split_file_name(file.path.name)[0], discovered.directories
    if file.member and not discovered.is_explicit:
        stem, directories = split_file_name(Path(file.member).name)[0], (*directories, *Path(file.member).parts[:-1])
    if file.arrays and not discovered.is_explicit and (array_name := get_array_name(file.arrays[0])) != "arr_0":
        stem = f"{stem}_{array_name if len(file.arrays) == 1 else get_split_from_name(array_name) or 'pred'}"
    return InputFile(cache.add_file(file), stem, frozenset(splits), file.path, discovered.is_explicit, directories)


def list_inputs(value: UserInput, split: str, cache: TableCache) -> list[InputFile]:
    """`value` is a path, a table or an array, or a list or dict of those."""
    files = _expand_value(value, split, cache, None)
    parents = [str(file.path.absolute().parent) for file in files if file.path]
    if len(set(parents)) < 2 or any(file.directories for file in files):
        return files
    # As after the shell has expanded `runs/*/oof.csv`: the directories that tell the files apart are names.
    root = os.path.commonpath(parents)
    return [
        replace(file, directories=file.path.absolute().parent.relative_to(root).parts) if file.path else file
        for file in files
    ]


def _expand_value(value: UserInput, split: str, cache: TableCache, name: str | None) -> list[InputFile]:
    if value is None:
        return []
    if is_path(value):
        return [replace(describe_file(found, cache, [split]), model_name=name) for found in discover_files(value)]
    if isinstance(value, Mapping):
        return [file for key, item in value.items() for file in _expand_value(item, split, cache, str(key))]
    if isinstance(value, list | tuple) and (not value or _is_list_of_inputs(value[0], name)):
        names = [name if is_path(item) else format_model_number(index) for index, item in enumerate(value)]
        return [file for item, item_name in zip(value, names) for file in _expand_value(item, split, cache, item_name)]
    address = split if name is None else f"{split}[{name!r}]"
    try:
        cache.add_table(address, to_table(value, address))
    except DataError as error:
        cache.add_table(address, error)
    return [InputFile(address, name or "", frozenset([split]), model_name=name or "")]


def format_model_number(index: int) -> str:
    """Return the name of an unnamed model in a list or a matrix."""
    return f"model_{index + 1}"


def _is_list_of_inputs(first: UserInput, name: str | None) -> bool:
    """Return whether a list that starts with `first` contains files or arrays, and not one model's values."""
    if name is None:
        return is_path(first) or not np.isscalar(first)
    return is_path(first) and bool(split_file_name(Path(first).name)[1])


def list_paired_inputs(pairs: Sequence[tuple[UserInput, UserInput]], cache: TableCache) -> list[InputFile]:
    """Return the files of `--pair`, with a distinct model name for each pair."""
    files: list[InputFile] = []
    for oof, sub in pairs:
        pair = [*list_inputs(oof, "oof", cache), *list_inputs(sub, "sub", cache)]
        first = pair[0]
        if first.address == pair[-1].address:
            raise DataError(
                f"{first.address} is passed for both splits. Save its OOF rows and its test rows as two files.",
                "unpaired",
            )
        directory = strip_role_tokens(first.path.parent.name) if first.path else ""
        taken = {file.model_name for file in files}
        name = next(
            name
            for name in (strip_role_tokens(first.stem), directory, first.stem, first.address)
            if name and name not in taken
        )
        files += [replace(file, model_name=name) for file in pair]
    return files


def get_single_input(value: UserInput, role: str, cache: TableCache) -> InputFile:
    """Return the labels, the sample, or another table that is not a model."""
    if isinstance(value, Table):
        return InputFile(cache.add_table(value.source, value), role)
    if not is_path(value):
        return InputFile(cache.add_table(role, to_table(value, role)), role)
    files = discover_files(value)
    if len(files) > 1:
        raise UsageError(
            f"--{role} takes one table, and {value} contains {len(files)}. Pass one, such as {files[0].file}."
        )
    return describe_file(files[0], cache)


def get_identity(file: InputFile, cache: TableCache) -> object:
    """Return a value that is equal for two addresses of the same table."""
    table_file = cache.files.get(file.address)
    return replace(table_file, path=table_file.path.resolve()) if table_file else file.address


def merge_inputs(files: Iterable[InputFile], cache: TableCache) -> list[InputFile]:
    """Return each unnamed file once, with all the splits that it was passed for, unless it is also named."""
    merged: dict[object, InputFile] = {}
    named = set()
    for file in files:
        identity = get_identity(file, cache)
        if file.model_name is not None:
            named.add(identity)
            merged[file] = file
        elif first := merged.get(identity):
            merged[identity] = replace(
                first, splits=first.splits | file.splits, is_explicit=first.is_explicit or file.is_explicit
            )
        else:
            merged[identity] = file
    return [file for key, file in merged.items() if key not in named]

"""Expanding the paths that a user passes into the table files that they denote."""

import glob
import hashlib
import json
import os
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from kblend.io.formats import get_recipe_path, split_file_name
from kblend.io.read import TableFile, is_hidden, list_parquet_parts, list_table_files
from kblend.utils.errors import DataError, UsageError


@dataclass(frozen=True)
class DiscoveredFile:
    file: TableFile
    is_explicit: bool
    """Whether it was passed by its own path, and not found in a directory or by a pattern."""
    directories: tuple[str, ...] = ()
    """The directories between the argument and the file."""


def list_files_recursively(directory: Path) -> list[Path]:
    """Return the files below `directory`. The directory of a parquet table counts as one file."""

    def raise_unreadable(error: OSError) -> None:
        raise DataError(
            f"The directory {error.filename} cannot be read: {error.strerror}. Grant access, or pass other paths.",
            "unreadable",
        )

    paths, visited = [], set()
    for parent, subdirectories, names in os.walk(directory, followlinks=True, onerror=raise_unreadable):
        if os.path.realpath(parent) in visited:
            subdirectories.clear()
        elif list_parquet_parts(Path(parent)):
            subdirectories.clear()
            paths.append(Path(parent))
        else:
            subdirectories[:] = sorted(name for name in subdirectories if not is_hidden(name))
            paths += [Path(parent, name) for name in names if not name.startswith(".")]
        visited.add(os.path.realpath(parent))
    return sorted(paths)


def discover_files(argument: str | os.PathLike[str]) -> list[DiscoveredFile]:
    """Return the tables in a file, an archive, a directory or a glob pattern."""
    path = Path(os.path.expanduser(argument))
    if path.is_file() or list_parquet_parts(path):
        files = list_table_files(path)
    else:
        files = expand_address(str(path)) if re.search(r"(?i)\.(zip|npz):", str(path)) else []
    if files:
        return [DiscoveredFile(file, len(files) == 1) for file in files]
    matches = [path] if path.is_dir() else [Path(match) for match in sorted(glob.glob(str(path), recursive=True))]
    if not matches:
        raise UsageError(f"There is no file or directory {path}. Check the path.", "not_found")
    discovered = []
    for match in matches:
        for candidate in list_files_recursively(match) if match.is_dir() else [match]:
            is_requested_text = candidate == match and candidate.suffix in {".txt", path.suffix} - {""}
            if split_file_name(candidate.name)[1] not in ("", ".txt") or candidate.is_dir() or is_requested_text:
                directories = candidate.relative_to(match).parts[:-1]
                discovered += [DiscoveredFile(file, False, directories) for file in list_table_files(candidate)]
    if not discovered:
        raise _build_no_tables_error(path)
    return discovered


def _build_no_tables_error(path: Path) -> UsageError:
    suffixes = Counter(file.suffix for file in list_files_recursively(path) if file.suffix)
    remedy = "Check the path."
    if suffixes:
        suffix = suffixes.most_common(1)[0][0]
        remedy = f"If its {suffix} files are predictions as text, pass them as a pattern: {path / '*'}{suffix}."
    return UsageError(f"{path} contains no CSV, TSV, parquet, feather, .npy or .npz files. {remedy}", "not_found")


def is_kblend_output(path: Path) -> bool:
    """Return whether kblend wrote the file, and nothing has replaced it since."""
    try:
        recorded = json.loads(get_recipe_path(path).read_bytes())["output"]["sha256"]
        return bool(recorded == hashlib.sha256(path.read_bytes()).hexdigest())
    except (OSError, ValueError, KeyError, TypeError):
        return False


def expand_address(address: str) -> list[TableFile]:
    """Return the tables at a plan's address. `*` is a wildcard, and `a.zip:b.csv` is a table inside an archive."""
    match = re.fullmatch(r"(?is)(.*?\.(?:zip|npz)(?=:)|.*):?(.*)", address)
    assert match
    outer, inner = match.groups()
    paths = [outer] if os.path.exists(outer) else sorted(glob.glob(glob.escape(outer).replace("[*]", "*")))
    member_pattern = re.escape(inner).replace(r"\*", "[^/]*") + "(:.*)?" if inner else ".*"
    return [
        file
        for path in paths
        for file in list_table_files(Path(path))
        if re.fullmatch(member_pattern, str(file)[len(str(file.path)) + 1 :])
    ]

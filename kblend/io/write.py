"""Which files may be replaced, and atomic writes: an interrupt or a full disk leaves existing files intact."""

import hashlib
import itertools
import os
import shutil
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from kblend.io.formats import split_file_name
from kblend.io.vocabulary import is_sample_name
from kblend.utils.errors import DataError, UsageError

TABLE_FORMATS = (".csv", ".csv.gz", ".tsv", ".parquet")
PLOT_FORMATS = (".png", ".svg", ".pdf", ".jpg")
RECIPE_FORMATS = ("",)
"""Any suffix except that of a table format."""
SOURCE_SUFFIXES = (".py", ".ipynb")


def require_writable(
    path: Path, inputs: Iterable[Path] = (), formats: Sequence[str] = RECIPE_FORMATS, is_derived: bool = False
) -> None:
    """Raise `UsageError` unless `path` has a suffix in `formats`, and is new or may be replaced.

    An input or a Python file is never replaced. A competition's table is replaced only if kblend wrote it, and so is
    a file whose path `is_derived`, and not named by the user.
    """
    if not path.name.lower().endswith(tuple(formats)):
        raise UsageError(
            f"Cannot infer the output format of {path}. Use one of the suffixes {', '.join(formats)}.", "output_format"
        )
    if path.exists():
        if not path.is_file():
            raise UsageError(f"{path} is not a regular file. Pass the path of a file to write.", "not_a_file")
        if any(input_path.exists() and path.samefile(input_path) for input_path in inputs):
            raise UsageError(
                f"{path} is one of the inputs, and would be overwritten. Pass a different path.", "overwrites_input"
            )
        if path.suffix in SOURCE_SUFFIXES:
            raise UsageError(
                f"{path} is source code, and would be overwritten. Pass a different path.", "overwrites_input"
            )
        if _is_competition_table(path) and not is_written_by_kblend(path):
            raise UsageError(
                f"{path} is named like a competition's table, and would be overwritten. Pass a different path.",
                "overwrites_input",
            )
        if is_derived and not is_written_by_kblend(path):
            raise UsageError(
                f"{path} would be overwritten, and kblend did not write it. Choose another name, or pass that path"
                " explicitly.",
                "overwrite",
            )
    if formats == RECIPE_FORMATS and split_file_name(path.name)[1]:
        raise UsageError(
            f"A recipe is JSON, but {path} has the suffix of a table. Use .json, or pass -o to write a table.",
            "output_format",
        )


def _is_competition_table(path: Path) -> bool:
    names = map(split_file_name, (path.name, path.resolve().name))
    return any(suffix and (stem.casefold() in ("train", "test") or is_sample_name(stem)) for stem, suffix in names)


def _get_digest_path(path: Path) -> Path:
    return path.with_name(f".{path.name}.kblend")


def build_digest_file(path: Path, content: bytes) -> dict[Path, bytes]:
    """Return the hidden file by which `is_written_by_kblend` recognizes an output that has no recipe."""
    return {_get_digest_path(path): _compute_digest(content)}


def is_written_by_kblend(path: Path) -> bool:
    """Return whether the file's SHA-256 is that in its recipe or its digest file."""
    from kblend.io.discover import is_kblend_output  # It imports pyarrow, which reading a recipe does not need.

    digest_path = _get_digest_path(path)
    has_digest = digest_path.is_file() and digest_path.read_bytes() == _compute_digest(path.read_bytes())
    return has_digest or is_kblend_output(path)


def _compute_digest(content: bytes) -> bytes:
    return hashlib.sha256(content).hexdigest().encode()


@contextmanager
def reserve_unique_path(path: Path, get_companion_path: Callable[[Path], Path]) -> Iterator[Path]:
    """Yield the first of `path`, `stem_2`, `stem_3` and so on for which neither it nor its companion exists.

    An empty file reserves the path against other processes, and is removed on exit if it is still empty.
    """
    numbered_paths = (path.with_stem(f"{path.stem}_{number}") for number in itertools.count(2))
    with handle_sigterm():
        for candidate in itertools.chain([path], numbered_paths):
            try:
                if not os.path.lexists(get_companion_path(candidate)):
                    candidate.touch(exist_ok=False)
                    break
            except FileExistsError:
                continue
            except OSError as error:
                raise DataError(
                    f"Cannot write {candidate}: {error.strerror}. Pass a different path with -o.", "unwritable"
                ) from error
        try:
            yield candidate
        finally:
            if not candidate.stat().st_size:
                candidate.unlink()


@contextmanager
def handle_sigterm() -> Iterator[None]:
    """Make SIGTERM raise `SystemExit`, so that `finally` blocks remove temporary files. An existing handler is kept."""
    if threading.current_thread() is not threading.main_thread() or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return
    signal.signal(signal.SIGTERM, lambda signal_number, _: sys.exit(128 + signal_number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


@handle_sigterm()
def write_files(contents: dict[Path, bytes]) -> None:
    """Write each content to a temporary file in its destination's directory, and rename them once all are written."""
    temporary_paths: dict[Path, Path] = {}
    try:
        for path, content in contents.items():
            destination = path.resolve()
            destination.parent.mkdir(parents=True, exist_ok=True)
            temporary_path = destination.with_name(f".kblend-{os.urandom(16).hex()}.tmp")
            temporary_paths[destination] = temporary_path
            with temporary_path.open("wb") as stream:
                stream.write(content)
                stream.flush()
                os.fsync(stream.fileno())
            if destination.exists():
                shutil.copymode(destination, temporary_path)
        for path, temporary_path in temporary_paths.items():
            temporary_path.replace(path)
    except OSError as error:
        raise DataError(
            f"Cannot write {path}: {error.strerror}. Free disk space, or pass a different path.", "unwritable"
        ) from error
    finally:
        for temporary_path in temporary_paths.values():
            temporary_path.unlink(missing_ok=True)

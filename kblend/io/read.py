"""Reading a file or an archive member of any supported format as a table."""

import csv
import gzip
import io
import json
import re
import zipfile
import zlib
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, cast
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from kblend.data.arrow import Arrow, from_strings, to_numpy
from kblend.data.table import Column, Table, build_array_table, build_arrow_columns
from kblend.io.cache import read_cached_table
from kblend.io.delimited import read_delimited
from kblend.io.formats import (
    FEATHER_SUFFIXES,
    GZIP_SUFFIXES,
    PARQUET_SUFFIXES,
    PICKLE_SUFFIXES,
    TEXT_SUFFIXES,
    split_file_name,
)
from kblend.io.limits import read_decompressed, require_memory
from kblend.io.numpy_files import build_pickle_error, group_npz_members, read_npy, read_npz_table
from kblend.io.vocabulary import can_contain_vectors
from kblend.utils.errors import DataError

_READ_ERRORS = (
    OSError,
    ValueError,
    EOFError,
    RuntimeError,
    pa.ArrowException,
    zipfile.BadZipFile,
    zlib.error,
    csv.Error,
)
_UNSUPPORTED_SUFFIXES = (".xlsx", ".xls", ".json")
_BINARY_SUFFIXES = (*PARQUET_SUFFIXES, *FEATHER_SUFFIXES, ".npy")
_LFS_SIGNATURE = b"version http"
_MEMORY_PER_TEXT_BYTE = 1 / 3
_BYTES_PER_VALUE = 8
_MAX_REASON_LENGTH = 160


@dataclass(frozen=True)
class TableFile:
    """The location of one table."""

    path: Path
    """A file, or the directory of a partitioned Parquet table."""
    member: str | None = None
    """The file's name within the zip archive `path`."""
    arrays: tuple[str, ...] = ()
    """The members of an `.npz` file that form the table."""

    def __str__(self) -> str:
        return ":".join(filter(None, [str(self.path), self.member, *self.arrays[:1]]))

    @property
    def format(self) -> str:
        """The suffix that determines the reader, such as `.csv` for `a.csv.gz`."""
        return ".parquet" if self.path.is_dir() else split_file_name(self.member or self.path.name)[1]

    def has_suffix(self, suffixes: tuple[str, ...]) -> bool:
        return (self.member or self.path.name).lower().endswith(suffixes)

    def estimate_memory(self) -> float:
        """Return a lower bound on the bytes that its values occupy; 0 for directories and archive members."""
        if self.member or self.arrays or not self.path.is_file():
            return 0
        return self.path.stat().st_size * (_MEMORY_PER_TEXT_BYTE if self.format in TEXT_SUFFIXES else 1)


def list_parquet_parts(directory: Path) -> list[Path]:
    """Return the parts of a table that Spark, Dask or pyarrow saved as `directory`; none for other directories."""
    has_parquet_suffix = directory.suffix.lower() in PARQUET_SUFFIXES
    partition_pattern = "*=*/**/*.parquet" if has_parquet_suffix else "*fold=*/*.parquet"
    parts = sorted([*directory.glob("*.parquet"), *directory.glob(partition_pattern)], key=_get_natural_sort_key)
    is_table = has_parquet_suffix or all(re.match(r"part[-._]\d|[0-9a-f]{32}-\d", path.name) for path in parts)
    return parts if is_table else []


def _get_natural_sort_key(path: Path) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(12), str(path))


def _read_parquet_part(part: Path, directory: Path) -> Arrow:
    """Read one part, and add the partition columns from its `name=value` directories."""
    table = _read_parquet(str(part), str(directory))
    for directory_name in part.relative_to(directory).parts[:-1]:
        name, _, value = directory_name.partition("=")
        if name not in table.column_names:
            table = table.append_column(name, pa.repeat(from_strings([unquote(value)])[0], len(table)))
    return table


def is_hidden(name: str) -> bool:
    return name.startswith((".", "__")) or name == "site-packages"


def list_table_files(path: Path) -> list[TableFile]:
    """Return the tables in the archive `path`, or else the file itself. `read_table` reports an invalid archive."""
    files = _list_zip_members(path) or [TableFile(path)]
    return [table for file in files for table in _list_npz_tables(file) or [file]]


def _list_zip_members(path: Path) -> list[TableFile]:
    """Return the visible members with a known suffix, or the only visible member."""
    if path.suffix.lower() != ".zip":
        return []
    with suppress(*_READ_ERRORS), zipfile.ZipFile(path) as archive:
        file_names = [name for name in archive.namelist() if not name.endswith("/")]
        names = sorted(name for name in file_names if not any(map(is_hidden, name.split("/"))))
        return [TableFile(path, name) for name in names if split_file_name(name)[1] or len(names) == 1]
    return []


def _list_npz_tables(file: TableFile) -> list[TableFile]:
    with suppress(*_READ_ERRORS):
        if file.format == ".npz":
            with _open_npz(file) as archive:
                return [replace(file, arrays=group) for group in group_npz_members(archive)]
    return []


def _open_npz(file: TableFile) -> zipfile.ZipFile:
    content = _decompress_file(file, str(file))
    return zipfile.ZipFile(file.path if content is None else io.BytesIO(content))


def read_table(file: TableFile, max_bytes: int | None = None) -> Table:
    """Read `file`, or raise `DataError`. With `max_bytes`, a text file is read only up to the line at that offset."""
    source = str(file)
    if file.format in PICKLE_SUFFIXES:
        raise build_pickle_error(source, f"pandas.DataFrame(pandas.read_pickle({str(file.path)!r})).to_csv('NAME.csv')")
    if file.has_suffix(_UNSUPPORTED_SUFFIXES):
        raise DataError(f"{source} has an unsupported format. Save it as CSV.", "unreadable")
    try:
        if file.format in TEXT_SUFFIXES and not max_bytes:
            return read_cached_table(file.path, file.member, source, lambda: _read_by_format(file, source, None))
        return _read_by_format(file, source, max_bytes)
    except MemoryError:
        # pyarrow's is also an ArrowException, but the file is not at fault.
        raise
    except _READ_ERRORS as error:
        message = getattr(error, "strerror", None) or str(error) or "the content is invalid"
        reason = message.splitlines()[0][:_MAX_REASON_LENGTH].rstrip(".")
        raise DataError(f"{source} cannot be read: {reason}. Save it again.", "unreadable") from error


def _read_by_format(file: TableFile, source: str, max_bytes: int | None) -> Table:
    if file.path.is_dir():
        parts = [_read_parquet_part(part, file.path) for part in list_parquet_parts(file.path)]
        return Table(source, convert_arrow_table(pa.concat_tables(parts, promote_options="permissive")), file.path)
    if file.arrays:
        with _open_npz(file) as archive:
            return read_npz_table(archive, file.arrays, source, file.path)
    content = _decompress_file(file, source)
    with file.path.open("rb") if content is None else io.BytesIO(content) as stream:
        signature = stream.read(len(_LFS_SIGNATURE))
        # The text reader reports Git LFS pointers and empty files, whatever their suffix.
        if signature in (_LFS_SIGNATURE, b"") or file.format not in _BINARY_SUFFIXES:
            if max_bytes:
                return read_delimited(source, file.path, signature + b"".join(stream.readlines(max_bytes)))
            require_memory(file.estimate_memory(), f"Reading {source}")
            return read_delimited(source, file.path, content)
        if file.format == ".npy":
            return build_array_table(source, read_npy(stream, source), file.path)
    with pa.OSFile(str(file.path)) if content is None else pa.BufferReader(content) as stream:
        if file.format in PARQUET_SUFFIXES:
            table = _read_parquet(stream, source)
        else:
            open_ipc = pa.ipc.open_file if signature.startswith(b"ARROW1") else pa.ipc.open_stream
            table = open_ipc(stream).read_all()
    return Table(source, convert_arrow_table(table), file.path)


def _decompress_file(file: TableFile, source: str) -> bytes | None:
    """Return the content of a zip member or a gzip file; None if `file.path` can be read directly."""
    content = None
    if file.member:
        with zipfile.ZipFile(file.path) as archive, archive.open(file.member) as stream:
            content = read_decompressed(stream, archive.getinfo(file.member).compress_size, source)
    if not file.has_suffix(GZIP_SUFFIXES):
        return content
    with file.path.open("rb") if content is None else io.BytesIO(content) as stream:
        # pandas' `.parquet.gzip` is a Parquet file with compressed pages, not a gzip file.
        if stream.read(4) == b"PAR1":
            return content
        stream.seek(0)
        return read_decompressed(cast(IO[bytes], gzip.open(stream)), file.path.stat().st_size, source)


def _read_parquet(stream: Arrow, source: str) -> Arrow:
    from pyarrow import parquet

    reader = parquet.ParquetFile(stream)
    require_memory(reader.metadata.num_rows * reader.metadata.num_columns * _BYTES_PER_VALUE, f"Reading {source}")
    return reader.read(use_threads=False)


def convert_arrow_table(table: Arrow) -> list[Column]:
    """Return the columns of a pyarrow table, preceded by its pandas range index unless that is the default one."""
    columns = []
    for field, values in zip(table.schema, table.columns):
        may_contain_vectors = can_contain_vectors(field.name, table.num_columns)
        columns += build_arrow_columns(field.name, _decode_periods(field, values), may_contain_vectors)
    # pandas stores a range index only in the metadata, even if it contains the ids.
    for index in (table.schema.pandas_metadata or {}).get("index_columns", []):
        if not isinstance(index, dict):
            continue
        ids = range(index["start"], index["stop"], index["step"])
        if len(ids) == len(table) and (index["name"] or ids != range(len(table))):
            columns.insert(0, Column(str(index["name"] or ""), np.arange(ids.start, ids.stop, ids.step)))
    return columns


def _decode_periods(field: Arrow, values: Arrow) -> Arrow:
    """Convert pandas periods to text. Until pandas registers its extension type, pyarrow reads them as ordinals."""
    metadata = field.metadata or {}
    if metadata.get(b"ARROW:extension:name") != b"pandas.period" or not pa.types.is_integer(field.type):
        return values
    import pandas as pd

    frequency = json.loads(metadata[b"ARROW:extension:metadata"])["freq"]
    return from_strings(list(map(str, pd.PeriodIndex.from_ordinals(to_numpy(values), freq=frequency))))

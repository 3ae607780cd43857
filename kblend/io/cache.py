"""A disk cache of the parsed columns of large text files.

Each input has one entry, with its numeric columns. Text columns, such as ids, repeat across inputs, so each is a
separate entry that is named by its content. Any failure is a cache miss: the input is then parsed as usual.
"""

import hashlib
import json
import mmap
import os
import shutil
import stat
import threading
import time
import weakref
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from kblend.data.arrow import Arrow
from kblend.data.table import Column, Table

MIN_FILE_BYTES = 1 << 20
MAX_CACHE_BYTES = 4 << 30
MAX_DISK_FRACTION = 0.1
"""The cache's maximum fraction of the disk space that would be free without it."""
RESERVATION_BYTES = 256 << 20
"""The bytes that a process may write between two scans of the cache directory."""
MIN_EVICTION_AGE_SECONDS = 600
"""Entries used more recently are kept. Inputs that exceed the cache would otherwise evict each other on every run."""
FINE_TIMESTAMP_TICK_NS = 20_000_000
COARSE_TIMESTAMP_TICK_NS = 2_000_000_000
_HASHED_PREFIX_BYTES = 1 << 14
_ALIGNMENT_BYTES = 64
_TEXT_SCHEMA = pa.schema([("text", pa.string())])

_lock = threading.Lock()
_reserved_bytes: dict[Path, int] = {}
_text_arrays: weakref.WeakValueDictionary[str, Arrow] = weakref.WeakValueDictionary()
"""The text columns that this process still uses, by entry name."""


def read_cached_table(path: Path, member: str | None, source: str, parse_table: Callable[[], Table]) -> Table:
    """Return the cached table of the file `path` or of its archive `member`; else call `parse_table` and cache that."""
    directory, fingerprint = None, None
    with suppress(OSError, RuntimeError):
        if (fingerprint := _compute_fingerprint(path)) is not None:
            directory = _create_cache_directory()
    if directory is None or fingerprint is None:
        return parse_table()
    entry_path = directory / hashlib.sha256(repr((path.resolve(), member)).encode()).hexdigest()
    with suppress(OSError, ValueError):
        return _load_table(entry_path, fingerprint, source, path)
    table = parse_table()
    with suppress(OSError):
        if _compute_fingerprint(path) == fingerprint:
            _store_table(entry_path, fingerprint, table)
    return table


def _create_cache_directory() -> Path | None:
    """Return the cache directory; None if the cache is disabled, or other users could access the directory."""
    # Windows has no inode change time, so it cannot show a rewrite that restores the modification time.
    if os.environ.get("KBLEND_NO_CACHE", "") not in ("", "0") or os.name != "posix":
        return None
    root = Path(os.environ.get("XDG_CACHE_HOME", ""))
    directory = (root if root.is_absolute() else Path.home() / ".cache") / "kblend"
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    status = directory.lstat()
    is_private = status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IRWXG | stat.S_IRWXO)
    return directory if is_private else None


def _compute_fingerprint(path: Path) -> str | None:
    """Return a string that changes whenever the file or the parser does; None if the file must not be cached.

    Every write updates `st_ctime_ns`, which no program can set. A second write within one tick of the file system's
    clock would leave it unchanged, so a file that changed within the last tick has no fingerprint.
    """
    status = path.stat()
    if not stat.S_ISREG(status.st_mode) or status.st_size < MIN_FILE_BYTES:
        return None
    tick_ns = FINE_TIMESTAMP_TICK_NS if status.st_ctime_ns % 10**9 else COARSE_TIMESTAMP_TICK_NS
    if time.time_ns() - status.st_ctime_ns < tick_ns:
        return None
    # Disk images with fixed timestamps differ only in content.
    with path.open("rb") as stream:
        prefix_checksum = zlib.crc32(stream.read(_HASHED_PREFIX_BYTES))
    metadata = (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    return repr((*metadata, prefix_checksum, _compute_parser_version()))


@cache
def _compute_parser_version() -> str:
    """Hash the parser's source, because installations from git share a version number."""
    package = Path(__file__).parent.parent
    sources = [path for name in ("data", "io", "utils") for path in sorted((package / name).glob("*.py"))]
    checksum = zlib.crc32(b"".join(path.read_bytes() for path in sources))
    return f"{checksum} {pa.__version__} {np.__version__}"


def _load_table(entry_path: Path, fingerprint: str, source: str, path: Path) -> Table:
    metadata, buffers = _read_entry(entry_path, fingerprint)
    columns = []
    for fields, buffer in zip(metadata["columns"], buffers):
        if "text_entry" in fields:
            values = _load_text(entry_path.with_name(fields["text_entry"]))
        else:
            values = np.frombuffer(buffer, fields["dtype"])
        columns.append(Column(fields["name"], values, fields["parse_error"]))
    return Table(source, columns, path, metadata["has_header"], dropped_rows=metadata["dropped_rows"])


def _store_table(entry_path: Path, fingerprint: str, table: Table) -> None:
    column_fields, buffers = [], []
    for column in table.columns:
        fields = {"name": column.name, "parse_error": column.parse_error}
        if column.is_text:
            fields["text_entry"] = _store_text(entry_path.parent, column.values)
        else:
            fields["dtype"] = column.values.dtype.str
        column_fields.append(fields)
        buffers.append(memoryview(b"" if column.is_text else np.ascontiguousarray(column.values).view(np.uint8)))
    metadata = {"columns": column_fields, "has_header": table.has_header, "dropped_rows": table.dropped_rows}
    _write_entry(entry_path, fingerprint, metadata, buffers)


def _load_text(entry_path: Path) -> Arrow:
    if (array := _text_arrays.get(entry_path.name)) is not None:
        return array
    _, (buffer,) = _read_entry(entry_path, entry_path.name)
    array = pa.ipc.read_record_batch(pa.py_buffer(buffer), _TEXT_SCHEMA).column(0)
    with _lock:
        return _text_arrays.setdefault(entry_path.name, array)


def _store_text(directory: Path, array: Arrow) -> str:
    """Return the name of the entry that contains `array`, writing it unless this process already uses it."""
    with _lock:
        known_arrays = list(_text_arrays.items())
    for name, known_array in known_arrays:
        if known_array.equals(array) and (directory / name).exists():
            return name
    buffer = memoryview(pa.RecordBatch.from_arrays([array], schema=_TEXT_SCHEMA).serialize())
    name = hashlib.sha256(buffer).hexdigest()
    _write_entry(directory / name, name, {}, [buffer])
    with _lock:
        _text_arrays.setdefault(name, array)
    return name


def _write_entry(path: Path, fingerprint: str, metadata: dict[str, Any], buffers: Sequence[memoryview]) -> None:
    """Atomically write a line with `fingerprint`, a line of JSON, the aligned `buffers`, and a CRC-32 of them all."""
    header = f"{fingerprint}\n{json.dumps([metadata, [buffer.nbytes for buffer in buffers]])}\n".encode()
    sections = [memoryview(header), *buffers]
    chunks = [chunk for data in sections for chunk in (data, memoryview(bytes(-len(data) % _ALIGNMENT_BYTES)))]
    _reserve_space(path.parent, sum(map(len, chunks)) + 4)
    temporary_path = path.with_name(f"{os.urandom(16).hex()}.tmp")
    try:
        with open(os.open(temporary_path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as stream:
            checksum = 0
            for chunk in chunks:
                stream.write(chunk)
                checksum = zlib.crc32(chunk, checksum)
            stream.write(checksum.to_bytes(4))
        # No fsync is needed: the checksum rejects an entry that a crash left incomplete.
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def _read_entry(path: Path, fingerprint: str) -> tuple[dict[str, Any], list[memoryview]]:
    """Map an entry, copy-on-write. Raise `ValueError` if it is corrupt, or was written for another `fingerprint`."""
    with path.open("rb") as stream:
        mapping = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_COPY, trackfd=False)
    content = memoryview(mapping)
    if mapping.readline() != f"{fingerprint}\n".encode() or zlib.crc32(content[:-4]).to_bytes(4) != content[-4:]:
        raise ValueError(f"The cache entry {path} is stale or corrupt.")
    metadata, sizes = json.loads(mapping.readline())
    buffers, offset = [], mapping.tell()
    for size in sizes:
        offset += -offset % _ALIGNMENT_BYTES
        buffers.append(content[offset : offset + size])
        offset += size
    # The modification time records the last use. A read-only cache is still valid.
    with suppress(OSError):
        os.utime(path)
    return metadata, buffers


def _reserve_space(directory: Path, byte_count: int) -> None:
    """Count `byte_count` against the size limit, evicting entries if necessary. Raise `OSError` if it cannot fit."""
    with _lock:
        if _reserved_bytes.get(directory, 0) < byte_count:
            _reserved_bytes[directory] = min(_evict_entries(directory, byte_count), max(byte_count, RESERVATION_BYTES))
        if _reserved_bytes[directory] < byte_count:
            raise OSError(f"The cache {directory} has no space for {byte_count:,} bytes.")
        _reserved_bytes[directory] -= byte_count


def _evict_entries(directory: Path, required_bytes: int) -> int:
    """Delete the least recently used entries until `required_bytes` fit. Return the bytes left under the limit."""
    entries = []
    for path in directory.iterdir():
        # Another process may have evicted it.
        with suppress(FileNotFoundError):
            status = path.stat()
            entries.append((status.st_mtime, status.st_size, path))
    used_bytes = sum(size for _, size, _ in entries)
    max_bytes = min(MAX_CACHE_BYTES, int(MAX_DISK_FRACTION * (shutil.disk_usage(directory).free + used_bytes)))
    for last_use, size, path in sorted(entries):
        if used_bytes + required_bytes <= max_bytes or time.time() - last_use < MIN_EVICTION_AGE_SECONDS:
            break
        path.unlink(missing_ok=True)
        used_bytes -= size
    return max_bytes - used_bytes

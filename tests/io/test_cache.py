import errno
import gzip
import os
import shutil
import subprocess
import sys
import time
import zipfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import kblend
from kblend.io import cache, read
from kblend.io.read import TableFile, read_table

resource = pytest.importorskip("resource", reason="The cache requires POSIX")


@pytest.fixture(autouse=True)
def cache_directory(monkeypatch, tmp_path):
    """Cache files of any size and age, in an empty directory."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / ".cache"))
    monkeypatch.setattr(cache, "MIN_FILE_BYTES", 0)
    monkeypatch.setattr(cache, "FINE_TIMESTAMP_TICK_NS", 0)
    monkeypatch.setattr(cache, "COARSE_TIMESTAMP_TICK_NS", 0)
    return tmp_path / ".cache" / "kblend"


@pytest.fixture
def parsed_sources(monkeypatch):
    """Record the source of each table that is parsed."""
    sources, read_delimited = [], read.read_delimited

    def record_and_read(source, *arguments):
        sources.append(source)
        return read_delimited(source, *arguments)

    monkeypatch.setattr(read, "read_delimited", record_and_read)
    return sources


def write_predictions(name, seed=0, row_count=3000):
    values = np.random.default_rng(seed).random(row_count)
    Path(name).write_text("id,target\n" + "".join(f"{index},{value:.12f}\n" for index, value in enumerate(values)))


def read_snapshot(name, member=None):
    """Return all fields of the table as plain values, as a new process would read them."""
    cache._text_arrays.clear()
    table = read_table(TableFile(Path(name), member))
    columns = [
        (column.name, column.parse_error, column.values.to_pylist() if column.is_text else column.values.tobytes())
        for column in table.columns
    ]
    dtypes = [column.values.dtype for column in table.columns if not column.is_text]
    return vars(table) | {"columns": columns, "dtypes": dtypes}


def read_uncached_snapshot(name):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KBLEND_NO_CACHE", "1")
        return read_snapshot(name)


@pytest.mark.parametrize(
    "content",
    [
        b"id,target\n1,0.5\n2,\n3,inf\n",
        b"0.25\n0.5\n0.75\n",
        b"id;a;a\n007;0,5;x\n008;1,5;\n",
        b'id,prediction\n1,"[0.25, 0.75]"\n2,"[0.5, 0.5]"\n',
        b"id,target\n1,0.5\n2,0.25\n3,0.125\nTotal,0.875\n",
        b"id,note,target\n1,caf\xe9,0.5\n2,b,0.25\n",
        "id,étiquette\né,oui\nß,non\n".encode(),
    ],
)
def test_cached_table_equals_the_parsed_table(content, parsed_sources):
    Path("a.csv").write_bytes(content)
    assert read_snapshot("a.csv") == read_snapshot("a.csv")
    assert parsed_sources == ["a.csv"]


def test_compressed_files_and_archive_members_have_separate_entries(parsed_sources):
    Path("a.csv.gz").write_bytes(gzip.compress(b"id,target\n1,0.5\n"))
    with zipfile.ZipFile("b.zip", "w") as archive:
        archive.writestr("x.csv", "id,target\n1,0.25\n")
        archive.writestr("y.csv", "id,target\n1,0.75\n")
    files = [("a.csv.gz", None), ("b.zip", "x.csv"), ("b.zip", "y.csv")]
    assert [read_snapshot(*file) for file in files] == [read_snapshot(*file) for file in files]
    assert len(parsed_sources) == 3


def test_rewrite_with_the_same_size_and_modification_time_is_detected():
    write_predictions("a.csv")
    path, original = Path("a.csv"), read_snapshot("a.csv")
    status = path.stat()
    while path.stat().st_ctime_ns == status.st_ctime_ns:
        path.write_bytes(path.read_bytes()[:-13] + b"999999999999\n")
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert path.stat().st_size == status.st_size
    assert read_snapshot("a.csv") == read_uncached_snapshot("a.csv") != original


def test_file_that_changed_within_the_last_timestamp_tick_is_not_cached(monkeypatch, cache_directory):
    monkeypatch.setattr(cache, "FINE_TIMESTAMP_TICK_NS", 10**12)
    monkeypatch.setattr(cache, "COARSE_TIMESTAMP_TICK_NS", 10**12)
    write_predictions("a.csv")
    read_snapshot("a.csv")
    assert not cache_directory.exists()


def test_file_that_changes_while_it_is_parsed_is_not_cached(cache_directory):
    def parse_and_rewrite():
        table = read.read_delimited("a.csv", Path("a.csv"))
        write_predictions("a.csv", seed=1)
        return table

    write_predictions("a.csv")
    cache.read_cached_table(Path("a.csv"), None, "a.csv", parse_and_rewrite)
    assert not list(cache_directory.iterdir())


def test_new_parser_version_invalidates_entries(monkeypatch, parsed_sources):
    write_predictions("a.csv")
    read_snapshot("a.csv")
    monkeypatch.setattr(cache, "_compute_parser_version", lambda: "next")
    read_snapshot("a.csv")
    assert len(parsed_sources) == 2


def test_corrupt_or_missing_entries_are_replaced(cache_directory, parsed_sources):
    write_predictions("a.csv")
    expected, random = read_snapshot("a.csv"), np.random.default_rng(0)
    for entry in list(cache_directory.iterdir()):
        content = entry.read_bytes()
        variants = [None, b"", content[: len(content) // 2], content + b"\0", bytes(len(content))]
        for index in (0, 150, len(content) - 1, *random.integers(len(content), size=5)):
            variants.append(content[:index] + bytes([content[index] ^ 1]) + content[index + 1 :])
        for variant in variants:
            entry.unlink()
            if variant is not None:
                entry.write_bytes(variant)
            parsed_sources.clear()
            assert read_snapshot("a.csv") == read_snapshot("a.csv") == expected
            assert parsed_sources == ["a.csv"]


def test_modifying_a_cached_column_does_not_change_the_entry():
    write_predictions("a.csv")
    expected = read_snapshot("a.csv")
    read_table(TableFile(Path("a.csv"))).columns[1].values[:] = 0
    assert read_snapshot("a.csv") == expected


def test_equal_text_columns_are_stored_once(cache_directory):
    for seed in range(3):
        write_predictions(f"{seed}.csv", seed)
        read_snapshot(f"{seed}.csv")
    assert len(list(cache_directory.iterdir())) == 4


def test_failed_write_leaves_no_partial_entry(cache_directory):
    write_predictions("a.csv")
    expected, limits = read_uncached_snapshot("a.csv"), resource.getrlimit(resource.RLIMIT_FSIZE)
    # As on a full disk, the write fails partway.
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        actual = read_snapshot("a.csv")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert actual == expected
    assert not list(cache_directory.iterdir())


def test_nearly_full_disk_is_not_written_to(monkeypatch, cache_directory):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=100_000))
    write_predictions("a.csv")
    assert read_snapshot("a.csv") == read_uncached_snapshot("a.csv")
    assert not list(cache_directory.iterdir())


def test_read_only_cache_serves_its_entries_and_parses_other_files(monkeypatch, parsed_sources):
    def raise_read_only_error(*_, **__):
        raise OSError(errno.EROFS, "Read-only file system")

    write_predictions("a.csv")
    write_predictions("b.csv", seed=1)
    expected = [read_snapshot("a.csv"), read_uncached_snapshot("b.csv")]
    parsed_sources.clear()
    with monkeypatch.context() as patch:
        for name in ("open", "utime", "mkdir", "unlink"):
            patch.setattr(os, name, raise_read_only_error)
        assert [read_snapshot("a.csv"), read_snapshot("b.csv")] == expected
    assert parsed_sources == ["b.csv"]


def test_cache_directory_that_cannot_be_created_is_ignored(monkeypatch):
    write_predictions("a.csv")
    monkeypatch.setenv("XDG_CACHE_HOME", str(Path("a.csv").resolve()))
    assert read_snapshot("a.csv") == read_uncached_snapshot("a.csv")


def test_cache_is_private_and_a_shared_directory_is_ignored(cache_directory, parsed_sources):
    write_predictions("a.csv")
    read_snapshot("a.csv")
    assert not any(path.stat().st_mode & 0o077 for path in (cache_directory, *cache_directory.iterdir()))
    cache_directory.chmod(0o777)
    read_snapshot("a.csv")
    assert len(parsed_sources) == 2


def test_disabled_cache_and_small_files_write_nothing(monkeypatch, cache_directory):
    write_predictions("a.csv")
    read_uncached_snapshot("a.csv")
    monkeypatch.setattr(cache, "MIN_FILE_BYTES", Path("a.csv").stat().st_size + 1)
    read_snapshot("a.csv")
    assert not cache_directory.exists()


def test_size_limit_evicts_only_entries_that_were_not_used_recently(monkeypatch, cache_directory, parsed_sources):
    monkeypatch.setattr(cache, "MAX_CACHE_BYTES", 80_000)
    for seed, name in enumerate(("a.csv", "b.csv", "c.csv")):
        write_predictions(name, seed)
        read_snapshot(name)
    for entry in cache_directory.iterdir():
        os.utime(entry, (0, time.time() - 2 * cache.MIN_EVICTION_AGE_SECONDS))
    parsed_sources.clear()
    for name in ("a.csv", "c.csv", "c.csv", "a.csv", "b.csv"):
        read_snapshot(name)
    assert parsed_sources == ["c.csv", "b.csv"]
    assert sum(entry.stat().st_size for entry in cache_directory.iterdir()) <= 80_000


def test_concurrent_and_repeated_runs_write_the_same_submission(cache_directory):
    Path("sub").mkdir()
    for seed in range(4):
        write_predictions(f"sub/model{seed}.csv", seed, row_count=60_000)
    environment = os.environ | {"PYTHONPATH": str(Path(kblend.__file__).parent.parent)}

    def start_run(output, **variables):
        command = [sys.executable, "-m", "kblend", "avg", "sub", "--force", "-o", output]
        return subprocess.Popen(command, env=environment | variables)

    assert start_run("expected.csv", KBLEND_NO_CACHE="1").wait() == 0
    assert [process.wait() for process in [start_run("a.csv"), start_run("b.csv")]] == [0, 0]
    assert len(list(cache_directory.iterdir())) == 5
    assert start_run("c.csv").wait() == 0
    assert len({Path(name).read_bytes() for name in ("expected.csv", "a.csv", "b.csv", "c.csv")}) == 1

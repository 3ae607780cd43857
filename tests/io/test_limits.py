import gzip
import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import kblend
from kblend.utils.cgroups import iter_memory_limits
from tests.helpers import assert_raises_kind


def assert_rejected(file_name, kind, *fragments):
    with assert_raises_kind(kind, file_name, *fragments, error_type=kblend.DataError):
        kblend.avg([file_name])


def test_pickles_are_rejected_with_conversion_code():
    pd.Series([0.1, 0.2]).to_pickle("a.pkl")
    np.save("b.npy", np.array([{}, {}]))
    assert_rejected("a.pkl", "pickle", "read_pickle")
    assert_rejected("b.npy", "pickle", "allow_pickle=True")


def test_npy_header_that_exceeds_the_file_size_is_rejected():
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f8", "fortran_order": False, "shape": (10**12,)})
    Path("truncated.npy").write_bytes(header.getvalue() + bytes(80))
    assert_rejected("truncated.npy", "unreadable", f"{8 * 10**12:,}")


def test_excessive_compression_ratio_is_rejected():
    Path("zeros.csv.gz").write_bytes(gzip.compress(bytes(1 << 20)) * 200)
    assert_rejected("zeros.csv.gz", "too_large", "200")


@pytest.mark.parametrize("suffix", [".parquet", ".feather", ".zip", ".csv.gz", ".npy", ".csv"])
def test_random_bytes_are_reported_as_unreadable(suffix):
    Path(f"invalid{suffix}").write_bytes(np.random.default_rng(0).bytes(3000))
    assert_rejected(f"invalid{suffix}", "unreadable")


def test_input_larger_than_available_memory_is_rejected(monkeypatch):
    with open("large.npy", "wb") as stream:
        stream.truncate(1 << 30)
    monkeypatch.setattr("kblend.io.limits.get_available_memory", lambda: 1 << 28)
    with assert_raises_kind("too_large", error_type=kblend.DataError):
        kblend.avg(["large.npy"])


def test_cgroup_limits_include_ancestors_in_both_versions(tmp_path):
    contents = {
        "proc/self/cgroup": "5:cpu:/a\n4:memory:/a\n0::/b/c\n",
        "sys/fs/cgroup/memory/a/memory.limit_in_bytes": "100\n",
        "sys/fs/cgroup/b/c/memory.max": "max\n",
        "sys/fs/cgroup/b/memory.max": "200\n",
    }
    for name, text in contents.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert list(iter_memory_limits(tmp_path)) == [100, 200]

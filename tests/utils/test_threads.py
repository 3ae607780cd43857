import os

import pytest

from kblend.utils.threads import MAX_THREADS, count_threads

V1_DIRECTORY = "sys/fs/cgroup/cpu"


@pytest.mark.parametrize(
    ("cgroup", "files", "expected_count"),
    [
        ("0::/", {"sys/fs/cgroup/cpu.max": "200000 100000\n"}, 2),
        ("0::/", {"sys/fs/cgroup/cpu.max": "250000 100000\n"}, 3),
        ("0::/", {"sys/fs/cgroup/cpu.max": "10000 100000\n"}, 1),
        ("0::/", {"sys/fs/cgroup/cpu.max": "max 100000\n"}, MAX_THREADS),
        ("0::/a/b", {"sys/fs/cgroup/a/cpu.max": "300000 100000", "sys/fs/cgroup/a/b/cpu.max": "500000 100000"}, 3),
        ("3:cpu,cpuacct:/a", {f"{V1_DIRECTORY}/cpu.cfs_quota_us": "200", f"{V1_DIRECTORY}/cpu.cfs_period_us": "50"}, 4),
        (
            "3:cpu,cpuacct:/",
            {f"{V1_DIRECTORY}/cpu.cfs_quota_us": "-1", f"{V1_DIRECTORY}/cpu.cfs_period_us": "50"},
            MAX_THREADS,
        ),
        ("", {}, MAX_THREADS),
    ],
)
def test_thread_count_respects_the_cpu_quota(tmp_path, monkeypatch, cgroup, files, expected_count):
    monkeypatch.setattr(os, "process_cpu_count", lambda: 64)
    for name, content in {"proc/self/cgroup": cgroup, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    assert count_threads(tmp_path) == expected_count

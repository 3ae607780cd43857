"""The memory and CPU limits that Linux control groups, and so containers, impose on this process."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path


def iter_memory_limits(root: Path = Path("/")) -> Iterator[int]:
    """Yield the memory limit in bytes of this process's cgroup and of each ancestor that has one."""
    for directory, version in _iter_cgroups("memory", root):
        # The file may be missing, or contain "max".
        with suppress(OSError, ValueError):
            yield int((directory / ("memory.max" if version == 2 else "memory.limit_in_bytes")).read_text())


def iter_cpu_quotas(root: Path = Path("/")) -> Iterator[float]:
    """Yield the CPU quota, in cores, of this process's cgroup and of each ancestor that has one."""
    for directory, version in _iter_cgroups("cpu", root):
        file_names = ["cpu.max"] if version == 2 else ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        # An unlimited quota is "max" in version 2, and -1 in version 1.
        with suppress(OSError, ValueError):
            quota, period = (int(word) for name in file_names for word in (directory / name).read_text().split())
            if quota > 0:
                yield quota / period


def _iter_cgroups(controller: str, root: Path) -> Iterator[tuple[Path, int]]:
    """Yield the directory and the cgroup version of this process's cgroup under `controller`, and of each ancestor."""
    mount, lines = root / "sys/fs/cgroup", ["0::/"]
    with suppress(OSError):
        lines = (root / "proc/self/cgroup").read_text().splitlines()
    for _, controllers, group in (line.split(":", 2) for line in lines):
        if not controllers:
            hierarchy, version = mount, 2
        elif controller in controllers.split(","):
            hierarchy, version = mount / controller, 1
        else:
            continue
        group_path = Path(group.lstrip("/"))
        for directory in (group_path, *group_path.parents):
            yield hierarchy / directory, version

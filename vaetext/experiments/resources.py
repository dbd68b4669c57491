"""How many worker processes fit the CPUs and memory that this process may use, inside a container or outside."""

import math
import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import psutil

WORKER_MEMORY = 1500 * 2**20  # bytes of host memory to allow for each worker
CGROUP_ROOT = Path("/sys/fs/cgroup")
CGROUP_MEMBERSHIP = Path("/proc/self/cgroup")


def get_worker_count() -> int:
    """One worker per CPU, as far as the available memory allows, and at least one."""
    return max(1, min(get_cpu_count(), get_available_memory() // WORKER_MEMORY))


def get_cpu_count() -> int:
    """The CPUs in the affinity mask, capped by the cgroup CPU quota rounded up."""
    counts = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    for directory in _find_cgroup_directories("cpu"):
        version_1 = _read_integers(directory / "cpu.cfs_quota_us") + _read_integers(directory / "cpu.cfs_period_us")
        version_2 = _read_integers(directory / "cpu.max")
        match version_2 or version_1:
            case [quota, period]:  # without a quota, only the period is a non-negative integer
                counts.append(math.ceil(quota / period))
    return min(counts)


def get_available_memory() -> int:
    """The host's available bytes, capped by what the cgroup memory limit leaves beside this process."""
    sizes = [psutil.virtual_memory().available]
    resident_size = psutil.Process().memory_info().rss
    for directory in _find_cgroup_directories("memory"):
        limits = _read_integers(directory / "memory.max") + _read_integers(directory / "memory.limit_in_bytes")
        sizes += [limit - resident_size for limit in limits]
    return min(sizes)


def _find_cgroup_directories(controller: str) -> Iterator[Path]:
    """This process's cgroup for `controller`, in version 1 or 2, and its ancestors, whose limits also apply."""
    if not CGROUP_MEMBERSHIP.exists():
        return
    for line in CGROUP_MEMBERSHIP.read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):  # version 2 lists no controller
            cgroup = PurePosixPath(path.lstrip("/"))
            for ancestor in (cgroup, *cgroup.parents):
                yield CGROUP_ROOT / controllers / ancestor


def _read_integers(path: Path) -> list[int]:
    """The non-negative integers in a cgroup file. "max" and -1 mean no limit, as does an unreadable file."""
    try:
        return [int(field) for field in path.read_text().split() if field.isdigit()]
    except OSError:
        return []

"""The worker count under cgroup limits, and directory locks on file systems with and without flock."""

import errno
import os
from types import SimpleNamespace

import pytest

from vaetext.experiments import resources
from vaetext.locks import lock_directory

WORKER = resources.WORKER_MEMORY
VERSION_1 = "4:memory:/job/step\n2:cpu,cpuacct:/job/step\n0::/\n"
VERSION_2 = "0::/job/step\n"


@pytest.mark.parametrize(
    ("membership", "files", "host_memory", "expected"),
    [
        (None, {}, 100 * WORKER, 16),
        (None, {}, 3 * WORKER + 1, 3),
        (None, {}, 1, 1),
        (VERSION_2, {"job/step/cpu.max": "max 100000", "job/step/memory.max": "max"}, 100 * WORKER, 16),
        (VERSION_2, {"job/step/cpu.max": "250000 100000"}, 100 * WORKER, 3),
        (VERSION_2, {"job/step/cpu.max": "800000 100000", "job/cpu.max": "200000 100000"}, 100 * WORKER, 2),
        (VERSION_2, {"memory.max": 5 * WORKER}, 100 * WORKER, 4),
        (VERSION_2, {"other/cpu.max": "100000 100000"}, 100 * WORKER, 16),
        (VERSION_1, {"cpu,cpuacct/cpu.cfs_quota_us": -1, "cpu,cpuacct/cpu.cfs_period_us": 10}, 100 * WORKER, 16),
        (VERSION_1, {"cpu,cpuacct/cpu.cfs_quota_us": 40, "cpu,cpuacct/cpu.cfs_period_us": 10}, 100 * WORKER, 4),
        (VERSION_1, {"memory/job/memory.limit_in_bytes": 3 * WORKER}, 100 * WORKER, 2),
    ],
)
def test_worker_count_respects_every_limit(membership, files, host_memory, expected, tmp_path, monkeypatch):
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    if membership:
        (tmp_path / "membership").write_text(membership)
    monkeypatch.setattr(resources, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(resources, "CGROUP_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(16), raising=False)
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=host_memory))
    monkeypatch.setattr("psutil.Process.memory_info", lambda _: SimpleNamespace(rss=WORKER // 2))
    assert resources.get_worker_count() == expected


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_lock_without_flock_is_an_error_and_blocks_no_later_process(code, tmp_path, monkeypatch):
    def fail_flock(*_):
        raise OSError(code, os.strerror(code))

    with monkeypatch.context() as patch:
        patch.setattr("fcntl.flock", fail_flock)
        with pytest.raises(OSError, match="does not support flock"), lock_directory(tmp_path, pytest.fail):
            pass
    with lock_directory(tmp_path, pytest.fail):
        pass

"""Exclusive access to a directory, which the operating system releases when the owning process exits."""

import errno
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

LOCK_FILE = "lock"
UNSUPPORTED_LOCK_ERRORS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)


@contextmanager
def lock_directory(directory: Path, log: Callable[[str], object]) -> Iterator[None]:
    """Create `directory` and hold its lock. If another process holds the lock, call `log` once and wait."""
    directory.mkdir(parents=True, exist_ok=True)
    lock_path = directory / LOCK_FILE
    if lock_path.exists() and lock_path.stat().st_size:  # locking would truncate it
        raise FileExistsError(f"{lock_path} exists and is not a vaetext lock file. Choose another `out`.")
    # The fallback is a marker file. It would outlive a job killed on another host, and block its requeued successor.
    lock = FileLock(lock_path, fallback_to_soft=False)
    try:
        lock.acquire(timeout=0)
    except Timeout:
        log(f"Waiting for another process that is training in {directory}.")
        lock.acquire()
    except OSError as error:
        if error.errno not in UNSUPPORTED_LOCK_ERRORS:
            raise
        raise OSError(
            f"Cannot lock {directory}: its file system does not support flock ({error.strerror}). "
            "Choose an output directory on another file system, or mount this one with flock enabled."
        ) from error
    try:
        yield
    finally:
        lock.release()

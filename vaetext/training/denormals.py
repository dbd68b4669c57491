"""Flushing denormal floats to zero during CPU training, without changing the caller's threads.

Adam's averages for rare words decay into denormals, which CPUs handle slowly. The flush mode is per thread, and an
OpenMP worker keeps the mode that the thread which started it had at that time.
"""

import operator
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import torch


def is_flushing_denormals() -> bool:
    """Return the calling thread's mode, for which torch has no getter."""
    return sys.float_info.min / 2 == 0


def _initialize_thread(thread_count: int) -> None:
    torch.set_flush_denormal(True)
    torch.set_num_threads(thread_count)


@contextmanager
def flush_denormals(device: torch.device) -> Iterator[Callable[..., Any]]:
    """Yield `call(function, *arguments)`, which runs `function` with denormals flushed if `device` is the CPU.

    With several threads, `call` uses a temporary thread, whose OpenMP workers inherit the mode and exit with it.
    With one, it runs on the caller's thread, where a KeyboardInterrupt need not wait for `function` to return.
    """
    thread_count = torch.get_num_threads()
    if device.type != "cpu":
        yield operator.call
    elif thread_count > 1:
        with ThreadPoolExecutor(1, initializer=_initialize_thread, initargs=(thread_count,)) as executor:
            yield lambda *arguments: executor.submit(*arguments).result()
    else:
        was_flushing = is_flushing_denormals()
        torch.set_flush_denormal(True)
        try:
            yield operator.call
        finally:
            torch.set_flush_denormal(was_flushing)

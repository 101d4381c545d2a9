"""How many threads compiled code may use, and locks that are safe across a fork."""

import math
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any

THREADS_VARIABLE = "FNN_NUM_THREADS"

_sharing_cores = ContextVar("sharing_cores", default=False)


def _fork_safe_lock() -> Any:
    """A lock that `fork` waits for, so that a child never inherits what it guards half done."""
    lock = threading.RLock()
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)
    return lock


importing = _fork_safe_lock()  # for imports on first use: a child would wait for ever for one that was under way
compiling = _fork_safe_lock()  # made here, since a lock that is made while a fork waits is never taken for it


def usable_cores() -> int:
    """The cores that this process may run on, within its container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, _quota(Path("/sys/fs/cgroup")) or cores)


def _quota(root: Path) -> int | None:
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):  # control groups, versions 2 and 1
        with suppress(OSError, ValueError):
            quota, period = " ".join((root / name).read_text() for name in files).split()
            return max(1, math.floor(int(quota) / int(period))) if quota.isdigit() else None
    return None


def core_limit() -> int:
    """FNN_NUM_THREADS, or else every usable core. Inside `one_thread`, 1."""
    if _sharing_cores.get():
        return 1
    if ours := os.environ.get(THREADS_VARIABLE):
        if not ours.isdecimal() or not int(ours):
            raise ValueError(f"{THREADS_VARIABLE}: expected a whole number from 1; got {ours!r}.")
        return int(ours)
    return usable_cores()


def thread_limit() -> int:
    """FNN_NUM_THREADS, or else OMP_NUM_THREADS, or else every usable core. Results never depend on it."""
    return core_limit() if os.environ.get(THREADS_VARIABLE) else capped_by("OMP_NUM_THREADS", core_limit())


def capped_by(variable: str, threads: int) -> int:
    """Lower `threads` to another library's environment variable, if that is set."""
    outermost = os.environ.get(variable, "").split(",")[0].strip()
    return min(int(outermost), threads) if outermost.isdecimal() and int(outermost) else threads


@contextmanager
def one_thread() -> Iterator[None]:
    """Keep compiled code on the calling thread, for a task whose neighbours already fill the other cores."""
    token = _sharing_cores.set(True)
    try:
        yield
    finally:
        _sharing_cores.reset(token)

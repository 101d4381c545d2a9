"""How many threads compiled code may use."""

import math
import os
from pathlib import Path

THREADS_VARIABLE = "FNN_NUM_THREADS"


def usable_cores() -> int:
    """The cores that this process may run on, within its container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, _quota(Path("/sys/fs/cgroup")) or cores)


def _quota(root: Path) -> int | None:
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):  # control groups, versions 2 and 1
        if (root / files[0]).exists():
            quota, period = " ".join((root / name).read_text() for name in files).split()
            return max(1, math.floor(int(quota) / int(period))) if quota.isdigit() else None
    return None


def thread_limit() -> int:
    """FNN_NUM_THREADS, or else OMP_NUM_THREADS, or else every usable core. Results never depend on it."""
    if ours := os.environ.get(THREADS_VARIABLE):
        if not ours.isdecimal() or not int(ours):
            raise ValueError(f"{THREADS_VARIABLE}: expected a whole number from 1; got {ours!r}.")
        return int(ours)
    outermost = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    return min(int(outermost), usable_cores()) if outermost.isdecimal() and int(outermost) else usable_cores()

"""Refusing a result that cannot fit, before the system grants the memory and then kills the process for using it."""

import math
import os
from functools import cache
from pathlib import Path

import numpy as np

_USABLE_SHARE = 0.75
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


class TooLargeError(MemoryError, ValueError):
    """The arguments' shapes ask for more memory than there is."""


@cache
def total_memory() -> float:
    """The machine's bytes, within its container's limit."""
    if not hasattr(os, "sysconf"):
        return math.inf  # Windows grants no memory that it lacks, so NumPy's own error comes at once
    limits = [path.read_text().strip() for path in map(Path, _CONTAINER_LIMITS) if path.exists()]
    return min([os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *map(int, filter(str.isdigit, limits))])


def check_fits(what: str, shape: tuple[int, ...], dtype: np.dtype, copies: int, remedy: str) -> None:
    """Refuse an array of `shape` if the `copies` that are alive at once while it is made would not fit."""
    size, limit = math.prod(shape) * dtype.itemsize, _USABLE_SHARE * total_memory()
    if copies * size > limit:
        peak = f", and {_readable(copies * size)} while it is made" if copies > 1 else ""
        raise TooLargeError(
            f"{what} is too large for memory: {' × '.join(f'{n:,}' for n in shape)} {dtype} numbers take "
            f"{_readable(size)}{peak}. The limit here is {_readable(limit)}. {remedy}"
        )


def _readable(size: float) -> str:
    power = min(max(int(math.log(size, 1000)), 1), 4)
    return f"{size / 1000**power:,.1f} {'kMGT'[power - 1]}B"

"""The facts about a CPU that shape the code."""

from functools import cache
from typing import NamedTuple

from fnn_functional.core.threads import importing

CACHE_LINE = 64


class Target(NamedTuple):
    triple: str
    cpu: str
    features: str
    vector_bytes: int
    registers: int

    def lanes(self, itemsize: int, length: int) -> int:
        """How many entries of an axis of `length` to take at once. A short axis gets a short vector."""
        return min(self.vector_bytes // max(itemsize, 4), 1 << (length - 1).bit_length())


def describe(triple: str, cpu: str, features: str) -> Target:
    enabled = features.split(",")
    if "+avx512f" in enabled:
        return Target(triple, cpu, features, 64, 32)
    if "+avx" in enabled:
        return Target(triple, cpu, features, 32, 16)
    return Target(triple, cpu, features, 16, 32 if triple.startswith(("aarch64", "arm64")) else 16)


@cache
def host() -> Target:
    with importing:
        import llvmlite.binding as llvm

        return describe(llvm.get_process_triple(), llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten())

"""Gather kernels into stages. A stage runs all its kernels on one block, then goes on to the next block.

Blocks are dealt into shards, and threads take whole shards. A sum along the cut axis is kept for each shard, and its
readers add the shards up in order. So the bits do not depend on the number of threads.
"""

import math
from dataclasses import dataclass

from toolz import groupby

from fnn_functional.compiler.plan.axes import Axis, Use
from fnn_functional.compiler.plan.costs import L1_BYTES, L2_BYTES, REMOTE_CYCLES_A_BYTE, Lengths, ceil_div, round_up
from fnn_functional.compiler.plan.fusion import Kernel
from fnn_functional.compiler.program import LEAVES

Split = dict[Kernel, Axis | None]  # the axis along which each kernel is cut

_CALL_CYCLES = 30
_RUN_CYCLES = 60  # until the prefetcher has found a new run of memory
_SHARD_CYCLES = 20_000  # less work than this is not worth a thread
_MOST_SHARDS = 32


@dataclass(eq=False, repr=False)
class Stage:
    """With no axis, it is one kernel that every thread runs for itself, or thread 0 for all if `solo`."""

    kernels: list[Kernel]
    axis: Axis | None = None
    block: int = 1
    shards: int = 1
    solo: bool = False
    barrier: bool = False  # whether the threads meet after it

    @property
    def blocks(self) -> int:
        return ceil_div(self.axis.length, self.block) if self.axis else 1

    @property
    def lengths(self) -> Lengths:
        return {self.axis: self.block} if self.axis else {}


def in_step(axis: Axis | None, other: Axis | None, use: Use) -> bool:
    """Whether two kernels that are cut along these axes can share a value block by block."""
    return axis == other and (axis is None or use.follows(axis))


def levels(kernels: list[Kernel], split: Split) -> dict[Kernel, int]:
    """Kernels on one level need nothing from each other but the blocks that they share."""
    gaps = {k: [(other, not in_step(split[other], split[k], use)) for other, use in k.after] for k in kernels}
    level = dict.fromkeys(kernels, 0)
    for kernel in reversed(kernels):  # as late as possible,
        for other, gap in gaps[kernel]:
            level[other] = min(level[other], level[kernel] - gap)
    for kernel in kernels:  # but no later than the blocks that it reads
        if split[kernel] and not all(gap for _, gap in gaps[kernel]):
            level[kernel] = max(level[other] + gap for other, gap in gaps[kernel])
    return level


def form_stages(kernels: list[Kernel], split: Split) -> list[Stage]:
    stages, level = [], levels(kernels, split)
    groups = groupby(lambda kernel: (level[kernel], split[kernel]), kernels)
    for (_, axis), members in sorted(groups.items(), key=lambda group: group[0][0]):
        stages += [_blocked(members, axis)] if axis else [Stage([kernel]) for kernel in members]
    return stages


def _blocked(kernels: list[Kernel], axis: Axis) -> Stage:
    work = sum(kernel.cycles() for kernel in kernels)
    outputs = [value for kernel in kernels for value in kernel.outputs]
    summed = sum(value.nbytes for value in outputs if axis not in value.kept)
    shards = 2
    while shards < _MOST_SHARDS and work / (2 * shards) > max(_SHARD_CYCLES, 20 * summed * REMOTE_CYCLES_A_BYTE):
        shards *= 2

    # What every block reads again, and what a block makes for each position on the axis.
    repeated = 2 * summed + sum(
        u.value.nbytes for k in kernels for u in k.inputs if k.lead.op != "take" and u.place_of(axis) is None
    )
    made = sum(value.nbytes for value in outputs if axis in value.kept and not value.home) / axis.length

    # Cut across its lines, a large array is read in short runs.
    large = {u.value for k in kernels for u in k.inputs if u.value.op in LEAVES and u.value.nbytes > L2_BYTES}
    runs = sum(value.nbytes // value.dtype.itemsize // axis.length for value in large if value.inner == axis)

    def cycles(block: int) -> float:
        each = sum(kernel.cycles({axis: block}) + _CALL_CYCLES for kernel in kernels)
        each += repeated * _cycles_a_byte(repeated) + 2 * made * block * _cycles_a_byte(made * block)
        each += runs * _RUN_CYCLES
        blocks = ceil_div(axis.length, block)
        # Mostly the time on two threads, with a little weight on as many as there are shards.
        return each * (0.9 * round_up(blocks, 2) + 0.1 * round_up(blocks, shards))

    granule = math.lcm(*[kernel.granule(axis, {}) for kernel in kernels])
    most = min(ceil_div(axis.length, 2 * granule), 256)
    counts = [count for count in (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 128) if count < most] + [most]
    # Sizes that suit the tiles, and the same evened out so that the last block is nearly full.
    evened = [ceil_div(axis.length, granule * round_up(ceil_div(axis.length, granule * count), 2)) for count in counts]
    block = min(sorted({granule * count for count in counts + evened}), key=cycles)
    blocks = ceil_div(axis.length, block)
    return Stage(
        kernels, axis, block, min(shards, 1 << (blocks.bit_length() - 1)) if summed else min(blocks, 8 * shards)
    )


def _cycles_a_byte(footprint: float) -> float:
    if footprint <= L2_BYTES:
        return 0 if footprint <= L1_BYTES else 1 / 64
    return math.sqrt(max(1, footprint / (2 * L2_BYTES))) / 16  # ever less of it is still near when it is read again

"""Give each value that reaches memory a buffer in the arena, and place the barriers between threads.

The arena has a shared part, and a private part for each thread. Each axis of a buffer is padded as far as any kernel
runs over, so kernels use whole vectors and whole blocks and yet never leave their buffers.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

from fnn_functional.compiler.plan.axes import Axis, Use, Value
from fnn_functional.compiler.plan.costs import round_up
from fnn_functional.compiler.plan.fusion import Kernel
from fnn_functional.compiler.plan.stages import Stage
from fnn_functional.compiler.program import LEAVES
from fnn_functional.compiler.target import CACHE_LINE

_PRIVATE_BYTES = 1 << 22  # a larger array is not worth a copy for each thread


@dataclass(eq=False, repr=False)
class Buffer:
    value: Value
    lengths: list[int]  # with padding
    shared: bool = False
    local: Axis | None = None  # it holds only the current block of this axis
    shards: int = 1  # it holds a partial result for each of these
    strides: tuple[int, ...] = ()  # in bytes
    size: int = 0  # of one shard, in bytes
    offset: int = 0

    def set_strides(self) -> None:
        value, stride = self.value, self.value.dtype.itemsize
        dense, strides = value.op == "reshape", [0] * value.rank
        for place in sorted(range(value.rank), key=lambda place: (value.kept[place] != value.inner, -place)):
            strides[place] = stride
            stride *= value.kept[place].length if dense else self.lengths[place]
            if not dense and value.kept[place] == value.inner:
                stride = round_up(stride, min(CACHE_LINE, 1 << (stride - 1).bit_length()))
                stride += CACHE_LINE * (stride % 512 == 0)  # or a column would fall into a few sets of the cache
        self.strides = tuple(strides)
        self.size = value.dtype.itemsize + sum((n - 1) * step for n, step in zip(self.lengths, strides, strict=True))


class Memory(NamedTuple):
    buffers: dict[Value, Buffer]
    shared_bytes: int
    private_bytes: int  # for each thread
    lasting_bytes: int  # the start of the private part, which holds what outlasts a step


def lay_out(inputs: list[Value], phases: list[list[Stage]]) -> Memory:
    stages = [stage for phase in phases for stage in phase]
    buffers = _make_buffers(inputs, stages)
    _share(buffers, stages)
    for stage in stages:
        for kernel in stage.kernels:
            for use in (*kernel.inputs, *(value.whole() for value in kernel.outputs)):
                if use.value in buffers:
                    _pad(buffers[use.value], use, kernel, stage)
    for buffer in buffers.values():
        buffer.set_strides()
    if any(stage.axis for stage in stages):
        for phase in phases:
            _place_barriers(buffers, phase)

    lasting = [buffer for value, buffer in buffers.items() if value.op in LEAVES]
    starts = {shared: _stack([b for b in lasting if b.shared == shared]) for shared in (True, False)}
    ends = {
        shared: max(_pack(_lifetimes(buffers, phase, shared), starts[shared]) for phase in phases)
        for shared in (True, False)
    }
    return Memory(buffers, ends[True], ends[False], starts[False])


def _make_buffers(inputs: list[Value], stages: list[Stage]) -> dict[Value, Buffer]:
    def new(value: Value) -> Buffer:
        shared = value.op in ("constant", "argument") or value.nbytes > _PRIVATE_BYTES
        return Buffer(value, [axis.length for axis in value.kept], shared)

    buffers = {value: new(value) for value in inputs}
    read_in = defaultdict(set)
    for stage in stages:
        for use in (use for kernel in stage.kernels for use in kernel.inputs):
            read_in[use.value].add(stage)
            if use.value.op in ("constant", "counter") and use.value not in buffers:
                buffers[use.value] = new(use.value)
    for stage in stages:
        for value in (value for kernel in stage.kernels for value in kernel.outputs):
            buffer = buffers[value] = buffers[value.home] if value.home else new(value)
            if stage.axis in value.kept and read_in[value] == {stage}:
                buffer.local, buffer.shared = stage.axis, False
                buffer.lengths[value.kept.index(stage.axis)] = stage.block
            elif stage.axis:
                buffer.shared, buffer.shards = True, 1 if stage.axis in value.kept else stage.shards
    return buffers


def _share(buffers: dict[Value, Buffer], stages: list[Stage]) -> None:
    """An uncut kernel that writes to shared memory runs on one thread, so all that it writes must be shared."""
    uncut = [(stage, [buffers[value] for value in stage.kernels[0].outputs]) for stage in stages if not stage.axis]
    while found := [(s, written) for s, written in uncut if not s.solo and any(b.shared for b in written)]:
        for stage, written in found:
            stage.solo = True
            for buffer in written:
                buffer.shared = True


def _pad(buffer: Buffer, use: Use, kernel: Kernel, stage: Stage) -> None:
    for place, (axis, start, step) in enumerate(use.indices):
        if axis is None or step != 1 or (buffer.local and axis == stage.axis):
            continue
        if axis == stage.axis:
            covered = stage.blocks * stage.block
        else:  # a piece of a concatenation is shorter than the axis
            covered = round_up(
                min(axis.length, use.value.kept[place].length - start), kernel.granule(axis, stage.lengths)
            )
        buffer.lengths[place] = max(buffer.lengths[place], start + covered)


def results(stages: Iterable[Stage]) -> list[Value]:
    """The status and the outputs, which are read when the phase ends."""
    return [v for stage in stages for k in stage.kernels for v in k.outputs if v.op == "store" and not v.home]


def _touched(buffers: dict[Value, Buffer], kernels: Iterable[Kernel]) -> tuple[list[Buffer], list[Buffer]]:
    read = [buffers[use.value] for kernel in kernels for use in kernel.inputs if use.value in buffers]
    return read, [buffers[value] for kernel in kernels for value in kernel.outputs]


def _place_barriers(buffers: dict[Value, Buffer], phase: list[Stage]) -> None:
    """Meet before a stage touches what another thread may still be using, and at the end. Adds the last stage."""
    phase.append(Stage([]))  # stands for reading the results
    read: set[Buffer] = set()
    written: set[Buffer] = set()
    for previous, stage in zip([phase[0], *phase], phase, strict=False):
        touched = _touched(buffers, stage.kernels) if stage.kernels else ([buffers[v] for v in results(phase)], [])
        reads, writes = (
            {b for b in some if b.shared and b.value.op not in ("constant", "argument")} for some in touched
        )
        if written & (reads | writes) or read & writes:
            previous.barrier, read, written = True, set(), set()
        read |= reads
        written |= writes
    phase[-1].barrier = bool(read or written)


def _lifetimes(buffers: dict[Value, Buffer], phase: list[Stage], shared: bool) -> dict[Buffer, tuple[int, int]]:
    """When each temporary is first and last in use. Shared memory changes hands only at a barrier."""
    ticks = [stage.barrier if shared else len(stage.kernels) for stage in phase]
    times = list(accumulate(ticks, initial=0))
    spans: dict[Buffer, tuple[int, int]] = {}

    def touch(buffer: Buffer, first: int, last: int) -> None:
        if buffer.shared == shared and buffer.value.op not in LEAVES:
            spans[buffer] = (spans.get(buffer, (first,))[0], last)

    for stage, start in zip(phase, times, strict=False):
        for now, kernel in enumerate(stage.kernels, start):
            for buffer in (buffer for some in _touched(buffers, [kernel]) for buffer in some):
                whole_stage = (start, start if shared else start + len(stage.kernels) - 1)
                touch(buffer, *((now, now) if buffer.local else whole_stage))
    for value in results(phase):
        touch(buffers[value], times[-1], times[-1])
    return spans


def shard_bytes(buffer: Buffer) -> int:
    """From one shard to the next. No two threads write to one cache line."""
    return round_up(buffer.size, CACHE_LINE)


def _stack(buffers: list[Buffer]) -> int:
    end = 0
    for buffer in buffers:
        buffer.offset = round_up(end, CACHE_LINE if buffer.value.rank else 8)
        end = buffer.offset + buffer.size
    return round_up(end, CACHE_LINE)


def _pack(spans: dict[Buffer, tuple[int, int]], start: int) -> int:
    """Put each buffer in the first gap that is free for its lifetime. Returns the end of the space used."""
    live: list[tuple[int, int, int]] = []  # (offset, end, last use)
    top = start
    for buffer, (first, last) in sorted(spans.items(), key=lambda item: item[1][0]):
        live = sorted(entry for entry in live if entry[2] >= first)
        size, buffer.offset = buffer.shards * shard_bytes(buffer), start
        for offset, end, _ in live:
            if offset - buffer.offset >= size:
                break
            buffer.offset = end
        live.append((buffer.offset, buffer.offset + size, last))
        top = max(top, buffer.offset + size)
    return top

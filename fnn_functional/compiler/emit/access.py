"""Reading and writing arrays from inside a kernel's loops."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from fnn_functional.compiler.emit.builder import BOOL, INT32, INT64, Builder, Reg
from fnn_functional.compiler.emit.elementwise import OPERATIONS
from fnn_functional.compiler.plan.axes import Axis, Use, Value
from fnn_functional.compiler.plan.costs import length
from fnn_functional.compiler.plan.fusion import Kernel
from fnn_functional.compiler.plan.stages import Stage

BYTE = np.dtype(np.uint8)
Position = Reg | int


@dataclass(frozen=True)
class Access:
    """A place in an array, and how many bytes a step along each of the kernel's axes moves it."""

    pointer: Reg
    dtype: np.dtype
    strides: dict[Axis | None, int]
    offset: int = 0
    shards: tuple[int, ...] = (0,)  # the offsets of partial results,
    combine: str = "add"  # and how a load joins them

    def at(self, axis: Axis | None, position: Position) -> "Access":
        stride = self.strides.get(axis, 0)
        if not stride:
            return self
        if isinstance(position, int):
            return replace(self, offset=self.offset + position * stride)
        return replace(self, pointer=self.pointer.moved(position * stride))

    def load(self, vector: Axis | None = None, lanes: int = 1, mask: Reg | None = None, exact: bool = False) -> Reg:
        """Load along `vector`. A strided load always keeps to the lanes of `mask`; a contiguous one only if `exact`."""
        stride = self.strides.get(vector, 0) if lanes > 1 else 0
        parts = [self._load_part(shard, stride, lanes if stride else 1, mask, exact) for shard in self.shards]
        loaded = reduce(OPERATIONS[self.combine], [a.differs(0) if self.dtype == BOOL else a for a in parts])
        return loaded if stride else loaded.splat(lanes)

    def _load_part(self, shard: int, stride: int, lanes: int, mask: Reg | None, exact: bool) -> Reg:
        builder, pointer = self.pointer.builder, self.pointer.moved(self.offset + shard)
        dtype = BYTE if self.dtype == BOOL else self.dtype
        if lanes == 1 or (stride == dtype.itemsize and not (exact and mask)):
            return builder.load(pointer, dtype, lanes)
        zero = builder.constant(0, dtype, lanes)
        name, arguments = self._masked("load", "gather", pointer, stride, zero, mask)
        return builder.call(name, [*arguments, zero], dtype, lanes)

    def store(self, value: Reg, vector: Axis | None = None, mask: Reg | None = None) -> None:
        builder, pointer = self.pointer.builder, self.pointer.moved(self.offset)
        value = value.convert("zext", BYTE) if self.dtype == BOOL else value
        if value.lanes == 1 or (self.strides[vector] == self.dtype.itemsize and not mask):
            builder.store(pointer, value)
        else:
            name, arguments = self._masked("store", "scatter", pointer, self.strides[vector], value, mask)
            builder.call(name, [value, *arguments], None)

    def prefetch(self) -> None:
        """A hint, which never faults."""
        builder = self.pointer.builder
        read, keep, data = (builder.constant(flag, INT32) for flag in (0, 3, 1))
        builder.call("llvm.prefetch.p0", [self.pointer.moved(self.offset), read, keep, data], None)

    def _masked(
        self, contiguous: str, strided: str, pointer: Reg, stride: int, like: Reg, mask: Reg | None
    ) -> tuple[str, list[Reg]]:
        builder, name = pointer.builder, f"llvm.masked.{contiguous}.{like.suffix}.p0"
        if stride != self.dtype.itemsize:
            pointer = pointer.moved(builder.vector([lane * stride for lane in range(like.lanes)], INT64))
            name = f"llvm.masked.{strided}.{like.suffix}.v{like.lanes}p0"
        return name, [pointer, builder.constant(1, INT32), mask or builder.constant(True, BOOL, like.lanes)]


@dataclass
class Frame:
    """What the body of a kernel's function is written from."""

    builder: Builder
    kernel: Kernel
    stage: Stage
    inputs: dict[Use, Access]
    outputs: dict[Value, Access]
    start: Reg  # where this block starts on the cut axis
    valid: Reg  # how many of its positions are real; the rest is padding
    first: Reg  # whether it is its shard's first block

    def length(self, axis: Axis | None) -> int:
        return length(axis, self.stage.lengths)

    def lanes(self, axis: Axis | None) -> int:
        return self.kernel.granule(axis, self.stage.lengths) if axis else 1

    def real_length(self, axis: Axis | None) -> Position:
        """For a sum, which must leave the padding out."""
        return self.valid if axis and axis == self.stage.axis and axis.length % self.stage.block else self.length(axis)

    def read(self, use: Use) -> Access:
        if use.value.op == "literal":  # only elementwise kernels can build one into their code
            text = str(self.builder.constant(use.value.detail, BYTE if use.value.dtype == BOOL else use.value.dtype))
            name = "literal." + text.replace(" ", ".")
            self.builder.preamble[name] = f"@{name} = private constant {text}"
            return Access(Reg(self.builder, f"@{name}", np.dtype(object)), use.value.dtype, {})
        return self.inputs[use]

    def mask(self, position: Position, lanes: int, stop: Position) -> Reg | None:
        """The lanes from `position` that lie before `stop`, or None if they all do."""
        if lanes == 1 or (isinstance(stop, int) and stop % lanes == 0):
            return None
        if isinstance(stop, int) and isinstance(position, int):
            inside = [int(position + lane < stop) for lane in range(lanes)]
            return None if all(inside) else self.builder.vector(inside, BOOL)
        left = stop - position
        assert isinstance(left, Reg)
        return self.builder.vector(range(lanes), INT32) < left.intrinsic("smin", lanes).convert("trunc", INT32).splat(
            lanes
        )

    def continued(self, value: Value, fresh: list[Reg], join: Callable[[], list[Reg]]) -> list[Reg]:
        """A result of this block alone, or `join()` where it adds to the earlier blocks of its shard."""
        if self.stage.axis in value.folded and self.stage.blocks > self.stage.shards:
            return self.builder.unless(self.first, fresh, join)
        return fresh

    def nest(self, axes: list[Axis], places: list[Access], body: Callable[[list[Access]], None]) -> None:
        """Loop over `axes` one position at a time, and give `body` the places, moved there."""
        if not axes:
            return body(places)

        def inside(position: Position) -> None:
            self.nest(axes[1:], [place.at(axes[0], position) for place in places], body)

        self.builder.loop(self.length(axes[0]), 1, inside)

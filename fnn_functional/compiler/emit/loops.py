"""The loop nest of a fused elementwise kernel, with its reductions."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from fnn_functional.compiler.emit.access import Access, Frame, Position
from fnn_functional.compiler.emit.builder import BOOL, INT64, Reg
from fnn_functional.compiler.emit.elementwise import OPERATIONS, cast
from fnn_functional.compiler.plan.axes import Axis, Use, Value

_UNROLLED_OPERATIONS = 24  # a loop whose turns have no more than this together is written out
_RUN = 256  # a float32 sum starts afresh after this many terms, since one running total would drift


def _neutral(value: Value) -> Any:
    """Where a reduction starts from."""
    if value.detail == "add":
        return 0
    if value.dtype == BOOL:
        return value.detail == "minimum"
    low, high = (-np.inf, np.inf) if value.dtype.kind == "f" else (np.iinfo(value.dtype).min, np.iinfo(value.dtype).max)
    return low if value.detail == "maximum" else high


def across_lanes(vector: Reg, combine: Callable[[Reg, Reg], Reg]) -> Reg:
    while vector.lanes > 1:
        half = vector.lanes // 2
        vector = combine(vector.shuffle(range(half)), vector.shuffle(range(half, 2 * half)))
    return vector


class _Nest:
    """Loops over the kept axes, and inside them over the folded ones, so that each sum stays in a register."""

    def __init__(self, frame: Frame) -> None:
        self.frame, self.values, lead = frame, frame.kernel.values, frame.kernel.lead
        self.vector, self.lanes = lead.vector, frame.lanes(lead.vector)
        self.axes = sorted(lead.axes, key=lambda axis: (axis in lead.folded, axis == self.vector))
        self.rank, self.reductions = lead.rank, [value for value in self.values if value.op == "reduce"]

    def level(
        self, positions: dict[Any, Position], places: dict[Any, Any], mask: Reg | None, sums: list[Reg]
    ) -> list[Reg]:
        """Write the loops that are left. `places` has an Access for each input and output, until it is loaded."""
        depth = len(positions)
        places = {
            # An input is loaded as soon as its position is known, outside the loops that do not move it.
            key: place.load(self.vector, self.lanes, mask)
            if isinstance(key, Use) and isinstance(place, Access) and all(axis in positions for axis in place.strides)
            else place
            for key, place in places.items()
        }
        if depth == self.rank:
            sums = self.fresh_sums()
        sums = (
            self.body(positions, places, mask, sums)
            if depth == len(self.axes)
            else self.loop(positions, places, mask, sums)
        )
        if depth != self.rank:
            return sums
        for value, total in zip(self.reductions, sums, strict=True):
            self.finish(value, total, places[value])
        return []

    def loop(
        self, positions: dict[Any, Position], places: dict[Any, Any], mask: Reg | None, sums: list[Reg]
    ) -> list[Reg]:
        depth, frame = len(positions), self.frame
        axis: Axis = self.axes[depth]
        stop = frame.real_length(axis) if depth >= self.rank else frame.length(axis)
        step = self.lanes if axis == self.vector else 1

        def turn(position: Position, *sums: Reg) -> list[Reg]:
            moved = {key: a.at(axis, position) if isinstance(a, Access) else a for key, a in places.items()}
            inside = frame.mask(position, self.lanes, stop) if axis == self.vector else mask
            return self.level({**positions, axis: position}, moved, inside, list(sums))

        def run_of_turns(start: Any, *totals: Reg) -> list[Reg]:
            count = (stop - start).intrinsic("smin", _RUN * step)
            parts = frame.builder.loop(count, step, lambda at, *sums: turn(start + at, *sums), self.fresh_sums())
            return [OPERATIONS[value.detail](a, b) for value, a, b in zip(self.reductions, totals, parts, strict=True)]

        if frame.length(axis) > _RUN * step and depth >= self.rank and any(a.dtype == np.float32 for a in sums):
            return frame.builder.loop(stop, _RUN * step, run_of_turns, sums)
        unroll = max(1, _UNROLLED_OPERATIONS // len(self.values)) if axis == self.axes[-1] else 1
        return frame.builder.loop(stop, step, turn, sums, min(unroll, 2))

    def fresh_sums(self) -> list[Reg]:
        return [self.frame.builder.constant(_neutral(value), value.dtype, self.lanes) for value in self.reductions]

    def body(
        self, positions: dict[Any, Position], places: dict[Any, Any], mask: Reg | None, sums: list[Reg]
    ) -> list[Reg]:
        builder = self.frame.builder
        results: dict[Value, Reg] = {}

        def operand(use: Use) -> Reg:
            if use.value.op == "literal":
                return builder.constant(use.value.detail, use.value.dtype, self.lanes)
            return results[use.value] if use.value in results else places[use]

        for value in self.values:
            operands = [operand(use) for use in value.operands]
            if value.op != "map":
                results[value] = operands[0]
            elif value.detail == "iota":
                start = self.frame.start if self.vector == self.frame.stage.axis else builder.constant(0, INT64)
                results[value] = (start + positions[self.vector]).splat(self.lanes) + builder.vector(
                    range(self.lanes), INT64
                )
            else:
                results[value] = (
                    partial(cast, dtype=value.dtype) if value.detail == "cast" else OPERATIONS[value.detail]
                )(*operands)
        for value in self.frame.outputs:
            if value.op != "reduce":
                places[value].store(results[value], self.vector)

        def term(value: Value) -> Reg:
            return (
                mask.select(results[value], _neutral(value)) if mask and self.vector in value.folded else results[value]
            )

        return [
            OPERATIONS[value.detail](total, term(value)) for value, total in zip(self.reductions, sums, strict=True)
        ]

    def finish(self, value: Value, total: Reg, place: Access) -> None:
        combine = OPERATIONS[value.detail]
        total = across_lanes(total, combine) if self.vector in value.folded else total
        (joined,) = self.frame.continued(value, [total], lambda: [combine(place.load(self.vector, total.lanes), total)])
        place.store(joined, self.vector)


def emit_loops(frame: Frame) -> None:
    places: dict[Any, Any] = {**frame.inputs, **frame.outputs}
    _Nest(frame).level({}, places, None, [])

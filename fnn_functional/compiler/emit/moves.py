"""Kernels that only move entries: transposes, takes, reshapes and concatenations."""

from dataclasses import replace
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np

from fnn_functional.compiler.emit.access import Access, Frame, Position
from fnn_functional.compiler.emit.builder import Reg
from fnn_functional.compiler.emit.elementwise import cast
from fnn_functional.compiler.plan.axes import Axis
from fnn_functional.compiler.plan.costs import L2_BYTES

_PREFETCH_BYTES = 6 << 10


def emit_transpose(frame: Frame) -> None:
    value = frame.kernel.lead
    old, new = value.vector, value.inner  # the contiguous axes
    width, height = frame.lanes(old), frame.lanes(new)

    def square(source: Access, result: Access) -> None:
        vectors = [source.at(new, row).load(old, width) for row in range(height)]
        for column, vector in enumerate(_transposed(vectors)):
            result.at(old, column).store(vector, new)

    def plane(places: list[Access]) -> None:
        def strip(row: Position) -> None:
            moved = [place.at(new, row) for place in places]
            frame.builder.loop(frame.length(old), width, lambda column: square(*[a.at(old, column) for a in moved]))

        frame.builder.loop(frame.length(new), height, strip)

    others = [axis for axis in value.axes if axis not in (old, new)]
    frame.nest(others, [frame.read(value.operands[0]), frame.outputs[value]], plane)


def _transposed(vectors: list[Reg]) -> list[Reg]:
    """Interleave the first half of the entries with the second, once for each bit of the number of rows."""
    height, width = len(vectors), vectors[0].lanes
    woven = [lane // 2 + lane % 2 * width for lane in range(2 * width)]
    for _ in range(height.bit_length() - 1):
        pairs = zip(vectors[: len(vectors) // 2], vectors[len(vectors) // 2 :], strict=True)
        vectors = [a.shuffle(half, b) for a, b in pairs for half in (woven[:width], woven[width:])]
    while vectors[0].lanes < height:
        vectors = [a.shuffle(range(2 * a.lanes), b) for a, b in zip(vectors[::2], vectors[1::2], strict=True)]
    return [vector.shuffle(range(at, at + height)) for vector in vectors for at in range(0, vector.lanes, height)]


def _copy_line(frame: Frame, stop: int, places: list[Access]) -> None:
    """Copy along the vector axis, exactly: what lies beyond in the result is not padding."""
    vector = frame.kernel.lead.vector
    lanes = frame.lanes(vector)

    def copy(position: Position) -> None:
        source, result = (place.at(vector, position) for place in places)
        mask = frame.mask(position, lanes, stop)
        result.store(source.load(vector, lanes, mask, exact=True), vector, mask)

    frame.builder.loop(stop, lanes, copy, unroll=2)


def emit_take(frame: Frame) -> None:
    value, builder = frame.kernel.lead, frame.builder
    (rows, table), chosen, vector = value.operands, value.axes[-1], value.vector
    across = [axis for axis in value.kept if rows.place_of(axis) is not None]
    within = [axis for axis in value.kept if axis not in across and axis != vector]
    lanes, swapped = frame.lanes(vector), table.value.op == "table" and not table.value.detail[2]
    # Random rows of a large table each wait on main memory, so ask for later ones while copying this one.
    ahead = max(2, _PREFETCH_BYTES // (frame.length(vector) * table.value.dtype.itemsize))
    prefetches = len(across) == 1 and table.value.nbytes > L2_BYTES and lanes > 1 and ahead < frame.length(across[0])

    def row_at(numbers: Access, table: Access) -> Access:
        # A row out of range is reported by a check of its own, and padding holds anything. Neither may be read.
        return table.at(chosen, numbers.load().intrinsic("umin", chosen.length - 1))

    def copy_line(places: list[Access]) -> None:
        def copy(position: Position) -> None:
            source, result, *later = (place.at(vector, position) for place in places)
            for place in later:
                place.prefetch()
            entries = source.load(vector, lanes, frame.mask(position, lanes, frame.real_length(vector)), exact=True)
            if swapped:
                bits = entries.convert("bitcast", np.dtype(f"u{entries.dtype.itemsize}"))
                entries = bits.intrinsic("bswap").convert("bitcast", entries.dtype)
            result.store(cast(entries, result.dtype), vector)

        builder.loop(frame.length(vector), lanes, copy, unroll=4)

    numbers, source, result = frame.read(rows), frame.read(table), frame.outputs[value]
    if not prefetches:
        frame.nest(across, [numbers, result], lambda at: frame.nest(within, [row_at(at[0], source), at[1]], copy_line))
        return
    (axis,) = across

    def copy_row(position: Any) -> None:
        later = (position + ahead).intrinsic("umin", frame.length(axis) - 1)
        this, coming = (row_at(numbers.at(axis, at), source) for at in (position, later))
        frame.nest(within, [this, result.at(axis, position), coming], copy_line)

    builder.loop(frame.length(axis), 1, copy_row)


def emit_reshape(frame: Frame) -> None:
    """The result is dense, so it can be written as if it had the operand's shape."""
    value = frame.kernel.lead
    sizes = accumulate((axis.length for axis in value.folded[:0:-1]), int.__mul__, initial=value.dtype.itemsize)
    result = replace(frame.outputs[value], strides=dict(zip(value.folded[::-1], sizes, strict=True)))
    line = partial(_copy_line, frame, value.folded[-1].length)
    frame.nest(list(value.folded[:-1]), [frame.read(value.operands[0]), result], line)


def emit_concatenate(frame: Frame) -> None:
    value = frame.kernel.lead
    joined: Axis = value.axes[value.detail[0]]
    others = [axis for axis in value.axes if axis not in (joined, value.vector)]

    def piece(length: int, places: list[Access]) -> None:
        if joined == value.vector:
            return _copy_line(frame, length, places)
        line = partial(_copy_line, frame, frame.length(value.vector))
        frame.builder.loop(length, 1, lambda at: line([place.at(joined, at) for place in places]))

    lengths = value.detail[1]
    for use, length, start in zip(value.operands, lengths, accumulate(lengths, initial=0), strict=False):
        frame.nest(others, [frame.read(use), frame.outputs[value].at(joined, start)], partial(piece, length))

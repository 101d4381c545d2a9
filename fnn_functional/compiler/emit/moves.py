"""Kernels that only move entries: transposes, takes, reshapes and concatenations."""

from dataclasses import replace
from functools import partial
from itertools import accumulate

import numpy as np

from fnn_functional.compiler.emit.access import Access, Frame, Position
from fnn_functional.compiler.emit.builder import Reg
from fnn_functional.compiler.emit.elementwise import cast
from fnn_functional.compiler.plan.axes import Axis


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


def _copy_line(frame: Frame, stop: int, places: list[Access], table: bool = False, swapped: bool = False) -> None:
    """Copy along the vector axis. A table has no padding to read; the other results have none to write."""
    vector = frame.kernel.lead.vector
    lanes = frame.lanes(vector)

    def copy(position: Position) -> None:
        source, result = (place.at(vector, position) for place in places)
        mask = frame.mask(position, lanes, stop if not table else frame.real_length(vector))
        entries = source.load(vector, lanes, mask, exact=True)
        if swapped:
            bits = entries.convert("bitcast", np.dtype(f"u{entries.dtype.itemsize}"))
            entries = bits.intrinsic("bswap").convert("bitcast", entries.dtype)
        result.store(cast(entries, result.dtype), vector, None if table else mask)

    frame.builder.loop(stop, lanes, copy, unroll=4)


def emit_take(frame: Frame) -> None:
    value = frame.kernel.lead
    (rows, table), chosen = value.operands, value.axes[-1]
    swapped = table.value.op == "table" and not table.value.detail[2]
    across = [axis for axis in value.kept if rows.place_of(axis) is not None]
    within = [axis for axis in value.kept if axis not in across and axis != value.vector]

    def one_row(places: list[Access]) -> None:
        # A row out of range is reported by a check of its own, and padding holds anything. Neither may be read.
        row = places[0].load().intrinsic("umin", chosen.length - 1)
        line = partial(_copy_line, frame, frame.length(value.vector), table=True, swapped=swapped)
        frame.nest(within, [places[1].at(chosen, row), places[2]], line)

    frame.nest(across, [frame.read(rows), frame.read(table), frame.outputs[value]], one_row)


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

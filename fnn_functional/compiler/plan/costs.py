"""Rough costs in cycles, and the register tiles of products. They only have to rank the alternatives."""

import math
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import NamedTuple

from fnn_functional.compiler.plan.axes import Axis, Value
from fnn_functional.compiler.target import Target
from fnn_functional.compiler.ufuncs import LIBRARY

Lengths = Mapping[Axis | None, int]  # for the axes that a loop does not run in full

# Cores may sit on different dies, so these two are on the high side.
BARRIER_CYCLES = 1000
REMOTE_CYCLES_A_BYTE = 0.5  # to read what another core wrote

L1_BYTES, L2_BYTES = 32 << 10, 512 << 10

_FMA_LATENCY = 4
_ACROSS_LANES = 5  # to fold one vector into a number
_MAP_CYCLES = {"divide": 3, "sqrt": 3, "exp": 8, "expm1": 8, "tanh": 12, "log": 14, "log1p": 18, "sin": 10, "cos": 10}


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def round_up(a: int, b: int) -> int:
    return ceil_div(a, b) * b


def length(axis: Axis | None, lengths: Lengths) -> int:
    return 1 if axis is None else lengths.get(axis, axis.length)


def vectors(axes: Iterable[Axis], vector: Axis | None, itemsize: int, target: Target, lengths: Lengths) -> int:
    """How many times a loop's body runs."""
    lanes = target.lanes(itemsize, length(vector, lengths))
    return math.prod(ceil_div(length(axis, lengths), lanes if axis == vector else 1) for axis in axes)


def transpose_cycles(value: Value, inner: Axis | None, vector: Axis | None, target: Target, lengths: Lengths) -> float:
    size = value.dtype.itemsize
    moved = vectors(value.kept, inner, size, target, lengths) + vectors(value.kept, vector, size, target, lengths)
    return 10 + 1.5 * moved


def loop_cycles(value: Value, vector: Axis | None, target: Target, lengths: Lengths) -> float:
    """The cost of anything but a product."""
    if value.op == "transpose":
        return transpose_cycles(value, value.inner, vector, target, lengths)
    axes = value.folded if value.op == "reshape" else value.kept if value.op == "take" else value.axes
    count = vectors(axes, vector, value.dtype.itemsize, target, lengths)
    if value.op == "reduce":
        results = math.prod(length(axis, lengths) for axis in value.kept)
        return 1.5 * count + (_ACROSS_LANES * results if vector in value.folded else 0)
    if value.op != "map":
        return (1 if value.op == "store" else 4) * count
    if value.detail in LIBRARY:
        return 60 * math.prod(length(axis, lengths) for axis in axes)
    return _MAP_CYCLES.get(value.detail, 0.35) * count


class Tile(NamedTuple):
    cycles: float
    rows: int
    columns: int  # in vectors for an outer tile, and in entries for a dot tile


def pieces(total: int, size: int) -> list[tuple[int, int]]:
    """Cover `total` by the fewest pieces of at most `size`, as even as can be: a list of (size, how many)."""
    count = ceil_div(total, size)
    small, larger = divmod(total, count)
    return [(size, number) for size, number in ((small + 1, larger), (small, count - larger)) if number]


@lru_cache(4096)
def outer_tile(rows: int, columns: int, depth: int, itemsize: int, target: Target) -> Tile:
    """The best tile for adding up (a number of one operand) × (a vector of the other)."""
    count = ceil_div(columns, target.lanes(itemsize, columns))

    def cycles(height: int, width: int) -> float:
        # Two multiply-adds and two loads start in a cycle, and each sum waits for its last.
        return sum(
            m * n * (depth * (max(h * w / 2, (h + w) / 2, _FMA_LATENCY) + 0.05 * (h + w)) + h * w + 6)
            for h, m in pieces(rows, height)
            for w, n in pieces(count, width)
        )

    widths = range(1, min(count, target.registers // 2) + 1)
    shapes = [(min(rows, 12, (target.registers - 1 - width * (rows > 1)) // width), width) for width in widths]
    return min(Tile(cycles(height, width), height, width) for height, width in shapes if height)


def dot_tile(rows: int, columns: int, depth: int, itemsize: int, target: Target) -> Tile:
    """The tile for sums that run along the vectors, and are folded across the lanes at the end."""
    lanes = target.lanes(itemsize, depth)
    width = min(1 << (columns - 1).bit_length(), 4 if rows > 1 else 8)
    height = min(1 << (rows - 1).bit_length(), target.registers // 2 // width, 4)
    sums = height * width
    # Every load is a whole vector, so long sums wait on the second-level cache.
    loads = (height + width) * (1.25 if (height + columns) * depth * itemsize > L1_BYTES else 0.5)
    each = ceil_div(depth, lanes) * max(sums / 2, loads, _FMA_LATENCY) + 1.5 * sums + 10
    return Tile(ceil_div(rows, height) * ceil_div(columns, width) * each, height, width)


def product_axes(value: Value, inner: Axis | None) -> tuple[Axis | None, Axis | None, Axis]:
    """A product's (rows, columns, depth), where the columns are contiguous in the result."""
    return next((axis for axis in value.kept if axis != inner), None), inner, value.axes[-1]


def product_tile(value: Value, inner: Axis | None, vector: Axis | None, target: Target, lengths: Lengths) -> Tile:
    rows, columns, depth = (length(axis, lengths) for axis in product_axes(value, inner))
    return (outer_tile if vector == inner else dot_tile)(rows, columns, depth, value.dtype.itemsize, target)

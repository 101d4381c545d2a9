"""Matrix products, in tiles whose sums stay in registers."""

from collections.abc import Callable
from functools import partial
from itertools import product

from fnn_functional.compiler.emit.access import Access, Frame, Position
from fnn_functional.compiler.emit.builder import Reg
from fnn_functional.compiler.emit.loops import across_lanes
from fnn_functional.compiler.plan.costs import L2_BYTES, ceil_div, pieces, product_axes, product_tile
from fnn_functional.compiler.target import CACHE_LINE

_UNROLLED_DEPTH = 4


class _Product:
    """result[row, column] = Σ left[row, depth] × right[depth, column], where the result's columns are contiguous."""

    def __init__(self, frame: Frame) -> None:
        self.frame, self.builder, self.value = frame, frame.builder, frame.kernel.lead
        value = self.value
        self.row, self.column, self.depth = product_axes(value, value.inner)
        first, second = value.operands
        swapped = first.place_of(self.column) is not None or second.place_of(self.row) is not None
        self.left, self.right = map(frame.read, (second, first) if swapped else (first, second))
        self.result, self.lanes = frame.outputs[value], frame.lanes(value.vector)
        self.tile = product_tile(value, value.inner, value.vector, frame.kernel.target, frame.stage.lengths)
        # Read down its columns, a large left operand has each number on another page, where no prefetcher follows.
        left_bytes = frame.length(self.row) * frame.length(self.depth) * value.dtype.itemsize
        self.fetches_ahead = self.left.strides.get(self.row) == value.dtype.itemsize and left_bytes > L2_BYTES

    def zeros(self, count: int) -> list[Reg]:
        return [self.builder.constant(0, self.value.dtype, self.lanes)] * count

    def store(self, sums: list[Reg], places: list[Access]) -> None:
        def joined() -> list[Reg]:
            return [place.load(self.column, a.lanes) + a for a, place in zip(sums, places, strict=True)]

        for total, place in zip(self.frame.continued(self.value, sums, joined), places, strict=True):
            place.store(total, self.column)

    def tiles(self, total: int, size: int, unit: int, body: Callable[[int, Position], None]) -> None:
        """Call `body(size, position)` for tiles that cover `total` units exactly."""
        done = 0
        for width, count in pieces(total, size):
            self.builder.loop(
                count * width * unit, width * unit, partial(lambda w, start, at: body(w, at + start), width, done)
            )
            done += count * width * unit

    def outer(self) -> None:
        """A panel of the right operand stays in cache while every tile of rows passes over it."""

        def panel(width: int, column: Position) -> None:
            right, result = self.right.at(self.column, column), self.result.at(self.column, column)

            def tile(height: int, row: Position) -> None:
                self.outer_tile(height, width, self.left.at(self.row, row), right, result.at(self.row, row))

            self.tiles(self.frame.length(self.row), self.tile.rows, 1, tile)

        self.tiles(ceil_div(self.frame.length(self.column), self.lanes), self.tile.columns, self.lanes, panel)

    def outer_tile(self, height: int, width: int, left: Access, right: Access, result: Access) -> None:
        columns = range(0, width * self.lanes, self.lanes)

        def add_terms(position: Position, *sums: Reg) -> list[Reg]:
            a, b = left.at(self.depth, position), right.at(self.depth, position)
            vectors = [b.at(self.column, column).load(self.column, self.lanes) for column in columns]
            if self.fetches_ahead:
                a.at(self.row, 2 * CACHE_LINE // a.dtype.itemsize).prefetch()
            totals, updated = iter(sums), []
            for row in range(height):
                number = a.at(self.row, row).load(None, self.lanes)
                updated += [number.intrinsic("fmuladd", vector, next(totals)) for vector in vectors]
            return updated

        unroll = _UNROLLED_DEPTH if height * width <= 4 else 1
        sums = self.builder.loop(self.frame.real_length(self.depth), 1, add_terms, self.zeros(height * width), unroll)
        self.store(
            sums, [result.at(self.row, row).at(self.column, column) for row in range(height) for column in columns]
        )

    def dot(self) -> None:
        """Both operands are contiguous along the depth. Tiles may run over the edges, into the padding."""

        def strip(row: Position) -> None:
            left, result = self.left.at(self.row, row), self.result.at(self.row, row)

            def tile(column: Position) -> None:
                self.dot_tile(left, self.right.at(self.column, column), result.at(self.column, column))

            self.builder.loop(self.frame.length(self.column), self.tile.columns, tile)

        self.builder.loop(self.frame.length(self.row), self.tile.rows, strip)

    def dot_tile(self, left: Access, right: Access, result: Access) -> None:
        (_, height, width), lanes, stop = self.tile, self.lanes, self.frame.real_length(self.depth)

        def add_terms(position: Position, *sums: Reg, mask: Reg | None = None) -> list[Reg]:
            def vectors(place: Access, axis: object, count: int) -> list[Reg]:
                start = place.at(self.depth, position)
                loaded = [start.at(axis, at).load(self.depth, lanes) for at in range(count)]  # type: ignore[arg-type]
                return [mask.select(vector, 0) for vector in loaded] if mask else loaded

            pairs = product(vectors(left, self.row, height), vectors(right, self.column, width))
            return [a.intrinsic("fmuladd", b, total) for (a, b), total in zip(pairs, sums, strict=True)]

        zeros = self.zeros(height * width)
        if isinstance(stop, int):
            last: Position = stop - stop % lanes
            sums = self.builder.loop(last, lanes, add_terms, zeros)
        else:
            last = (stop - 1) & -lanes
            sums = self.builder.unless(last.equals(0), zeros, lambda: self.builder.loop(last, lanes, add_terms, zeros))
        if not isinstance(stop, int) or stop % lanes:
            sums = add_terms(last, *sums, mask=self.frame.mask(last, lanes, stop))

        totals = _lane_sums(sums)
        each = min(width, totals[0].lanes)
        rows = [total.shuffle(range(start, start + each)) for total in totals for start in range(0, total.lanes, each)]
        places = [result.at(self.row, row).at(self.column, at) for row in range(height) for at in range(0, width, each)]
        self.store(rows, places)


def _lane_sums(vectors: list[Reg]) -> list[Reg]:
    """Sum the lanes of each of 2ⁿ vectors. The sums come in order, packed into as few vectors as hold them."""
    if len(vectors) == 1:
        return [across_lanes(vectors[0], Reg.__add__)]
    for _ in range(vectors[0].lanes.bit_length() - 1):
        pairs = list(zip(vectors[::2], vectors[1::2], strict=True)) if len(vectors) > 1 else [(vectors[0], None)]
        span = vectors[0].lanes * min(len(vectors), 2)
        vectors = [a.shuffle(range(0, span, 2), b) + a.shuffle(range(1, span, 2), b) for a, b in pairs]
    return vectors


def emit_product(frame: Frame) -> None:
    writer = _Product(frame)
    (writer.outer if writer.value.vector == writer.column else writer.dot)()

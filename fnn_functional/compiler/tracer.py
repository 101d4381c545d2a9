"""The stand-in that records. It turns each primitive of the NumPy subset into nodes."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fnn_functional.compiler import ufuncs
from fnn_functional.compiler.graph import Graph
from fnn_functional.compiler.interpreter import view
from fnn_functional.compiler.program import Index, Ref, renumbered, squeezed, whole
from fnn_functional.core.errors import TraceError
from fnn_functional.core.standin import StandIn, require

_LARGEST_COPY = 1 << 18  # entries; a larger data set is read where it lies


class Tracer(StandIn):
    """A view of a node. A `weak` one stands for a Python number, which adapts to the dtype of any array it meets."""

    __slots__ = ("graph", "ref", "shape", "dtype", "weak")
    level = 0  # inside every dual number

    def __init__(self, graph: Graph, ref: Ref, shape: tuple[int, ...], weak: bool = False) -> None:
        self.graph, self.ref, self.shape, self.dtype, self.weak = graph, ref, shape, graph.nodes[ref.node].dtype, weak
        if self.dtype.kind not in "fiub" or self.dtype.itemsize > 8:
            raise TraceError(f"Arrays of {self.dtype} do not compile. Use float32, float64, integers or booleans.")

    def apply(self, primitive: str, operands: tuple[Any, ...], setting: Any) -> "Tracer":
        if primitive == "map":
            return ufuncs.call(self, setting, operands)
        if primitive == "where":
            dtype = np.result_type(*map(ufuncs.sample, operands[1:]))
            return self.map("where", dtype, self.adopt(operands[0]), *[self.adopt(a, dtype) for a in operands[1:]])
        if primitive == "astype":
            return self.adopt(self, setting)
        return _RULES[primitive](setting, *map(self.adopt, operands))

    def operate(self, ufunc: np.ufunc, *operands: Any) -> Any:
        if self.weak and all(map(ufuncs.is_weak, operands)):
            return ufuncs.python_operator(self, ufunc, operands)
        if ufunc is not np.matmul and _OWN_KINDS.issuperset(map(type, operands)):  # the usual case, by a short cut
            return ufuncs.call(self, ufunc, operands)
        return super().operate(ufunc, *operands)

    def select(self, if_true: Any, if_false: Any) -> Any:
        chosen = super().select(if_true, if_false)
        return chosen.weakened() if ufuncs.is_weak(if_true) and ufuncs.is_weak(if_false) else chosen

    def lift(self, array: np.ndarray) -> "Tracer":
        if is_copied(array):
            return self.adopt(array)
        numbers = self.graph.apply("map", "iota", np.dtype(np.int64), array.shape[:1], 1, ())
        return take_rows(array, Tracer(self.graph, numbers, array.shape[:1]))  # read in place, a block at a time

    def require(self, error: Exception) -> None:
        self.graph.checks.append((self.adopt(self).ref, error))

    def weakened(self) -> "Tracer":
        return Tracer(self.graph, self.ref, self.shape, weak=True)

    def adopt(self, value: Any, dtype: np.dtype | None = None) -> "Tracer":
        """Make any operand a tracer of this trace, of `dtype` if one is given."""
        graph = self.graph
        if type(value) in (bool, int, float):
            return Tracer(graph, graph.number(value, dtype), ())
        if not isinstance(value, Tracer):
            array = np.asarray(value, dtype)
            return Tracer(graph, graph.constant(array), array.shape)
        if value.graph is not graph or not graph.open:
            raise TraceError("A traced array was used outside its own trace. Pass it as an argument, or return it.")
        if dtype is None or dtype == value.dtype:
            return Tracer(graph, value.ref, value.shape) if value.weak else value
        node = graph.nodes[value.ref.node]
        source = graph.nodes[node.operands[1].node] if node.op == "take" else None
        if source and source.op == "table" and source.dtype == node.dtype and dtype != np.float16:
            # The take converts as it reads. So the plan, and with it every bit, is the same for data of any dtype.
            return Tracer(graph, Ref(graph.add(node._replace(dtype=dtype)), value.ref.indices), value.shape)
        return self.map("cast", dtype, value)

    def map(self, name: str, dtype: np.dtype, *operands: "Tracer") -> "Tracer":
        """Record an elementwise operation on operands that already have the right dtypes."""
        shape = operands[0].shape
        for operand in operands:
            if operand.shape != shape and operand.shape:
                shape = np.broadcast_shapes(shape, operand.shape) if shape else operand.shape
        return _record(self.graph, "map", name, dtype, shape, len(shape), [_aligned(a, len(shape)) for a in operands])


_OWN_KINDS = frozenset((Tracer, bool, int, float))


def is_copied(array: np.ndarray) -> bool:
    """Whether `lift` takes a copy of this array."""
    return array.size <= _LARGEST_COPY or len(array) == 1


def _record(
    graph: Graph, op: str, detail: Any, dtype: np.dtype, space: tuple[int, ...], rank: int, operands: Sequence[Ref]
) -> Tracer:
    if dtype.char == "e" and op not in ("take", "reshape", "concatenate"):
        raise TraceError("Arithmetic in float16 does not compile. Convert first, with .astype(np.float32).")
    # With nothing to loop over, the result is either empty or a sum of nothing.
    ref = graph.leaf("literal", 0, dtype) if 0 in space else graph.apply(op, detail, dtype, space, rank, operands)
    return Tracer(graph, ref, space[:rank])


def _aligned(a: Tracer, ndim: int) -> Ref:
    """Read from the last axes of `ndim`, as broadcasting does."""
    return a.ref if len(a.shape) == ndim or not a.ref.indices else renumbered(a.ref, range(ndim - len(a.shape), ndim))


def _broadcast(shape: tuple[int, ...], a: Tracer) -> Tracer:
    return Tracer(a.graph, _aligned(a, len(shape)), shape)


def _transpose(axes: Sequence[int], a: Tracer) -> Tracer:
    places = {axis: place for place, axis in enumerate(axes)}
    return Tracer(a.graph, renumbered(a.ref, places), tuple(a.shape[axis] for axis in axes))


def _slice(ranges: tuple[range, ...], a: Tracer) -> Tracer:
    def narrowed(index: Index) -> Index:
        if index.axis is None:
            return index
        kept = ranges[index.axis]
        start = index.start + index.step * kept.start
        return Index(index.axis, start, index.step * kept.step) if len(kept) > 1 else Index(None, start)

    return Tracer(a.graph, Ref(a.ref.node, tuple(map(narrowed, a.ref.indices))), tuple(map(len, ranges)))


def _reshape(shape: tuple[int, ...], a: Tracer) -> Tracer:
    if squeezed(shape) == squeezed(a.shape) and 0 not in shape:
        old, new = ([axis for axis, size in enumerate(sizes) if size > 1] for sizes in (a.shape, shape))
        return Tracer(a.graph, renumbered(a.ref, dict(zip(old, new, strict=True))), shape)
    return _record(a.graph, "reshape", None, a.dtype, shape + a.shape, len(shape), [_aligned(a, len(shape) + a.ndim)])


def _reduce(name: str, axes: tuple[int, ...], a: Tracer) -> Tracer:
    a = _transpose([*(axis for axis in range(a.ndim) if axis not in axes), *axes], a)
    rank = a.ndim - len(axes)
    if math.prod(a.shape[rank:]) == 1:
        return Tracer(a.graph, a.ref, a.shape[:rank])
    return _record(a.graph, "reduce", name, a.dtype, a.shape, rank, [a.ref])


def _sum(axes: tuple[int, ...], a: Tracer) -> Tracer:
    return _reduce("add", axes, a.astype({"b": np.int64, "i": np.int64, "u": np.uint64}.get(a.dtype.kind, a.dtype)))


def _matmul(_: None, a: Tracer, b: Tracer) -> Tracer:
    dtype = np.result_type(a.dtype, b.dtype)
    a, b = a.astype(dtype), b.astype(dtype)
    if b.ndim == 2 and a.ndim > 2:
        rows = a.reshape(math.prod(a.shape[:-1]), a.shape[-1])
        return _matmul(None, rows, b).reshape(*a.shape[:-1], b.shape[-1])
    (m, k), n = a.shape[-2:], b.shape[-1]
    if b.ndim > 2 or dtype.kind != "f" or k == 1 or m == n == 1:  # nothing for register tiles to gain
        terms = a[..., :, None, :] * b.mT[..., None, :, :]
        return _reduce("maximum" if dtype.kind == "b" else "add", (terms.ndim - 1,), terms)
    a, b = (x.map("copy", dtype, x) if any(index.step != 1 for index in x.ref.indices) else x for x in (a, b))
    return _record(
        a.graph, "product", None, dtype, (m, n, k), 2, [renumbered(a.ref, (0, 2)), renumbered(b.ref, (2, 1))]
    )


def _take(_: None, table: Tracer, rows: Tracer) -> Tracer:
    count, graph = len(table), table.graph
    error = IndexError(f"An index is out of bounds for an axis of size {count}.")
    if rows.dtype.kind == "i":
        rows = rows.astype(np.int64)
        rows = np.where(rows < 0, rows + count, rows)
    require(rows.astype(np.uint64) < count, error)
    node = graph.nodes[table.ref.node]
    if node.op == "take" and table.ref == whole(table.ref.node, table.shape):
        numbers, source = node.operands
        if graph.nodes[numbers.node].detail == "iota" and graph.nodes[source.node].shape == node.shape:  # from `lift`
            return take_rows(graph.arrays[source.node].reshape(table.shape), rows).astype(table.dtype)
    if node.op == "constant" and count and not graph.is_constant(rows.ref):
        return take_rows(np.broadcast_to(view(graph.value(table.ref.node), table.ref, table.shape), table.shape), rows)
    return _taken(table, rows)


def take_rows(array: np.ndarray, rows: Tracer) -> Tracer:
    """Rows of an array that is read where it lies. The caller knows that they are in range."""
    if len(array) == 1 or not array.size:
        return _taken(rows.adopt(array), rows)
    return _taken(Tracer(rows.graph, rows.graph.table(array), array.shape), rows)


def _taken(table: Tracer, rows: Tracer) -> Tracer:
    shape = (*rows.shape, *table.shape[1:])
    if len(table) == 1:
        return _broadcast(shape, table[0])
    operands = [rows.astype(np.int64).ref, renumbered(table.ref, (len(shape), *range(rows.ndim, len(shape))))]
    return _record(table.graph, "take", None, table.dtype, (*shape, len(table)), len(shape), operands)


def _concatenate(axis: int, *pieces: Tracer) -> Tracer:
    dtype = np.result_type(*[piece.dtype for piece in pieces])
    filled = [piece.astype(dtype) for piece in [piece for piece in pieces if piece.shape[axis]] or pieces[:1]]
    if len(filled) == 1:
        return filled[0]
    lengths, shape = tuple(piece.shape[axis] for piece in filled), filled[0].shape
    space, detail = (*shape[:axis], sum(lengths), *shape[axis + 1 :]), (len(squeezed(shape[:axis])), lengths)
    return _record(filled[0].graph, "concatenate", detail, dtype, space, len(space), [piece.ref for piece in filled])


_RULES: dict[str, Any] = {
    "broadcast": _broadcast,
    "transpose": _transpose,
    "slice": _slice,
    "reshape": _reshape,
    "sum": _sum,
    "max": lambda axes, a: _reduce("maximum", axes, a),
    "min": lambda axes, a: _reduce("minimum", axes, a),
    "matmul": _matmul,
    "take": _take,
    "concatenate": _concatenate,
}

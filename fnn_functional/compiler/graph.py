"""A program under construction. Repeated nodes are shared, constant ones folded, and dead ones dropped."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from fnn_functional.compiler.interpreter import evaluate
from fnn_functional.compiler.program import LEAVES, Index, Node, Program, Ref, native, renumbered, squeezed, whole
from fnn_functional.core.errors import TraceError, TraceTooLong

Indices = tuple[Index, ...]

MAX_NODES = 50_000
_LARGE_BYTES = 1 << 24  # a larger array is taken on trust not to change during the trace
_SMALL_BYTES = 1 << 14  # a smaller one is recognised by its contents


class Graph:
    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.arrays: dict[int, np.ndarray] = {}  # the values of constants and tables
        self.checks: list[tuple[Ref, Exception]] = []
        self.open = True
        self._known: dict[Any, int] = {}
        self._numbers: dict[Any, Ref] = {}

    def add(self, node: Node) -> int:
        if not self.open:
            raise TraceError(
                "A traced array was kept after its function returned. Return it from the function instead."
            )
        number = self._known.get(node)
        if number is None:
            if len(self.nodes) >= MAX_NODES:
                raise TraceTooLong(
                    f"The function makes over {MAX_NODES:,} array operations. Python loops and lists are unrolled: "
                    "use whole arrays, and ff.fold for a long loop."
                )
            number = self._known[node] = self._folded(node)
        return number

    def _folded(self, node: Node) -> int:
        if node.operands and node.op != "store" and all(map(self.is_constant, node.operands)):
            return self.constant(evaluate(node, [self.value(ref.node) for ref in node.operands]), ours=True).node
        self.nodes.append(node)
        return len(self.nodes) - 1

    def is_constant(self, ref: Ref) -> bool:
        return self.nodes[ref.node].op in ("constant", "literal")

    def value(self, number: int) -> np.ndarray:
        node = self.nodes[number]
        return np.asarray(node.detail, node.dtype) if node.op == "literal" else self.arrays[number]

    def leaf(self, op: str, detail: Any, dtype: np.dtype, shape: tuple[int, ...] = ()) -> Ref:
        return whole(self.add(Node(op, detail, dtype, squeezed(shape), len(squeezed(shape)))), shape)

    def constant(self, array: np.ndarray, ours: bool = False) -> Ref:
        """An array whose values are passed in at run time, so that new values compile nothing."""
        dtype = native(array.dtype)
        if not array.size:
            return self.leaf("literal", 0, dtype)
        if array.nbytes <= _SMALL_BYTES:
            name: Any = (array.dtype, array.shape, array.tobytes())
            array = np.frombuffer(name[2], array.dtype).reshape(array.shape)
        else:
            if array.flags.writeable and not ours and array.nbytes <= _LARGE_BYTES:
                array = array.copy()  # the traced function may go on to write to it
            name = (array.dtype, array.shape, array.strides, array.ctypes.data)
        ref = self.leaf("constant", name, dtype, array.shape)
        self.arrays.setdefault(ref.node, array.squeeze())
        return ref

    def number(self, value: float, dtype: np.dtype | None) -> Ref:
        """Integers are sizes, shifts and the like, which are worth building into the code. Floats are passed in."""
        key = value or repr(value), type(value), dtype is None, dtype  # -0.0 == 0.0, and None == float64
        if key not in self._numbers or not self.open:
            array = np.asarray(value, dtype)
            is_float = type(value) is float
            self._numbers[key] = self.constant(array) if is_float else self.leaf("literal", array.item(), array.dtype)
        return self._numbers[key]

    def table(self, array: np.ndarray) -> Ref:
        """An array that is read where it lies, with its own strides and byte order. Only `take` can read one."""
        kept = array.squeeze()
        name = (kept.ctypes.data, kept.strides, kept.dtype.isnative)
        ref = self.leaf("table", name, native(array.dtype), array.shape)
        self.arrays.setdefault(ref.node, kept)
        return ref

    def apply(
        self, op: str, detail: Any, dtype: np.dtype, space: tuple[int, ...], rank: int, operands: Sequence[Ref]
    ) -> Ref:
        """Add a node for a loop over `space`, and return a reference to it from the first `rank` axes."""
        readers = tuple([ref.indices for ref in operands])
        space, kept, moved = _loops(op == "map" and bool(operands), space, rank, readers)
        refs = map(Ref, [ref.node for ref in operands], moved) if moved else operands
        return Ref(self.add(Node(op, detail, dtype, space, len(kept), tuple(refs))), kept)

    def program(self, stores: Sequence[Sequence[int]], inputs: Sequence[int]) -> tuple[Program, list[np.ndarray]]:
        """Keep the inputs and what each phase's stores need. Also returns the constants' and tables' arrays."""
        leaves: dict[int, int] = {}  # new numbers by old; phases share their leaves and nothing else
        nodes: list[Node] = []
        arrays: list[np.ndarray] = []
        phases = []
        for wanted in (inputs, *map(self._needed, stores)):
            numbers, phase = dict(leaves), []
            for number in (number for number in wanted if number not in leaves):
                node, numbers[number] = self.nodes[number], len(nodes)
                if node.op not in LEAVES:
                    node = Node(*node[:5], tuple([Ref(numbers[old], indices) for old, indices in node.operands]))
                    phase.append(len(nodes))
                else:
                    leaves[number] = len(nodes)
                if number in self.arrays:
                    node = node._replace(detail=(len(arrays), *node.detail[1:]) if node.op == "table" else len(arrays))
                    arrays.append(self.arrays[number])
                nodes.append(node)
            phases.append(tuple(phase))
        return Program(tuple(nodes), tuple(phases[1:])), arrays

    def _needed(self, roots: Sequence[int]) -> list[int]:
        needed = set(roots)
        for number in range(max(roots, default=-1), -1, -1):
            if number in needed:
                for ref in self.nodes[number].operands:
                    needed.add(ref.node)
        return sorted(needed)


@lru_cache(4096)  # a step has many operations on few shapes
def _loops(
    elementwise: bool, space: tuple[int, ...], rank: int, readers: tuple[Indices, ...]
) -> tuple[tuple[int, ...], Indices, list[Indices]]:
    """A node's own space, how to read its result, and its operands' new indices if the axes have moved."""
    if elementwise:  # where no operand varies, the result is a broadcast too
        axes = sorted({index.axis for indices in readers for index in indices if index.axis is not None})
    else:
        axes = [axis for axis, size in enumerate(space) if size > 1]
    places = {axis: place for place, axis in enumerate(axes)}
    moved = [renumbered(Ref(0, indices), places).indices for indices in readers if axes != list(places.values())]
    return tuple(space[axis] for axis in axes), tuple(Index(axis) for axis in axes if axis < rank), moved

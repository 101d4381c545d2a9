"""What a trace records: a flat list of nodes with few operations.

A node loops over its `space`. Its result has the first `rank` axes of that space, and it folds the others away.
Axes of length 1 are left out. Transposes, broadcasts and slices are not nodes: they live in the `Ref`s.

    carry, argument, counter, constant, table, literal     leaves; `detail` says which one
    map         `detail` names an elementwise operation
    reduce      `detail` is "add", "maximum" or "minimum"
    product     the sum over the last axis of two operands' product
    take        (indices, table): the last axis runs over the table's rows
    reshape     the axes after `rank` are the operand's
    concatenate `detail` is (axis, the operands' lengths on it)
    store       a copy that leaves the step: `detail` is ("carry", slot), ("output", place) or ("status", 0)
"""

from typing import Any, NamedTuple

import numpy as np

LEAVES = ("carry", "argument", "counter", "constant", "table", "literal")
GOING, DONE, FIRST_ERROR = 0, 1, 2  # values of a step's status


class Index(NamedTuple):
    """How one axis of an operand is read: at `start + step * i`, for the reader's position i on its `axis`."""

    axis: Any  # None for a fixed position
    start: int = 0
    step: int = 1


class Ref(NamedTuple):
    node: int  # a place in the list of nodes
    indices: tuple[Index, ...]  # one for each axis of that node's result


class Node(NamedTuple):
    op: str
    detail: Any
    dtype: np.dtype
    space: tuple[int, ...]
    rank: int
    operands: tuple[Ref, ...] = ()

    @property
    def shape(self) -> tuple[int, ...]:
        return self.space[: self.rank]


class Program(NamedTuple):
    """Functions, called phases, that take turns on one carry. It holds no data, and is the key to its code."""

    nodes: tuple[Node, ...]
    phases: tuple[tuple[int, ...], ...]  # for each, the nodes that it computes, in order

    def __str__(self) -> str:
        lines = [_line(number, node) for number, node in enumerate(self.nodes) if node.op in LEAVES]
        for count, phase in enumerate(self.phases):
            lines += [f"phase {count}:", *("  " + _line(number, self.nodes[number]) for number in phase)]
        return "\n".join(lines)


def _line(number: int, node: Node) -> str:
    def position(index: Index) -> str:
        if index.axis is None:
            return str(index.start)
        return f"{index.start}+" * bool(index.start) + f"{index.step}*" * (index.step != 1) + f"i{index.axis}"

    operands = "".join(f" %{ref.node}[{','.join(map(position, ref.indices))}]" for ref in node.operands)
    detail = "" if node.detail is None else f" {node.detail}"
    return f"%{number}: {node.dtype}{list(node.shape)} = {node.op}{detail}{operands}"


def native(dtype: np.dtype) -> np.dtype:
    """The same type in this machine's byte order, as the one object that NumPy keeps for it."""
    return np.dtype(dtype.char)


def squeezed(shape: tuple[int, ...]) -> tuple[int, ...]:
    """The shape of the node that holds an array."""
    return () if 0 in shape else tuple(size for size in shape if size > 1)


def whole(node: int, shape: tuple[int, ...]) -> Ref:
    """Read all of a node as an array of `shape`."""
    return Ref(node, () if 0 in shape else tuple(Index(axis) for axis, size in enumerate(shape) if size > 1))


def renumbered(ref: Ref, places: Any) -> Ref:
    """Move each axis of the reader to `places[axis]`."""
    return Ref(ref.node, tuple([i if i.axis is None else Index(places[i.axis], i.start, i.step) for i in ref.indices]))

"""Give one name to the axes that run together, such as the rows of a batch in every array that has them."""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from fnn_functional.compiler.program import LEAVES, Index, Program


class Axis(NamedTuple):
    name: int
    length: int


class Use(NamedTuple):
    """An operand. Its indices name the reader's axes."""

    value: "Value"
    indices: tuple[Index, ...]

    def place_of(self, axis: Axis | None) -> int | None:
        """Which of the operand's own axes moves with the reader's `axis`."""
        for place, index in enumerate(self.indices):
            if axis is not None and index.axis == axis:
                return place
        return None

    def follows(self, axis: Axis) -> bool:
        """Whether each position on `axis` reads that same position of the operand, and no other."""
        return axis in self.value.kept and self.indices[self.value.kept.index(axis)] == Index(axis)


@dataclass(eq=False, repr=False)
class Value:
    """A node whose axes have names. Later passes add the op "transpose", and fill in the last fields."""

    op: str
    detail: Any
    dtype: np.dtype
    axes: tuple[Axis, ...]
    rank: int
    operands: list[Use] = field(default_factory=list)
    home: "Value | None" = None  # for a store to the carry: the leaf that it overwrites
    inner: Axis | None = None  # the axis that is contiguous in memory
    vector: Axis | None = None  # the axis that its loop takes a vector at a time

    def __post_init__(self) -> None:
        self.kept, self.folded = self.axes[: self.rank], self.axes[self.rank :]
        self.nbytes = self.dtype.itemsize * math.prod(axis.length for axis in self.kept)

    def whole(self) -> Use:
        return Use(self, tuple(map(Index, self.kept)))


class _Classes:
    """Union-find over (node, position), which never lets two axes of one node become the same."""

    def __init__(self) -> None:
        self.parent: dict[tuple[int, int], tuple[int, int]] = {}
        self.nodes: dict[tuple[int, int], set[int]] = {}

    def find(self, axis: tuple[int, int]) -> tuple[int, int]:
        while axis in self.parent:
            axis = self.parent[axis]
        return axis

    def join(self, *axes: tuple[int, int]) -> None:
        small, large = sorted(map(self.find, axes), key=lambda root: len(self.nodes.setdefault(root, {root[0]})))
        if small != large and self.nodes[small].isdisjoint(self.nodes[large]):
            self.parent[small] = large
            self.nodes[large] |= self.nodes.pop(small)


def name_axes(program: Program) -> tuple[list[Value], list[list[Value]]]:
    """Return the carry and the arguments, and each phase's values."""
    nodes, classes = program.nodes, _Classes()
    carry = {("carry", node.detail): number for number, node in enumerate(nodes) if node.op == "carry"}
    homes = {
        number: carry[node.detail] for number, node in enumerate(nodes) if node.op == "store" and node.detail in carry
    }
    for number, home in homes.items():
        for position in range(nodes[home].rank):
            classes.join((number, position), (home, position))
    # Not every link can hold, as in x + x @ w. Elementwise ones come first, since fusion needs them.
    for number, node in sorted(enumerate(nodes), key=lambda pair: pair[1].op == "product"):
        for ref in node.operands:
            source = nodes[ref.node]
            for position, index in enumerate(ref.indices if source.op not in ("constant", "table") else ()):
                if (
                    index == Index(index.axis)
                    and index.axis is not None
                    and node.space[index.axis] == source.space[position]
                ):
                    classes.join((number, index.axis), (ref.node, position))

    names: dict[tuple[int, int], int] = {}
    values: list[Value] = []
    for number, node in enumerate(nodes):
        roots = [classes.find((number, position)) for position in range(len(node.space))]
        axes = tuple(Axis(names.setdefault(root, len(names)), n) for root, n in zip(roots, node.space, strict=True))
        operands = [
            Use(values[ref.node], tuple(i if i.axis is None else i._replace(axis=axes[i.axis]) for i in ref.indices))
            for ref in node.operands
        ]
        leaf = values[homes[number]] if number in homes else None
        values.append(Value(node.op, node.detail, node.dtype, axes, node.rank, operands, leaf))
    inputs = [value for value in values if value.op in LEAVES[:2]]
    return inputs, [[values[number] for number in phase] for phase in program.phases]

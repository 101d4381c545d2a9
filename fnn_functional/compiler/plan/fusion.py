"""Group values into kernels. A chain of elementwise operations and its reductions become one loop."""

from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property

from fnn_functional.compiler.plan.axes import Axis, Use, Value
from fnn_functional.compiler.plan.costs import Lengths, length, loop_cycles, product_axes, product_tile
from fnn_functional.compiler.target import Target

ELEMENTWISE = ("map", "store", "reduce")


@dataclass(eq=False, repr=False)
class Kernel:
    """One nest of loops. Only its outputs reach memory."""

    values: list[Value]
    target: Target
    outputs: list[Value] = field(default_factory=list)
    after: list[tuple["Kernel", Use]] = field(default_factory=list)  # kernels that must run first, and over what

    @property
    def lead(self) -> Value:
        """The value whose loops these are: a reduction, if there is one."""
        return self.values[-1]

    @cached_property
    def inputs(self) -> list[Use]:
        own = set(self.values)
        uses = (use for value in self.values for use in value.operands)
        return list(dict.fromkeys(use for use in uses if use.value not in own and use.value.op != "literal"))

    @cached_property
    def itemsize(self) -> int:
        """Of the type that fills one register: the widest float, or with no floats the commonest type."""
        dtypes = [other.dtype for value in self.values for other in (value, *(use.value for use in value.operands))]
        dtypes = [value.dtype for value in self.values] if self.lead.op == "take" else dtypes
        floats = [dtype.itemsize for dtype in dtypes if dtype.kind == "f"]
        return max(floats) if floats else Counter(dtype.itemsize for dtype in dtypes).most_common(1)[0][0]

    def granule(self, axis: Axis | None, lengths: Lengths) -> int:
        """How many positions of `axis` it takes at once. It may run over the end by less than this."""
        lead = self.lead
        if axis == lead.vector or (lead.op == "transpose" and axis == lead.inner):
            return self.target.lanes(self.itemsize, length(axis, lengths))
        if lead.op == "product" and lead.vector != lead.inner:
            tile = product_tile(lead, lead.inner, lead.vector, self.target, lengths)
            return tile.rows if axis == product_axes(lead, lead.inner)[0] else tile.columns
        return 1

    def cycles(self, lengths: Lengths | None = None) -> float:
        lead = self.lead
        if lead.op == "product":
            return product_tile(lead, lead.inner, lead.vector, self.target, lengths or {}).cycles
        return 5 + sum(loop_cycles(value, value.vector, self.target, lengths or {}) for value in self.values)


def _fusable(use: Use, reader: Value) -> bool:
    source = use.value
    same_loops = len(source.axes) == len(reader.axes) and use == source.whole()
    return source.op == "map" and reader.op in ELEMENTWISE and same_loops


def fuse(values: list[Value], target: Target) -> list[Kernel]:
    """Return the kernels, each with its outputs and with the kernels that it reads from."""
    # Each value is computed as late as it can be. A level counts the kernel boundaries from there to the end, so
    # neighbours on one level can share a kernel without making a cycle.
    level = dict.fromkeys(values, 0)
    for value in reversed(values):
        for use in value.operands:
            if use.value in level:
                level[use.value] = max(level[use.value], level[value] + (not _fusable(use, value)))

    group = {value: [value] for value in values}

    def merge(a: Value, b: Value) -> None:
        small, large = sorted((group[a], group[b]), key=len)
        if small is not large:
            large.extend(small)
            group.update(dict.fromkeys(small, large))

    scalars: dict[int, Value] = {}
    for value in values:
        if value.op in ("map", "store"):
            for use in value.operands:
                if _fusable(use, value) and level[use.value] == level[value]:
                    merge(use.value, value)
            if not value.axes:
                merge(scalars.setdefault(level[value], value), value)
    for value in values:
        if value.op == "reduce" and _fusable(value.operands[0], value):
            source = value.operands[0].value
            if all(set(other.folded) in (set(), set(value.folded)) for other in group[source]):
                merge(source, value)

    order = {value: (value.op == "reduce", place) for place, value in enumerate(values)}
    groups = {id(members): members for members in group.values()}.values()
    kernels = [Kernel(sorted(members, key=order.__getitem__), target) for members in groups]
    maker = {value: kernel for kernel in kernels for value in kernel.values}
    read = {use.value for kernel in kernels for use in kernel.inputs}
    for kernel in kernels:
        kernel.outputs = [value for value in kernel.values if value in read or value.op == "store"]
        kernel.after = [(maker[use.value], use) for use in kernel.inputs if use.value in maker]
    return kernels

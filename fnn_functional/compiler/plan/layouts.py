"""Choose the axis that each loop takes a vector at a time, and so the axis that is contiguous in each array.

Arrays with the same axes share one layout. A narrow layer ends up with its rows contiguous, so no lanes go to waste.
Where a loop needs an operand the other way round, a transposing copy is added.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from fnn_functional.compiler.plan.axes import Axis, Use, Value
from fnn_functional.compiler.plan.costs import loop_cycles, product_tile, transpose_cycles
from fnn_functional.compiler.plan.search import Choice, Term, minimise
from fnn_functional.compiler.target import Target

Space = tuple[Axis, ...]
Inner = Callable[[Value], Axis | None]

_NUMPY_TRANSPOSE = 8  # how much slower NumPy transposes an argument or an output than our kernel would


def _space(axes: Space) -> Space:
    return tuple(sorted(axes))


def _take_vector(value: Value) -> Axis | None:
    """A take copies along the table's last axis. From a table of one axis, it copies entry by entry."""
    return next((axis for axis in reversed(value.kept) if value.operands[0].place_of(axis) is None), None)


def _inner(choice: Choice, value: Value) -> Axis | None:
    if value.op == "take":
        return _take_vector(value) or value.kept[-1] if value.kept else None
    if value.op == "reduce" and choice[_space(value.axes)] in value.kept:
        return choice[_space(value.axes)]
    return value.kept[-1] if value.op == "reshape" else choice[_space(value.kept)]


def _vector(choice: Choice, value: Value) -> Axis | None:
    if value.op == "take":
        return _take_vector(value)
    return value.axes[-1] if value.op == "reshape" else choice[_space(value.axes)]


def _wanted(use: Use, vector: Axis | None) -> Axis | None:
    """The operand's axis that has to be contiguous, if any."""
    place = use.place_of(vector)
    return None if place is None or use.value.op == "table" else use.value.kept[place]


def _fetch_cycles(value: Value, vector: Axis | None, inner: Inner, target: Target) -> float:
    cycles = 0.0
    for use in value.operands:
        wanted = _wanted(use, vector)
        if wanted is not None and use.value.op != "constant" and wanted != inner(use.value):
            cycles += transpose_cycles(use.value, inner(use.value), wanted, target, {})
    return cycles


def _product_form(value: Value, preferred: Axis | None, inner: Inner, target: Target) -> tuple[float, Axis, Axis]:
    """The best (cycles, contiguous axis of the result, vector axis), if its readers prefer one layout."""
    assert preferred is not None
    forms = [(axis, axis) for axis in value.kept] + [(preferred, value.axes[-1])]
    return min(
        (
            product_tile(value, contiguous, vector, target, {}).cycles
            + _fetch_cycles(value, vector, inner, target)
            + (contiguous != preferred) * transpose_cycles(value, contiguous, preferred, target, {}),
            contiguous,
            vector,
        )
        for contiguous, vector in forms
    )


def _cycles(value: Value, target: Target, choice: Choice) -> float:
    inner = partial(_inner, choice)
    if value.op == "product":
        return _product_form(value, inner(value), inner, target)[0]
    cycles = 0.0
    if value.op != "argument":
        vector = _vector(choice, value)
        cycles = loop_cycles(value, vector, target, {}) + _fetch_cycles(value, vector, inner, target)
    if (value.op == "argument" or (value.op == "store" and not value.home)) and inner(value) != value.kept[-1]:
        cycles += _NUMPY_TRANSPOSE * transpose_cycles(value, inner(value), value.kept[-1], target, {})
    return cycles


def choose_layouts(inputs: list[Value], phases: list[list[Value]], target: Target) -> list[list[Value]]:
    """Set each value's `inner` and `vector`. Returns the phases with the transposing copies in place."""
    values = [*inputs, *(value for phase in phases for value in phase)]
    options: dict[Space, tuple[Axis | None, ...]] = {}
    terms = []
    for value in values:
        around = [value, *(use.value for use in value.operands if use.value.op not in ("constant", "table"))]
        spaces = [axes for other in around for axes in (other.kept, other.axes if other.op == "reduce" else ())]
        for axes in spaces:
            options.setdefault(_space(axes), axes[::-1] or (None,))
        if value.op != "carry" and any(len(axes) > 1 for axes in spaces) and (value.kept or value.op != "store"):
            terms.append(Term([_space(axes) for axes in spaces], partial(_cycles, value, target)))

    # The axis that the most arrays have is the batch's rows, in a network.
    counts = {axis: 0 for space in options for axis in space}
    for space in options:
        for axis in space:
            counts[axis] += 1
    starts = [
        {space: axes[0] for space, axes in options.items()},
        {space: max(axes, key=lambda axis: axis.length if axis else 0) for space, axes in options.items()},
        {space: max(axes, key=lambda axis: counts[axis] if axis else 0) for space, axes in options.items()},
    ]
    choice = minimise(options, terms, starts)[0]

    for value in inputs:
        value.inner = _inner(choice, value)
    constants: dict[tuple[Value, Axis | None], Value] = {}
    return [_with_copies(phase, choice, constants, target) for phase in phases]


def _with_copies(
    phase: list[Value], choice: Choice, constants: dict[tuple[Value, Axis | None], Value], target: Target
) -> list[Value]:
    ordered: list[Value] = []
    copies: dict[tuple[Value, Axis], Value] = {}

    def laid_out(use: Use, vector: Axis | None) -> Value:
        source, wanted = use.value, _wanted(use, vector)
        if source.op == "constant":  # NumPy lays it out once, in each way that is needed
            known = [axis for axis in source.kept if (source, axis) in constants]
            wanted = wanted or next(iter([*known, *source.kept[-1:]]), None)
            return constants.setdefault((source, wanted), replace(source, inner=wanted))
        if wanted is None or wanted == source.inner:
            return source
        if (source, wanted) not in copies:
            copy = Value(
                "transpose", None, source.dtype, source.kept, source.rank, [source.whole()], None, wanted, source.inner
            )
            copies[source, wanted] = copy
            ordered.append(copy)
        return copies[source, wanted]

    for value in phase:
        if value.op == "product":
            _, value.inner, value.vector = _product_form(value, _inner(choice, value), lambda v: v.inner, target)
        else:
            value.inner, value.vector = _inner(choice, value), _vector(choice, value)
        value.operands = [Use(laid_out(use, value.vector), use.indices) for use in value.operands]
        ordered.append(value)
    return ordered

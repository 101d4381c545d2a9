"""Running Python functions on tracers, to get a program."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from fnn_functional.compiler.graph import Graph
from fnn_functional.compiler.program import DONE, FIRST_ERROR, GOING, Program, native, whole
from fnn_functional.compiler.tracer import Tracer
from fnn_functional.core.arrays import as_numbers
from fnn_functional.core.errors import TraceError
from fnn_functional.core.trees import Tree, flatten, path_name, tree_leaves, tree_map, tree_paths, unflatten

# (carry, arguments, lap, turn) -> (carry, output, whether to stop). `turn` counts this phase's calls within a lap.
Step = Callable[[Tree, Tree, Any, Any], tuple[Tree, Tree, Any]]

INT64_RANGE = range(-(2**63), 2**63)


class CarryChanged(TraceError):
    """A step returned a carry of other shapes, dtypes or structure than it was given."""


class Slot:
    """The type of a leaf that holds numbers."""

    __slots__ = ("shape", "dtype", "weak")

    def __init__(self, leaf: Any) -> None:
        self.weak = type(leaf) in (bool, int, float) or getattr(leaf, "weak", False)
        self.shape: tuple[int, ...] = np.shape(leaf)
        self.dtype = native(np.dtype(getattr(leaf, "dtype", type(leaf))))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Slot) and (self.shape, self.dtype, self.weak) == (other.shape, other.dtype, other.weak)

    def __repr__(self) -> str:
        return f"Python {type(self.dtype.type().item()).__name__}" if self.weak else f"{self.dtype}{list(self.shape)}"


class Traced(NamedTuple):
    program: Program
    arrays: list[np.ndarray]  # its constants and tables
    errors: list[Exception]  # for each status from FIRST_ERROR on
    carry: Tree  # these three have a Slot in place of each array or number
    arguments: Tree
    outputs: list[Tree]  # for each phase


def plain(argument: str, tree: Tree) -> Tree:
    """Turn array-likes, such as DataFrames, into arrays."""

    def converted(leaf: Any) -> Any:
        if isinstance(leaf, np.matrix) or (isinstance(leaf, np.ndarray) and np.any(getattr(leaf, "mask", False))):
            kind = type(leaf).__name__
            raise TraceError(f"{argument}: a {kind} has arithmetic of its own. Convert it to a plain array first.")
        return as_numbers(argument, leaf) if hasattr(leaf, "__array__") and not isinstance(leaf, np.generic) else leaf

    return tree_map(converted, tree)


def _is_data(leaf: Any) -> bool:
    if type(leaf) is int:
        return leaf in INT64_RANGE  # a larger one, such as a key, is built into the trace
    return type(leaf) in (bool, float) or isinstance(leaf, (np.ndarray, np.number, np.bool, Tracer))


def _built_in(leaf: Any) -> tuple[type, Any]:
    """A leaf that is not data stands for itself in a signature, so a change to it has to show there."""
    by_identity = type(leaf).__hash__ is object.__hash__ and not (callable(leaf) or isinstance(leaf, ModuleType))
    if not by_identity:
        with suppress(TypeError):
            hash(leaf)
            return type(leaf), leaf
    raise TraceError(
        f"A {type(leaf).__name__} can change unseen, so compiled code cannot take it as an argument, an item or a "
        "state. Pass its arrays and numbers in a tuple, a named tuple or a dict, or close over it."
    )


def _key_orders(tree: Tree) -> tuple[Any, ...]:
    """The keys of each dict in their own order, which a loop over it follows."""
    if isinstance(tree, dict):
        return tuple(tree), *map(_key_orders, tree.values())
    return tuple(map(_key_orders, tree)) if isinstance(tree, (tuple, list)) else ()


def signature(tree: Tree) -> tuple[Any, ...]:
    """What a trace depends on: the structure, the types of the leaves that are data, and the values of the others."""
    leaves, structure = flatten(tree)
    return structure, _key_orders(tree), tuple(
        [
            (leaf.shape, leaf.dtype) if type(leaf) is np.ndarray
            else type(leaf) if type(leaf) is not bool and _is_data(leaf)
            else _built_in(leaf)
            for leaf in leaves
        ]
    )  # fmt: skip


def _slots(tree: Tree, keep_flags: bool = False) -> Tree:
    return tree_map(lambda a: Slot(a) if _is_data(a) and not (keep_flags and type(a) is bool) else a, tree)


def trace(steps: Sequence[Step], carry: Tree, arguments: Tree) -> Traced:
    """Record each step as one phase. Python's booleans among the arguments stay as they are, so `if` works on them."""
    graph = Graph()
    anchor = Tracer(graph, graph.leaf("literal", 0, np.dtype(np.int32)), ())
    carry_slots, argument_slots = _slots(carry), _slots(arguments, keep_flags=True)

    def tracers(op: str, slots: Tree) -> list[Any]:
        return [
            Tracer(graph, graph.leaf(op, place, s.dtype, s.shape), s.shape, s.weak) if isinstance(s, Slot) else s
            for place, s in enumerate(tree_leaves(slots))
        ]

    def store(kind: str, place: int, value: Any) -> int:
        value = anchor.adopt(value)
        ref = value.ref if value.size else graph.leaf("literal", 0, value.dtype)
        shape = value.shape if value.size else ()
        return graph.apply("store", (kind, place), value.dtype, shape, len(shape), [ref]).node

    def call(step: Step, like: Tree) -> tuple[Tree, Tree, Any]:
        return step(unflatten(like, old), unflatten(argument_slots, fed), *counters)

    def nodes(result: Tree) -> tuple[Any, ...]:
        leaves = [(np.shape(a), anchor.adopt(a).ref) if _is_data(a) else a for a in tree_leaves(result)]
        return leaves, _key_orders(result)

    old, fed = tracers("carry", carry_slots), tracers("argument", argument_slots)
    counters = [Tracer(graph, graph.leaf("counter", which, np.dtype(np.int64)), ()) for which in range(2)]
    stores, outputs, returned_slots = [], [], carry_slots
    errors: list[Exception] = []
    try:
        for step in steps:
            new_carry, output, done = result = call(step, carry_slots)
            _check_carry(carry_slots, _slots(new_carry))
            _check_output(output)
            if _key_orders(new_carry) != _key_orders(carry_slots):  # the next step gets these, and must do the same
                returned_slots = _slots(new_carry)
                if nodes(call(step, returned_slots)) != nodes(result):
                    raise CarryChanged(
                        "The step depends on the order of a dict in the state, and changes that order. "
                        "Return the keys in the order that they came in."
                    )
            outputs.append(_slots(output))
            changed = [
                store("carry", place, after)
                for place, (before, after) in enumerate(zip(old, tree_leaves(new_carry), strict=True))
                if isinstance(before, Tracer) and anchor.adopt(after).ref != whole(before.ref.node, before.shape)
            ]
            emitted = [store("output", place, a) for place, a in enumerate(tree_leaves(output)) if _is_data(a)]
            stores.append([*changed, *emitted, store("status", 0, _status(anchor, done, errors))])
    finally:
        graph.open = False
    inputs = [leaf.ref.node for leaf in (*old, *fed) if isinstance(leaf, Tracer)]
    return Traced(*graph.program(stores, inputs), errors, returned_slots, argument_slots, outputs)


def _status(anchor: Tracer, done: Any, errors: list[Exception]) -> Tracer:
    """The first check that failed, or else whether the step asks to stop."""
    graph, int32 = anchor.graph, anchor.dtype
    checks = dict(reversed(graph.checks))  # for a repeated condition, the first error
    status = anchor.adopt(GOING, int32)
    if done is not False:
        status = anchor.map("where", int32, anchor.adopt(done, np.dtype(bool)), anchor.adopt(DONE, int32), status)
    for ref in reversed(dict(graph.checks)):
        if not (graph.is_constant(ref) and graph.value(ref.node).all()):
            code = anchor.adopt(FIRST_ERROR + len(errors), int32)
            status = anchor.map("where", int32, Tracer(graph, ref, ()), status, code)
            errors.append(checks[ref])
    graph.checks.clear()
    return status


def _kind(leaf: Any) -> str:
    return "an int beyond 64 bits" if type(leaf) is int else f"a {type(leaf).__name__}"


def _check_carry(given: Tree, returned: Tree) -> None:
    (before, structure), (after, new_structure) = flatten(given), flatten(returned)
    advice = "A compiled step must return a state of the structure, shapes and dtypes that it was given."
    if structure != new_structure:
        raise CarryChanged(f"The step changed the structure of the state. {advice}")
    for path, a, b in zip(tree_paths(given), before, after, strict=True):
        if isinstance(a, Slot) or isinstance(b, Slot):
            if a != b:
                raise CarryChanged(f"The step changed {path_name('state', path)} from {a!r} to {b!r}. {advice}")
        elif a is not b and not (isinstance(a, str) and a == b):
            raise TraceError(
                f"The step changed {path_name('state', path)}, {_kind(a)}. "
                "Keep what changes as arrays and numbers, in tuples, lists or dicts."
            )


def _check_output(output: Tree) -> None:
    for leaf in tree_leaves(output):
        if not _is_data(leaf) and not isinstance(leaf, str):
            raise TraceError(
                f"A compiled function cannot return {_kind(leaf)}. "
                "Return arrays and numbers, in tuples, lists or dicts."
            )

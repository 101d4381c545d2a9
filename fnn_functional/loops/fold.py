"""Folds over any iterable. Given a function from `jit`, the whole loop runs in machine code."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial, reduce
from typing import Any

from fnn_functional.compiler.jit import Jitted, available
from fnn_functional.core.errors import whole_number
from fnn_functional.core.standin import has_stand_in
from fnn_functional.core.threads import importing
from fnn_functional.core.trees import Tree, frozen_copy, read_only, tree_map
from fnn_functional.loops.runners import stacked

Stepping = Callable[[Tree, Any], Tree]


def fold(f: Stepping, state: Tree, data: Iterable[Any]) -> Tree:
    """Apply `state = f(state, item)` for each item, and return the last state.

    With `jit(f)`, machine code makes the items of `batches`, a range or an array by itself. Any other iterable is read
    one item at a time, in constant memory. The state must then keep its structure, shapes and dtypes.

    >>> fold(lambda total, item: total + item, 0, range(5))
    10
    """
    if (plain := _to_compile(f, state, data)) is None:
        return reduce(f, data, state)
    return next(_compiled(lambda state, item: (plain(state, item), None), state, data), (state,))[0]


def scan(f: Callable[[Tree, Any], tuple[Tree, Tree]], state: Tree, data: Iterable[Any]) -> tuple[Tree, Tree]:
    """Like `fold`, where `f` returns (state, output). The outputs are stacked along a new first axis.

    With no items, the outputs are None.

    >>> scan(lambda total, item: (total + item, total), 0, range(5))
    (10, array([0, 0, 1, 3, 6]))
    """
    if (plain := _to_compile(f, state, data)) is not None:

        def boxed(state: Tree, item: Any) -> tuple[Tree, Tree]:  # so that None is an output like any other
            state, output = _pair(plain(state, item))
            return state, (output,)

        state, (stacks,) = next(_compiled(boxed, state, data), (state, (None,)))
        return state, tree_map(read_only, stacks)
    outputs = []
    for item in data:
        state, output = _pair(f(state, item))
        outputs.append(output)
    return state, stacked(outputs)


def states(f: Stepping, state: Tree, data: Iterable[Any], every: int = 1) -> Iterator[Tree]:
    """A lazy `fold`: yield the state after each `every` items, and after the last.

    >>> list(states(lambda total, item: total + item, 0, range(5), every=2))
    [1, 6, 10]
    """
    every = whole_number("every", every, least=1)
    if (plain := _to_compile(f, state, data)) is None:
        return _plain_states(f, state, data, every)
    return (state for state, _ in _compiled(lambda state, item: (plain(state, item), None), state, data, every))


def _plain_states(f: Stepping, state: Tree, data: Iterable[Any], every: int) -> Iterator[Tree]:
    count = 0
    for count, item in enumerate(data, 1):
        state = f(state, item)
        if count % every == 0:
            yield state
    if count % every:
        yield state


def _pair(result: Any) -> tuple[Tree, Tree]:
    if type(result) not in (tuple, list) or len(result) != 2:
        raise TypeError(f"f: for scan it must return a pair (state, output); got {type(result).__name__}.")
    return result


def _to_compile(f: Any, state: Tree, data: Any) -> Callable[..., Any] | None:
    """The plain function behind `jit`, or None if this fold is not to be compiled by itself."""
    if not callable(f):
        raise TypeError(f"f: expected a function of (state, item); got {type(f).__name__}.")
    if not isinstance(data, Iterable):
        raise TypeError(f"data: expected something to iterate, such as ff.batches(x, y); got {type(data).__name__}.")
    if isinstance(f, partial):
        plain = _to_compile(f.func, state, data)
        return plain and partial(plain, *f.args, **f.keywords)
    if not isinstance(f, Jitted) or not available():
        return None
    # Inside another trace or a jvp, the loop is unrolled into that.
    return None if has_stand_in((state, data[:1] if isinstance(data, (list, tuple)) else data)) else f.function


def _compiled(f: Any, state: Tree, data: Iterable[Any], every: int | None = None) -> Iterator[tuple[Tree, Tree]]:
    with importing:
        from fnn_functional.loops.compiled import compiled_stretches

    # A first step may run in NumPy, where it could return a view of the data.
    return compiled_stretches(lambda state, item: frozen_copy(f(state, item)), state, data, every)

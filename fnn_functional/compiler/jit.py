"""`jit`: the mark on a function that says it may be compiled."""

import importlib.util
import inspect
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import cache, update_wrapper
from types import MethodType
from typing import Any

from fnn_functional.core.standin import StandIn
from fnn_functional.core.trees import flatten, unflatten

KEPT_TRACES = 32


@cache
def available() -> bool:
    """Whether the extra `fast` is installed."""
    return importlib.util.find_spec("llvmlite") is not None


class Jitted:
    """What `jit` returns. `function` is the plain one."""

    def __init__(self, function: Callable[..., Any]) -> None:
        update_wrapper(self, function, updated=())
        self.function = function
        self._idle: dict[Hashable, list[Any]] = {}  # machines by signature; a call takes one, so threads never share

    def __call__(self, *args: Any, **options: Any) -> Any:
        leaves, structure = flatten((args, options))
        if not available() or any(isinstance(leaf, StandIn) for leaf in leaves):  # inside another trace, or a jvp
            return self.function(*args, **options)
        from fnn_functional.compiler.machine import Machine
        from fnn_functional.compiler.trace import plain_leaves, signature, trace

        try:
            leaves = plain_leaves(leaves, "argument")
        except (TypeError, ValueError):  # raise it again, with the argument's name
            for name, value in inspect.signature(self.function).bind(*args, **options).arguments.items():
                plain_leaves(flatten(value)[0], name)
            raise
        key = structure, signature(leaves)
        machine = None
        with suppress(LookupError):
            machine = self._idle[key].pop()
        if machine is None:
            machine = Machine(trace([self._step], None, unflatten((args, options), leaves)))
            if len(self._idle) >= KEPT_TRACES:
                self._idle = {}
        result = machine.call(leaves)
        self._idle.setdefault(key, []).append(machine)
        return result

    def _step(self, carry: None, arguments: Any, lap: Any, turn: Any) -> tuple[None, Any, bool]:
        return None, self.function(*arguments[0], **arguments[1]), False

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> tuple[Any, ...]:
        return jit, (self.function,)


def jit(function: Callable[..., Any]) -> Jitted:
    """Mark a pure NumPy function for compiling. Without the extra `fast`, it runs as it is.

    `fold`, `scan` and `states` trace it afresh at each call, and run their whole loop in machine code.

    Called directly, it keeps one trace for each set of shapes and dtypes, so it does not see later changes to what it
    closes over. Arguments that are not arrays or numbers, such as a model, a name or a flag, are built into the trace.
    The arrays that it returns are read-only. Code that cannot be compiled raises `TraceError`.

    >>> import numpy as np
    >>> jit(lambda x: np.maximum(x, 0).sum(axis=0))(np.array([[1.0, -2.0], [3.0, 4.0]]))
    array([4., 4.])
    """
    if not callable(function):
        raise TypeError(f"function: expected something to call; got {type(function).__name__}.")
    return function if isinstance(function, Jitted) else Jitted(function)

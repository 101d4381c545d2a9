"""`jit`: the mark on a function that says it may be compiled."""

import importlib.util
import inspect
from collections.abc import Callable, Hashable, Iterable
from functools import cache, update_wrapper
from types import MethodType
from typing import Any

from fnn_functional.core.standin import has_stand_in
from fnn_functional.core.threads import importing
from fnn_functional.core.trees import Tree

KEPT_TRACES, KEPT_BYTES = 32, 1 << 30


@cache
def available() -> bool:
    """Whether the extra `fast` is installed."""
    return importlib.util.find_spec("llvmlite") is not None


def too_many(machines: Iterable[Any]) -> bool:
    """Whether these machines should go before another is made. Each has room for its arguments and results."""
    sizes = [machine.memory.nbytes for machine in machines]
    return len(sizes) >= KEPT_TRACES or sum(sizes) > KEPT_BYTES


def _taken(machines: list[Any]) -> Any:
    try:
        return machines.pop()
    except IndexError:
        return None


class Jitted:
    """What `jit` returns. `function` is the plain one."""

    def __init__(self, function: Callable[..., Any]) -> None:
        update_wrapper(self, function, updated=())
        self.function = function
        self._idle: dict[Hashable, list[Any]] = {}  # machines by signature; a call takes one, so threads never share
        self._latest: list[Any] = []  # the idle machines for the last call's signature

    def __call__(self, *args: Any, **options: Any) -> Any:
        arguments, idle = (*args, options or None), self._latest
        machine = _taken(idle)
        if machine is None or not machine.refeed(arguments):
            if machine is not None:
                idle.append(machine)
            if not available() or has_stand_in(arguments):  # inside another trace, or a jvp
                return self.function(*args, **options)
            machine, idle = self._fed_machine(self._plain(arguments))
        result = machine.call()
        idle.append(machine)
        return result

    def _plain(self, arguments: Tree) -> Tree:
        with importing:
            from fnn_functional.compiler.trace import plain

        try:
            return plain("argument", arguments)
        except (TypeError, ValueError):  # raise it again, with the argument's name
            for named in (
                inspect.signature(self.function).bind(*arguments[:-1], **arguments[-1] or {}).arguments.items()
            ):
                plain(*named)
            raise

    def _fed_machine(self, arguments: Tree) -> tuple[Any, list[Any]]:
        """A machine that holds these arguments, and the list that it goes back to."""
        with importing:
            from fnn_functional.compiler.machine import Machine
            from fnn_functional.compiler.trace import signature, trace

        key = signature(arguments)
        if key not in self._idle:
            kept = {known: idle for known, idle in self._idle.copy().items() if idle}
            self._idle = {} if too_many(machine for idle in kept.values() for machine in idle[:1]) else kept
        idle = self._latest = self._idle.setdefault(key, [])
        machine = _taken(idle) or Machine(trace([self._step], None, arguments))
        machine.feed(arguments)
        return machine, idle

    def _step(self, carry: None, arguments: Tree, lap: Any, turn: Any) -> tuple[None, Any, bool]:
        return None, self.function(*arguments[:-1], **arguments[-1] or {}), False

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

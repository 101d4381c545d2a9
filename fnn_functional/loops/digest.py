"""Digests that are equal from one process to the next: of data, and of functions with all that they read.

Trying a schedule at some steps cannot show that it is the same at all of them. Its code and constants can.
"""

import numbers
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import fields, is_dataclass
from functools import partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from fnn_functional.core.arrays import slabs


def _hashed(chunks: Iterable[Any]) -> str:
    from hashlib import sha256

    total = sha256()
    for chunk in chunks:
        total.update(chunk)
    return total.hexdigest()


def array_digest(array: np.ndarray, dtype: Any) -> str:
    """Of the numbers as `dtype`, however they are laid out. A memory-mapped array is read a slab at a time."""
    table, dtype = np.atleast_1d(array), np.dtype(dtype).newbyteorder("<")
    numbers = _hashed(np.ascontiguousarray(table[rows], dtype) for rows in slabs(table))
    return _hashed([f"{dtype.str}{array.shape}{numbers}".encode()])


def digest(value: Any) -> str:
    """Of a tree or a piece. Addresses, file names and line numbers play no part."""
    known: dict[int, tuple[Any, str]] = {}  # holding each value keeps its id from being used again

    def visit(value: Any) -> str:
        if isinstance(value, (np.ndarray, np.generic)) and value.dtype.kind in "biufc":
            return array_digest(np.asarray(value), value.dtype)
        if value is None or isinstance(value, (numbers.Number, str, bytes, range, slice, np.dtype)):
            return repr(value)
        if id(value) not in known:
            known[id(value)] = value, "itself"
            parts = sorted(map(visit, value)) if isinstance(value, Set) else list(map(visit, _parts(value)))
            known[id(value)] = value, _hashed([ascii(parts).encode()])
        return known[id(value)][1]

    return visit(value)


def _parts(value: Any) -> Iterable[Any]:
    """What a value's behaviour depends on, as far as Python lets us see."""
    own = _is_own(type(value))
    if isinstance(value, (Mapping, Sequence)):
        items = value.items() if isinstance(value, Mapping) else value
        return [(type(value), object.__getstate__(value)) if own else None, *items]
    if isinstance(value, CodeType):
        return value.co_code, value.co_consts, value.co_names
    if isinstance(value, FunctionType):
        return _function_parts(value)
    if isinstance(value, MethodType):
        return value.__func__, value.__self__
    if isinstance(value, partial):
        return value.func, value.args, value.keywords
    if isinstance(value, property):
        return [value.fget]
    if isinstance(value, ModuleType):
        return [value.__name__]
    if isinstance(value, type):
        bodies = [vars(kind) for kind in value.__mro__ if _is_own(kind)]
        return value.__name__, [item for body in bodies for item in body.items() if _is_behaviour(item[0])]
    if is_dataclass(value):
        return type(value), [getattr(value, field.name, None) for field in fields(value)]
    if own or type(value).__name__.endswith("Namespace"):
        return type(value), object.__getstate__(value)
    if hasattr(value, "__wrapped__"):  # past any cache
        return [value.__wrapped__]
    if hasattr(value, "__array__"):
        array = np.asarray(value)
        return [array if array.dtype.kind in "biufc" else array.tolist()]
    if callable(value):
        return (
            type(value),
            getattr(value, "__name__", None),
            getattr(value, "__self__", None),
            object.__getstate__(value),
        )
    if hasattr(type(value), "items"):  # a library's kind of settings
        return value.items()
    return [type(value)]  # a logger, a file or a lock


def _is_behaviour(attribute: str) -> bool:
    return attribute in ("__call__", "__getitem__") or not attribute.startswith("__")


def _function_parts(function: FunctionType) -> Iterator[Any]:
    module = function.__globals__.get("__name__", "")
    yield function.__qualname__ if module.startswith("fnn_functional.") else function.__code__
    yield function.__defaults__, function.__kwdefaults__
    held = []
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # a variable that has no value yet
            held.append(cell.cell_contents)
    names = sorted(_names(function.__code__))
    read = [function.__globals__[name] for name in names if name in function.__globals__]
    if _is_library(module):  # which may be the user's own project, installed
        held += [value for value in read if isinstance(value, numbers.Number)]
    else:
        held += read
        for value in held:  # this grows, so that `package.config.RATE` is followed to its end
            if isinstance(value, ModuleType) and not _is_library(value.__name__):
                reached = [vars(value)[name] for name in names if name in vars(value)]
                held += [new for new in reached if not (isinstance(new, ModuleType) and any(new is a for a in held))]
    yield held


def _names(code: CodeType) -> set[str]:
    return set(code.co_names).union(*[_names(inner) for inner in code.co_consts if isinstance(inner, CodeType)])


def _is_own(kind: type) -> bool:
    # A class that `exec` makes claims to be from builtins.
    return not _is_library(kind.__module__) or vars(kind).get("__module__") == "builtins"


def _is_library(module: str) -> bool:
    """A library's globals hold caches and registries that change, so they are not followed."""
    package, file = module.partition(".")[0], getattr(sys.modules.get(module), "__file__", None) or ""
    installed = "site-packages" in file or "dist-packages" in file
    return module != "__main__" and (installed or package == "fnn_functional" or package in sys.stdlib_module_names)

"""Trees, states and runs as JSON, with their arrays set aside in a list."""

import math
import sys
from collections import namedtuple
from collections.abc import Mapping
from dataclasses import fields
from functools import lru_cache
from typing import Any, get_args

import numpy as np

from fnn_functional.core.trees import Path, Tree, path_name
from fnn_functional.loops.archive import NUMBER_KINDS
from fnn_functional.loops.run import Engine, Run, Stopped
from fnn_functional.loops.state import State

MAX_DEPTH = 64


def encode(tree: Tree, arrays: list[np.ndarray], path: Path = ()) -> Any:
    """Describe `tree`, and add its arrays to `arrays`."""
    if len(path) > MAX_DEPTH:
        raise ValueError(f"value: is nested more than {MAX_DEPTH} deep, or holds itself.")

    def child(key: Any, value: Tree) -> Any:
        return encode(value, arrays, (*path, key))

    if tree is None or isinstance(tree, (bool, int, str)):
        return tree
    if isinstance(tree, float) and not isinstance(tree, np.generic):
        return tree if math.isfinite(tree) else {"float": str(tree)}
    if isinstance(tree, Run):
        _checked_run(tree)
        return {"run": {field.name: child(field.name, getattr(tree, field.name)) for field in fields(Run)}}
    if isinstance(tree, State):
        return {"state": {name: child(name, value) for name, value in _checked_state(tree)._asdict().items()}}
    if isinstance(tree, Mapping):
        return {"dict": [[child(key, key), child(key, value)] for key, value in tree.items()]}
    if isinstance(tree, (tuple, list)):
        children, kind = [child(*pair) for pair in enumerate(tree)], type(tree)
        if hasattr(kind, "_fields"):
            return {"named": [kind.__module__, kind.__qualname__, list(kind._fields), children]}
        return {"tuple" if isinstance(tree, tuple) else "list": children}
    if hasattr(tree, "__array__") and not hasattr(tree, "mask") and np.asarray(tree).dtype.kind in NUMBER_KINDS:
        arrays.append(np.asarray(tree))
        return {"scalar" if isinstance(tree, np.generic) else "array": len(arrays) - 1}
    what = type(tree).__name__ + (f" of {tree.dtype}" if isinstance(tree, np.ndarray) else "")
    raise TypeError(
        f"{path_name('value', path)}: only numbers, text and plain arrays of numbers can be saved; got {what}."
    )


def decode(node: Any, arrays: list[np.ndarray], depth: int = 0) -> Tree:
    """The inverse of `encode`, for a description that may be anyone's."""
    if depth > MAX_DEPTH:
        raise ValueError(f"It is nested too deeply: more than {MAX_DEPTH} levels.")

    def child(node: Any) -> Tree:
        return decode(node, arrays, depth + 1)

    match node:
        case None | bool() | int() | float() | str():
            return node
        case {"float": "inf" | "-inf" | "nan" as text}:
            return float(text)
        case {"array": int(number)} if 0 <= number < len(arrays):
            return arrays[number]
        case {"scalar": int(number)} if 0 <= number < len(arrays) and not arrays[number].ndim:
            return arrays[number][()]
        case {"tuple": list(children)}:
            return tuple(map(child, children))
        case {"list": list(children)}:
            return list(map(child, children))
        case {"dict": list(pairs)}:
            return {child(key): child(value) for key, value in pairs}
        case {"named": [str(module), str(name), list(names), list(children)]} if len(names) == len(children):
            return tuple.__new__(_named_tuple(module, name, tuple(names)), map(child, children))
        case {"state": dict(parts)}:
            return _checked_state(State(**{name: child(part) for name, part in parts.items()}))
        case {"run": dict(parts)}:
            return _checked_run(Run(**{name: child(part) for name, part in parts.items()}))
    raise ValueError(f"It is corrupt: its header holds {node!r:.60}.")


def _named_tuple(module: str, name: str, names: tuple[str, ...]) -> Any:
    """The class itself if the program has defined it, or else one like it. Nothing is imported or called."""
    found: Any = sys.modules.get(module)
    for part in name.split("."):
        found = getattr(found, "__dict__", {}).get(part)
    if isinstance(found, type) and issubclass(found, tuple) and getattr(found, "_fields", None) == names:
        return found
    return _look_alike(name.rpartition(".")[2], names)


@lru_cache(maxsize=256)  # so that trees of one structure get one class
def _look_alike(name: str, names: tuple[str, ...]) -> Any:
    return namedtuple(name, names, rename=True)


def _is_count(value: Any) -> bool:
    whole = type(value) is int or (isinstance(value, (np.ndarray, np.generic)) and value.dtype.kind in "iu")
    return whole and np.ndim(value) == 0 and 0 <= value < 2**63


def _checked_state(state: State) -> State:
    if not (_is_count(state.step) and _is_count(state.seed)):
        raise ValueError("A state's step and seed must be whole numbers from 0 to 2**63 - 1.")
    return state


def _checked_run(run: Run) -> Run:
    sound = (
        isinstance(run.state, State)
        and isinstance(run.history, Mapping)
        and "cost" in run.history
        and all(
            isinstance(name, str) and isinstance(figures, np.ndarray) and figures.shape == (run.epochs,)
            for name, figures in run.history.items()
        )
        and run.stopped in get_args(Stopped)
        and run.engine in get_args(Engine)
        and (run.best_epoch is None or (_is_count(run.best_epoch) and run.best_epoch < run.epochs))
        and isinstance(run.moved, float)
    )
    if not sound:
        raise ValueError("The parts of a run do not fit together: check its history, stopped and best_epoch.")
    return run

"""The package's own errors, and checks on plain arguments."""

import importlib
import math
import numbers
from collections.abc import Mapping
from types import ModuleType
from typing import Any, TypeVar

import numpy as np

from fnn_functional.core.threads import importing

T = TypeVar("T")


class TraceError(TypeError):
    """Code that cannot be compiled or differentiated. The message says what to write in its place."""


class TraceTooLong(TraceError):
    """A trace has more operations than the compiler takes."""


def look_up(argument: str, name: str, known: Mapping[str, T]) -> T:
    """Return `known[name]`, or raise an error that lists the known names."""
    if not isinstance(name, str):
        raise TypeError(f"{argument}: expected one of the names {', '.join(known)}; got {type(name).__name__}.")
    if name not in known:
        raise ValueError(f"{argument}: unknown name {name!r}. The known ones are {', '.join(known)}.")
    return known[name]


def whole_number(argument: str, value: Any, least: int = 0) -> int:
    """Return `value` as an int, if it is a whole number of at least `least`."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{argument}: expected a whole number; got {value!r}.")
    if int(value) < least:
        raise ValueError(f"{argument}: must be at least {least}; got {value}.")
    return int(value)


def boolean(argument: str, value: Any) -> bool:
    """Return `value` as a bool. Text is refused, since "False" would count as true."""
    if not isinstance(value, (numbers.Integral, np.bool)) or value not in (0, 1):
        raise TypeError(f"{argument}: expected True or False; got {value!r}.")
    return bool(value)


def real_number(argument: str, value: Any, least: float = 0.0, below: float = math.inf) -> float:
    """Return a finite `value` in [least, below) as a Python float, which never widens an array's dtype."""
    if getattr(value, "shape", None) == ():
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{argument}: expected a number; got {value!r}.")
    if not (least <= float(value) < below and math.isfinite(value)):
        raise ValueError(f"{argument}: must be finite and in [{least:g}, {below:g}); got {value}.")
    return float(value)


def positive_number(argument: str, value: Any) -> float:
    """Return a finite `value` above 0 as a Python float."""
    if (number := real_number(argument, value, -math.inf)) <= 0:
        raise ValueError(f"{argument}: must be above 0; got {value}.")
    return number


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or raise an error with the command that installs it."""
    try:
        with importing:
            return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"This needs {module}, from the extra '{extra}'. In a clone of fnn_functional, run: "
            f'pip install ".[{extra}]"',
            name=error.name,
        ) from error

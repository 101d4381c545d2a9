"""Placeholder until the compiler lands."""

from collections.abc import Callable
from typing import Any


def available() -> bool:
    return False


def jit(f: Callable[..., Any]) -> Callable[..., Any]:
    return f

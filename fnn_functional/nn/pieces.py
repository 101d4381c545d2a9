"""What activations and losses share."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from fnn_functional.core.trees import Array


@dataclass(frozen=True)
class Bound:
    """A function with its last argument fixed. Unlike a closure it compares by value and can be pickled."""

    function: Callable[..., Array]
    constant: float

    def __call__(self, *arrays: Array) -> Array:
        return self.function(*arrays, self.constant)


def check_functions(kind: str, value: Any, derivative: Any) -> None:
    if not callable(value) or not (derivative is None or callable(derivative)):
        raise TypeError(f"{kind}: value and derivative must be functions; got {value!r} and {derivative!r}.")


def label(piece: Any) -> str:
    """A piece's name as people write it, such as `leaky_relu(0.2)`."""
    name = piece.name or getattr(piece.value, "__name__", type(piece.value).__name__)
    return name if piece.constant is None else f"{name}({piece.constant:g})"

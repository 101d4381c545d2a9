"""Exact directional derivatives by dual numbers: arrays that carry a tangent through each NumPy operation."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, wraps
from typing import Any

import numpy as np

from fnn_functional.core.arrays import as_numbers
from fnn_functional.core.errors import TraceError
from fnn_functional.core.standin import StandIn, cast
from fnn_functional.core.subset import advice, bind
from fnn_functional.core.tangents import RULES, tangent_of
from fnn_functional.core.trees import Array, Tree, tree_map

Elementwise = Callable[[Array], Array]

# Each call of `jvp` takes a higher level than those around it, which keeps their perturbations apart.
_levels = itertools.count(1)


@dataclass
class _Call:
    """One call of `jvp`. Its dual numbers mean nothing once it has returned."""

    level: int
    running: bool = True


class Dual(StandIn):
    """A float array and its tangent, of one shape and dtype. Either may be a stand-in of a lower level."""

    __slots__ = ("primal", "tangent", "call", "level", "shape", "dtype")

    def __init__(self, primal: Array, tangent: Array, call: _Call) -> None:
        self.primal, self.shape, self.dtype, self.call, self.level = (
            primal,
            primal.shape,
            primal.dtype,
            call,
            call.level,
        )
        tangent = tangent if tangent.dtype == primal.dtype else cast(tangent, primal.dtype)
        self.tangent = tangent if tangent.shape == primal.shape else np.broadcast_to(tangent, primal.shape)

    def apply(self, primitive: str, operands: tuple[Any, ...], setting: Any) -> Any:
        primals, tangents = zip(*[_split(operand, self.call) for operand in operands], strict=True)
        if primitive == "astype" and setting == self.dtype:
            return self
        out = bind(primitive, primals, setting)
        kind = out.dtype.kind if hasattr(out, "dtype") else None  # np.modf and its like give two results
        if kind in ("b", "i", "u"):
            return out
        if primitive == "map" and setting not in RULES:
            raise TraceError(f"jvp has no rule for the ufunc {setting.__name__}. {advice(setting.__name__)}")
        if kind != "f":
            raise TraceError("jvp takes real numbers only. Keep real and imaginary parts as two arrays.")
        tangent = tangent_of(primitive, setting, out, primals, tangents)
        return out if tangent is None else Dual(out, tangent, self.call)

    def lift(self, array: np.ndarray) -> Any:
        return self.primal.lift(array) if isinstance(self.primal, StandIn) else array

    def apply_smooth(self, value: Elementwise, slope: Elementwise) -> Any:
        primal, tangent = _split(self, self.call)
        out = primal.apply_smooth(value, slope) if isinstance(primal, StandIn) else value(primal)
        return Dual(out, tangent * slope(primal), self.call)


def _split(value: Any, call: _Call) -> tuple[Any, Any]:
    """A value and its tangent, or None if it is a constant to this call."""
    if type(value) is not Dual:
        return value, None
    if not value.call.running:
        raise TraceError("An array escaped from a call of jvp that has ended. Return it from the function instead.")
    return (value.primal, value.tangent) if value.call is call else (value, None)


def jvp(f: Callable[[Tree], Tree], primal: Tree, tangent: Tree) -> tuple[Tree, Tree]:
    """Return `f(primal)` and its exact derivative in the direction `tangent`, a tree shaped like `primal`.

    `f` maps a tree to a tree, in the subset of NumPy that compiles. Calls nest, and work under `jit`.
    A float32 leaf stays float32, and any other becomes float64.

    >>> jvp(lambda x: x**3, np.array([2.0]), np.array([1.0]))
    (array([8.]), array([12.]))
    """
    if not callable(f):
        raise TypeError(f"f: expected a function; got {type(f).__name__}.")
    call = _Call(next(_levels))

    def floating(leaf: Any) -> Array:
        leaf = as_numbers("primal", leaf)
        return _clean(leaf, np.float32 if leaf.dtype == np.float32 else np.float64)

    def derivative(leaf: Array) -> Array:
        value, direction = _split(leaf, call)
        return _own(np.zeros_like(value) if direction is None else direction)

    primal = tree_map(floating, primal)
    duals = tree_map(partial(Dual, call=call), primal, as_direction("tangent", primal, tangent))
    try:
        result = tree_map(lambda leaf: as_numbers("f's result", leaf), f(duals))
        return tree_map(lambda leaf: _own(_split(leaf, call)[0]), result), tree_map(derivative, result)
    finally:
        call.running = False


def as_direction(argument: str, point: Tree, direction: Tree) -> Tree:
    """Return `direction` with the structure, shapes and dtypes of the arrays in `point`, or say what is wrong."""

    def fitted(value: Array, leaf: Any) -> Array:
        leaf = as_numbers(argument, leaf)
        if leaf.shape != value.shape:
            raise ValueError(f"{argument}: expected a leaf of shape {value.shape}; got {leaf.shape}.")
        return _clean(leaf, value.dtype)

    try:
        return tree_map(fitted, point, direction)
    except ValueError as error:
        raise ValueError(f"{argument}: {str(error).removeprefix(f'{argument}: ')}") from None


def _clean(leaf: Array, dtype: Any) -> Array:
    return leaf.astype(dtype) if isinstance(leaf, StandIn) else np.asarray(leaf, dtype, order="C")


def _own(leaf: Array) -> Array:
    """A result may be an argument, a view of one, or a broadcast, so the caller gets a copy. A 0-D one is a scalar."""
    if isinstance(leaf, StandIn):
        return leaf
    return np.array(leaf, order="C") if leaf.ndim else leaf[()]


def with_slope(slope: Elementwise) -> Callable[[Elementwise], Elementwise]:
    """Give `jvp` the slope of an elementwise function whose stable formula has kinks or overflows of its own."""

    def decorate(value: Elementwise) -> Elementwise:
        @wraps(value)
        def function(z: Array) -> Array:
            return z.apply_smooth(value, slope) if isinstance(z, StandIn) else value(z)

        return function

    return decorate

"""Exact directional derivatives by dual numbers: arrays that carry a tangent through each NumPy operation."""

import itertools
import math
from collections.abc import Callable
from functools import reduce, wraps
from typing import Any

import numpy as np

from fnn_functional.core.errors import TraceError
from fnn_functional.core.standin import StandIn, cast, require
from fnn_functional.core.subset import advice, bind
from fnn_functional.core.trees import Array, Tree, tree_map

Elementwise = Callable[[Array], Array]

# Each call of `jvp` takes a higher level than those around it, which keeps their perturbations apart.
_levels = itertools.count(1)


def _share(wins: Array, ties: Array) -> Array:
    """The slope of a maximum for one operand. A tie shares it equally."""
    return wins + 0.5 * ties


# For each ufunc, one rule an operand: (its tangent, the result, *operands) -> its part of the result's tangent.
_RULES: dict[np.ufunc, tuple[Callable[..., Array], ...]] = {
    np.add: (lambda t, *_: t, lambda t, *_: t),
    np.subtract: (lambda t, *_: t, lambda t, *_: -t),
    np.multiply: (lambda t, out, a, b: t * b, lambda t, out, a, b: t * a),
    np.divide: (lambda t, out, a, b: t / b, lambda t, out, a, b: -t * out / b),
    np.power: (lambda t, out, a, b: t * b * a ** (b - (b != 0)), lambda t, out, a, b: t * out * np.log(a + (a == 0))),
    np.remainder: (lambda t, *_: t, lambda t, out, a, b: -t * (a // b)),
    np.maximum: (lambda t, out, a, b: t * _share(a > b, a == b), lambda t, out, a, b: t * _share(b > a, a == b)),
    np.minimum: (lambda t, out, a, b: t * _share(a < b, a == b), lambda t, out, a, b: t * _share(b < a, a == b)),
    np.logaddexp: (lambda t, out, a, b: t * np.exp(a - out), lambda t, out, a, b: t * np.exp(b - out)),
    np.hypot: (lambda t, out, a, b: t * a / out, lambda t, out, a, b: t * b / out),
    np.arctan2: (lambda t, out, a, b: t * b / (a * a + b * b), lambda t, out, a, b: -t * a / (a * a + b * b)),
    np.negative: (lambda t, *_: -t,),
    np.positive: (lambda t, *_: t,),
    np.absolute: (lambda t, out, a: t * np.sign(a),),
    np.square: (lambda t, out, a: 2 * t * a,),
    np.reciprocal: (lambda t, out, a: -t * out * out,),
    np.sqrt: (lambda t, out, a: t / (2 * out),),
    np.exp: (lambda t, out, a: t * out,),
    np.expm1: (lambda t, out, a: t * np.exp(a),),
    np.log: (lambda t, out, a: t / a,),
    np.log1p: (lambda t, out, a: t / (1 + a),),
    np.log2: (lambda t, out, a: t / (a * math.log(2)),),
    np.log10: (lambda t, out, a: t / (a * math.log(10)),),
    np.sin: (lambda t, out, a: t * np.cos(a),),
    np.cos: (lambda t, out, a: -t * np.sin(a),),
    np.tan: (lambda t, out, a: t * (1 + out * out),),
    np.tanh: (lambda t, out, a: t * (1 - out * out),),
    np.sinh: (lambda t, out, a: t * np.cosh(a),),
    np.cosh: (lambda t, out, a: t * np.sinh(a),),
    np.arctan: (lambda t, out, a: t / (1 + a * a),),
}
_STEPS = (np.sign, np.floor, np.ceil, np.trunc, np.rint, np.floor_divide, np.heaviside)  # flat between their jumps


class Dual(StandIn):
    """A float array and its tangent, of one shape and dtype. Either may be a stand-in of a lower level."""

    __slots__ = ("primal", "tangent", "level", "shape", "dtype")

    def __init__(self, primal: Array, tangent: Array, level: int) -> None:
        self.primal, self.level, self.shape, self.dtype = primal, level, primal.shape, primal.dtype
        tangent = cast(tangent, primal.dtype)
        self.tangent = tangent if tangent.shape == primal.shape else np.broadcast_to(tangent, primal.shape)

    def apply(self, primitive: str, operands: tuple[Any, ...], setting: Any) -> Any:
        primals, tangents = zip(*(_split(operand, self.level) for operand in operands), strict=True)
        out = bind(primitive, primals, setting)
        if out.dtype.kind in "biu" or (primitive == "map" and setting in _STEPS):
            return out
        return Dual(out, _tangent(primitive, setting, out, primals, tangents), self.level)

    def lift(self, array: np.ndarray) -> Any:
        return self.primal.lift(array) if isinstance(self.primal, StandIn) else array

    def require(self, error: Exception) -> None:
        require(self.primal, error)

    def apply_smooth(self, value: Elementwise, slope: Elementwise) -> Any:
        primal = self.primal
        out = primal.apply_smooth(value, slope) if isinstance(primal, StandIn) else value(primal)
        return Dual(out, self.tangent * slope(primal), self.level)


def _split(value: Any, level: int) -> tuple[Any, Any]:
    return (value.primal, value.tangent) if isinstance(value, Dual) and value.level == level else (value, None)


def _tangent(primitive: str, setting: Any, out: Array, primals: Any, tangents: Any) -> Array:
    if primitive == "map":
        if setting not in _RULES:
            raise TraceError(f"jvp has no rule for np.{setting.__name__}. {advice(setting.__name__)}")
        rules = zip(_RULES[setting], tangents, strict=True)
        return reduce(np.add, [rule(t, out, *primals) for rule, t in rules if t is not None])
    if primitive == "matmul":
        (a, b), (da, db) = primals, tangents
        return da @ b if db is None else a @ db if da is None else da @ b + a @ db
    if primitive in ("max", "min"):
        chosen = cast(primals[0] == np.expand_dims(out, setting), out.dtype)
        return np.sum(tangents[0] * chosen, axis=setting) / np.sum(chosen, axis=setting)
    # The rest are linear, so they do to the tangents what they did to the values.
    if primitive == "take":
        return bind("take", (tangents[0], primals[1]))
    filled = [np.zeros(np.shape(p), out.dtype) if t is None else t for p, t in zip(primals, tangents, strict=True)]
    return bind(primitive, (primals[0], *filled[1:]) if primitive == "where" else filled, setting)


def jvp(f: Callable[[Tree], Tree], primal: Tree, tangent: Tree) -> tuple[Tree, Tree]:
    """Return `f(primal)` and its exact derivative in the direction `tangent`, a tree shaped like `primal`.

    `f` maps a tree to a tree, in the subset of NumPy that compiles. Calls nest, and work under `jit`.

    >>> jvp(lambda x: x**3, np.array([2.0]), np.array([1.0]))
    (array([8.]), array([12.]))
    """
    level = next(_levels)

    def pair(value: Any, direction: Any) -> Dual:
        value = cast(value, value.dtype if getattr(value, "dtype", None) == np.float32 else np.float64)
        if np.shape(direction) != value.shape:
            raise ValueError(f"tangent: expected shape {value.shape}, as in primal; got {np.shape(direction)}.")
        return Dual(value, direction, level)

    def tangent_of(leaf: Any) -> Array:
        value, direction = _split(leaf, level)
        return np.zeros_like(value) if direction is None else direction

    result = f(tree_map(pair, primal, tangent))
    return tree_map(lambda leaf: _split(leaf, level)[0], result), tree_map(tangent_of, result)


def with_slope(slope: Elementwise) -> Callable[[Elementwise], Elementwise]:
    """Give `jvp` the slope of an elementwise function whose stable formula has kinks or overflows of its own."""

    def decorate(value: Elementwise) -> Elementwise:
        @wraps(value)
        def function(z: Array) -> Array:
            return z.apply_smooth(value, slope) if isinstance(z, StandIn) else value(z)

        return function

    return decorate

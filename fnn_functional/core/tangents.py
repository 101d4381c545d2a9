"""What each primitive does to tangents. The rules use only NumPy's subset, so they can be differentiated in turn."""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from fnn_functional.core.standin import cast
from fnn_functional.core.subset import bind
from fnn_functional.core.trees import Array

Rule = Callable[..., Array]


def _over(t: Array, divisor: Array) -> Array:
    """t / divisor, except that an entry which does not move stays still where the slope is infinite."""
    return t / np.where((t == 0) & (divisor == 0), 1, divisor)


def _unless(loses: Array, ties: Array, t: Array) -> Array:
    """One operand's part of a maximum. Ties share it, and a loser's tangent is dropped even if it is infinite."""
    return np.where(loses, 0, np.where(ties, 0.5 * t, t))


def _base(t: Array, out: Array, a: Any, b: Any) -> Array:
    """The part of a ** b that comes from a."""
    if type(b) in (int, float) and b in (0, 1, 2):
        return t * (2 * a if b == 2 else b)
    b = b if type(b) in (int, float) else cast(b, out.dtype)
    if type(b) not in (int, float) or b < 1:
        a = np.where((a == 0) & (b < 1) & ((b == 0) | (t == 0)), 1, a)  # or else 0 × inf
    return t * b * a ** (b - 1)


def _exponent(t: Array, out: Array, a: Any, b: Any) -> Array:
    """The part of a ** b that comes from b. A negative base has one only if b stays still."""
    a = cast(a, out.dtype)
    return t * out * np.log(np.where((a == 0) | ((a < 0) & (t == 0)), 1, a))


def _symmetric(rule: Rule) -> tuple[Rule, Rule]:
    return rule, lambda t, out, a, b: rule(t, out, b, a)


def _times(factor: float) -> tuple[Rule]:
    return (lambda t, *_: t * factor,)


def _same(t: Array, *_: Any) -> Array:
    return t


def _negated(t: Array, *_: Any) -> Array:
    return -t


# For each ufunc, one rule an operand: (its tangent, the result, *operands) -> its part of the result's tangent.
# None marks an operand in which the function is flat between its jumps.
RULES: dict[np.ufunc, tuple[Rule | None, ...]] = {
    np.add: (_same, _same),
    np.subtract: (_same, _negated),
    np.multiply: _symmetric(lambda t, out, a, b: t * b),
    np.divide: (lambda t, out, a, b: t / b, lambda t, out, a, b: -t * out / b),
    np.power: (_base, _exponent),
    np.float_power: (_base, _exponent),
    np.remainder: (_same, lambda t, out, a, b: -t * (a // b)),
    np.fmod: (_same, lambda t, out, a, b: t * np.rint((out - a) / b)),
    np.maximum: _symmetric(lambda t, out, a, b: _unless(a < b, a == b, t)),
    np.minimum: _symmetric(lambda t, out, a, b: _unless(a > b, a == b, t)),
    np.fmax: _symmetric(lambda t, out, a, b: _unless(a != out, a == b, t)),
    np.fmin: _symmetric(lambda t, out, a, b: _unless(a != out, a == b, t)),
    np.logaddexp: _symmetric(lambda t, out, a, b: t * np.exp(-np.logaddexp(0, b - a))),  # a - out would lose digits
    np.logaddexp2: _symmetric(lambda t, out, a, b: t * np.exp2(-np.logaddexp2(0, b - a))),
    np.hypot: _symmetric(lambda t, out, a, b: t * _over(a, out)),
    np.arctan2: (
        lambda t, out, a, b: _over(t, np.hypot(a, b)) * _over(b, np.hypot(a, b)),
        lambda t, out, a, b: _over(-t, np.hypot(a, b)) * _over(a, np.hypot(a, b)),
    ),
    np.copysign: (lambda t, out, a, b: t * np.sign(a) * np.sign(out), None),
    np.heaviside: (None, lambda t, out, a, b: np.where(a == 0, t, 0)),
    np.floor_divide: (None, None),
    np.negative: (_negated,),
    np.square: (lambda t, out, a: 2 * t * a,),
    np.reciprocal: (lambda t, out, a: -t * out * out,),
    np.sqrt: (lambda t, out, a: _over(t, 2 * out),),
    np.cbrt: (lambda t, out, a: _over(t, 3 * out * out),),
    np.exp: (lambda t, out, a: t * out,),
    np.exp2: (lambda t, out, a: t * out * math.log(2),),
    np.expm1: (lambda t, out, a: t * np.exp(a),),
    np.log: (lambda t, out, a: t / a,),
    np.log1p: (lambda t, out, a: t / (1 + a),),
    np.log2: (lambda t, out, a: t / (a * math.log(2)),),
    np.log10: (lambda t, out, a: t / (a * math.log(10)),),
    np.sin: (lambda t, out, a: t * np.cos(a),),
    np.cos: (lambda t, out, a: -t * np.sin(a),),
    np.tan: (lambda t, out, a: t * (1 + out * out),),
    np.sinh: (lambda t, out, a: t * np.cosh(a),),
    np.cosh: (lambda t, out, a: t * np.sinh(a),),
    np.tanh: (lambda t, out, a: t * (1 - out * out),),
    np.arcsin: (lambda t, out, a: _over(t, np.sqrt((1 - a) * (1 + a))),),
    np.arccos: (lambda t, out, a: _over(-t, np.sqrt((1 - a) * (1 + a))),),
    np.arctan: (lambda t, out, a: t / (1 + a * a),),
    np.arcsinh: (lambda t, out, a: t / np.hypot(1, a),),
    np.arccosh: (lambda t, out, a: _over(t, np.sqrt(a - 1) * np.sqrt(a + 1)),),
    np.arctanh: (lambda t, out, a: t / ((1 - a) * (1 + a)),),
    **dict.fromkeys((np.positive, np.conjugate), (_same,)),
    **dict.fromkeys((np.absolute, np.fabs), (lambda t, out, a: t * np.sign(a),)),
    **dict.fromkeys((np.deg2rad, np.radians), _times(math.pi / 180)),
    **dict.fromkeys((np.rad2deg, np.degrees), _times(180 / math.pi)),
    **dict.fromkeys((np.sign, np.floor, np.ceil, np.trunc, np.rint), (None,)),
}


def tangent_of(primitive: str, setting: Any, out: Array, primals: Sequence[Any], tangents: Sequence[Any]) -> Array:
    """The tangent of a primitive's result `out`. For it and for the operands, None stands for 0."""
    if primitive == "map":
        rules = zip(RULES[setting], tangents, strict=True)
        with np.errstate(all="ignore"):  # np.where may yet discard an entry whose slope is not finite
            parts = [rule(t, out, *primals) for rule, t in rules if rule and t is not None]
        return reduce(np.add, parts) if parts else None
    if primitive == "matmul":
        (a, b), (da, db) = primals, tangents
        return da @ b if db is None else a @ db if da is None else da @ b + a @ db
    if primitive in ("max", "min"):
        chosen = (primals[0] == np.expand_dims(out, setting)) | (primals[0] != primals[0])
        return np.where(chosen, tangents[0], 0).sum(axis=setting) / cast(chosen, out.dtype).sum(axis=setting)
    # The rest are linear, so they do to the tangents what they did to the values.
    if primitive == "take":
        return bind("take", (tangents[0], primals[1]))
    if primitive == "where":
        return np.where(primals[0], *(0 if t is None else t for t in tangents[1:]))
    filled = [np.zeros(p.shape, out.dtype) if t is None else t for p, t in zip(primals, tangents, strict=True)]
    return bind(primitive, filled, setting)

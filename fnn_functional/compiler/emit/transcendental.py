"""exp, log, tanh, sin and cos on whole vectors: reduce the range, then sum a series. Each is right to a few ulps."""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from fnn_functional.compiler.emit.builder import BOOL, Builder, Reg

_LN2 = Fraction("0.693147180559945309417232121458176568075500134360255")
_PI = Fraction("3.141592653589793238462643383279502884197169399375105")


def _by_type(x: Reg, single: Any, double: Any) -> Any:
    return single if x.dtype.itemsize == 4 else double


def _bits(x: Reg) -> Reg:
    return x.convert("bitcast", f"i{x.dtype.itemsize}")


def _fma(a: Reg, b: Any, c: Any) -> Reg:
    return a.intrinsic("fmuladd", b, c)


def _polynomial(x: Reg, coefficients: Sequence[Any]) -> Reg:
    """Estrin's scheme, whose chains are shorter than Horner's. The constant term comes first."""
    terms = list(coefficients)
    while len(terms) > 1:
        terms = [_fma(x, high, low) for low, high in zip(terms[::2], terms[1::2], strict=False)] + terms[
            len(terms) & ~1 :
        ]
        x = x * x if len(terms) > 1 else x
    return terms[0]


def _clamp(x: Reg, low: float, high: float) -> Reg:
    """NaN passes through."""
    x = (x.like(low) > x).select(low, x)
    return (x.like(high) < x).select(high, x)


def _nearest(x: Reg, scale: float, shift: float = 0) -> tuple[Reg, Reg]:
    """Round x × scale + shift by adding a number so large that no fraction is left: (as a float, as an integer)."""
    large = 1.5 * 2.0 ** np.finfo(x.dtype).nmant
    moved = _fma(x, scale, shift) + large if shift else _fma(x, scale, large)
    return moved - large, _bits(moved) - _bits(x.like(large))


def _minus_multiple(x: Reg, count: Reg, constant: Fraction, parts: int) -> Reg:
    """x - count × constant. The constant is cut into parts so short that their products are exact (Cody and Waite)."""
    for left in reversed(range(parts)):
        unit = Fraction(2) ** (math.frexp(constant)[1] - _by_type(x, 12, 32))
        part = round(constant / unit) * unit if left else constant
        x, constant = _fma(count, -float(part), x), constant - part
    return x


def _power_of_two(exponent: Reg, like: Reg) -> Reg:
    info = np.finfo(like.dtype)
    return ((exponent + (info.maxexp - 1)) << info.nmant).convert("bitcast", like.dtype)


def _exp_parts(x: Reg) -> tuple[Reg, Reg]:
    """(q, n) with exp(x) = (1 + q) × 2ⁿ."""
    count, exponent = _nearest(x, 1 / math.log(2))
    r = _minus_multiple(x, count, _LN2, 2)
    series = _polynomial(r, [1 / math.factorial(k) for k in range(2, _by_type(x, 8, 14))])
    return _fma(r * r, series, r), exponent


def exp(x: Reg) -> Reg:
    q, exponent = _exp_parts(_clamp(x, *_by_type(x, (-104, 89), (-746, 710))))
    half = exponent >> 1  # in two halves, the scale reaches the subnormal numbers and infinity
    scale = _power_of_two(half, x)
    return _fma(q, scale, scale) * _power_of_two(exponent - half, x)


def expm1(x: Reg) -> Reg:
    q, exponent = _exp_parts(_clamp(x, -40, _by_type(x, 89, 710)))
    half_scale = _power_of_two(exponent - 1, x)
    return exponent.equals(0).select(q.intrinsic("copysign", x), 2 * _fma(q, half_scale, half_scale - 0.5))


def tanh(x: Reg) -> Reg:
    doubled = 2 * x.intrinsic("fabs")
    q, exponent = _exp_parts((x.like(40) < doubled).select(40, doubled))
    scale = _power_of_two(exponent, x)
    grown = _fma(q, scale, scale - 1)  # expm1, which keeps the digits near 0
    return (grown / (grown + 2)).intrinsic("copysign", x)


def log(x: Reg) -> Reg:
    info = np.finfo(x.dtype)
    subnormal = x < float(info.tiny)
    bits = _bits(subnormal.select(x * 2.0**info.nmant, x))
    exponent = (bits - _bits(x.like(math.sqrt(0.5)))) >> info.nmant
    f = (bits - (exponent << info.nmant)).convert("bitcast", x.dtype) - 1  # x = (1 + f) × 2ⁿ, with 1 + f near 1
    exponent = subnormal.select(exponent - info.nmant, exponent)
    count = (exponent.convert("trunc", np.int32) if x.dtype.itemsize == 8 else exponent).convert("sitofp", x.dtype)
    s = f / (f + 2)  # log(1 + f) = 2 artanh(s), and 2 s = f - s f
    series = s * s * _polynomial(s * s, [2 / (2 * k + 1) for k in range(1, _by_type(x, 5, 11))])
    result = _fma(count, math.log(2), _fma(s, series - f, f))
    special = x.equals(0).select(-math.inf, (x < 0).select(math.nan, x))
    return ((x > 0) & (x < math.inf)).select(result, special)


def log1p(x: Reg) -> Reg:
    rounded = 1 + x
    logarithm = log(rounded)
    corrected = logarithm + (x - (rounded - 1)) / rounded  # puts back what the rounding lost
    return x.equals(0).select(x, ((rounded > 0) & (rounded < math.inf)).select(corrected, logarithm))


def _sine(x: Reg, name: str, half_turns: float) -> Reg:
    count, whole = _nearest(x, 1 / math.pi, half_turns)
    r = _minus_multiple(x, count - half_turns if half_turns else count, _PI, 4)
    square = r * r
    series = _polynomial(square, [(-1) ** k / math.factorial(2 * k + 1) for k in range(1, _by_type(x, 7, 11))])
    value = _clamp(r * _fma(square, series, 1), -1, 1)
    value = (_bits(value) ^ (whole << (8 * x.dtype.itemsize - 1))).convert("bitcast", x.dtype)
    far = x.intrinsic("fabs") > _by_type(x, 3e3, 1e6)  # the products above would no longer be exact
    any_far = far if x.lanes == 1 else x.builder.call(f"llvm.vector.reduce.or.{far.suffix}", [far], BOOL)
    return x.builder.unless(~any_far, [value], lambda: [far.select(lane_by_lane(name, x), value)])[0]


def sin(x: Reg) -> Reg:
    return x.equals(0).select(x, _sine(x, "sin", 0))  # the reduction loses the sign of -0.0


def cos(x: Reg) -> Reg:
    return _sine(x, "cos", 0.5)


def lane_by_lane(function: str, *operands: Reg) -> Reg:
    """Call the C library for each lane."""
    x, builder = operands[0], operands[0].builder
    function += _by_type(x, "f", "")
    if x.lanes == 1:
        return builder.call(function, operands, x.dtype)
    name, inner = f"{function}.{x.suffix}", Builder(builder.preamble)
    parameters = [Reg(inner, f"%a{place}", x.dtype, x.lanes) for place in range(len(operands))]

    def one_lane(lane: Reg, result: Reg) -> list[Reg]:
        value = inner.call(function, [inner.emit(f"extractelement {a}, {lane}", x.dtype) for a in parameters], x.dtype)
        return [inner.emit(f"insertelement {result}, {value}, {lane}", x.dtype, x.lanes)]

    (result,) = inner.loop(x.lanes, 1, one_lane, parameters[:1])
    builder.preamble[name] = inner.definition(name, parameters, result)
    return builder.call(name, operands, x.dtype, x.lanes)

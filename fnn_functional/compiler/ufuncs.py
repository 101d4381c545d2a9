"""Ufuncs on tracers: NumPy's rules for types, and the ufuncs that are written in terms of simpler ones."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from fnn_functional.core.errors import TraceError
from fnn_functional.core.standin import require
from fnn_functional.core.subset import advice
from fnn_functional.core.trees import Array

COMPARISONS = ("less", "less_equal", "greater", "greater_equal", "equal", "not_equal")
# The C library's names for functions that are called lane by lane.
LIBRARY = {
    **{name: name for name in ("tan", "sinh", "cosh", "cbrt", "hypot", "fmod", "exp2", "log2", "log10")},
    **{"arc" + name: "a" + name for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")},
    "power": "pow",
}
DIRECT = {
    *("add", "subtract", "multiply", "divide", "floor_divide", "remainder", "negative", "absolute", "copysign"),
    *("maximum", "minimum", "sqrt", "floor", "ceil", "trunc", "rint"),
    *("bitwise_and", "bitwise_or", "bitwise_xor", "invert", "left_shift", "right_shift"),
    *("exp", "expm1", "log", "log1p", "tanh", "sin", "cos"),
    *COMPARISONS,
    *LIBRARY,
}
_PYTHON_TYPES = {"b": bool, "i": int, "f": float}
# For each operation that can take an integer beyond 64 bits: about what it gives, in floats.
_ESTIMATES: dict[str, Callable[..., Array]] = {
    **{name: getattr(np, name) for name in ("add", "subtract", "multiply", "power", "negative", "absolute")},
    "floor_divide": lambda a, b: a * (b == -1),
    "left_shift": lambda a, b: a * np.exp2(b),
}


def is_weak(value: Any) -> bool:
    return type(value) in (bool, int, float) or getattr(value, "weak", False)


def sample(value: Any) -> Any:
    """Something that `np.result_type` treats as it would the value."""
    if type(value) in (bool, int, float):
        return value
    return _PYTHON_TYPES[value.dtype.kind]() if is_weak(value) else value.dtype


def _kind(value: Any) -> Any:
    """A dtype, or the type of a Python number."""
    if type(value) in (bool, int, float):
        return type(value)
    return _PYTHON_TYPES[value.dtype.kind] if getattr(value, "weak", False) else value.dtype


@lru_cache(1024, typed=True)  # typed, since np.dtype(float) == float
def _resolved(ufunc: np.ufunc, *kinds: Any) -> tuple[str, list[np.dtype], np.dtype, Any, bool]:
    """The name, the operands' dtypes, the result's, its composition if any, and whether a Python int must fit."""
    name = ufunc.__name__
    if (name not in DIRECT and name not in _COMPOSED) or getattr(np, name) is not ufunc:
        raise TraceError(f"The ufunc {name} is not supported. {advice(name)}")
    all_python = not any(isinstance(kind, np.dtype) for kind in kinds)
    *dtypes, result = ufunc.resolve_dtypes((*[np.dtype(k) if all_python or k is bool else k for k in kinds], None))
    composed_kinds, composed = _COMPOSED.get(name, ("", None))
    narrows = any(k is int and dtype.kind in "iu" for k, dtype in zip(kinds, dtypes, strict=True))
    return name, dtypes, result, composed if dtypes[0].kind in composed_kinds else None, narrows


def call(tracer: Array, ufunc: np.ufunc, operands: Sequence[Any]) -> Array:
    name, dtypes, result, composed, narrows = _resolved(ufunc, *map(_kind, operands))
    if name in COMPARISONS and dtypes[0].kind in "iu":
        return _compare_integers(tracer, name, operands)
    for operand, dtype in zip(operands, dtypes, strict=True) if narrows else ():
        if getattr(operand, "weak", False) and dtype.kind in "iu" and dtype != operand.dtype:
            limits = np.iinfo(dtype)
            fits = (operand >= limits.min) & (operand <= min(limits.max, 2**63 - 1))
            require(fits, OverflowError(f"A Python integer is out of bounds for {dtype}."))
    arrays = list(map(tracer.adopt, operands, dtypes))
    if name == "power":
        return _power(arrays[0], arrays[1], operands[1])
    return composed(*arrays) if composed else tracer.map(name, result, *arrays)


def _compare_integers(tracer: Array, name: str, operands: Sequence[Any]) -> Array:
    """NumPy compares integers exactly, whatever their types."""
    typed = [a.dtype for a in operands if type(a) not in (bool, int) and a.dtype.kind != "b"]

    def narrow(a: Any) -> Any:
        fits = type(a) is int and typed and np.iinfo(typed[0]).min <= a <= np.iinfo(typed[0]).max
        return tracer.adopt(a, typed[0] if fits else None)

    a, b = map(narrow, operands)
    if (dtype := np.result_type(a.dtype, b.dtype)).kind != "f":
        return tracer.map(name, np.dtype(bool), a.astype(dtype), b.astype(dtype))
    unsigned = tracer.map(name, np.dtype(bool), a.astype(np.uint64), b.astype(np.uint64))
    signed, order = (a, (-1, 0)) if a.dtype.kind == "i" else (b, (0, -1))
    return np.where(signed < 0, bool(getattr(np, name)(*order)), unsigned)


def python_operator(tracer: Array, ufunc: np.ufunc, operands: Sequence[Any]) -> Array:
    """Arithmetic among Python's numbers. It raises where Python would, and where 64 bits are too few."""
    name = ufunc.__name__
    numbers = [a if type(a) in (int, float) else tracer.adopt(a) for a in operands]
    if name not in ("bitwise_and", "bitwise_or", "bitwise_xor"):  # elsewhere, True counts as 1
        numbers = [a.astype(np.int64) if getattr(a, "dtype", None) == np.bool else a for a in numbers]
    if name == "power" and type(numbers[1]) is int and numbers[1] < 0:
        numbers[1] = float(numbers[1])
    result = call(tracer, ufunc, numbers)
    if name in ("divide", "floor_divide", "remainder"):
        require(numbers[1] != 0, ZeroDivisionError("division by zero"))
    if name in ("left_shift", "right_shift"):
        require(numbers[1] >= 0, ValueError("negative shift count"))
    if result.dtype.kind == "f" and name == "power":
        a, b = (tracer.adopt(number, result.dtype) for number in numbers)
        bounded = np.isfinite(a) & np.isfinite(b)
        require(~bounded | (a != 0) | (b >= 0), ZeroDivisionError("0 cannot be raised to a negative power"))
        require(~bounded | ~np.isinf(result), OverflowError("A Python float's power is out of range."))
        require(~bounded | ~np.isnan(result), ValueError("A negative number's fractional power would be complex."))
    if result.dtype.kind == "i" and name in _ESTIMATES:
        estimate = _ESTIMATES[name](*[tracer.adopt(number, np.dtype(float)) for number in numbers])
        require(abs(estimate) < 2**63, OverflowError("A Python integer outgrew 64 bits in compiled code."))
    return result.weakened()


def _power(base: Array, exponent: Array, given: Any) -> Array:
    floating = base.dtype.kind == "f"
    if type(given) in (int, float) and given in (-2, -1, 1, 2, 3, 4) and (floating or given > 0):
        base = base if given > 0 else 1 / base  # first, or the square would overflow where the result is only tiny
        square = base * base
        return {1: base, 2: square, 3: square * base, 4: square * square}[abs(int(given))]
    if floating:
        return np.sqrt(base) if type(given) is float and given == 0.5 else base.map("power", base.dtype, base, exponent)
    require((exponent >= 0) & (exponent < 128), ValueError("An integer's power must be from 0 to 127. Use floats."))
    power = np.ones_like(base)
    for bit in range(7):
        power, base = np.where((exponent >> bit) & 1, power * base, power), base * base
    return power


def _divmod(a: Array, b: Array) -> tuple[Array, Array]:
    """Python's division of floats, whose remainder has the divisor's sign."""
    left = np.fmod(a, b)
    opposed = (left != 0) & ((b < 0) != (left < 0))
    quotient = (a - left) / b - opposed
    quotient = np.where(
        quotient == 0, np.copysign(0, a / b), np.floor(quotient) + (quotient - np.floor(quotient) > 0.5)
    )
    remainder = np.where(opposed, left + b, np.where(left == 0, np.copysign(0, b), left))
    return np.where(b == 0, a / b, quotient), remainder


def _logaddexp(a: Array, b: Array) -> Array:
    return np.where(a == b, a + math.log(2), np.maximum(a, b) + np.log1p(np.exp(-abs(a - b))))


def _logical(operator: np.ufunc) -> tuple[str, Callable[..., Array]]:
    return "fiub", lambda *arrays: operator(*[a.astype(bool) for a in arrays])


# For each name: the kinds of dtype for which it is written in terms of other ufuncs, and how.
_COMPOSED: dict[str, tuple[str, Callable[..., Array]]] = {
    "add": ("b", np.bitwise_or),
    "multiply": ("b", np.bitwise_and),
    "maximum": ("b", np.bitwise_or),
    "minimum": ("b", np.bitwise_and),
    "absolute": ("ub", lambda a: a),
    "positive": ("fiu", lambda a: a),
    "fabs": ("f", np.absolute),
    "square": ("fiu", lambda a: a * a),
    "reciprocal": ("fiu", lambda a: 1 / a if a.dtype.kind == "f" else np.where(abs(a) == 1, a, 0)),
    "sign": (
        "fiu",
        lambda a: np.minimum(a, 1) if a.dtype.kind == "u" else np.where(a > 0, 1, np.where(a < 0, -1, abs(a))),
    ),
    "signbit": ("f", lambda a: np.copysign(1, a) < 0),
    "heaviside": ("f", lambda a, at_zero: np.where(a == 0, at_zero, np.maximum(np.sign(a), 0))),
    "fmax": ("fiub", lambda a, b: np.where((a >= b) | (b != b), a, b)),
    "fmin": ("fiub", lambda a, b: np.where((a <= b) | (b != b), a, b)),
    "fmod": ("iu", lambda a, b: np.where((a % b != 0) & ((a < 0) != (b < 0)), a % b - b, a % b)),
    "floor_divide": ("f", lambda a, b: _divmod(a, b)[0]),
    "remainder": ("f", lambda a, b: _divmod(a, b)[1]),
    "logaddexp": ("f", _logaddexp),
    "isnan": ("fiub", lambda a: a != a),
    "isinf": ("fiub", lambda a: abs(a) == math.inf),
    "isfinite": ("fiub", lambda a: abs(a) < math.inf),
    "logical_and": _logical(np.bitwise_and),
    "logical_or": _logical(np.bitwise_or),
    "logical_xor": _logical(np.bitwise_xor),
    "logical_not": _logical(np.invert),
    **dict.fromkeys(("floor", "ceil", "trunc"), ("iub", lambda a: a)),
}

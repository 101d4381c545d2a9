"""Each elementwise operation on registers, with NumPy's results at the edges. There is no fast-math."""

import operator
from collections.abc import Callable
from functools import partial

import numpy as np

from fnn_functional.compiler.emit import transcendental
from fnn_functional.compiler.emit.builder import BOOL, INT32, INT64, Reg
from fnn_functional.compiler.ufuncs import LIBRARY


def cast(a: Reg, dtype: np.dtype) -> Reg:
    if a.dtype == np.float16:
        a = _from_half(a)
    source, kind = a.dtype, dtype.kind
    if source == dtype:
        return a
    if dtype == BOOL:
        return a.differs(0)
    if source == BOOL:
        return a.select(a.builder.constant(1, dtype, a.lanes), 0)
    if source.kind != "f" and kind == "f":
        return a.convert("sitofp" if source.kind == "i" else "uitofp", dtype)
    if kind == "f":
        return a.convert("fpext" if dtype.itemsize > source.itemsize else "fptrunc", dtype)
    if source.kind == "f":
        whole = a.convert("fptosi", INT32 if dtype.itemsize < 4 or dtype == INT32 else INT64)
        whole = (a < 0).select(whole, a.convert("fptoui", INT64)) if dtype == np.uint64 else whole
        # Out of range, NumPy's result depends on the platform. LLVM's would be undefined without `freeze`.
        return cast(a.builder.emit(f"freeze {whole}", whole.dtype, a.lanes), dtype)
    if dtype.itemsize == source.itemsize:
        return Reg(a.builder, a.name, dtype, a.lanes)
    return a.convert("trunc" if dtype.itemsize < source.itemsize else "sext" if source.kind == "i" else "zext", dtype)


def _from_half(a: Reg) -> Reg:
    """By bits, since not every CPU has the instruction."""
    bits = a.convert("zext", INT32)
    size = (bits & 0x7FFF) << 13
    finite = size.convert("bitcast", np.float32) * 2.0**112
    value = (size >= 0x7C00 << 13).select((size | 0x7F800000).convert("bitcast", np.float32), finite)
    return value.intrinsic("copysign", (bits << 16).convert("bitcast", np.float32))


def _extreme(beats: Callable[[Reg, Reg], Reg], a: Reg, b: Reg) -> Reg:
    winner = beats(b, a).select(b, a)
    return b.differs(b).select(b, winner) if a.dtype.kind == "f" else winner  # a NaN on either side is passed on


def _divmod(a: Reg, b: Reg) -> tuple[Reg, Reg]:
    """Floor division of integers. Dividing by 0, or the lowest number by -1, would trap."""
    zero = b.equals(0)
    if a.dtype.kind == "u":
        safe = zero.select(1, b)
        return zero.select(0, a / safe), a % safe
    safe = (zero | b.equals(-1)).select(1, b)
    quotient, left = a / safe, a % safe
    opposed = left.differs(0) & ((left ^ b) < 0)
    quotient = b.equals(-1).select(-a, opposed.select(quotient - 1, quotient))
    return zero.select(0, quotient), opposed.select(left + b, left)


def _shift(shift: Callable[[Reg, Reg], Reg], a: Reg, count: Reg) -> Reg:
    bits = 8 * a.dtype.itemsize
    beyond = a >> (bits - 1) if shift is operator.rshift and a.dtype.kind == "i" else 0
    return ((count >= 0) & (count < bits)).select(shift(a, count), beyond)


def _intrinsic(name: str) -> Callable[..., Reg]:
    return lambda a, *others: a.intrinsic(name, *others)


OPERATIONS: dict[str, Callable[..., Reg]] = {
    "copy": lambda a: a,
    "where": Reg.select,
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "floor_divide": lambda a, b: _divmod(a, b)[0],
    "remainder": lambda a, b: _divmod(a, b)[1],
    "negative": operator.neg,
    "absolute": lambda a: a.intrinsic("fabs") if a.dtype.kind == "f" else (a < 0).select(-a, a),
    "maximum": partial(_extreme, operator.gt),
    "minimum": partial(_extreme, operator.lt),
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "equal": Reg.equals,
    "not_equal": Reg.differs,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "invert": operator.invert,
    "left_shift": partial(_shift, operator.lshift),
    "right_shift": partial(_shift, operator.rshift),
    **{name: _intrinsic(name) for name in ("sqrt", "floor", "ceil", "trunc", "rint", "copysign")},
    **{name: getattr(transcendental, name) for name in ("exp", "expm1", "log", "log1p", "tanh", "sin", "cos")},
    **{name: partial(transcendental.lane_by_lane, function) for name, function in LIBRARY.items()},
}

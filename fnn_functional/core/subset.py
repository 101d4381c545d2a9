"""The subset of NumPy that stand-ins support, written in terms of a few primitives."""

import inspect
import math
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from fnn_functional.core.errors import TraceError
from fnn_functional.core.trees import Array

# What each primitive means in NumPy. Each takes its one setting, then its operands.
PRIMITIVES: dict[str, Callable[..., Any]] = {
    "map": lambda ufunc, *operands: ufunc(*operands),
    "where": lambda _, condition, a, b: np.where(condition, a, b),
    "astype": lambda dtype, a: a.astype(dtype),
    "sum": lambda axes, a: np.sum(a, axis=axes),
    "max": lambda axes, a: np.max(a, axis=axes),
    "min": lambda axes, a: np.min(a, axis=axes),
    "matmul": lambda _, a, b: a @ b,  # both have two or more axes
    "transpose": lambda axes, a: np.transpose(a, axes),
    "reshape": lambda shape, a: np.reshape(a, shape),
    "broadcast": lambda shape, a: np.broadcast_to(a, shape),
    "slice": lambda ranges, a: a[tuple(slice(r.start, r.stop if r.stop >= 0 else None, r.step) for r in ranges)],
    "take": lambda _, table, rows: np.asarray(table, like=rows if _is_stand_in(rows) else None)[rows],
    "concatenate": lambda axis, *arrays: np.concatenate(arrays, axis),
}

_ADVICE = {
    "einsum": "Write it with @, or with broadcasting and sum.",
    "tensordot": "Write it with reshape and @.",
    "prod": "For positive numbers, use np.exp(np.log(a).sum()).",
    "cumsum": "Multiply by a constant triangular matrix, such as np.tri(n).",
    "nonzero": "Shapes cannot depend on values: keep the shape, and use np.where(condition, a, b).",
    "tile": "Use np.broadcast_to and reshape, or np.concatenate.",
    "repeat": "Use np.broadcast_to and reshape, or take rows.",
    "pad": "Use np.concatenate with zeros.",
}


def advice(name: str) -> str:
    return _ADVICE.get(
        name,
        "Write it with arithmetic, the common ufuncs, where, @, sum, max, slices and concatenate "
        "(docs/what-compiles.md has the list), or do it outside the traced function.",
    )


def name_of(function: Any) -> str:
    return f"{function.__module__}.{function.__name__}".replace("numpy.", "np.")


def _is_stand_in(value: Any) -> bool:
    return hasattr(value, "level")


def _array(value: Any) -> Array:
    if _is_stand_in(value) or type(value) is np.ndarray:
        return value
    if isinstance(value, (list, tuple)) and any(map(_is_stand_in, value)):
        return _stack(value)
    if isinstance(value, np.matrix) or hasattr(value, "mask"):
        raise TraceError(f"A {type(value).__name__} has arithmetic of its own. Convert it to a plain array first.")
    return np.asarray(value)


def _operand(value: Any) -> Any:
    """Python's numbers stay as they are, since they adapt to the other operand's dtype."""
    return value if type(value) in (bool, int, float) else _array(value)


def bind(primitive: str, operands: Sequence[Any], setting: Any = None) -> Any:
    """Hand a primitive to the outermost stand-in among its operands."""
    handler = None
    for operand in operands:
        if _is_stand_in(operand) and (handler is None or operand.level > handler.level):
            handler = operand
    if handler is None:
        return PRIMITIVES[primitive](setting, *operands)
    return handler.apply(primitive, tuple(operands), setting)


def call_ufunc(ufunc: np.ufunc, operands: Sequence[Any]) -> Any:
    if ufunc is np.matmul:
        return _matmul(*operands)
    return bind("map", [_operand(operand) for operand in operands], ufunc)


def call_function(function: Any, args: Any, options: Any) -> Any:
    if function not in FUNCTIONS:
        raise TraceError(f"{name_of(function)} is not supported. {advice(function.__name__)}")
    try:
        return FUNCTIONS[function](*args, **options)
    except TypeError as error:
        try:
            inspect.signature(FUNCTIONS[function]).bind(*args, **options)
        except TypeError as reason:
            raise TraceError(f"{name_of(function)} is not supported with these arguments: {reason}.") from None
        raise error


def _hollow(shape: tuple[int, ...]) -> np.ndarray:
    """An array with a shape and no bytes, so that NumPy itself can work out shapes and raise its usual errors."""
    return np.empty(shape, np.dtype([]))


def _reshape(a: Array, shape: Any) -> Array:
    sizes: Any = shape if np.iterable(shape) else [shape]  # in a list, a traced size gets its own refusal
    shape = _hollow(a.shape).reshape(sizes).shape
    return a if shape == a.shape else bind("reshape", (a,), shape)


def _transpose(a: Array, axes: Any = None) -> Array:
    axes = tuple(reversed(range(a.ndim))) if axes is None else normalize_axis_tuple(axes, a.ndim)
    if len(axes) != a.ndim:
        raise ValueError("axes don't match array")
    return a if axes == tuple(range(a.ndim)) else bind("transpose", (a,), axes)


def _swapaxes(a: Array, axis1: int, axis2: int) -> Array:
    axes = list(range(a.ndim))
    axes[axis1], axes[axis2] = axes[axis2], axes[axis1]
    return _transpose(a, axes)


def _moveaxis(a: Array, source: Any, destination: Any) -> Array:
    return _transpose(a, np.moveaxis(_hollow(tuple(range(a.ndim))), source, destination).shape)


def _broadcast_to(array: Array, shape: Any) -> Array:
    shape = np.broadcast_to(_hollow(array.shape), shape).shape
    return array if shape == array.shape else bind("broadcast", (array,), shape)


def _reshaper(function: Callable[..., np.ndarray]) -> Callable[..., Array]:
    return lambda a, *args, **options: _reshape(a, function(_hollow(a.shape), *args, **options).shape)


def _take(a: Array, indices: Any, axis: int | None = None) -> Array:
    indices = _array(indices)
    if indices.dtype.kind not in "iu":
        raise TraceError(
            f"Rows are taken by integers, not by {indices.dtype}. In place of a mask, use np.where(mask, a, 0)."
        )
    if axis is None or not a.ndim:
        a, axis = _reshape(a, -1), axis or 0
    axis = normalize_axis_index(axis, a.ndim)
    taken = bind("take", (_moveaxis(a, axis, 0), indices))
    return _moveaxis(taken, range(indices.ndim), range(axis, axis + indices.ndim))


def index(a: Array, key: Any) -> Array:
    """Basic indexing, or integer arrays for the leading axes, or one integer array among slices."""
    keys = list(key) if isinstance(key, tuple) else [key]
    fancy = [at for at, key in enumerate(keys) if _is_stand_in(key) or np.ndim(key) or isinstance(key, bool | np.bool)]
    if fancy:
        return _fancy_index(a, keys, fancy)
    shape = _hollow(a.shape)[(*keys, ...) if ... not in keys else tuple(keys)].shape
    keys = [key for key in keys if key is not None]
    at = keys.index(...) if ... in keys else len(keys)
    keys[at : at + 1] = [slice(None)] * (a.ndim - len(keys) + (... in keys))
    ranges = tuple(
        (range(size)[key] or range(0)) if isinstance(key, slice) else range(size)[operator.index(key) :][:1]
        for key, size in zip(keys, a.shape, strict=True)
    )
    return _reshape(a if ranges == tuple(map(range, a.shape)) else bind("slice", (a,), ranges), shape)


def _fancy_index(a: Array, keys: list[Any], fancy: list[int]) -> Array:
    others = [key for at, key in enumerate(keys) if at not in fancy]
    if len(fancy) == 1 and all(isinstance(key, slice) or key is ... for key in others):
        (at,) = fancy
        axis = at - len(keys) if any(key is ... for key in keys[:at]) else at
        return _take(index(a, (*keys[:at], slice(None), *keys[at + 1 :])), keys[at], axis)
    if len(keys) == 2 == len(fancy) and a.ndim >= 2:  # a[rows, columns]
        # Taking from a range checks each index and resolves the negative ones.
        rows, columns = (_take(np.arange(size), key) for key, size in zip(keys, a.shape, strict=False))
        return _take(_reshape(a, (a.shape[0] * a.shape[1], *a.shape[2:])), rows * a.shape[1] + columns, 0)
    raise TraceError("This mix of index arrays and other indices is not supported. Index in two steps: a[rows][:, 0].")


def _axes(a: Array, axis: Any) -> tuple[int, ...]:
    everything = axis is None or (not a.ndim and axis in (0, -1))
    return tuple(range(a.ndim)) if everything else tuple(sorted(normalize_axis_tuple(axis, a.ndim)))


def _reduce(primitive: str, a: Array, axis: Any = None, *, keepdims: bool = False) -> Array:
    axes = _axes(a, axis)
    if primitive != "sum" and any(a.shape[axis] == 0 for axis in axes):
        raise ValueError(f"zero-size array to reduction operation {primitive} which has no identity")
    result = bind(primitive, (a,), axes)
    return _reshape(result, [1 if axis in axes else n for axis, n in enumerate(a.shape)]) if keepdims else result


def _sum(a: Array, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Array:
    if dtype is None:
        return _reduce("sum", a, axis, keepdims=keepdims)
    return _reduce("sum", a.astype(dtype), axis, keepdims=keepdims).astype(dtype)


def _floating(a: Array) -> Array:
    return a if a.dtype.kind == "f" else a.astype(np.float64)


def _count(a: Array, axis: Any) -> int:
    return math.prod(a.shape[axis] for axis in _axes(a, axis))


def _mean(a: Array, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Array:
    mean = _sum(_floating(a) if dtype is None else a, axis, dtype, keepdims=keepdims) / _count(a, axis)
    return mean if dtype is None else mean.astype(dtype)


def _var(a: Array, axis: Any = None, *, ddof: int = 0, keepdims: bool = False) -> Array:
    centred = a - _mean(a, axis, keepdims=True)
    return _sum(centred * centred, axis, keepdims=keepdims) / max(_count(a, axis) - ddof, 0)


def _std(a: Array, axis: Any = None, *, ddof: int = 0, keepdims: bool = False) -> Array:
    return np.sqrt(_var(a, axis, ddof=ddof, keepdims=keepdims))


def _any(a: Array, axis: Any = None, *, keepdims: bool = False) -> Array:
    if a.size == 0:
        return np.any(np.zeros(a.shape), axis, keepdims=keepdims)
    return _reduce("max", a.astype(bool), axis, keepdims=keepdims)


def _all(a: Array, axis: Any = None, *, keepdims: bool = False) -> Array:
    return ~_any(~a.astype(bool), axis, keepdims=keepdims)


def _arg_extreme(primitive: str, a: Array, axis: int | None = None, *, keepdims: bool = False) -> Array:
    axis = None if axis is None else operator.index(axis)
    axes, count = _axes(a, axis), _count(a, axis)
    places = np.arange(count, dtype=np.int32 if count < 2**31 else np.int64)
    places = places.reshape([size if axis in axes else 1 for axis, size in enumerate(a.shape)])
    found = (a == _reduce(primitive, a, axis, keepdims=True)) | (a != a)  # the first NaN wins, as in NumPy
    return _reduce("min", np.where(found, places, count), axis, keepdims=keepdims).astype(np.intp)


def _norm(x: Array, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Array:
    x, rank = _floating(x), len(_axes(x, axis))
    if (ord is None and (axis is None or rank in (1, 2))) or (ord, rank) in ((2, 1), ("fro", 2)):
        return np.sqrt(_sum(x * x, axis, keepdims=keepdims))
    if rank == 1 and ord in (1, np.inf):
        return _reduce("sum" if ord == 1 else "max", abs(x), axis, keepdims=keepdims)
    raise TraceError(f"np.linalg.norm of order {ord} over {rank} axes is not supported. Write it with abs, ** and sum.")


def _matmul(a: Any, b: Any) -> Array:
    a, b = _array(a), _array(b)
    if not a.ndim or not b.ndim or a.shape[-1] != b.shape[max(b.ndim - 2, 0)]:
        raise ValueError(f"matmul: shapes {a.shape} and {b.shape} do not fit.")
    if a.ndim > 1 and b.ndim > 1:
        return bind("matmul", (a, b))
    product = bind("matmul", (a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b))
    return product[..., 0 if a.ndim == 1 else slice(None), 0 if b.ndim == 1 else slice(None)]


def _dot(a: Any, b: Any) -> Array:
    a, b = _array(a), _array(b)
    if b.ndim > 2 and a.ndim > 1:
        raise TraceError("np.dot with a second operand of more than two axes is not supported. Use @.")
    return _matmul(a, b) if a.ndim and b.ndim else np.multiply(a.astype(a.dtype), b.astype(b.dtype))


def _flat(a: Any) -> Array:
    a = _array(a)
    return _reshape(a.astype(a.dtype), a.size)


def _where(condition: Any, *choices: Any) -> Array:
    if len(choices) != 2:
        raise TraceError(f"np.where with one argument is not supported. {advice('nonzero')}")
    return bind("where", (_array(condition).astype(bool), *map(_operand, choices)))


def _clip(a: Array, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Array:
    low, high = (min if a_min is None else a_min), (max if a_max is None else a_max)
    a = _array(a).astype(_array(a).dtype)
    if a.dtype.kind in "iu":  # as in NumPy, a limit beyond the dtype's range is no limit
        low = None if type(low) is int and low <= np.iinfo(a.dtype).min else low
        high = None if type(high) is int and high >= np.iinfo(a.dtype).max else high
    a = a if low is None else np.maximum(a, low)
    return a if high is None else np.minimum(a, high)


def _round(a: Array, decimals: int = 0) -> Array:
    if decimals < 0:
        raise TraceError("np.round to tens or more is not supported. Write np.rint(a / 10) * 10.")
    if a.dtype.kind in "iu":
        return a
    return np.rint(a * 10.0**decimals) / 10.0**decimals if decimals else np.rint(a)


def _concatenate(arrays: Any, axis: int | None = 0) -> Array:
    arrays = [_flat(array) if axis is None else _array(array) for array in arrays]
    np.concatenate([_hollow(array.shape) for array in arrays], axis or 0)
    return bind("concatenate", arrays, normalize_axis_index(axis or 0, arrays[0].ndim))


def _stack(arrays: Any, axis: int = 0) -> Array:
    return _concatenate([np.expand_dims(_array(array), axis) for array in arrays], axis)


def _hstack(tup: Any) -> Array:
    arrays = [np.atleast_1d(_array(array)) for array in tup]
    return _concatenate(arrays, 0 if arrays[0].ndim == 1 else 1)


def _full_like(a: Array, fill_value: Any, dtype: Any = None, *, shape: Any = None) -> Array:
    dtype = a.dtype if dtype is None else dtype
    fill = np.full((), fill_value, dtype) if type(fill_value) is int else _array(fill_value).astype(dtype)
    return np.broadcast_to(fill if _is_stand_in(fill) else a.lift(fill), a.shape if shape is None else shape)


def _filled_with(fill: int) -> Callable[..., Array]:
    return lambda a, dtype=None, *, shape=None: _full_like(a, fill, dtype, shape=shape)


UFUNC_REDUCTIONS: dict[np.ufunc, Callable[..., Any]] = {
    np.add: np.sum,
    np.maximum: np.max,
    np.minimum: np.min,
    np.logical_or: np.any,
    np.logical_and: np.all,
}

FUNCTIONS: dict[Any, Callable[..., Any]] = {
    np.shape: lambda a: a.shape,
    np.ndim: lambda a: a.ndim,
    np.size: lambda a, axis=None: _count(a, axis),
    np.copy: lambda a: a.astype(a.dtype),
    np.astype: lambda a, dtype, *, copy=True: a.astype(dtype),
    np.reshape: _reshape,
    np.ravel: _flat,
    np.squeeze: _reshaper(np.squeeze),
    np.expand_dims: _reshaper(np.expand_dims),
    np.atleast_1d: lambda a: _reshaper(np.atleast_1d)(a),
    np.atleast_2d: lambda a: _reshaper(np.atleast_2d)(a),
    np.transpose: _transpose,
    np.swapaxes: _swapaxes,
    np.moveaxis: _moveaxis,
    np.broadcast_to: _broadcast_to,
    np.take: _take,
    np.concatenate: _concatenate,
    np.stack: _stack,
    np.hstack: _hstack,
    np.vstack: lambda tup: _concatenate([np.atleast_2d(_array(array)) for array in tup]),
    np.sum: _sum,
    np.mean: _mean,
    np.var: _var,
    np.std: _std,
    np.max: partial(_reduce, "max"),
    np.amax: partial(_reduce, "max"),
    np.min: partial(_reduce, "min"),
    np.amin: partial(_reduce, "min"),
    np.argmax: partial(_arg_extreme, "max"),
    np.argmin: partial(_arg_extreme, "min"),
    np.any: _any,
    np.all: _all,
    np.linalg.norm: _norm,
    np.dot: _dot,
    np.vdot: lambda a, b: _matmul(_flat(a), _flat(b)),
    np.outer: lambda a, b: _flat(a)[:, None] * _flat(b),
    np.where: _where,
    np.clip: _clip,
    np.round: _round,
    np.zeros_like: _filled_with(0),
    np.empty_like: _filled_with(0),
    np.ones_like: _filled_with(1),
    np.full_like: _full_like,
}

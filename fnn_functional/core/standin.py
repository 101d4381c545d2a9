"""Arrays that intercept NumPy. The tracer and the dual numbers are the two kinds.

`StandIn` turns operators, methods and NumPy's functions into a few primitives (see `subset.py`). A subclass says only
what each primitive means for it. Everything else is refused, so nothing can be silently wrong.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import numpy as np

from fnn_functional.core import subset
from fnn_functional.core.errors import TraceError
from fnn_functional.core.trees import Array, Tree, tree_leaves, tree_map


def _operator(ufunc: np.ufunc, reflected: bool = False) -> Any:
    if reflected:
        return lambda self, other: self.operate(ufunc, other, self)
    return lambda self, *other: self.operate(ufunc, self, *other)


def _in_place(ufunc: np.ufunc, symbol: str) -> Any:
    def operator(self: "StandIn", other: Any) -> Any:
        if self.shape:
            raise TraceError(f"`a {symbol}= b` changes an array in place. Write `a = a {symbol} b`.")
        return self.operate(ufunc, self, other)

    return operator


def _operators(ufunc: np.ufunc, symbol: str) -> tuple[Any, Any, Any]:
    return _operator(ufunc), _operator(ufunc, reflected=True), _in_place(ufunc, symbol)


def _method(function: Any) -> Any:
    return lambda self, *args, **options: function(self, *args, **options)


def _refusal(message: str) -> Any:
    def refuse(self: "StandIn", *args: Any, **options: Any) -> NoReturn:
        raise TraceError(message)

    return refuse


class _MissingAttribute(TraceError, AttributeError):
    """A refusal that `hasattr` understands too."""


class StandIn:
    """The base of arrays that record or transform what is done to them."""

    __slots__ = ()

    shape: tuple[int, ...]
    dtype: np.dtype
    level: int  # where stand-ins meet, the one with the highest level handles the operation

    def apply(self, primitive: str, operands: tuple[Any, ...], setting: Any) -> Any:
        """Carry out one of `subset.PRIMITIVES`."""
        raise NotImplementedError

    def lift(self, array: np.ndarray) -> Any:
        """Return a constant in a form that can be indexed by this kind of array."""
        raise NotImplementedError

    def require(self, error: Exception) -> None:
        """Raise `error`, now or when the code runs, unless this boolean is true."""
        raise NotImplementedError

    def operate(self, ufunc: np.ufunc, *operands: Any) -> Any:
        """Carry out a Python operator."""
        return subset.call_ufunc(ufunc, operands)

    def select(self, if_true: Any, if_false: Any) -> Any:
        """Carry out `if_true if self else if_false`."""
        return np.where(self, if_true, if_false)

    def apply_smooth(self, value: Callable[[Any], Any], slope: Callable[[Any], Any]) -> Any:
        """Apply an elementwise function whose slope is known."""
        return value(self)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        if "out" in options:
            raise TraceError(
                f"np.{ufunc.__name__} with `out=`, or an operator such as `+=`, changes an array in place. "
                "Assign the result instead: `a = a + b`."
            )
        if method == "reduce" and ufunc in subset.UFUNC_REDUCTIONS:
            return subset.UFUNC_REDUCTIONS[ufunc](*operands, **{"axis": 0, **options})
        if method != "__call__" or options:
            what = f" with {', '.join(options)}=" if method == "__call__" else f".{method}"
            raise TraceError(f"np.{ufunc.__name__}{what} is not supported. Use the plain call, np.where or astype.")
        return subset.call_ufunc(ufunc, operands)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        if function is np.asarray and len(args) == 1 and not options:  # np.asarray(constant, like=self)
            return args[0] if isinstance(args[0], StandIn) else self.lift(np.asarray(args[0]))
        return subset.call_function(function, args, options)

    __add__, __radd__, __iadd__ = _operators(np.add, "+")
    __sub__, __rsub__, __isub__ = _operators(np.subtract, "-")
    __mul__, __rmul__, __imul__ = _operators(np.multiply, "*")
    __truediv__, __rtruediv__, __itruediv__ = _operators(np.divide, "/")
    __floordiv__, __rfloordiv__, __ifloordiv__ = _operators(np.floor_divide, "//")
    __mod__, __rmod__, __imod__ = _operators(np.remainder, "%")
    __pow__, __rpow__, __ipow__ = _operators(np.power, "**")
    __matmul__, __rmatmul__, __imatmul__ = _operators(np.matmul, "@")
    __and__, __rand__, __iand__ = _operators(np.bitwise_and, "&")
    __or__, __ror__, __ior__ = _operators(np.bitwise_or, "|")
    __xor__, __rxor__, __ixor__ = _operators(np.bitwise_xor, "^")
    __lshift__, __rlshift__, __ilshift__ = _operators(np.left_shift, "<<")
    __rshift__, __rrshift__, __irshift__ = _operators(np.right_shift, ">>")
    __lt__, __le__, __eq__ = _operator(np.less), _operator(np.less_equal), _operator(np.equal)
    __gt__, __ge__, __ne__ = _operator(np.greater), _operator(np.greater_equal), _operator(np.not_equal)
    __neg__, __pos__ = _operator(np.negative), _operator(np.positive)
    __abs__, __invert__ = _operator(np.absolute), _operator(np.invert)

    sum, mean, var, std = map(_method, (np.sum, np.mean, np.var, np.std))
    max, min, any, all = map(_method, (np.max, np.min, np.any, np.all))
    argmax, argmin, dot, take = map(_method, (np.argmax, np.argmin, np.dot, np.take))
    ravel, flatten, squeeze, swapaxes = map(_method, (np.ravel, np.ravel, np.squeeze, np.swapaxes))
    clip, copy, round = map(_method, (np.clip, np.copy, np.round))
    __getitem__ = _method(subset.index)
    T = property(_method(np.transpose))
    mT = property(lambda self: np.swapaxes(self, -1, -2))
    ndim = property(lambda self: len(self.shape))
    size = property(lambda self: math.prod(self.shape))

    def astype(self, dtype: Any, *, copy: bool = True) -> Any:
        return subset.bind("astype", (self,), np.dtype(dtype).newbyteorder("="))

    def reshape(self, *shape: Any, **options: Any) -> Any:
        return np.reshape(self, shape[0] if len(shape) == 1 else shape, **options)

    def transpose(self, *axes: Any) -> Any:
        return np.transpose(self, axes[0] if len(axes) == 1 else axes or None)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of unsized object")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return (self[row] for row in range(len(self)))

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return other // self, other % self

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        raise _MissingAttribute(f"The array attribute .{name} is not supported. {subset.advice(name)}")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.dtype}{list(self.shape)})"

    def __format__(self, spec: str) -> str:
        if spec:
            raise TraceError("A traced array has no value to format. Return it with ff.scan, and print it afterwards.")
        return repr(self)

    __bool__ = _refusal(
        "`if`, `while`, `and`, `or`, `not`, and Python's `min` and `max` need a value, which a traced array does not "
        "have. Use np.where(condition, a, b), `&`, `|`, np.minimum or np.maximum. "
        "To pick a whole tree, use ff.choose; to raise an error, use ff.require."
    )
    __float__ = __int__ = __complex__ = __round__ = item = tolist = _refusal(
        "float(), int(), round(), .item() and the math module need a value, which a traced array does not have. "
        "Keep it an array: use .astype(dtype), and NumPy's functions in place of math's."
    )
    __index__ = _refusal(
        "A traced number cannot be a size, a range, a slice bound or an index into a plain list or array. "
        "To take rows of a constant, write np.asarray(table, like=rows)[rows]."
    )
    __array__ = _refusal(
        "A traced array cannot become a plain one, as np.array, np.asarray, np.random and other libraries need. "
        "Use it as it is, .astype to convert it, np.stack to join several, and ff.normal or ff.uniform for noise. "
        "To take rows of a constant, write np.asarray(table, like=rows)[rows]."
    )
    __setitem__ = _refusal("`a[i] = b` changes an array in place. Build a new one with np.where or np.concatenate.")
    __hash__ = _refusal("A traced array cannot be a dict key or a set member. Use np.where to choose by its value.")


def has_stand_in(tree: Any) -> bool:
    """Tell whether any leaf is being traced or differentiated."""
    return any(isinstance(leaf, StandIn) for leaf in tree_leaves(tree))


def cast(value: Any, dtype: Any) -> Array:
    """Convert a number, an array or a stand-in to `dtype`, with no copy where it has that dtype."""
    return value.astype(dtype) if isinstance(value, StandIn) else np.asarray(value, dtype)


def choose(condition: Any, if_true: Tree, if_false: Tree) -> Tree:
    """Pick one of two trees of one structure by a single boolean. Unlike `if`, this compiles.

    >>> choose(1 < 2, (1, 2), (3, 4))
    (1, 2)
    """
    if not isinstance(condition, StandIn):
        return if_true if condition else if_false
    return tree_map(condition.select, if_true, if_false)


def require(condition: Array, error: Exception) -> None:
    """Raise `error` unless all of `condition` is true. In compiled code it stops the loop and raises the same.

    >>> require(np.array([1.0, -2.0]) >= 0, ValueError("weights: must not be negative"))
    Traceback (most recent call last):
    ValueError: weights: must not be negative
    """
    if not isinstance(error, Exception):
        raise TypeError(f"error: expected an exception, such as ValueError('why'); got {error!r}.")
    holds: Any = np.all(condition)
    if isinstance(holds, StandIn):
        holds.require(error)
    elif not holds:
        raise error

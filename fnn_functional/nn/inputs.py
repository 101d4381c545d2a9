"""Checks on the rows, targets and weights that a model is given.

`shaped_batch` looks at shapes, `check_targets` and `check_weights` look at values, and `converted_batch` makes the
arrays that the mathematics takes. So `train` can check once and convert batch by batch.
"""

from typing import Any

import numpy as np

from fnn_functional.core.arrays import as_numbers, check_finite, locked_view, slabs
from fnn_functional.core.standin import require
from fnn_functional.core.trees import Array
from fnn_functional.nn.model import Model

Batch = tuple[Array, Array, Array | None]  # x, y, weights


def as_dtype(array: Array, dtype: np.dtype) -> Array:
    """Convert to `dtype` and to C order, since a product's rounding depends on its operands' order."""
    return np.ascontiguousarray(array, dtype) if type(array) is np.ndarray else array.astype(dtype)


def shaped_inputs(model: Model, x: Any, argument: str = "x") -> Array:
    """Return x as (rows, inputs), or as (inputs,) if it is one row."""
    x, inputs = as_numbers(argument, x), model.sizes[0]
    if x.ndim not in (1, 2) or x.shape[-1] != inputs:
        hint = ""
        if x.ndim == 2 and x.shape[0] == inputs:
            hint = " Rows are examples: try x.T."
        elif x.ndim == 1 and inputs == 1 and x.size:
            hint = " For a column of examples, use x.reshape(-1, 1)."
        raise ValueError(f"{argument}: the model takes {inputs} features a row; got shape {x.shape}.{hint}")
    if not x.shape[0]:
        raise ValueError(f"{argument}: has no rows.")
    return x


def shaped_batch(model: Model, x: Any, y: Any, weights: Any = None) -> Batch:
    """Return x as (rows, inputs), y as (rows, columns) and weights as (rows,). Targets are never broadcast."""
    x, y = shaped_inputs(model, x), as_numbers("y", y)
    if x.ndim == 1:
        x, y = x[None], y.reshape(1, -1) if y.ndim < 2 else y
    if y.shape[:1] != x.shape[:1]:
        raise ValueError(f"y: x has {len(x)} rows, so y needs as many; got shape {y.shape}.")
    given, y = y.shape, y[:, None] if y.ndim == 1 else y
    targets, outputs = model.loss.targets, model.sizes[-1]
    columns = outputs // 2 if targets == "means" else outputs
    if targets != "any" and y.shape[1:] != (columns,) and not (targets == "classes" and y.shape[1:] == (1,)):
        classes = f", or ({len(x)},) class numbers" if targets == "classes" else ""
        raise ValueError(f"y: expected shape ({len(x)}, {columns}){classes}; got {given}.")
    if weights is not None:
        weights = as_numbers("weights", weights)
        if weights.shape not in ((len(x),), (len(x), 1)):
            raise ValueError(f"weights: expected one for each of the {len(x)} rows; got shape {weights.shape}.")
        weights = _narrowed(weights.reshape(len(x)))
    return _narrowed(x), _narrowed(y), weights


def _narrowed(array: Array) -> Array:
    """Machine code cannot read longdouble, so that dtype alone is converted at once."""
    if array.dtype.itemsize <= 8:
        return array
    with np.errstate(over="ignore"):  # `check_finite` reports the infinity
        return array.astype(np.float64)


def _comparable(array: Array) -> Array:
    return array if array.dtype in (np.float32, np.float64) else array.astype(np.float64)


def check_class_numbers(y: Array, classes: int) -> None:
    y = _comparable(y)
    error = ValueError(f"y: class numbers must be whole numbers from 0 to {classes - 1}.")
    require((y >= 0) & (y < classes) & (y == np.floor(y)), error)


def check_targets(model: Model, y: Array) -> None:
    if model.loss.targets == "binary":
        y = _comparable(y)
        require((y >= 0) & (y <= 1), ValueError("y: bce takes targets in [0, 1]."))
    elif model.loss.targets == "classes" and y.shape[1] == 1:
        check_class_numbers(y, model.sizes[-1])
    elif model.loss.targets == "classes":
        error = ValueError("y: for ce, each row must hold probabilities that sum to 1, or else one class number.")
        y = _comparable(y)
        require(y >= 0, error)
        require(np.abs(y.sum(axis=1) - 1) <= 1e-3, error)


def check_weights(weights: Array | None) -> None:
    if weights is not None:
        weights = _comparable(weights)
        require((weights >= 0) & np.isfinite(weights), ValueError("weights: must be finite and not negative."))


def converted_targets(model: Model, dtype: np.dtype, y: Array) -> Array:
    """Convert shaped targets to the parameters' dtype, and class numbers to one-hot rows."""
    y = as_dtype(y, dtype)
    if model.loss.targets == "classes" and y.shape[1] == 1:
        return (y == np.arange(model.sizes[-1], dtype=dtype)).astype(dtype)
    return y


def converted_batch(model: Model, dtype: np.dtype, x: Array, y: Array, weights: Array | None = None) -> Batch:
    return as_dtype(x, dtype), converted_targets(model, dtype, y), None if weights is None else as_dtype(weights, dtype)


def checked_data(model: Model, dtype: np.dtype, x: Any, y: Any, weights: Any = None) -> Batch:
    """Shape and check a whole data set without copying x or y, and rescale its weights to mean 1."""
    x, y, weights = shaped_batch(model, x, y, weights)
    check_finite("x", x, dtype)
    check_finite("y", y, dtype)
    for rows in slabs(y):
        check_targets(model, y[rows])
    if weights is not None:
        check_finite("weights", weights)
        check_weights(weights)
        if not weights.any():
            raise ValueError("weights: all are 0, which leaves nothing to learn from.")
        # Scaling by a power of two is exact, and keeps the sum finite.
        weights = np.ldexp(weights, -np.frexp(float(weights.max()))[1], dtype=np.float64)
        weights = locked_view(weights / weights.mean())
    return locked_view(x), locked_view(y), weights


def as_batch(model: Model, dtype: np.dtype, x: Any, y: Any, weights: Any = None) -> Batch:
    """Check and convert one batch."""
    x, y, weights = shaped_batch(model, x, y, weights)
    check_targets(model, y)
    check_weights(weights)
    return converted_batch(model, dtype, x, y, weights)

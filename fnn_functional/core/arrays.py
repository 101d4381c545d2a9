"""Data as users hold it, turned into arrays of real numbers."""

import numbers
from collections.abc import Iterator
from typing import Any

import numpy as np

from fnn_functional.core.standin import StandIn, has_stand_in
from fnn_functional.core.trees import Array

_SLAB_ENTRIES = 1 << 18
_MISSING = ("NoneType", "NAType", "NaTType")  # by name, so that pandas is not imported


def as_numbers(argument: str, value: Any) -> Array:
    """Return a bool, integer or float array, with NaN for each missing value. A plain array is never copied."""
    if isinstance(value, StandIn) or (type(value) is np.ndarray and value.dtype.kind in "fiub"):
        return value
    if hasattr(value, "toarray"):
        raise TypeError(f"{argument}: expected a dense array; got a sparse one. Use {argument}.toarray().")
    listed = isinstance(value, (list, tuple))
    if listed and value and has_stand_in(value[0]):
        return np.stack([as_numbers(argument, row) for row in value])
    try:
        array = np.asanyarray(_unmasked(value))
    except ValueError as error:
        raise ValueError(f"{argument}: its rows must all have one length. ({error})") from error
    if array.dtype.kind == "O" and array.ndim:
        return _from_objects(argument, np.asarray(array))
    if array.dtype.kind not in "fiub":
        kinds = {"c": "complex numbers", "U": "text", "S": "text", "T": "text", "O": type(value).__name__}
        raise _not_numbers(argument, kinds.get(array.dtype.kind, str(array.dtype)))
    return np.asarray(array)


def _unmasked(value: Any) -> Any:
    if isinstance(value, (list, tuple)) and not set(map(type, value)) <= {float, int}:
        return [_unmasked(row) for row in value]
    if isinstance(value, np.ndarray) and hasattr(value, "mask") and value.dtype.kind in "fiubO":
        return np.where(value.mask, np.nan, np.asarray(value)) if np.any(value.mask) else np.asarray(value)
    return value


def _from_objects(argument: str, array: np.ndarray) -> np.ndarray:
    """Convert Python objects, as a DataFrame of mixed or nullable columns gives. Each type is looked at once."""
    kinds = set(map(type, array.flat))
    missing = {kind for kind in kinds if kind.__name__ in _MISSING}
    if wrong := {kind for kind in kinds - missing if not _is_real(kind)}:
        place, entry = next((place, entry) for place, entry in np.ndenumerate(array) if type(entry) in wrong)
        what = "text" if isinstance(entry, (str, bytes)) else type(entry).__name__
        raise _not_numbers(argument, what, f": {entry!r:.40}" + (f", in column {place[1]}" if array.ndim == 2 else ""))
    if missing:
        absent = np.fromiter((type(entry) in missing for entry in array.flat), bool, array.size)
        array = np.where(absent.reshape(array.shape), np.nan, array)
    try:
        return array.astype(np.float64)
    except OverflowError as error:
        raise ValueError(f"{argument}: holds a number that is too large for float64.") from error


def _not_numbers(argument: str, what: str, example: str = "") -> TypeError:
    hint = " To number labels, use names, numbers = np.unique(labels, return_inverse=True)." if what == "text" else ""
    return TypeError(f"{argument}: expected real numbers; got {what}{example}.{hint}")


def _is_real(kind: type) -> bool:
    return issubclass(kind, (numbers.Number, np.bool)) and not issubclass(kind, (complex, np.complexfloating))


def slabs(array: np.ndarray) -> Iterator[slice]:
    """Cut the rows into runs that are small enough to copy, so that a memory-mapped array is never read in whole."""
    rows = max(1, _SLAB_ENTRIES * len(array) // max(array.size, 1))
    return (slice(start, start + rows) for start in range(0, len(array), rows))


def check_finite(argument: str, array: np.ndarray, dtype: Any = np.float64) -> None:
    """Raise an error with the row and column of the first entry that is missing, or not finite as `dtype`."""
    if array.dtype.kind != "f":
        return
    for rows in slabs(array):
        with np.errstate(over="ignore"):
            finite = np.isfinite(array[rows].astype(dtype, copy=False))
        if not finite.all():
            row, *column = np.argwhere(~finite)[0]
            entry = array[(rows.start + row, *column)]
            what = f"{entry:g}, too large for {np.dtype(dtype)}," if np.isfinite(entry) else str(entry)
            raise ValueError(
                f"{argument}: {'NaN or a missing value' if np.isnan(entry) else what} at row {rows.start + row}, "
                f"column {', '.join(map(str, column)) or 0}. Fill it in or drop the row."
            )


def locked_view(array: np.ndarray) -> np.ndarray:
    """A read-only view, which leaves the flags of the user's own array alone."""
    view = array.view()
    view.setflags(write=False)
    return view

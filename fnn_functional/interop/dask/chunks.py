"""Arrays with any chunking, cut alike into blocks of whole rows."""

import math
from typing import Any

import dask
import dask.array as da
import numpy as np

from fnn_functional.core.arrays import as_numbers
from fnn_functional.core.trees import tree_map
from fnn_functional.nn.inputs import Batch, shaped_batch
from fnn_functional.nn.model import Model

_JOINED_ENTRIES = 1 << 24  # the most that joining column chunks may put into one block


def aligned(model: Model, x: Any, y: Any, weights: Any) -> Batch:
    """Check the shapes, and return Dask arrays with x's row chunks, none empty, and one chunk along the other axes."""
    arrays = _sized("x", x), _sized("y", y), None if weights is None else _sized("weights", weights)
    shaped_batch(model, *tree_map(_outline, arrays))
    x = arrays[0]
    if x.ndim != 2:
        raise ValueError(f"x: expected (rows, features); got shape {x.shape}.")
    heights = _heights(x)

    def cut(array: Any) -> Any:
        chunks = (heights, *[(size,) for size in array.shape[1:]])
        # Tasks, unlike Dask's peer-to-peer method, are simply run again when a worker dies.
        if isinstance(array, da.Array):
            return array.rechunk(chunks, method="tasks")
        return da.from_array(array, chunks, name=False)

    return tree_map(cut, arrays)


def _sized(argument: str, value: Any) -> Any:
    """A NumPy array, or a Dask array whose chunk sizes are known. Finding them takes a pass over the data."""
    if not dask.is_dask_collection(value):
        return as_numbers(argument, value)
    if not isinstance(value, da.Array) and not hasattr(type(value), "to_dask_array"):
        raise TypeError(f"{argument}: expected a Dask array or DataFrame; got {type(value).__name__}.")
    array = value if isinstance(value, da.Array) else value.to_dask_array()
    return array.copy().compute_chunk_sizes() if math.isnan(array.size) else array  # it works in place


def _outline(array: Any) -> np.ndarray:
    """An array of the same shape and kind that takes no memory. Objects are looked at later, block by block."""
    return np.broadcast_to(np.zeros((), float if array.dtype.char in "Og" else array.dtype), array.shape)


def _heights(x: Any) -> tuple[int, ...]:
    rows, columns = x.chunks if isinstance(x, da.Array) else ((len(x),), (0,))
    most = max(1, max(max(rows) * max(columns), _JOINED_ENTRIES) // x.shape[1])
    return tuple(min(most, height - start) for height in rows for start in range(0, height, most))

"""Gradients and training on Dask arrays, under Dask's current scheduler: a client's cluster, or else local threads."""

from fnn_functional.core.errors import import_extra

import_extra("dask.array", "dask")

from fnn_functional.interop.dask.gradient import value_and_grad  # noqa: E402
from fnn_functional.interop.dask.training import train  # noqa: E402

__all__ = ["train", "value_and_grad"]

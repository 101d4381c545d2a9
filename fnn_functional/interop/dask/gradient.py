"""The cost and gradient of all the rows, as a sum over blocks."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from fnn_functional.compiler.jit import jit
from fnn_functional.core.keys import as_key
from fnn_functional.core.trees import Array, Tree, tree_map
from fnn_functional.interop.dask.shards import Shards, shards_of
from fnn_functional.loops.engine import choose_engine, is_built_in
from fnn_functional.loops.run import Engine
from fnn_functional.nn.backprop import backpropagate, evaluate, penalized
from fnn_functional.nn.inputs import Batch, converted_batch
from fnn_functional.nn.model import Model, Params
from fnn_functional.nn.network import params_to_train
from fnn_functional.nn.options import PartKey, penalty

# A block is worked through in slabs, which bounds the memory for activations. Only whole slabs are compiled, so one
# program serves blocks of every size. The rest of a block takes NumPy about as long as Dask takes to start a task.
SLAB_ROWS = 4096


def value_and_grad(
    model: Model, params: Params, x: Any, y: Any, weights: Any = None, *, key: Any = None, engine: str = "auto"
) -> tuple[Array, Params]:
    """`ff.value_and_grad` of Dask arrays: the same up to rounding, whatever their chunks, and with the same dropout.

    x is (rows, inputs), y is as for `ff.cost`, and `weights` is (rows,). Any of them may be in memory instead.
    The parameters go to the data, and only sums come back. Each call reads the data, so persist it to call often.
    A missing or bad value is an error that gives its row.

    >>> import dask.array as da, fnn_functional as ff
    >>> x = da.from_array(np.array([[1.0], [2.0]]), chunks=1)
    >>> value_and_grad(ff.mlp((1, 1)), ((np.ones((1, 1)), np.zeros(1)),), x, [1, 4])
    (np.float64(2.0), ((array([[-4.]]), array([-2.])),))
    """
    params = params_to_train(model, params, key)
    key = as_key("key", key) if model.dropout else None
    chosen = choose_engine(engine, replace(model, init=None))
    return cost_and_gradient(shards_of(model, params[0][0].dtype, x, y, weights), params, key, chosen)


def cost_and_gradient(shards: Shards, params: Params, key: Any, engine: Engine) -> tuple[Array, Params]:
    model = _unpenalized(shards.model)
    on_slab = partial(_slab_gradient, model, params, key, _whole_slab_gradient(model, engine))
    cost, grads = shards.sum(partial(block_share, on_slab, shards.rows))
    grads = tree_map(lambda leaf: leaf.astype(shards.dtype), grads)
    return shards.dtype.type(cost + _penalties(shards.model, params)), penalized(shards.model, params, grads)


def cost_alone(shards: Shards, params: Params) -> Array:
    on_slab = partial(_slab_cost, _unpenalized(shards.model), params)
    return shards.sum(partial(block_share, on_slab, shards.rows)) + _penalties(shards.model, params)


def block_share(mean_of: Callable[[int, Batch], Tree], rows: int, first_row: int, block: Batch) -> Tree:
    """A block's part of a mean over all the `rows`, in float64. Each slab counts as much as it has rows."""
    total = None
    for start in range(0, len(block[0]), SLAB_ROWS):
        slab: Any = tuple(None if array is None else array[start : start + SLAB_ROWS] for array in block)
        share = tree_map(partial(np.multiply, len(slab[0]) / rows, dtype=np.float64), mean_of(first_row + start, slab))
        total = share if total is None else tree_map(np.add, total, share)
    return total


def _unpenalized(model: Model) -> Model:
    return replace(model, init=None, l1=0.0, l2=0.0)


def _penalties(model: Model, params: Params) -> Array:
    return sum(penalty(model.l1, model.l2, layer[0]) for layer in params)


def _slab_cost(model: Model, params: Params, first_row: int, slab: Batch) -> Array:
    return evaluate(model, params, *converted_batch(model, params[0][0].dtype, *slab))


def _whole_slab_gradient(model: Model, engine: Engine) -> Callable[..., Tree]:
    if engine == "numpy":
        return partial(_gradient, model)
    # A user's pieces may have changed since the last call, so they are traced afresh.
    return partial(_kept_gradient, model) if is_built_in(model) else jit(partial(_gradient, model))


def _slab_gradient(model: Model, params: Params, key: Any, whole: Callable, first_row: int, slab: Batch) -> Tree:
    function = whole if len(slab[0]) == SLAB_ROWS else partial(_gradient, model)
    return function(params, slab, PartKey(key, np.uint64(first_row)) if model.dropout else None)


def _gradient(model: Model, params: Params, slab: Batch, key: PartKey | None) -> Tree:
    return backpropagate(model, params, *converted_batch(model, params[0][0].dtype, *slab), key)


def _kept_gradient(*arguments: Any) -> Tree:
    """This travels by name, so each worker keeps its traces. A pickled `jit` would arrive with none."""
    return _compiled_gradient(*arguments)


_compiled_gradient = jit(_gradient)

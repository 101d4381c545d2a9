"""The Hessian of the cost, times a vector: the directional derivative of backpropagation."""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import numpy as np

from fnn_functional.compiler.jit import jit
from fnn_functional.core.dual import as_direction, jvp
from fnn_functional.core.standin import has_stand_in
from fnn_functional.core.trees import Array, tree_map
from fnn_functional.loops.engine import choose_engine, is_built_in
from fnn_functional.nn.backprop import backpropagate
from fnn_functional.nn.inputs import as_batch
from fnn_functional.nn.model import Model, Params
from fnn_functional.nn.params import as_params


def hvp(
    model: Model,
    params: Params,
    x: Any,
    y: Any,
    vector: Params,
    weights: Any = None,
    *,
    key: Any = None,
    engine: str = "auto",
) -> Params:
    """The exact Hessian of `cost` times `vector`. Both it and the result are shaped like `params`.

    Dropout acts only with a `key`. `engine` is chosen as in `train`, since a solver calls this many times: the first
    compiled call for a model and its shapes takes a moment. For a single product, pass `engine="numpy"`.

    >>> import numpy as np, fnn_functional as ff
    >>> model = ff.mlp((1, 1))
    >>> hvp(model, ff.init(model), [[1], [3]], [0, 0], ((np.ones((1, 1)), np.zeros(1)),))
    ((array([[10.]]), array([4.])),)
    """
    params = as_params(model, params)
    arrays = params, as_direction("vector", params, vector), *as_batch(model, params[0][0].dtype, x, y, weights)
    try:
        compiled = _compiled(model, engine)
    except TypeError:  # a piece of the user's has no hash
        compiled = _compiled.__wrapped__(model, engine)
    if compiled is None or has_stand_in((arrays, key)):
        return _product(model, *arrays, key)
    return tree_map(np.array, compiled(*arrays, key))  # writable, as on NumPy


@lru_cache(maxsize=32)  # looking through a model's pieces takes longer than a small compiled product
def _compiled(model: Model, engine: str) -> Callable[..., Params] | None:
    model = replace(model, init=None)
    if choose_engine(engine, model) == "numpy":
        return None
    if is_built_in(model):
        return partial(_compiled_product, model)
    return lambda *arrays: jit(partial(_product, model))(*arrays)  # traced afresh, as a user's pieces may have changed


def _product(model: Model, params: Params, vector: Params, x: Array, y: Array, weights: Array, key: Any) -> Params:
    return jvp(lambda point: backpropagate(model, point, x, y, weights, key, with_cost=False)[1], params, vector)[1]


_compiled_product = jit(_product)

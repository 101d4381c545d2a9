"""Making and checking parameters."""

from typing import Any

import numpy as np

from fnn_functional.core.arrays import as_numbers
from fnn_functional.core.errors import whole_number
from fnn_functional.core.keys import subkey
from fnn_functional.core.trees import frozen_copy
from fnn_functional.nn.model import Model, Params
from fnn_functional.nn.schemes import SCHEMES

_FLOATS = (np.dtype(np.float32), np.dtype(np.float64))


def init(model: Model, seed: int = 0, dtype: Any = "float64") -> Params:
    """Draw read-only parameters: ((weight, bias), ...), where a weight is (inputs, outputs) and biases are 0.

    Without `mlp(init=...)`, a layer of the ReLU family gets He's variance and any other gets Glorot's.
    With layer norm, a hidden layer also has a gain of 1 and a shift of 0.

    >>> from fnn_functional import mlp
    >>> [(weight.shape, bias.shape) for weight, bias in init(mlp((3, 5, 2)))]
    [((3, 5), (5,)), ((5, 2), (2,))]
    """
    check_model_type(model)
    seed = whole_number("seed", seed)
    if dtype not in (*_FLOATS, np.float32, np.float64, float):
        raise ValueError(f"dtype: expected float32 or float64; got {dtype!r}.")

    def layer(index: int, rectifier: bool) -> tuple[np.ndarray, ...]:
        shape: Any = model.shapes[index][0]
        scheme = model.init or ("he" if rectifier else "glorot")
        draw = SCHEMES[scheme] if isinstance(scheme, str) else scheme
        weight = as_numbers("init", draw(int(subkey(seed, index)), shape)).astype(dtype)
        if weight.shape != shape:
            raise ValueError(f"init: the function must give shape {shape}; got {weight.shape}.")
        if not np.isfinite(weight).all():
            raise ValueError(f"init: the function gave NaN or an infinity for layer {index}.")
        zeros, ones = np.zeros(shape[1], dtype), np.ones(shape[1], dtype)
        return (weight, zeros, ones, zeros)[: len(model.shapes[index])]

    activations = (*model.hidden, model.output)
    return frozen_copy(tuple(layer(index, activation.rectifier) for index, activation in enumerate(activations)))


def check_model_type(model: Any) -> None:
    if not isinstance(model, Model):
        raise TypeError(f"model: expected a model from ff.mlp; got {type(model).__name__}.")


def as_params(model: Model, params: Any) -> Params:
    """Return parameters whose shapes fit the model and which share one float dtype, or say what is wrong."""
    try:  # the usual case, which every call of `forward` pays for
        dtype = params[0][0].dtype
        if dtype in _FLOATS and model.leaf_shapes == [a.dtype is dtype and a.shape for layer in params for a in layer]:
            return params
    except (AttributeError, TypeError, LookupError):
        pass
    return _converted(model, params)


def _converted(model: Model, params: Any) -> Params:
    check_model_type(model)
    if hasattr(params, "params"):
        raise TypeError(f"params: got a {type(params).__name__}. Pass its .params.")
    if not isinstance(params, (tuple, list)) or not all(isinstance(layer, (tuple, list)) for layer in params):
        raise TypeError(f"params: expected ((weight, bias), ...), as ff.init gives; got {type(params).__name__}.")
    if len(params) != len(model.shapes):
        raise ValueError(f"params: the model has {len(model.shapes)} layers; got {len(params)}.")
    layers = [[as_numbers("params", leaf) for leaf in layer] for layer in params]
    for index, (layer, expected) in enumerate(zip(layers, model.shapes, strict=True)):
        if (shapes := tuple(leaf.shape for leaf in layer)) != expected:
            raise ValueError(f"params[{index}]: expected shapes {expected}, weight (inputs, outputs); got {shapes}.")
    floats = {leaf.dtype for layer in layers for leaf in layer if leaf.dtype.kind == "f"} or {np.dtype(np.float64)}
    if len(floats) > 1 or not floats <= set(_FLOATS):
        raise ValueError(f"params: expected all float32 or all float64; got {' and '.join(sorted(map(str, floats)))}.")
    (dtype,) = floats
    return tuple(tuple(leaf.astype(dtype, copy=False) for leaf in layer) for layer in layers)

"""The network's public functions: each checks its arguments, then calls `backprop.py`."""

from collections.abc import Callable
from typing import Any

from fnn_functional.core.arrays import as_numbers
from fnn_functional.core.trees import Array
from fnn_functional.nn.backprop import backpropagate, backward_pass, evaluate, forward_pass, layer_gradient, record
from fnn_functional.nn.inputs import as_batch, as_dtype, shaped_inputs
from fnn_functional.nn.model import Model, Params
from fnn_functional.nn.params import as_params


def forward(model: Model, params: Params, x: Any, *, key: Any = None, logits: bool = False) -> Array:
    """Map (rows, inputs) to (rows, outputs), or one (inputs,) row to (outputs,).

    Dropout acts only with a `key`. `logits=True` leaves out the output activation.

    >>> import numpy as np, fnn_functional as ff
    >>> forward(ff.mlp((2, 1)), ((np.array([[1.0], [2.0]]), np.array([0.5])),), [[1, 1], [0, 1]])
    array([[3.5],
           [2.5]])
    """
    params = as_params(model, params)
    x = as_dtype(shaped_inputs(model, x), params[0][0].dtype)
    _, z = forward_pass(model, params, x, key, None)
    return z if logits else model.output.forward(z)


def cost(model: Model, params: Params, x: Any, y: Any, weights: Any = None, *, key: Any = None) -> Array:
    """The mean over rows of weight × loss, plus the penalties. x is (rows, inputs) and `weights` is (rows,).

    y is (rows, outputs). It may be (rows,) for one output, or for class numbers with ce.

    >>> import numpy as np, fnn_functional as ff
    >>> float(cost(ff.mlp((1, 1)), ((np.ones((1, 1)), np.zeros(1)),), [[1], [2]], [1, 4]))
    2.0
    """
    params = as_params(model, params)
    return evaluate(model, params, *as_batch(model, params[0][0].dtype, x, y, weights), key)


def grad(model: Model, params: Params, x: Any, y: Any, weights: Any = None, *, key: Any = None) -> Params:
    """The gradient of `cost`, shaped like `params`. A model with dropout needs a `key`.

    >>> import numpy as np, fnn_functional as ff
    >>> grad(ff.mlp((1, 1)), ((np.ones((1, 1)), np.zeros(1)),), [[1], [2]], [1, 4])
    ((array([[-4.]]), array([-2.])),)
    """
    params = params_to_train(model, params, key)
    return backpropagate(model, params, *as_batch(model, params[0][0].dtype, x, y, weights), key, with_cost=False)[1]


def value_and_grad(
    model: Model, params: Params, x: Any, y: Any, weights: Any = None, *, key: Any = None
) -> tuple[Array, Params]:
    """`cost` and `grad`, from one forward pass.

    >>> import numpy as np, fnn_functional as ff
    >>> value_and_grad(ff.mlp((1, 1)), ((np.ones((1, 1)), np.zeros(1)),), [[1], [2]], [1, 4])
    (np.float64(2.0), ((array([[-4.]]), array([-2.])),))
    """
    params = params_to_train(model, params, key)
    return backpropagate(model, params, *as_batch(model, params[0][0].dtype, x, y, weights), key)


def vjp(
    model: Model, params: Params, x: Any, *, key: Any = None, logits: bool = False
) -> tuple[Array, Callable[[Any], tuple[Params, Array]]]:
    """Return `forward`'s output and its pullback, for a loss of your own.

    The pullback maps a gradient shaped like the output to (the gradient for params, the gradient for x).
    It sums over the rows and adds no penalty.

    >>> import numpy as np, fnn_functional as ff
    >>> out, pullback = vjp(ff.mlp((1, 1)), ((np.array([[3.0]]), np.zeros(1)),), [[2.0]])
    >>> pullback(np.ones_like(out))
    (((array([[2.]]), array([1.])),), array([[3.]]))
    """
    params = params_to_train(model, params, key)
    dtype = params[0][0].dtype
    x = as_dtype(shaped_inputs(model, x), dtype).copy()  # the pullback must not see later changes to x,
    tape = record(model, params, x.reshape(-1, x.shape[-1]), key)
    out = tape.logits if logits else model.output.forward(tape.logits)
    shape = (*x.shape[:-1], model.sizes[-1])

    def pullback(d_out: Any) -> tuple[Params, Array]:
        d_out = as_numbers("d_out", d_out)
        if d_out.shape != shape:
            raise ValueError(f"d_out: expected the output's shape {shape}; got {d_out.shape}.")
        d_out = as_dtype(d_out, dtype).reshape(out.shape)
        delta = d_out if logits else model.output.backward(tape.logits, out, d_out)
        signals, d_x = backward_pass(model, params, tape, delta, to_inputs=True)
        return tuple(map(layer_gradient, signals)), d_x.reshape(x.shape)

    return out.reshape(shape).copy(), pullback  # nor to the output


def params_to_train(model: Model, params: Any, key: Any) -> Params:
    params = as_params(model, params)
    if model.dropout and key is None:
        raise ValueError(
            "key: this model has dropout, so its gradient needs a key. In a step, pass key=state.key. "
            "For the gradient without dropout, use dataclasses.replace(model, dropout=0)."
        )
    return params

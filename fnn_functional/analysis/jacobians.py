"""Derivatives that keep the rows apart. Each is made from the signals of the one backward pass."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from fnn_functional.analysis.memory import check_fits
from fnn_functional.core.dual import jvp
from fnn_functional.core.errors import look_up
from fnn_functional.core.trees import Array, tree_map
from fnn_functional.nn.backprop import Signal, Tape, backward_pass, loss_delta, penalized, prediction_for_loss, record
from fnn_functional.nn.inputs import as_batch, as_dtype, shaped_batch, shaped_inputs
from fnn_functional.nn.model import Model, Params
from fnn_functional.nn.network import forward
from fnn_functional.nn.params import as_params

_GROUP_ENTRIES = 1 << 20  # outputs share a backward pass until its deltas have this many entries
_MANY_OUTPUTS = 8  # for each input; past that, a forward pass for each input is the shorter way


def per_example_grads(model: Model, params: Params, x: Any, y: Any, weights: Any = None, *, key: Any = None) -> Params:
    """Each row's gradient: a tree like `params` with a leading axis of rows, whose mean over that axis is `grad`.

    So each row's includes its weight and the penalties. Dropout acts only with a `key`.

    >>> import numpy as np, fnn_functional as ff
    >>> ((d_weight, d_bias),) = per_example_grads(ff.mlp((1, 1)), ((np.ones((1, 1)), np.zeros(1)),), [[1], [2]], [0, 4])
    >>> d_weight.shape, d_bias.ravel()
    ((2, 1, 1), array([ 2., -4.]))
    """
    params = as_params(model, params)
    dtype, batch = params[0][0].dtype, shaped_batch(model, x, y, weights)
    shape, copies = (len(batch[0]), parameter_count(model)), 1 + bool(model.l1) + bool(model.l2)
    check_fits("per_example_grads: the result", shape, dtype, copies, "Pass fewer rows at a time.")
    x, y, weights = as_batch(model, dtype, *batch)
    tape = record(model, params, x, key)
    delta = loss_delta(model, tape.logits, prediction_for_loss(model, tape.logits), y)
    signals, _ = backward_pass(model, params, tape, delta if weights is None else weights[:, None] * delta)
    return penalized(model, params, tuple(map(_row_gradients, signals)))


def jacobian(
    model: Model, params: Params, x: Any, wrt: str = "inputs", *, key: Any = None, logits: bool = False
) -> Array | Params:
    """The derivative of each output of `forward`, row by row.

    For `wrt="inputs"` it is (rows, outputs, inputs). For `wrt="params"` it is a tree like `params`, with leading axes
    (rows, outputs). One (inputs,) row gives no axis of rows. `key` and `logits` are as for `forward`.

    >>> import numpy as np, fnn_functional as ff
    >>> jacobian(ff.mlp((2, 1)), ((np.array([[3.0], [4.0]]), np.zeros(1)),), [[1, 1]])
    array([[[3., 4.]]])
    """
    params, x = as_params(model, params), shaped_inputs(model, x)
    columns, copies = look_up("wrt", wrt, {"inputs": (model.sizes[0], 2), "params": (parameter_count(model), 1)})
    leading = (*x.shape[:-1], model.sizes[-1])
    check_fits("jacobian: the result", (*leading, columns), params[0][0].dtype, copies, "Pass fewer rows at a time.")
    if wrt == "inputs" and model.sizes[-1] > _MANY_OUTPUTS * columns:
        outputs_of, x = partial(forward, model, params, key=key, logits=logits), as_dtype(x, params[0][0].dtype)
        return np.stack([jvp(outputs_of, x, np.broadcast_to(unit, x.shape))[1] for unit in np.eye(columns)], axis=-1)
    tape = _recorded(model, params, x, key)
    if wrt == "params":
        signals, _ = _pull_back(model, params, tape, range(model.sizes[-1]), logits)
        return tree_map(lambda leaf: leaf.reshape(*leading, *leaf.shape[1:]), tuple(map(_row_gradients, signals)))
    groups = _output_groups(model, len(tape.logits))
    parts = [_pull_back(model, params, tape, outputs, logits, to_inputs=True)[1] for outputs in groups]
    return np.concatenate([part.reshape(*x.shape[:-1], -1, columns) for part in parts], axis=-2)


def ntk(model: Model, params: Params, x1: Any, x2: Any = None, *, logits: bool = False) -> Array:
    """The empirical neural tangent kernel, (rows1, rows2), summed over the outputs. Left out, `x2` is `x1`.

    Entry (i, j) is the inner product of the two rows' Jacobians for the parameters, but no Jacobian is formed.
    One (inputs,) row gives no axis of its own. `logits=True` leaves out the output activation.

    >>> import fnn_functional as ff
    >>> model = ff.mlp((1, 1))
    >>> ntk(model, ff.init(model), [[1], [2]])
    array([[2., 3.],
           [3., 5.]])
    """
    params, x1 = as_params(model, params), shaped_inputs(model, x1, "x1")
    sides = [x1] if x2 is None else [x1, shaped_inputs(model, x2, "x2")]
    shape = (*x1.shape[:-1], *sides[-1].shape[:-1])
    check_fits("ntk: the kernel", shape, params[0][0].dtype, 3, "Make it in blocks: ntk(model, params, x1[:1000], x2).")
    tapes = [_recorded(model, params, x) for x in sides]

    def terms() -> Iterator[Array]:
        for outputs in _output_groups(model, max(len(tape.logits) for tape in tapes)):
            signals = [_pull_back(model, params, tape, outputs, logits)[0] for tape in tapes]
            yield from map(partial(_layer_kernel, len(outputs)), signals[0], signals[-1])

    return sum(terms(), np.zeros((), params[0][0].dtype)).reshape(shape)


def parameter_count(model: Model) -> int:
    return sum(map(math.prod, model.leaf_shapes))


def _recorded(model: Model, params: Params, x: Array, key: Any = None) -> Tape:
    return record(model, params, as_dtype(x, params[0][0].dtype).reshape(-1, x.shape[-1]), key)


def _output_groups(model: Model, rows: int) -> list[range]:
    outputs, size = range(model.sizes[-1]), max(1, _GROUP_ENTRIES // (rows * sum(model.sizes)))
    return [outputs[start : start + size] for start in outputs[::size]]


def _pull_back(
    model: Model, params: Params, tape: Tape, outputs: range, logits: bool, to_inputs: bool = False
) -> tuple[list[Signal], Array]:
    """One backward pass for several outputs: each row is repeated, and each repeat follows one output."""
    rows, width = tape.logits.shape

    def repeated(array: Array) -> Array:
        return np.broadcast_to(array[:, None], (rows, len(outputs), array.shape[1])).reshape(-1, array.shape[1])

    tape = tree_map(repeated, tape)
    units = np.eye(len(outputs), width, outputs.start, tape.logits.dtype)
    delta = np.asarray(np.tile(units, (rows, 1)), like=tape.logits)
    if not logits:
        delta = model.output.backward(tape.logits, model.output.forward(tape.logits), delta)
    return backward_pass(model, params, tape, delta, to_inputs)


def _row_gradients(signal: Signal) -> tuple[Array, ...]:
    """`layer_gradient` without its sum over the rows."""
    x, delta, normalized, d_scaled = signal
    affine = x[:, :, None] * delta[:, None, :], delta
    return affine if normalized is None else (*affine, d_scaled * normalized, d_scaled)


def _layer_kernel(repeats: int, one: Signal, other: Signal) -> Array:
    """A weight's gradient is the outer product of x and δ, so two have the inner product (x · x')(δ · δ')."""

    def inner(a: Array, b: Array) -> Array:  # summed over each row's repeats
        return a.reshape(-1, repeats * a.shape[1]) @ b.reshape(-1, repeats * b.shape[1]).T

    kernel = (one.x[::repeats] @ other.x[::repeats].T + 1) * inner(one.delta, other.delta)  # the 1 is the bias's input
    if one.normalized is None:
        return kernel
    return kernel + inner(*(np.hstack([side.d_scaled * side.normalized, side.d_scaled]) for side in (one, other)))

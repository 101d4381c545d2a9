"""Backpropagation, written once. Arguments here are already checked; `network.py` has the public functions.

For each layer, with rows as examples:

    forward     z = x W + b           a = f(z)
    backward    δ = da f'(z)          dx = δ Wᵀ
    gradient    dW = xᵀ δ             db = Σ δ over the rows
"""

from typing import Any, NamedTuple

from fnn_functional.core.trees import Array
from fnn_functional.nn.model import Model, Params
from fnn_functional.nn.options import dropout_mask, normalize, normalize_backward, penalty, penalty_backward

# What a hidden layer remembers for the way back: (x, normalized, factor, z, a, mask), with None for unused options.
Memory = tuple[Array, Array, Array, Array, Array, Array]


class Tape(NamedTuple):
    """The record of a forward pass."""

    hidden: list[Memory]
    features: Array  # the last layer's input
    logits: Array  # its weighted input


class Signal(NamedTuple):
    """All that a layer's gradient is made from. Each array has one row an example."""

    x: Array
    delta: Array  # the gradient for x W + b
    normalized: Array = None  # with layer norm: what the gain multiplies,
    d_scaled: Array = None  # and the gradient for normalized × gain + shift


def forward_pass(model: Model, params: Params, x: Array, key: Any, memories: list[Memory] | None) -> tuple[Any, Any]:
    """Return the last layer's input and its logits. With a list of `memories`, add each hidden layer's to it."""
    normalized = factor = mask = None
    for layer, activation in enumerate(model.hidden):
        z = x @ params[layer][0] + params[layer][1]
        if model.layer_norm:
            gain, shift = params[layer][2:]
            normalized, factor = normalize(z)
            z = normalized * gain + shift
        out = a = activation.forward(z)
        if key is not None and model.dropout:
            mask = dropout_mask(model.dropout, key, layer, a)
            out = a * mask
        if memories is not None:
            memories.append((x, normalized, factor, z, a, mask))
        x = x + out if model.residual and model.skips(layer) else out
    weight, bias = params[-1]
    return x, x @ weight + bias


def record(model: Model, params: Params, x: Array, key: Any = None) -> Tape:
    """Run forward, and keep what the backward pass needs."""
    memories: list[Memory] = []
    return Tape(memories, *forward_pass(model, params, x, key, memories))


def backward_pass(
    model: Model, params: Params, tape: Tape, delta: Array, to_inputs: bool = False
) -> tuple[list[Signal], Array]:
    """Carry `delta`, the gradient for the logits, back through the layers.

    Returns each layer's signal, first layer first, and the gradient for the network's input if `to_inputs`.
    """
    signals, d_skipped = [Signal(tape.features, delta)], None

    def through_weight(layer: int) -> Array:
        d_x = delta @ params[layer][0].T
        return d_x if d_skipped is None else d_x + d_skipped

    for layer in reversed(range(len(model.hidden))):
        x, normalized, factor, z, a, mask = tape.hidden[layer]
        d_out = through_weight(layer + 1)
        d_skipped = d_out if model.skips(layer) else None
        delta = d_scaled = model.hidden[layer].backward(z, a, d_out if mask is None else d_out * mask)
        if model.layer_norm:
            delta = normalize_backward(normalized, factor, d_scaled * params[layer][2])
        signals.append(Signal(x, delta, normalized, d_scaled))
    return signals[::-1], through_weight(0) if to_inputs else None


def layer_gradient(signal: Signal) -> tuple[Array, ...]:
    """Sum a layer's signal over the rows, into the gradient for its parameters."""
    x, delta, normalized, d_scaled = signal
    affine = x.T @ delta, delta.sum(axis=0)
    return affine if normalized is None else (*affine, (d_scaled * normalized).sum(axis=0), d_scaled.sum(axis=0))


def prediction_for_loss(model: Model, logits: Array) -> Array:
    return logits if model.loss.from_logits else model.output.forward(logits)


def loss_delta(model: Model, logits: Array, prediction: Array, y: Array) -> Array:
    """The gradient of each row's loss for its logits."""
    d_prediction = model.loss.backward(prediction, y)
    return d_prediction if model.loss.from_logits else model.output.backward(logits, prediction, d_prediction)


def total_cost(model: Model, params: Params, prediction: Array, y: Array, weights: Array | None) -> Array:
    """The mean over rows of weight × loss, plus the penalties."""
    losses = model.loss.forward(prediction, y)
    cost = (losses if weights is None else weights * losses).sum() / len(y)
    if model.l1 or model.l2:
        cost = cost + sum(penalty(model.l1, model.l2, layer[0]) for layer in params)
    return cost


def penalized(model: Model, params: Params, grads: Params) -> Params:
    """Add the penalties' gradient."""
    if not (model.l1 or model.l2):
        return grads
    pairs = zip(params, grads, strict=True)
    return tuple((penalty_backward(model.l1, model.l2, layer[0], grad[0]), *grad[1:]) for layer, grad in pairs)


def evaluate(model: Model, params: Params, x: Array, y: Array, weights: Array | None, key: Any = None) -> Array:
    """The cost alone."""
    _, logits = forward_pass(model, params, x, key, None)
    return total_cost(model, params, prediction_for_loss(model, logits), y, weights)


def backpropagate(
    model: Model, params: Params, x: Array, y: Array, weights: Array | None, key: Any, with_cost: bool = True
) -> tuple[Array, Params]:
    """The cost, or None without `with_cost`, and its gradient."""
    tape = record(model, params, x, key)
    prediction = prediction_for_loss(model, tape.logits)
    cost = total_cost(model, params, prediction, y, weights) if with_cost else None
    share = 1 / len(x) if weights is None else weights[:, None] / len(x)  # each row's share of the mean
    signals, _ = backward_pass(model, params, tape, share * loss_delta(model, tape.logits, prediction, y))
    return cost, penalized(model, params, tuple(map(layer_gradient, signals)))

"""scikit-learn's network, starting point and objective, in terms of ours."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fnn_functional.core.trees import Array
from fnn_functional.interop.sklearn.arguments import ACTIVATIONS, Arguments
from fnn_functional.nn.activations import Activation
from fnn_functional.nn.backprop import backpropagate
from fnn_functional.nn.losses import LOSSES, Loss
from fnn_functional.nn.model import Model, Params, mlp
from fnn_functional.nn.options import penalty


def _poisson(logits: Array, y: Array) -> Array:
    """Half the Poisson deviance of the mean exp(logits)."""
    return (y * (np.log(np.where(y > 0, y, 1)) - logits) - y + np.exp(logits)).sum(axis=-1)


def _poisson_derivative(logits: Array, y: Array) -> Array:
    return np.exp(logits) - y


EXP = Activation(np.exp, np.exp, name="exp")
POISSON = Loss(_poisson, _poisson_derivative, from_logits=True, name="poisson", targets="values")

# The output and the loss that go with each `out_activation_`.
_HEADS: dict[str, tuple[str | Activation, Loss]] = {
    "identity": ("linear", LOSSES["mse"]),
    "exp": (EXP, POISSON),
    "logistic": ("sigmoid", LOSSES["bce"]),
    "softmax": ("softmax", LOSSES["ce"]),
}


def network(arguments: Arguments, inputs: int, outputs: int, out_activation: str) -> Model:
    sizes = (inputs, *arguments.hidden_layer_sizes, outputs)
    return mlp(sizes, ACTIVATIONS[arguments.activation], *_HEADS[out_activation])


def initial_params(arguments: Arguments, model: Model, dtype: np.dtype) -> Params:
    """Glorot's uniform draw, for biases too, in the order that gives scikit-learn's numbers for one `random_state`."""
    spread = 2 if arguments.activation == "logistic" else 6

    def layer(shapes: tuple[tuple[int, ...], ...]) -> tuple[Array, ...]:
        bound = (spread / sum(shapes[0])) ** 0.5
        return tuple(arguments.random_state.uniform(-bound, bound, shape).astype(dtype) for shape in shapes)

    return tuple(map(layer, model.shapes))


def with_capped_log_loss(model: Model, dtype: np.dtype) -> Model:
    """scikit-learn's loss curve and stopping rule take no probability as less than eps. Gradients stay exact."""
    cap, exact = -math.log(np.finfo(dtype).eps), model.loss.value
    capped = {
        "ce": lambda logits, y: np.minimum(exact(logits, y), cap),
        "bce": lambda logits, y: exact(np.clip(logits, -cap, cap), y),
    }
    return replace(model, loss=replace(model.loss, value=capped.get(str(model.loss.name), exact)))


class Evaluation(NamedTuple):
    cost: Array  # what `grads` is the gradient of
    loss: Array  # what scikit-learn reports: it averages the squared error over the outputs, though not its gradient
    grads: Params


def evaluate(model: Model, alpha: float, params: Params, x: Array, y: Array, weights: Array | None) -> Evaluation:
    """The cost is (Σ weight × loss + alpha ΣW² / 2) / Σ weight, where the loss of a regression is half our mse."""
    squared = model.loss.name == "mse"
    per_weight: Array
    if weights is None:
        weights, per_weight = np.ones(len(y), y.dtype), 1 / len(y)
    else:
        total = weights.sum()
        per_weight = 1 / np.where(total > 0, total, np.inf)  # a batch with no weight adds nothing
    shares = weights * (per_weight * len(y) * (0.5 if squared else 1))
    misfit, grads = backpropagate(model, params, x, y, shares, None)
    l2 = alpha * per_weight
    shrinkage = l2 * sum(penalty(0, 1, weight) for weight, _ in params)
    grads = tuple(
        (d_weight + l2 * weight, d_bias) for (weight, _), (d_weight, d_bias) in zip(params, grads, strict=True)
    )
    return Evaluation(misfit + shrinkage, misfit / (y.shape[1] if squared else 1) + shrinkage, grads)

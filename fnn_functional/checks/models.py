"""The check for a whole model."""

from typing import Any

import numpy as np
from numpy import ndarray

from fnn_functional.checks.functions import leaf_names
from fnn_functional.checks.judge import choose_probes, generator, judge
from fnn_functional.checks.objective import Arrays, Objective, Point
from fnn_functional.checks.report import Report
from fnn_functional.core.trees import tree_leaves, unflatten
from fnn_functional.nn.backprop import evaluate, loss_delta, prediction_for_loss
from fnn_functional.nn.inputs import as_batch
from fnn_functional.nn.model import Model, Params
from fnn_functional.nn.network import grad, vjp
from fnn_functional.nn.params import as_params


def check_model(
    model: Model,
    params: Params,
    x: Any,
    y: Any,
    weights: Any = None,
    *,
    key: Any = 0,
    method: str = "auto",
    seed: int = 0,
) -> Report:
    """Check the gradient of a model's cost, for its parameters and for its inputs x."""
    params, rng = as_params(model, params), generator(seed)
    x, y, weights = as_batch(model, np.dtype(np.float64), x, y, weights)

    def cost(arrays: Arrays) -> ndarray:
        return evaluate(model, unflatten(params, arrays[:-1]), arrays[-1], y, weights, key)

    def gradient(arrays: Arrays) -> Arrays:
        layers, x = unflatten(params, arrays[:-1]), arrays[-1]
        logits, pullback = vjp(model, layers, x, key=key, logits=True)
        share = 1 / len(x) if weights is None else weights[:, None] / len(x)
        _, d_x = pullback(share * loss_delta(model, logits, prediction_for_loss(model, logits), y))
        return [*tree_leaves(grad(model, layers, x, y, weights, key=key)), d_x]

    arrays = [np.array(leaf, np.float64, order="C") for leaf in [*tree_leaves(params), x]]
    point = Point(Objective([*leaf_names("params", params), "x"], cost, gradient), arrays)
    with np.errstate(all="ignore"):
        last = len(arrays) - 1
        probes = choose_probes(point, range(last), method, rng) + choose_probes(point, [last], method, rng)
        return judge(point, probes, rng, {"the number of rows": len(x)})

"""scikit-learn's sgd and adam, chained from our parts."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fnn_functional.core.trees import Tree, tree_map
from fnn_functional.interop.sklearn.arguments import Arguments
from fnn_functional.optim.base import Optimizer, chain
from fnn_functional.optim.parts import momentum, scale_by_adam, scale_by_rate


def optimizer_at(arguments: Arguments) -> Callable[[Any], Optimizer]:
    """Return the optimizer as a function of the rate, which changes between epochs and so may be traced."""
    if arguments.solver == "sgd":
        # The rate comes first, so the velocity holds past steps at the rates that they were taken with.
        velocity = momentum(arguments.momentum, arguments.nesterovs_momentum)
        return lambda rate: chain(scale_by_rate(lambda count: rate), velocity)
    adam = _adam_with_plain_epsilon(arguments.beta_1, arguments.beta_2, arguments.epsilon)
    return lambda rate: chain(adam, scale_by_rate(lambda count: rate))


def _adam_with_plain_epsilon(b1: float, b2: float, epsilon: float) -> Optimizer:
    """The moments of `scale_by_adam`, with epsilon added before the bias correction where it adds it after."""
    adam = scale_by_adam(b1, b2)

    def update(grads: Tree, opt_state: Tree, params: Tree) -> tuple[Tree, Tree]:
        _, moments = adam.update(grads, opt_state, params)
        gain = (1 - b2 ** moments["count"]) ** 0.5 / (1 - b1 ** moments["count"])
        return tree_map(lambda m, v: gain * m / (np.sqrt(v) + epsilon), moments["mean"], moments["square"]), moments

    return Optimizer(adam.init, update)

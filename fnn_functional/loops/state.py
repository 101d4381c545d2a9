"""The state of training, and the step from one state to the next."""

from typing import Any, NamedTuple

import numpy as np

from fnn_functional.core.arrays import as_numbers
from fnn_functional.core.keys import as_seed, subkey
from fnn_functional.core.standin import cast
from fnn_functional.core.trees import Array, Tree, frozen_copy, read_only, tree_leaves, tree_map
from fnn_functional.nn.model import Model
from fnn_functional.nn.network import grad
from fnn_functional.optim.base import Optimizer, check_optimizer

_STEP_STREAM = 2**61  # apart from the streams that `init` draws from with the same seed


class State(NamedTuple):
    """All that a step reads and replaces. `step` counts the steps taken."""

    params: Tree
    opt_state: Tree
    step: int
    seed: int

    @property
    def key(self) -> Array:
        """This step's random key, a function of (seed, step)."""
        return subkey(subkey(self.seed, _STEP_STREAM), self.step)

    def __repr__(self) -> str:
        count = sum(np.size(leaf) for leaf in tree_leaves(self.params))
        return f"State(step={self.step}, seed={self.seed}, {count:,} parameters)"


def start(optimizer: Optimizer, params: Tree, seed: int = 0) -> State:
    """The state before any step, with a read-only copy of `params`, which may be any tree.

    >>> import fnn_functional as ff
    >>> start(ff.adam(0.01), ff.init(ff.mlp((2, 3, 1))))
    State(step=0, seed=0, 13 parameters)
    """
    check_optimizer(optimizer)
    if isinstance(params, State):
        raise TypeError("params: got a State. Pass its .params.")

    def floating(leaf: Any) -> Array:
        leaf = as_numbers("params", leaf)
        if leaf.dtype.kind == "f" and leaf.dtype not in (np.float32, np.float64):
            raise ValueError(f"params: expected float32 or float64; got {leaf.dtype}.")
        return leaf if leaf.dtype.kind == "f" else leaf.astype(np.float64)

    params = frozen_copy(tree_map(floating, params))
    return State(params, optimizer.init(params), 0, as_seed("seed", seed))


def apply_gradients(optimizer: Optimizer, state: State, grads: Tree) -> State:
    """The next state, given gradients shaped like `state.params`.

    >>> import fnn_functional as ff
    >>> apply_gradients(ff.sgd(0.5), start(ff.sgd(0.5), np.zeros(2)), np.array([1.0, -2.0])).params
    array([-0.5,  1. ])
    """
    _check_state(optimizer, state)

    def fitted(param: Array, gradient: Any) -> Array:
        gradient = as_numbers("grads", gradient)
        if gradient.shape != np.shape(param):
            raise ValueError(f"grads: a parameter of shape {np.shape(param)} got a gradient of shape {gradient.shape}.")
        return cast(gradient, getattr(param, "dtype", float))

    return updated(optimizer, state, tree_map(fitted, state.params, grads))


def updated(optimizer: Optimizer, state: State, grads: Tree) -> State:
    """`apply_gradients` for arguments that are known to fit."""
    updates, opt_state = optimizer.update(grads, state.opt_state, state.params)
    return State(tree_map(_moved, state.params, updates), opt_state, state.step + 1, state.seed)


def _moved(param: Array, update: Array) -> Array:
    moved = np.add(param, update)
    if moved.shape != getattr(param, "shape", ()):
        raise ValueError(f"optimizer: a parameter of shape {np.shape(param)} got an update of {np.shape(update)}.")
    dtype = getattr(param, "dtype", moved.dtype)
    return read_only(moved if moved.dtype is dtype else cast(moved, dtype))


def step(model: Model, optimizer: Optimizer, state: State, batch: tuple[Any, ...]) -> State:
    """`grad` on a batch of (x, y) or (x, y, weights), then `apply_gradients`.

    >>> import fnn_functional as ff
    >>> model, optimizer = ff.mlp((1, 1)), ff.sgd(0.1)
    >>> step(model, optimizer, start(optimizer, ff.init(model)), ([[1.0]], [2.0])).step
    1
    """
    _check_state(optimizer, state)
    if not isinstance(batch, (tuple, list)) or len(batch) not in (2, 3):
        raise TypeError("batch: expected a tuple (x, y) or (x, y, weights).")
    key = state.key if getattr(model, "dropout", 0) else None
    return updated(optimizer, state, grad(model, state.params, *batch, key=key))


def _check_state(optimizer: Any, state: Any) -> None:
    check_optimizer(optimizer)
    if not isinstance(state, State):
        raise TypeError(f"state: expected a State, from ff.start(optimizer, params); got {type(state).__name__}.")

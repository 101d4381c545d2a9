"""Epochs of minibatch steps as a pure function, on either engine."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.sparse import issparse

from fnn_functional.core.standin import cast
from fnn_functional.core.trees import Array, tree_leaves
from fnn_functional.data.batches import batches
from fnn_functional.interop.sklearn.arguments import Arguments
from fnn_functional.interop.sklearn.objective import evaluate, with_capped_log_loss
from fnn_functional.interop.sklearn.optimizers import optimizer_at
from fnn_functional.interop.sklearn.rows import Rows, as_input
from fnn_functional.loops.run import Engine
from fnn_functional.loops.runners import runner_for
from fnn_functional.loops.state import State, updated
from fnn_functional.nn.model import Model


class _Carry(NamedTuple):
    state: State
    rate: Array
    loss: Array  # this epoch's so far


def epoch_function(
    arguments: Arguments, model: Model, data: Rows, batch_size: int, seed: int, last: int, engine: Engine
) -> Callable[[State, float, int, int], tuple[State, list[float]]]:
    """Return `run(state, rate, start, stop) -> (state, each epoch's loss)`, for epochs up to `last`.

    It ends early at a loss that is not finite. All its calls share one trace.
    """
    rows, sparse, optimizer = len(data.y), issparse(data.x), optimizer_at(arguments)
    model = with_capped_log_loss(model, data.y.dtype)

    def step(carry: _Carry, batch: tuple[Array, ...]) -> _Carry:
        x, y, weights = Rows(*batch)
        x = as_input(data.x[x]) if sparse else x
        _, loss, grads = evaluate(model, arguments.alpha, carry.state.params, x, y, weights)
        state = updated(optimizer(carry.rate), carry.state, grads)
        return _Carry(state, carry.rate, carry.loss + cast(loss, np.float64) * (len(y) / rows))

    def close(carry: _Carry) -> tuple[_Carry, Array, Array]:
        return carry._replace(loss=0 * carry.loss), carry.loss, ~np.isfinite(carry.loss)

    arrays = tree_leaves(data._replace(x=np.arange(rows)) if sparse else data)  # sparse rows go by their numbers
    shuffle = arguments.shuffle and batch_size < rows
    plan = batches(*arrays, size=batch_size, epochs=last, seed=seed, shuffle=shuffle)
    runner = runner_for(engine, step, close, plan)

    def run(state: State, rate: float, start: int, stop: int) -> tuple[State, list[float]]:
        carry = _Carry(state, np.float64(rate), np.float64(0))
        stretch = runner.advance(carry, start * plan.per_epoch, stop * plan.per_epoch)
        return stretch.carry.state, stretch.outputs.tolist()

    return run

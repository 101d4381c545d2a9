"""What makes two calls of `train` the same job."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from fnn_functional.core.keys import uniform
from fnn_functional.core.trees import Tree, tree_leaves, tree_map
from fnn_functional.data.batches import Batches
from fnn_functional.loops.digest import array_digest, digest
from fnn_functional.loops.engine import is_built_in
from fnn_functional.loops.epoch import Training
from fnn_functional.loops.model_json import describe
from fnn_functional.loops.run import Run
from fnn_functional.loops.state import State
from fnn_functional.nn.backprop import backpropagate
from fnn_functional.nn.inputs import converted_batch


def fingerprint(training: Training, data: Batches, state: State) -> dict[str, str]:
    """A digest of each thing that steers training, under the name by which a refusal calls it."""
    model, optimizer, dtype = replace(training.model, init=None), training.optimizer, state.params[0][0].dtype

    def of_rows(arrays: Tree) -> str:
        return digest(tree_map(lambda array: array_digest(array, dtype), arrays))

    # A user's piece may read what a digest cannot see, such as a file or the environment. So it is also tried out.
    return {
        "model": digest(describe(model) if is_built_in(model) else (model, _model_probe(training, state))),
        "optimizer": digest((optimizer, None if is_built_in(optimizer) else _optimizer_probe(training, state))),
        "data": of_rows(training.data[:2]),
        "weights": of_rows(training.data[2]),
        "validation": of_rows(training.validation),
        "seed": digest(int(state.seed)),
        "batch plan": digest((data.size, data.key is None)),
    }


def starting_point(run: Run) -> str:
    numbers = tree_leaves((run.params, run.state.params, run.state.opt_state, run.state.step, run.history["cost"]))
    return digest([np.asarray(leaf) for leaf in numbers])


def _probe_like(state: State, stream: int) -> Tree:
    return uniform(0, tree_map(lambda leaf: np.empty(leaf.shape), state.params), stream)


def _rounded(tree: Tree) -> list[str]:
    """Sizes to nine digits, on which machines agree."""
    return [f"{np.abs(leaf).sum():.8e}" for leaf in tree_leaves(tree)]


def _model_probe(training: Training, state: State) -> list[str]:
    params = tree_map(lambda leaf: (leaf - 0.5) / len(leaf) ** 0.5, _probe_like(state, 0))
    rows = tree_map(lambda array: array[:32], training.data)
    x, y, _ = converted_batch(training.model, np.dtype(np.float64), *rows)
    return _rounded(backpropagate(training.model, params, x, y, None, None))


def _optimizer_probe(training: Training, state: State) -> list[Any]:
    params, grads = _probe_like(state, 0), _probe_like(state, 1)
    opt_state, seen = training.optimizer.init(params), []
    for scale in (1e-8, -1e-3, 1.0, -1e3, 1e8):  # small enough to show an eps, and large enough to be clipped
        updates, opt_state = training.optimizer.update(tree_map(partial(np.multiply, scale), grads), opt_state, params)
        seen.append(_rounded(updates))
    return seen

"""Many single-entry changes to a model, evaluated in one forward pass.

Rows are independent, so each (change, row) pair can be a row of one tall batch. That batch starts from the first layer
that the change affects, and leaves out the rows that it cannot affect. The result is compared with the plain cost
before it is trusted, since a user's piece may mix rows, or hold a constant for each row or unit.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy import ndarray

from fnn_functional.checks.objective import Point, Shifted
from fnn_functional.checks.slopes import EPS
from fnn_functional.core.trees import unflatten
from fnn_functional.nn.activations import Activation
from fnn_functional.nn.backprop import Tape, forward_pass, prediction_for_loss, record
from fnn_functional.nn.model import Model, Params

_BATCH_ENTRIES = 1 << 14  # a layer's worth of the tall batch stays in the cache


def stacked_shifts(model: Model, like: Params, y: ndarray, weights: Any, key: Any, point: Point) -> Shifted:
    """The fastest sound way to move single entries of `point`, whose arrays are the parameters and then x."""
    params, x = unflatten(like, point.arrays[:-1]), point.arrays[-1]
    tape = record(model, params, x, key)
    losses = model.loss.forward(prediction_for_loss(model, tape.logits), y)
    shares = (np.ones(len(x)) if weights is None else weights) / len(x)
    stack = _Stack(model, params, tape, y, losses, shares, float(point.cost))

    def agrees(leaf: int) -> bool:
        indices = np.array([np.argmax(np.abs(point.gradient[leaf])), 0])
        steps = 0.01 * point.scales[leaf][indices]
        plain = point.shifted_one_by_one(leaf, indices, steps)
        try:
            error = np.abs(stack.shifted(leaf, indices, steps) - plain)
        except Exception:  # a piece that is tied to the shape of the real batch
            return False
        rounding = 1e3 * (EPS * np.abs(plain) + point.objective.noise)
        return bool(np.all(error <= 1e-8 * np.abs(plain - stack.cost) + rounding))

    return stack.shifted if all(map(agrees, range(len(point.arrays)))) else point.shifted_one_by_one


@dataclass(frozen=True)
class _Stack:
    model: Model
    params: Params
    tape: Tape
    y: ndarray
    losses: ndarray  # of each row
    shares: ndarray  # each row's part in the cost
    cost: float

    def shifted(self, leaf: int, indices: ndarray, steps: ndarray) -> ndarray:
        places = [(layer, part) for layer, parts in enumerate(self.params) for part in range(len(parts))]
        if leaf == len(places):
            change, entries = self._change_by_input, max(self.model.sizes)
        else:
            layer, part = places[leaf]
            change = partial(self._change_by_parameter, layer, part)
            entries = max(self.model.sizes[layer + 1 :]) * len(self.y)
        count = max(1, _BATCH_ENTRIES // entries)
        chunks = (slice(start, start + count) for start in range(0, len(indices), count))
        return self.cost + np.concatenate([change(indices[chunk], steps[chunk]) for chunk in chunks])

    def _change_by_input(self, indices: ndarray, steps: ndarray) -> ndarray:
        rows, columns = np.divmod(indices, self.model.sizes[0])
        return self._row_changes(0, self.params, _added(self._input(0).take(rows, axis=0), columns, steps), rows)

    def _change_by_parameter(self, layer: int, part: int, indices: ndarray, steps: ndarray) -> ndarray:
        model, x = self.model, self._input(layer)
        inputs, units = np.divmod(indices, model.sizes[layer + 1])
        # A step in a weight is a step in its unit's bias, times that row's input.
        moves = steps[:, None] * (x.T[inputs] if part == 0 else np.ones(len(x)))
        pairs = np.flatnonzero(moves != 0)
        changes = pairs // len(x)
        rows, moves, units, totals = pairs - changes * len(x), moves.take(pairs), units[changes], np.zeros(len(indices))
        if changes.size and layer < len(model.hidden) and not model.layer_norm:  # only one unit's output moves
            *_, z, a, mask = self.tape.hidden[layer]
            at = rows * z.shape[1] + units
            moves = model.hidden[layer].forward((z.take(at) + moves)[:, None])[:, 0] - a.take(at)
            x = _added(
                self._input(layer + 1).take(rows, axis=0), units, moves if mask is None else moves * mask.take(at)
            )
            totals += np.bincount(changes, self._row_changes(layer + 1, self.params[layer + 1 :], x, rows), len(totals))
        elif changes.size:
            first, vector = list(self.params[layer]), max(part, 1)
            first[vector] = _added(np.tile(first[vector], (len(rows), 1)), units, moves)
            params = (tuple(first), *self.params[layer + 1 :])
            totals += np.bincount(changes, self._row_changes(layer, params, x[rows], rows), len(totals))
        if part == 0 and (model.l1 or model.l2):
            old = self.params[layer][0].ravel()[indices]
            totals += model.l1 * (np.abs(old + steps) - np.abs(old)) + model.l2 * steps * (old + steps / 2)
        return totals

    def _input(self, layer: int) -> ndarray:
        return self.tape.hidden[layer][0] if layer < len(self.tape.hidden) else self.tape.features

    def _row_changes(self, start: int, params: Params, x: ndarray, rows: ndarray) -> ndarray:
        """Run the layers from `start` on x, whose rows stand for those `rows`. Return what each adds to the cost."""

        def with_mask(activation: Activation, mask: ndarray | None) -> Activation:
            return activation if mask is None else Activation(lambda z: activation.forward(z) * mask[rows])

        hidden = map(with_mask, self.model.hidden[start:], [memory[-1] for memory in self.tape.hidden[start:]])
        tail = replace(self.model, sizes=self.model.sizes[start:], hidden=tuple(hidden))
        _, logits = forward_pass(tail, params, x, None, None)
        # Stored by columns, since NumPy is slow to reduce each of many short rows.
        logits, y = np.asfortranarray(logits), self.y.T.take(rows, axis=-1).T
        return (tail.loss.forward(prediction_for_loss(tail, logits), y) - self.losses[rows]) * self.shares[rows]


def _added(fresh: ndarray, columns: ndarray, amounts: ndarray) -> ndarray:
    """Add to one entry in each row of a C-ordered array that we have just made."""
    fresh.ravel()[np.arange(0, fresh.size, fresh.shape[1]) + columns] += amounts
    return fresh

"""The two pure functions that `train` folds: one for each batch, and one for the end of each epoch."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from fnn_functional.core.standin import StandIn, cast, choose
from fnn_functional.core.trees import Array, read_only, tree_leaves, tree_map
from fnn_functional.loops.state import State, updated
from fnn_functional.nn.backprop import backpropagate, evaluate, forward_pass
from fnn_functional.nn.inputs import Batch, as_dtype, converted_batch
from fnn_functional.nn.model import Model, Params
from fnn_functional.optim.base import Optimizer

Metric = Callable[[Array, Array], Array]

_SLAB_ENTRIES, _LEAST_ROWS = 1 << 18, 64  # in the widest layer; fewer rows would make products slow


class Best(NamedTuple):
    params: Params
    cost: Array
    waited: int  # epochs since


class Carry(NamedTuple):
    state: State
    total: Array  # this epoch's cost so far; once it is not finite, it stays so
    before: Params | None  # with `tol`: the parameters at the start of this epoch
    moved: Array
    best: Best | None  # with `patience`


@dataclass(frozen=True)
class Training:
    """Everything about a run that stays the same from step to step. Its arrays are shaped and checked."""

    model: Model
    optimizer: Optimizer
    data: Batch
    validation: Batch | None
    patience: int | None
    tol: float | None
    metrics: Mapping[str, Metric]

    def step(self, carry: Carry, batch: tuple[Array, ...]) -> Carry:
        """`ff.step`, with the batch's cost added to the total."""
        state, total = carry[:2]
        x, y, weights = converted_batch(self.model, state.params[0][0].dtype, *batch)
        key = state.key if self.model.dropout else None
        cost, grads = backpropagate(self.model, state.params, x, y, weights, key)
        return Carry(updated(self.optimizer, state, grads), total + cost * (len(x) / len(self.data[0])), *carry[2:])

    def close(self, carry: Carry) -> tuple[Carry, dict[str, Array], Array]:
        """Return the carry for the next epoch, this epoch's figures, and whether to stop."""
        state, total, before, moved, best = carry
        figures = {"cost": total, **self.measure(state.params, self.metrics)}
        if self.validation is not None:
            figures["validation_cost"] = self.validation_cost(state.params)
        total = 0 * total + 0 * figures.get("validation_cost", 0)
        done = total != 0
        if self.tol is not None:
            distances = tree_map(lambda new, old: np.abs(new - old).sum(), state.params, before)
            before, moved = state.params, cast(sum(tree_leaves(distances)), np.float64)
            done = done | (moved <= self.tol)
        if best is not None and self.patience is not None:
            improved = Best(state.params, figures["validation_cost"], 0)
            best = choose(improved.cost < best.cost, improved, best._replace(waited=best.waited + 1))
            done = done | (best.waited >= self.patience)
        return Carry(state, total, before, moved, best), figures, done

    def validation_cost(self, params: Params) -> Array:
        assert self.validation is not None
        costs = []
        for part in self._parts(params, self.validation):
            x, y, weights = converted_batch(self.model, params[0][0].dtype, *part)
            cost = cast(evaluate(self.model, params, x, y, weights), np.float64)
            costs.append(cost * (len(x) / len(self.validation[0])))
        return sum(costs[1:], costs[0])

    def measure(self, params: Params, metrics: Mapping[str, Metric]) -> dict[str, Array]:
        """Each metric on the training rows, and on the validation rows if there are any."""
        figures = {}
        for prefix, rows in (("", self.data), ("validation_", self.validation)):
            if metrics and rows is not None:
                prediction, y = self._prediction(params, rows[0]), rows[1]
                if self.model.loss.targets == "classes" and y.shape[1] == 1:
                    y = y[:, 0]  # or `prediction.argmax(axis=1) == y` would broadcast
                for name, metric in metrics.items():
                    figures[prefix + name] = one_number(name, metric(prediction, y), len(prediction))
        return figures

    def _prediction(self, params: Params, x: np.ndarray) -> Array:
        parts = [
            forward_pass(self.model, params, as_dtype(part, params[0][0].dtype), None, None)[1]
            for (part,) in self._parts(params, (x,))
        ]
        return read_only(self.model.output.forward(parts[0] if len(parts) == 1 else np.concatenate(parts)))

    def _parts(self, params: Params, arrays: tuple[Any, ...]) -> list[Any]:
        """NumPy gets the rows in slabs, so that they are never converted whole. The compiler cuts them by itself."""
        if isinstance(weight := params[0][0], StandIn):
            return [tree_map(weight.lift, arrays)]
        rows = max(_LEAST_ROWS, _SLAB_ENTRIES // max(self.model.sizes))
        if len(arrays[0]) <= rows:
            return [arrays]
        return [tree_map(itemgetter(slice(start, start + rows)), arrays) for start in range(0, len(arrays[0]), rows)]


def one_number(name: str, figure: Any, rows: int) -> Array:
    if figure is None or np.shape(figure) not in ((), (rows,), (rows, 1)):
        got = "None" if figure is None else f"shape {np.shape(figure)}"
        raise ValueError(f"metrics[{name!r}]: must give one number, or one for each row; got {got}.")
    return cast(figure, np.float64).mean()


def is_finite(carry: Carry) -> bool:
    """Updates are added, so a parameter that is not finite stays so, like the total. A late check misses nothing."""
    return bool(np.isfinite(carry.total)) and all(np.isfinite(leaf).all() for leaf in tree_leaves(carry.state.params))

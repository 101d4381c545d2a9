"""`Training`, for rows that are elsewhere."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from fnn_functional.core.trees import Array
from fnn_functional.interop.dask.gradient import block_share, cost_alone, cost_and_gradient
from fnn_functional.interop.dask.shards import Shards
from fnn_functional.loops.engine import is_built_in
from fnn_functional.loops.epoch import Carry, Metric, Training, one_number
from fnn_functional.loops.run import Engine
from fnn_functional.loops.state import updated
from fnn_functional.nn.inputs import Batch
from fnn_functional.nn.model import Model, Params
from fnn_functional.nn.network import forward


@dataclass(frozen=True)
class ShardedTraining(Training):
    """`data` and `validation` hold Dask arrays. `step` and `close` are inherited, and never read those."""

    shards: Shards
    validation_shards: Shards | None
    engine: Engine

    def whole_step(self, carry: Carry, _: Any) -> Carry:
        """One step on all the rows."""
        state = carry.state
        cost, grads = cost_and_gradient(self.shards, state.params, state.key, self.engine)
        return carry._replace(state=updated(self.optimizer, state, grads), total=carry.total + cost)

    def validation_cost(self, params: Params) -> Array:
        assert self.validation_shards is not None
        return np.float64(cost_alone(self.validation_shards, params))

    def measure(self, params: Params, metrics: Mapping[str, Metric]) -> dict[str, Array]:
        return {
            prefix + name: figure
            for prefix, shards in (("", self.shards), ("validation_", self.validation_shards))
            if metrics and shards is not None
            for name, figure in _figures(shards, params, metrics).items()
        }


def _figures(shards: Shards, params: Params, metrics: Mapping[str, Metric]) -> dict[str, Array]:
    """Built-in metrics are means over rows, which add up. A user's may not be, so it gets all the predictions here."""
    if is_built_in(dict(metrics)):
        return shards.sum(partial(block_share, partial(_slab_figures, shards.model, params, metrics), shards.rows))
    blocks = shards.map(partial(_predicted, shards.model, params))
    return _measured(metrics, *map(np.concatenate, zip(*blocks, strict=True)))


def _predicted(model: Model, params: Params, first_row: int, block: Batch) -> tuple[Array, Array]:
    return forward(model, params, block[0]), block[1]


def _slab_figures(model: Model, params: Params, metrics: Mapping[str, Metric], *slab: Any) -> dict[str, Array]:
    return _measured(metrics, *_predicted(model, params, *slab))


def _measured(metrics: Mapping[str, Metric], prediction: Array, y: Array) -> dict[str, Array]:
    return {name: one_number(name, metric(prediction, y), len(y)) for name, metric in metrics.items()}

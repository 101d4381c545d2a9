"""A data set that stays where it is. Functions go to its blocks, and only their results come back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import accumulate
from typing import Any
from uuid import uuid4

import dask
import dask.array as da
import numpy as np
from dask.base import get_scheduler
from dask.optimization import cull
from toolz import concat, merge, partition_all

from fnn_functional.core.threads import one_thread
from fnn_functional.core.trees import Tree, tree_leaves, tree_map, unflatten
from fnn_functional.interop.dask.chunks import aligned
from fnn_functional.interop.dask.faults import check_block
from fnn_functional.nn.inputs import Batch, shaped_batch
from fnn_functional.nn.model import Model

BlockFunction = Callable[[int, Batch], Any]  # of a block's first row and its arrays

_FAN_IN = 16  # results that one task adds up


@dataclass(frozen=True, eq=False)
class Shards:
    model: Model
    dtype: np.dtype
    arrays: Batch  # aligned Dask arrays
    scheduler: Callable[..., Any]
    checked: bool = False  # until then, every visit to a block checks it
    mean_weight: float = 1.0  # what the weights are divided by

    @property
    def rows(self) -> int:
        return len(self.arrays[0])

    @property
    def heights(self) -> tuple[int, ...]:
        return self.arrays[0].chunks[0]

    @property
    def client(self) -> Any:
        """The cluster's client, or None under a local scheduler."""
        owner = getattr(self.scheduler, "__self__", None)
        return owner if hasattr(owner, "scheduler_info") else None

    @cached_property
    def _graph(self) -> dict[Any, Any]:
        """The tasks that make the chunks, as a plain dict: picking a few of them then takes no pass over the rest."""
        # Not optimized: fused one by one, an x and a y that are cut from one table would each read it.
        return merge(dict(array.__dask_graph__()) for array in tree_leaves(self.arrays))

    @cached_property
    def first_rows(self) -> list[int]:
        return list(accumulate(self.heights, initial=0))

    def persisted(self) -> "Shards":
        """Load each block once. A cluster's workers spill to disk, and make lost blocks again from their recipe."""
        arrays = tree_leaves(self.arrays)
        # Not optimized, like `_graph`: two recipes for one key can deadlock a scheduler.
        kept = dask.persist(*arrays) if self.client is None else self.client.persist(arrays, optimize_graph=False)
        return replace(self, arrays=unflatten(self.arrays, kept))

    def for_training(self) -> "Shards":
        """Check every row, and rescale the weights to mean 1."""
        mean_weight = float(self.sum(partial(_weight_share, self.rows)))
        if self.arrays[2] is not None and not mean_weight:
            raise ValueError("weights: all are 0, which leaves nothing to learn from.")
        return replace(self, checked=True, mean_weight=mean_weight)

    def map(self, function: BlockFunction, blocks: Sequence[int] | None = None) -> list[Any]:
        """The function's result for each block, or for those with the given numbers."""
        return self._computed(*self._visits(function, range(len(self.heights)) if blocks is None else blocks))

    def sum(self, function: BlockFunction) -> Tree:
        """Add up the blocks' results on the workers, in an order that never depends on where or when they ran."""
        graph, parts = self._visits(function, range(len(self.heights)))
        while len(parts) > 1:
            name = _new_name("add")
            sums = {(name, place): (_added, *group) for place, group in enumerate(partition_all(_FAN_IN, parts))}
            graph, parts = graph | sums, list(sums)
        return self._computed(graph, parts)[0]

    def _visits(self, function: BlockFunction, blocks: Sequence[int]) -> tuple[dict[Any, Any], list[Any]]:
        """A graph with a task for each block, and those tasks' keys."""
        check_as, arrays = None if self.checked else self.dtype, tree_leaves(self.arrays)
        chunks = {n: [(array.name, n, *[0] * (array.ndim - 1)) for array in arrays] for n in blocks}
        graph, _ = cull(self._graph, list(concat(chunks.values())))
        shared, name = _new_name("function"), _new_name("block")  # shared, so that it goes to each worker once
        graph[shared] = _same, partial(_visit, self.model, check_as, self.mean_weight, np.geterr(), function)
        visits = {(name, n): (_block, shared, self.first_rows[n], self.heights[n], *chunks[n]) for n in blocks}
        return graph | visits, list(visits)

    def _computed(self, graph: dict[Any, Any], keys: list[Any]) -> list[Any]:
        results = self.scheduler(graph, keys)
        for result in results:
            if isinstance(result, Exception):
                raise result
        return list(results)


def shards_of(model: Model, dtype: np.dtype, x: Any, y: Any, weights: Any = None) -> Shards:
    return Shards(model, dtype, aligned(model, x, y, weights), get_scheduler(cls=da.Array))


def _new_name(job: str) -> str:
    return f"fnn_{job}-{uuid4().hex}"


def _same(value: Any) -> Any:
    return value


def _block(visit: Callable[..., Any], *block: Any) -> Any:
    return visit(*block)


def _visit(
    model: Model,
    check_as: np.dtype | None,
    mean_weight: float,
    float_errors: Any,
    function: BlockFunction,
    first_row: int,
    height: int,
    *chunks: Any,
) -> Any:
    """A fault in the data is returned, not raised, so that the one reported is the first by row and not by luck."""
    try:
        x, y, weights = shaped_batch(model, *chunks)
        if len(x) != height:
            raise ValueError(f"x: the chunk at row {first_row} has {len(x)} rows, but its Dask array says {height}.")
        if check_as is not None:
            check_block(model, check_as, first_row, (x, y, weights))
    except (TypeError, ValueError) as error:
        return error.with_traceback(None)
    with one_thread(), np.errstate(**float_errors):
        return function(first_row, (x, y, None if weights is None else np.divide(weights, mean_weight, dtype=float)))


def _added(*parts: Any) -> Any:
    faults = [part for part in parts if isinstance(part, Exception)]
    with np.errstate(all="ignore"):  # the blocks have already told of an overflow, if the caller wants to know
        return faults[0] if faults else tree_map(lambda *leaves: sum(leaves), *parts)


def _weight_share(rows: int, first_row: int, block: Batch) -> float:
    return 0.0 if block[2] is None else (block[2] / rows).sum()

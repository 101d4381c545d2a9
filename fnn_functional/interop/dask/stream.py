"""Minibatches from data that is larger than memory.

Each epoch lays the blocks end to end in a new order, and cuts that line into windows. One window at a time is brought
here, shuffled and trained on, while the next is fetched. All windows but the last have one size, a multiple of the
batch size. So uneven blocks make no short batches and no new machine code.
"""

from bisect import bisect_left, bisect_right
from concurrent.futures import Executor, Future
from functools import partial
from typing import Any

import numpy as np

from fnn_functional.core.trees import Tree, tree_leaves
from fnn_functional.data.batches import batches
from fnn_functional.interop.dask.shards import Shards
from fnn_functional.loops.epoch import Carry, Training
from fnn_functional.loops.run import Engine
from fnn_functional.loops.runners import Stretch, runner_for, stacked
from fnn_functional.nn.inputs import Batch

_BLOCKS_MIXED = 4  # by default, a window holds this many of the largest block,
_LEAST_ENTRIES = 1 << 20  # and at least this many of x's entries


def window_rows(shards: Shards, size: int, wanted: int | None) -> int:
    wanted = wanted or max(_BLOCKS_MIXED * max(shards.heights), _LEAST_ENTRIES // shards.model.sizes[0])
    return -(-min(wanted, shards.rows) // size) * size


class StreamRunner:
    """A runner like those of `train`. Any step's batch depends only on its number, so a run can go on from anywhere."""

    def __init__(
        self,
        training: Training,
        shards: Shards,
        engine: Engine,
        fetcher: Executor,
        window: int,
        **plan: Any,  # size, epochs, seed and shuffle, as for `batches`
    ) -> None:
        self.training, self.shards, self.fetcher, self.window, self.plan = training, shards, fetcher, window, plan
        self.runner = partial(runner_for, engine)
        self.data = batches(np.broadcast_to(0, shards.rows), **plan)  # counts the steps
        self.orders = batches(np.arange(len(shards.heights)), **{**plan, "size": len(shards.heights)})
        self.windows = -(-shards.rows // window)
        self.held: dict[int, Future[Any]] = {}  # the windows in memory, by their number in the whole run
        self.line: tuple[int, Any, Any] = (-1, [], [])  # an epoch, its order of blocks, and where each starts in it

    def steps_within(self, seconds: float, carry: Tree) -> int:
        return 1

    def advance(self, carry: Tree, start: int, stop: int) -> Stretch:
        outputs, per_epoch, per_window = [], self.data.per_epoch, self.window // self.data.size
        while start < stop:
            epoch, step = divmod(start, per_epoch)
            place, step = divmod(step, per_window)
            carry, steps = self._within(epoch, place, carry, step, stop - start)
            start += steps
            if start % per_epoch == 0:
                carry, output, done = self.training.close(carry)
                outputs.append(output)
                if done:
                    return Stretch(carry, stacked(outputs), start, True)
        return Stretch(carry, stacked(outputs), stop)

    def _within(self, epoch: int, place: int, carry: Carry, step: int, most: int) -> tuple[Carry, int]:
        """Take steps in one window, and say how many."""
        number = epoch * self.windows + place if self.windows > 1 else 0  # a lone window never changes
        count = len(self.orders) * self.windows if self.windows > 1 else 1
        wanted = range(number, min(number + 2, count))
        self.held = {n: self.held.get(n) or self.fetcher.submit(self._fetched, n) for n in wanted}
        runner = self.held[number].result()
        first, steps = epoch * runner.data.per_epoch + step, min(most, runner.data.per_epoch - step)
        return runner.advance(carry, first, first + steps).carry, steps

    def _fetched(self, number: int) -> Any:
        """A runner for a window's rows."""
        epoch, place = divmod(number, self.windows)
        if epoch != self.line[0]:
            (order,) = self.orders[epoch]
            self.line = epoch, order.tolist(), [0, *np.cumsum(np.take(self.shards.heights, order)).tolist()]
        _, order, starts = self.line
        begin, end = place * self.window, min((place + 1) * self.window, self.shards.rows)
        inside = range(bisect_right(starts, begin) - 1, bisect_left(starts, end))
        cuts = {self.shards.first_rows[order[n]]: slice(max(0, begin - starts[n]), end - starts[n]) for n in inside}
        # In the order of their rows, so that data which fits one window trains just as it does in `ff.train`.
        pieces = self.shards.map(partial(_cut, cuts), sorted(order[n] for n in inside))
        arrays = map(np.concatenate, zip(*pieces, strict=True))
        seed = self.plan["seed"] + (place << 64)  # another shuffle for each window
        return self.runner(self.training.step, _go_on, batches(*arrays, **{**self.plan, "seed": seed}))


def _cut(cuts: dict[int, slice], first_row: int, block: Batch) -> list[np.ndarray]:
    return [array[cuts[first_row]] for array in tree_leaves(block)]


def _go_on(carry: Carry) -> tuple[Carry, None, bool]:
    """The end of a window is not the end of an epoch."""
    return carry, None, False

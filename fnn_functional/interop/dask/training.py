"""`train`, on Dask arrays."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from fnn_functional.core.errors import boolean, whole_number
from fnn_functional.core.trees import tree_map
from fnn_functional.data.batches import Batches, batches
from fnn_functional.interop.dask.epoch import ShardedTraining
from fnn_functional.interop.dask.shards import Shards, shards_of
from fnn_functional.interop.dask.stream import StreamRunner, window_rows
from fnn_functional.loops.arguments import checked_options, checked_validation, first_run
from fnn_functional.loops.digest import array_digest, digest
from fnn_functional.loops.engine import choose_engine
from fnn_functional.loops.epoch import Metric
from fnn_functional.loops.fingerprint import fingerprint
from fnn_functional.loops.run import Run
from fnn_functional.loops.runners import NumPyRunner
from fnn_functional.loops.state import State
from fnn_functional.loops.train import run_to_end
from fnn_functional.nn.inputs import Batch
from fnn_functional.nn.model import Model, Params
from fnn_functional.optim.base import Optimizer


def train(
    model: Model,
    optimizer: Optimizer,
    params_or_run: Params | Run,
    x: Any,
    y: Any,
    *,
    epochs: int,
    batch_size: int | None = None,
    weights: Any = None,
    validation: tuple[Any, ...] | None = None,
    patience: int | None = None,
    tol: float | None = None,
    metrics: Mapping[str, Metric | str] | Sequence[str] | None = None,
    seed: int | None = None,
    shuffle: bool = True,
    progress: bool | None = None,
    checkpoint: str | Path | None = None,
    engine: str = "auto",
    buffer_rows: int | None = None,
    persist: bool | None = None,
) -> Run:
    """`ff.train` on Dask arrays with any chunks, which may be larger than memory. Its arguments mean the same here.

    - With `batch_size=None`, each step's gradient is summed across the workers, and the data stays with them.
      The run is that of `ff.train`, up to rounding.
    - With a `batch_size`, the steps run in this process. Each epoch streams the chunks in a new order, and shuffles
      `buffer_rows` rows at a time: by default four chunks, and at least a million of x's entries.
    - `persist` keeps the chunks in memory between epochs. By default a cluster keeps them for full-batch training and
      for validation, and otherwise each epoch reads them again.

    >>> import dask.array as da, fnn_functional as ff
    >>> model, x = ff.mlp((1, 1)), da.from_array(np.array([[0.0], [1.0], [2.0]]), chunks=2)
    >>> run = train(model, ff.sgd(0.3), ff.init(model), x, 2 * x + 1, epochs=60)
    >>> ff.forward(model, run.params, [10]).round(2)
    array([21.])
    """
    options = checked_options(model, epochs, batch_size, validation, patience, tol, metrics, shuffle, checkpoint)
    run = first_run(model, optimizer, params_or_run, seed, epochs)
    if buffer_rows is not None and batch_size is None:
        raise ValueError("buffer_rows: needs a batch_size. Full-batch training brings no rows here.")
    buffer_rows = None if buffer_rows is None else whole_number("buffer_rows", buffer_rows, least=1)
    persist = None if persist is None else boolean("persist", persist)
    chosen = choose_engine(engine, (replace(model, init=None), optimizer))

    dtype, size = run.params[0][0].dtype, options.batch_size
    held_out = checked_validation(lambda *arrays: _ready(shards_of(model, dtype, *arrays), persist), validation, x, y)
    shards = _ready(shards_of(model, dtype, x, y, weights), False if size and persist is None else persist)
    arrays = shards.arrays, None if held_out is None else held_out.arrays
    stopping = options.patience, options.tol
    training = ShardedTraining(model, optimizer, *arrays, *stopping, options.metrics, shards, held_out, chosen)
    runner: NumPyRunner | StreamRunner
    with ThreadPoolExecutor(1) as fetcher:
        if size is None:
            window, runner = 0, NumPyRunner(training.whole_step, training.close, batches([0], epochs=epochs))
        else:
            size = min(size, shards.rows)
            window, plan = window_rows(shards, size, buffer_rows), {"epochs": epochs, "seed": int(run.state.seed)}
            runner = StreamRunner(training, shards, chosen, fetcher, window, size=size, shuffle=shuffle, **plan)
        identify = partial(_job, training, runner.data, window, run.state)
        return run_to_end(training, runner, run, chosen, options, progress, identify, {})


def _ready(shards: Shards, persist: bool | None) -> Shards:
    if persist or (persist is None and shards.client is not None):
        shards = shards.persisted()
    return shards.for_training()


def _job(training: ShardedTraining, data: Batches, window: int, state: State) -> dict[str, str]:
    """The checkpoint's fingerprint. The data's part of it is worked out where the data is, and takes in its chunks."""

    def digests(shards: Shards) -> list[Any]:
        return shards.map(partial(_block_digests, shards.dtype))

    (sample,) = training.shards.map(_first_rows, [0])
    blocks = digests(training.shards)
    return {
        **fingerprint(replace(training, data=sample, validation=None), data, state),
        "data": digest([block[:2] for block in blocks]),
        "weights": digest([block[2] for block in blocks if block[2] is not None]),
        "validation": digest(training.validation_shards and digests(training.validation_shards)),
        "batch plan": digest((data.size, data.key is None, window)),
    }


def _block_digests(dtype: np.dtype, first_row: int, block: Batch) -> Any:
    return tree_map(lambda array: array_digest(array, dtype), block)


def _first_rows(first_row: int, block: Batch) -> Batch:
    return tree_map(lambda array: array[:32], block)

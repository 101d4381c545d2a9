"""`train`: the fold of `step` over `batches`, with a record kept."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from toolz import dissoc, valfilter

from fnn_functional.core.errors import TraceTooLong
from fnn_functional.core.trees import tree_leaves
from fnn_functional.data.batches import batches
from fnn_functional.loops.arguments import Options, checked_options, checked_validation, first_run
from fnn_functional.loops.checkpoint import open_checkpoint, saving
from fnn_functional.loops.engine import choose_engine, is_built_in
from fnn_functional.loops.epoch import Metric, Training
from fnn_functional.loops.fingerprint import fingerprint
from fnn_functional.loops.progress import progress_bar
from fnn_functional.loops.record import Record, resumed_carry, stop_reason
from fnn_functional.loops.run import Engine, Run
from fnn_functional.loops.runners import runner_for
from fnn_functional.loops.stretches import stretches
from fnn_functional.nn.inputs import checked_data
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
) -> Run:
    """Fold `step` over `batches(x, y, size=batch_size)`, and keep a history with one entry an epoch.

    x is (rows, inputs), y is as for `cost`, and `weights` is (rows,), rescaled to mean 1.

    - `epochs` is the total: given an earlier run, training goes on with the same bits as an unbroken one.
    - `validation=(x, y)` adds "validation_cost". `patience` stops after that many epochs with no better one, and makes
      `run.params` the best epoch's.
    - `tol` stops once an epoch moves the parameters by no more than that, as a sum of absolute changes.
    - `metrics={"name": f}` adds `f(prediction, y)` after each epoch, as "name" and "validation_name".
      `metrics=["accuracy"]` names the built-in one.
    - `checkpoint=path` saves at intervals and at the end, and resumes from that file if it exists. A file from
      another model, starting point, optimizer, data set, seed or batch plan is refused.
    - `progress=None` shows a bar on a terminal or in a notebook, once the run has taken a second.
    - `engine="auto"` compiles if the extra `fast` is installed and every piece is built in. `"compiled"` also compiles
      your own pieces, which must be pure. `"numpy"` never compiles.

    A cost or parameter that is no longer finite raises `DivergedError`.

    >>> import fnn_functional as ff
    >>> model = ff.mlp((1, 1))
    >>> run = train(model, ff.sgd(0.1), ff.init(model), [[0], [1], [2]], [1, 3, 5], epochs=300)
    >>> ff.forward(model, run.params, [10]).round(3)
    array([21.])
    """
    options = checked_options(model, epochs, batch_size, validation, patience, tol, metrics, shuffle, checkpoint)
    run = first_run(model, optimizer, params_or_run, seed, epochs)
    chosen = choose_engine(engine, (replace(model, init=None), optimizer))
    dtype = run.params[0][0].dtype
    # Unless told that they are pure, we run a user's metrics in NumPy between epochs. The steps still compile.
    outside = {} if engine == "compiled" else valfilter(lambda metric: not is_built_in(metric), options.metrics)
    training = Training(
        model,
        optimizer,
        checked_data(model, dtype, x, y, weights),
        checked_validation(partial(checked_data, model, dtype), validation, x, y),
        options.patience,
        options.tol,
        dissoc(options.metrics, *outside),
    )
    arrays = tree_leaves(training.data)
    data = batches(*arrays, size=options.batch_size, epochs=epochs, seed=run.state.seed, shuffle=shuffle)
    identify = partial(fingerprint, training, data, run.state)

    def on(chosen: Engine) -> Run:
        runner = runner_for(chosen, training.step, training.close, data)
        return run_to_end(training, runner, run, chosen, options, progress, identify, outside)

    with suppress(TraceTooLong) if engine == "auto" else nullcontext():  # it is raised before any step
        return on(chosen)
    return on("numpy")


def run_to_end(
    training: Training,
    runner: Any,
    run: Run,
    engine: Engine,
    options: Options,
    progress: bool | None,
    identify: Callable[[], dict[str, str]],
    outside: Mapping[str, Metric],
) -> Run:
    """Go on from `run`, or from the checkpoint of the job that `identify` describes."""
    epochs, path = options.epochs, options.checkpoint
    with np.errstate(all="ignore"):  # overflow is reported once, as a DivergedError
        file = None if path is None else open_checkpoint(path, training.model, identify(), run)
        found = None if file is None else file.found
        if found is not None and found.epochs > epochs:
            raise ValueError(f"epochs: is the total, and the checkpoint already has {found.epochs}; got {epochs}.")
        run = found or run
        record = Record(resumed_carry(training, run, same_job=run is found), [dict(run.history)], run.epochs, engine)
        with progress_bar(progress, engine, "epoch", run.epochs, epochs) as show, saving(file, record) as save_if_due:
            for _ in stretches(training, runner, record, outside):
                show(record.epochs, **record.latest_costs())
                save_if_due()
            run = record.as_run(stop_reason(training, record.carry) or "epochs")
    if file is not None and (found is None or run.epochs > found.epochs):
        file.write(run)
    return run

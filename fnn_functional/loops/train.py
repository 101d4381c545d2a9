"""`train`: the fold of `step` over `batches`, with a record kept."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from toolz import valfilter

from fnn_functional.core.errors import look_up, real_number, whole_number
from fnn_functional.core.keys import as_seed
from fnn_functional.core.trees import frozen_copy, tree_leaves
from fnn_functional.data.batches import batches
from fnn_functional.loops.archive import as_path
from fnn_functional.loops.checkpoint import open_checkpoint, saving
from fnn_functional.loops.engine import choose_engine, is_built_in
from fnn_functional.loops.epoch import Metric, Training
from fnn_functional.loops.fingerprint import fingerprint
from fnn_functional.loops.progress import progress_bar
from fnn_functional.loops.record import Record, resumed_carry, stop_reason
from fnn_functional.loops.run import Run
from fnn_functional.loops.runners import runner_for
from fnn_functional.loops.state import start
from fnn_functional.loops.stretches import stretches
from fnn_functional.nn.inputs import Batch, checked_data
from fnn_functional.nn.metrics import accuracy, label_accuracy
from fnn_functional.nn.model import Model, Params
from fnn_functional.nn.params import as_params
from fnn_functional.optim.base import Optimizer, check_optimizer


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
    run = _first_run(model, optimizer, params_or_run, seed)
    if whole_number("epochs", epochs) < run.epochs:
        raise ValueError(f"epochs: is the total, and the run already has {run.epochs}; got {epochs}.")
    if patience is not None and validation is None:
        raise ValueError("patience: needs validation=(x, y), whose cost it watches.")
    if shuffle not in (True, False):
        raise TypeError(f"shuffle: expected True or False; got {shuffle!r}.")
    path = None if checkpoint is None else as_path("checkpoint", checkpoint)
    dtype = run.params[0][0].dtype
    named_metrics = _named_metrics(model, metrics)
    # Unless told that they are pure, we run a user's metrics in NumPy between epochs. The steps still compile.
    outside = {} if engine == "compiled" else valfilter(lambda metric: not is_built_in(metric), named_metrics)
    training = Training(
        model,
        optimizer,
        checked_data(model, dtype, x, y, weights),
        None if validation is None else _checked_validation(model, dtype, validation),
        None if patience is None else whole_number("patience", patience, least=1),
        None if tol is None else real_number("tol", tol),
        {name: metric for name, metric in named_metrics.items() if name not in outside},
    )
    size = None if batch_size is None else whole_number("batch_size", batch_size, least=1)
    data = batches(*tree_leaves(training.data), size=size, epochs=epochs, seed=run.state.seed, shuffle=shuffle)
    chosen = choose_engine(engine, (replace(model, init=None), optimizer))
    runner = runner_for(chosen, training.step, training.close, data)

    with np.errstate(all="ignore"):  # overflow is reported once, as a DivergedError
        file = None if path is None else open_checkpoint(path, model, fingerprint(training, data, run.state), run)
        found = None if file is None else file.found
        if found is not None and found.epochs > epochs:
            raise ValueError(f"epochs: is the total, and the checkpoint already has {found.epochs}; got {epochs}.")
        run = found or run
        record = Record(resumed_carry(training, run, same_job=run is found), [dict(run.history)], run.epochs, chosen)
        with progress_bar(progress, chosen, "epoch", run.epochs, epochs) as show, saving(file, record) as save_if_due:
            for _ in stretches(training, runner, record, outside):
                show(record.epochs, **record.latest_costs())
                save_if_due()
            run = record.as_run(stop_reason(training, record.carry) or "epochs")
    if file is not None and (found is None or run.epochs > found.epochs):
        file.write(run)
    return run


def _first_run(model: Model, optimizer: Optimizer, given: Any, seed: int | None) -> Run:
    check_optimizer(optimizer)
    if isinstance(given, Run):
        if seed is not None and as_seed("seed", seed) != given.state.seed:
            raise ValueError(f"seed: a resumed run keeps its own, {given.state.seed}; got {seed}.")
        state = given.state._replace(params=frozen_copy(as_params(model, given.state.params)))
        run = replace(given, state=state, params=frozen_copy(as_params(model, given.params)))
    else:
        state = start(optimizer, tuple(map(tuple, as_params(model, given))), 0 if seed is None else seed)
        run = Run(state.params, state, {"cost": np.zeros(0)}, "epochs", "numpy")
    if not all(np.isfinite(leaf).all() for leaf in tree_leaves(state.params)):
        raise ValueError("params: hold NaN or an infinity before any step.")
    return run


def _checked_validation(model: Model, dtype: np.dtype, validation: Any) -> Batch:
    if not isinstance(validation, (tuple, list)) or len(validation) not in (2, 3):
        raise TypeError("validation: expected a tuple (x, y) or (x, y, weights).")
    try:
        return checked_data(model, dtype, *validation)
    except (TypeError, ValueError) as error:
        raise type(error)(f"validation {error}") from None


def _named_metrics(model: Model, metrics: Any) -> dict[str, Metric]:
    if isinstance(metrics, (str, list, tuple)):
        metrics = {name: name for name in ([metrics] if isinstance(metrics, str) else metrics)}
    if not isinstance(metrics or {}, Mapping) or not all(isinstance(name, str) for name in metrics or ()):
        raise TypeError('metrics: expected {"name": function of (prediction, y)}, or ["accuracy"].')
    for name in metrics or ():
        if name == "cost" or name.startswith("validation_"):
            raise ValueError(f"metrics: the history already uses the name {name!r}. Choose another.")
    built_in = {"accuracy": label_accuracy if model.loss.targets == "binary" else accuracy}
    return {name: f if callable(f) else look_up("metrics", f, built_in) for name, f in (metrics or {}).items()}

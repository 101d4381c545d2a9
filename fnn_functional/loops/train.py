"""`train`: the fold of `step` over `batches`, with a record kept."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from toolz import valfilter

from fnn_functional.core.errors import look_up, real_number, whole_number
from fnn_functional.core.keys import as_seed
from fnn_functional.core.trees import frozen_copy, tree_leaves
from fnn_functional.data.batches import batches
from fnn_functional.loops.engine import choose_engine, is_built_in
from fnn_functional.loops.epoch import Carry, Metric, Training, is_finite
from fnn_functional.loops.progress import progress_bar
from fnn_functional.loops.record import Record, resumed_carry, stop_reason
from fnn_functional.loops.run import DivergedError, Run
from fnn_functional.loops.runners import CompiledRunner, NumPyRunner
from fnn_functional.loops.state import start
from fnn_functional.nn.inputs import Batch, checked_data
from fnn_functional.nn.metrics import accuracy, label_accuracy
from fnn_functional.nn.model import Model, Params
from fnn_functional.nn.params import as_params
from fnn_functional.optim.base import Optimizer, check_optimizer

_STRETCH_SECONDS = 0.4  # how long the loop runs between visits to the progress bar and the checkpoint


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
    checkpoint: Any = None,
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
    - `checkpoint=path` saves at intervals and at the end, and resumes from that file if it exists.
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
    runner = (CompiledRunner if chosen == "compiled" else NumPyRunner)(training.step, training.close, data)

    # Overflow is reported once, as a DivergedError.
    with np.errstate(all="ignore"), progress_bar(progress, chosen, "epoch", run.epochs, epochs) as show:
        record = Record(resumed_carry(training, run), [dict(run.history)], run.epochs, chosen)
        for _ in _stretches(training, runner, record, outside):
            show(record.epochs, **{name: values[-1] for name, values in record.pieces[-1].items() if len(values)})
    return record.as_run(stop_reason(training, record.carry) or "epochs")


def _stretches(training: Training, runner: Any, record: Record, outside: Mapping[str, Metric]) -> Iterator[None]:
    """Train to the end and fill in the record, with a pause after each short stretch."""
    per_epoch, last = runner.data.per_epoch, len(runner.data)
    carry, reached, steps = record.carry, record.epochs * per_epoch, 1
    while reached < last and not stop_reason(training, record.carry):
        # A stretch that reaches the end of an epoch ends with one, so that the record can take it.
        stop, next_end = min(reached + steps, last), (reached // per_epoch + 1) * per_epoch
        if stop >= next_end:
            stop = next_end if outside else stop - stop % per_epoch
        began = time.perf_counter()
        stretch = runner.advance(carry, reached, stop)
        steps = int((stop - reached) * min(_STRETCH_SECONDS / (time.perf_counter() - began + 1e-9), 1000)) + 1
        if not is_finite(stretch.carry):
            raise _diverged(training, runner, record, stretch.reached)
        carry, reached = stretch.carry, stretch.reached
        if reached % per_epoch == 0:
            figures = training.measure(carry.state.params, outside)
            record.add(carry, {**stretch.outputs, **{name: np.reshape(f, 1) for name, f in figures.items()}})
        yield


def _diverged(training: Training, runner: Any, record: Record, bad: int) -> DivergedError:
    """Find the first bad step by halving. Steps are pure, so they can be run again, and need no checks of their own."""
    per_epoch = runner.data.per_epoch
    first = good = record.epochs * per_epoch
    carry: Carry = record.carry
    while bad - good > 1:
        stretch = runner.advance(carry, good, (good + bad) // 2)
        if is_finite(stretch.carry) and not stretch.done:
            carry, good = stretch.carry, stretch.reached
        else:
            bad = stretch.reached
    stretch = runner.advance(record.carry, first, good - good % per_epoch)
    if stretch.outputs is not None and is_finite(stretch.carry):
        record.add(stretch.carry, stretch.outputs)
    return DivergedError(
        f"Training diverged at step {carry.state.step + 1}, in epoch {good // per_epoch + 1}: the cost or a parameter "
        "is no longer finite. Try a lower learning rate, or clip the gradients. "
        f"This error's .run holds the {record.epochs} whole epochs before it.",
        record.as_run("diverged"),
    )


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

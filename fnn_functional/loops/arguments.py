"""Checks on the arguments of `train`, which the Dask version shares."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fnn_functional.core.errors import boolean, look_up, real_number, whole_number
from fnn_functional.core.keys import as_seed
from fnn_functional.core.trees import frozen_copy, tree_leaves
from fnn_functional.loops.archive import as_path
from fnn_functional.loops.epoch import Metric
from fnn_functional.loops.run import Run
from fnn_functional.loops.state import start
from fnn_functional.nn.metrics import accuracy, label_accuracy
from fnn_functional.nn.model import Model
from fnn_functional.nn.params import as_params, check_model_type
from fnn_functional.optim.base import Optimizer, check_optimizer


class Options(NamedTuple):
    epochs: int
    batch_size: int | None
    patience: int | None
    tol: float | None
    metrics: dict[str, Metric]
    checkpoint: Path | None


def checked_options(
    model: Model,
    epochs: Any,
    batch_size: Any,
    validation: Any,
    patience: Any,
    tol: Any,
    metrics: Any,
    shuffle: Any,
    checkpoint: Any,
) -> Options:
    check_model_type(model)
    boolean("shuffle", shuffle)
    if patience is not None and validation is None:
        raise ValueError("patience: needs validation=(x, y), whose cost it watches.")
    return Options(
        whole_number("epochs", epochs),
        None if batch_size is None else whole_number("batch_size", batch_size, least=1),
        None if patience is None else whole_number("patience", patience, least=1),
        None if tol is None else real_number("tol", tol),
        _named_metrics(model, metrics),
        None if checkpoint is None else as_path("checkpoint", checkpoint),
    )


def first_run(model: Model, optimizer: Optimizer, given: Any, seed: int | None, epochs: int) -> Run:
    check_optimizer(optimizer)
    if isinstance(given, Run):
        if seed is not None and as_seed("seed", seed) != given.state.seed:
            raise ValueError(f"seed: a resumed run keeps its own, {given.state.seed}; got {seed}.")
        params = frozen_copy(as_params(model, given.state.params))
        opt_state = given.state.opt_state if given.epochs else optimizer.init(params)
        state = given.state._replace(params=params, opt_state=opt_state)
        run = replace(given, state=state, params=frozen_copy(as_params(model, given.params)))
    else:
        state = start(optimizer, tuple(map(tuple, as_params(model, given))), 0 if seed is None else seed)
        run = Run(state.params, state, {"cost": np.zeros(0)}, "epochs", "numpy")
    if not all(np.isfinite(leaf).all() for leaf in tree_leaves(state.params)):
        raise ValueError("params: hold NaN or an infinity before any step.")
    if epochs < run.epochs:
        raise ValueError(f"epochs: is the total, and the run already has {run.epochs}; got {epochs}.")
    return run


def checked_validation(check: Callable[..., Any], validation: Any, x: Any, y: Any) -> Any:
    """`check(*validation)`, with errors that say which rows they are about."""
    if validation is None:
        return None
    if not isinstance(validation, (tuple, list)) or len(validation) not in (2, 3):
        raise TypeError("validation: expected a tuple (x, y) or (x, y, weights).")
    for name, trained_on, held_out in zip("xy", (x, y), validation, strict=False):
        ours, theirs = (list(getattr(table, "columns", ())) for table in (trained_on, held_out))
        if ours != theirs and set(ours) == set(theirs):
            raise ValueError(f"validation {name}: has the columns of {name} in another order. Select {name}.columns.")
    try:
        return check(*validation)
    except (TypeError, ValueError) as error:
        if type(error) not in (TypeError, ValueError):  # from the code that loads the data
            raise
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

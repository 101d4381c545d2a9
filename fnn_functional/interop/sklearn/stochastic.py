"""The solvers "adam" and "sgd": scikit-learn's rules for the rate and for stopping, applied between epochs."""

import math
import warnings
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from sklearn.metrics import r2_score

from fnn_functional.interop.sklearn.arguments import Arguments
from fnn_functional.interop.sklearn.engine import engine_for, epoch_work
from fnn_functional.interop.sklearn.epochs import epoch_function
from fnn_functional.interop.sklearn.optimizers import optimizer_at
from fnn_functional.interop.sklearn.outcome import Outcome
from fnn_functional.interop.sklearn.rows import Rows, split
from fnn_functional.loops.state import State, start
from fnn_functional.nn.backprop import forward_pass
from fnn_functional.nn.model import Model, Params

_AUTO_BATCH_SIZE = 200
_STRETCH_WORK = 10**9  # the most that Ctrl-C may lose, unless one epoch is more
_ADAPTIVE_DIVISOR, _ADAPTIVE_FLOOR = 5, 1e-6


@dataclass
class Progress:
    """What one call of `fit` or `partial_fit` leaves for the next."""

    epochs: int = 0
    rows_seen: int = 0
    stalled: int = 0  # epochs in a row that gained less than `tol`
    best_loss: float = math.inf
    best_score: float = -math.inf
    # `fit` starts these afresh, even with `warm_start`.
    solver: str | None = None
    state: Any = None  # without its parameters, since users may change `coefs_`
    slowdown: float = 1  # what "adaptive" has divided the rate by
    # These are of the latest call alone.
    losses: list[float] = field(default_factory=list)
    scores: list[float] = field(default_factory=list)


def fit_stochastic(
    arguments: Arguments, model: Model, params: Params, data: Rows, before: Progress, partial: bool
) -> tuple[Outcome, Progress]:
    """Run one epoch if `partial`, and otherwise up to `max_iter`."""
    progress, validation = replace(before, losses=[], scores=[]), None
    if arguments.early_stopping:
        data, validation = split(model, data, arguments.validation_fraction, arguments.random_state)
    if partial and progress.solver == arguments.solver:
        state = progress.state._replace(params=params)
    else:
        seed = int(arguments.random_state.randint(2**31 - 1))
        state = start(optimizer_at(arguments)(arguments.learning_rate_init), params, seed)
        progress.solver, progress.slowdown = arguments.solver, 1
    epochs, batch_size = 1 if partial else arguments.max_iter, _batch_size(arguments.batch_size, len(data.y))
    engine, last = engine_for(model, data, batch_size, epochs), progress.epochs + epochs
    run_epochs = epoch_function(arguments, model, data, batch_size, state.seed, last, engine)
    longest = _STRETCH_WORK // epoch_work(model, data, batch_size)

    loss, unconverged, diverged = math.nan, None, False
    try:
        while progress.epochs < last:
            stop = min(progress.epochs + _undisturbed_epochs(arguments, progress, longest), last)
            state, losses = run_epochs(state, _rate(arguments, progress, state), progress.epochs, stop)
            score = None if validation is None else _score(model, state.params, validation)
            if score is None or score > progress.best_score:
                params = state.params
            for loss in losses:
                _record(arguments, progress, len(data.y), loss, score)
            if not math.isfinite(loss):
                diverged = validation is None or progress.best_score == -math.inf
                unconverged = "The loss overflowed, so the best epoch before that is kept. Lower learning_rate_init."
                break
            if progress.stalled > arguments.n_iter_no_change and not _slowed_down(arguments, progress, state):
                break
        else:
            unconverged = None if partial else f"Maximum iterations ({epochs}) reached. Raise max_iter to converge."
    except KeyboardInterrupt:
        warnings.warn("Training interrupted by user. The epochs recorded so far are kept.", stacklevel=4)
    progress.state = state._replace(params=None)
    return Outcome(params, loss, len(progress.losses), engine, unconverged, diverged), progress


def _undisturbed_epochs(arguments: Arguments, progress: Progress, longest: int) -> int:
    """How many epochs can run in one go, since no rule can act before the last of them."""
    if arguments.early_stopping or arguments.verbose or arguments.learning_rate == "invscaling":
        return 1
    return int(max(1, min(arguments.n_iter_no_change + 1 - progress.stalled, longest)))


def _batch_size(asked: Any, rows: int) -> int:
    if asked != "auto" and asked > rows:
        warnings.warn(f"batch_size: {asked} is more than the {rows} rows to train on, so it is clipped.", stacklevel=5)
    return min(_AUTO_BATCH_SIZE if asked == "auto" else asked, rows)


def _rate(arguments: Arguments, progress: Progress, state: State) -> float:
    """Always from the present `learning_rate_init`, so that `set_params` acts on the next `partial_fit`."""
    if arguments.solver == "sgd" and arguments.learning_rate == "invscaling" and state.step:
        return arguments.learning_rate_init * (progress.rows_seen + 1) ** -arguments.power_t
    return arguments.learning_rate_init / (progress.slowdown if arguments.learning_rate == "adaptive" else 1)


def _score(model: Model, params: Params, validation: Rows) -> float:
    """What `score` would give: accuracy, or R². It is NaN once the outputs overflow."""
    x, y, weights = validation
    prediction = model.output.forward(forward_pass(model, params, x, None, None)[1])
    if not np.isfinite(prediction).all():
        return math.nan
    if model.loss.targets == "values":
        return float(r2_score(y, prediction, sample_weight=weights))
    if model.loss.targets == "classes":
        return float(np.average(prediction.argmax(axis=1) == y.argmax(axis=1), weights=weights))
    return float(np.average(((prediction > 0.5) == y).all(axis=1), weights=weights))


def _record(arguments: Arguments, progress: Progress, rows: int, loss: float, score: float | None) -> None:
    progress.epochs, progress.rows_seen = progress.epochs + 1, progress.rows_seen + rows
    progress.losses.append(loss)
    if score is None:
        gained = loss <= progress.best_loss - arguments.tol
        progress.best_loss = min(progress.best_loss, loss)
    else:
        progress.scores.append(score)
        gained = score >= progress.best_score + arguments.tol
        progress.best_score = max(progress.best_score, score)
    progress.stalled = 0 if gained else progress.stalled + 1
    if arguments.verbose:
        print(f"Iteration {len(progress.losses)}, loss = {loss:.8f}")
        if score is not None:
            print(f"Validation score: {score:f}")


def _slowed_down(arguments: Arguments, progress: Progress, state: State) -> bool:
    """After a stall, lower the rate if the schedule allows that. Otherwise training is over."""
    adaptive = arguments.solver == "sgd" and arguments.learning_rate == "adaptive"
    if slowed := adaptive and _rate(arguments, progress, state) > _ADAPTIVE_FLOOR:
        progress.slowdown, progress.stalled = progress.slowdown * _ADAPTIVE_DIVISOR, 0
    if arguments.verbose:
        watched = "validation score" if arguments.early_stopping else "training loss"
        action = f"The rate is now {_rate(arguments, progress, state):g}." if slowed else "Stopping."
        print(f"The {watched} stalled for over {arguments.n_iter_no_change} epochs, at tol={arguments.tol:g}. {action}")
    return slowed

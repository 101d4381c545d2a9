"""Between a `Run`, which users hold, and the carry and history that the loop works on."""

import math
from dataclasses import dataclass

import numpy as np

from fnn_functional.core.trees import Tree, frozen_copy, read_only, tree_leaves, tree_paths, unflatten
from fnn_functional.loops.epoch import Best, Carry, Training
from fnn_functional.loops.run import Engine, Run, Stopped
from fnn_functional.loops.state import State
from fnn_functional.optim.base import Optimizer


def resumed_carry(training: Training, run: Run, same_job: bool = False) -> Carry:
    """The carry from which `run` goes on, as if it had never stopped. `same_job` vouches for optimizer and rows."""
    state = run.state
    if run.epochs or same_job:  # otherwise this optimizer has just made it
        state = state._replace(opt_state=_fitted_state(training.optimizer, state, same_job))
    before, moved = (None, math.inf) if training.tol is None else (state.params, run.moved)
    best = None if training.patience is None else _best_so_far(training, run, same_job)
    return Carry(state, np.float64(0), before, np.float64(moved), best)


def _fitted_state(optimizer: Optimizer, state: State, same_job: bool) -> Tree:
    """Keep an optimizer's state if it is of this optimizer's kind. Another kind starts afresh."""

    def outline(tree: Tree) -> list[object]:
        return [list(tree_paths(tree)), *map(np.shape, tree_leaves(tree))]

    kept, fresh = state.opt_state, optimizer.init(state.params)
    # A state may take its shape only in the first update, as when it starts from None or from a plain 0.
    like = fresh if outline(fresh) == outline(kept) else optimizer.update(state.params, fresh, state.params)[1]
    if outline(like) == outline(kept):
        return unflatten(like, tree_leaves(kept))
    return kept if same_job else optimizer.init(state.params)


def _best_so_far(training: Training, run: Run, same_job: bool) -> Best:
    if not run.epochs:
        return Best(run.params, np.float64(np.inf), 0)
    epoch = run.epochs - 1 if run.best_epoch is None else run.best_epoch
    cost = run.history["validation_cost"][epoch] if "validation_cost" in run.history else np.nan
    if not same_job:
        # The record has the very bits that an unbroken run compares with, but it is void if the rows changed.
        measured = np.float64(training.validation_cost(run.params))
        cost = cost if np.isclose(cost, measured, 1e-4, 0) else measured
    return Best(run.params, cost, run.epochs - 1 - epoch)


def stop_reason(training: Training, carry: Carry) -> Stopped | None:
    if training.tol is not None and carry.moved <= training.tol:
        return "tol"
    if training.patience is not None and carry.best is not None and carry.best.waited >= training.patience:
        return "patience"
    return None


@dataclass
class Record:
    """A run in the making: the carry at the last whole epoch, and the history in pieces."""

    carry: Carry
    pieces: list[dict[str, np.ndarray]]
    epochs: int
    engine: Engine

    def add(self, carry: Carry, figures: dict[str, np.ndarray]) -> None:
        epochs = self.epochs + len(figures["cost"])
        self.pieces.append(figures)
        self.carry, self.epochs = carry, epochs  # one statement with no call, so Ctrl-C cannot come between them

    def latest_costs(self) -> dict[str, float]:
        last = self.pieces[-1]
        return {name: last[name][-1] for name in ("cost", "validation_cost") if len(last.get(name, ()))}

    def as_run(self, stopped: Stopped = "epochs") -> Run:
        names = dict.fromkeys(name for piece in self.pieces for name in piece)
        joined = {
            name: np.concatenate([piece.get(name, np.full(len(piece["cost"]), np.nan)) for piece in self.pieces])
            for name in names
        }
        # Ctrl-C may have come after `add` took a piece, and before it counted it.
        history = {name: read_only(figures[: self.epochs]) for name, figures in joined.items()}
        self.pieces = [history]
        # Copies, since an optimizer of the user's may hold on to arrays that are not ours to lock.
        state, best = frozen_copy(self.carry.state), self.carry.best
        params = state.params if best is None else frozen_copy(best.params)
        best_epoch = None if best is None or not self.epochs else self.epochs - 1 - int(best.waited)
        return Run(params, state, history, stopped, self.engine, best_epoch, float(self.carry.moved))

"""Between a `Run`, which users hold, and the carry and history that the loop works on."""

import math
from dataclasses import dataclass

import numpy as np

from fnn_functional.core.trees import Tree, frozen_copy, read_only, tree_leaves, tree_map, tree_paths, unflatten
from fnn_functional.loops.epoch import Best, Carry, Training
from fnn_functional.loops.run import Engine, Run, Stopped


def resumed_carry(training: Training, run: Run) -> Carry:
    """The carry from which `run` goes on, as if it had never stopped."""
    params = run.state.params
    state = run.state._replace(opt_state=_fitted_state(run.state.opt_state, training.optimizer.init(params)))
    before, moved = (None, math.inf) if training.tol is None else (params, run.moved)
    best = None if training.patience is None else _best_so_far(training, run)
    return Carry(state, np.float64(0), before, np.float64(moved), best)


def _fitted_state(kept: Tree, fresh: Tree) -> Tree:
    """Keep an optimizer's state if it is of this optimizer's kind. Another kind starts afresh."""

    def outline(tree: Tree) -> list[object]:
        return [list(tree_paths(tree)), *map(np.shape, tree_leaves(tree))]

    return unflatten(fresh, tree_leaves(kept)) if outline(kept) == outline(fresh) else fresh


def _best_so_far(training: Training, run: Run) -> Best:
    if not run.epochs:
        return Best(run.params, np.float64(np.inf), 0)
    epoch = run.epochs - 1 if run.best_epoch is None else run.best_epoch
    recorded = run.history["validation_cost"][epoch] if "validation_cost" in run.history else np.nan
    measured = np.float64(training.validation_cost(run.params))
    # The record has the very bits that an unbroken run compares with, but it is void if the validation rows changed.
    return Best(run.params, recorded if np.isclose(recorded, measured, 1e-4, 0) else measured, run.epochs - 1 - epoch)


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
        self.carry = carry
        self.pieces.append(figures)
        self.epochs += len(figures["cost"])

    def as_run(self, stopped: Stopped = "epochs") -> Run:
        names = dict.fromkeys(name for piece in self.pieces for name in piece)
        history = {
            name: np.concatenate([piece.get(name, np.full(len(piece["cost"]), np.nan)) for piece in self.pieces])
            for name in names
        }
        self.pieces = [tree_map(read_only, history)]
        state, best = self.carry.state, self.carry.best
        # An optimizer of the user's may hold on to arrays that are not ours to lock.
        state = state._replace(opt_state=frozen_copy(state.opt_state))
        params = state.params if best is None else best.params
        best_epoch = None if best is None or not self.epochs else self.epochs - 1 - int(best.waited)
        return Run(params, state, history, stopped, self.engine, best_epoch, float(self.carry.moved))

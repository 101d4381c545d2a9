"""The result of training."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

from fnn_functional.loops.state import State
from fnn_functional.nn.model import Params

Stopped = Literal["epochs", "tol", "patience", "diverged"]
Engine = Literal["numpy", "compiled"]


@dataclass(frozen=True, eq=False, repr=False)
class Run:
    """What `train` returns. Pass it back to `train` to go on."""

    params: Params  # with `patience`, the best epoch's; otherwise the last
    state: State  # always the last
    history: Mapping[str, np.ndarray]  # each is (epochs,), with NaN for epochs in which it was not measured
    stopped: Stopped
    engine: Engine
    best_epoch: int | None = None  # with `patience`: the place in the history that `params` belongs to
    moved: float = math.inf  # with `tol`: how far the last epoch moved the parameters

    @property
    def epochs(self) -> int:
        return len(self.history["cost"])

    def __repr__(self) -> str:
        last = "".join(f", {name}={values[-1]:.4g}" for name, values in self.history.items() if len(values))
        best = "" if self.best_epoch is None else f", best_epoch={self.best_epoch}"
        return f"Run(epochs={self.epochs}{last}{best}, stopped={self.stopped!r}, engine={self.engine!r})"


class DivergedError(ArithmeticError):
    """A cost or a parameter is no longer finite. `.run` ends at the last whole, finite epoch."""

    def __init__(self, message: str, run: Run) -> None:
        super().__init__(message, run)
        self.run = run

    def __str__(self) -> str:
        return self.args[0]

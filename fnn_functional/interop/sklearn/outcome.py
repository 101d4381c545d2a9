"""What a solver hands back."""

from typing import NamedTuple

from fnn_functional.loops.run import Engine
from fnn_functional.nn.model import Params


class Outcome(NamedTuple):
    params: Params
    loss: float
    iterations: int
    engine: Engine
    unconverged: str | None  # the text of a ConvergenceWarning
    diverged: bool  # whether there is nothing worth keeping

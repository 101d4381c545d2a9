"""Whether a fit is large enough to repay compiling. Sizes decide, never timing, so a fit can be repeated exactly."""

import math

from scipy.sparse import issparse

from fnn_functional.compiler.jit import available
from fnn_functional.interop.sklearn.rows import Rows
from fnn_functional.loops.run import Engine
from fnn_functional.nn.model import Model

# Work is counted in rows × parameters.
STEP_WORK = 500_000  # what NumPy's overhead on one step is worth
COMPILE_WORK = 10**9  # what NumPy does in the time of a compile


def epoch_work(model: Model, data: Rows, batch_size: int) -> int:
    rows, parameters = len(data.y), sum(map(math.prod, model.leaf_shapes))
    return rows * parameters + math.ceil(rows / batch_size) * STEP_WORK


def engine_for(model: Model, data: Rows, batch_size: int, epochs: int) -> Engine:
    repays = epochs * epoch_work(model, data, batch_size) >= COMPILE_WORK
    return "compiled" if repays and not issparse(data.x) and available() else "numpy"

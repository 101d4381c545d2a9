"""The solver "lbfgs": SciPy's L-BFGS-B on the whole data set."""

from functools import partial
from itertools import count
from typing import Any

import numpy as np
from scipy.optimize import minimize

from fnn_functional.compiler.jit import jit
from fnn_functional.core.trees import ravel
from fnn_functional.interop.sklearn.arguments import Arguments
from fnn_functional.interop.sklearn.engine import engine_for
from fnn_functional.interop.sklearn.objective import evaluate
from fnn_functional.interop.sklearn.outcome import Outcome
from fnn_functional.interop.sklearn.rows import Rows, as_input
from fnn_functional.nn.model import Model, Params


def fit_lbfgs(arguments: Arguments, model: Model, params: Params, data: Rows) -> Outcome:
    engine = engine_for(model, data, len(data.y), min(arguments.max_iter, arguments.max_fun))
    objective = partial(evaluate, model, arguments.alpha)
    evaluated = jit(objective) if engine == "compiled" else objective
    (vector, unravel), batch, iterations = ravel(params), (as_input(data.x), data.y, data.weights), count(1)

    def value_and_grad(vector: np.ndarray) -> tuple[float, np.ndarray]:
        cost, _, grads = evaluated(unravel(vector), *batch)
        return float(cost), ravel(grads)[0].astype(np.float64, copy=False)

    def report(intermediate_result: Any) -> None:  # SciPy goes by the name of this argument
        print(f"Iteration {next(iterations)}, loss = {intermediate_result.fun:.8f}")

    result = minimize(
        value_and_grad,
        vector.astype(np.float64),
        method="L-BFGS-B",
        jac=True,
        callback=report if arguments.verbose else None,
        options={"maxiter": arguments.max_iter, "maxfun": arguments.max_fun, "gtol": arguments.tol},
    )
    params = unravel(result.x)
    loss = float(evaluated(params, *batch).loss)
    complaint = (
        f"lbfgs failed to converge after {result.nit} iterations ({result.message.strip(': ')}). "
        "Scale the data, or raise max_iter and max_fun."
    )
    iterations_done = min(result.nit, arguments.max_iter)
    return Outcome(params, loss, iterations_done, engine, complaint if result.status else None, not np.isfinite(loss))

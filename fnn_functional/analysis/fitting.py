"""Full-batch fitting by methods that use curvature. SciPy works on one float64 vector of all the parameters."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from fnn_functional.analysis.marquardt import levenberg_marquardt, weight_mask
from fnn_functional.core.errors import import_extra, look_up, whole_number
from fnn_functional.core.trees import frozen_copy, ravel, tree_map
from fnn_functional.nn.backprop import backpropagate, evaluate
from fnn_functional.nn.inputs import Batch, checked_data, converted_batch
from fnn_functional.nn.model import Model, Params
from fnn_functional.nn.params import as_params

_LINE_SEARCH_STEPS = 50
_CEILING = 1e3  # SciPy's line search backs away from a high cost, but gives up at one that overflows


def minimize(
    model: Model, params: Params, x: Any, y: Any, method: str = "lbfgs", max_iter: int = 200, *, weights: Any = None
) -> Params:
    """Lower `cost` from `params`, for `max_iter` iterations or until no step helps. Needs the extra `scipy`.

    `method` is "lbfgs", or "lm" for Levenberg-Marquardt, which takes mse only. x, y and `weights` are as for `train`.
    There is no dropout. The work is in float64, and the result is read-only, with the dtype of `params`.

    >>> import fnn_functional as ff
    >>> model = ff.mlp((1, 1))
    >>> params = minimize(model, ff.init(model), [[0], [1], [2]], [1, 3, 5], method="lm")
    >>> ff.forward(model, params, [10]).round(6)
    array([21.])
    """
    params = tuple(map(tuple, as_params(model, params)))
    solve = look_up("method", method, _METHODS)
    max_iter, dtype = whole_number("max_iter", max_iter), params[0][0].dtype
    batch = converted_batch(model, np.dtype(np.float64), *checked_data(model, dtype, x, y, weights))
    start = tree_map(lambda leaf: np.array(leaf, np.float64), params)
    if not np.isfinite(ravel(start)[0]).all():
        raise ValueError("params: hold NaN or an infinity before any step.")
    with np.errstate(all="ignore"):  # a trial step may overflow, and is then rejected
        cost, grads = backpropagate(model, start, *batch, None)
        if not np.isfinite(cost):
            raise ValueError(f"params: the cost is {cost} before any step. Scale x and y, or start nearer to 0.")
        if not np.isfinite(ravel(grads)[0]).all():
            raise ValueError("params: the gradient is not finite before any step. Check it with ff.check_model.")
        fitted = solve(model, start, batch, max_iter) if max_iter else start
    return frozen_copy(tree_map(lambda leaf: leaf.astype(dtype), fitted))


def _lbfgs(model: Model, params: Params, batch: Batch, max_iter: int) -> Params:
    """With l1, each weight is split as u - v with u, v ≥ 0. The penalty is then smooth, and can reach exactly 0."""
    optimize = import_extra("scipy.optimize", "scipy")
    (vector, unravel), smooth = ravel(params), replace(model, l1=0.0)
    split = weight_mask(params) & (model.l1 > 0)
    bounded = np.append(split, split[split])
    unit = max(1.0, abs(evaluate(model, params, *batch)))  # a huge gradient would overflow inside SciPy
    lowest, best = np.inf, params  # SciPy's own last point can be NaN once the gradient underflows

    def joined(point: np.ndarray) -> Params:
        vector = point[: len(split)].copy()
        vector[split] -= point[len(split) :]
        return unravel(vector)

    def value_and_grad(point: np.ndarray) -> tuple[float, np.ndarray]:
        nonlocal lowest, best
        cost, grads = backpropagate(smooth, trial := joined(point), *batch, None)
        cost, slope = (cost + model.l1 * point[bounded].sum()) / unit, ravel(grads)[0]
        if not (cost < _CEILING and np.isfinite(slope).all()):
            return _CEILING, np.zeros_like(point)
        if cost <= lowest:
            lowest, best = cost, trial
        return cost, (np.append(slope, -slope[split]) + model.l1 * bounded) / unit

    start = np.append(np.where(split, np.maximum(vector, 0), vector), np.maximum(-vector[split], 0))
    bounds = optimize.Bounds(np.where(bounded, 0, -np.inf)) if model.l1 else None
    # SciPy's tolerances are absolute for costs below 1, and would stop a fit for being on a small scale.
    options = {"maxiter": max_iter, "maxfun": np.inf, "maxls": _LINE_SEARCH_STEPS, "ftol": 0, "gtol": 0}
    optimize.minimize(value_and_grad, start, method="L-BFGS-B", jac=True, bounds=bounds, options=options)
    return best


_METHODS: dict[str, Callable[[Model, Params, Batch, int], Params]] = {"lbfgs": _lbfgs, "lm": levenberg_marquardt}

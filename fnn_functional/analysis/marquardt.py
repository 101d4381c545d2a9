"""Levenberg-Marquardt: damped Gauss-Newton steps, solved by SciPy's Cholesky factorization.

The cost is |r|² / 2 plus the penalties. With J the Jacobian of the residuals r, p the penalties' gradient, and the
diagonal D their curvature plus the damping, a step s solves (JᵀJ + D) s = -(Jᵀr + p).

`scipy.optimize.least_squares` would need a residual for each penalized weight, and so time cubic in the parameters
however few the rows. Here the system has as many unknowns as there are parameters or residuals, whichever is fewer.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fnn_functional.analysis.jacobians import jacobian, parameter_count
from fnn_functional.analysis.memory import check_fits
from fnn_functional.core.errors import import_extra
from fnn_functional.core.trees import Array, ravel, tree_leaves, tree_map
from fnn_functional.nn.backprop import evaluate
from fnn_functional.nn.inputs import Batch
from fnn_functional.nn.losses import LOSSES
from fnn_functional.nn.model import Model, Params
from fnn_functional.nn.network import forward, vjp
from fnn_functional.nn.options import penalty_backward
from fnn_functional.nn.pieces import label

_BLOCK_ENTRIES = 1 << 22  # of the Jacobian, where there are more residuals than parameters
_FIRST_DAMPING = 1e-3  # as a share of the largest curvature
_SMALLEST_WEIGHT = 1e-12  # keeps l1's curvature finite at 0

Step = Callable[[Array, Array], Array]  # (r, p) -> s


class _System(NamedTuple):
    damped: Callable[[Array], Step]  # takes D
    curvature: float  # the largest diagonal entry of JᵀJ


def levenberg_marquardt(model: Model, params: Params, batch: Batch, max_iter: int) -> Params:
    if model.loss != LOSSES["mse"]:
        raise ValueError(f'method: "lm" is for the loss mse; got {label(model.loss)}. Use "lbfgs".')
    model, (x, y, weights), count = replace(model, dropout=0.0), batch, parameter_count(model)
    shape = (min(y.size, count), count)
    check_fits('minimize: the matrix for "lm"', shape, np.dtype(np.float64), 4, 'Use method="lbfgs".')
    linearize = _wide_system if y.size < count else _tall_system
    scale = np.sqrt(2 / len(x) * (np.ones(len(x)) if weights is None else weights))[:, None]
    (vector, unravel), is_weight = ravel(params), weight_mask(params)

    def residuals(vector: Array) -> Array:
        return scale * (forward(model, unravel(vector), x) - y)

    cost, damping = evaluate(model, params, *batch), 0.0
    for _ in range(max_iter):
        system, r = linearize(model, unravel(vector), x, scale), residuals(vector)
        damping = damping or _FIRST_DAMPING * system.curvature or _FIRST_DAMPING
        p = is_weight * penalty_backward(model.l1, model.l2, vector, 0)
        # |w| counts as the parabola that touches it from above at this w.
        curvature = is_weight * (model.l2 + model.l1 / np.maximum(np.abs(vector), _SMALLEST_WEIGHT))
        while True:
            d = curvature + damping
            step = system.damped(d)
            s = step(r, p)
            # Solving again from where that lands bends the step along the cost's curved valley, almost for free.
            trial = vector + s + step(residuals(vector + s), p + d * s)
            if (trial_cost := evaluate(model, unravel(trial), *batch)) < cost:
                break
            damping *= 2
            if np.array_equal(trial, vector) or not np.isfinite(damping):
                return unravel(vector)
        vector, cost, damping = trial, trial_cost, damping / 3
        del system, step  # or their matrices would live on while the next are made
    return unravel(vector)


def weight_mask(params: Params) -> Array:
    """Which entries of `ravel(params)` the penalties touch."""
    return ravel(tree_map(lambda leaf: np.full(leaf.shape, leaf.ndim > 1), params))[0]


def _tall_system(model: Model, params: Params, x: Array, scale: Array) -> _System:
    """Sum JᵀJ over blocks of rows, and take Jᵀr from backpropagation, so that J is never whole in memory."""
    size = max(1, _BLOCK_ENTRIES // (parameter_count(model) * model.sizes[-1]))
    blocks = (
        _residual_jacobian(model, params, x[at : at + size], scale[at : at + size]) for at in range(0, len(x), size)
    )
    normal: Array = sum(j.T @ j for j in blocks)
    _, pullback = vjp(model, params, x)

    def damped(d: Array) -> Step:
        solve = _solver(normal.copy(), d)
        return lambda r, p: -solve(ravel(pullback(scale * r)[0])[0] + p)

    return _System(damped, normal.diagonal().max())


def _wide_system(model: Model, params: Params, x: Array, scale: Array) -> _System:
    """The same step by Woodbury's identity, with one unknown for each residual."""
    j = _residual_jacobian(model, params, x, scale)

    def damped(d: Array) -> Step:
        scaled = j / np.sqrt(d)
        solve = _solver(scaled @ scaled.T, 1.0)
        return lambda r, p: -(solve(r.ravel() - j @ (p / d)) @ j + p) / d

    return _System(damped, np.square(j).sum(axis=0).max())


def _residual_jacobian(model: Model, params: Params, x: Array, scale: Array) -> Array:
    """(rows × outputs, parameters), with the parameters in `ravel`'s order."""
    leaves = tree_leaves(jacobian(model, params, x, "params"))
    j = np.concatenate([leaf.reshape(*leaf.shape[:2], -1) for leaf in leaves], axis=2)
    j *= scale[:, None]
    return j.reshape(-1, j.shape[2])


def _solver(matrix: Array, diagonal: Any) -> Callable[[Array], Array]:
    """Factor matrix + diagonal, in place. If rounding spoils that, solutions are NaN, which calls for more damping."""
    linalg = import_extra("scipy.linalg", "scipy")
    np.fill_diagonal(matrix, matrix.diagonal() + diagonal)
    try:
        factor = linalg.cho_factor(matrix.T, overwrite_a=True, check_finite=False)
    except np.linalg.LinAlgError:
        return lambda right: right * np.nan
    return partial(linalg.cho_solve, factor, check_finite=False)

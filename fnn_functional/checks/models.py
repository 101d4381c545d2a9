"""The check for a whole model, and the search for its faulty piece."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy import ndarray

from fnn_functional.checks.functions import leaf_names
from fnn_functional.checks.judge import choose_probes, generator, judge, nudged
from fnn_functional.checks.objective import Arrays, Objective, Point, rounding_of
from fnn_functional.checks.pieces import check_loss, judge_activation
from fnn_functional.checks.report import Report
from fnn_functional.checks.stacked import stacked_shifts
from fnn_functional.core.trees import tree_leaves, unflatten
from fnn_functional.nn.backprop import evaluate, loss_delta, prediction_for_loss, record
from fnn_functional.nn.inputs import as_batch
from fnn_functional.nn.model import Model, Params
from fnn_functional.nn.network import grad, vjp
from fnn_functional.nn.params import as_params

_RANDOM_POINTS = 8
_PIECE_ENTRIES = 20_000  # enough to show what is wrong with an activation
_ELSEWHERE = "The given point decides nothing, as its units are dead or saturated. The table shows a random one."


def check_model(
    model: Model,
    params: Params,
    x: Any,
    y: Any,
    weights: Any = None,
    *,
    key: Any = 0,
    method: str = "auto",
    seed: int = 0,
) -> Report:
    """Check the gradient of `cost` for the parameters and for the inputs x, in float64 and with one dropout `key`.

    On failure, `report.piece` names the faulty loss or activation. `method` and `seed` are as for `check_grad`.

    >>> import fnn_functional as ff
    >>> model = ff.mlp((2, 3, 3, 1), hidden=("tanh", ff.Activation(np.sin, np.sin)))
    >>> check_model(model, ff.init(model), [[1, 2], [3, -1]], [0, 1]).piece
    'the activation of hidden layer 1, Activation(sin)'
    """
    params, rng, key = as_params(model, params), generator(seed), 0 if key is None else key
    x, y, weights = as_batch(model, np.dtype(np.float64), x, y, weights)
    arrays = [np.array(leaf, np.float64, order="C") for leaf in [*tree_leaves(params), x]]

    def check(point: Point) -> Report:
        # x is counted apart, so that many rows do not turn a small model's check into one by directions.
        groups = range(len(arrays) - 1), [len(arrays) - 1]
        probes = [probe for leaves in groups for probe in choose_probes(point, leaves, method, rng)]
        report = judge(point, probes, rng, {"the number of rows": len(x), "the number of outputs": model.sizes[-1]})
        if report and all(leaf.count("right") and not leaf.count("kink") for leaf in report.leaves):
            return report
        for name, array in [*zip(point.objective.names, point.arrays, strict=True), ("y", y)]:
            if report.verdict == "failed" and not np.isfinite(array).all():
                return replace(report, notes=(*report.notes, f"{name} holds NaN or an infinity."))
        places = (point.arrays, nudged(point, rng)) if report.verdict == "failed" else (point.arrays,)
        pieces = (found for at in places for found in _pieces(model, unflatten(params, at[:-1]), at[-1], y, key))
        return _with_blame(report, pieces)

    with np.errstate(all="ignore"):
        objective = _objective(model, params, y, weights, key)
        report = check(Point(objective, arrays))
        for _ in range(_RANDOM_POINTS if report.verdict == "undecided" and report.leaves else 0):
            retry = check(Point(objective, [_unsaturated(array, rng) for array in arrays]))
            if retry.verdict != "undecided":
                return replace(retry, notes=(_ELSEWHERE, *retry.notes))
        return report


def _objective(model: Model, like: Params, y: ndarray, weights: ndarray | None, key: Any) -> Objective:
    share = (np.ones((len(y), 1)) if weights is None else weights[:, None]) / len(y)

    def cost(arrays: Arrays) -> ndarray:
        return evaluate(model, unflatten(like, arrays[:-1]), arrays[-1], y, weights, key)

    def gradient(arrays: Arrays) -> Arrays:
        params, x = unflatten(like, arrays[:-1]), arrays[-1]
        logits, pullback = vjp(model, params, x, key=key, logits=True)
        _, d_x = pullback(share * loss_delta(model, logits, prediction_for_loss(model, logits), y))
        return [*tree_leaves(grad(model, params, x, y, weights, key=key)), d_x]

    noise = 0.0
    if model.loss.from_logits or model.output.name in ("sigmoid", "softmax", "tanh"):
        # A saturated output can make the cost tiny, while its rounding error stays that of an ordinary cost.
        neutral = prediction_for_loss(model, np.zeros((len(y), model.sizes[-1])))
        noise = rounding_of(share[:, 0] @ np.abs(model.loss.forward(neutral, y)))
    shortcut = partial(stacked_shifts, model, like, y, weights, key)
    return Objective([*leaf_names("params", like), "x"], cost, gradient, shortcut, noise=noise)


def _unsaturated(array: ndarray, rng: "np.random.Generator") -> ndarray:
    return rng.normal(size=array.shape) / np.sqrt(len(array))


def _pieces(model: Model, params: Params, x: ndarray, y: ndarray, key: Any) -> Iterator[tuple[str, ndarray, Report]]:
    """Check each piece alone, on what it is given in this model. Yields its name, that input, and its report."""
    tape, alone = (
        record(model, params, x, key),
        partial(judge_activation, rng=generator(0), most_entries=_PIECE_ENTRIES),
    )
    for layer, (activation, (*_, z, _a, _mask)) in enumerate(zip(model.hidden, tape.hidden, strict=True)):
        yield f"the activation of hidden layer {layer}, {activation!r}", z, alone(activation, z)
    if not model.loss.from_logits:
        yield f"the output activation, {model.output!r}", tape.logits, alone(model.output, tape.logits)
    prediction = prediction_for_loss(model, tape.logits)
    yield f"the loss, {model.loss!r}", prediction, check_loss(model.loss, prediction, y)


def _with_blame(report: Report, pieces: Iterator[tuple[str, ndarray, Report]]) -> Report:
    """Add the faulty pieces to a report. They can also show a fault that rounding hid in the whole model."""
    faulty: dict[str, Report] = {}
    for name, given, found in pieces:
        if found.verdict == "failed" and np.isfinite(given).all():  # a piece is not to blame for a NaN that it is given
            faulty.setdefault(name, found)
    if not faulty:
        note = "The loss and each activation pass alone, so look between them: at the layers, options and penalties."
        return replace(report, notes=(*report.notes, note)) if report.verdict == "failed" else report
    found = next(iter(faulty.values()))
    shown = report if report.verdict == "failed" else found
    return replace(shown, piece="; ".join(faulty), cause=found.cause or shown.cause)

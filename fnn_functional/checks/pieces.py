"""Checks for one activation and for one loss."""

from typing import Any

import numpy as np
from numpy import ndarray

from fnn_functional.checks.judge import choose_probes, generator, judge
from fnn_functional.checks.objective import Objective, Point, Probe, Shifted, rounding_of
from fnn_functional.checks.report import Report
from fnn_functional.core.arrays import as_numbers
from fnn_functional.nn import activations, losses
from fnn_functional.nn.activations import Activation, Softmax
from fnn_functional.nn.inputs import as_batch
from fnn_functional.nn.losses import Loss
from fnn_functional.nn.model import mlp

_ROWS, _COLUMNS = 32, 4


def check_activation(activation: Activation | str, z: Any = None, *, seed: int = 0) -> Report:
    """Check an activation's derivative at each entry of `z`: by default at 0, and at sizes from 0.001 to 30.

    >>> from fnn_functional import Activation
    >>> check_activation(Activation(np.cos, np.sin)).cause
    'a wrong sign'
    """
    activation, rng = activations.activation(activation), generator(seed)
    if z is None:
        sizes = np.concatenate([np.geomspace(1e-3, 30, _ROWS), rng.uniform(0, 6, _ROWS - 1), [0]])
        z = np.concatenate([sizes, -sizes]).reshape(-1, _COLUMNS)
    z = np.array(as_numbers("z", z), np.float64, order="C", ndmin=1)
    with np.errstate(all="ignore"):
        return judge_activation(activation, z, rng, most_entries=z.size)


def judge_activation(activation: Activation, z: ndarray, rng: "np.random.Generator", most_entries: int) -> Report:
    if isinstance(activation, Softmax):
        point = Point(_projected(activation, rng.normal(size=z.shape)), [z])
        return judge(point, choose_probes(point, [0], "auto", rng), rng, {})
    if _mixes_entries(activation, z):
        return Report("failed", "coordinates", (), "it is not elementwise: one entry's value depends on another")
    entries = np.sort(rng.choice(z.size, min(z.size, most_entries), replace=False))
    return judge(Point(_elementwise(activation, z), [z]), [Probe(0, entries)] if z.size else [], rng, {})


def check_loss(loss: Loss | str, prediction: Any = None, y: Any = None, *, seed: int = 0) -> Report:
    """Check a loss's derivative at a (rows, outputs) `prediction` and its targets `y`, or at random ones.

    >>> from fnn_functional import Loss
    >>> check_loss(Loss(lambda p, y: ((p - y) ** 2).sum(axis=1), lambda p, y: p - y)).cause
    'a constant factor: the claimed slope is 0.5 times the true one'
    """
    loss, rng = losses.loss(loss), generator(seed)
    if (prediction is None) != (y is None):
        raise ValueError("prediction and y: give both, or neither for random ones.")
    with np.errstate(all="ignore"):
        prediction, y = _sample(loss, rng) if prediction is None else _checked(loss, prediction, y)
        objective = Objective(
            ["prediction"],
            lambda arrays: loss.forward(arrays[0].copy(), y.copy()).sum(),
            lambda arrays: [loss.backward(arrays[0].copy(), y.copy())],
            noise=rounding_of(loss.forward(np.zeros_like(prediction), y.copy()).sum()) if loss.from_logits else 0,
        )
        point, (rows, outputs) = Point(objective, [prediction]), prediction.shape
        counts = {"the number of rows": rows, "the number of outputs": outputs}
        return judge(point, choose_probes(point, [0], "auto", rng), rng, counts)


def _mixes_entries(activation: Activation, z: ndarray) -> bool:
    if z.size < 2:
        return False
    moved = z.copy()
    moved.flat[0] += 0.3 * (abs(z.flat[0]) or 1)
    before, again, after = (activation.forward(array.copy()).ravel()[1:] for array in (z, z, moved))
    return np.array_equal(before, again, equal_nan=True) and not np.array_equal(before, after, equal_nan=True)


def _gradient(activation: Activation, z: ndarray, d_a: ndarray) -> list[ndarray]:
    return [activation.backward(z.copy(), activation.forward(z.copy()), d_a)]


def _elementwise(activation: Activation, z: ndarray) -> Objective:
    def shortcut(point: Point) -> Shifted:
        def shifted(leaf: int, indices: ndarray, steps: ndarray) -> ndarray:
            moved = point.arrays[0].copy()  # all of it, since the activation may hold a constant for each unit
            moved.flat[indices] += steps
            return activation.forward(moved).ravel()[indices]

        return shifted

    return Objective(
        ["z"],
        lambda arrays: activation.forward(arrays[0].copy()).sum(),
        lambda arrays: _gradient(activation, arrays[0], np.ones_like(z)),
        shortcut,
        separable=True,
        noise=rounding_of(activation.forward(np.clip(z, -1, 1))),
    )


def _projected(activation: Activation, d_a: ndarray) -> Objective:
    return Objective(
        ["z"],
        lambda arrays: (activation.forward(arrays[0].copy()) * d_a).sum(),
        lambda arrays: _gradient(activation, arrays[0], d_a),
    )


def _sample(loss: Loss, rng: "np.random.Generator") -> tuple[ndarray, ndarray]:
    """Numbers of both signs, or probabilities for a loss that needs them."""
    numbers, probabilities = 2 * rng.normal(size=(2, _ROWS, _COLUMNS)), rng.dirichlet([2] * _COLUMNS, (2, _ROWS))
    if loss.targets == "means":
        return numbers[0], numbers[1, :, : _COLUMNS // 2]
    y = probabilities[1] if loss.from_logits or loss.targets in ("binary", "classes") else numbers[1]
    finite = np.isfinite(loss.forward(numbers[0].copy(), y.copy())).all()
    return (numbers[0], y) if finite else (probabilities[0], probabilities[1])


def _checked(loss: Loss, prediction: Any, y: Any) -> tuple[ndarray, ndarray]:
    prediction, y = as_numbers("prediction", prediction), as_numbers("y", y)
    if prediction.ndim != 2 or not prediction.size:
        raise ValueError(f"prediction: expected shape (rows, outputs); got {prediction.shape}.")
    if y.shape[:1] != prediction.shape[:1]:
        raise ValueError(f"y: prediction has {len(prediction)} rows, so y needs as many; got shape {y.shape}.")
    return as_batch(mlp([prediction.shape[1]] * 2, loss=loss), np.dtype(np.float64), prediction, y)[:2]

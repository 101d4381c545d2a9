"""Losses and their derivatives. A loss gives one number a row: the sum over that row's outputs."""

import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, get_args

import numpy as np

from fnn_functional.core.dual import jvp
from fnn_functional.core.errors import look_up, positive_number, real_number
from fnn_functional.core.standin import cast
from fnn_functional.core.trees import Array
from fnn_functional.nn.activations import shifted, sigmoid, softmax, softplus
from fnn_functional.nn.pieces import Bound, check_functions, label

LossFunction = Callable[[Array, Array], Array]
Targets = Literal["any", "values", "means", "binary", "classes"]


@dataclass(frozen=True, repr=False)
class Loss:
    """Two functions of (prediction, y): `value` gives (rows,), and `derivative` is shaped like the prediction.

    Left out, the derivative is derived exactly. With `from_logits`, both get the last layer's weighted input in place
    of the prediction. `targets` says how y is checked; "any" asks only for the right number of rows.

    >>> quartic = Loss(lambda p, y: ((p - y) ** 4).sum(axis=1))
    >>> quartic.derivative(np.array([[2.0, 1.0]]), np.zeros((1, 2)))
    array([[32.,  4.]])
    """

    value: LossFunction
    derivative: LossFunction = None  # type: ignore[assignment]
    from_logits: bool = False
    _: KW_ONLY
    name: str | None = None
    constant: float | None = None
    targets: Targets = "any"

    def __post_init__(self) -> None:
        check_functions("Loss", self.value, self.derivative)
        look_up("targets", self.targets, dict.fromkeys(get_args(Targets)))
        if self.derivative is None:
            object.__setattr__(self, "derivative", _ExactGradient(self.value))

    def forward(self, prediction: Array, y: Array) -> Array:
        """Return each row's loss, as (rows,) in the prediction's dtype."""
        return self._checked("value", self.value(prediction, y), prediction.shape[:1], prediction.dtype)

    def backward(self, prediction: Array, y: Array) -> Array:
        """Return the derivative of each row's loss, with the prediction's shape and dtype."""
        return self._checked("derivative", self.derivative(prediction, y), prediction.shape, prediction.dtype)

    def _checked(self, function: str, result: Array, shape: tuple[int, ...], dtype: np.dtype) -> Array:
        result = cast(result, dtype)
        if result.shape != shape:
            hint = " It gives one number a row: sum with axis=1." if function == "value" else ""
            raise ValueError(f"{self!r}: {function} must give shape {shape}; got {result.shape}.{hint}")
        return result

    def __repr__(self) -> str:
        return f"Loss({label(self)})"


@dataclass(frozen=True)
class _ExactGradient:
    value: LossFunction

    def __call__(self, prediction: Array, y: Array) -> Array:
        # Rows are independent, so one pass gives a whole column of the gradient.
        def column(direction: Array) -> Array:
            return jvp(lambda p: self.value(p, y), prediction, np.broadcast_to(direction, prediction.shape))[1]

        return np.stack([column(unit) for unit in np.eye(prediction.shape[-1], dtype=prediction.dtype)], axis=-1)


def _mse(prediction: Array, y: Array) -> Array:
    return np.square(prediction - y).sum(axis=-1)


def _mse_derivative(prediction: Array, y: Array) -> Array:
    return 2 * (prediction - y)


def _mae(prediction: Array, y: Array) -> Array:
    return np.abs(prediction - y).sum(axis=-1)


def _mae_derivative(prediction: Array, y: Array) -> Array:
    return np.sign(prediction - y)


def _huber(prediction: Array, y: Array, threshold: float) -> Array:
    clipped = _huber_derivative(prediction, y, threshold)
    return (clipped * (prediction - y - 0.5 * clipped)).sum(axis=-1)


def _huber_derivative(prediction: Array, y: Array, threshold: float) -> Array:
    return np.minimum(np.maximum(prediction - y, -threshold), threshold)


def _smoothed(y: Array, smoothing: float, classes: int) -> Array:
    return (1 - smoothing) * y + smoothing / classes if smoothing else y


def _bce(logits: Array, y: Array, smoothing: float) -> Array:
    # softplus(z) - y z, mirrored for positive z so that nothing large cancels.
    y, positive = _smoothed(y, smoothing, 2), logits > 0
    return (softplus(np.where(positive, -logits, logits)) + logits * (positive - y)).sum(axis=-1)


def _bce_derivative(logits: Array, y: Array, smoothing: float) -> Array:
    return sigmoid(logits) - _smoothed(y, smoothing, 2)


def _ce(logits: Array, y: Array, smoothing: float) -> Array:
    y, z = _smoothed(y, smoothing, y.shape[-1]), shifted(logits)
    surprise = np.log(np.exp(z).sum(axis=-1, keepdims=True)) - z
    return (y * np.minimum(surprise, np.finfo(z.dtype).max)).sum(axis=-1)  # 0 × inf would be NaN


def _ce_derivative(logits: Array, y: Array, smoothing: float) -> Array:
    y = _smoothed(y, smoothing, y.shape[-1])
    return softmax(logits) * y.sum(axis=-1, keepdims=True) - y  # targets need only sum to about 1


def _standardized(prediction: Array, y: Array) -> tuple[Array, Array, Array]:
    """A prediction holds the means, then the logs of the variances."""
    mean, log_variance = prediction[..., : y.shape[-1]], prediction[..., y.shape[-1] :]
    # The floor keeps an exact prediction with a vanishing variance from giving 0 × inf.
    inverse_deviation = np.exp(-0.5 * np.maximum(log_variance, -1.99 * math.log(np.finfo(prediction.dtype).max)))
    return (mean - y) * inverse_deviation, inverse_deviation, log_variance


def _gaussian_nll(prediction: Array, y: Array) -> Array:
    error, _, log_variance = _standardized(prediction, y)
    return 0.5 * (error * error + log_variance + math.log(2 * math.pi)).sum(axis=-1)


def _gaussian_nll_derivative(prediction: Array, y: Array) -> Array:
    error, inverse_deviation, _ = _standardized(prediction, y)
    return np.concatenate([error * inverse_deviation, 0.5 * (1 - error * error)], axis=-1)


def _bound(value: Any, derivative: Any, constant: float, **fields: Any) -> Loss:
    return Loss(Bound(value, constant), Bound(derivative, constant), constant=constant or None, **fields)


def huber(threshold: float = 1.0) -> Loss:
    """Half the squared error up to `threshold`, and a straight line beyond it.

    >>> huber(1.0).value(np.array([[0.5], [3.0]]), np.zeros((2, 1)))
    array([0.125, 2.5  ])
    """
    return _bound(_huber, _huber_derivative, positive_number("threshold", threshold), name="huber", targets="values")


def bce(smoothing: float = 0.0) -> Loss:
    """Binary cross-entropy, from logits. Label `smoothing` moves that share of each target towards 1/2.

    >>> bce(0.2).derivative(np.zeros((1, 1)), np.ones((1, 1)))
    array([[-0.4]])
    """
    smoothing = real_number("smoothing", smoothing, below=1)
    return _bound(_bce, _bce_derivative, smoothing, from_logits=True, name="bce", targets="binary")


def ce(smoothing: float = 0.0) -> Loss:
    """Cross-entropy, from logits. Label `smoothing` spreads that share of each row's target over all the classes.

    >>> ce(0.2).derivative(np.zeros((1, 2)), np.array([[1.0, 0.0]]))
    array([[-0.4,  0.4]])
    """
    smoothing = real_number("smoothing", smoothing, below=1)
    return _bound(_ce, _ce_derivative, smoothing, from_logits=True, name="ce", targets="classes")


LOSSES: dict[str, Loss] = {
    "mse": Loss(_mse, _mse_derivative, name="mse", targets="values"),
    "bce": bce(),
    "ce": ce(),
    "mae": Loss(_mae, _mae_derivative, name="mae", targets="values"),
    "huber": huber(),
    "gaussian_nll": Loss(_gaussian_nll, _gaussian_nll_derivative, name="gaussian_nll", targets="means"),
}
LOSS_MAKERS = {"huber": huber, "bce": bce, "ce": ce}  # those with a constant


def loss(name: str | Loss) -> Loss:
    """Look up a built-in loss. A `Loss` comes back as it is.

    >>> loss("mse").value(np.array([[1.0, 2.0]]), np.zeros((1, 2)))
    array([5.])
    """
    return _as_loss(name)


def _as_loss(name: Any) -> Loss:
    if isinstance(name, Loss):
        return name
    if callable(name):
        if name in LOSS_MAKERS.values():
            raise TypeError(f"loss: ff.{name.__name__} makes a loss. Call it: ff.{name.__name__}().")
        raise TypeError("loss: got a bare function. Wrap it: ff.Loss(function).")
    return look_up("loss", name, LOSSES)

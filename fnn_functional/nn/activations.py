"""Activations and their derivatives. Each is stable for any finite input."""

import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from functools import cache
from typing import Any

import numpy as np

from fnn_functional.core.dual import Elementwise, jvp, with_slope
from fnn_functional.core.errors import look_up, real_number
from fnn_functional.core.standin import cast
from fnn_functional.core.trees import Array
from fnn_functional.nn.pieces import Bound, check_functions, label


@dataclass(frozen=True, repr=False)
class Activation:
    """An elementwise function of the weighted input z, and its derivative. Left out, that is derived exactly.

    `rectifier=True` asks for He initialisation, as the ReLU family has.

    >>> Activation(lambda z: z * z).derivative(np.array([3.0]))
    array([6.])
    """

    value: Elementwise
    derivative: Elementwise = None  # type: ignore[assignment]
    _: KW_ONLY
    name: str | None = None
    constant: float | None = None
    rectifier: bool = False

    def __post_init__(self) -> None:
        check_functions("Activation", self.value, self.derivative)
        if self.derivative is None:
            object.__setattr__(self, "derivative", _ExactSlope(self.value))

    def forward(self, z: Array) -> Array:
        """Return the activation of z, with z's shape and dtype."""
        a = self.value(z)
        if getattr(a, "shape", None) != z.shape:
            raise ValueError(f"{self!r}: value must keep its input's shape {z.shape}; got {np.shape(a)}.")
        return a if a.dtype is z.dtype else cast(a, z.dtype)

    def backward(self, z: Array, a: Array, d_a: Array) -> Array:
        """The chain rule: turn the gradient for a = value(z) into the gradient for z."""
        if self.derivative is np.ones_like:
            return d_a
        if isinstance(self.derivative, _FromOutput) and self.derivative.value is self.value:
            return d_a * self.derivative.slope(a)
        slope = cast(self.derivative(z), z.dtype)
        if slope.shape not in (z.shape, ()):
            raise ValueError(f"{self!r}: derivative must keep its input's shape {z.shape}; got {slope.shape}.")
        return d_a * slope

    def __repr__(self) -> str:
        return f"Activation({label(self)})"


class Softmax(Activation):
    """The one activation that mixes a row's entries. Its `derivative` is each row's whole Jacobian."""

    def backward(self, z: Array, a: Array, d_a: Array) -> Array:
        return a * (d_a - (d_a * a).sum(axis=-1, keepdims=True))


@dataclass(frozen=True)
class _ExactSlope:
    value: Elementwise

    def __call__(self, z: Array) -> Array:
        return jvp(self.value, z, np.ones_like(z))[1]


@dataclass(frozen=True)
class _FromOutput:
    """A derivative that is simplest in terms of the output, which backpropagation already has."""

    value: Elementwise
    slope: Elementwise

    def __call__(self, z: Array) -> Array:
        return self.slope(self.value(z))


@cache
def _float_type(dtype: Any) -> np.dtype:
    return np.result_type(dtype, 1.0)


def _indicator(condition: Array, like: Array) -> Array:
    return cast(condition, _float_type(getattr(like, "dtype", float)))


def identity(z: Array) -> Array:
    return z


@with_slope(lambda z: sigmoid(z) * sigmoid(-z))
def sigmoid(z: Array) -> Array:
    with np.errstate(over="ignore"):  # far below 0 the exponential is infinite, and the result is rightly 0
        return 1 / (1 + np.exp(-z))


def _sigmoid_slope(a: Array) -> Array:
    return a * (1 - a)


def _tanh_slope(a: Array) -> Array:
    return 1 - a * a


@with_slope(lambda z: _relu_slope(z))
def relu(z: Array) -> Array:
    return np.maximum(z, 0)


def _relu_slope(a: Array) -> Array:
    return _indicator(a > 0, a)


def _leaky_relu(z: Array, slope: float) -> Array:
    return np.where(z > 0, z, slope * z)


def _leaky_relu_slope(z: Array, slope: float) -> Array:
    return np.where(z > 0, 1, slope * _indicator(True, z))


def _elu(z: Array, alpha: float) -> Array:
    return np.where(z > 0, z, alpha * np.expm1(np.where(z > 0, 0, z)))


def _elu_slope(z: Array, alpha: float) -> Array:
    return np.where(z > 0, 1, alpha * np.exp(np.where(z > 0, 0, z)))


SELU_ALPHA, SELU_SCALE = 1.6732632423543772, 1.0507009873554805  # Klambauer et al., 2017


def selu(z: Array) -> Array:
    with np.errstate(over="ignore"):
        return SELU_SCALE * _elu(z, SELU_ALPHA)


def _selu_slope(z: Array) -> Array:
    return SELU_SCALE * _elu_slope(z, SELU_ALPHA)


GELU_SCALE, GELU_CUBIC = 2 * math.sqrt(2 / math.pi), 0.044715


def _gelu_gate(z: Array) -> tuple[Array, Array]:
    """(1 + tanh(u)) / 2 is sigmoid(2u). The gate is saturated long before ±30, and clipping keeps z³ finite."""
    z = np.minimum(np.maximum(z, -30), 30)
    return z, sigmoid(GELU_SCALE * z * (1 + GELU_CUBIC * (z * z)))


def gelu(z: Array) -> Array:
    return z * _gelu_gate(z)[1]


def _gelu_slope(z: Array) -> Array:
    z, gate = _gelu_gate(z)
    return gate + _sigmoid_slope(gate) * (GELU_SCALE * z) * (1 + 3 * GELU_CUBIC * (z * z))


def silu(z: Array) -> Array:
    return z * sigmoid(z)


def _silu_slope(z: Array) -> Array:
    gate = sigmoid(z)
    return gate + z * _sigmoid_slope(gate)


@with_slope(sigmoid)
def softplus(z: Array) -> Array:
    return np.maximum(z, 0) + np.log1p(np.exp(-np.abs(z)))


def shifted(z: Array) -> Array:
    """Subtract each row's largest entry, which softmax ignores, so that no exponential overflows."""
    # NumPy is slow to reduce many short rows, unless they are stored by columns.
    rows = np.asfortranarray(z) if type(z) is np.ndarray and z.shape[-1] < 32 else z
    with np.errstate(over="ignore"):
        return z - rows.max(axis=-1, keepdims=True)


def softmax(z: Array) -> Array:
    powers = np.exp(shifted(z))
    return powers * (1 / powers.sum(axis=-1, keepdims=True))


def _softmax_jacobian(z: Array) -> Array:
    a = softmax(z)
    return a[..., :, None] * (np.eye(z.shape[-1], dtype=a.dtype) - a[..., None, :])


def _rectifier(name: str, value: Callable[..., Array], slope: Callable[..., Array], constant: float) -> Activation:
    return Activation(Bound(value, constant), Bound(slope, constant), name=name, constant=constant, rectifier=True)


def leaky_relu(slope: float = 0.01) -> Activation:
    """z above 0, and `slope` times z below.

    >>> leaky_relu(0.5).value(np.array([-2.0, 3.0]))
    array([-1.,  3.])
    """
    return _rectifier("leaky_relu", _leaky_relu, _leaky_relu_slope, real_number("slope", slope, -math.inf))


def elu(alpha: float = 1.0) -> Activation:
    """z above 0, and `alpha` times (exp(z) - 1) below.

    >>> elu(2.0).value(np.array([-100.0, 3.0]))
    array([-2.,  3.])
    """
    return _rectifier("elu", _elu, _elu_slope, real_number("alpha", alpha))


ACTIVATIONS: dict[str, Activation] = {  # the elementwise ones
    "linear": Activation(identity, np.ones_like, name="linear"),
    "sigmoid": Activation(sigmoid, _FromOutput(sigmoid, _sigmoid_slope), name="sigmoid"),
    "tanh": Activation(np.tanh, _FromOutput(np.tanh, _tanh_slope), name="tanh"),
    "sin": Activation(np.sin, np.cos, name="sin"),
    "selu": Activation(selu, _selu_slope, name="selu"),
    "relu": Activation(relu, _FromOutput(relu, _relu_slope), name="relu", rectifier=True),
    "leaky_relu": leaky_relu(),
    "elu": elu(),
    "gelu": Activation(gelu, _gelu_slope, name="gelu", rectifier=True),
    "silu": Activation(silu, _silu_slope, name="silu", rectifier=True),
    "softplus": Activation(softplus, sigmoid, name="softplus", rectifier=True),
}
SOFTMAX = Softmax(softmax, _softmax_jacobian, name="softmax")
ACTIVATION_MAKERS = {"leaky_relu": leaky_relu, "elu": elu}  # those with a constant


def activation(name: str | Activation) -> Activation:
    """Look up a built-in activation. An `Activation` comes back as it is.

    >>> activation("relu").value(np.array([-1.0, 2.0]))
    array([0., 2.])
    """
    return as_activation("activation", name)


def as_activation(argument: str, name: Any) -> Activation:
    if isinstance(name, Activation):
        return name
    if callable(name):
        if name in ACTIVATION_MAKERS.values():
            raise TypeError(f"{argument}: ff.{name.__name__} makes an activation. Call it: ff.{name.__name__}().")
        raise TypeError(f"{argument}: got a bare function. Wrap it: ff.Activation(function).")
    return look_up(argument, name, {**ACTIVATIONS, "softmax": SOFTMAX})

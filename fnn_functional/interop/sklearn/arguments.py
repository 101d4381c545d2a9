"""scikit-learn's constructor arguments, with its defaults and its limits."""

import math
from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from fnn_functional.core.errors import look_up, positive_number, real_number, whole_number

ACTIVATIONS = {"identity": "linear", "logistic": "sigmoid", "tanh": "tanh", "relu": "relu"}  # its names, and ours


@dataclass(eq=False, repr=False)
class Arguments:
    """The estimators inherit this constructor, which only stores, as `clone` and `set_params` need."""

    hidden_layer_sizes: Any = (100,)
    activation: str = "relu"
    _: KW_ONLY
    solver: str = "adam"
    alpha: float = 0.0001
    batch_size: Any = "auto"
    learning_rate: str = "constant"
    learning_rate_init: float = 0.001
    power_t: float = 0.5
    max_iter: int = 200
    shuffle: bool = True
    random_state: Any = None
    tol: float = 1e-4
    verbose: bool | int = False
    warm_start: bool = False
    momentum: float = 0.9
    nesterovs_momentum: bool = True
    early_stopping: bool = False
    validation_fraction: float = 0.1
    beta_1: float = 0.9
    beta_2: float = 0.999
    epsilon: float = 1e-8
    n_iter_no_change: float = 10
    max_fun: int = 15000


def checked(given: Arguments) -> Arguments:
    """Return the arguments as plain Python values, with a tuple of sizes and a `RandomState`."""

    def check(name: str, checker: Any, *limits: Any) -> Any:
        return checker(name, getattr(given, name), *limits)

    return Arguments(
        check("hidden_layer_sizes", _sizes),
        check("activation", _one_of, *ACTIVATIONS),
        solver=check("solver", _one_of, "adam", "sgd", "lbfgs"),
        alpha=check("alpha", real_number),
        batch_size=check("batch_size", _batch_size),
        learning_rate=check("learning_rate", _one_of, "constant", "invscaling", "adaptive"),
        learning_rate_init=check("learning_rate_init", positive_number),
        power_t=check("power_t", real_number),
        max_iter=check("max_iter", whole_number, 1),
        shuffle=check("shuffle", _flag),
        random_state=check("random_state", _random_state),
        tol=check("tol", real_number),
        verbose=check("verbose", _verbosity),
        warm_start=check("warm_start", _flag),
        momentum=check("momentum", _momentum),
        nesterovs_momentum=check("nesterovs_momentum", _flag),
        early_stopping=check("early_stopping", _flag),
        validation_fraction=check("validation_fraction", real_number, 0, 1),
        beta_1=check("beta_1", real_number, 0, 1),
        beta_2=check("beta_2", real_number, 0, 1),
        epsilon=check("epsilon", positive_number),
        n_iter_no_change=check("n_iter_no_change", _patience),
        max_fun=check("max_fun", whole_number, 1),
    )


def _sizes(argument: str, value: Any) -> tuple[int, ...]:
    sizes = value if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    return tuple(whole_number(argument, size, 1) for size in sizes)


def _one_of(argument: str, value: Any, *names: str) -> str:
    return look_up(argument, value, {name: name for name in names})


def _batch_size(argument: str, value: Any) -> int | str:
    return _one_of(argument, value, "auto") if isinstance(value, str) else whole_number(argument, value, 1)


def _flag(argument: str, value: Any) -> bool:
    if not isinstance(value, (bool, np.bool)):
        raise TypeError(f"{argument}: expected True or False; got {value!r}.")
    return bool(value)


def _verbosity(argument: str, value: Any) -> bool:
    return bool(value if isinstance(value, (bool, np.bool)) else whole_number(argument, value))


def _momentum(argument: str, value: Any) -> float:
    if (decay := real_number(argument, value)) > 1:
        raise ValueError(f"{argument}: must be in [0, 1]; got {value}.")
    return min(decay, math.nextafter(1, 0))  # scikit-learn allows 1 itself, and `ff.momentum` does not


def _patience(argument: str, value: Any) -> float:
    return math.inf if isinstance(value, float) and value == math.inf else whole_number(argument, value, 1)


def _random_state(argument: str, value: Any) -> np.random.RandomState:
    try:
        return check_random_state(value)
    except ValueError:
        raise ValueError(
            f"{argument}: expected None, a whole number in [0, 2**32) or a RandomState; got {value!r}."
        ) from None

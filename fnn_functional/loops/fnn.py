"""The classic one-call form."""

from collections.abc import Callable, Iterable
from typing import Any

from fnn_functional.core.arrays import as_numbers, check_finite
from fnn_functional.core.errors import real_number, whole_number
from fnn_functional.core.trees import Array
from fnn_functional.loops.train import train
from fnn_functional.nn import losses
from fnn_functional.nn.activations import Activation, as_activation
from fnn_functional.nn.model import mlp
from fnn_functional.nn.network import cost, forward
from fnn_functional.nn.params import init
from fnn_functional.optim.optimizers import sgd


def fnn(
    X: Any,
    Y: Any,
    hidden: Iterable[int],
    learn_rate: float = 0.03,
    hidden_activation: str | Activation = "relu",
    output_activation: str | Activation = "linear",
    loss: str | losses.Loss = "mse",
    tol: float = 0.0001,
    max_iter: int = 10000,
    seed: int = 0,
) -> tuple[Array, float, Callable[[Any], Array]]:
    """Fit by full-batch gradient descent. Returns (the prediction for X, its cost, a function that predicts).

    X is (rows, inputs), Y is (rows, outputs) or (rows,), and `hidden` lists the hidden layers' sizes. Training stops
    after `max_iter` steps, or once a step moves the parameters by no more than `tol` in all.

    >>> X, Y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
    >>> prediction, final_cost, predict = fnn(X, Y, [2], 0.9, "sigmoid", "sigmoid", "bce")
    >>> prediction.round(2)
    array([0., 1., 1., 0.])
    """
    x, y = as_numbers("X", X), as_numbers("Y", Y)
    if x.ndim != 2 or not x.size:
        raise ValueError(f"X: expected (rows, features); got shape {x.shape}. For one feature, use X.reshape(-1, 1).")
    if y.ndim not in (1, 2) or len(y) != len(x) or not y.size:
        raise ValueError(f"Y: X has {len(x)} rows, so Y needs as many; got shape {y.shape}.")
    if not isinstance(hidden, Iterable):
        raise TypeError(f"hidden: expected a list of layer sizes, such as [20, 10]; got {hidden!r}.")
    check_finite("X", x)
    check_finite("Y", y)
    sizes = (x.shape[1], *[whole_number("hidden", size, least=1) for size in hidden], _outputs(losses.loss(loss), y))
    inner = as_activation("hidden_activation", hidden_activation)
    model = mlp(sizes, inner, as_activation("output_activation", output_activation), loss)
    optimizer = sgd(learn_rate if callable(learn_rate) else real_number("learn_rate", learn_rate))
    run = train(
        model, optimizer, init(model, seed), x, y, epochs=whole_number("max_iter", max_iter), tol=tol, seed=seed
    )
    flat = y.ndim == 1 and sizes[-1] == 1

    def predict(rows: Any) -> Array:
        prediction = forward(model, run.params, rows)
        return prediction[:, 0] if flat and prediction.ndim == 2 else prediction

    return predict(x), float(cost(model, run.params, x, y)), predict


def _outputs(loss: losses.Loss, y: Array) -> int:
    columns = y.size // len(y)
    if loss.targets == "classes" and columns == 1:
        if y.max() >= max(1000, 10 * len(y)):
            raise ValueError(f"Y: class numbers count from 0, so {y.max():g} would need that many outputs.")
        return max(int(y.max()) + 1, 2)
    return 2 * columns if loss.targets == "means" else columns

"""The peers that run a step at a time: a hand-written NumPy loop, PyTorch and scikit-learn.

Each maker takes a named workload, and returns a function that trains and gives the last epoch's cost.
"""

import warnings

import numpy as np

import fnn_functional as ff


def _epochs(workload, convert=lambda array: array):
    """For each epoch, its batches' rows. The shuffles are made before the clock starts."""
    if workload.batch is None:
        return [[slice(None)]] * workload.epochs
    return [list(convert(order.astype(np.int64).reshape(-1, workload.batch))) for order in workload.orders()]


def _sigmoid(z):
    return 1 / (1 + np.exp(-z))


def _squared_error(z, y):
    error = z - y
    return (error * error).sum(), 2 * error


def _binary_entropy(z, y):
    return (np.logaddexp(0, z) - y * z).sum(), _sigmoid(z) - y


def _cross_entropy(z, y):
    z = z - z.max(axis=1, keepdims=True)
    powers = np.exp(z)
    total = powers.sum(axis=1, keepdims=True)
    return (y * (np.log(total) - z)).sum(), powers / total - y


def numpy_loop(workload):
    """What a careful student would write: no checks, no trees, and updates in place."""
    (x, y), start, epochs, rate = workload.data(), workload.params(), _epochs(workload), workload.rate
    loss = {"mse": _squared_error, "bce": _binary_entropy, "ce": _cross_entropy}[workload.loss]
    activate, slope = {
        "sigmoid": (_sigmoid, lambda a: a * (1 - a)),
        "tanh": (np.tanh, lambda a: 1 - a * a),
        "relu": (lambda z: np.maximum(z, 0), lambda a: a > 0),
    }[workload.hidden]

    def run():
        leaves, count = [leaf.copy() for layer in start for leaf in layer], 0
        weights, biases = leaves[::2], leaves[1::2]
        means, squares = ([np.zeros_like(leaf) for leaf in leaves] for _ in range(2))
        for epoch in epochs:
            total = 0
            for rows in epoch:
                inputs = [x[rows]]
                for weight, bias in zip(weights[:-1], biases, strict=False):
                    inputs.append(activate(inputs[-1] @ weight + bias))
                cost, delta = loss(inputs[-1] @ weights[-1] + biases[-1], y[rows])
                total, delta, grads, count = total + cost, delta / len(delta), [], count + 1
                for layer in reversed(range(len(weights))):
                    grads[:0] = inputs[layer].T @ delta, delta.sum(axis=0)
                    if layer:
                        delta = delta @ weights[layer].T * slope(inputs[layer])
                for leaf, g, m, v in zip(leaves, grads, means, squares, strict=True):
                    if workload.optimizer == "sgd":
                        leaf -= rate * g
                    else:
                        m += 0.1 * (g - m)
                        v += 0.001 * (g * g - v)
                        leaf -= rate / (1 - 0.9**count) * m / (np.sqrt(v / (1 - 0.999**count)) + 1e-8)
        return total / len(x)

    return run


def pytorch(workload):
    """Eager, with the fused optimizer."""
    import torch
    from torch.nn import functional

    x, y = map(torch.tensor, workload.data())
    epochs, start, activate = _epochs(workload, torch.tensor), workload.params(), getattr(torch, workload.hidden)
    losses = {"mse": "mse_loss", "bce": "binary_cross_entropy_with_logits", "ce": "cross_entropy"}
    loss, kind = (
        getattr(functional, losses[workload.loss]),
        getattr(torch.optim, {"sgd": "SGD"}.get(workload.optimizer, "Adam")),
    )
    y = y.argmax(dim=1) if workload.loss == "ce" else y

    def run():
        layers = [[torch.tensor(leaf, requires_grad=True) for leaf in layer] for layer in start]
        optimizer = kind([leaf for layer in layers for leaf in layer], workload.rate, fused=True)
        for epoch in epochs:
            total = 0
            for rows in epoch:
                a = x[rows]
                for weight, bias in layers[:-1]:
                    a = activate(torch.addmm(bias, a, weight))
                cost = loss(torch.addmm(layers[-1][1], a, layers[-1][0]), y[rows], reduction="sum") / len(a)
                optimizer.zero_grad()
                cost.backward()
                optimizer.step()
                total += cost.item() / len(epoch)
        return total

    return run


def scikit_learn(workload):
    """It shuffles in its own way, so its cost is only near the others'."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.neural_network import MLPClassifier, MLPRegressor

    (x, y), start, regression = workload.data(), workload.params(), workload.loss == "mse"
    y = y.argmax(axis=1) if workload.loss == "ce" else y.squeeze()
    estimator = (MLPRegressor if regression else MLPClassifier)(
        hidden_layer_sizes=workload.sizes[1:-1],
        activation=workload.hidden.replace("sigmoid", "logistic"),
        solver=workload.optimizer,
        alpha=0,
        batch_size=workload.batch or workload.rows,
        learning_rate_init=workload.rate,
        momentum=0,
        max_iter=1,
        n_iter_no_change=workload.epochs,
        shuffle=workload.batch is not None,
        random_state=0,
        warm_start=True,
    )

    def fit():
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            return estimator.fit(x, y)

    fit().set_params(max_iter=workload.epochs)  # so that it has weights to replace

    def run():
        estimator.coefs_, estimator.intercepts_ = map(list, zip(*ff.tree_map(np.copy, start), strict=True))
        estimator.best_loss_, estimator._no_improvement_count = np.inf, 0
        return fit().loss_ * (2 * workload.sizes[-1] if regression else 1)

    return run

"""Random models for the checker's study: correct ones, and ones with a planted bug. Each is a function of a seed."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

import fnn_functional as ff
from fnn_functional.nn.activations import ACTIVATIONS
from fnn_functional.nn.losses import LOSSES

KEY = 7  # for dropout


@dataclass(frozen=True)
class Case:
    model: ff.Model
    params: tuple
    x: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    spoil: Callable | None = None  # a bug outside the model: (right gradient, params) -> claimed gradient
    piece: str | None = None  # words that name the faulty piece

    def cost(self, params):
        return ff.cost(self.model, params, self.x, self.y, self.weights, key=KEY)

    def gradient(self, params):
        grads = ff.grad(self.model, params, self.x, self.y, self.weights, key=KEY)
        return self.spoil(grads, params) if self.spoil else grads

    def check_grad(self):
        return ff.check_grad(self.cost, self.gradient, self.params)

    def check_model(self):
        return ff.check_model(self.model, self.params, self.x, self.y, self.weights, key=KEY)


def pick(rng, options):
    return options[rng.integers(len(options))]


def correct_case(seed, number):
    """Any activation, loss, option and dtype. A third have zero rows, and a third have saturated units."""
    rng = np.random.default_rng([seed, 0, number])
    return _case(rng, saturated=rng.random() < 1 / 3, least_depth=0)


def _case(rng, saturated, least_depth, square=False, **options):
    loss, rows = pick(rng, list(LOSSES)), int(rng.integers(1 + least_depth, 9))
    outputs = 2 * int(rng.integers(1, 3)) if loss == "gaussian_nll" else int(rng.integers(1 + (loss == "ce"), 5))
    widths = [int(rng.integers(1 + 2 * least_depth, 7)) for _ in range(1 + rng.integers(least_depth, 4))]
    residual = bool(rng.random() < 0.2)
    if square or (residual and len(widths) > 1):
        widths[1] = widths[0]
    free = [*ACTIVATIONS, *["softmax"] * (outputs > 1)]
    # Saturated log variances overflow, and a cost that is infinite should fail any check.
    output = None if loss in ("bce", "ce") else pick(rng, free) if rng.random() < 0.5 else "linear"
    output = "tanh" if saturated and loss == "gaussian_nll" else output
    chances = {"l1": 0.01, "l2": 0.01, "dropout": 0.3, "layer_norm": True}
    options = {name: value for name, value in chances.items() if rng.random() < 0.2} | options
    size = 10.0 ** rng.uniform(-10, 8)  # of the cost
    options |= {name: size * options[name] for name in ("l1", "l2") if name in options}
    hidden = [pick(rng, list(ACTIVATIONS)) for _ in widths[1:]]
    model = ff.mlp((*widths, outputs), hidden, output, loss, residual=residual, **options)

    dtype = pick(rng, [np.float32, np.float64])
    params, x = ff.init(model, int(rng.integers(2**32))), rng.normal(size=(rows, widths[0]))
    if rng.random() < 0.5:  # otherwise the biases stay 0, and zero rows sit on kinks
        params = ff.tree_map(lambda leaf: leaf + 0.2 * rng.normal(size=leaf.shape), params)
    if rng.random() < 1 / 3:
        x[: rng.integers(1, rows + 1 - least_depth)] = 0
    if saturated and rng.random() < 0.5:
        x *= 10.0 ** rng.uniform(1, 3)
    elif saturated:
        factor = 10.0 ** rng.uniform(0.5, 1.5)
        params = ff.tree_map(lambda leaf: factor * leaf, params)
    targets = {"ce": rng.integers(outputs, size=rows), "bce": rng.integers(2, size=(rows, outputs))}
    y = targets.get(loss, rng.normal(size=(rows, outputs // 2 if loss == "gaussian_nll" else outputs)))
    weights = size * (rng.uniform(0.2, 2, rows) if rng.random() < 0.3 else np.ones(rows))
    return Case(model, ff.tree_map(lambda leaf: leaf.astype(dtype), params), x.astype(dtype), y, weights)


def _in_one_leaf(change, part=None):
    """A bug that changes one leaf's gradient: `change(gradient, parameter, case, rng)`, with a fresh, equal rng."""

    def plant(case, rng):
        layer = int(rng.integers(len(case.params)))
        where, seed = (layer, int(rng.integers(2)) if part is None else part), rng.integers(2**32)
        where = (0, 0) if change is _transposed else where

        def spoil(grads, params):
            layers = [list(leaves) for leaves in grads]
            right, value = grads[where[0]][where[1]], params[where[0]][where[1]]
            layers[where[0]][where[1]] = change(right, value, case, np.random.default_rng(seed))
            return tuple(map(tuple, layers))

        return replace(case, spoil=spoil)

    return plant


def _in_one_entry(factor):
    def change(gradient, value, case, rng):
        gradient = gradient.copy()
        gradient.flat[rng.integers(gradient.size)] *= factor
        return gradient

    return _in_one_leaf(change)


def _transposed(gradient, *_):
    return gradient.T


def _in_activation(wrong_slope):
    def plant(case, rng):
        layer, hidden = int(rng.integers(len(case.model.hidden))), list(case.model.hidden)
        right = hidden[layer]
        hidden[layer] = ff.Activation(right.value, lambda z: wrong_slope(right, z))
        return replace(case, model=replace(case.model, hidden=tuple(hidden)), piece=f"hidden layer {layer}")

    return plant


def _in_loss(factor):
    def plant(case, rng):
        right = case.model.loss
        wrong = replace(right, derivative=lambda prediction, y: factor * right.derivative(prediction, y))
        return replace(case, model=replace(case.model, loss=wrong), piece="the loss")

    return plant


def _last_row_left_out(case, rng):
    weights = np.append(case.weights[:-1], 0)
    return replace(case, spoil=lambda _, params: ff.grad(case.model, params, case.x, case.y, weights, key=KEY))


def _another_dropout_mask(case, rng):
    return replace(case, spoil=lambda _, params: ff.grad(case.model, params, case.x, case.y, case.weights, key=KEY + 1))


# For each kind: how to plant it, and what it needs of the model.
BUGS = {
    "0.1% in one entry": (_in_one_entry(1.001), {}),
    "one entry left at 0": (_in_one_entry(0), {}),
    "NaN in one entry": (_in_one_entry(np.nan), {}),
    "a leaf's sign": (_in_one_leaf(lambda gradient, *_: -gradient), {}),
    "a leaf summed, not averaged": (_in_one_leaf(lambda gradient, _, case, rng: gradient * len(case.x)), {}),
    "a bias with no gradient": (_in_one_leaf(lambda gradient, *_: 0 * gradient, part=1), {}),
    "a transposed weight": (_in_one_leaf(_transposed), {"square": True}),
    "a missing L2 term": (_in_one_leaf(lambda g, value, case, _: g - case.model.l2 * value, part=0), {"l2": 1e-3}),
    "the last row left out": (_last_row_left_out, {}),
    "another dropout mask": (_another_dropout_mask, {"dropout": 0.3}),
    "an activation's slope off by 0.1%": (_in_activation(lambda right, z: 1.001 * right.derivative(z)), {}),
    "an activation's slope taken at its output": (
        _in_activation(lambda right, z: right.derivative(right.value(z))),
        {},
    ),
    "a loss's derivative halved": (_in_loss(0.5), {}),
    "a loss's derivative off by 0.1%": (_in_loss(1.001), {}),
}


def planted_case(seed, number):
    """The kinds of bug take turns. A draw is repeated only if its bug has no effect, as on a gradient that is 0."""
    rng, kind = np.random.default_rng([seed, 1, number]), list(BUGS)[number % len(BUGS)]
    plant, needs = BUGS[kind]
    while True:
        right = _case(rng, saturated=False, least_depth=1, **needs)
        wrong, params = plant(right, rng), ff.tree_map(lambda leaf: leaf.astype(np.float64), right.params)
        truth, claim = ff.ravel(right.gradient(params))[0], ff.ravel(wrong.gradient(params))[0]
        if not np.allclose(claim, truth, rtol=1e-9, atol=1e-15 * np.abs(truth).max()):
            return kind, wrong

"""Twenty small networks, with values from an independent implementation."""

import json
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import fnn_functional as ff

CASES = json.loads((Path(__file__).parents[1] / "data" / "backprop.json").read_text())
every_case = pytest.mark.parametrize("case", CASES, ids=lambda c: f"{c['hidden']}-{c['output']}-{c['loss']}")


def as_layers(layers, dtype=np.float64):
    return tuple(tuple(np.array(leaf, dtype) for leaf in layer) for layer in layers)


def network(case, dtype=np.float64):
    model = ff.mlp(case["sizes"], case["hidden"], case["output"], case["loss"])
    return model, as_layers(case["params"], dtype), np.array(case["x"]), np.array(case["y"])


def assert_close(actual, expected, tolerance=1e-12):
    ff.tree_map(partial(np.testing.assert_allclose, rtol=tolerance, atol=tolerance, strict=True), actual, expected)


def results(model, params, x, y):
    arguments = model, params, x, y
    return ff.forward(model, params, x), ff.cost(*arguments), ff.grad(*arguments), ff.value_and_grad(*arguments)


def expected(case, dtype=np.float64):
    cost, grad = dtype(case["cost"]), as_layers(case["grad"], dtype)
    return np.array(case["forward"], dtype), cost, grad, (cost, grad)


def test_no_case_is_missing():
    assert len(CASES) == 20


@every_case
def test_forward_cost_and_grad(on, case):
    assert_close(on(results)(*network(case)), expected(case))


@every_case
def test_float32_parameters_rule_over_float64_data(case):
    assert_close(results(*network(case, np.float32)), expected(case, np.float32), 1e-5)


@every_case
def test_folding_step_reaches_the_trained_parameters(case):
    model, params, x, y = network(case)
    optimizer, data = ff.sgd(case["learn_rate"]), ff.batches(x, y, epochs=case["steps"])
    state = ff.fold(partial(ff.step, model, optimizer), ff.start(optimizer, params), data)
    assert_close(state.params, as_layers(case["trained"]), 1e-10)


@every_case
def test_the_pullback_of_the_loss_derivative_is_the_gradient(case):
    model, params, x, y = network(case)
    out, pullback = ff.vjp(model, params, x, logits=model.loss.from_logits)
    assert_close(pullback(model.loss.derivative(out, y) / len(x))[0], as_layers(case["grad"]))

"""Every piece's gradient against finite differences, with planted errors to show that each test can fail."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fnn_functional as ff
from fnn_functional.nn import backprop
from fnn_functional.nn.activations import ACTIVATIONS, SOFTMAX, Softmax
from fnn_functional.nn.losses import LOSSES
from fnn_functional.testing import assert_gradients, assert_passes, problems

ALL_LOSSES = [*LOSSES.values(), ff.bce(0.1), ff.ce(0.1), ff.huber(0.3)]
ALL_ACTIVATIONS = [*ACTIVATIONS.values(), ff.leaky_relu(0.3), ff.elu(0.5)]
PAIRINGS = [
    (output, loss)
    for loss in LOSSES
    for output in {"bce": ["sigmoid"], "ce": ["softmax"]}.get(loss, [*ACTIVATIONS, "softmax"])
]
PLAIN = {"l1": 0, "l2": 0, "dropout": 0, "layer_norm": False, "residual": False}
OPTIONS = {"l1": 0.05, "l2": 0.05, "dropout": 0.4, "layer_norm": True, "residual": True}
# Wide enough, with enough rows, that a fault always reaches the gradient.
ROOMY = {"sizes": (4, 8, 8, 4), "rows": st.integers(5, 8)}


@pytest.mark.parametrize("activation", ALL_ACTIVATIONS, ids=repr)
@settings(max_examples=10)
@given(data=st.data())
def test_each_hidden_activation(activation, data):
    assert_gradients(*data.draw(problems(hidden=activation)))


@pytest.mark.parametrize("loss", ALL_LOSSES, ids=repr)
@pytest.mark.parametrize("weighted", [False, True])
@settings(max_examples=8)
@given(data=st.data())
def test_each_loss(loss, weighted, data):
    assert_gradients(*data.draw(problems(loss=loss, weighted=weighted)))


@pytest.mark.parametrize(("output", "loss"), PAIRINGS)
@settings(max_examples=4)
@given(data=st.data())
def test_each_pairing_of_output_and_loss(output, loss, data):
    assert_gradients(*data.draw(problems(output=output, loss=loss)))


@pytest.mark.parametrize("option", OPTIONS)
@settings(max_examples=10)
@given(data=st.data(), key=st.integers(0, 2**32))
def test_each_option_alone(option, data, key):
    assert_gradients(*data.draw(problems(**ROOMY, **PLAIN | {option: OPTIONS[option]})), key=key)


@settings(max_examples=150)
@given(problems())
def test_random_architectures(problem):
    assert_gradients(*problem)


@settings(max_examples=10)
@given(problems(**ROOMY, **OPTIONS))
def test_the_public_cost_and_gradient_with_every_option(problem):
    model, params, *batch = problem
    assert_passes(
        ff.check_grad(
            lambda params: ff.cost(model, params, *batch, key=3),
            lambda params: ff.value_and_grad(model, params, *batch, key=3)[1],
            params,
            method="directions",
        )
    )


@settings(max_examples=10)
@given(problems(**ROOMY), st.booleans())
def test_vjp(problem, logits):
    def vjp(params, x):
        return ff.vjp(problem.model, params, x, key=1, logits=logits)

    assert_passes(ff.check_vjp(vjp, problem.params, problem.x, method="directions"))


@pytest.mark.parametrize("activation", ALL_ACTIVATIONS, ids=repr)
def test_each_activation_alone_and_its_derived_slope(activation):
    assert_passes(ff.check_activation(activation))
    assert_passes(ff.check_activation(ff.Activation(activation.value, activation.derivative)))
    assert_passes(ff.check_activation(ff.Activation(activation.value)))


@pytest.mark.parametrize("loss", ALL_LOSSES, ids=repr)
def test_each_loss_alone_and_its_derived_gradient(loss):
    assert_passes(ff.check_loss(loss))
    assert_passes(ff.check_loss(replace(loss, derivative=None)))


@pytest.mark.parametrize("right", ALL_ACTIVATIONS, ids=repr)
@settings(max_examples=3)
@given(data=st.data())
def test_a_wrong_activation_derivative_fails(right, data):
    wrong = ff.Activation(right.value, lambda z: 1.001 * right.derivative(z))
    report = ff.check_model(*data.draw(problems(hidden=("tanh", wrong), loss="bce", **ROOMY)))
    assert report.verdict == "failed" and "hidden layer 1" in report.piece


@pytest.mark.parametrize("right", ALL_LOSSES, ids=repr)
@settings(max_examples=3)
@given(data=st.data())
def test_a_wrong_loss_derivative_fails(right, data):
    wrong = replace(right, derivative=lambda prediction, y: 1.001 * right.derivative(prediction, y))
    report = ff.check_model(*data.draw(problems(loss=wrong, **ROOMY)))
    assert report.verdict == "failed" and report.piece.startswith("the loss")


@settings(max_examples=3)
@given(data=st.data())
def test_a_softmax_without_its_cross_terms_fails(data):
    class Diagonal(Softmax):
        def backward(self, z, a, d_a):
            return d_a * a * (1 - a)

    assert_passes(ff.check_activation(SOFTMAX))
    report = ff.check_model(*data.draw(problems(output=Diagonal(SOFTMAX.value, SOFTMAX.derivative), loss="mse")))
    assert report.verdict == "failed" and report.piece.startswith("the output activation")


@pytest.mark.parametrize(
    ("option", "function", "wrong"),
    [
        ("layer_norm", "normalize_backward", lambda normalized, factor, d: factor * d),
        ("l1", "penalty_backward", lambda l1, l2, weight, d_weight: d_weight),
        ("l2", "penalty_backward", lambda l1, l2, weight, d_weight: d_weight + 2 * l2 * weight),
        ("l2", "penalty", lambda l1, l2, weight: l2 * np.sum(weight**2)),
    ],
)
@settings(max_examples=2)
@given(data=st.data())
def test_a_wrong_option_fails(option, function, wrong, data):
    problem = data.draw(problems(hidden="tanh", loss="bce", **ROOMY, **PLAIN | {option: OPTIONS[option]}))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(backprop, function, wrong)
        report = ff.check_model(*problem)
    assert report.verdict == "failed" and report.piece is None


@pytest.mark.parametrize("option", ["dropout", "residual"])
@settings(max_examples=3)
@given(data=st.data())
def test_a_gradient_that_ignores_an_option_fails(option, data):
    model, params, *batch = data.draw(problems(hidden="tanh", loss="bce", **ROOMY, **OPTIONS))
    without = replace(model, **{option: PLAIN[option]})
    report = ff.check_grad(
        lambda params: ff.cost(model, params, *batch, key=3),
        lambda params: ff.grad(without, params, *batch, key=3),
        params,
        method="directions",
    )
    assert report.verdict == "failed"

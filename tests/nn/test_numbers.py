"""Extreme numbers give the right limits. Warnings are errors in every test."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal

import fnn_functional as ff
from fnn_functional.nn.activations import ACTIVATIONS, SELU_ALPHA, SELU_SCALE

both_dtypes = pytest.mark.parametrize("dtype", [np.float32, np.float64])

# Each activation's textbook formula, then its value and its slope far below 0 and far above.
FORMULAS = {
    "linear": (lambda z: z, lambda z: (-z, z), (1, 1)),
    "sigmoid": (lambda z: 1 / (1 + np.exp(-z)), lambda z: (0, 1), (0, 0)),
    "tanh": (lambda z: np.sinh(z) / np.cosh(z), lambda z: (-1, 1), (0, 0)),
    "relu": (lambda z: z * (z > 0), lambda z: (0, z), (0, 1)),
    "leaky_relu": (lambda z: np.maximum(z, z / 100), lambda z: (-z / 100, z), (0.01, 1)),
    "elu": (lambda z: np.where(z > 0, z, np.exp(z) - 1), lambda z: (-1, z), (0, 1)),
    "selu": (
        lambda z: 1.0507009873554805 * np.where(z > 0, z, 1.6732632423543772 * (np.exp(z) - 1)),
        lambda z: (-SELU_SCALE * SELU_ALPHA, SELU_SCALE * z),
        (0, SELU_SCALE),
    ),
    "gelu": (lambda z: z / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (z + 0.044715 * z**3))), lambda z: (0, z), (0, 1)),
    "silu": (lambda z: z / (1 + np.exp(-z)), lambda z: (0, z), (0, 1)),
    "softplus": (lambda z: np.log(1 + np.exp(z)), lambda z: (0, z), (0, 1)),
}


def values_and_slopes(z):
    return {name: (piece.value(z), piece.derivative(z)) for name, piece in ACTIVATIONS.items()}


def at_logits(model, logits, y):
    """The cost and its gradient for one row of logits, which are the biases of a model with no input."""
    params = ((np.zeros((1, len(logits)), logits.dtype), logits),)
    cost, grads = ff.value_and_grad(model, params, np.zeros((1, 1)), y)
    return cost, grads[0][1]


def finite(dtype, shape, share=1):
    limit = float(np.finfo(dtype).max) / share
    return arrays(dtype, shape, elements=st.floats(-limit, limit, width=np.finfo(dtype).bits))


def test_activations_follow_their_formulas():
    assert set(FORMULAS) == set(ACTIVATIONS) - {"sin"}
    z = np.linspace(-6, 6, 49)
    for name, (formula, _, _) in FORMULAS.items():
        assert_allclose(ACTIVATIONS[name].value(z), formula(z), atol=1e-14, err_msg=name)


@both_dtypes
def test_activations_reach_their_limits(on, dtype):
    evaluate = on(values_and_slopes)
    for far in (500, 1e6, 1e20, float(np.finfo(dtype).max) / 2):
        results = evaluate(np.array([-far, far], dtype))
        for name, (_, values, slopes) in FORMULAS.items():
            assert_allclose(np.array(results[name]), np.array([values(far), slopes], dtype), 1e-6, 1e-30, strict=True)


@both_dtypes
def test_activations_are_finite_for_any_finite_input(on, dtype):
    evaluate = on(values_and_slopes)

    @given(finite(dtype, 2))
    def check(z):
        results = evaluate(z)
        too_large = z > np.finfo(dtype).max / SELU_SCALE  # here selu's true value is beyond the dtype
        results["selu"] = np.where(too_large, 0, results["selu"][0]), results["selu"][1]
        assert np.isfinite(ff.ravel(results)[0]).all()

    check()


@both_dtypes
def test_activations_pass_nan_on(on, dtype):
    results = on(values_and_slopes)(np.array([np.nan, -2], dtype))
    assert all(np.isnan(value).tolist() == [True, False] for value, _ in results.values())


def test_relu_keeps_nan_and_is_flat_at_0(on):
    value, slope = on(lambda z: (ACTIVATIONS["relu"].value(z), ACTIVATIONS["relu"].derivative(z)))(
        np.array([np.nan, -2, 3, 0])
    )
    assert_array_equal(value, [np.nan, 0, 3, 0])
    assert slope[1:].tolist() == [0, 1, 0]


@both_dtypes
def test_small_results_keep_their_digits(on, dtype):
    results = on(values_and_slopes)(np.array([-1e-12, -50], dtype))
    assert_allclose([results[name][0][0] for name in ("tanh", "elu")], -1e-12, rtol=1e-6)
    assert_allclose([results[name][0][1] for name in ("sigmoid", "softplus")], math.exp(-50), rtol=1e-5)


@both_dtypes
def test_softmax_is_a_distribution_that_ignores_each_rows_level(on, dtype):
    softmax, largest = on(ff.activation("softmax").value), np.finfo(dtype).max
    low = 1 / (1 + math.e)
    rows = np.array([[0, 1], [1000, 1001], [-1001, -1000], [-largest, largest], [-largest, -largest]], dtype)
    assert_allclose(softmax(rows), [[low, 1 - low]] * 3 + [[0, 1], [0.5, 0.5]], rtol=1e-6)

    @given(finite(dtype, (5, 2)))
    def check(z):
        assert_allclose(softmax(z).sum(axis=1), 1, rtol=1e-6)

    check()


@both_dtypes
def test_ce_on_confident_logits(on, dtype):
    evaluate, model, largest = on(at_logits), ff.mlp((1, 2), loss="ce"), float(np.finfo(dtype).max)
    for far, label, expected in [(900, 1, 1800), (900, 0, 0), (largest / 4, 1, largest / 2), (largest, 0, 0)]:
        cost, gradient = evaluate(model, np.array([far, -far], dtype), np.array([label]))
        assert cost == expected and gradient.tolist() == [label, -label]


@both_dtypes
def test_bce_on_confident_logits(on, dtype):
    evaluate, model = on(at_logits), ff.mlp((1, 1), loss="bce")
    for far in (80, 1e4, float(np.finfo(dtype).max)):
        for logit, label in ((-far, 1), (far, 0)):
            cost, gradient = evaluate(model, np.array([logit], dtype), np.array([label]))
            assert cost == far and gradient == 1 - 2 * label
    assert_allclose(evaluate(model, np.array([40], dtype), np.array([1]))[0], math.exp(-40), rtol=1e-5)


@both_dtypes
@pytest.mark.parametrize("loss", ["ce", "bce", "mae", "huber", ff.ce(0.1), ff.bce(0.1)], ids=str)
@given(data=st.data())
def test_losses_with_bounded_slopes_are_finite_for_any_logits(dtype, loss, data):
    logits = data.draw(finite(dtype, 3, share=4))  # so that the sum over three outputs fits the dtype
    cost, gradient = at_logits(ff.mlp((1, 3), loss=loss), logits, np.array([[0.0, 1.0, 0.0]]))
    assert 0 <= cost < np.inf and np.abs(gradient).max() <= 1 + 1e-6 and cost.dtype == gradient.dtype == dtype


@both_dtypes
def test_gaussian_nll_survives_extreme_variances(on, dtype):
    evaluate, model = on(at_logits), ff.mlp((1, 2), loss="gaussian_nll")
    for mean, log_variance in ((3, -1e4), (100, 1e4)):
        cost, gradient = evaluate(model, np.array([mean, log_variance], dtype), np.array([3.0]))
        assert_allclose([cost, *gradient], [(log_variance + math.log(2 * math.pi)) / 2, 0, 0.5], rtol=1e-6)


def test_softmax_with_mse_gets_the_true_gradient(on):
    logits, y = np.array([0.5, -1.0, 2.0]), np.array([[0.0, 1.0, 0.0]])
    p = np.exp(logits) / np.exp(logits).sum()
    _, gradient = on(at_logits)(ff.mlp((1, 3), output="softmax"), logits, y)
    assert_allclose(gradient, (np.diag(p) - np.outer(p, p)) @ (2 * (p - y[0])), rtol=1e-12)


@pytest.mark.parametrize(
    "loss, y, expected",
    [
        ("mse", [0, 1], 0.25 + 9),
        ("mae", [0, 1], 0.5 + 3),
        ("huber", [0, 1], 0.125 + 2.5),
        (ff.huber(0.25), [0, 1], 0.25 * (0.375 + 2.875)),
        ("bce", [0, 1], math.log(1 + math.exp(0.5)) + math.log(1 + math.exp(2))),
        (ff.bce(0.2), [0, 1], math.log(1 + math.exp(0.5)) - 0.05 + math.log(1 + math.exp(2)) - 0.2),
        ("ce", [0, 1], math.log(math.exp(0.5) + math.exp(-2)) + 2),
        (ff.ce(0.2), [0, 1], math.log(math.exp(0.5) + math.exp(-2)) - 0.1 * 0.5 + 0.9 * 2),
        ("gaussian_nll", [1], (0.25 * math.exp(2) - 2 + math.log(2 * math.pi)) / 2),
    ],
    ids=str,
)
def test_losses_follow_their_formulas(loss, y, expected):
    assert_allclose(at_logits(ff.mlp((1, 2), loss=loss), np.array([0.5, -2.0]), [y])[0], expected, rtol=1e-13)


@both_dtypes
@pytest.mark.parametrize("share", [0.3, 0.38, 0.51, 0.75, 0.97])  # of the largest exponent; squares overflow from 0.5
def test_layer_norm_ignores_the_size_of_a_huge_row(dtype, share, on):
    model = ff.mlp((3, 6, 2), "tanh", layer_norm=True)
    params, x = ff.init(model, dtype=dtype), ff.normal(0, np.zeros((4, 3), dtype))

    def results(size):
        rows = x * np.array([[size], [1], [size], [0]], dtype)  # ordinary rows beside them keep their eps
        return on(ff.forward)(model, params, rows), on(ff.grad)(model, params, rows, x[:, :2])[0][0]

    for huge, large in zip(results(2.0 ** int(share * np.finfo(dtype).maxexp)), results(2.0**30), strict=True):
        assert huge.dtype == dtype
        assert_allclose(huge, large, 100 * np.finfo(dtype).eps, 100 * np.finfo(dtype).eps)

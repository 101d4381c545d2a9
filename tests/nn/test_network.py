"""What the options, the weights and a user's own pieces do."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fnn_functional as ff

X, Y = ff.normal(0, (np.zeros((6, 3)), np.zeros((6, 2))))


def vector(tree):
    return ff.ravel(tree)[0]


def test_a_hidden_layer_is_affine_norm_activation_dropout_then_residual(on):
    model = ff.mlp((3, 3, 3), "tanh", dropout=0.25, layer_norm=True, residual=True)
    weight, bias, gain, shift = hidden = ff.normal(1, ff.init(model)[0])
    params = hidden, (np.eye(3), np.zeros(3))
    z = X @ weight + bias
    a = np.tanh((z - z.mean(1, keepdims=True)) / np.sqrt(z.var(1, keepdims=True) + 1e-5) * gain + shift)
    plain, dropped = on(lambda p, x, key: (ff.forward(model, p, x), ff.forward(model, p, x, key=key)))(params, X, 4)
    assert_allclose(plain, X + a, atol=1e-12)
    assert set(((dropped - X) / a * 0.75).round(9).ravel()) == {0, 1}


def test_residual_skips_only_where_widths_match_and_each_layer_has_its_activation():
    model = ff.mlp((3, 4, 4, 4), ("sin", "tanh"), residual=True)
    (w1, b1), (w2, b2), (w3, b3) = params = ff.normal(1, ff.init(model))
    first = np.sin(X @ w1 + b1)
    assert_allclose(ff.forward(model, params, X), (first + np.tanh(first @ w2 + b2)) @ w3 + b3, atol=1e-12)


def test_dropout_keeps_the_mean_with_a_new_mask_for_each_layer_and_key():
    model, ones = ff.mlp((50,) * 4, "linear", dropout=0.3), np.ones((400, 50))
    params = ((np.eye(50), np.zeros(50)),) * 3
    first, again, second = (ff.forward(model, params, ones, key=key) for key in (0, 0, 1))
    assert_array_equal(first, again)
    assert_allclose([first.mean(), (first > 0).mean(), (first * second > 0).mean()], [1, 0.7**2, 0.7**4], atol=0.02)
    assert_array_equal(ff.forward(model, params, ones), ones)


def test_a_gradient_with_dropout_needs_a_key_and_step_supplies_one():
    model, optimizer = ff.mlp((3, 8, 2), dropout=0.5), ff.sgd(0.1)
    state = ff.start(optimizer, ff.init(model), seed=3)
    for function, data in ((ff.grad, (X, Y)), (ff.value_and_grad, (X, Y)), (ff.vjp, (X,))):
        with pytest.raises(ValueError, match="key=state.key"):
            function(model, state.params, *data)
    by_hand = ff.apply_gradients(optimizer, state, ff.grad(model, state.params, X, Y, key=state.key))
    assert_array_equal(vector(ff.step(model, optimizer, state, (X, Y)).params), vector(by_hand.params))


def test_penalties_touch_the_weights_alone(on):
    plain = ff.mlp((3, 4, 2), layer_norm=True)
    params = ff.normal(1, ff.init(plain))
    penalized = on(ff.value_and_grad)(replace(plain, l1=0.1, l2=0.3), params, X, Y)
    cost, grads = ff.tree_map(np.subtract, penalized, ff.value_and_grad(plain, params, X, Y))
    weights = vector([layer[0] for layer in params])
    assert_allclose(cost, 0.1 * np.abs(weights).sum() + 0.15 * weights @ weights)
    expected = ff.tree_map(lambda p: (0.1 * np.sign(p) + 0.3 * p) * (p.ndim == 2), params)
    assert_allclose(vector(grads), vector(expected), atol=1e-12)


def test_weights_count_rows_and_are_used_as_given(on):
    model, counts = ff.mlp((3, 4, 2)), np.array([2, 0, 1, 3, 0, 0])
    params, evaluate = ff.init(model), on(ff.value_and_grad)
    repeated = vector(ff.value_and_grad(model, params, X.repeat(counts, 0), Y.repeat(counts, 0)))
    for scale in (1, 2, 0):
        assert_allclose(vector(evaluate(model, params, X, Y, scale * counts)), scale * repeated, atol=1e-12)


def test_logits_leave_out_the_output_activation():
    model = ff.mlp((3, 2), output="tanh")
    params = ff.init(model)
    assert_array_equal(np.tanh(ff.forward(model, params, X, logits=True)), ff.forward(model, params, X))


def test_the_pullback_takes_one_row_and_checks_its_shape():
    model = ff.mlp((3, 2))
    params = ff.init(model)
    out, pullback = ff.vjp(model, params, X[0])
    assert out.shape == (2,)
    assert_allclose(pullback([1, 0])[1], params[0][0][:, 0], strict=True)
    with pytest.raises(ValueError, match=r"d_out: expected the output's shape \(2,\)"):
        pullback(1.0)


@pytest.mark.parametrize("derived", [False, True])
def test_a_users_own_pieces_match_the_built_in_ones(on, derived):
    tanh = ff.Activation(lambda z: np.tanh(z), None if derived else lambda z: 1 - np.tanh(z) ** 2)
    mse = ff.Loss(lambda p, y: ((p - y) ** 2).sum(axis=1), None if derived else lambda p, y: 2 * (p - y))
    own, built_in = ff.mlp((3, 4, 2), tanh, "sigmoid", mse), ff.mlp((3, 4, 2), "tanh", "sigmoid")
    params = ff.init(own)
    assert_allclose(vector(on(ff.value_and_grad)(own, params, X, Y)), vector(ff.value_and_grad(built_in, params, X, Y)))


def test_a_users_loss_takes_any_targets_with_the_right_rows():
    shapes = []
    model = ff.mlp((3, 2), loss=ff.Loss(lambda p, y: shapes.append(y.shape) or p.sum(axis=1)))
    for shape in (6, (6, 5), (6, 2, 2)):
        ff.cost(model, ff.init(model), X, np.zeros(shape))
    assert shapes == [(6, 1), (6, 5), (6, 2, 2)]


def test_a_users_pieces_cannot_widen_float32():
    wide = np.float64(2)
    activation = ff.Activation(lambda z: wide * z, lambda z: wide)
    model = ff.mlp((3, 4, 2), activation, loss=ff.Loss(lambda p, y: wide * p.sum(1), lambda p, y: wide + 0 * p))
    results = ff.value_and_grad(model, ff.init(model, dtype="float32"), X, Y)
    assert {leaf.dtype.name for leaf in ff.tree_leaves(results)} == {"float32"}


@pytest.mark.parametrize(
    "options, message",
    [
        ({"hidden": ff.Activation(lambda z: z[:1], np.cos)}, "value must keep"),
        ({"hidden": ff.Activation(np.sin, lambda z: z[:1])}, "derivative must keep"),
        ({"loss": ff.Loss(lambda p, y: (p - y).sum(), np.subtract)}, "sum with axis=1"),
        ({"loss": ff.Loss(lambda p, y: (p - y).sum(1), lambda p, y: p[:, :1])}, "derivative must give"),
    ],
)
def test_a_piece_with_the_wrong_shape_is_not_broadcast(on, options, message):
    model = ff.mlp((3, 4, 2), **options)
    with pytest.raises(ValueError, match=message):
        on(ff.value_and_grad)(model, ff.init(model), X, Y)

"""Dtypes, extreme gradients, masks, states and bad arguments."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fnn_functional as ff
from fnn_functional.optim import entrywise

RATE = np.float64(0.01)
OPTIMIZERS = {
    "momentum": ff.sgd(RATE, np.float64(0.9), nesterov=True),
    "adamw": ff.adamw(RATE, np.float64(0.9), np.float64(0.9), np.float64(1e-8), np.float64(0.1)),
    "rmsprop": ff.rmsprop(ff.warmup(ff.cosine_decay(RATE, 50), 2), momentum=0.9),
    "adagrad": ff.adagrad(lambda step: RATE, initial=0, eps=0),
    "lion": ff.lion(np.array(RATE)),
    "combined": ff.chain(
        ff.clip_by_global_norm(np.float64(5)), ff.clip_by_value(np.float64(5)), ff.accumulate(ff.adam(RATE, eps=0), 2)
    ),
}


def after(optimizer, params, grads):
    return ff.apply_gradients(optimizer, ff.start(optimizer, params), grads)


def float_leaves(tree):
    return [leaf for leaf in map(np.asarray, ff.tree_leaves(tree)) if leaf.dtype.kind == "f"]


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_float32_stays_float32_and_never_turns_subnormal(on, name):
    optimizer = OPTIMIZERS[name]

    def step(state, batch):
        state = ff.apply_gradients(optimizer, state, batch[0])
        return state, state.opt_state

    grads = np.zeros((2001, 2))
    grads[0, 0] = 1  # the second parameter never has a gradient
    first = ff.start(optimizer, np.ones((1, 2), np.float32))
    last, states = ff.scan(on(step), first, ff.batches(grads, size=1, shuffle=False))
    assert last.params.dtype == np.float32 and np.isfinite(last.params).all()
    assert float_leaves(states)
    for leaf in float_leaves(states):
        assert leaf.dtype == np.float32
        assert ((leaf == 0) | (np.abs(leaf) >= np.finfo(np.float32).tiny)).all()


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_any_tree_can_be_optimized(name):
    optimizer = OPTIMIZERS[name]
    state = ff.start(optimizer, {"scale": 2, "parts": [np.ones((2, 2), np.float32), None, np.zeros(0)]})
    for _ in range(4):
        state = ff.apply_gradients(optimizer, state, state.params)
    matrix, nothing, empty = state.params["parts"]
    assert 1 < state.params["scale"] < 2 and (matrix < 1).all() and matrix.dtype == np.float32
    assert nothing is None and empty.shape == (0,) and state.step == 4


@pytest.mark.parametrize("dtype", [np.int64, np.float16])
@pytest.mark.parametrize("make", [ff.adam, ff.adagrad, ff.rmsprop, ff.lion])
def test_narrow_parameters_get_a_float_state(make, dtype):
    def update(params):
        return make(0.1).update(np.array([0.5], np.float32), make(0.1).init(params), params)[0]

    assert_allclose(update(np.ones(1, dtype)), update(np.ones(1)), rtol=1e-6)


@pytest.mark.parametrize("dtype, scales", [(np.float32, [1, 1e25, 8e37]), (np.float64, [1, 1e200, 4e307])])
def test_clipping_by_norm_does_not_overflow(on, dtype, scales):
    clip = on(lambda grads: ff.clip_by_global_norm(1).update(grads, (), None)[0])
    for scale in scales:
        clipped = clip((np.array([3 * scale], dtype), np.array([[4 * scale]], dtype)))
        assert_allclose(ff.ravel(clipped)[0], np.array([0.6, 0.8], dtype), rtol=1e-6, strict=True)
    for scale in (0, 1e-40, 1e-25, 0.1):
        grads = np.array([3 * scale], dtype), np.array([[4 * scale]], dtype)
        assert_array_equal(ff.ravel(clip(grads))[0], ff.ravel(grads)[0])


@pytest.mark.parametrize("scale", [0, 1e-25, 1, 1e25])
def test_the_global_norm_holds_at_any_scale(scale):
    assert_allclose(ff.global_norm([np.float32(3 * scale), np.float32([4 * scale])]), 5 * scale, rtol=1e-6)


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_a_nan_gradient_is_not_hidden(name):
    state = after(OPTIMIZERS[name], np.ones(2), [np.nan, 1])
    assert np.isnan(ff.apply_gradients(OPTIMIZERS[name], state, [1, 1]).params[0])


def test_weight_decay_spares_biases(on):
    optimizer, params = ff.adamw(0.1, weight_decay=0.5), (np.array([[2.0]]), np.array([2.0]))
    step = on(lambda state: ff.apply_gradients(optimizer, state, ff.tree_map(np.zeros_like, state.params)))
    assert_allclose(ff.ravel(step(ff.start(optimizer, params)).params)[0], [1.9, 2])


def test_a_rate_may_be_traced_or_differentiated(on):
    def moved(rate):
        return after(ff.sgd(rate), np.ones(2), np.array([1.0, 2.0])).params

    assert_allclose(on(moved)(0.25), [0.75, 0.5])
    assert_allclose(ff.jvp(moved, 0.25, 1.0)[1], [-1, -2])


LAYERS = ff.init(ff.mlp((2, 3, 1)))
ONES = ff.tree_map(np.ones_like, LAYERS)


@pytest.mark.parametrize(
    "mask, moved",
    [
        ((False, True), [False, False, True, True]),
        ([(True, np.False_), False], [True, False, False, False]),
        (lambda params: ff.tree_map(lambda p: p.ndim == 1, params), [False, True, False, True]),
        (True, [True] * 4),
        (False, [False] * 4),
    ],
)
def test_masked_leaves_keep_their_bits_and_have_no_state(mask, moved):
    state = after(ff.masked(ff.chain(ff.clip_by_global_norm(1), ff.adamw(0.1)), mask), LAYERS, ONES)
    assert ff.tree_leaves(ff.tree_map(lambda new, old: (new != old).any(), state.params, LAYERS)) == moved
    assert len(float_leaves(state.opt_state)) == 2 * sum(moved)


def test_frozen_gradients_do_not_count_towards_the_norm():
    optimizer = ff.masked(ff.chain(ff.clip_by_global_norm(1), ff.sgd(1)), {"a": True, "b": False})
    assert after(optimizer, {"a": 0, "b": 0}, {"a": 0.5, "b": np.nan}).params == {"a": -0.5, "b": 0}


def test_masks_nest():
    optimizer = ff.masked(ff.sgd(1), (True, False, False), ff.masked(ff.sgd(2), (False, True, False)))
    assert after(optimizer, (0, 0, 0), (1, 1, 1)).params == (-1, -2, 0)


def test_accumulating_small_batches_equals_one_large_batch():
    model, (x, y) = ff.mlp((2, 3, 1)), ff.normal(0, (np.zeros((12, 2)), np.zeros(12)))

    def trained(optimizer, size):
        run = ff.train(model, optimizer, LAYERS, x, y, epochs=3, batch_size=size, engine="numpy")
        return ff.ravel(run.params)[0]

    assert_allclose(trained(ff.accumulate(ff.adam(0.1), 4), 3), trained(ff.adam(0.1), 12), atol=1e-12)


def test_a_users_update_cannot_widen_or_reshape_the_parameters():
    params = np.ones(2, np.float32)
    assert after(ff.stateless(lambda grads, params: RATE * grads), params, params).params.dtype == np.float32
    with pytest.raises(ValueError, match="optimizer: a parameter of shape"):
        after(ff.stateless(lambda grads, params: grads[:, None]), params, params)


SGD = ff.sgd(0.1)
STATE = ff.start(SGD, LAYERS)


@pytest.mark.parametrize(
    "call, error, message",
    [
        (lambda: ff.sgd(-0.1), ValueError, "rate"),
        (lambda: ff.sgd(np.nan), ValueError, "rate"),
        (lambda: ff.adam("0.1"), TypeError, "rate"),
        (lambda: ff.sgd(0.1, 1), ValueError, "momentum"),
        (lambda: ff.sgd(0.1, nesterov=True), ValueError, "nesterov"),
        (lambda: ff.sgd(0.1, 0.9, "no"), TypeError, "nesterov"),
        (lambda: ff.adam(0.1, b1=1), ValueError, "b1"),
        (lambda: ff.lion(0.1, b2=-1), ValueError, "b2"),
        (lambda: ff.adam(0.1, eps=-1), ValueError, "eps"),
        (lambda: ff.adamw(0.1, weight_decay=-1), ValueError, "weight_decay"),
        (lambda: ff.rmsprop(0.1, decay=1), ValueError, "decay"),
        (lambda: ff.adagrad(0.1, initial=-1), ValueError, "initial"),
        (lambda: ff.clip_by_value(0), ValueError, "limit"),
        (lambda: ff.clip_by_global_norm(-1), ValueError, "limit"),
        (lambda: ff.step_decay(0.1, 0), ValueError, "every"),
        (lambda: ff.exponential_decay(0.1, 1, 0), ValueError, "factor"),
        (lambda: ff.cosine_decay(0.1, 0), ValueError, "steps"),
        (lambda: ff.warmup(0.1, 0.5), TypeError, "steps"),
        (lambda: ff.accumulate(SGD, 0), ValueError, "every"),
        (lambda: ff.chain(ff.adam), TypeError, "optimizer"),
        (lambda: ff.chain([SGD, SGD]), TypeError, "optimizer"),
        (lambda: ff.stateless(0.1), TypeError, "transform"),
        (lambda: ff.masked(SGD, True, "sgd"), TypeError, "optimizer"),
        (lambda: ff.masked(SGD, (True,)).init(LAYERS), ValueError, "mask: does not fit"),
        (lambda: ff.masked(SGD, (0, 1)).init(LAYERS), TypeError, "mask"),
        (lambda: ff.masked(SGD, (None, True)).init(LAYERS), TypeError, "mask"),
        (lambda: ff.masked(SGD, ONES).init(LAYERS), TypeError, "mask"),
        (lambda: ff.start(LAYERS, SGD), TypeError, "optimizer"),
        (lambda: ff.start(SGD, STATE), TypeError, r"Pass its \.params"),
        (lambda: ff.start(SGD, ff.mlp((1, 1))), TypeError, "params"),
        (lambda: ff.start(SGD, np.ones(1, np.float16)), ValueError, "float16"),
        (lambda: ff.start(SGD, LAYERS, -1), ValueError, "seed"),
        (lambda: ff.apply_gradients(SGD, LAYERS, ONES), TypeError, "state"),
        (lambda: ff.apply_gradients(SGD, STATE, ONES[:1]), ValueError, "structure"),
        (lambda: ff.apply_gradients(SGD, STATE, ff.tree_map(np.sum, ONES)), ValueError, "grads"),
        (lambda: ff.apply_gradients(ff.adam(0.1), STATE, ONES), ValueError, "opt_state: .* another optimizer"),
        (lambda: ff.step(ff.mlp((2, 3, 1)), SGD, STATE, np.ones((2, 2))), TypeError, "batch"),
    ],
)
def test_bad_arguments_are_refused(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_joining_small_leaves_changes_no_bit(name, monkeypatch):
    optimizer = OPTIMIZERS[name]
    params = {"w": np.ones((3, 2)).T, "b": [np.ones(2), np.ones(()), np.ones((0, 2))]}

    def trained():
        state = ff.start(optimizer, params)
        for key in range(4):
            state = ff.apply_gradients(optimizer, state, ff.normal(key, params))
        return ff.tree_leaves(state)

    joined = trained()
    monkeypatch.setattr(entrywise, "_MOST_JOINED", 0)
    for a, b in zip(joined, trained(), strict=True):
        np.testing.assert_array_equal(a, b, strict=True)

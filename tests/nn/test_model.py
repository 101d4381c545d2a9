import dataclasses
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fnn_functional as ff
from fnn_functional.nn.activations import ACTIVATIONS
from fnn_functional.nn.losses import LOSSES
from fnn_functional.nn.schemes import SCHEMES

RELU_FAMILY = {"relu", "leaky_relu", "elu", "gelu", "silu", "softplus"}


def test_a_model_is_an_immutable_value():
    def make(slope):
        return ff.mlp([3, np.int64(4), 4, 2], [ff.leaky_relu(slope), "tanh"], loss=ff.ce(0.1), l2=0.1)

    assert len({make(0.2), make(0.2), pickle.loads(pickle.dumps(make(0.2))), make(0.3)}) == 2
    assert repr(make(0.2)) == "Model(3-4-4-2, hidden=leaky_relu(0.2)/tanh, output=softmax, loss=ce(0.1), l2=0.1)"
    with pytest.raises(dataclasses.FrozenInstanceError):
        make(0.2).l2 = 0


@pytest.mark.parametrize("loss", LOSSES)
def test_the_default_output_suits_the_loss(loss):
    assert ff.mlp((2, 2), loss=loss).output == ff.activation({"ce": "softmax", "bce": "sigmoid"}.get(loss, "linear"))


@pytest.mark.parametrize(
    "argument, known", [("hidden", ACTIVATIONS), ("output", ["softmax"]), ("loss", LOSSES), ("init", SCHEMES)]
)
def test_an_unknown_name_lists_the_known_ones(argument, known):
    with pytest.raises(ValueError, match=f"{argument}: unknown name 'nope'") as caught:
        ff.mlp((2, 3, 2), **{argument: "nope"})
    assert all(name in str(caught.value) for name in known)


@pytest.mark.parametrize(
    "options, error, message",
    [
        ({"sizes": 3}, TypeError, "sizes"),
        ({"sizes": {2, 3}}, TypeError, "sizes"),
        ({"sizes": (2, 1.5)}, TypeError, "sizes"),
        ({"sizes": (2,)}, ValueError, "sizes"),
        ({"sizes": (2, 0, 1)}, ValueError, "sizes"),
        ({"sizes": (2, 3), "loss": "gaussian_nll"}, ValueError, "log variance"),
        ({"sizes": (2, 1), "output": "softmax"}, ValueError, "Use sigmoid"),
        ({"sizes": (2, 1), "loss": "ce"}, ValueError, "Use sigmoid"),
        ({"hidden": "softmax"}, ValueError, "output only"),
        ({"hidden": ("relu", "relu")}, ValueError, "each of 1 hidden"),
        ({"hidden": np.tanh}, TypeError, r"ff\.Activation\("),
        ({"hidden": ff.leaky_relu}, TypeError, r"Call it: ff\.leaky_relu\(\)"),
        ({"hidden": None}, TypeError, "hidden"),
        ({"loss": np.subtract}, TypeError, r"ff\.Loss\("),
        ({"loss": ff.huber}, TypeError, r"Call it: ff\.huber\(\)"),
        ({"loss": "ce", "output": "sigmoid"}, ValueError, "needs softmax"),
        ({"loss": ff.bce(0.1), "output": "linear"}, ValueError, "needs sigmoid"),
        ({"l1": -1}, ValueError, "l1"),
        ({"l2": np.nan}, ValueError, "l2"),
        ({"dropout": 1}, ValueError, "dropout"),
        ({"dropout": True}, TypeError, "dropout"),
        ({"layer_norm": "no"}, TypeError, "layer_norm"),
        ({"residual": np.ones(2)}, TypeError, "residual"),
    ],
)
def test_bad_models_are_refused(options, error, message):
    with pytest.raises(error, match=message):
        ff.mlp(**{"sizes": (2, 3, 2), **options})


@pytest.mark.parametrize(
    "make, error, message",
    [
        (lambda: ff.Activation("relu"), TypeError, "must be functions"),
        (lambda: ff.Loss(np.subtract, 2), TypeError, "must be functions"),
        (lambda: ff.Loss(np.subtract, targets="class"), ValueError, "targets: unknown name"),
        (lambda: ff.huber(0), ValueError, "threshold"),
        (lambda: ff.ce(1), ValueError, "smoothing"),
        (lambda: ff.bce(-0.1), ValueError, "smoothing"),
        (lambda: ff.elu(-1), ValueError, "alpha"),
        (lambda: ff.leaky_relu(np.inf), ValueError, "slope"),
    ],
)
def test_bad_pieces_are_refused(make, error, message):
    with pytest.raises(error, match=message):
        make()


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_default_init_goes_by_each_layers_activation(name):
    (first, first_bias), (last, last_bias) = ff.init(ff.mlp((100, 300, 50), name))
    assert first.var() == pytest.approx(2 / 100 if name in RELU_FAMILY else 2 / 400, rel=0.03)
    assert last.var() == pytest.approx(2 / 350, rel=0.04)
    assert not first_bias.any() and not last_bias.any()


@pytest.mark.parametrize("name, variance", [("he", 0.02), ("glorot", 0.005), ("lecun", 0.01), ("fan_in", 1e-4)])
def test_named_schemes_are_normal_with_their_variance(name, variance):
    z = ff.init(ff.mlp((100, 300), init=name))[0][0] / variance**0.5
    assert_allclose([z.mean(), z.var(), (z**4).mean() / 3], [0, 1, 1], atol=0.05)


@pytest.mark.parametrize("shape", [(7, 3), (3, 7), (5, 5), (1, 1)])
def test_orthogonal_weights_are_orthonormal_with_unbiased_signs(shape):
    weights = [ff.init(ff.mlp(shape, init="orthogonal"), seed)[0][0] for seed in range(60)]
    weight = weights[0] if shape[0] >= shape[1] else weights[0].T
    assert_allclose(weight.T @ weight, np.eye(min(shape)), atol=1e-12)
    assert 15 < sum(weight[0, 0] > 0 for weight in weights) < 45


def test_a_function_gets_a_key_for_each_layer_and_its_result_is_copied():
    calls, shared = [], np.ones((2, 2))
    params = ff.init(ff.mlp((2, 2, 2), init=lambda key, shape: calls.append((key, shape)) or shared))
    shared[0, 0] = 5
    assert [shape for _, shape in calls] == [(2, 2)] * 2 and calls[0][0] != calls[1][0]
    assert all((weight == 1).all() for weight, _ in params)
    assert ff.init(ff.mlp((2, 2), init=lambda key, shape: np.random.default_rng(key).normal(size=shape)))[0][0].any()


def test_seeds_and_layers_draw_different_weights_and_dtypes_the_same():
    model = ff.mlp((8, 8, 8, 8))
    numbers = [weight for seed in (0, 1, 2**70) for weight, _ in ff.init(model, seed)]
    assert len(np.unique(numbers)) == np.size(numbers)
    assert_array_equal(ff.init(model, 1, "float32")[1][0], ff.init(model, 1)[1][0].astype(np.float32), strict=True)


def test_layer_norm_adds_a_gain_and_a_shift_to_hidden_layers():
    hidden, last = ff.init(ff.mlp((2, 3, 1), layer_norm=True))
    assert [leaf.tolist() for leaf in hidden[1:]] == [[0] * 3, [1] * 3, [0] * 3] and len(last) == 2


@pytest.mark.parametrize(
    "model, options, error, message",
    [
        ((2, 2), {}, TypeError, "model"),
        (ff.mlp((2, 2)), {"seed": -1}, ValueError, "seed"),
        (ff.mlp((2, 2)), {"seed": None}, TypeError, "seed"),
        *[(ff.mlp((2, 2)), {"dtype": dtype}, ValueError, "dtype") for dtype in ("float16", int, "nope")],
        (ff.mlp((2, 3), init=lambda key, shape: np.zeros(shape).T), {}, ValueError, r"init: .* shape \(2, 3\)"),
        (ff.mlp((2, 3), init=lambda key, shape: np.full(shape, np.nan)), {}, ValueError, "init: .* NaN"),
    ],
)
def test_bad_init_is_refused(model, options, error, message):
    with pytest.raises(error, match=message):
        ff.init(model, **options)

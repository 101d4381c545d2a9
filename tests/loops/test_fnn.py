import numpy as np
import pytest

import fnn_functional as ff
from tests.loops.jobs import X, Y, bits

XOR = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]


@pytest.fixture
def engine(engine, monkeypatch):
    """`fnn` takes the engine that is installed."""
    if engine == "numpy":
        monkeypatch.setattr("fnn_functional.loops.engine.available", lambda: False)
    return engine


def test_xor_with_the_default_seed(engine):
    prediction, cost, predict = ff.fnn(*XOR, [2], 0.9, "sigmoid", "sigmoid", "bce")
    np.testing.assert_allclose(prediction, XOR[1], atol=0.01)
    assert type(cost) is float
    assert cost == pytest.approx(-np.log(np.where(XOR[1], prediction, 1 - prediction)).mean())
    assert bits(predict(XOR[0])) == bits(prediction)
    assert predict([0, 1]) == pytest.approx([1], abs=0.01)


def test_fnn_is_train_with_plain_descent(engine):
    model = ff.mlp((3, 4, 1))
    run = ff.train(model, ff.sgd(0.03), ff.init(model, 7), X, Y, epochs=500, tol=0.02, engine=engine)
    assert run.stopped == "tol"
    prediction, cost, _ = ff.fnn(X, Y[:, None], [4], tol=0.02, max_iter=500, seed=7)
    assert bits(prediction) == bits(ff.forward(model, run.params, X))
    assert cost == ff.cost(model, run.params, X, Y)


def test_no_hidden_layer_is_least_squares(engine):
    design = np.column_stack([X, np.ones(len(X))])
    np.testing.assert_allclose(ff.fnn(X, Y, [], 0.2, tol=1e-12)[0], design @ np.linalg.lstsq(design, Y)[0], atol=1e-9)


@pytest.mark.parametrize(
    ("y", "options", "shape"),
    [
        (Y, {}, (22,)),
        (X, {}, (22, 3)),
        (Y, {"loss": "ce", "output_activation": "softmax"}, (22, 3)),
        (np.eye(3)[Y], {"loss": "ce", "output_activation": "softmax"}, (22, 3)),
        (Y, {"loss": "gaussian_nll"}, (22, 2)),
    ],
)
def test_the_outputs_follow_y(y, options, shape):
    prediction, _, predict = ff.fnn(X, y, [2], max_iter=0, **options)
    assert (prediction.shape, predict(X[:5]).shape) == (shape, (5, *shape[1:]))


def test_a_rate_that_overflows_raises(engine):
    with pytest.raises(ff.DivergedError, match="learning rate"):
        ff.fnn(X, Y, [], learn_rate=100)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"X": [[0, 0], [0, 1], [1, np.nan], [1, 1]]}, ValueError, "X: NaN .* row 2, column 1"),
        ({"Y": [0, 1, 1, None]}, ValueError, "Y: NaN .* row 3"),
        ({"Y": [0, np.inf, 1, 0]}, ValueError, "Y: inf at row 1"),
        ({"X": [0, 1, 2, 3]}, ValueError, "X: .*reshape"),
        ({"X": np.zeros((0, 2)), "Y": []}, ValueError, "X: "),
        ({"Y": [0, 1]}, ValueError, "Y: X has 4 rows"),
        ({"Y": list("abba")}, TypeError, "Y: .* text"),
        ({"Y": [1j] * 4}, TypeError, "Y: .* complex"),
        ({"Y": [0, 1, 2, 10**9], "loss": "ce", "output_activation": "softmax"}, ValueError, "Y: class numbers"),
        ({"hidden": 2}, TypeError, "hidden"),
        ({"hidden": [0]}, ValueError, "hidden"),
        ({"learn_rate": -1}, ValueError, "learn_rate"),
        ({"max_iter": 0.5}, TypeError, "max_iter"),
        ({"tol": -1}, ValueError, "tol"),
        ({"loss": "l2"}, ValueError, "loss: .* mse, bce"),
        ({"loss": "bce"}, ValueError, "needs sigmoid"),
        ({"hidden_activation": "swish"}, ValueError, "hidden_activation: .* relu"),
        ({"output_activation": "swish"}, ValueError, "output_activation: .* relu"),
        ({"output_activation": "softmax"}, ValueError, "Use sigmoid"),
    ],
)
def test_bad_arguments(arguments, error, message):
    with pytest.raises(error, match=message):
        ff.fnn(**{"X": XOR[0], "Y": XOR[1], "hidden": [2], **arguments})

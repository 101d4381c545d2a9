import sys
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fnn_functional as ff
from fnn_functional.analysis import marquardt, memory

pytest.importorskip("scipy")

both_methods = pytest.mark.parametrize("method", ["lbfgs", "lm"])
X = np.linspace(-1, 1, 100)[:, None]
Y = np.sin(4 * X)
SINE = ff.mlp((1, 16, 1), "tanh")


def vector(tree):
    return ff.ravel(tree)[0]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("method, goal", [("lm", 1e-9), ("lbfgs", 2e-3)])
def test_fits_a_sine(method, goal, seed):
    assert ff.cost(SINE, ff.minimize(SINE, ff.init(SINE, seed), X, Y, method), X, Y) < goal


def test_lm_interpolates_with_more_parameters_than_rows():
    model, rng = ff.mlp((3, 40, 40, 2), "tanh", layer_norm=True, residual=True, dropout=0.5), np.random.default_rng(0)
    x, y = rng.normal(size=(12, 3)), rng.normal(size=(12, 2))
    assert ff.cost(model, ff.minimize(model, ff.init(model), x, y, "lm"), x, y) < 1e-20


@both_methods
@pytest.mark.parametrize("rows", [4, 30])
def test_ridge_regression_with_weights(method, rows, monkeypatch):
    monkeypatch.setattr(marquardt, "_BLOCK_ENTRIES", 200)
    model, rng = ff.mlp((6, 2), l2=0.3, dropout=0.5), np.random.default_rng(0)
    x, y, weights = rng.normal(size=(rows, 6)), rng.normal(size=(rows, 2)), np.arange(rows)
    ones = np.c_[x, np.ones(rows)]
    weighted = 2 * ones.T * weights / weights.sum()
    exact = np.linalg.solve(weighted @ ones + np.diag([0.3] * 6 + [0]), weighted @ y)
    # The cost is quadratic, so a few right Gauss-Newton steps are enough.
    fitted = ff.minimize(model, ff.init(model), x, y, method, 5 if method == "lm" else 200, weights=weights)
    assert_allclose(vector(fitted), exact.ravel(), atol=1e-7)


@both_methods
@pytest.mark.parametrize("rows", [6, 40])
def test_l1_meets_the_conditions_for_a_minimum(method, rows):
    model, rng = ff.mlp((8, 1), l1=0.3, l2=0.1), np.random.default_rng(0)
    x = rng.normal(size=(rows, 8))
    y = 2 * x[:, 0] - x[:, 1] + 1
    fitted = ff.minimize(model, ff.tree_map(np.zeros_like, ff.init(model)), x, y, method)
    weight, ((slope, bias_slope),) = fitted[0][0], ff.grad(replace(model, l1=0), fitted, x, y)
    used = np.abs(weight) > 1e-7
    assert 2 <= used.sum() < 6
    assert_allclose(slope[used], -0.3 * np.sign(weight[used]), atol=1e-5)
    assert np.abs(slope[~used]).max() <= 0.3 and abs(bias_slope) < 1e-5


def test_lbfgs_takes_any_loss():
    model, x, classes = ff.mlp((2, 8, 2), "tanh", loss="ce"), [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
    assert ff.cost(model, ff.minimize(model, ff.init(model), x, classes), x, classes) < 1e-6


@both_methods
def test_a_small_cost_is_still_lowered(method):
    model = ff.mlp((1, 1))
    fitted = ff.minimize(model, ((np.zeros((1, 1)), np.zeros(1)),), X, 1e-8 * (X + 2), method)
    assert_allclose(vector(fitted), [1e-8, 2e-8], rtol=1e-6)


def test_lbfgs_recovers_from_a_step_that_overflows():
    model = ff.mlp((1, 1), loss=ff.Loss(lambda p, y: (np.exp(p) - y * p).sum(axis=1)))
    x, y = 5000 * X, np.exp(X + 1)
    fitted = ff.minimize(model, ((np.zeros((1, 1)), np.zeros(1)),), x, y)
    assert_allclose(vector(fitted), [1 / 5000, 1], rtol=1e-5)


def test_lbfgs_lowers_a_huge_cost():
    model = ff.mlp((1, 16, 2), loss="gaussian_nll")
    params, x = ff.init(model, 1), 100 * X
    assert ff.cost(model, params, x, Y) > 1e200 > 1e10 * ff.cost(model, ff.minimize(model, params, x, Y), x, Y)


@both_methods
def test_result_and_arguments(method):
    params = ff.tree_map(np.array, ff.init(SINE, dtype="float32"))
    before = vector(params)
    fits = [ff.minimize(SINE, params, X.tolist(), Y.ravel(), method, max_iter) for max_iter in (0, 1, 2, 10)]
    assert_array_equal(vector(fits[0]), before)
    assert (np.diff([ff.cost(SINE, fitted, X, Y) for fitted in fits]) < 0).all()
    assert all(leaf.dtype == np.float32 and not leaf.flags.writeable for leaf in ff.tree_leaves(fits))
    assert all(leaf.flags.writeable for leaf in ff.tree_leaves(params))
    assert_array_equal(vector(params), before)


@both_methods
def test_a_minimum_stays_put(method):
    params = ((np.array([[2.0]]), np.array([0.0])),)
    assert_array_equal(vector(ff.minimize(ff.mlp((1, 1)), params, X, 2 * X, method)), [2, 0])


def test_bad_input(monkeypatch):
    params, gap = ff.init(SINE), np.insert(X[1:], 7, np.nan, axis=0)
    monkeypatch.setattr(memory, "total_memory", lambda: 1e4)
    for arguments, error, message in [
        ((SINE, params, X, Y, "newton"), ValueError, "^method.*lbfgs, lm"),
        ((ff.mlp((1, 16, 1), loss="mae"), params, X, Y, "lm"), ValueError, "^method.*mse"),
        ((SINE, params, X, Y, "lm", -1), ValueError, "^max_iter"),
        ((SINE, params, X, Y, "lm", 2.5), TypeError, "^max_iter"),
        ((SINE, params, gap, Y), ValueError, "^x: NaN.*row 7"),
        ((SINE, params, X, Y[1:]), ValueError, "^y"),
        ((SINE, ff.tree_map(lambda leaf: leaf * np.nan, params), X, Y), ValueError, "^params.*NaN"),
        ((SINE, params, X, 1e200 * Y), ValueError, "cost is inf"),
        ((replace(SINE, output=ff.Activation(np.sin, np.log)), params, X, Y), ValueError, "gradient is not finite"),
        ((SINE, params, X, Y, "lm"), MemoryError, "19.2 kB.*lbfgs"),
    ]:
        with pytest.raises(error, match=message):
            ff.minimize(*arguments)


@both_methods
def test_without_scipy(method, monkeypatch):
    for module in ("scipy.optimize", "scipy.linalg"):
        monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ModuleNotFoundError, match=r"\[scipy\]"):
        ff.minimize(SINE, ff.init(SINE), X, Y, method)

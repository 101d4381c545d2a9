"""Each argument means what it does in scikit-learn: without shuffling, the two fits follow one path."""

import inspect
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

pytest.importorskip("sklearn")

from scipy import sparse
from sklearn import neural_network as theirs
from sklearn.exceptions import ConvergenceWarning

import fnn_functional as ff
from fnn_functional.compiler.jit import available
from fnn_functional.interop import sklearn as ours

_rng = np.random.default_rng(0)
X = _rng.normal(size=(70, 4))
_SIGNAL = X @ _rng.normal(size=(4, 3)) + 0.3 * _rng.normal(size=(70, 3))
WEIGHTS = _rng.integers(0, 4, 70) * 0.7
TASKS = {
    "binary": ("MLPClassifier", {}, _SIGNAL[:, 0] > 0),
    "multiclass": ("MLPClassifier", {}, np.array([2, 5, 9])[_SIGNAL.argmax(axis=1)]),
    "multilabel": ("MLPClassifier", {}, (_SIGNAL > 0).astype(int)),
    "regression": ("MLPRegressor", {}, _SIGNAL[:, 0]),
    "multioutput": ("MLPRegressor", {}, _SIGNAL),
    "poisson": ("MLPRegressor", {"loss": "poisson"}, _rng.poisson(np.exp(0.3 * _SIGNAL[:, :2]))),
}
COMMON = {
    "hidden_layer_sizes": (6, 5),
    "alpha": 0.3,
    "batch_size": 16,
    "learning_rate_init": 0.02,
    "max_iter": 8,
    "shuffle": False,
    "random_state": 3,
}


def pair(task, **arguments):
    name, fixed, _ = TASKS[task]
    return [getattr(library, name)(**{**COMMON, **fixed, **arguments}) for library in (ours, theirs)]


def fit_both(estimators, task, x=X, **options):
    """Fit the two, and check that both warn about convergence or neither does."""
    warned = []
    for estimator in estimators:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", ConvergenceWarning)
            estimator.fit(x, TASKS[task][2], **options)
        warned.append(len(caught))
    assert warned[0] == warned[1]
    return estimators


def assert_same(mine, reference, rtol=1e-8):
    fitted = {name for name in vars(reference) if name.endswith("_") and not name.startswith("_")}
    assert {name for name in vars(mine) if name.endswith("_")} == fitted | {"model_", "engine_"}
    for name in fitted:
        actual, expected = getattr(mine, name), getattr(reference, name)
        if name in ("coefs_", "intercepts_"):
            for a, b in zip(actual, expected, strict=True):
                assert_allclose(a, b, rtol=rtol, atol=rtol, strict=True, err_msg=name)
        elif np.asarray(expected).dtype.kind == "f":
            assert_allclose(actual, expected, rtol=rtol, err_msg=name)
        else:
            assert_array_equal(actual, expected, err_msg=name)
    x = X.astype(mine.coefs_[0].dtype)
    if hasattr(reference, "predict_proba"):
        assert_array_equal(mine.predict(x), reference.predict(x), strict=True)
        assert_allclose(mine.predict_proba(x), reference.predict_proba(x), atol=10 * rtol, strict=True)
    else:
        assert_allclose(mine.predict(x), reference.predict(x), atol=10 * rtol, strict=True)


@pytest.mark.parametrize("name", ours.__all__)
def test_same_arguments_in_the_same_order_with_the_same_defaults(name):
    def arguments(library):
        return [(p.name, p.kind, p.default) for p in inspect.signature(getattr(library, name)).parameters.values()]

    assert arguments(ours) == arguments(theirs)


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("solver", ["adam", "sgd"])
@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["plain", "weighted"])
def test_tasks(task, solver, weights):
    assert_same(*fit_both(pair(task, solver=solver), task, sample_weight=weights))


@pytest.mark.parametrize(
    "arguments",
    [
        {"activation": "identity"},
        {"activation": "logistic"},
        {"activation": "tanh"},
        {"hidden_layer_sizes": 7},
        {"hidden_layer_sizes": np.array([3, 4, 3])},
        {"alpha": 0},
        {"batch_size": "auto"},
        {"batch_size": 1, "max_iter": 2},
        {"beta_1": 0.5, "beta_2": 0.8, "epsilon": 0.01},
        {"learning_rate": "invscaling"},
        {"learning_rate": "adaptive", "tol": 0.05, "n_iter_no_change": 1, "max_iter": 50},
        {"tol": 10, "n_iter_no_change": np.inf, "max_iter": 15},
        {"solver": "sgd", "momentum": 0},
        {"solver": "sgd", "momentum": 1, "max_iter": 3},
        {"solver": "sgd", "nesterovs_momentum": False},
        {"solver": "sgd", "learning_rate": "invscaling", "power_t": 0.3},
        {"solver": "sgd", "learning_rate": "adaptive", "tol": 0.02, "n_iter_no_change": 2, "max_iter": 200},
    ],
    ids=str,
)
def test_arguments(arguments):
    assert_same(*fit_both(pair("multiclass", **arguments), "multiclass"))


@pytest.mark.parametrize("task", ["binary", "multiclass", "multilabel"])
def test_the_loss_of_a_confident_mistake_is_capped(task):
    mine, reference = fit_both(pair(task, max_iter=1, learning_rate_init=1e-9), task, X * 1e6)
    assert mine.loss_ > 5
    assert_same(mine, reference)


def test_the_comparison_notices_a_small_change():
    mine, reference = pair("multiclass")
    with pytest.raises(AssertionError):
        assert_same(*fit_both([mine.set_params(alpha=0.3001), reference], "multiclass"))


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["plain", "weighted"])
def test_early_stopping(task, weights):
    estimators = pair(task, early_stopping=True, validation_fraction=0.3, n_iter_no_change=2, tol=0.01, max_iter=100)
    mine, reference = fit_both(estimators, task, sample_weight=weights)
    assert mine.n_iter_ < 100
    assert_same(mine, reference)


@pytest.mark.parametrize("task", [task for task in TASKS if task != "multioutput"])
@pytest.mark.parametrize(
    "limit", [{"max_iter": 10}, {"max_iter": 99, "max_fun": 6}, {"max_iter": 99, "tol": 0.1}], ids=str
)
def test_lbfgs(task, limit):
    estimators = pair(task, solver="lbfgs", activation="tanh", **limit)
    assert_same(*fit_both(estimators, task, sample_weight=WEIGHTS), rtol=1e-6)


def test_lbfgs_with_several_outputs_ends_where_scikit_learns_gradient_is_zero():
    """scikit-learn's own search is misled here, by a loss that is not the one whose gradient it takes."""
    mine, reference = pair("multioutput", solver="lbfgs", hidden_layer_sizes=(), max_iter=200, tol=1e-9)
    mine.fit(X, _SIGNAL)
    reference.set_params(solver="sgd", batch_size="auto").partial_fit(X, _SIGNAL)
    reference.coefs_, reference.intercepts_ = [mine.coefs_[0].copy()], [mine.intercepts_[0].copy()]
    reference.set_params(warm_start=True, max_iter=1, momentum=0, learning_rate_init=1)
    with pytest.warns(ConvergenceWarning):
        reference.fit(X, _SIGNAL)
    assert_allclose(reference.coefs_[0], mine.coefs_[0], atol=1e-4)
    assert_allclose(reference.loss_, mine.loss_)


@pytest.mark.parametrize(
    "arguments",
    [{}, {"solver": "sgd", "learning_rate": "invscaling"}, {"solver": "lbfgs"}, {"early_stopping": True}],
    ids=str,
)
def test_warm_start_and_cold_refit(arguments):
    estimators = pair("multiclass", warm_start=True, **arguments)
    for warm_start in (True, True, False):
        estimators = [estimator.set_params(warm_start=warm_start) for estimator in estimators]
        mine, reference = fit_both(estimators, "multiclass")
        assert_same(mine, reference, rtol=1e-6)
        # After early stopping, these are scikit-learn's record of the best epoch too, which a warm fit would overwrite.
        reference.coefs_, reference.intercepts_ = ff.tree_map(np.copy, (reference.coefs_, reference.intercepts_))


@pytest.mark.parametrize("task", ["multiclass", "multilabel", "regression"])
@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"solver": "sgd", "learning_rate": "invscaling"},
        {"solver": "sgd", "learning_rate": "adaptive", "n_iter_no_change": 1, "tol": 0.5},
    ],
    ids=str,
)
def test_partial_fit_after_nothing_and_after_fit(task, arguments):
    y, estimators = TASKS[task][2], pair(task, **arguments)
    classes = {"multiclass": {"classes": [9, 2, 5]}, "multilabel": {"classes": [0, 1, 2]}}.get(task, {})
    for _ in range(2):
        for estimator in estimators:
            for rows in [slice(0, 30), slice(30, 70)] * 3:
                estimator.partial_fit(X[rows], y[rows], sample_weight=WEIGHTS[rows], **classes)
        assert_same(*estimators)
        fit_both(estimators, task)


@pytest.mark.parametrize("kind", [sparse.csr_matrix, sparse.csc_array, sparse.coo_array])
@pytest.mark.parametrize("arguments", [{}, {"solver": "lbfgs"}, {"early_stopping": True}], ids=str)
def test_sparse(kind, arguments):
    assert_same(*fit_both(pair("multiclass", **arguments), "multiclass", kind(X * (X > 0))), rtol=1e-6)


@pytest.mark.parametrize("task", ["multiclass", "regression"])
def test_float32(task):
    mine, reference = fit_both(pair(task), task, X.astype(np.float32), sample_weight=WEIGHTS)
    assert mine.coefs_[0].dtype == np.float32
    assert_same(mine, reference, rtol=1e-4)


@pytest.mark.skipif(not available(), reason="needs the extra 'fast'")
@pytest.mark.parametrize(
    "task, arguments, weights, dtype",
    [
        ("multiclass", {}, None, np.float64),
        ("binary", {"early_stopping": True}, WEIGHTS, np.float32),
        ("poisson", {"solver": "sgd", "learning_rate": "invscaling"}, WEIGHTS, np.float64),
        ("regression", {"solver": "lbfgs"}, None, np.float64),
    ],
    ids=["adam", "float32", "sgd", "lbfgs"],
)
def test_compiled(monkeypatch, task, arguments, weights, dtype):
    monkeypatch.setattr("fnn_functional.interop.sklearn.engine.COMPILE_WORK", 0)
    estimators = fit_both(pair(task, hidden_layer_sizes=6, **arguments), task, X.astype(dtype), sample_weight=weights)
    assert estimators[0].engine_ == "compiled"
    assert_same(*estimators, rtol=1e-4 if dtype is np.float32 else 1e-7)
    if "early_stopping" not in arguments and arguments.get("solver") != "lbfgs":
        monkeypatch.undo()  # NumPy goes on from the moments that machine code left
        for estimator in estimators:
            estimator.partial_fit(X, TASKS[task][2])
        assert estimators[0].engine_ == "numpy"
        assert_same(*estimators, rtol=1e-7)

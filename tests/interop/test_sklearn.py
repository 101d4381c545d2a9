"""The estimators as users meet them: scikit-learn's own checks and tools, awkward data, and mistakes."""

import pickle
import subprocess
import sys
import tracemalloc
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

pytest.importorskip("sklearn")

from scipy import sparse
from sklearn import neural_network
from sklearn.base import clone
from sklearn.datasets import load_digits, load_iris
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import fnn_functional as ff
from fnn_functional.compiler.jit import available
from fnn_functional.interop.sklearn import MLPClassifier, MLPRegressor

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X, Y = load_iris(return_X_y=True)


def small(kind=MLPClassifier, **arguments):
    return kind(**{"hidden_layer_sizes": 8, "max_iter": 5, "batch_size": "auto", "random_state": 0, **arguments})


def vector(estimator):
    return ff.ravel(estimator.params_)[0]


@pytest.mark.parametrize(
    "estimator",
    [
        MLPClassifier(),
        MLPRegressor(),
        MLPClassifier(10, solver="lbfgs", max_iter=15),
        MLPRegressor("poisson", 20, learning_rate_init=0.01),
    ],
    ids=["classifier", "regressor", "lbfgs", "poisson"],
)
def test_check_estimator(estimator):
    results = check_estimator(estimator, on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 50
    assert {result["status"] for result in results} <= {"passed", "skipped"}


def test_grid_search_over_a_pipeline_in_two_processes():
    pipeline = make_pipeline(StandardScaler(), small(max_iter=100, batch_size=32, tol=0.01))
    grid = {"mlpclassifier__learning_rate_init": [1e-6, 0.03]}
    alone, together = (GridSearchCV(pipeline, grid, cv=2, n_jobs=jobs).fit(X, Y) for jobs in (1, 2))
    assert_array_equal(alone.cv_results_["mean_test_score"], together.cv_results_["mean_test_score"])
    assert together.best_index_ == 1 and together.best_score_ > 0.9
    assert_array_equal(pickle.loads(pickle.dumps(together)).predict_proba(X), together.predict_proba(X))


def test_digits_are_learned_as_well_as_by_scikit_learn():
    x, x_test, y, y_test = train_test_split(*load_digits(return_X_y=True), test_size=0.2, random_state=0)
    mine, reference = (kind(random_state=0).fit(x, y) for kind in (MLPClassifier, neural_network.MLPClassifier))
    assert mine.score(x_test, y_test) >= reference.score(x_test, y_test) - 0.01
    assert mine.engine_ == ("compiled" if available() else "numpy")
    assert mine.partial_fit(x, y).engine_ == MLPClassifier().fit(X, Y).engine_ == "numpy"


def without(module, code):
    script = f"import sys; sys.modules[{module!r}] = None\nfrom fnn_functional.interop.sklearn import *\n{code}"
    return subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)


def test_without_llvmlite():
    fit = "c = MLPClassifier(max_iter=10**6, tol=0.01, learning_rate_init=0.1).fit([[0], [1]], [3, 4])"
    result = without("llvmlite", f"{fit}; print(c.engine_, c.predict([[0], [1]]))")
    assert result.stdout == "numpy [3 4]\n", result.stderr


def test_without_scikit_learn():
    assert 'pip install ".[sklearn]"' in without("sklearn", "").stderr


@pytest.mark.parametrize("labels", [["no", "yes"], [False, True], [-1, 1], np.array(["a", "b"], object), [2.0, 5.0]])
@pytest.mark.parametrize("early_stopping", [False, True])
def test_predictions_are_of_the_labels_kind(labels, early_stopping):
    y = np.asarray(labels)[np.minimum(Y, 1)]
    classifier = small(early_stopping=early_stopping, learning_rate_init=0.05, max_iter=40).fit(X, y)
    assert classifier.predict(X).dtype.kind in y.dtype.kind.replace("O", "OU")
    assert classifier.score(X, y) > 0.9


def test_partial_fit_sees_the_classes_a_few_at_a_time():
    classifier = small()
    with pytest.raises(ValueError, match="classes must be passed"):
        classifier.partial_fit(X[:2], [2, 5])
    classifier.partial_fit(X[:2], [2, 5], classes=[2, 5, 9]).partial_fit(X[:1], [9])
    assert classifier.predict_proba(X).shape == (150, 3)
    with pytest.raises(ValueError, match=r"labels \[7\]"):
        classifier.partial_fit(X[:1], [7])
    with pytest.raises(ValueError, match="classes: expected"):
        classifier.partial_fit(X[:1], [2], classes=[2, 5])
    with pytest.raises(ValueError, match=r"\[9\] are missing"):
        classifier.set_params(warm_start=True).fit(X[:2], [2, 5])
    assert len(classifier.partial_fit(X[:1], [5]).loss_curve_) == 3


def test_columns_in_another_order_are_named():
    frame = pytest.importorskip("pandas").DataFrame(X[:, :2], columns=["age", "pay"])
    classifier = small().fit(frame, Y)
    for call in (classifier.predict, lambda x: classifier.partial_fit(x, Y)):
        with pytest.raises(ValueError, match="'pay' where fit had 'age'; 'age' where fit had 'pay'"):
            call(frame[["pay", "age"]])
    assert_array_equal(vector(classifier), vector(small().fit(X[:, :2].tolist(), Y.tolist())))


@pytest.mark.parametrize("sizes", [(20, 20, 1), (40, 1)])
def test_a_lone_row_is_trained_on_with_early_stopping(sizes):
    y = np.repeat(np.arange(len(sizes)), sizes)
    x = np.eye(len(sizes))[y]  # the last feature is the lone row's own, so only that row can move its weights
    for seed in range(12):
        fixed = small(early_stopping=True, validation_fraction=0.5, alpha=0, max_iter=1, random_state=seed)
        start = clone(fixed).set_params(learning_rate_init=1e-300).fit(x, y)
        assert np.abs(fixed.fit(x, y).coefs_[0][-1] - start.coefs_[0][-1]).max() > 1e-4


@pytest.mark.parametrize("solver", ["adam", "sgd"])
def test_partial_fit_keeps_the_moments_through_pickle_and_takes_the_present_rate(solver):
    whole = small(solver=solver, max_iter=4, batch_size=32).fit(X, Y)
    parts = small(solver=solver, batch_size=32)
    for _ in range(4):
        parts = pickle.loads(pickle.dumps(parts.partial_fit(X, Y, classes=[0, 1, 2])))
    assert_array_equal(vector(parts), vector(whole))
    assert parts.loss_curve_ == whole.loss_curve_

    def move(rate):
        copy = pickle.loads(pickle.dumps(whole)).set_params(learning_rate_init=rate, batch_size="auto")
        return vector(copy.partial_fit(X, Y)) - vector(whole)

    coasting = move(1e-300)  # sgd's velocity already holds the earlier rate
    assert_allclose(move(0.0005) - coasting, (move(0.001) - coasting) / 2, atol=1e-14)
    assert np.abs(move(0.001) - coasting).max() > 1e-5


def test_solvers_and_early_stopping_can_change_between_warm_fits():
    classifier, losses = small(solver="lbfgs", warm_start=True).fit(X, Y), []
    assert not hasattr(classifier, "partial_fit") and not hasattr(MLPRegressor(solver="lbfgs"), "partial_fit")
    for change in ({"solver": "adam"}, {"early_stopping": True}, {"early_stopping": False}):
        losses.append(classifier.set_params(**change).fit(X, Y).loss_)
    assert classifier.set_params(solver="sgd").partial_fit(X, Y).loss_ < losses[0]
    assert len(classifier.loss_curve_) == 16
    assert not hasattr(classifier.set_params(solver="lbfgs", warm_start=False).fit(X, Y), "loss_curve_")


@pytest.mark.parametrize("arguments", [{"batch_size": 1000}, {"solver": "lbfgs"}, {"early_stopping": True}], ids=str)
def test_sparse_input_is_never_made_dense(arguments):
    rows, columns = 2000, 20_000  # 320 MB if dense
    x = sparse.csr_array((np.ones(rows), (np.arange(rows), np.arange(rows) * 10)), shape=(rows, columns))
    tracemalloc.start()
    small(hidden_layer_sizes=2, max_iter=2, **arguments).fit(x, np.arange(rows) % 2).predict(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 25e6


def test_sparse_and_dense_rows_are_shuffled_alike():
    dense, scattered = (small(batch_size=32).fit(x, Y) for x in (X, sparse.csr_array(X)))
    assert_allclose(vector(scattered), vector(dense), atol=1e-12)
    assert not np.allclose(vector(dense), vector(small(batch_size=32, shuffle=False).fit(X, Y)), atol=1e-5)


def test_kinds_of_random_state():
    def fitted(random_state):
        return vector(small(batch_size=32, random_state=random_state).fit(X, Y)).tolist()

    shared = np.random.RandomState(5)
    assert fitted(5) == fitted(np.int64(5)) == fitted(shared) != fitted(shared)
    assert fitted(None) != fitted(None)


def test_model_and_params_follow_coefs():
    classifier = small()
    with pytest.raises(NotFittedError):
        classifier.params_  # noqa: B018
    before = classifier.fit(X, Y).params_
    assert_allclose(ff.forward(classifier.model_, before, X), classifier.predict_proba(X))
    classifier.coefs_[-1][:] = 0
    classifier.intercepts_[-1] = np.array([0.0, 0.0, 2000.0])
    assert before[-1][0].any() and not before[-1][0].flags.writeable and not classifier.params_[-1][0].any()
    assert classifier.predict_log_proba(X[:1]).tolist() == [[-2000, -2000, 0]]
    assert classifier.partial_fit(X, Y).loss_ == pytest.approx(-np.log(np.finfo(float).eps) * 2 / 3)


@pytest.mark.parametrize("kind", [MLPClassifier, MLPRegressor])
def test_sparse_targets(kind):
    y = np.eye(3, dtype=int)[Y]
    assert_array_equal(vector(small(kind).fit(X, sparse.csr_array(y))), vector(small(kind).fit(X, y)))


def test_one_class_has_one_column():
    classifier = small().fit(X, ["only"] * 150)
    assert classifier.predict_proba(X[:1]).tolist() == [[1]] and classifier.predict(X[:1]).tolist() == ["only"]


@pytest.mark.parametrize("solver", ["adam", "sgd", "lbfgs"])
def test_the_first_dtype_rules(solver):
    regressor = small(MLPRegressor, solver=solver, warm_start=True, learning_rate_init=np.float64(0.001))
    regressor.fit(X.astype(np.float32), Y).fit(X, Y, sample_weight=Y + 0.5)
    assert vector(regressor).dtype == regressor.predict(X).dtype == np.float32


def test_a_batch_with_no_weight_adds_nothing():
    regressor = small(MLPRegressor, solver="sgd", momentum=0, batch_size=50, shuffle=False)
    assert_allclose(vector(clone(regressor).fit(X, Y, Y > 0)), vector(regressor.fit(X[50:], Y[50:])))


def test_warnings_and_verbose(capsys):
    with pytest.warns(ConvergenceWarning, match=r"Maximum iterations \(5\)") as caught:
        classifier = small(verbose=True).fit(X, Y)
    assert caught[0].filename == __file__
    assert capsys.readouterr().out.splitlines()[-1] == f"Iteration 5, loss = {classifier.loss_:.8f}"
    with pytest.warns(UserWarning, match="batch_size: 999") as caught:
        small(batch_size=999, tol=9, n_iter_no_change=1).fit(X, Y)
    assert caught[0].filename == __file__ and capsys.readouterr().out == ""
    small(verbose=1, early_stopping=True, tol=9, n_iter_no_change=1).fit(X, Y)
    assert capsys.readouterr().out.count("Validation score: ") == 3
    small(verbose=1, solver="lbfgs").fit(X, Y)
    assert capsys.readouterr().out.count("Iteration") == 5


def test_an_interrupt_keeps_the_whole_epochs(monkeypatch):
    def interrupt(line):
        if line.startswith("Iteration 3"):
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.warns(UserWarning, match="interrupted"):
        patch.setattr("builtins.print", interrupt)
        classifier = small(verbose=True).fit(X, Y)
    assert classifier.n_iter_ == 3
    assert_array_equal(vector(classifier), vector(small(max_iter=3).fit(X, Y)))


def test_divergence_stops_at_once():
    regressor = small(MLPRegressor, solver="sgd", activation="identity", learning_rate_init=1, max_iter=10**3)
    with pytest.raises(ValueError, match=r"non-finite .* iteration \d\d?\. .*learning_rate_init"):
        regressor.fit(X, Y)
    assert not hasattr(regressor, "n_features_in_")
    with pytest.warns(ConvergenceWarning, match="overflowed"):
        regressor.set_params(early_stopping=True).fit(X, Y)
    assert np.isfinite(regressor.predict(X)).all()


@pytest.mark.parametrize(
    "name, value, error",
    [
        ("hidden_layer_sizes", (4, 0), ValueError),
        ("hidden_layer_sizes", 2.5, TypeError),
        ("activation", "sigmoid", ValueError),
        ("solver", "newton", ValueError),
        ("alpha", -1, ValueError),
        ("batch_size", "all", ValueError),
        ("batch_size", 0, ValueError),
        ("learning_rate", 0.01, TypeError),
        ("learning_rate_init", 0, ValueError),
        ("max_iter", 0, ValueError),
        ("shuffle", "no", TypeError),
        ("random_state", np.random.default_rng(0), ValueError),
        ("tol", np.nan, ValueError),
        ("verbose", -1, ValueError),
        ("momentum", 1.5, ValueError),
        ("validation_fraction", 1, ValueError),
        ("beta_2", 1, ValueError),
        ("n_iter_no_change", 0, ValueError),
        ("loss", "mae", ValueError),
    ],
)
def test_a_bad_argument_is_named(name, value, error):
    with pytest.raises(error, match=f"^{name}: "):
        MLPRegressor(**{name: value}).fit(X, Y)


@pytest.mark.parametrize(
    "change, method, data, message",
    [
        ({}, "fit", (X[:, :2], Y, -Y), "sample_weight: must not be negative"),
        ({}, "fit", (X[:, :2], Y, Y[1:]), "sample_weight: expected one for each"),
        ({}, "fit", (X[:, :2], Y, 0), "every weight is zero"),
        ({}, "fit", (X * np.nan, Y), "NaN"),
        ({}, "partial_fit", (X, np.c_[Y, Y]), "layers of"),
        ({}, "partial_fit", (X * 1e200, Y), "non-finite"),
        ({"loss": "poisson"}, "fit", (X, Y - 1), "at least 0"),
        ({"warm_start": True, "hidden_layer_sizes": 9}, "fit", (X, Y), "hidden_layer_sizes"),
        ({"early_stopping": True}, "fit", (X[:10], Y[:10]), "validation_fraction"),
        ({"early_stopping": True}, "fit", (X, Y, np.arange(150) == 0), "no validation row"),
        ({"early_stopping": True}, "partial_fit", (X, Y), "early_stopping"),
    ],
)
def test_a_failed_fit_changes_nothing(change, method, data, message):
    regressor = small(MLPRegressor).fit(X, Y).set_params(**change)
    before = pickle.dumps(regressor)
    with pytest.raises(ValueError, match=message):
        getattr(regressor, method)(*data)
    assert pickle.dumps(regressor) == before


def test_a_convergence_warning_raised_as_an_error_still_leaves_the_fit():
    classifier = small()
    with warnings.catch_warnings(), pytest.raises(ConvergenceWarning):
        warnings.simplefilter("error")
        classifier.fit(X, Y)
    assert classifier.n_iter_ == 5

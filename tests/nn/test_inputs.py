"""Data as users hold it gives the clean array's result, and bad data gets a clear error."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fnn_functional as ff

X = np.array([[0.0, 1.0], [1.0, 1.0], [1.0, 0.0]])  # every dtype holds these exactly
Y, WEIGHTS = np.array([1.0, 0.0, 1.0]), np.array([1.0, 1.0, 0.0])
MSE, BCE, CE = ff.mlp((2, 1)), ff.mlp((2, 1), loss="bce"), ff.mlp((2, 3), loss="ce")


def pandas(array, dtype=None):
    library = pytest.importorskip("pandas")
    table = (library.DataFrame if array.ndim == 2 else library.Series)(array, index=[7, 3, 5])
    return table.astype(dtype) if dtype else table


def read_only(array):
    return np.frombuffer(array.tobytes()).reshape(array.shape)


def unaligned(array):
    return np.frombuffer(b"." + array.tobytes(), offset=1).reshape(array.shape)


FORMS = {
    "lists": np.ndarray.tolist,
    "tuple of rows": tuple,
    "pandas": pandas,
    "nullable pandas": lambda array: pandas(array, "Int64"),
    "fortran": np.asfortranarray,
    "strided": lambda array: np.repeat(array, 2, axis=0)[::2],
    "reversed": lambda array: array[::-1].copy()[::-1],
    "read-only": read_only,
    "unaligned": unaligned,
    "masked with nothing missing": np.ma.masked_invalid,
    **{name: lambda array, name=name: array.astype(name) for name in ("bool", "uint8", "int64", "float16", ">f8", "O")},
}


def everything(model, params, x, y, weights):
    return ff.forward(model, params, x), ff.value_and_grad(model, params, x, y, weights)


def assert_same_as_clean(on, model, form):
    params = ff.init(model)
    actual = on(everything)(model, params, form(X), form(Y), form(WEIGHTS))
    assert_allclose(ff.ravel(actual)[0], ff.ravel(everything(model, params, X, Y, WEIGHTS))[0], 1e-13, 1e-15)


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_clean_result(on, form):
    assert_same_as_clean(on, CE, FORMS[form])


@pytest.mark.parametrize("model", [MSE, BCE], ids=["mse", "bce"])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_target_suits_the_other_losses(model, form):
    assert_same_as_clean(lambda f: f, model, FORMS[form])


def test_memory_mapped_data_gives_the_clean_result(on, tmp_path):
    def mapped(array):
        path = tmp_path / f"{id(array)}.npy"
        np.save(path, array)
        return np.load(path, mmap_mode="r")

    assert_same_as_clean(on, CE, mapped)


@pytest.mark.parametrize("form", FORMS)
def test_train_gives_the_same_bits_for_every_form(form):
    def trained(x, y, weights):
        run = ff.train(CE, ff.sgd(0.1), ff.init(CE), x, y, weights=weights, epochs=2, batch_size=2, engine="numpy")
        return ff.ravel(run.params)[0]

    assert_array_equal(trained(*map(FORMS[form], (X, Y, WEIGHTS))), trained(X, Y, WEIGHTS))


def test_small_integers_do_not_wrap_around(on):
    params = ((np.ones((1, 1)), np.zeros(1)),)
    assert on(ff.cost)(ff.mlp((1, 1)), params, np.array([[0]], np.uint8), np.array([200], np.uint8)) == 40_000


def test_a_flat_target_is_never_broadcast(on):
    params, x = ((np.ones((1, 1)), np.zeros(1)),), np.array([[1.0], [2.0], [4.0]])
    assert on(ff.cost)(ff.mlp((1, 1)), params, x, x[:, 0]) == 0


def test_class_numbers_equal_one_hot_rows():
    params, labels = ff.init(CE), np.array([2, 0, 1])
    assert len({ff.cost(CE, params, X, y) for y in (labels, labels[:, None], np.eye(3)[labels])}) == 1


def test_one_row_gives_one_row(on):
    params = ff.init(CE)
    assert_allclose(on(ff.forward)(CE, params, X[1]), ff.forward(CE, params, X)[1], strict=True)
    assert ff.cost(CE, params, X[1], 2) == ff.cost(CE, params, X[1:2], [2])


BAD = [
    (MSE, {"weights": np.ones(size)}, ValueError, "weights: expected one for each of the 3 rows")
    for size in (1, 2, 4, (), (1, 3), (3, 2))
]
BAD += [
    (MSE, {"weights": np.array([1, bad, 1.0])}, ValueError, "weights: must be finite and not negative")
    for bad in (-1, np.nan, np.inf)
]
BAD += [(CE, {"y": np.array([0, 1, bad])}, ValueError, "y: .* from 0 to 2") for bad in (3, -1, 0.5, np.nan, np.inf)]
BAD += [
    (CE, {"y": np.array([row, [1, 0, 0], [1, 0, 0.0]])}, ValueError, "y: .* sum to 1")
    for row in ([1, 1, 0], [0, 0, 0], [0.5, 0.498, 0], [2, -1, 0], [np.nan, 0, 1])
]
BAD += [(BCE, {"y": np.array([0, 1.0, bad])}, ValueError, r"y: .* \[0, 1\]") for bad in (-1, 1.01, np.nan)]
BAD += [
    (ff.mlp((2, 3)), {"y": np.zeros(shape)}, ValueError, r"y: expected shape \(3, 3\)")
    for shape in (3, (3, 1), (3, 2), (3, 3, 1))
]
BAD += [(MSE, {"y": np.zeros(shape)}, ValueError, "y: x has 3 rows") for shape in ((), 1, 2, 4, (1, 3))]
BAD += [(MSE, {"x": np.zeros(shape)}, ValueError, "x: the model takes 2") for shape in ((), 3, (3, 1), (3, 1, 2))]
BAD += [
    (MSE, {"x": X.T}, ValueError, r"try x\.T"),
    (ff.mlp((1, 1)), {"x": Y}, ValueError, r"x\.reshape\(-1, 1\)"),
    (MSE, {"x": X[:0], "y": Y[:0]}, ValueError, "x: has no rows"),
]
BAD += [
    (MSE, {name: array.astype(dtype)}, TypeError, f"{name}: expected real numbers; got {kind}")
    for name, array in (("x", X), ("y", Y), ("weights", WEIGHTS))
    for dtype, kind in ((complex, "complex"), (str, "text"))
]


@pytest.mark.parametrize("model, change, error, message", BAD)
def test_bad_data_is_refused(on, model, change, error, message):
    x, y, weights = {"x": X, "y": Y, "weights": None, **change}.values()
    with pytest.raises(error, match=message):
        on(ff.cost)(model, ff.init(model), x, y, weights)


@pytest.mark.parametrize("model, change, error, message", BAD)
def test_grad_and_step_refuse_it_too(model, change, error, message):
    batch = tuple({"x": X, "y": Y, "weights": None, **change}.values())
    state = ff.start(ff.sgd(0.1), ff.init(model))
    with pytest.raises(error, match=message):
        ff.value_and_grad(model, state.params, *batch)
    with pytest.raises(error, match=message):
        ff.step(model, ff.sgd(0.1), state, batch)


def with_gap(gap):
    return [[0, 1], [1, 1], [1, gap]]


MISSING = {
    "nan": lambda: np.array(with_gap(np.nan)),
    "None": lambda: with_gap(None),
    "masked array": lambda: np.ma.masked_equal(with_gap(9), 9),
    "list of masked rows": lambda: list(np.ma.masked_equal(with_gap(9), 9)),
    "masked constant": lambda: with_gap(np.ma.masked),
    "pandas NA": lambda: pandas(np.array(with_gap(np.nan)), "Int64"),
    "pandas NA among floats": lambda: pandas(np.array(with_gap(np.nan)), "Float64"),
    "pandas NA among booleans": lambda: pandas(np.array(with_gap(np.nan)), "boolean"),
}


@pytest.mark.parametrize("kind", MISSING)
def test_a_missing_value_of_any_kind_is_located(engine, kind):
    where = "NaN or a missing value at row 2, column 1"
    with pytest.raises(ValueError, match=f"x: {where}"):
        ff.train(MSE, ff.sgd(0.1), ff.init(MSE), MISSING[kind](), Y, epochs=1, engine=engine)
    with pytest.raises(ValueError, match=f"Y: {where}"):
        ff.fnn(X, MISSING[kind](), [2])


@pytest.mark.parametrize("infinity", [np.inf, -np.inf])
def test_an_infinity_is_located(engine, infinity):
    with pytest.raises(ValueError, match=f"y: {infinity} at row 1, column 0"):
        ff.train(MSE, ff.sgd(0.1), ff.init(MSE), X, [0, infinity, 0], epochs=1, engine=engine)
    with pytest.raises(ValueError, match=f"X: {infinity} at row 2, column 1"):
        ff.fnn(with_gap(infinity), Y, [2])


def test_parameters_may_be_lists_and_integers():
    assert ff.forward(MSE, [[[[1], [2]], [3]]], X).tolist() == [[5], [6], [4]]


@pytest.mark.parametrize(
    "params, error, message",
    [
        (((np.zeros((1, 2)), np.zeros(1)),), ValueError, r"params\[0\]: expected shapes"),
        (((np.zeros((2, 1)), np.zeros((1, 1))),), ValueError, r"params\[0\]: expected shapes"),
        (((np.zeros((2, 1), np.float32), np.zeros(1)),), ValueError, "float32 and float64"),
        (((np.zeros((2, 1), np.float16), np.zeros(1, np.float16)),), ValueError, "got float16"),
        (ff.init(ff.mlp((2, 1, 1))), ValueError, "has 1 layers; got 2"),
        (ff.start(ff.sgd(0.1), ff.init(MSE)), TypeError, r"Pass its \.params"),
        (X, TypeError, "params: expected"),
        (None, TypeError, "params: expected"),
    ],
)
def test_bad_parameters_are_refused(on, params, error, message):
    with pytest.raises(error, match=message):
        on(ff.forward)(MSE, params, X)


def test_swapped_arguments_are_refused():
    with pytest.raises(TypeError, match="model: expected a model"):
        ff.forward(ff.init(MSE), MSE, X)

import tracemalloc

import numpy as np
import pytest

import fnn_functional as ff
from tests.loops.jobs import LINE, MODEL, PARAMS, WEIGHTS, X, Y, assert_close, bits, fit, line

BINARY = np.random.default_rng(0).integers(2, size=(22, 3)).astype(float)
LABELS = BINARY[:, 0].copy()


def mapped(array, folder):
    file = folder / f"{len(list(folder.iterdir()))}.npy"
    np.save(file, array)
    return np.load(file, mmap_mode="r")


def framed(array, folder):
    pandas = pytest.importorskip("pandas")
    index = np.arange(len(array))[::-1]
    return pandas.DataFrame(array, index).astype({0: "Int64"}) if array.ndim == 2 else pandas.Series(array, index)


FORMS = {
    "list": lambda array, folder: array.tolist(),
    "pandas": framed,
    "fortran": lambda array, folder: np.asfortranarray(array),
    "strided": lambda array, folder: np.repeat(array[::-1], 2, axis=0)[::-2],
    "read-only": lambda array, folder: np.broadcast_to(array, array.shape),
    "mask of nothing": lambda array, folder: np.ma.masked_array(array),
    "mapped": mapped,
    "longdouble": lambda array, folder: array.astype(np.longdouble),
    **{t: lambda array, folder, t=t: array.astype(t) for t in ("bool", "uint8", "int64", "float16", ">f8", "object")},
}


@pytest.mark.parametrize("form", FORMS)
def test_any_form_of_data_gives_the_same_run(form, engine, tmp_path):
    def run(x, y):
        return fit(x=x, y=y, weights=y, validation=(x, y), engine=engine)

    held, clean = run(FORMS[form](BINARY, tmp_path), FORMS[form](LABELS, tmp_path)), run(BINARY, LABELS)
    assert_close((held.state, held.history), (clean.state, clean.history), 1e-13)
    assert bits(held.state) == bits(clean.state)


@pytest.mark.parametrize("form", FORMS)
def test_any_form_of_data_gives_the_same_fnn(form, tmp_path):
    held = ff.fnn(FORMS[form](BINARY, tmp_path), FORMS[form](LABELS, tmp_path), [2], max_iter=3)
    assert bits(held[:2]) == bits(ff.fnn(BINARY, LABELS, [2], max_iter=3)[:2])


def test_a_flat_y_is_never_broadcast(engine):
    run = ff.train(LINE, ff.sgd(0.1), line(1, 0), [[1], [2], [4]], [1, 2, 4], epochs=1, engine=engine)
    assert run.history["cost"].tolist() == [0]


def spoiled(array, place, value, dtype=None):
    array = array.astype(dtype or float)
    array[place] = value
    return array


BAD_ARGUMENTS = [
    ({"weights": WEIGHTS[:-1]}, ValueError, "weights: .* 22 rows"),
    ({"weights": -WEIGHTS}, ValueError, "weights: .* not negative"),
    ({"weights": 0 * WEIGHTS}, ValueError, "weights: all are 0"),
    ({"weights": spoiled(WEIGHTS, 4, np.nan)}, ValueError, "weights: NaN .* row 4"),
    *[({"y": spoiled(Y, 5, label)}, ValueError, "y: .* from 0 to 2") for label in (3, -1, 0.5)],
    ({"y": np.full((22, 3), 0.5)}, ValueError, "y: .* sum to 1"),
    ({"y": 2 * BINARY, "model": ff.mlp((3, 6, 3), loss="bce")}, ValueError, r"y: .* \[0, 1\]"),
    ({"x": X + 1j}, TypeError, "x: .* complex"),
    ({"x": X.astype(str)}, TypeError, "x: .* text"),
    ({"x": X[:0], "y": Y[:0]}, ValueError, "x: has no rows"),
    ({"y": Y[:-1]}, ValueError, "y: x has 22 rows"),
    ({"x": spoiled(X, (7, 2), np.nan)}, ValueError, "x: NaN .* row 7, column 2"),
    ({"x": spoiled(X, (7, 2), None, object)}, ValueError, "x: NaN .* row 7, column 2"),
    ({"x": np.ma.masked_equal(X, X[7, 2])}, ValueError, "x: NaN .* row 7, column 2"),
    ({"x": spoiled(X, (21, 0), -np.inf)}, ValueError, "x: -inf at row 21, column 0"),
    ({"x": spoiled(X, (1, 1), 1e39), "start": ff.init(MODEL, dtype="float32")}, ValueError, "too large for float32"),
    ({"y": spoiled(Y, 3, np.nan)}, ValueError, "y: NaN .* row 3"),
    ({"validation": (spoiled(X, (7, 2), np.nan), Y)}, ValueError, "validation x: NaN .* row 7, column 2"),
    ({"validation": (X, Y + 1)}, ValueError, "validation y: .* from 0 to 2"),
    ({"validation": 0.1}, TypeError, "validation: expected a tuple"),
    ({"validation": None}, ValueError, "patience: needs validation"),
    ({"patience": 0}, ValueError, "patience: must be at least 1"),
    ({"epochs": -1}, ValueError, "epochs"),
    ({"epochs": 2.5}, TypeError, "epochs"),
    ({"batch_size": 0}, ValueError, "batch_size"),
    ({"tol": np.nan}, ValueError, "tol"),
    ({"seed": -1}, ValueError, "seed"),
    ({"shuffle": "no"}, TypeError, "shuffle"),
    ({"progress": "yes"}, TypeError, "progress"),
    ({"engine": "gpu"}, ValueError, "engine: .* auto, numpy, compiled"),
    ({"metrics": ["recall"]}, ValueError, "metrics: .* accuracy"),
    ({"metrics": {"cost": ff.accuracy}}, ValueError, "metrics: .* already uses"),
    ({"metrics": ff.accuracy}, TypeError, "metrics"),
    ({"optimizer": ff.adam}, TypeError, "optimizer"),
    ({"model": "mlp"}, TypeError, "model"),
    ({"start": ff.tree_map(lambda leaf: leaf * np.nan, PARAMS)}, ValueError, "params: hold NaN"),
    ({"start": ff.start(ff.sgd(1), PARAMS)}, TypeError, "params: got a State"),
]


@pytest.mark.parametrize(("arguments", "error", "message"), BAD_ARGUMENTS)
def test_bad_arguments_are_refused_before_any_step(arguments, error, message, engine):
    never = ff.stateless(lambda grads, params: pytest.fail("took a step"))
    with pytest.raises(error, match=message):
        fit(**{"optimizer": never, "engine": engine, **arguments})


def test_pandas_na_is_a_missing_value():
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame(X).astype("Float64")
    frame.iloc[7, 2] = pandas.NA
    with pytest.raises(ValueError, match="x: NaN or a missing value at row 7, column 2"):
        fit(x=frame)


@pytest.mark.parametrize(
    ("dtype", "order"),
    [*[(dtype, "C") for dtype in ("bool", "uint8", "int16", "float16", "float32", "float64", ">f4")], ("uint8", "F")],
)
def test_memory_mapped_data_is_never_copied_whole(dtype, order, engine, tmp_path):
    rows, columns = 2**23 // 128 // np.dtype(dtype).itemsize, 128
    x = np.lib.format.open_memmap(tmp_path / "x.npy", "w+", dtype, (rows, columns), fortran_order=order == "F")
    x[::3, ::5] = 1
    model = ff.mlp((columns, 2, columns))  # x is its own target, so y is as large

    def train(x, **options):
        params = ff.init(model, dtype="float32")
        return ff.train(model, ff.sgd(0.01), params, x, x, epochs=1, batch_size=512, validation=(x, x), **options)

    train(x, engine=engine)  # compiling takes memory of its own
    tracemalloc.start()
    try:
        run = train(x, engine=engine, checkpoint=tmp_path / "run")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 0.8 * x.nbytes
    assert run.history["validation_cost"][0] < run.history["cost"][0]


def test_validation_columns_in_another_order_are_refused():
    x = pytest.importorskip("pandas").DataFrame({"age": [1.0, 2.0], "pay": [3.0, 5.0]})
    model = ff.mlp((2, 2))

    def train(*validation):
        return ff.train(model, ff.sgd(0.01), ff.init(model), x, x, epochs=1, validation=validation, engine="numpy")

    assert train(x, x).history["validation_cost"] == train(x.to_numpy(), x).history["validation_cost"]
    with pytest.raises(ValueError, match="validation x: has the columns of x in another order"):
        train(x[["pay", "age"]], x)
    with pytest.raises(ValueError, match="validation y: has the columns of y in another order"):
        train(x, x[["pay", "age"]])

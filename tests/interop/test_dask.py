"""Dask arrays under the local schedulers. test_dask_cluster.py has a real cluster."""

import inspect
import tracemalloc
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fnn_functional as ff

da = pytest.importorskip("dask.array")
import dask  # noqa: E402

from fnn_functional.interop import dask as ffd  # noqa: E402
from fnn_functional.interop.dask import chunks, gradient  # noqa: E402

ROWS = 40
RNG = np.random.default_rng(0)
X, Y, WEIGHTS = RNG.normal(size=(ROWS, 3)), RNG.integers(3, size=ROWS), RNG.uniform(0, 5, ROWS)
MODEL = ff.mlp((3, 5, 5, 3), "tanh", loss="ce", l1=0.01, l2=0.1, dropout=0.3, layer_norm=True, residual=True)
PARAMS, OPTIMIZER = ff.init(MODEL, 1), ff.adam(0.02)
DX, DY = da.from_array(X, ((7, 0, 20, 13), (1, 2))), da.from_array(Y, 11)


@pytest.fixture(autouse=True)
def one_task_at_a_time():
    with dask.config.set(scheduler="synchronous"):
        yield


def assert_close(actual, expected, tolerance=1e-11):
    ff.tree_map(lambda a, b: np.testing.assert_allclose(a, b, tolerance, tolerance, strict=True), actual, expected)


def assert_same_run(actual, expected, tolerance=0.0):
    assert_close(*[(run.params, run.state, dict(run.history)) for run in (actual, expected)], tolerance)
    assert (actual.stopped, actual.best_epoch) == (expected.stopped, expected.best_epoch)


def fit(train=ffd.train, start=PARAMS, x=DX, y=DY, **options):
    x, y = (x, y) if train is ffd.train else (X, Y)
    return train(MODEL, OPTIMIZER, start, x, y, **{"epochs": 4, "engine": "numpy", **options})


def cuts(size):
    """Chunk sizes that add up to `size`, with empty ones among them."""
    return st.lists(st.integers(0, size), max_size=5).map(lambda at: tuple(np.diff([0, *sorted(at), size]).tolist()))


def test_shards_count_by_their_rows():
    model, zeros = ff.mlp((1, 1)), ((np.zeros((1, 1)), np.zeros(1)),)
    x = da.ones((4, 1), chunks=((3, 1), 1))
    _, ((weight, bias),) = ffd.value_and_grad(model, zeros, x, [-0.5, -0.5, -0.5, -2.5])  # row gradients 1, 1, 1, 5
    assert weight == bias == 2


@given(cuts(ROWS), cuts(3), cuts(ROWS), cuts(ROWS))
def test_any_chunks_give_the_gradient_of_the_whole(x_rows, x_columns, y_rows, weight_rows):
    arrays = da.from_array(X, (x_rows, x_columns)), da.from_array(Y, (y_rows,)), da.from_array(WEIGHTS, (weight_rows,))
    expected = ff.value_and_grad(MODEL, PARAMS, X, Y, WEIGHTS, key=7)
    assert_close(ffd.value_and_grad(MODEL, PARAMS, *arrays, key=7), expected)


def test_unknown_sizes_are_found_and_the_arguments_left_alone():
    kept = (X[:, 0] > 0) & (np.arange(ROWS) > 10)
    x, y = DX[da.from_array(kept, DX.chunks[:1])], DY[da.from_array(kept, 11)]
    expected = ff.value_and_grad(MODEL, PARAMS, X[kept], Y[kept], key=0)
    assert_close(ffd.value_and_grad(MODEL, PARAMS, x, y, key=0), expected)
    assert np.isnan(x.shape[0]) and np.isnan(y.shape[0])


@pytest.mark.parametrize(
    ("x", "y"),
    [
        (da.from_array(X, 1), Y.tolist()),  # more blocks than one task adds up
        (X, DY[:, None]),
        (da.from_array(np.asfortranarray(X), 9), da.from_array(np.eye(3, dtype=bool)[Y], (6, 1))),
        (da.from_array(X.astype(object), 9), DY.astype(np.uint8)),
    ],
)
def test_data_as_users_hold_it(x, y):
    assert_close(ffd.value_and_grad(MODEL, PARAMS, x, y, key=0), ff.value_and_grad(MODEL, PARAMS, X, Y, key=0))


def test_dask_dataframes():
    pytest.importorskip("pyarrow")
    import dask.dataframe as dd

    table = dd.from_dict({**dict(zip("abc", X.T, strict=True)), "y": Y}, npartitions=3)
    actual = ffd.value_and_grad(MODEL, PARAMS, table[["a", "b", "c"]], table["y"], key=0)
    assert_close(actual, ff.value_and_grad(MODEL, PARAMS, X, Y, key=0))


def test_tall_column_chunks_are_not_joined_into_one_block():
    x, *_ = chunks.aligned(ff.mlp((100, 1)), da.zeros((10**7, 100), chunks=(-1, 1)), da.zeros(10**7), None)
    assert max(x.chunks[0]) * 100 <= 2**24


def test_blocks_of_several_slabs_in_float32(engine):
    rows = 3 * gradient.SLAB_ROWS + 50
    x, y = np.resize(X, (rows, 3)), np.resize(Y, rows)
    params = ff.init(MODEL, 1, "float32")
    actual = ffd.value_and_grad(
        MODEL, params, da.from_array(x, (2 * gradient.SLAB_ROWS + 9, 3)), y, key=2, engine=engine
    )
    assert_close(actual, ff.value_and_grad(MODEL, params, x, y, key=2), 2e-5)


@pytest.mark.parametrize("function", ["value_and_grad", "full batch", "minibatches"])
@pytest.mark.parametrize(
    ("which", "value", "message"),
    [
        (0, np.nan, "x: NaN or a missing value at row 29, column 2"),
        (0, np.ma.masked, "x: NaN or a missing value at row 29, column 2"),
        (1, np.inf, "y: inf at row 29, column 0"),
        (1, 3, "y: class numbers .* 0 to 2.* at row 29"),
        (2, -1, "weights: must be finite and not negative.* at row 29"),
    ],
)
def test_the_first_bad_row_is_named(function, which, value, message):
    arrays = [np.ma.array(array, float, copy=True) for array in (X, Y, WEIGHTS)]
    arrays[which][([29, 31, 38], -1)[: arrays[which].ndim]] = value
    x, y, weights = (da.from_array(array, 12, asarray=False) for array in arrays)
    with pytest.raises(ValueError, match=message):
        if function == "value_and_grad":
            ffd.value_and_grad(MODEL, PARAMS, x, y, weights, key=0)
        else:
            fit(x=x, y=y, weights=weights, batch_size=8 if function == "minibatches" else None)


@pytest.mark.parametrize(
    ("options", "kind", "message"),
    [
        ({"y": DY[:-1]}, ValueError, "y: x has 40 rows"),
        ({"x": DX.T}, ValueError, "try x.T"),
        ({"x": DX[0], "y": DY[:1]}, ValueError, r"x: expected \(rows, features\)"),
        ({"x": DX[:0], "y": DY[:0]}, ValueError, "x: has no rows"),
        ({"x": DX * 1j}, TypeError, "x: expected real numbers"),
        ({"x": dask.delayed(X)}, TypeError, "x: expected a Dask array"),
        ({"x": da.from_array(X).map_blocks(lambda a: a[1:]), "y": da.from_array(Y).map_blocks(lambda a: a[1:])},
         ValueError, "has 39 rows, but its Dask array says 40"),
        ({"weights": WEIGHTS[1:]}, ValueError, "weights: expected one for each"),
        ({"weights": 0 * WEIGHTS}, ValueError, "weights: all are 0"),
        ({"validation": (DX, DY + 1)}, ValueError, "validation y: class numbers"),
        ({"validation": DX}, TypeError, "validation: expected a tuple"),
        ({"patience": 2}, ValueError, "patience: needs validation"),
        ({"buffer_rows": 8}, ValueError, "buffer_rows: needs a batch_size"),
        ({"batch_size": 0}, ValueError, "batch_size: must be at least 1"),
        ({"persist": "yes"}, TypeError, "persist: expected"),
    ],
)  # fmt: skip
def test_bad_arguments(options, kind, message):
    with pytest.raises(kind, match=message):
        fit(**options)


def test_dropout_needs_a_key():
    with pytest.raises(ValueError, match="key: this model has dropout"):
        ffd.value_and_grad(MODEL, PARAMS, DX, DY)


@pytest.mark.parametrize(
    "options",
    [
        {"weights": WEIGHTS, "seed": 3, "metrics": ["accuracy"]},
        {"metrics": {"worst": lambda prediction, y: prediction.max()}},
        {"epochs": 200, "patience": 1},
        {"epochs": 50, "tol": 1.2},
    ],
)
@pytest.mark.parametrize(
    "plan", [{}, {"batch_size": 6}, {"batch_size": 99}, {"batch_size": 6, "shuffle": False, "buffer_rows": 10}]
)
def test_train_matches_train_in_memory(plan, options):
    held_out = X[:19], (Y[:19] + 1) % 3, WEIGHTS[:19]  # wrong classes, so that its cost soon rises
    run = fit(validation=(da.from_array(held_out[0], 4), *held_out[1:]), **plan, **options)
    in_memory = {name: value for name, value in plan.items() if name != "buffer_rows"}
    assert_same_run(run, fit(ff.train, validation=held_out, **in_memory, **options), 1e-9)
    assert not any(leaf.flags.writeable for leaf in ff.tree_leaves(run.params))
    assert run.stopped == next((name for name in ("patience", "tol") if name in options), "epochs")


def test_streamed_windows_on_each_engine(engine):
    model, plan = ff.mlp((3, 3), loss="ce"), {"epochs": 3, "batch_size": 5, "shuffle": False}
    run = ffd.train(model, OPTIMIZER, ff.init(model), DX, DY, buffer_rows=10, engine=engine, **plan)
    assert run.engine == engine
    assert_same_run(run, ff.train(model, OPTIMIZER, ff.init(model), X, Y, engine="numpy", **plan), 1e-10)


def test_each_epoch_streams_every_row_once_in_a_new_order():
    seen = []

    def spy(prediction, y):
        seen.append(y[:, 0].astype(int).tolist())
        return 0 * prediction[:, 0]

    model = ff.mlp((3, 1), loss=ff.Loss(spy, lambda prediction, y: 0 * prediction))
    x = da.from_array(X, ((5, 3, 0, 9, 1, 6, 8, 8), 3))
    ffd.train(model, OPTIMIZER, ff.init(model), x, np.arange(ROWS), epochs=6, batch_size=6, buffer_rows=10)
    assert list(map(len, seen)) == [6, 6, 6, 6, 6, 6, 4] * 6
    epochs = [sum(seen[start : start + 7], []) for start in range(0, 42, 7)]
    assert all(sorted(order) == list(range(ROWS)) for order in epochs)
    assert len({frozenset(order[:12]) for order in epochs}) > 3  # the chunks are shuffled,
    assert np.mean(np.diff(epochs) == 1) < 0.25  # and so are the rows


@pytest.mark.parametrize("plan", [{}, {"batch_size": 6, "buffer_rows": 12}])
def test_a_resumed_run_has_the_same_bits(plan, tmp_path):
    options = {"validation": (DX, DY), "patience": 9, "weights": WEIGHTS, **plan}
    whole = fit(epochs=5, seed=4, **options)
    assert_same_run(fit(start=fit(epochs=2, seed=4, **options), epochs=5, **options), whole)
    with pytest.raises(ValueError, match="epochs: is the total"):
        fit(start=whole, epochs=4, **options)

    options.update(seed=4, checkpoint=tmp_path / "run.npz")
    fit(epochs=2, **options)
    assert ff.load(tmp_path / "run.npz")[1].epochs == 2
    assert_same_run(fit(epochs=5, **options), whole)
    with pytest.raises(ValueError, match="the checkpoint already has 5"):
        fit(epochs=3, **options)
    with pytest.raises(ValueError, match="differs in its data"):
        fit(x=da.concatenate([DX[:27], DX[27:] + 1]), epochs=6, **options)


@pytest.mark.parametrize("plan", [{}, {"batch_size": 6, "shuffle": False}])
def test_divergence_is_reported_as_in_memory(plan):
    model, errors = ff.mlp((3, 1)), []
    streamed = {"buffer_rows": 12} if plan else {}
    for train, x, more in ((ff.train, X, {}), (ffd.train, DX, streamed)):
        with pytest.raises(ff.DivergedError) as caught:
            train(model, ff.sgd(1e8), ff.init(model), x, Y, epochs=99, engine="numpy", **plan, **more)
        errors.append(caught.value)
    assert str(errors[0]) == str(errors[1]) and errors[0].run.epochs == errors[1].run.epochs > 0


@pytest.mark.parametrize("plan", [{}, {"batch_size": 500, "buffer_rows": 4000}])
def test_memory_holds_a_few_chunks_not_the_data(plan):
    model = ff.mlp((100, 1))
    x = da.random.default_rng(0).random((100_000, 100), chunks=(2000, 100))
    tracemalloc.start()
    try:
        ffd.train(model, ff.sgd(0.001), ff.init(model), x, x[:, 0], epochs=1, engine="numpy", **plan)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < x.nbytes / 4


@pytest.mark.parametrize(("persist", "reads"), [(None, 1 + 4), (True, 1)])
def test_how_often_a_chunk_is_read(persist, reads):
    counts = Counter()

    def read(start):
        counts[start] += 1
        return np.c_[X, Y][start : start + 20]

    table = da.concatenate([da.from_delayed(dask.delayed(read)(start), (20, 4), float) for start in (0, 20)])
    fit(x=table[:, :3], y=table[:, 3], persist=persist)
    assert counts == {0: reads, 20: reads}


@pytest.mark.parametrize("batch_size", [None, 1000])
def test_longdouble_gives_the_same_run(batch_size, engine):
    model, x = ff.mlp((2, 3, 1)), ff.uniform(0, np.zeros((gradient.SLAB_ROWS + 1, 2)))

    def run(dtype):
        rows = da.from_array(x.astype(dtype))
        options = {"weights": rows[:, 1], "epochs": 2, "batch_size": batch_size, "engine": engine}
        return ff.ravel(ffd.train(model, ff.sgd(0.1), ff.init(model), rows, rows[:, 0], **options).params)[0]

    assert np.array_equal(run(np.longdouble), run(np.float64))


@pytest.mark.parametrize("name", ["train", "value_and_grad"])
def test_it_takes_every_argument_of_the_plain_function(name):
    plain, sharded = (list(inspect.signature(getattr(module, name)).parameters.values()) for module in (ff, ffd))
    assert sharded[: len(plain)] == plain


@pytest.mark.parametrize("hashable", [True, False])
def test_each_call_sees_a_users_pieces_as_they_are_now(engine, hashable, scaled, monkeypatch):
    monkeypatch.setattr(gradient, "SLAB_ROWS", 8)
    model = ff.mlp((3, 4, 3), ff.Activation((lambda z: scaled(z)) if hashable else scaled), loss="ce")
    params = ff.init(model)
    for scaled.factor in (1.0, 2.0):
        assert_close(ffd.value_and_grad(model, params, DX, DY, engine=engine), ff.value_and_grad(model, params, X, Y))
        run = ffd.train(model, OPTIMIZER, params, DX, DY, epochs=2, engine=engine)
        assert_same_run(run, ff.train(model, OPTIMIZER, params, X, Y, epochs=2), 1e-10)

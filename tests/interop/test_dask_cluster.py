"""A real cluster of worker processes on 127.0.0.1."""

import logging
import os
import signal
import time
from unittest.mock import patch

import numpy as np
import pytest

import fnn_functional as ff

distributed = pytest.importorskip("distributed")
import dask  # noqa: E402
import dask.array as da  # noqa: E402

from fnn_functional.interop import dask as ffd  # noqa: E402

MODEL = ff.mlp((4, 6, 1), "tanh", l2=0.01, dropout=0.2)
PARAMS, OPTIMIZER = ff.init(MODEL), ff.adam(0.02)


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    folder = str(tmp_path_factory.mktemp("cluster"))
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with (
        patch.dict(os.environ),  # a cluster sets OMP_NUM_THREADS and others in this process too
        dask.config.set({"temporary-directory": folder, "distributed.scheduler.allowed-failures": 1}),
        distributed.LocalCluster(
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0", "dashboard": False}, **options
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


def worker_ids(client):
    client.wait_for_workers(2, timeout=120)
    return set(client.run(os.getpid).values())


def data(rows=600):
    table = da.random.default_rng(0).normal(size=(rows, 5), chunks=(rows // 6, 3))
    return table[:, :4], (table[:, 0] * table[:, 1] + 0.1 * table[:, 4]).rechunk(250)


def leaves(run):
    return ff.tree_leaves((run.state, dict(run.history)))


def test_the_gradient_has_the_same_bits_on_a_cluster(client):
    x, y = data()
    actual = ffd.value_and_grad(MODEL, PARAMS, x, y, key=1)
    with dask.config.set(scheduler=dask.get):
        np.testing.assert_equal(actual, ffd.value_and_grad(MODEL, PARAMS, x, y, key=1))
    expected = ff.value_and_grad(MODEL, PARAMS, x.compute(), y.compute(), key=1)
    np.testing.assert_allclose(ff.ravel(actual)[0], ff.ravel(expected)[0], rtol=1e-10)


def test_bad_data_is_reported_with_its_row(client):
    x, y = data()
    with pytest.raises(ValueError, match="y: NaN or a missing value at row 432"):
        ffd.train(MODEL, OPTIMIZER, PARAMS, x, da.where(da.arange(600) >= 432, np.nan, y), epochs=1)


def test_full_batch_data_is_read_once_and_stays_on_the_workers(client, tmp_path):
    here = os.getpid()

    class Homebound(np.ndarray):
        def __reduce_ex__(self, protocol):
            return arrive, (np.asarray(self),)

    def arrive(array):
        assert os.getpid() != here
        return array

    def read(number):
        with open(tmp_path / "reads", "a") as log:
            print(number, file=log)
        return np.random.default_rng(number).normal(size=(50, 4)).view(Homebound)

    def loss(prediction, y):
        assert os.getpid() != here
        return ((prediction - y) ** 2).sum(axis=1)

    model = ff.mlp((4, 1), loss=ff.Loss(loss))
    x = da.concatenate([da.from_delayed(dask.delayed(read)(number), (50, 4), float) for number in range(4)])
    run = ffd.train(model, ff.sgd(0.3), ff.init(model), x, x[:, 0], epochs=5)
    assert run.history["cost"][-1] < 0.01 * run.history["cost"][0]
    assert sorted((tmp_path / "reads").read_text().split()) == ["0", "1", "2", "3"]
    for _ in range(600):  # the blocks are let go of afterwards
        if not any(client.has_what().values()):
            break
        time.sleep(0.05)
    assert not any(client.has_what().values())


def test_kept_and_streamed_chunks_of_one_array_do_not_clash(client, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("distributed"), "propagate", True)
    x = da.from_array(np.random.default_rng(0).normal(size=(100, 4)), ((90, 0, 10), 2))
    y = da.from_array(np.zeros(100), 50)
    ffd.train(MODEL, OPTIMIZER, PARAMS, x, y, epochs=1, batch_size=50, validation=(x, y), engine="numpy")
    assert "run_spec" not in caplog.text  # two recipes for one key can deadlock the scheduler


@pytest.mark.parametrize("plan", [{}, {"batch_size": 50, "buffer_rows": 200, "persist": True}])
def test_a_worker_killed_in_mid_run_changes_nothing(client, plan):
    def run(victim):
        def rate(step):
            if victim and step == (14 if plan else 2):
                os.kill(victim, signal.SIGKILL)
            return 0.02

        return ffd.train(MODEL, ff.adam(rate), PARAMS, *data(), epochs=5, **plan)

    before = worker_ids(client)
    np.testing.assert_equal(leaves(run(min(before))), leaves(run(None)))
    assert min(before) not in worker_ids(client)


def test_a_worker_that_dies_inside_a_task_changes_nothing(client, tmp_path):
    def value(z):
        with open(tmp_path / "calls", "a") as calls:
            calls.write(".")
        if (tmp_path / "calls").stat().st_size > 10:
            try:
                (tmp_path / "died").touch(exist_ok=False)
                os._exit(1)
            except FileExistsError:
                pass
        return np.tanh(z)

    model = ff.mlp((4, 6, 1), ff.Activation(value, lambda z: 1 - np.tanh(z) ** 2))
    before = worker_ids(client)
    broken, whole = (ffd.train(model, OPTIMIZER, PARAMS, *data(), epochs=4) for _ in range(2))
    np.testing.assert_equal(leaves(broken), leaves(whole))
    assert worker_ids(client) != before


def test_sweep_on_the_clusters_executor(client):
    x = np.random.default_rng(0).normal(size=(30, 4))

    def fit(rate):
        return ff.train(MODEL, ff.adam(rate), PARAMS, x, x[:, 0], epochs=3, engine="numpy")

    rates = [0.1, 0.01, -1, 0.1]
    first, second, failed, third = ff.sweep(fit, rates, client.get_executor(), on_error="return")
    np.testing.assert_equal([*map(leaves, (first, second, third))], [leaves(fit(rate)) for rate in (0.1, 0.01, 0.1)])
    assert isinstance(failed, ValueError) and not first.params[0][0].flags.writeable
    assert len(set(ff.sweep(lambda _: os.urandom(8), [0, 0, 0], client.get_executor()))) == 3
    with pytest.raises(TypeError, match=r"client.get_executor\(\)"):
        ff.sweep(fit, rates, client)


def test_a_fit_that_kills_its_worker_fails_alone(client):
    worker_ids(client)

    def fit(n):
        time.sleep(0.1)
        return os._exit(1) if n == 1 else n

    results = ff.sweep(fit, range(6), client.get_executor(), on_error="return")
    assert isinstance(results.pop(1), distributed.KilledWorker) and results == [0, 2, 3, 4, 5]

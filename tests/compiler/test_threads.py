"""Threads change the speed and nothing else."""

import multiprocessing
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import fnn_functional as ff
from fnn_functional.compiler.team import run_together
from fnn_functional.core import threads
from tests.compiler.rigs import rigged

MODEL = ff.mlp((20, 48, 24, 3), "tanh", loss="ce", dropout=0.1)


def trained(seed=0):
    """The bytes of the parameters and the costs after a short run."""
    rng = np.random.default_rng(seed)
    x, y = rng.normal(size=(5000, 20)), rng.integers(3, size=5000)
    params = ff.init(MODEL, dtype="float32")
    run = ff.train(MODEL, ff.adam(0.01), params, x, y, epochs=2, batch_size=3001, engine="compiled")
    return [leaf.tobytes() for leaf in ff.tree_leaves((run.params, run.history["cost"]))]


def test_the_bits_do_not_depend_on_the_number_of_threads():
    expected = trained()
    for count in (1, 2, 3, 5):
        with rigged(threads=count) as teams:
            assert trained() == expected
        assert max(teams, default=1) == count


def test_several_threads_can_call_one_function():
    function, together = ff.jit(lambda a: (a @ a.T).sum(axis=0)), threading.Barrier(4)

    def right_every_time(number):
        together.wait()
        arrays = [np.full((40 + turn % 2, 30), float(number + turn)) for turn in range(100)]
        return all(np.array_equal(function(a), (a @ a.T).sum(axis=0)) for a in arrays)

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(right_every_time, range(4)))


def test_several_threads_can_train_at_once():
    expected = list(map(trained, range(3)))
    with rigged(threads=2), ThreadPoolExecutor(3) as pool:
        assert list(pool.map(trained, range(3))) == expected


def test_a_failed_check_stops_the_whole_team():
    def step(w, count):
        ff.require(count < 3, KeyError("three"))
        return np.tanh(w @ w)

    with rigged() as teams, pytest.raises(KeyError, match="three"):
        ff.fold(ff.jit(step), np.eye(200), range(10**9))
    assert max(teams) > 1


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")  # other tests may have left threads
def test_a_forked_child_trains_and_compiles():
    def child():
        assert trained() == expected and ff.jit(lambda a: np.cbrt(a[::3]).max())(np.full(7, 8.0)) == pytest.approx(2)

    with rigged(threads=2):
        expected = trained()
        process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
        process.start()
        process.join(60)
    process.kill()
    assert process.exitcode == 0


@pytest.fixture
def eight_cores(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)), raising=False)
    monkeypatch.setattr(threads, "_quota", lambda _: None)
    for variable in ("FNN_NUM_THREADS", "OMP_NUM_THREADS"):
        monkeypatch.delenv(variable, raising=False)


@pytest.mark.parametrize(
    "ours, openmp, expected",
    [("", "", 8), ("3", "", 3), ("12", "", 12), ("3", "1", 3), ("", "2", 2), ("", "4,2", 4), ("", "64", 8)]
    + [("", nonsense, 8) for nonsense in ("0", "-1", "many")],
)
def test_the_environment_sets_the_limit(ours, openmp, expected, eight_cores, monkeypatch):
    monkeypatch.setenv("FNN_NUM_THREADS", ours)
    monkeypatch.setenv("OMP_NUM_THREADS", openmp)
    with threads.one_thread():
        assert threads.thread_limit() == 1
    assert threads.thread_limit() == expected


@pytest.mark.parametrize("text", ["0", "-1", "2.5", "all"])
def test_a_bad_setting_is_named(text, monkeypatch):
    monkeypatch.setenv("FNN_NUM_THREADS", text)
    with pytest.raises(ValueError, match="FNN_NUM_THREADS: expected a whole number"):
        trained()


@pytest.mark.parametrize("quota, expected", [(None, 8), (3, 3), (100, 8)])
def test_the_limit_is_the_lesser_of_affinity_and_quota(quota, expected, eight_cores, monkeypatch):
    monkeypatch.setattr(threads, "_quota", lambda _: quota)
    assert threads.thread_limit() == expected


@pytest.mark.parametrize(
    "files, expected",
    [
        ({}, None),
        ({"cpu.max": "max 100000\n"}, None),
        ({"cpu.max": "250000 100000\n"}, 2),
        ({"cpu.max": "50000 100000\n"}, 1),
        ({"cpu/cpu.cfs_quota_us": "400000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 4),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, None),
        ({"cpu/cpu.cfs_quota_us": "400000\n"}, None),
        ({"cpu.max": ""}, None),
    ],
)
def test_a_containers_quota_is_read(files, expected, tmp_path):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert threads._quota(tmp_path) == expected


@pytest.mark.parametrize(("failing", "watch"), [(0, False), (1, False), (0, True)])
def test_an_error_in_any_thread_stops_the_others_and_is_raised(failing, watch):
    aborted = threading.Event()

    def work(thread):
        if thread == failing:
            raise MemoryError
        return aborted.wait(10)

    with pytest.raises(MemoryError):
        run_together(work, 3, aborted.set, watch)
    assert aborted.is_set()


FORK_DURING_IMPORT = """
import os, signal, sys, threading, time
import fnn_functional as ff

parent, started = os.getpid(), threading.Event()

def dawdle(event, details):
    if event == "import" and details[0] == sys.argv[1] and os.getpid() == parent:
        started.set()
        time.sleep(0.1)

def use():
    model = ff.mlp((1, 1))
    ff.jit(abs)(1.0), ff.fold(ff.jit(lambda a, b: a + b), 0, range(2))
    ff.train(model, ff.sgd(0.1), ff.init(model), [[1]], [1], epochs=1)

sys.addaudithook(dawdle)
threading.Thread(target=use).start()
assert started.wait(30)
if not os.fork():
    signal.alarm(30)
    use()
    os._exit(0)
assert os.wait()[1] == 0
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize("module", ["compiler.graph", "compiler.native", "compiler.loop", "loops.epoch"])
def test_a_child_forked_during_another_threads_first_call_can_compile(module):
    subprocess.run([sys.executable, "-c", FORK_DURING_IMPORT, f"fnn_functional.{module}"], check=True)

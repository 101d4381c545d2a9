import importlib
import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
import warnings
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import fnn_functional as ff
from fnn_functional.core.threads import thread_limit
from fnn_functional.loops.pool import workers

posix = pytest.mark.skipif(os.name != "posix", reason="sends POSIX signals")


@pytest.fixture(autouse=True)
def same_environment(monkeypatch):
    """Workers are kept only while the environment stays the same, and pytest writes each test's name into it."""
    real = workers._origin
    monkeypatch.setattr(workers, "_origin", lambda variables: real({**variables, "PYTEST_CURRENT_TEST": ""}))
    monkeypatch.setenv("FNN_NUM_THREADS", "2")


@pytest.fixture(scope="module", params=["default", "threads", "processes"])
def executor(request):
    if request.param == "default":
        yield None
    else:
        with ThreadPoolExecutor(2) if request.param == "threads" else process_pool(1) as pool:
            yield pool


def process_pool(count):
    return ProcessPoolExecutor(count, multiprocessing.get_context("spawn"))


def start_script(folder, text):
    (folder / "script.py").write_text(text)
    environment = {**os.environ, "PYTHONPATH": str(Path(ff.__file__).parents[1])}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    command = [sys.executable, "-W", "error", "script.py"]
    return subprocess.Popen(command, cwd=folder, env=environment, start_new_session=True, **pipes)


def is_running(pid):
    psutil = pytest.importorskip("psutil")
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def eventually(condition):
    for _ in range(1200):
        if condition():
            return True
        time.sleep(0.05)
    return False


def test_runs_equal_a_plain_loop_and_stay_read_only(executor):
    x = np.random.default_rng(0).normal(size=(32, 3))
    model, optimizer = ff.mlp((3, 4, 1), "tanh"), ff.adam(0.01)

    def fit(seed):
        return ff.train(model, optimizer, ff.init(model, seed), x, x[:, 0], epochs=3, batch_size=8, seed=seed)

    for run, expected in zip(ff.sweep(fit, range(3), executor), map(fit, range(3)), strict=True):
        np.testing.assert_equal((run.state, run.history), (expected.state, expected.history))
        assert run.engine == expected.engine
        assert not any(leaf.flags.writeable for leaf in ff.tree_leaves((run.params, dict(run.history))))


def test_results_keep_their_order_and_their_kind(executor):
    class Score:
        def __init__(self, value):
            self.value = value

    def fit(delay):
        time.sleep(delay)
        return Score(delay), np.zeros(2), lambda: delay

    results = ff.sweep(fit, iter([0.2, 0.0, 0.01]), executor)
    assert [(score.value, function()) for score, _, function in results] == [(0.2, 0.2), (0, 0), (0.01, 0.01)]
    assert all(type(score) is Score and array.flags.writeable for score, array, _ in results)
    assert ff.sweep(fit, [], executor) == []


def test_a_failed_fit_keeps_the_other_results(executor):
    with pytest.raises(ff.SweepError, match=r"2 of 4 fits failed. The first is configs\[1\] = 0, with Zero") as caught:
        ff.sweep(lambda n: sys.exit(3) if n is None else 1 / n, [1, 0, 4, None], executor)
    error = caught.value
    assert error.results[::2] == [1, 0.25]
    assert {place: type(cause) for place, cause in error.errors.items()} == {1: ZeroDivisionError, 3: SystemExit}
    assert error.__cause__ is error.errors[1] is error.results[1]
    assert pickle.loads(pickle.dumps(error)).results[2] == 0.25


def test_an_exception_that_is_returned_is_no_failure(executor):
    assert ff.sweep(ValueError, ["fine"], executor)[0].args == ("fine",)


def test_fits_do_not_each_take_every_core(executor):
    assert ff.sweep(lambda _: thread_limit(), range(2), executor) == [1, 1]
    assert thread_limit() == 2


def test_a_diverged_fit_comes_back_with_its_run_and_traceback():
    model = ff.mlp((1, 1))

    def fit(rate):
        return ff.train(model, ff.sgd(rate), ff.init(model), [[1], [2]], [1, 3], epochs=99, engine="numpy")

    good, bad = ff.sweep(fit, [0.01, 1e6], on_error="return")
    assert good.epochs == 99
    assert isinstance(bad, ff.DivergedError) and 0 < bad.run.epochs < 99
    assert "in fit" in bad.__notes__[-1]


def test_global_random_state_is_not_shared_between_fits():
    def fit(seed):
        np.random.seed(seed)  # noqa: NPY002
        time.sleep(0.02)
        return np.random.random()  # noqa: NPY002

    assert ff.sweep(fit, range(6)) == [np.random.RandomState(seed).random() for seed in range(6)]


def test_fits_run_at_the_same_time_with_one_blas_thread_each(tmp_path):
    def fit(name):
        (tmp_path / name).touch()
        for _ in range(1200):
            if len(list(tmp_path.iterdir())) == 2:
                return os.environ["OPENBLAS_NUM_THREADS"]
            time.sleep(0.05)

    assert ff.sweep(fit, ["a", "b"]) == ["1", "1"]


def test_what_cannot_be_pickled():
    class Awkward(Exception):
        def __init__(self, first, second):
            super().__init__(f"{first} and {second}")

    def fit(case):
        if case == "error":
            raise Awkward(1, 2)
        return threading.Lock() if case == "result" else case

    error, result, fine = ff.sweep(fit, ["error", "result", "fine"], on_error="return")
    assert "Awkward: 1 and 2" in str(error) and "the result: cannot be sent" in str(result) and fine == "fine"
    lock = threading.Lock()
    with pytest.raises(TypeError, match="fit: cannot be sent.*ThreadPoolExecutor"):
        ff.sweep(lambda _: lock, [1])
    with pytest.raises(TypeError, match=r"configs\[1\]: cannot be sent"):
        ff.sweep(str, [1, lock])
    with ThreadPoolExecutor(1) as threads:
        assert ff.sweep(lambda _: lock, [1], threads) == [lock]


def test_prints_and_warnings_reach_the_caller(capsys):
    def fit(n):
        print("fit", n, "é")
        print("no newline", end="", file=sys.stderr)
        os.write(1, b"from C\n")
        if n:
            warnings.warn("look out", RuntimeWarning, stacklevel=1)
        return sys.stdin.read()

    with pytest.warns(RuntimeWarning, match="look out"):
        assert ff.sweep(fit, range(2)) == ["", ""]
    out, err = capsys.readouterr()
    assert sorted(out.splitlines()) == ["fit 0 é", "fit 1 é"] and err == "no newline" * 2
    assert [type(result) for result in ff.sweep(fit, range(2), on_error="return")] == [str, RuntimeWarning]


def test_progress_bar(capsys):
    ff.sweep(lambda n: 1 / n, range(3), progress=True, on_error="return")
    shown = capsys.readouterr().err
    assert "3/3" in shown and "failed=1" in shown
    ff.sweep(abs, range(3))
    assert capsys.readouterr() == ("", "")


@posix
def test_a_dead_worker_fails_only_its_own_fit():
    def fit(n):
        if n == 1:
            os._exit(7)
        return os.kill(os.getpid(), signal.SIGKILL) if n == 3 else n

    results = ff.sweep(fit, range(5), on_error="return")
    assert results[::2] == [0, 2, 4]
    assert isinstance(results[1], ChildProcessError) and "exit code 7" in str(results[1])
    assert "signal 9" in str(results[3])


def test_a_broken_pool_keeps_the_finished_results():
    with process_pool(1) as pool, pytest.raises(ff.SweepError) as caught:
        ff.sweep(lambda n: os._exit(1) if n == 2 else n, range(4), pool)
    assert caught.value.results[:2] == [0, 1]
    assert [isinstance(error, BrokenExecutor) for error in caught.value.errors.values()] == [True, True]


@posix
def test_workers_are_kept_until_they_could_differ_from_new_ones(tmp_path, monkeypatch):
    def in_worker(function):
        return ff.sweep(lambda _: function(), [0], workers=1)[0]

    workers._resting.clear()
    first = in_worker(os.getpid)
    assert in_worker(os.getpid) == first != os.getpid()
    os.kill(first, signal.SIGKILL)
    assert eventually(lambda: workers._resting[0].process.poll() is not None)
    assert in_worker(os.getpid) != first

    monkeypatch.setenv("SWEEP_SETTING", "new")
    assert in_worker(lambda: os.environ["SWEEP_SETTING"]) == "new"
    monkeypatch.chdir(tmp_path)
    assert in_worker(Path.cwd) == tmp_path

    (tmp_path / "edited.py").write_text("def answer(): return 1")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, "edited", module := importlib.import_module("edited"))
    assert in_worker(module.answer) == 1
    (tmp_path / "edited.py").write_text("def answer(): return 222")
    assert in_worker(importlib.reload(module).answer) == 222


def test_an_idle_worker_leaves(monkeypatch):
    monkeypatch.setattr(workers, "IDLE_SECONDS", -4.9)
    (pid,) = ff.sweep(lambda _: os.getpid(), [0])
    assert eventually(lambda: not is_running(pid))


def test_a_script_needs_no_main_guard_and_sweeps_nest(tmp_path):
    script = start_script(
        tmp_path,
        "import fnn_functional as ff\nprint('once')\nscale = 3\n"
        "def fit(n): return sum(ff.sweep(lambda m: scale * m, range(n)))\n"
        "print(ff.sweep(fit, [0, 4]))",
    )
    assert script.communicate(timeout=120) == ("once\n[0, 18]\n", "")


WAITING_SCRIPT = """
import os, time, fnn_functional as ff
def fit(n):
    if n:
        time.sleep(0.3)
        print(os.getpid())
        time.sleep(600)
    return "finished"
try:
    ff.sweep(fit, range(5), workers=2)
except KeyboardInterrupt as interrupt:
    print(interrupt.results)
"""


@posix
@pytest.mark.parametrize("how", ["ctrl-c", "kill"])
def test_stopping_the_caller_stops_the_workers(tmp_path, how):
    with start_script(tmp_path, WAITING_SCRIPT) as script:
        pids = [int(script.stdout.readline()) for _ in range(2)]
        if how == "ctrl-c":
            os.killpg(script.pid, signal.SIGINT)  # as a terminal does
            assert script.communicate(timeout=60) == ("['finished', None, None, None, None]\n", "")
        else:
            script.kill()
        assert eventually(lambda: not any(map(is_running, pids)))


@posix
def test_ctrl_c_cancels_what_an_executor_has_not_begun():
    begun, release = [], threading.Event()

    def fit(n):
        begun.append(n)
        if n == 1:
            time.sleep(0.3)
            os.kill(os.getpid(), signal.SIGINT)
            release.wait(60)
        return n

    with ThreadPoolExecutor(1) as threads:
        with pytest.raises(KeyboardInterrupt) as caught:
            ff.sweep(fit, range(4), threads)
        release.set()
        assert threads.submit(abs, -1).result() == 1
    assert begun == [0, 1] and caught.value.results == [0, None, None, None]


@pytest.mark.parametrize(
    ("arguments", "kind", "message"),
    [
        ({"fit": 3}, TypeError, "fit: expected a function"),
        ({"configs": 3}, TypeError, "configs: expected a list"),
        ({"configs": {"rate": [1, 2]}}, TypeError, "configs: expected a list"),
        ({"executor": 4}, TypeError, "executor: expected"),
        ({"executor": ThreadPoolExecutor}, TypeError, "executor: expected"),
        ({"executor": ThreadPoolExecutor(1), "workers": 2}, ValueError, "workers: an executor has its own"),
        ({"workers": 0}, ValueError, "workers: must be at least 1"),
        ({"on_error": "ignore"}, ValueError, "raise, return"),
        ({"progress": "yes"}, TypeError, "progress: expected"),
    ],
)
def test_bad_arguments(arguments, kind, message):
    with pytest.raises(kind, match=message):
        ff.sweep(**{"fit": abs, "configs": [1], **arguments})

import os
import signal
import subprocess
import time
from argparse import Namespace
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial
from types import ModuleType

import numpy as np
import pytest

import fnn_functional as ff
from fnn_functional.loops import checkpoint, stretches
from fnn_functional.loops.runners import NumPyRunner
from tests.loops.jobs import MODEL, PARAMS, VALIDATION, WEIGHTS, X, Y, bits, fit, python

posix = pytest.mark.skipif(os.name != "posix", reason="sends signals")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.ckpt"


@pytest.fixture
def steps(monkeypatch):
    """The steps that the NumPy engine takes."""
    taken, advance = [], NumPyRunner.advance

    def counted(runner, carry, start, stop):
        taken.extend(range(start, stop))
        return advance(runner, carry, start, stop)

    monkeypatch.setattr(NumPyRunner, "advance", counted)
    return taken


def test_a_checkpoint_is_saved_at_the_end_and_resumes_with_the_same_bits(path, engine):
    run = fit(checkpoint=path, engine=engine)
    assert bits(ff.load(path)) == bits((MODEL, run)) == bits((MODEL, fit(engine=engine)))
    assert bits(fit(checkpoint=str(path), epochs=11, engine=engine)) == bits(fit(epochs=11, engine=engine))
    assert (ff.load(path)[1].epochs, list(path.parent.iterdir())) == (11, [path])


def test_finished_epochs_are_not_trained_again(path, steps):
    first, again, _ = fit(checkpoint=path), fit(checkpoint=path), fit(checkpoint=path, epochs=8)
    assert (bits(again), steps) == (bits(first), list(range(24)))
    with pytest.raises(ValueError, match="epochs: .* checkpoint already has 8; got 6"):
        fit(checkpoint=path)


def test_a_run_that_stopped_early_stays_stopped_until_given_more_patience(path, engine):
    go = partial(fit, epochs=100, engine=engine)
    first = go(patience=2, checkpoint=path)
    assert (first.stopped, bits(go(patience=2, checkpoint=path))) == ("patience", bits(first))
    assert bits(go(patience=9, checkpoint=path)) == bits(go(patience=9))


def test_the_files_own_run_may_be_handed_back(path):
    fit(fit(checkpoint=path), checkpoint=path, epochs=8)
    assert bits(fit(fit(), checkpoint=path, epochs=9)) == bits(fit(epochs=9))
    assert bits(fit(checkpoint=path, epochs=10)) == bits(fit(epochs=10))


def test_a_loaded_run_goes_on_with_a_new_optimizer_and_path(path, tmp_path):
    fit(checkpoint=path)
    go = partial(fit, ff.load(path)[1], optimizer=ff.sgd(0.1))
    go(epochs=8, checkpoint=tmp_path / "next")
    assert bits(go(epochs=10, checkpoint=tmp_path / "next")) == bits(go(epochs=10))


def test_the_same_numbers_in_another_form_are_the_same_job(path):
    fit(checkpoint=path)
    forms = {"x": np.asfortranarray(X), "y": Y.astype("uint8")[:, None], "weights": (4 * WEIGHTS).tolist()}
    assert bits(fit(ff.tree_map(np.array, PARAMS), **forms, seed=0, checkpoint=path, epochs=7)) == bits(fit(epochs=7))


def test_a_state_that_grows_is_resumed(path):
    def update(grads, past, params):
        return ff.tree_map(lambda *all_: -0.1 * np.mean(all_, axis=0), grads, *past), (*past, grads)

    go = partial(fit, optimizer=ff.Optimizer(lambda params: (), update))
    go(epochs=2, checkpoint=path)
    assert bits(go(checkpoint=path)) == bits(go())


# Refusals


def assert_refused(path, message, **changes):
    before = path.read_bytes()
    with pytest.raises(ValueError, match=f"checkpoint: .*{message}"):
        fit(checkpoint=path, **changes)
    assert (path.read_bytes(), list(path.parent.iterdir())) == (before, [path])


def nudged(array):
    array = np.array(array)
    array.flat[-1] = np.nextafter(array.flat[-1], 9)
    return array


@pytest.mark.parametrize(
    ("what", "changes"),
    [
        ("model", {"model": replace(MODEL, dropout=0.21)}),
        ("model", {"model": replace(MODEL, loss=ff.ce(0.1))}),
        ("model", {"model": replace(MODEL, hidden=(ff.Activation(np.sin, np.cos, name="tanh"),))}),
        ("starting point", {"start": (PARAMS[0], (nudged(PARAMS[1][0]), PARAMS[1][1]))}),
        ("starting point", {"start": ff.init(MODEL, 1, "float32")}),
        ("starting point", {"start": fit(epochs=2)}),
        ("optimizer", {"optimizer": ff.adam(0.05)}),
        ("data", {"x": nudged(X)}),
        ("data", {"y": Y[::-1]}),
        ("weights", {"weights": WEIGHTS[::-1]}),
        ("weights", {"weights": None}),
        ("validation", {"validation": (nudged(VALIDATION[0]), VALIDATION[1])}),
        ("validation", {"validation": None, "patience": None}),
        ("seed", {"seed": 1}),
        ("batch plan", {"batch_size": 9}),
        ("batch plan", {"shuffle": False}),
    ],
)
def test_another_job_is_refused_and_the_file_left_alone(what, changes, path):
    fit(checkpoint=path)
    assert_refused(path, f"differs in its .*{what}", **changes)


def written(source, **names):
    """A schedule as a user's script would define it."""
    exec(source, namespace := {"np": np, "cache": cache, **names})
    return ff.sgd(namespace["rate"])


def settings_module(late):
    module = ModuleType("settings")
    module.LATE, module.settings = late, module
    return module


OPTIMIZERS = {
    "rate": lambda n: ff.sgd(0.1 + n * 2.0**-55),
    "kind of schedule": lambda n: ff.sgd((ff.step_decay, ff.exponential_decay)[n](0.1, 10**12)),
    "late decay": lambda n: ff.sgd(ff.warmup(ff.step_decay(0.1, 10**9 + n), 3)),
    "clipping": lambda n: ff.chain(ff.clip_by_global_norm(1e20 * (n + 1)), ff.sgd(0.1)),
    "kind of clipping": lambda n: ff.chain((ff.clip_by_value, ff.clip_by_global_norm)[n](1e20), ff.sgd(0.1)),
    "eps": lambda n: ff.adam(0.1, eps=1e-30 * n),
    "nesterov": lambda n: ff.sgd(0.1, 0.9, bool(n)),
    "mask": lambda n: ff.masked(ff.sgd(0.1), (True, (True, bool(n)))),
    "accumulation": lambda n: ff.accumulate(ff.sgd(0.1), 1000 + n),
    "closure": lambda n: ff.sgd(lambda step: 0.1 if step < 777 + n else 0.01),
    "default": lambda n: ff.sgd(lambda step, late=777 + n: 0.1 * (step < late)),
    "partial": lambda n: ff.sgd(partial(lambda late, step: 0.1 * (step < late), 777 + n)),
    "constant": lambda n: written(f"rate = lambda step: 0.1 * (step < {777 + n})"),
    "operator": lambda n: written(f"rate = lambda step: 0.1 * (step {('<', '<=')[n]} 777)"),
    "global": lambda n: written("late = cache(lambda: LATE)\nrate = lambda step: 0.1 * (step < late())", LATE=777 + n),
    "table": lambda n: written("rate = lambda step: T[step]", T=np.where(np.arange(9999) == 5000 + n, 0, 0.1)),
    "dict": lambda n: written("rate = lambda step: 0.1 * (step < C['late'])", C={"late": 777 + n}),
    "arguments": lambda n: written("rate = lambda step: 0.1 * (step < args.late)", args=Namespace(late=777 + n)),
    "module": lambda n: written("rate = lambda step: 0.1 * (step < m.settings.LATE)", m=settings_module(777 + n)),
    "installed": lambda n: written("rate = lambda step: 0.1 * (step < LATE)", LATE=777 + n, __name__="toolz"),
    "list method": lambda n: ff.sgd(([0.1] * (777 + n) + [0.01]).__getitem__),
    "tuple with code": lambda n: written(
        f"class S(tuple):\n def __call__(self, step): return self[0] * (step < {777 + n})\nrate = S([0.1])"
    ),
    "recursion": lambda n: written(f"rate = lambda step: 0.1 if step < 777 else {n} * rate(step - 777)"),
    "method": lambda n: written(
        f"class S:\n def at(self, step): return 0.1 * (step < self.late)\ns = S()\ns.late = {777 + n}\nrate = s.at"
    ),
    "class": lambda n: written(
        f"class S:\n late = {777 + n}\n def __call__(self, step): return 0.1 * (step < self.late)\nrate = S()"
    ),
}


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_an_optimizer_is_recognised_when_built_again_and_any_change_is_refused(name, path, steps):
    fit(optimizer=OPTIMIZERS[name](0), checkpoint=path, epochs=1)
    fit(optimizer=OPTIMIZERS[name](0), checkpoint=path, epochs=2)
    assert steps == list(range(6))
    assert_refused(path, "differs in its optimizer,", optimizer=OPTIMIZERS[name](1))


def test_a_users_activation_is_recognised(path):
    def capped(cap):
        return replace(MODEL, hidden=(ff.Activation(lambda z: np.minimum(z, cap)),))

    fit(model=capped(600), checkpoint=path, epochs=2)
    assert bits(fit(model=capped(600), checkpoint=path)) == bits(fit(model=capped(600)))
    assert_refused(path, "differs in its model,", model=capped(601))


def test_pieces_that_read_the_environment_are_caught_by_the_probe(path, monkeypatch):
    pieces = {
        "optimizer": ff.sgd(lambda step: float(os.environ["TEST_RATE"])),
        "model": replace(MODEL, hidden=(ff.Activation(lambda z: z * float(os.environ["TEST_RATE"])),)),
    }
    monkeypatch.setenv("TEST_RATE", "0.1")
    fit(checkpoint=path, **pieces)
    monkeypatch.setenv("TEST_RATE", "0.2")
    assert_refused(path, "differs in its model and optimizer,", **pieces)


def test_a_users_pieces_are_recognised_by_another_process(path):
    code = """
import logging
log, skipped = logging.getLogger("job"), {"a", "b", "c"}
def rate(step):
    log.debug("at %s", step)
    return 0.1 * (str(step) not in skipped) * (str(step) not in {"x", "y", "z"})
model = ff.mlp((3, 6, 3), ff.Activation(lambda z: np.tanh(z)), loss="ce")
fit(model=model, optimizer=ff.sgd(rate), checkpoint=sys.argv[1], epochs=int(sys.argv[2]))
"""
    assert [python("\n" * epochs + code, path, epochs).wait() for epochs in (1, 2)] == [0, 0]


def test_files_that_are_not_checkpoints_are_left_alone(path):
    ff.save(path, MODEL, fit())
    assert_refused(path, "not a checkpoint")
    path.write_bytes(path.read_bytes()[:-30])
    assert_refused(path, "cut off")
    path.write_text("my notes")
    assert_refused(path, "not a file from ff.save")


@pytest.mark.parametrize(
    ("name", "error"),
    [("absent/run", FileNotFoundError), (".", IsADirectoryError), ("n" * 300, OSError), (7, TypeError)],
)
def test_a_bad_path_fails_before_training(name, error, tmp_path, steps):
    with pytest.raises(error):
        fit(checkpoint=tmp_path / name if isinstance(name, str) else name)
    assert steps == []


def test_a_folder_that_cannot_be_written_fails_before_training(path, steps, monkeypatch):
    def refuse(*arguments, **options):  # modes do not hold back root
        raise PermissionError(13, "Permission denied")

    with monkeypatch.context() as patch, pytest.raises(PermissionError, match="run.ckpt'"):
        patch.setattr(type(path), "touch", refuse)
        fit(checkpoint=path)
    assert steps == []


def test_a_state_that_cannot_be_saved_fails_before_training(path, steps):
    with pytest.raises(TypeError, match="opt_state"):
        fit(
            optimizer=ff.Optimizer(lambda params: object(), lambda grads, state, params: (grads, state)),
            checkpoint=path,
        )
    assert steps == []


# Interruptions


@pytest.mark.parametrize(("error", "wait"), [(KeyboardInterrupt, 1e9), (RuntimeError, 0)])
def test_whole_epochs_are_saved_at_intervals_and_on_ctrl_c(error, wait, path, monkeypatch):
    advance = NumPyRunner.advance

    def interrupted(runner, carry, start, stop):
        if start == 10:
            raise error
        return advance(runner, carry, start, stop)

    with monkeypatch.context() as patch, pytest.raises(error):
        patch.setattr(NumPyRunner, "advance", interrupted)
        patch.setattr(stretches, "_STRETCH_SECONDS", 0)
        patch.setattr(checkpoint, "_LEAST_SECONDS", wait)
        patch.setattr(checkpoint, "_TRAINING_PER_SAVING", 0)
        fit(checkpoint=path)
    assert bits(ff.load(path)[1]) == bits(fit(epochs=3))
    assert bits(fit(checkpoint=path)) == bits(fit())


@contextmanager
def endless_training(path, engine, setup=""):
    """A process that has saved at least once."""

    def stamp():
        return path.exists() and path.stat().st_mtime_ns

    code = f"""
import signal
from fnn_functional.loops import checkpoint, stretches
signal.signal(signal.SIGINT, signal.default_int_handler)
{setup}
fit(epochs=10**12, checkpoint=sys.argv[1], engine=sys.argv[2])
"""
    before = stamp()
    with python(code, path, engine, stderr=subprocess.PIPE) as process:
        try:
            while stamp() == before:
                assert process.poll() is None, process.stderr.read()
                time.sleep(0.002)
            yield process
        finally:
            process.kill()


@posix
def test_a_process_killed_at_random_moments_ends_with_the_same_bits(path, engine):
    always_saving = "checkpoint._LEAST_SECONDS = checkpoint._TRAINING_PER_SAVING = 0; stretches._STRETCH_SECONDS = 1e-3"
    reached = 0
    for delay in np.random.default_rng(0).uniform(0, 0.06, size=4):
        with endless_training(path, engine, always_saving):
            time.sleep(delay)
        before, reached = reached, ff.load(path)[1].epochs
        assert before < reached
    assert bits(fit(epochs=reached + 3, checkpoint=path, engine=engine)) == bits(fit(epochs=reached + 3, engine=engine))


@posix
def test_a_process_killed_halfway_through_a_save_leaves_the_earlier_file(path):
    fit(checkpoint=path)
    code = """
write = np.lib.format.write_array
np.lib.format.write_array = lambda file, array, **_: write(file, array) if array.ndim < 2 else os.kill(os.getpid(), 9)
fit(checkpoint=sys.argv[1], epochs=7)
"""
    assert python(code, path).wait() == -signal.SIGKILL
    assert bits(ff.load(path)[1]) == bits(fit())


@posix
def test_ctrl_c_ends_an_endless_run_and_leaves_the_file_whole(path, engine):
    with endless_training(path, engine, "checkpoint._LEAST_SECONDS = 0.1") as process:
        process.send_signal(signal.SIGINT)
        assert "KeyboardInterrupt" in process.communicate(timeout=60)[1]
    run = ff.load(path)[1]
    assert list(path.parent.iterdir()) == [path]
    assert bits(run) == bits(fit(epochs=run.epochs, engine=engine))

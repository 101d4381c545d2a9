import subprocess
from functools import partial

import numpy as np
import pytest

import fnn_functional as ff
from fnn_functional.loops.engine import is_built_in
from fnn_functional.nn.activations import ACTIVATIONS
from fnn_functional.nn.losses import LOSSES
from tests.loops.jobs import MODEL, assert_close, fit, python

OWN = {
    "activation": {"model": ff.mlp((3, 6, 3), ff.Activation(lambda z: np.tanh(z), name="tanh"), loss="ce")},
    "loss": {"model": ff.mlp((3, 6, 3), loss=ff.Loss(lambda p, y: ((p - y) ** 2).sum(axis=1)))},
    "schedule": {"optimizer": ff.sgd(ff.warmup(lambda step: 0.1 / (1 + step), 3))},
    "partial": {"optimizer": ff.sgd(partial(np.multiply, 0.001))},
    "part": {"optimizer": ff.chain(ff.stateless(lambda grads, params: grads), ff.sgd(0.1))},
}


def test_every_piece_that_ships_is_built_in():
    schedules = [ff.warmup(make(0.1, 5), 3) for make in (ff.step_decay, ff.exponential_decay, ff.cosine_decay)]
    optimizers = [
        make(rate) for make in (ff.sgd, ff.adam, ff.adamw, ff.rmsprop, ff.adagrad, ff.lion) for rate in schedules
    ]
    clipped = ff.chain(ff.clip_by_value(1), ff.clip_by_global_norm(1), ff.sgd(0.1, 0.9, True))
    pieces = [*ACTIVATIONS.values(), *LOSSES.values(), *optimizers, ff.masked(ff.accumulate(clipped, 2), (True, False))]
    assert [piece for piece in [*pieces, MODEL, ff.accuracy, ff.label_accuracy] if not is_built_in(piece)] == []


@pytest.mark.parametrize("epochs", [0, 1, 50])
def test_auto_compiles_built_in_pieces_however_short_the_run(epochs):
    pytest.importorskip("llvmlite")
    model = ff.mlp((3, 6, 3), "tanh", loss="ce", dropout=0.2, init=lambda key, shape: np.ones(shape))
    assert fit(model=model, epochs=epochs, engine="auto").engine == "compiled"


@pytest.mark.parametrize("piece", OWN)
def test_a_users_piece_is_compiled_only_when_they_ask(piece, engine):
    auto, asked = fit(**OWN[piece], engine="auto"), fit(**OWN[piece], engine=engine)
    assert (auto.engine, asked.engine) == ("numpy", engine)
    assert_close(asked.state, auto.state)


def test_a_piece_that_cannot_compile_says_what_to_write():
    pytest.importorskip("llvmlite")
    optimizer = ff.sgd(lambda step: 0.1 if step < 5 else 0.01)
    assert fit(optimizer=optimizer, engine="auto").epochs == 6
    with pytest.raises(ff.TraceError, match="np.where"):
        fit(optimizer=optimizer, engine="compiled")


def test_without_llvmlite_auto_is_numpy_and_compiled_names_the_extra():
    code = "sys.modules['llvmlite'] = None\nprint(fit(engine='auto').engine)\nfit(engine='compiled')"
    out, err = python(code, stdout=subprocess.PIPE, stderr=subprocess.PIPE).communicate()
    assert out == "numpy\n"
    assert 'pip install ".[fast]"' in err


def test_auto_runs_a_network_that_is_too_long_to_compile_on_numpy(monkeypatch):
    pytest.importorskip("llvmlite")
    monkeypatch.setattr("fnn_functional.compiler.graph.MAX_NODES", 10)
    model = ff.mlp((1, 1))
    job = model, ff.sgd(0.1), ff.init(model), [[0], [1], [2]], [1, 3, 5]
    run = ff.train(*job, epochs=3)
    assert run.engine == "numpy"
    assert run.history["cost"].tolist() == ff.train(*job, epochs=3, engine="numpy").history["cost"].tolist()
    with pytest.raises(ff.TraceError, match="array operations"):
        ff.train(*job, epochs=3, engine="compiled")

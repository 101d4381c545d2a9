"""Small jobs that these tests share, so that few programs are compiled."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np

import fnn_functional as ff

ROOT = Path(__file__).parents[2]
_rng = np.random.default_rng(0)
X, Y = _rng.normal(size=(22, 3)), _rng.integers(3, size=22)
VALIDATION = _rng.normal(size=(9, 3)), _rng.integers(3, size=9)
WEIGHTS = _rng.uniform(0.5, 2, size=22)
MODEL = ff.mlp((3, 6, 3), "tanh", loss="ce", dropout=0.2)
OPTIMIZER = ff.adam(ff.cosine_decay(0.05, 200, final=0.01))
PARAMS = ff.init(MODEL, seed=1)
LINE = ff.mlp((1, 1))


def fit(start=PARAMS, *, model=MODEL, optimizer=OPTIMIZER, x=X, y=Y, engine="numpy", **options):
    """Train with everything that has a memory: moments, a schedule, shuffles, dropout and patience."""
    defaults = {"epochs": 6, "batch_size": 8, "weights": WEIGHTS, "validation": VALIDATION, "patience": 10**9}
    return ff.train(model, optimizer, start, x, y, engine=engine, **{**defaults, **options})


def line(weight, bias):
    return ((np.array([[float(weight)]]), np.array([float(bias)])),)


def bits(tree):
    """A value that is equal only for the same types, structure and bits."""
    if isinstance(tree, ff.Run):
        return bits(vars(tree))
    if isinstance(tree, dict):
        return {key: bits(value) for key, value in tree.items()}
    if isinstance(tree, (tuple, list)):
        return type(tree), [bits(child) for child in tree]
    if isinstance(tree, (np.ndarray, np.generic)):
        return type(tree), tree.dtype, tree.shape, tree.tobytes()
    return type(tree), repr(tree)


def assert_close(tree, expected, tolerance=1e-10):
    np.testing.assert_allclose(ff.ravel(tree)[0], ff.ravel(expected)[0], rtol=tolerance, atol=tolerance)


def python(code, *arguments, **options):
    """Start a process that has this module's names."""
    command = [sys.executable, "-c", f"from tests.loops.jobs import *\n{code}", *map(str, arguments)]
    return subprocess.Popen(command, env={**os.environ, "PYTHONPATH": str(ROOT)}, text=True, **options)

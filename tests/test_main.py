"""`python -m fnn_functional`."""

import re
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest

import fnn_functional as ff
from fnn_functional import __main__ as examples

XOR = "predicts 0.00, 1.00, 1.00, 0.00"


def test_both_examples_run_on_the_compiled_engine():
    pytest.importorskip("sklearn")
    pytest.importorskip("llvmlite")
    command = [sys.executable, "-Werror", "-m", "fnn_functional"]
    result = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    xor, digits = result.stdout.split("Digits")
    assert XOR in xor
    assert float(re.search(r"accuracy ([\d.]+)% on 360 pictures, after 10,000 steps", digits)[1]) >= 93
    for part in (xor, digits):
        assert re.search(r"time: +[\d.]+ s.*\n +engine: +compiled\n +gradient check: passed", part)


def test_with_no_extras_it_runs_xor_on_numpy_and_names_the_extra():
    program = (
        "import runpy, sys; sys.modules.update(sklearn=None, llvmlite=None);"
        "runpy.run_module('fnn_functional', run_name='__main__')"
    )
    result = subprocess.run(
        [sys.executable, "-c", program], cwd=Path(__file__).parents[1], capture_output=True, text=True
    )
    assert (result.returncode, result.stderr) == (0, "")
    assert XOR in result.stdout and re.search(r"engine: +numpy", result.stdout)
    assert 'pip install ".[sklearn]"' in result.stdout


def test_the_engine_printed_for_xor_is_the_one_that_fnn_used(monkeypatch, capsys):
    runs = []

    def train(*arguments, **options):
        runs.append(ff.train(*arguments, **options))
        return runs[-1]

    monkeypatch.setattr(import_module("fnn_functional.loops.fnn"), "train", train)
    assert examples.xor()
    (run,) = runs
    assert re.search(r"engine: +(\w+)", capsys.readouterr().out)[1] == run.engine


def test_a_failed_gradient_check_is_shown_and_sets_the_exit_status(monkeypatch, capsys):
    wrong = ff.check_grad(lambda w: w * w, lambda w: 3 * w, 1.0)
    monkeypatch.setattr(ff, "check_model", lambda *arguments: wrong)
    monkeypatch.setitem(sys.modules, "sklearn.datasets", None)
    assert examples.main() == 1
    assert "gradient check: FAILED" in capsys.readouterr().out

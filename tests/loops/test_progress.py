import os
import sys

import pytest

from fnn_functional.loops import progress
from tests.loops.jobs import ROOT, fit


@pytest.fixture
def long_run(monkeypatch):
    monkeypatch.setattr(progress, "_QUIET_SECONDS", -1)


def on_a_terminal(monkeypatch, **options):
    pty, termios = pytest.importorskip("pty"), pytest.importorskip("termios")
    screen, line = pty.openpty()
    termios.tcsetwinsize(line, (24, 140))
    with open(line, "w") as terminal, monkeypatch.context() as patch:
        patch.setattr(sys, "stderr", terminal)
        run = fit(**options)
        print("end", file=terminal, flush=True)
        shown = b""
        while not shown.rstrip().endswith(b"end"):
            shown += os.read(screen, 4096)
    os.close(screen)
    return run, shown.decode().rstrip().removesuffix("end")


def test_a_terminal_shows_the_engine_the_count_and_the_costs(engine, long_run, monkeypatch):
    run, shown = on_a_terminal(monkeypatch, engine=engine)
    last = shown.rstrip().split("\r")[-1]
    assert last.startswith(f"{engine}: 100%")
    assert "6/6" in last
    assert all(f"{name}={figures[-1]:.3g}" in last for name, figures in run.history.items())


def test_a_short_run_is_silent(monkeypatch):
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 1e9)
    assert on_a_terminal(monkeypatch)[1] == ""


def test_false_is_silent(long_run, monkeypatch):
    assert on_a_terminal(monkeypatch, progress=False)[1] == ""


def test_a_pipe_is_silent_unless_asked(long_run, capfd):
    run = fit()
    assert capfd.readouterr() == ("", "")
    fit(run, epochs=9, progress=True)
    out, err = capfd.readouterr()
    assert (out, "6/9" in err, "9/9" in err, "0/9" in err) == ("", True, True, False)


def test_no_stderr_at_all(long_run, monkeypatch):
    monkeypatch.setattr(sys, "stderr", None)
    assert fit().epochs == 6


def test_a_notebook_shows_the_bar_on_stdout():
    nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")
    pytest.importorskip("ipykernel")
    setup = "from tests.loops.jobs import fit\nfrom fnn_functional.loops import progress\n"
    cells = [f"{setup}progress._QUIET_SECONDS = {seconds}\nrun = fit()" for seconds in (1e9, -1)]
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in cells])
    nbclient.NotebookClient(notebook, timeout=120, resources={"metadata": {"path": str(ROOT)}}).execute()
    short, long = (cell.outputs for cell in notebook.cells)
    assert short == []
    assert {output.name for output in long} == {"stdout"}
    assert "6/6" in "".join(output.text for output in long)

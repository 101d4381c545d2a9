"""Every notebook is stored with its outputs, and runs from top to bottom."""

import os
import re
from pathlib import Path

import pytest

nbclient = pytest.importorskip("nbclient")
nbformat = pytest.importorskip("nbformat")

ROOT = Path(__file__).parents[1]
every_notebook = pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)


def outputs(notebook):
    return [output for cell in notebook.cells for output in cell.get("outputs", [])]


def pictures(notebook):
    return sum(any(kind.startswith("image/") for kind in output.get("data", {})) for output in outputs(notebook))


@every_notebook
def test_it_is_stored_with_its_outputs_and_no_local_paths(path):
    notebook = nbformat.read(path, as_version=4)
    nbformat.validate(notebook)
    assert all(cell.execution_count for cell in notebook.cells if cell.cell_type == "code")
    assert outputs(notebook) and all(output.output_type != "error" for output in outputs(notebook))
    text = "".join(
        output.get("text", "") + output.get("data", {}).get("text/plain", "") for output in outputs(notebook)
    )
    assert not re.search(r"/(tmp|home|Users|work)/|site-packages", text)


@every_notebook
def test_it_runs_and_draws_its_pictures(path, tmp_path):
    notebook = nbformat.read(path, as_version=4)
    stored = pictures(notebook)
    environment = {**os.environ, "PYTHONPATH": str(ROOT), "IPYTHONDIR": str(tmp_path)}
    environment.pop("MPLBACKEND", None)  # so that the kernel draws inline
    client = nbclient.NotebookClient(notebook, timeout=600, kernel_name="python3")
    client.execute(cwd=str(tmp_path), env=environment)
    assert pictures(notebook) == stored
    assert not [output.text for output in outputs(notebook) if "Warning" in output.get("text", "")]

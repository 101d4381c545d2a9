"""The reference lists every public name as it is today, and importing the package loads nothing optional."""

import doctest
import inspect
import re
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
OPTIONAL = {"llvmlite", "scipy", "sklearn", "dask", "onnx", "torch", "matplotlib", "hypothesis", "pandas", "jax"}
BRIDGES = {"sklearn": "sklearn", "dask": "dask", "onnx": None, "torch": None}  # and what importing each one needs
MODULES = {"ff": None, **{f"interop.{name}": needs for name, needs in BRIDGES.items()}, "plot": None, "testing": None}

every_module = pytest.mark.parametrize("prefix", MODULES)


def public(prefix):
    if MODULES[prefix]:
        pytest.importorskip(MODULES[prefix])
    module = import_module("fnn_functional" if prefix == "ff" else f"fnn_functional.{prefix}")
    return {name: getattr(module, name) for name in module.__all__}


def call(name, value):
    """The signature with no annotations. An error with no constructor of its own has none."""
    if inspect.isclass(value) and issubclass(value, Exception) and not inspect.isfunction(value.__init__):
        return name
    parameters = [p.replace(annotation=p.empty) for p in inspect.signature(value).parameters.values()]
    return name + str(inspect.Signature(parameters)).replace("'", '"')


def rows():
    """(module, call) for each row of the tables. A table's first heading names its module."""
    page, prefix = (ROOT / "docs" / "api.md").read_text(encoding="utf-8"), None
    for heading, entry in re.findall(r"^\| (?:In `([\w.]+)`|`([^`]+)`) \| \S.* \|$", page, re.MULTILINE):
        prefix = heading or prefix
        if entry:
            yield prefix, entry


@every_module
def test_the_page_has_each_name_once_with_its_signature(prefix):
    listed = sorted(entry for module, entry in rows() if module == prefix)
    assert listed == sorted(call(name, value) for name, value in public(prefix).items())


def test_the_page_has_each_module():
    paths = (ROOT / "fnn_functional" / "interop").iterdir()
    bridges = {path.stem for path in paths if not path.name.startswith(("_", "."))} - {"built_ins"}
    assert bridges == set(BRIDGES)
    assert {module for module, _ in rows()} == set(MODULES)


@every_module
def test_each_name_has_a_docstring_and_each_function_a_doctest(prefix):
    for name, value in public(prefix).items():
        assert value.__doc__, f"{name} has no docstring"
        if not inspect.isclass(value):
            examples = doctest.DocTestParser().get_examples(value.__doc__)
            assert any(example.want for example in examples), f"{name} has no doctest that shows a result"


@pytest.mark.parametrize("statement", ["import fnn_functional", "from fnn_functional import *"])
def test_importing_loads_no_optional_dependency(statement):
    command = [sys.executable, "-c", f"{statement}; import sys; print(*sys.modules)"]
    loaded = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout.split()
    assert "fnn_functional" in loaded and not set(loaded) & OPTIONAL

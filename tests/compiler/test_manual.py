"""The page on what compiles lists exactly what the code supports."""

import re
from pathlib import Path

import numpy as np
import pytest

from fnn_functional.compiler import graph, jit, native
from fnn_functional.compiler.tracer import Tracer
from fnn_functional.compiler.ufuncs import _COMPOSED, DIRECT
from fnn_functional.core.subset import FUNCTIONS, name_of

PAGE = (Path(__file__).parents[2] / "docs" / "what-compiles.md").read_text(encoding="utf-8")
SUPPORTED = {
    "Functions": {"matmul", *(name_of(function).removeprefix("np.") for function in FUNCTIONS)},
    "Ufuncs": {*DIRECT, *_COMPOSED},
    # `item` and `tolist` only refuse.
    "Methods": {name for name in {*dir(Tracer)} & {*dir(np.ndarray)} if name[0] != "_"} - {"item", "tolist"},
}


@pytest.mark.parametrize("heading", SUPPORTED)
def test_the_tables_list_the_subset(heading):
    section = PAGE.split(f"### {heading}\n")[1].split("\n#")[0]
    rows = [line for line in section.splitlines() if line.startswith("|")][2:]
    assert set(re.findall(r"`([\w.]+)`", "".join(rows))) == SUPPORTED[heading]


def test_the_limits_are_those_of_the_code():
    for limit in (f"{graph.MAX_NODES:,} operations", f"{jit.KEPT_TRACES} traces", f"{native.CACHED_PROGRAMS} programs"):
        assert limit in PAGE

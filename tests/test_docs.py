"""The README and the manual run as they are written. A block marked `py` in place of `python` is left out."""

import os
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
OPTIONAL = ("torch", "jax", "optax", "llvmlite")  # the suite runs without these


def python_in(markdown):
    """The page's code, with blank lines for all else, so that a traceback gives the page's own line numbers."""
    lines, indent = [], None
    for line in markdown.splitlines():
        if line.strip().startswith("```"):
            indent = line.index("`") if line.strip() == "```python" else None
            line = ""
        lines.append("" if indent is None else line[indent:])
    return "\n".join(lines)


def run_page(page, folder):
    """A fresh process, as a reader has, keeps one page's imports and threads away from the next."""
    code = f"exec(compile(__import__('sys').stdin.read(), {str(page)!r}, 'exec'))"
    return subprocess.run(
        [sys.executable, "-Xutf8", "-Werror", "-c", code],
        input=python_in(page.read_text(encoding="utf-8")),
        cwd=folder,
        env={**os.environ, "PYTHONPATH": str(ROOT), "MPLBACKEND": "agg"},
        capture_output=True,
        encoding="utf-8",
        timeout=600,
    )


@pytest.mark.parametrize(
    "page", [page for page in PAGES if python_in(page.read_text(encoding="utf-8")).strip()], ids=lambda page: page.name
)
def test_the_examples_run(page, tmp_path):
    result = run_page(page, tmp_path)
    for module in OPTIONAL:
        if result.returncode and f"No module named '{module}'" in result.stderr and not find_spec(module):
            pytest.skip(f"the rest of the page needs {module}")
    assert result.returncode == 0, result.stderr


def test_a_broken_example_fails_at_its_own_line(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("```python\nzero = 0\n```\nText.\n```py\nnot run\n```\n- Item:\n  ```python\n  1 / zero\n  ```\n")
    result = run_page(page, tmp_path)
    assert result.returncode and 'page.md", line 10' in result.stderr and "ZeroDivisionError" in result.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_to_files_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!\w+:)([^)#\s]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []

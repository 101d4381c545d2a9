"""Choosing the engine. The choice depends on what is installed and on the pieces, never on timing."""

from dataclasses import fields, is_dataclass
from types import FunctionType
from typing import Any

import numpy as np

from fnn_functional.compiler.jit import available
from fnn_functional.core.errors import import_extra, look_up
from fnn_functional.core.trees import tree_leaves
from fnn_functional.loops.run import Engine


def choose_engine(engine: str, pieces: Any) -> Engine:
    look_up("engine", engine, dict.fromkeys(("auto", "numpy", "compiled")))
    if engine == "compiled":
        import_extra("llvmlite", "fast")
        return "compiled"
    return "compiled" if engine == "auto" and is_built_in(pieces) and available() else "numpy"


def is_built_in(piece: Any) -> bool:
    """Tell whether a piece holds only this package's functions and NumPy's, which are known to be pure."""
    return all(map(_leaf_is_built_in, tree_leaves(piece)))


def _leaf_is_built_in(leaf: Any) -> bool:
    if isinstance(leaf, FunctionType):
        ours = leaf.__globals__.get("__name__", "").startswith("fnn_functional.")
        return ours and is_built_in([cell.cell_contents for cell in leaf.__closure__ or ()])
    if is_dataclass(leaf):
        ours = type(leaf).__module__.startswith("fnn_functional.")
        return ours and is_built_in([getattr(leaf, field.name) for field in fields(leaf)])
    return leaf in (np.tanh, np.sin, np.cos, np.ones_like) if callable(leaf) else True

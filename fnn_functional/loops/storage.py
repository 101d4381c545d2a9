"""Saving and loading."""

from pathlib import Path
from typing import Any

import numpy as np

from fnn_functional.core.trees import Tree
from fnn_functional.loops.archive import as_path, blaming, read_archive, write_archive
from fnn_functional.loops.model_json import check_matches, describe, rebuild
from fnn_functional.loops.run import Run
from fnn_functional.loops.state import State
from fnn_functional.loops.tree_json import decode, encode
from fnn_functional.nn.model import Model
from fnn_functional.nn.params import as_params, check_model_type


def save(path: str | Path, model: Model | None, value: Run | State | Tree) -> None:
    """Write a run, a state, params or any other tree to exactly `path`. `model` may be None for a tree of your own.

    The write is atomic: if the process dies, an earlier file at `path` is still whole. Nothing is pickled.

    >>> import tempfile, fnn_functional as ff
    >>> model = ff.mlp((2, 3, 1))
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     save(f"{folder}/net.npz", model, ff.init(model))
    ...     load(f"{folder}/net.npz")[0]
    Model(2-3-1, hidden=relu, output=linear, loss=mse)
    """
    write_archive(as_path("path", path), *packed(model, value))


def load(path: str | Path, model: Model | None = None) -> tuple[Any, Any]:
    """Return the (model, value) that `save` wrote, with read-only arrays. Loading runs no code from the file.

    Pass `model` if it has an activation, loss or init of your own; it must match the file's in all else.
    A file that is cut off, corrupt, foreign or of a newer format raises ValueError.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     save(f"{folder}/tree", None, {"count": 3, "mean": (np.ones(2), None)})
    ...     load(f"{folder}/tree")
    (None, {'count': 3, 'mean': (array([1., 1.]), None)})
    """
    if model is not None:
        check_model_type(model)
    file = as_path("path", path)
    with blaming("path", file):
        return unpacked(*read_archive(file), model)


def packed(model: Model | None, value: Tree) -> tuple[dict[str, Any], list[np.ndarray]]:
    """The header and the arrays of a file."""
    if model is not None:
        check_model_type(model)
        _check_fit(model, value)
    arrays: list[np.ndarray] = []
    return {"model": None if model is None else describe(model), "value": encode(value, arrays)}, arrays


def unpacked(header: dict[str, Any], arrays: list[np.ndarray], model: Model | None) -> tuple[Model | None, Tree]:
    if header["model"] is not None:
        if model is None:
            model = rebuild(header["model"])
        else:
            check_matches(model, header["model"])
    value = decode(header["value"], arrays)
    if model is not None:
        _check_fit(model, value)
    return model, value


def _check_fit(model: Model, value: Tree) -> None:
    """Whatever is laid out as a network's parameters must be this model's. Other trees are the user's business."""
    if isinstance(value, Run):
        as_params(model, value.params)
        as_params(model, value.state.params)
    elif _is_layers(params := value.params if isinstance(value, State) else value):
        as_params(model, params)


def _is_layers(tree: Tree) -> bool:
    def is_layer(branch: Tree) -> bool:
        return type(branch) in (tuple, list) and len(branch) > 1 and all(isinstance(a, np.ndarray) for a in branch)

    return type(tree) in (tuple, list) and len(tree) > 0 and all(map(is_layer, tree))

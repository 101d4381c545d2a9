"""Folds over any iterable."""

from collections.abc import Callable, Iterable, Iterator
from functools import reduce
from typing import Any

import numpy as np

from fnn_functional.core.trees import Tree, tree_map


def fold(f: Callable[[Tree, Any], Tree], state: Tree, data: Iterable[Any]) -> Tree:
    return reduce(f, data, state)


def scan(f: Callable[[Tree, Any], tuple[Tree, Tree]], state: Tree, data: Iterable[Any]) -> tuple[Tree, Tree]:
    outputs = []
    for item in data:
        state, output = f(state, item)
        outputs.append(output)
    return state, tree_map(lambda *leaves: np.stack(leaves), *outputs) if outputs else None


def states(f: Callable[[Tree, Any], Tree], state: Tree, data: Iterable[Any], every: int = 1) -> Iterator[Tree]:
    count = 0
    for count, item in enumerate(data, 1):
        state = f(state, item)
        if count % every == 0:
            yield state
    if count % every:
        yield state

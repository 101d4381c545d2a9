"""Applying one entry's update rule to whole trees."""

from collections.abc import Callable, Iterable
from itertools import starmap

import numpy as np

from fnn_functional.core.trees import Array, Tree, tree_map, unflatten

Rule = Callable[..., tuple[Array, ...]]

_MOST_JOINED = 2048  # entries in the average leaf; past that, the copying costs more than it saves


def map_entries(rule: Rule, *trees: Tree) -> list[Tree]:
    """Like `tree_map`, for an elementwise `rule` that returns a new leaf for each of the trees.

    A NumPy call on a small array is mostly overhead, so small leaves go through the rule as one vector.

    >>> map_entries(lambda a, b: (a + b, a * b), [1, 2], [3, 4])
    [[4, 6], [3, 8]]
    """
    rows: list[tuple[Array, ...]] = []
    tree_map(lambda *leaves: rows.append(leaves), *trees)
    columns: Iterable[Iterable[Array]] = [()] * len(trees)
    if len(rows) > 2 and _small_and_alike(rows):
        columns = _through_one_vector(rule, rows)
    elif rows:
        columns = zip(*starmap(rule, rows), strict=True)
    return list(map(unflatten, trees, columns))


def _small_and_alike(rows: list[tuple[Array, ...]]) -> bool:
    dtype, size = getattr(rows[0][0], "dtype", None), 0
    for leaves in rows:
        for leaf in leaves:
            if type(leaf) is not np.ndarray or leaf.dtype is not dtype or leaf.shape != leaves[0].shape:
                return False
        size += leaves[0].size
    return size <= _MOST_JOINED * len(rows)


def _through_one_vector(rule: Rule, rows: list[tuple[Array, ...]]) -> list[list[Array]]:
    pieces, start = [], 0
    for leaf, *_ in rows:
        pieces.append((slice(start, start := start + leaf.size), leaf.shape))
    vectors = rule(*[np.concatenate(leaves, axis=None) for leaves in zip(*rows, strict=True)])
    return [[vector[piece].reshape(shape) for piece, shape in pieces] for vector in vectors]

"""Trees: an array, a number, `None`, or a tuple, named tuple, list or dict of trees."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from itertools import accumulate, repeat
from typing import Any, TypeAlias

import numpy as np
from numpy import ndarray

Tree: TypeAlias = Any
Array: TypeAlias = Any  # a NumPy array, or a stand-in for one
Path: TypeAlias = tuple[Any, ...]

BRANCHES = (tuple, list, dict)


def tree_map(f: Callable[..., Any], tree: Tree, *others: Tree) -> Tree:
    """Apply `f` to the matching leaves of trees with one structure. The result has the first tree's containers.

    >>> tree_map(lambda a, b: a + b, (1, {"w": 2}), (10, {"w": 20}))
    (11, {'w': 22})
    """
    if isinstance(tree, (tuple, list)):
        for other in others:
            if not isinstance(other, (tuple, list)) or len(other) != len(tree):
                raise _mismatch(tree, other)
        # A layer is a tuple of arrays: mapping `f` over it directly saves a call for each leaf.
        flat = tree and type(tree[0]) is type(tree[-1]) is ndarray and len(tree) <= 2
        children = map(f, tree, *others) if flat else map(tree_map, repeat(f), tree, *others)
        return tuple(children) if type(tree) is tuple else _rebuild(type(tree), children)
    if isinstance(tree, dict):
        for other in others:
            if not isinstance(other, dict) or other.keys() != tree.keys():
                raise _mismatch(tree, other)
        mapped = {key: tree_map(f, tree[key], *[other[key] for other in others]) for key in _sorted_keys(tree)}
        return {key: mapped[key] for key in tree}
    return None if tree is None else f(tree, *others)


def tree_leaves(tree: Tree) -> list[Any]:
    """List the leaves, depth first. A dict's come in the order of its sorted keys, and `None` has none.

    >>> tree_leaves(({"b": 2, "a": 1}, None, [3]))
    [1, 2, 3]
    """
    leaves: list[Any] = []
    _collect(tree, leaves)
    return leaves


def flatten(tree: Tree) -> tuple[list[Any], Hashable]:
    """Return the leaves, and a hashable value that is equal for trees of one structure."""
    leaves: list[Any] = []
    return leaves, _collect(tree, leaves)


def unflatten(like: Tree, leaves: Iterable[Any]) -> Tree:
    """Put `leaves` in the places of the leaves of `like`."""
    remaining = iter(leaves)
    return tree_map(lambda _: next(remaining), like)


def tree_paths(tree: Tree, path: Path = ()) -> Iterator[Path]:
    """Yield the indices and keys that lead to each leaf, in the order of `tree_leaves`."""
    if isinstance(tree, BRANCHES):
        for key in _sorted_keys(tree) if isinstance(tree, dict) else range(len(tree)):
            yield from tree_paths(tree[key], (*path, key))
    elif tree is not None:
        yield path


def path_name(root: str, path: Path) -> str:
    """Write a path as the code that indexes it, such as `params[0][1]`."""
    return root + "".join(f"[{key!r}]" for key in path)


def ravel(tree: Tree) -> tuple[Array, Callable[[Array], Tree]]:
    """Return all the leaves' entries as one (n,) vector, and the function that makes such a vector a tree again.

    >>> vector, unravel = ravel((np.zeros((2, 2)), np.ones(1)))
    >>> vector, unravel(vector + 1)[1]
    (array([0., 0., 0., 0., 1.]), array([2.]))
    """
    leaves = [leaf if hasattr(leaf, "dtype") else np.asarray(leaf) for leaf in tree_leaves(tree)]
    ends = list(accumulate((leaf.size for leaf in leaves), initial=0))

    def unravel(vector: Array) -> Tree:
        vector = vector if hasattr(vector, "dtype") else np.asarray(vector)
        if vector.shape != (ends[-1],):
            raise ValueError(f"vector: the tree has {ends[-1]} entries; got shape {vector.shape}.")
        pieces = (
            # An integer leaf takes the vector's dtype, since its own would cut off fractions.
            vector[start:stop].reshape(leaf.shape).astype(leaf.dtype if leaf.dtype.kind == "f" else vector.dtype)
            for leaf, start, stop in zip(leaves, ends, ends[1:], strict=False)
        )
        return unflatten(tree, map(read_only, pieces))

    return (np.concatenate([leaf.reshape(-1) for leaf in leaves]) if leaves else np.zeros(0)), unravel


def read_only(leaf: Any) -> Any:
    """Lock an array that we have just made. Never call it on an array of the user's."""
    if isinstance(leaf, ndarray):
        leaf.setflags(False)  # type: ignore[call-arg]  # the keyword form takes twice as long
    return leaf


def frozen_copy(tree: Tree) -> Tree:
    """Copy each array of a tree, and lock the copy."""
    return tree_map(lambda leaf: read_only(np.array(leaf, order="C")) if isinstance(leaf, ndarray) else leaf, tree)


def _collect(tree: Tree, leaves: list[Any]) -> Hashable:
    if isinstance(tree, (tuple, list)):
        return type(tree), *[_collect(child, leaves) for child in tree]
    if isinstance(tree, dict):
        return dict, *[(key, _collect(tree[key], leaves)) for key in _sorted_keys(tree)]
    if tree is None:
        return None
    leaves.append(tree)
    return "leaf"


def _sorted_keys(tree: dict[Any, Any]) -> list[Any]:
    return sorted(tree, key=lambda key: (type(key).__name__, key))


def _rebuild(kind: Any, children: Iterable[Any]) -> Tree:
    return kind(*children) if hasattr(kind, "_fields") else kind(children)


def _mismatch(tree: Tree, other: Tree) -> ValueError:
    def describe(branch: Tree) -> str:
        if isinstance(branch, dict):
            return f"a dict with keys {list(branch)}"
        return f"a {type(branch).__name__} of {len(branch)}" if isinstance(branch, BRANCHES) else "a single leaf"

    return ValueError(f"The trees differ in structure: {describe(tree)} against {describe(other)}.")

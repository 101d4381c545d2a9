"""Copying trees into an arena and out of it. Readers and writers are built once for a tree, and run at every call."""

from collections.abc import Callable, Iterator
from itertools import count
from operator import call
from typing import Any

from numpy import ndarray

from fnn_functional.compiler.trace import INT64_RANGE, Slot
from fnn_functional.core.trees import Tree, read_only, tree_leaves, tree_map, unflatten

Views = dict[int, ndarray]  # by each leaf's place in its tree
Writer = Callable[[Tree], bool]


def copy_in(tree: Tree, views: Views) -> None:
    leaves = tree_leaves(tree)
    for place, view in views.items():
        view[...] = leaves[place]


def reader(slots: Tree, views: Views) -> Callable[[], Tree]:
    """A function that copies a tree out of the arena."""
    readers = [
        _leaf_reader(views[n], s) if isinstance(s, Slot) else _given(s) for n, s in enumerate(tree_leaves(slots))
    ]
    return readers[0] if isinstance(slots, Slot) else lambda: unflatten(slots, map(call, readers))


def _given(value: Any) -> Callable[[], Any]:
    return lambda: value


def _leaf_reader(view: ndarray, slot: Slot) -> Callable[[], Any]:
    if slot.weak:
        return view.item
    return (lambda: read_only(view.copy())) if slot.shape else lambda: view[()]


def writer(example: Tree, views: Views) -> Writer:
    """A function that copies a tree into the arena if it is plainly of the example's types, and says if it was."""
    places: Iterator[int] = count()
    return _tree_writer(tree_map(lambda leaf: _leaf_writer(leaf, views.get(next(places))), example))


def _tree_writer(writers: Tree) -> Writer:
    kind = type(writers)
    if isinstance(writers, (tuple, list)):
        children, size = list(enumerate(map(_tree_writer, writers))), len(writers)

        def write(tree: Tree) -> bool:
            if type(tree) is not kind or len(tree) != size:
                return False
            for place, child in children:  # noqa: SIM110, since `all` is slower
                if not child(tree[place]):
                    return False
            return True

        return write
    if isinstance(writers, dict):
        keys, values = list(writers), _tree_writer(list(writers.values()))
        return lambda tree: type(tree) is kind and list(tree) == keys and values(list(tree.values()))
    return writers or (lambda tree: tree is None)


def _leaf_writer(example: Any, view: ndarray | None) -> Writer:
    if view is None:  # it is built into the trace
        return lambda leaf: leaf is example
    kind, shape, dtype = type(example), view.shape, view.dtype

    def write_array(leaf: Any) -> bool:
        if type(leaf) is not ndarray or leaf.shape != shape or leaf.dtype != dtype:
            return False
        view[...] = leaf
        return True

    def write_number(leaf: Any) -> bool:
        if type(leaf) is not kind or (kind is int and leaf not in INT64_RANGE):
            return False
        view[...] = leaf
        return True

    return write_array if kind is ndarray else write_number

"""A direct call of `jit` reuses the last call's machine only for arguments of the very same types."""

import tracemalloc
from collections import namedtuple

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fnn_functional as ff
from fnn_functional.core.trees import flatten

Pair = namedtuple("Pair", "a b")
ROW = np.arange(3.0)
LEAVES = [ROW, -ROW, ROW[None], ROW[:1], ROW.astype("f4"), ROW.astype(">f8"), ROW.astype(int), np.array(2.0)]
LEAVES += [2, 3, 2.5, True, False, np.float32(2), np.float64(3), None, "a", "b"]
TREES = [*LEAVES, (), [], {}, (ROW, 2), [ROW, 2], Pair(ROW, 2), (ROW,), {"a": 1, "b": 2}, {"b": 3, "a": 4}, {"a": 1}]


def doubled(tree, other=1):
    return ff.tree_map(lambda leaf: 2 * leaf, (tree, other))


@given(st.lists(st.tuples(st.sampled_from(TREES), st.sampled_from([{}, {"other": 3}, {"other": ROW}])), min_size=12))
def test_each_call_is_right_whatever_came_before(calls):
    jitted = ff.jit(doubled)
    for tree, options in calls:
        (got, structure), (expected, expected_structure) = (flatten(f(tree, **options)) for f in (jitted, doubled))
        assert structure == expected_structure
        for a, b in zip(got, expected, strict=True):
            np.testing.assert_array_equal(a, b, strict=True)


def test_a_change_to_an_argument_in_place_is_seen():
    total, x = ff.jit(lambda tree: tree[0].sum()), np.ones(3)
    tree = (x,)
    assert total(tree) == 3
    x[0] = 5
    assert total(tree) == 7


def test_any_whole_number_is_a_key():
    draw = ff.jit(lambda key: ff.uniform(key, ROW))
    for key in (1, 2**63, 2**64 + 5, 2**64 + 6, 2):
        np.testing.assert_array_equal(draw(key), ff.uniform(key, ROW))


def test_the_order_of_a_dict_and_of_keywords_is_seen():
    values = ff.jit(lambda tree, **options: np.stack([*tree[0].values(), *options.values()]))
    assert values([{"a": 1, "b": 2}], c=3, d=4).tolist() == [1, 2, 3, 4]
    assert values([{"b": 2, "a": 1}], c=3, d=4).tolist() == [2, 1, 3, 4]
    assert values([{"b": 2, "a": 1}], d=4, c=3).tolist() == [2, 1, 4, 3]


@pytest.mark.parametrize("use", [lambda f, rows: [f(0.0, row) for row in rows], lambda f, rows: ff.fold(f, 0.0, rows)])
def test_large_arguments_of_many_shapes_are_not_all_kept(use, monkeypatch):
    monkeypatch.setattr("fnn_functional.compiler.jit.KEPT_BYTES", 1 << 22)
    held = []

    def rows():
        for size in range(1 << 19, (1 << 19) + 8):  # 4 MiB each
            yield np.ones(size)
            held.append(tracemalloc.get_traced_memory()[0])

    tracemalloc.start()
    try:
        use(ff.jit(lambda total, row: total + row.sum()), rows())
    finally:
        tracemalloc.stop()
    assert held[-1] - held[1] < 1 << 23

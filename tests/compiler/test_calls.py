"""A direct call of `jit` reuses the last call's machine only for arguments of the very same types."""

from collections import namedtuple

import numpy as np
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

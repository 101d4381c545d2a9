from collections import namedtuple

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import fnn_functional as ff
from fnn_functional.core.trees import flatten, frozen_copy, path_name, tree_paths, unflatten

Pair = namedtuple("Pair", "left right")

leaves = arrays.arrays(
    st.sampled_from([np.float32, np.float64]), arrays.array_shapes(min_dims=0, min_side=0), elements=st.integers(-9, 9)
)
trees = st.recursive(
    leaves | st.none(),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.lists(inner, max_size=3).map(tuple)
        | st.builds(Pair, inner, inner)
        | st.dictionaries(st.sampled_from(["b", "a", 2, 1]), inner)
    ),
    max_leaves=8,
)


@given(trees)
def test_map_keeps_the_structure_and_visits_leaves_in_order(tree):
    visited = []
    mapped = ff.tree_map(lambda leaf: visited.append(leaf) or leaf, tree)
    assert flatten(mapped)[1] == flatten(tree)[1]
    assert list(map(id, visited)) == list(map(id, ff.tree_leaves(tree))) == list(map(id, ff.tree_leaves(mapped)))


@given(trees)
def test_paths_lead_to_the_leaves(tree):
    for path, leaf in zip(tree_paths(tree), ff.tree_leaves(tree), strict=True):
        assert eval(path_name("tree", path), {"tree": tree}) is leaf


@given(trees)
def test_unravel_undoes_ravel_with_fresh_read_only_leaves(tree):
    vector, unravel = ff.ravel(tree)
    rebuilt = unravel(vector)
    assert flatten(rebuilt)[1] == flatten(tree)[1]
    for new, old in zip(ff.tree_leaves(rebuilt), ff.tree_leaves(tree), strict=True):
        np.testing.assert_array_equal(new, old, strict=True)
        assert not new.flags.writeable and not np.shares_memory(new, vector) and not np.shares_memory(old, vector)


def test_dicts_match_by_key_and_keep_their_order():
    mapped = ff.tree_map(lambda a, b: a - b, {"b": 5, "a": 3}, {"a": 1, "b": 2})
    assert list(mapped.items()) == [("b", 3), ("a", 2)]
    assert unflatten({"b": 0, "a": 0}, [1, 2]) == {"a": 1, "b": 2}


def test_lists_and_tuples_match_each_other():
    assert ff.tree_map(lambda a, b: a + b, Pair(1, [2]), [10, (20,)]) == Pair(11, [22])


def test_a_branch_between_two_arrays_is_still_a_branch():
    tree = (np.ones(1), {"n": 2}, np.ones(1))
    assert ff.tree_map(lambda leaf: 2 * leaf, tree)[1] == {"n": 4}


@pytest.mark.parametrize(
    "first, second", [((1, 2), (1,)), ((1, 2), np.ones(2)), ({"a": 1}, {"b": 1}), ({"a": 1}, [1]), ([(1,)], [None])]
)
def test_trees_of_different_structure_are_refused(first, second):
    with pytest.raises(ValueError, match="differ in structure"):
        ff.tree_map(np.add, first, second)


def test_ravel_reads_by_rows_whatever_the_memory_order():
    weight = np.arange(6.0).reshape(2, 3)
    assert ff.ravel(np.asfortranarray(weight))[0].tolist() == list(range(6))


def test_unravel_keeps_fractions_for_integer_leaves_and_checks_the_length():
    _, unravel = ff.ravel((1, np.arange(2)))
    assert [leaf.tolist() for leaf in unravel([0.5, 1.5, 2.5])] == [0.5, [1.5, 2.5]]
    with pytest.raises(ValueError, match="vector: the tree has 3 entries"):
        unravel(np.zeros(4))


def test_frozen_copy_leaves_the_original_writable():
    original = np.zeros(2)
    (copy,) = frozen_copy((original,))
    original[0] = 1
    assert copy[0] == 0 and not copy.flags.writeable

import itertools
import math

import numpy as np
import pytest

import fnn_functional as ff
from fnn_functional.core.keys import GOLDEN, as_seed, scramble

DRAWS = 40_000
DTYPES = [np.float32, np.float64]


def distance(sample, cdf):
    """The Kolmogorov-Smirnov statistic, scaled so that chance exceeds 1.95 once in a thousand times."""
    ordered = cdf(np.sort(sample.ravel().astype(float)))
    return np.abs(ordered - (np.arange(sample.size) + 0.5) / sample.size).max() * math.sqrt(sample.size)


def assert_uncorrelated(series):
    series = np.array(series)
    for power in (1, 2):  # squares show a shared radius, which signs would hide
        correlations = np.corrcoef(series**power)[np.triu_indices(len(series), 1)]
        assert np.abs(correlations).max() < 5 / math.sqrt(series.shape[1])


def test_the_hash_gives_splitmix64s_first_outputs_for_seed_0():
    outputs = scramble(np.arange(1, 4, dtype=np.uint64) * GOLDEN)
    assert outputs.tolist() == [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4, 0x06C45D188009454F]


@pytest.mark.parametrize("dtype", DTYPES)
def test_uniform_is_uniform(dtype):
    sample = ff.uniform(1, np.zeros(DRAWS, dtype))
    assert sample.dtype == dtype and sample.min() >= 0 and sample.max() < 1
    assert distance(sample, lambda u: u) < 1.95


@pytest.mark.parametrize("dtype", DTYPES)
def test_normal_is_normal(dtype):
    sample = ff.normal(1, np.zeros(DRAWS, dtype))
    assert sample.dtype == dtype
    assert distance(sample, np.vectorize(lambda z: 0.5 * math.erfc(-z / math.sqrt(2)))) < 1.95
    assert np.mean(sample**4) == pytest.approx(3, abs=0.2)


def test_one_number_from_each_of_many_keys_is_uniform():
    assert distance(np.array([ff.uniform(key, 0.0) for key in range(2000)]), lambda u: u) < 1.95


def test_keys_streams_subkeys_leaves_and_distributions_are_independent():
    like = np.zeros(5000)
    state = ff.start(ff.sgd(0.1), 0.0)
    keys = [0, 1, 2, 2**63, 2**64, ff.subkey(0, 0), ff.subkey(0, 1), ff.subkey(1, 0), ff.subkey(1, 1)]
    keys += [state._replace(seed=seed, step=step).key for seed in (0, 1) for step in (0, 1)]
    cases = itertools.product((ff.uniform, ff.normal), keys, (0, 1))
    assert_uncorrelated([leaf for draw, key, stream in cases for leaf in draw(key, (like, like), stream)])


def test_no_stream_is_a_shifted_copy_of_another():
    numbers = np.concatenate([ff.uniform(key, np.zeros(500), stream) for key in range(8) for stream in range(8)])
    assert len(np.unique(numbers)) == len(numbers)


@pytest.mark.parametrize("draw", [ff.uniform, ff.normal])
def test_neighbouring_entries_are_independent(draw):
    table = draw(3, np.zeros((5000, 16)))
    assert_uncorrelated([*table[1:].T, *table[:-1].T])


@pytest.mark.parametrize("draw", [ff.uniform, ff.normal])
def test_a_draw_depends_on_shapes_and_dtypes_alone(draw):
    like = {"w": np.ones((2, 3), np.float32), "rest": [7, None, np.arange(0), np.arange(4)]}
    tree = draw(5, like)
    assert [(leaf.shape, leaf.dtype) for leaf in ff.tree_leaves(tree)] == [
        ((), np.float64),
        ((0,), np.float64),
        ((4,), np.float64),
        ((2, 3), np.float32),
    ]
    for key in (5, np.uint8(5), np.int64(5), np.array(5)):
        np.testing.assert_array_equal(ff.ravel(draw(key, ff.tree_map(np.zeros_like, like)))[0], ff.ravel(tree)[0])


def test_any_non_negative_integer_is_a_key():
    keys = [0, 1, 2**63, 2**64 - 1, 2**64, 2**64 + 1, 2**128, 2**128 + 2**64, 2**100_000]
    assert len({float(ff.uniform(key, 0.0)) for key in keys}) == len(keys)
    seeds = {as_seed("seed", key) for key in keys}
    assert len(seeds) == len(keys) and max(seeds) < 2**63


@pytest.mark.parametrize("argument", ["key", "stream"])
@pytest.mark.parametrize(
    "value, error",
    [(-1, ValueError), (np.array(-1), ValueError)]
    + [(value, TypeError) for value in (1.0, None, "0", True, np.arange(2), np.random.default_rng(0))],
)
def test_bad_keys_are_refused(argument, value, error):
    with pytest.raises(error, match=f"{argument}: "):
        ff.normal(**{"key": 0, "like": 0.0, argument: value})


def test_compiled_draws_are_the_same():
    pytest.importorskip("llvmlite")

    def draw(key, like):
        return ff.uniform(key, like, stream=2), ff.normal(key, like)

    like = (np.zeros((3, 7), np.float32), np.zeros(9))
    (uniform, normal), (plain_uniform, plain_normal) = ff.jit(draw)(11, like), draw(11, like)
    np.testing.assert_array_equal(ff.ravel(uniform)[0], ff.ravel(plain_uniform)[0])
    np.testing.assert_allclose(ff.ravel(normal)[0], ff.ravel(plain_normal)[0], atol=1e-5)

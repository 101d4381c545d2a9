"""Randomness as a pure function of a key, by the SplitMix64 hash of a counter (Steele, Lea and Flood, 2014)."""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from fnn_functional.core.errors import whole_number
from fnn_functional.core.standin import StandIn, cast, require
from fnn_functional.core.trees import Array, Tree, tree_leaves, unflatten

GOLDEN = 0x9E3779B97F4A7C15  # 2**64 over the golden ratio: its multiples spread evenly
_LEAF_STREAM = 2**60  # far from small streams, so that no leaf repeats a draw from a user's subkey


def scramble(bits: Array) -> Array:
    """Hash uint64 values, one to one. The ufuncs wrap around quietly where NumPy's scalar operators would warn."""
    bits = np.multiply(bits ^ (bits >> 30), 0xBF58476D1CE4E5B9)
    bits = np.multiply(bits ^ (bits >> 27), 0x94D049BB133111EB)
    return bits ^ (bits >> 31)


def as_seed(argument: str, seed: Any) -> int:
    """Check a seed, and hash one of 2**63 or more into the range that machine code can hold."""
    seed = whole_number(argument, seed)
    if seed < 2**63:
        return seed
    words = np.frombuffer(seed.to_bytes(8 * (seed.bit_length() // 64 + 1), "little"), "<u8")
    return int(reduce(subkey, words, np.uint64(0))) >> 1


def as_key(argument: str, key: Any) -> Array:
    """Check a key, and return it as a uint64."""
    if not isinstance(key, (StandIn, np.ndarray)):
        key = whole_number(argument, key)
        return np.uint64(key if key < 2**64 else as_seed(argument, key))
    if key.dtype.kind not in "iu" or key.shape:
        raise TypeError(f"{argument}: expected one whole number; got {key.dtype} with shape {key.shape}.")
    if key.dtype.kind == "i":
        require(key >= 0, ValueError(f"{argument}: must be at least 0."))
    return cast(key, np.uint64)


def subkey(key: Any, stream: Any) -> Array:
    """Derive an independent key for each `stream`. Both are non-negative integers.

    >>> bool(subkey(7, 0) == subkey(7, 0) != subkey(7, 1))
    True
    """
    parent = scramble(np.add(as_key("key", key), GOLDEN))
    return scramble(np.add(parent, np.multiply(as_key("stream", stream), GOLDEN)))


def _random_bits(key: Array, shape: tuple[int, ...]) -> Array:
    counter = key
    for axis, size in enumerate(shape):  # one short range for each axis, so that a trace holds no large constant
        stride = math.prod(shape[axis + 1 :]) * GOLDEN % 2**64
        counter = np.add(counter[..., None], np.arange(size, dtype=np.uint64) * stride)
    return scramble(counter)


def _uniform(key: Array, shape: tuple[int, ...], dtype: np.dtype) -> Array:
    digits, integer = (24, np.int32) if dtype == np.float32 else (53, np.int64)
    return (_random_bits(key, shape) >> (64 - digits)).astype(integer).astype(dtype) * 2.0**-digits


def uniform_rows(key: Array, shape: tuple[int, ...], dtype: np.dtype, first_row: Array = None) -> Array:
    """Draw from [0, 1) with a uint64 key. With `first_row`, give the rows from there on of a taller draw."""
    start = ~key  # apart from the numbers behind `normal`, whichever subkey either is given
    if first_row is not None:
        start = np.add(start, np.multiply(first_row, np.uint64(math.prod(shape[1:]) * GOLDEN % 2**64)))
    return _uniform(start, shape, dtype)


def _normal(key: Array, shape: tuple[int, ...], dtype: np.dtype) -> Array:
    """The Box-Muller transform."""
    radius = np.sqrt(-2 * np.log(1 - _uniform(key, shape, dtype)))
    return radius * np.cos(2 * math.pi * _uniform(scramble(key), shape, dtype))


def _draw(sampler: Callable[..., Array], key: Any, like: Tree, stream: Any) -> Tree:
    key = subkey(key, stream)

    def sample(index: int, leaf: Any) -> Array:
        dtype = np.dtype(np.float32 if getattr(leaf, "dtype", None) == np.float32 else np.float64)
        return sampler(subkey(key, _LEAF_STREAM + index) if index else key, np.shape(leaf), dtype)

    return unflatten(like, [sample(index, leaf) for index, leaf in enumerate(tree_leaves(like))])


def uniform(key: Any, like: Tree, stream: Any = 0) -> Tree:
    """Draw from [0, 1), as a tree shaped like `like`: float32 where its leaf is, and float64 otherwise.

    The same key and stream give the same numbers. Use another `stream` for each draw within one step.

    >>> uniform(0, np.zeros((2, 3), np.float32)).shape
    (2, 3)
    """
    return _draw(uniform_rows, key, like, stream)


def normal(key: Any, like: Tree, stream: Any = 0) -> Tree:
    """Draw from the standard normal distribution, as a tree shaped like `like`. Keys work as for `uniform`.

    >>> round(float(normal(0, np.zeros(10_000)).std()), 1)
    1.0
    """
    return _draw(_normal, subkey(key, 1), like, stream)

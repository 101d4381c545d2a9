"""A shuffle that needs no memory: any place in any epoch's order can be computed by itself."""

import numpy as np

from fnn_functional.core.keys import GOLDEN, scramble
from fnn_functional.core.trees import Array


def shuffled(places: Array, rows: int, key: Array, epoch: Array) -> Array:
    """The row at each of `places` in an epoch's order. `places` and `epoch` are integer arrays that broadcast.

    Lay the rows on a grid that is about square, with a short last line. Rotate each line by a random amount, then each
    column, and repeat. This is a Feistel network, so it is one to one for any number of rows.
    """
    shift = (rows - 1).bit_length() // 2
    width = 1 << shift
    full_lines, left_over = divmod(rows, width)
    key = key + epoch.astype(np.uint64) * GOLDEN
    # Lines and columns fit in 32 bits, which every CPU multiplies a vector at a time.
    line, column = (places >> shift).astype(np.uint32), (places & (width - 1)).astype(np.uint32)
    for _ in range(3 if rows >= 256 else 5):  # a small grid mixes more slowly
        key = scramble(key)
        line_length = np.where(line < full_lines, np.uint32(width), np.uint32(left_over)) if left_over else width
        column = _rotated(column, line_length, line + key.astype(np.uint32))
        column_length = (column < left_over).astype(np.uint32) + full_lines if left_over else full_lines
        line = _rotated(line, column_length, column + (key >> 32).astype(np.uint32))
    return (line.astype(np.int64) << shift) + column


def _rotated(position: Array, length: Array, counter: Array) -> Array:
    bits = counter * 0x9E3779B1
    bits = (bits ^ (bits >> 16)) * 0x85EBCA6B  # a short hash, whose high bits are well mixed
    moved = position + (bits.astype(np.uint64) * length >> 32).astype(np.uint32)
    return np.minimum(moved, moved - length)  # below `length`, the unsigned difference wraps to a huge number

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
    key = scramble(key + epoch.astype(np.uint64) * GOLDEN)
    line, column = places.astype(np.uint64) >> shift, places.astype(np.uint64) & (width - 1)
    for turn in range(3 if rows >= 256 else 5):  # a small grid mixes more slowly
        line_length = np.where(line < full_lines, np.uint64(width), np.uint64(left_over)) if left_over else width
        column = _rotated(column, line_length, key + (line + (2 * turn << 32)))
        column_length = (column < left_over).astype(np.uint64) + full_lines if left_over else full_lines
        line = _rotated(line, column_length, key + (column + (2 * turn + 1 << 32)))
    return ((line << shift) + column).astype(np.int64)


def _rotated(position: Array, length: Array, counter: Array) -> Array:
    moved = position + ((scramble(counter) >> 32) * length >> 32)
    return np.minimum(moved, moved - length)  # below `length`, the unsigned difference wraps to a huge number

"""Data that is read where it lies is never read beyond its ends. A stray read here hits a fence, and crashes."""

import mmap

import numpy as np
import pytest

import fnn_functional as ff
from tests.compiler.rigs import fenced, rigged

LAYOUTS = {
    "rows": lambda a: a,
    "columns": lambda a: a.reshape(a.shape[::-1]).T,
    "backwards": lambda a: a[::-1, ::-1],
    "every other": lambda a: a[:, ::2],
}


def between_fences(dtype, columns, rows=mmap.PAGESIZE):
    """With as many rows as a page has bytes, it touches both fences."""
    array = fenced(rows * columns * np.dtype(dtype).itemsize).view(dtype).reshape(rows, columns)
    array[...] = np.random.default_rng(0).integers(3, size=array.shape)
    return array


def column_sums(totals, batch):
    return [total + rows.astype(float).sum(axis=0) for total, rows in zip(totals, batch, strict=True)]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_batches_stay_inside_their_arrays(layout, variant):
    kinds = [("f4", 3), ("f4", 37), ("f8", 5), (">f8", 9), ("u1", 7), ("?", 3), ("f2", 17), ("i2", 1)]
    arrays = [LAYOUTS[layout](between_fences(*kind)) for kind in kinds]
    zeros = [np.zeros(array.shape[1]) for array in arrays]
    with rigged(variant=variant):
        totals = ff.fold(ff.jit(column_sums), zeros, ff.batches(*arrays, size=1531))
    np.testing.assert_equal(totals, column_sums(zeros, arrays))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_large_constant_and_the_rows_of_a_fold_stay_inside(layout, variant):
    table = LAYOUTS[layout](between_fences("f4", 131))

    def step(total, row):
        return total + np.asarray(table, like=row).sum(axis=0) * row

    with rigged(variant=variant):
        for rows in (table[:2], table[-2:]):
            np.testing.assert_array_equal(ff.fold(ff.jit(step), table[0], rows), ff.fold(step, table[0], rows))


@pytest.mark.parametrize("dtype", [np.int64, np.uint64])
def test_an_index_out_of_range_raises_and_reads_nothing(dtype, variant):
    table = between_fences("f4", 5)
    table.flags.writeable = False  # so it is not copied
    take, count = ff.jit(lambda rows: np.asarray(table, like=rows)[rows]), len(table)
    with rigged(variant=variant):
        for bad in (count, -count - 1, 2**62, -(2**63)):
            with pytest.raises(IndexError, match=f"size {count}"):
                take(np.array([0, bad, 1]).astype(dtype))
        np.testing.assert_array_equal(take(np.array([count - 1, 0, 1], dtype)), table[[-1, 0, 1]])

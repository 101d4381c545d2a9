import itertools
import math
import pickle
import tracemalloc
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fnn_functional as ff
from fnn_functional.data.shuffle import shuffled


def listed(data):
    return [batch[0].tolist() for batch in data]


def orders(rows, epochs, seed=0):
    return np.array(listed(ff.batches(np.arange(rows), size=rows, epochs=epochs, seed=seed)))


def assert_even(counts):
    """A chi-squared test, at five standard deviations."""
    counts = np.ravel(counts)
    statistic = ((counts - counts.mean()) ** 2).sum() / counts.mean()
    assert statistic < counts.size + 5 * math.sqrt(2 * counts.size)


@given(st.integers(1, 70), st.integers(1, 80), st.integers(0, 2**70), st.booleans())
def test_each_epoch_has_every_row_once_with_its_target(rows, size, seed, shuffle):
    x = np.arange(rows)
    data = ff.batches(x, np.c_[x, -x], size=size, epochs=3, seed=seed, shuffle=shuffle)
    sizes = [size] * (rows // size) + [rows % size] * bool(rows % size)
    assert list(map(len, listed(data))) == 3 * sizes and len(data) == 3 * len(sizes)
    assert all((y == np.c_[x, -x]).all() for x, y in data)
    epochs = np.concatenate(listed(data)).reshape(3, rows)
    assert ((np.sort(epochs) if shuffle else epochs) == x).all()


def test_the_shuffle_is_one_to_one_for_any_number_of_rows():
    for rows in [*range(1, 300), 1023, 1024, 1025, 65_535, 65_537]:
        assert (np.sort(orders(rows, 1)[0]) == np.arange(rows)).all()


def test_the_shuffle_serves_more_rows_than_32_bits_count():
    rows = 10**12 + 1
    picked = shuffled(np.r_[:2000, rows - 2000 : rows], rows, np.uint64(1), np.zeros(1, int))
    assert len(set(picked)) == 4000 and picked.min() >= 0 and picked.max() < rows
    assert_even(np.bincount(picked * 20 // rows))


@pytest.mark.parametrize("rows", [2, 3, 4, 5])
def test_every_order_of_a_few_rows_is_equally_likely(rows):
    counts = Counter(map(tuple, orders(rows, 6000)))
    assert_even([counts[order] for order in itertools.permutations(range(rows))])


@pytest.mark.parametrize("rows", [7, 33, 257])
def test_each_row_is_equally_likely_in_each_place(rows):
    assert_even(np.bincount((orders(rows, 3000) * rows + np.arange(rows)).ravel(), minlength=rows * rows))


@pytest.mark.parametrize("rows", [100, 256, 1437])
def test_neighbours_in_a_batch_come_from_anywhere(rows):
    gaps = np.diff(orders(rows, 30_000 // rows)) % rows
    assert_even(np.bincount(gaps.ravel())[1:])


def test_batches_of_sorted_labels_mix_as_random_samples_do():
    means = [y.mean() for (y,) in ff.batches(np.arange(4096) < 2048, size=32, epochs=20)]
    assert np.var(means) == pytest.approx(0.25 / 32, rel=0.1)


def test_epochs_and_seeds_are_independent():
    series = np.concatenate([orders(2000, 4, seed) for seed in (0, 1, 2, 2**64)])
    correlations = np.corrcoef([np.arange(2000), *series])[np.triu_indices(17, 1)]
    assert np.abs(correlations).max() < 4.5 / math.sqrt(2000)


def test_no_size_gives_all_the_rows_in_order():
    assert listed(ff.batches([3, 1, 2], epochs=2)) == [[3, 1, 2]] * 2
    assert listed(ff.batches([3, 1, 2], epochs=0)) == []


@given(st.slices(12), st.slices(12), st.integers(-12, 11))
def test_batches_are_a_value_with_indices_and_slices(first, second, index):
    data = ff.batches(np.arange(10), size=3, epochs=3)
    everything = listed(data)
    assert listed(data) == listed(pickle.loads(pickle.dumps(data))) == everything
    assert listed(data[first][second]) == everything[first][second] and len(data[first]) == len(everything[first])
    assert data[index][0].tolist() == everything[index]
    with pytest.raises(IndexError):
        data[12]


def test_more_epochs_extend_the_same_sequence():
    short, long = (ff.batches(np.arange(5000), size=7, epochs=epochs) for epochs in (2, 10**12))
    assert listed(long[: len(short)]) == listed(short)
    assert len(long[-1][0]) == 5000 % 7


@pytest.mark.parametrize("size", [None, 2, 4])
@pytest.mark.parametrize("shuffle", [True, False])
def test_a_batch_cannot_change_the_data(size, shuffle):
    x = np.arange(4.0)
    for (batch,) in ff.batches(x, size=size, shuffle=shuffle):
        assert not (batch.flags.writeable and np.shares_memory(batch, x))
    assert x.flags.writeable


@pytest.mark.parametrize("order", "CF")
def test_a_memory_mapped_array_is_read_batch_by_batch(tmp_path, order):
    x = np.memmap(tmp_path / "x", np.uint8, "w+", shape=(500_000, 32), order=order)
    tracemalloc.start()
    try:
        kinds = {(batch.shape, batch.dtype.name) for (batch,) in ff.batches(x, size=16)[:50]}
        assert tracemalloc.get_traced_memory()[1] < x.nbytes / 20
    finally:
        tracemalloc.stop()
    assert kinds == {((16, 32), "uint8")}


def test_the_compiled_fold_sees_the_same_batches():
    pytest.importorskip("llvmlite")

    def digest(total, batch):
        return (total * 31 + (batch[0] * np.arange(1, len(batch[0]) + 1)).sum()) % 1_000_003

    data = ff.batches(np.arange(301), size=16, epochs=3, seed=5)[2:]
    assert ff.fold(ff.jit(digest), np.int64(0), data) == ff.fold(digest, np.int64(0), data)


@pytest.mark.parametrize(
    "arrays, options, error, message",
    [
        ((), {}, ValueError, "at least one"),
        (([1, 2], [1]), {}, ValueError, r"same number of rows.*\[2, 1\]"),
        (([],), {}, ValueError, "at least one"),
        (([1, 2], 32), {}, TypeError, "size=32"),
        (([1], ["a"]), {}, TypeError, r"arrays\[1\]: .* text"),
        (([1],), {"size": 0}, ValueError, "size"),
        (([1],), {"size": 0.5}, TypeError, "size"),
        (([1],), {"epochs": -1}, ValueError, "epochs"),
        (([1],), {"seed": -1}, ValueError, "seed"),
        (([1],), {"shuffle": "no"}, TypeError, "shuffle"),
    ],
)
def test_bad_arguments_are_refused(arrays, options, error, message):
    with pytest.raises(error, match=message):
        ff.batches(*arrays, **options)

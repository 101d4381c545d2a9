"""A data set as a value: a sequence of batches that can be iterated again and again."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import count, takewhile
from typing import Any

import numpy as np

from fnn_functional.core.arrays import as_numbers, locked_view
from fnn_functional.core.errors import boolean, whole_number
from fnn_functional.core.keys import as_seed, subkey
from fnn_functional.core.trees import Array
from fnn_functional.data.shuffle import shuffled

_SHUFFLE_STREAM = 2**62  # apart from the streams of steps and layers, which count from 0
_ROWS_AT_ONCE = 1 << 13  # shuffling many batches in one go spreads NumPy's overhead


@dataclass(frozen=True, eq=False, repr=False)
class Batches:
    """The sequence that `batches` returns. It has a length, and takes indices and slices."""

    arrays: tuple[np.ndarray, ...]
    size: int  # at most the number of rows
    key: np.uint64 | None  # None for no shuffle
    steps: range  # which of the endless run of batches these are

    @property
    def rows(self) -> int:
        return len(self.arrays[0])

    @property
    def per_epoch(self) -> int:
        return -(-self.rows // self.size)

    @property
    def whole(self) -> bool:
        """Whether every batch is all the rows, in order."""
        return self.size == self.rows and self.key is None

    def rows_of(self, epoch: Array, batch: Array, size: int) -> Array:
        """The numbers of the first `size` rows of a batch. This also runs on traced numbers."""
        places = batch * self.size + np.arange(size)
        return places if self.key is None else shuffled(places, self.rows, self.key, epoch)

    def __len__(self) -> int:
        return len(self.steps)

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return replace(self, steps=self.steps[index])
        step = self.steps[index]
        return next(iter(replace(self, steps=range(step, step + 1))))

    def __iter__(self) -> Iterator[tuple[np.ndarray, ...]]:
        if self.whole:
            yield from (self.arrays for _ in self.steps)
            return
        at_once, per_epoch = max(1, _ROWS_AT_ONCE // self.size), self.per_epoch
        # There may be more steps than `len` can count.
        for steps in takewhile(bool, (self.steps[start : start + at_once] for start in count(0, at_once))):
            epochs, numbers = np.divmod(np.array(steps)[:, None], per_epoch)
            sizes = np.minimum(self.size, self.rows - numbers[:, 0] * self.size).tolist()
            for rows, size in zip(self.rows_of(epochs, numbers, self.size), sizes, strict=True):
                yield tuple([_taken(array, rows[:size]) for array in self.arrays])

    def __repr__(self) -> str:
        order = "in order" if self.key is None else "shuffled"
        return f"Batches({len(self)} of {self.size} rows from {self.rows}, {order})"


def _taken(array: np.ndarray, rows: np.ndarray) -> np.ndarray:
    # `take` is the faster, but it first copies the whole of an array that is not in aligned C order.
    return array.take(rows, axis=0) if array.flags.c_contiguous and array.flags.aligned else array[rows]


def batches(*arrays: Any, size: int | None = None, epochs: int = 1, seed: int = 0, shuffle: bool = True) -> Batches:
    """Cut arrays with the same number of rows into tuples of `size` rows, for `epochs` passes.

    Each epoch is a new shuffle, and a short last batch is kept. `size=None` gives all the rows, in order.
    The arrays are not copied, so they may be memory-mapped.

    >>> [x.tolist() for (x,) in batches(np.arange(5), size=2, shuffle=False)]
    [[0, 1], [2, 3], [4]]
    """
    if not arrays:
        raise ValueError("arrays: needs at least one, as in batches(x, y, size=32).")
    tables = tuple(locked_view(as_numbers(f"arrays[{index}]", array)) for index, array in enumerate(arrays))
    if any(table.ndim == 0 for table in tables):
        raise TypeError("arrays: got a single number. The batch size is a keyword: batches(x, y, size=32).")
    lengths = [len(table) for table in tables]
    if len(set(lengths)) > 1 or not lengths[0]:
        raise ValueError(f"arrays: all need the same number of rows, at least one; got {lengths}.")
    key = subkey(as_seed("seed", seed), _SHUFFLE_STREAM)
    rows = lengths[0] if size is None else min(whole_number("size", size, least=1), lengths[0])
    steps = range(whole_number("epochs", epochs) * -(-lengths[0] // rows))
    return Batches(tables, rows, key if boolean("shuffle", shuffle) and size is not None else None, steps)

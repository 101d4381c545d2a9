"""A scalar function of some float64 arrays, and the lines through it that a check measures."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from fnn_functional.checks.slopes import EPS, Lines

Arrays = Sequence[ndarray]
Shifted = Callable[[int, ndarray, ndarray], ndarray]  # (leaf, flat indices, a step for each) -> a cost for each

PRECISION = 1e-6  # agreement to six digits is enough, for one coordinate


class Objective(NamedTuple):
    """What is checked. The last three fields let a caller who knows the function say more about it."""

    names: Sequence[str]
    cost: Callable[[Arrays], ndarray]
    gradient: Callable[[Arrays], Arrays]
    shortcut: Callable[["Point"], Shifted] | None = None  # a faster way to move single entries
    separable: bool = False  # the cost has a term for each entry, and the shortcut gives that term alone
    noise: float = 0.0  # rounding error that the cost's size does not show


class Probe(NamedTuple):
    """Some coordinates of one leaf, as flat indices, or else some directions, as rows."""

    leaf: int
    along: ndarray

    @property
    def by_direction(self) -> bool:
        return self.along.ndim == 2


@dataclass(frozen=True)
class Point:
    """An objective at one place."""

    objective: Objective
    arrays: Arrays

    @cached_property
    def cost(self) -> ndarray:
        return self.objective.cost(self.arrays)

    @cached_property
    def gradient(self) -> Arrays:
        return self.objective.gradient(self.arrays)

    @cached_property
    def scales(self) -> Arrays:
        """For each leaf, a flat guess at each entry's scale: its size, but no less than a typical entry's."""
        return [np.maximum(np.abs(array.ravel()), self._typical_size(leaf)) for leaf, array in enumerate(self.arrays)]

    def _typical_size(self, leaf: int) -> float:
        array = self.arrays[leaf]
        sizes = np.abs(array[np.isfinite(array) & (array != 0)])
        if sizes.size:
            return float(np.partition(sizes, (sizes.size - 1) // 2)[(sizes.size - 1) // 2])
        # Zeros say nothing of their units. Start from 1, and go on while the cost hardly moves, and in a straight line.
        size, change = 1.0, self.cost_with(leaf, np.ones_like(array)) - self.cost
        while 0 < abs(change) < 1e-6 * abs(self.cost):
            further = self.cost_with(leaf, np.full_like(array, 100 * size)) - self.cost
            if not abs(further - 100 * change) < 10 * abs(change):
                break
            size, change = 100 * size, further
        return size

    @cached_property
    def shifted(self) -> Shifted:
        return self.objective.shortcut(self) if self.objective.shortcut else self.shifted_one_by_one

    def shifted_one_by_one(self, leaf: int, indices: ndarray, steps: ndarray) -> ndarray:
        def cost(index: int, step: float) -> float:
            array = self.arrays[leaf].copy()
            array.flat[index] += step
            return self.cost_with(leaf, array)

        return np.array(list(map(cost, indices, steps)))

    def cost_at(self, arrays: Arrays) -> float:
        """The cost somewhere else, or NaN where the function refuses to go."""
        try:
            return float(self.objective.cost(arrays))
        except Exception:  # it ran at the point itself, so these arrays are outside its domain
            return np.nan

    def cost_with(self, leaf: int, array: ndarray) -> float:
        return self.cost_at([*self.arrays[:leaf], array, *self.arrays[leaf + 1 :]])

    def cost_along(self, leaf: int, direction: ndarray, step: float) -> float:
        array = self.arrays[leaf]
        return self.cost_with(leaf, (array.ravel() + step * direction).reshape(array.shape))

    def claimed(self, probe: Probe) -> ndarray:
        gradient = self.gradient[probe.leaf].ravel().astype(np.float64, copy=False)
        return probe.along @ gradient if probe.by_direction else gradient[probe.along]

    def lines(self, probes: Sequence[Probe], precision: float = PRECISION) -> Lines:
        """One line for each coordinate and direction of the probes, in order."""
        starts = np.cumsum([0, *(len(probe.along) for probe in probes)])

        def values(which: ndarray, steps: ndarray) -> ndarray:
            result, owners = np.empty(len(which)), np.searchsorted(starts, which, side="right") - 1
            for owner in set(owners.tolist()):
                mine = owners == owner
                result[mine] = self._values(probes[owner], which[mine] - starts[owner], steps[mine])
            return result

        columns = zip(*map(partial(self._describe, precision=precision), probes), strict=True)
        origin, position, scale, noise, precisions, slack = map(np.concatenate, columns)
        related = not self.objective.separable
        return Lines(values, origin, position, scale, noise, precisions, slack, eps_of(self.cost), related)

    def _values(self, probe: Probe, which: ndarray, steps: ndarray) -> ndarray:
        if not probe.by_direction:
            return self.shifted(probe.leaf, probe.along[which], steps)
        return np.array([self.cost_along(probe.leaf, probe.along[i], h) for i, h in zip(which, steps, strict=True)])

    def _describe(self, probe: Probe, precision: float) -> Arrays:
        """The array fields of `Lines`."""
        entries, gradient = self.arrays[probe.leaf].ravel(), self.gradient[probe.leaf].ravel()
        ones = np.ones(len(probe.along))
        origin, noise = float(self.cost) * ones, self.objective.noise * ones
        slack = ones * (16 * eps_of(gradient) * float(np.abs(gradient).max()) if eps_of(gradient) > EPS else 0)
        if probe.by_direction:  # one entry is a small part of such a slope, so more digits must agree
            noise += eps_of(self.cost) * np.hypot.reduce(entries * gradient, initial=0)
            slack *= np.hypot.reduce(self.scales[probe.leaf])
            return origin, ones, ones, noise, ones * precision / np.sqrt(entries.size), slack
        if self.objective.separable:
            origin = self.shifted(probe.leaf, probe.along, 0 * ones)
        return (
            origin,
            np.abs(entries[probe.along]),
            self.scales[probe.leaf][probe.along],
            noise,
            precision * ones,
            slack,
        )


def eps_of(array: ndarray) -> float:
    return max(EPS, float(np.finfo(array.dtype).eps)) if array.dtype.kind == "f" else EPS


def rounding_of(values: ndarray) -> float:
    """The error that is left where numbers of this size have cancelled, as they do in a saturated function."""
    return EPS * float(np.abs(values).max(where=np.isfinite(values), initial=0))

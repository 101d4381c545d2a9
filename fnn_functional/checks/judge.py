"""From an objective to a report: choose the probes, measure them, and follow up on what they show."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy import ndarray

from fnn_functional.checks.causes import common_cause, likely_cause
from fnn_functional.checks.objective import Arrays, Point, Probe
from fnn_functional.checks.report import LeafReport, Report, Verdict
from fnn_functional.checks.slopes import Slopes, measure, statuses
from fnn_functional.core.errors import look_up, whole_number

MOST_COORDINATES = 5_000  # in a tree that is checked one coordinate at a time
_DIRECTIONS, _SAMPLED_ENTRIES = 3, 8
_NUDGE = 1e-3

_KINK = "The point is on a kink, where the slopes to the left and right differ and no one value is right."
_RIGHT_NEARBY = "The slopes that this point could not settle are right at a point close by."
_WRONG_NEARBY = "The table shows a point close by, since the given one could not settle these slopes."
_NOTHING = "Nothing could be decided: no slope stands out from the rounding error of the cost, here or close by."


def generator(seed: Any) -> "np.random.Generator":
    return np.random.default_rng(whole_number("seed", seed))


def choose_probes(point: Point, leaves: Iterable[int], method: str, rng: "np.random.Generator") -> list[Probe]:
    """Every coordinate of those leaves if they are few enough, and otherwise some random directions in each."""
    sizes = {leaf: point.arrays[leaf].size for leaf in leaves if point.arrays[leaf].size}
    small = sum(sizes.values()) <= MOST_COORDINATES
    most = look_up("method", method, {"auto": np.inf if small else 32, "coordinates": np.inf, "directions": 1})

    def directions(leaf: int) -> ndarray:
        # No entry is near 0, so none is left out, and no two are equal, so that their errors cannot cancel.
        draws = rng.uniform(-0.5, 0.5, (_DIRECTIONS, sizes[leaf]))
        return (draws + np.copysign(0.5, draws)) * point.scales[leaf]

    return [Probe(leaf, np.arange(size) if size <= most else directions(leaf)) for leaf, size in sizes.items()]


def judge(point: Point, probes: Sequence[Probe], rng: "np.random.Generator", counts: Mapping[str, int]) -> Report:
    """Check the claimed gradient at `point`. Call it with NumPy's floating-point warnings off."""
    method: Any = "directions" if any(probe.by_direction for probe in probes) else "coordinates"
    if not probes:
        return Report("undecided", method, (), notes=("There are no numbers to check.",))
    if cause := _not_finite(point):
        leaves = tuple(_leaf_not_finite(point, probe) for probe in probes)
        return Report("failed", method, tuple(leaf for leaf in leaves if leaf.count("wrong")), cause)
    if any(point.objective.cost(point.arrays) != point.cost for _ in range(2)):
        note = "The cost changes from one call to the next. Fix its randomness, such as a dropout key, and check again."
        return Report("undecided", method, (), notes=(note,))

    leaves, notes = _examine(point, probes, counts), []
    if any(leaf.count("kink") for leaf in leaves):
        notes.append(_KINK)
    if notes or _verdict(leaves) == "undecided":
        verdict, leaves, note = _look_nearby(point, probes, leaves, rng, counts)
        notes.append(note)
    else:
        verdict = _verdict(leaves)
    blind = [leaf.name for leaf in leaves if leaf.count("rounding") and not leaf.count("right")]
    if blind and _verdict(leaves) == "passed":
        notes.append(f"Not confirmed, as rounding hides their slopes: {', '.join(blind[:6])}.")
    if point.cost.dtype == np.float32:
        notes.append("The cost came back as float32, so only coarse errors show. Compute it in float64 if you can.")
    return Report(verdict, method, leaves, common_cause(leaves), notes=tuple(filter(None, notes)))


def _verdict(leaves: Sequence[LeafReport]) -> Verdict:
    if any(leaf.count("wrong") for leaf in leaves):
        return "failed"
    return "passed" if any(leaf.count("right") for leaf in leaves) else "undecided"


def _not_finite(point: Point) -> str | None:
    for what, arrays in (("the cost", [point.cost]), ("the claimed gradient", point.gradient)):
        if not all(np.isfinite(array).all() for array in arrays):
            return f"{'NaN' if any(np.isnan(array).any() for array in arrays) else 'an infinity'} in {what}"
    return None


def _leaf_not_finite(point: Point, probe: Probe) -> LeafReport:
    gradient = point.gradient[probe.leaf]
    at = np.flatnonzero(~np.isfinite(gradient))
    numeric, wrong = np.full(len(at), np.nan), np.full(len(at), "wrong")
    return LeafReport(
        point.objective.names[probe.leaf], gradient.shape, at, gradient.ravel()[at], numeric, numeric, wrong
    )


def _measure(point: Point, probes: Sequence[Probe]) -> list[tuple[LeafReport, Slopes]]:
    claims = [point.claimed(probe) for probe in probes]
    columns = np.array(measure(point.lines(probes), np.concatenate(claims)))
    parts = np.split(columns, np.cumsum([len(claim) for claim in claims[:-1]], dtype=int), axis=1)

    def report(probe: Probe, claimed: ndarray, slopes: Slopes) -> tuple[LeafReport, Slopes]:
        name, shape = point.objective.names[probe.leaf], point.arrays[probe.leaf].shape
        indices = np.full(len(claimed), -1) if probe.by_direction else probe.along
        uncertainty = slopes.uncertainty + np.abs(slopes.gap) / 2
        return LeafReport(name, shape, indices, claimed, slopes.numeric, uncertainty, statuses(claimed, slopes)), slopes

    return [report(probe, claimed, Slopes(*part)) for probe, claimed, part in zip(probes, claims, parts, strict=True)]


def _examine(point: Point, probes: Sequence[Probe], counts: Mapping[str, int]) -> tuple[LeafReport, ...]:
    """Measure the probes, trace each wrong direction to an entry, and name the causes."""
    leaves = []
    for probe, (leaf, slopes) in zip(probes, _measure(point, probes), strict=True):
        if probe.by_direction and leaf.count("wrong"):
            worst, size = leaf.worst, probe.along.shape[1]
            error = leaf.claimed[worst] - leaf.numeric[worst]
            culprit = _narrow(point, probe.leaf, probe.along[worst], slopes.step[worst], error)
            sample = np.argsort(np.abs(probe.along[0]) / point.scales[probe.leaf])[: min(size, _SAMPLED_ENTRIES)]
            ((entries, _),) = _measure(point, [Probe(probe.leaf, np.union1d(sample, [culprit]))])
            fields = ("indices", "claimed", "numeric", "uncertainty", "status")
            joined: Any = {name: np.concatenate([getattr(leaf, name), getattr(entries, name)]) for name in fields}
            leaf = replace(leaf, **joined)
        cause = likely_cause(leaf, point.arrays[probe.leaf], point.gradient[probe.leaf], counts)
        leaves.append(replace(leaf, cause=cause))
    return tuple(leaves)


def _narrow(point: Point, leaf: int, direction: ndarray, step: float, error: float) -> int:
    """Halve a wrong direction down to one entry. The errors of its two halves add up, so only one is measured."""
    start, stop, gradient = 0, len(direction), point.gradient[leaf].ravel()
    while stop - start > 1:
        middle, half = (start + stop) // 2, np.zeros_like(direction)
        half[start:middle] = direction[start:middle]
        first = half @ gradient - (point.cost_along(leaf, half, step) - point.cost_along(leaf, half, -step)) / (
            2 * step
        )
        start, stop, error = (
            (start, middle, first) if abs(first) > abs(error - first) else (middle, stop, error - first)
        )
    return start


def _look_nearby(
    point: Point,
    probes: Sequence[Probe],
    leaves: tuple[LeafReport, ...],
    rng: "np.random.Generator",
    counts: Mapping[str, int],
) -> tuple[Verdict, tuple[LeafReport, ...], str]:
    """A kink or a stationary point cannot show whether the gradient's code is right, but a point beside it can."""
    verdict, nearby = _verdict(leaves), Point(point.objective, nudged(point, rng))
    if not np.isfinite(nearby.cost_at(nearby.arrays)) or _not_finite(nearby):
        return verdict, leaves, _NOTHING * (verdict == "undecided")
    # A chain of kinks can give a value outside the two slopes. One function of one number has no such excuse, nor has
    # a claim that ignores its argument, which can only be judged here.
    fixed = all(map(np.array_equal, nearby.gradient, point.gradient))
    if fixed or point.objective.separable:
        leaves = tuple(_relabelled(leaf, _outside_its_kink(leaf), "wrong") for leaf in leaves)
        if (verdict := _verdict(leaves)) == "failed":
            return verdict, leaves, ""
    if fixed:
        passed = verdict == "passed" or any(leaf.count("kink") for leaf in leaves)
        return ("passed", leaves, "") if passed else (verdict, leaves, _NOTHING)
    # Two kinks in a row can cancel into a smooth slope that the chain rule misses, so wrong slopes get a retrial too.
    doubts = [np.isin(leaf.status, ("kink", "wrong")) | (verdict == "undecided") for leaf in leaves]
    again = [Probe(p.leaf, p.along[doubt[: len(p.along)]]) for p, doubt in zip(probes, doubts, strict=True)]
    there = _examine(nearby, [probe for probe in again if len(probe.along)], counts)
    if _verdict(there) == "failed" and verdict != "failed":
        return "failed", there, _WRONG_NEARBY
    if _verdict(there) == "passed":
        return "passed", tuple(_relabelled(leaf, leaf.status == "wrong", "kink") for leaf in leaves), _RIGHT_NEARBY
    return verdict, leaves, _NOTHING * (verdict == "undecided")


def _outside_its_kink(leaf: LeafReport) -> ndarray:
    return (leaf.status == "kink") & (np.abs(leaf.claimed - leaf.numeric) > leaf.uncertainty)


def _relabelled(leaf: LeafReport, which: ndarray, status: str) -> LeafReport:
    return replace(leaf, status=np.where(which, status, leaf.status), cause=leaf.cause if status == "wrong" else None)


def nudged(point: Point, rng: "np.random.Generator") -> Arrays:
    """Move each entry by a small share of its size, so that none changes its sign. Zeros go up, as most domains do."""

    def nudge(array: ndarray, scale: ndarray) -> ndarray:
        size = np.where(array == 0, scale.reshape(array.shape), array)
        return np.asarray(array + _NUDGE * rng.uniform(0.1, 1, array.shape) * size)

    return list(map(nudge, point.arrays, point.scales))

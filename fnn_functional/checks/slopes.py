"""The slopes of many functions of one variable at 0, each with a bound on its error.

A difference quotient has two errors. Rounding shrinks as the step grows, and truncation grows with it. So `_climb`
starts from a step that is surely too small, and lengthens it for as long as each new quotient stays within the rounding
error of the ones before. That needs the size of the rounding, which a function can hide, so before a disagreement
stands, `_jumps` looks for it: under bisection a curve or a kink shrinks to nothing, while rounding stays a jump.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy import ndarray

EPS = float(np.finfo(np.float64).eps)
TINY = float(np.finfo(np.float64).tiny)
DECISIVE = 0.01  # agreement counts as evidence only where the uncertainty is below this share of the slope

_RATIO = 3.7  # between steps; not a power of 2, whose multiples would all round alike
_TYPICAL_STEP = 6.1e-6  # about the cube root of EPS
_LEAST_STEP = 1e-40
_FEW_LINES = 500
_RUNGS = 120
_MORE_NOISE = 16  # a climb that settled cannot have had much more rounding error than this, against its guess
_HALVINGS = 24  # in the search for a jump
_ROUNDS = 8  # of finding more rounding error and climbing again
_EXAMINED = 8  # lines searched for jumps in the first round; if their disagreement stands, so does the others'


@dataclass(frozen=True)
class Lines:
    """Functions of one variable, the step. Each array has one entry a line."""

    values: Callable[[ndarray, ndarray], ndarray]  # (distinct line numbers, one step for each) -> values
    origin: ndarray  # the value at step 0
    position: ndarray  # the size of the number that a step is added to
    scale: ndarray  # a guess at the distance over which the function changes
    noise: ndarray  # rounding error that is known beyond the last digit of the values
    precision: ndarray  # the relative agreement with a claim that ends the search
    slack: ndarray  # the rounding error of the claim itself
    eps: float = EPS  # the relative rounding error of the values
    related: bool = True  # whether the lines cut through one function, and so share its rounding

    @property
    def reach(self) -> ndarray:
        """The longest step. Further out, a bounded term that rounding hides would be taken for a missing one."""
        return np.maximum(self.scale, 1) / 4


class Slopes(NamedTuple):
    """What was measured on each line."""

    numeric: ndarray  # the mean of the slopes to the left and to the right
    uncertainty: ndarray
    gap: ndarray  # the right slope less the left one
    step: ndarray


def statuses(claimed: ndarray, slopes: Slopes) -> ndarray:
    """Call each claim "right", "zero", "kink", "rounding" or "wrong"."""
    numeric, uncertainty, gap, _ = slopes
    found = {
        "kink": np.abs(gap) > 2 * uncertainty,
        "wrong": np.abs(claimed - numeric) > uncertainty + np.abs(gap) / 2,
        "zero": (claimed == 0) & np.isfinite(uncertainty),
        "right": uncertainty < DECISIVE * np.abs(claimed),
    }
    return np.select(list(found.values()), list(found), "rounding")


def measure(lines: Lines, claimed: ndarray) -> Slopes:
    """Measure each slope as closely as it takes to judge the claim."""
    noise = np.maximum(lines.noise, TINY)
    slopes, pending = _glance(lines, claimed, noise)
    steepness = np.fmax(np.abs(claimed), np.nan_to_num(np.abs(slopes.numeric) + np.abs(slopes.gap), posinf=0))
    beyond, curvature = np.zeros((2, len(claimed)))
    settled, examined = np.ones(len(claimed), bool), np.zeros(len(claimed), bool)
    for round_ in range(_ROUNDS):
        if not pending.size:
            break
        found = _best_climb(lines, pending, claimed, steepness, noise)
        for column, values in zip((*slopes, beyond, curvature, settled), found, strict=True):
            column[pending] = values
        status, excess = statuses(claimed, slopes), np.abs(claimed - slopes.numeric) + np.abs(slopes.gap)
        groups = [(status == "wrong") & settled, (status == "kink") & settled, ~settled & np.isfinite(excess)]
        count = _EXAMINED * 4**round_ if lines.related else len(claimed)
        chosen = np.concatenate([_largest(excess * lines.scale, group & ~examined, count) for group in groups])
        if not chosen.size:
            break
        jumps = _jumps(lines, chosen, slopes.numeric[chosen], curvature[chosen], beyond[chosen])
        explained = ~settled[chosen] | (excess[chosen] * slopes.step[chosen] <= 64 * jumps)
        examined[chosen[~explained]] = True
        pending = chosen[explained]
        assumed = np.maximum(noise[pending], lines.eps * np.abs(lines.origin[pending]))
        noise[pending] = np.maximum(jumps[explained], 4 * assumed)
        if lines.related and pending.size:  # the median, since one true jump must not blind the other lines
            shared = np.sort(jumps)[(len(jumps) - 1) // 2]
            others = np.any(groups, axis=0) & (noise < shared)
            noise[others], examined[others] = shared, False
            pending = np.union1d(pending, np.flatnonzero(others))
    else:
        settled &= examined | ~np.isin(statuses(claimed, slopes), ("wrong", "kink"))
    slopes.uncertainty[~settled] = np.inf
    return slopes


def estimate(lines: Lines) -> ndarray:
    """Measure slopes that nobody has claimed: a plain central difference serves as the claim."""
    right, left = _secants(lines, np.arange(len(lines.origin)), _TYPICAL_STEP * lines.scale)
    guess = np.nan_to_num((right + left) / 2, posinf=0, neginf=0)
    return measure(lines, guess).numeric


def _secants(lines: Lines, which: ndarray, step: ndarray) -> tuple[ndarray, ndarray]:
    origin = lines.origin[which]
    return (lines.values(which, step) - origin) / step, (origin - lines.values(which, -step)) / step


def _rounding(lines: Lines, which: ndarray, noise: ndarray, steepness: ndarray, step: ndarray | float) -> ndarray:
    """The error of one value: from the function's own last digit, and from that of its argument."""
    return noise[which] + lines.eps * (np.abs(lines.origin[which]) + steepness * (lines.position[which] + step))


def _glance(lines: Lines, claimed: ndarray, noise: ndarray) -> tuple[Slopes, ndarray]:
    """Try the shortest step that could confirm each claim. Six digits do not agree by chance, so most end here."""
    every, size = np.arange(len(claimed)), np.abs(claimed)
    rounding, tolerance = _rounding(lines, every, noise, size, 0), lines.precision * size
    step = np.clip(2.3 * rounding / tolerance, _LEAST_STEP * lines.scale, 1.1e-3 * lines.scale)
    step = np.where(size == 0, lines.reach / 101, step)
    tolerance = np.where(size == 0, 4 * rounding / step, tolerance)
    right = (lines.values(every, step) - lines.origin) / step
    # One side can confirm a claim, less one digit, which halves a long check. Kinks need both, and most sit at 0.
    eligible = (size > 0) & (lines.position > 0) & (len(every) > _FEW_LINES)
    confirmed = eligible & (np.abs(right - claimed) <= 10 * tolerance)
    tolerance = np.where(confirmed, 10 * tolerance, tolerance)
    left, both = right.copy(), np.flatnonzero(~confirmed)
    left[both] = (lines.origin[both] - lines.values(both, -step[both])) / step[both]
    numeric, gap = (right + left) / 2, right - left
    agrees = (np.abs(numeric - claimed) <= tolerance) & (np.abs(gap) <= np.maximum(0.1 * size, tolerance))
    return Slopes(numeric, tolerance, np.where(agrees, 0, gap), step), np.flatnonzero(~agrees)


def _best_climb(lines: Lines, which: ndarray, claimed: ndarray, steepness: ndarray, noise: ndarray) -> list[ndarray]:
    """Hidden rounding can end a climb early, so vaguely that a small error passes. Allow those lines more of it."""
    found = _climb(lines, which, claimed, steepness, noise)
    slopes, claims = Slopes(*found[:4]), claimed[which]
    apart = np.abs(claims - slopes.numeric) > 10 * lines.precision[which] * np.abs(claims)
    vague = np.flatnonzero(apart & (statuses(claims, slopes) == "right"))
    if vague.size:
        more = _MORE_NOISE * _rounding(lines, np.arange(len(claimed)), noise, steepness, 0)
        again = _climb(lines, which[vague], claimed, steepness, more)
        closer = again[-1] & (Slopes(*again[:4]).uncertainty < slopes.uncertainty[vague])
        for column, values in zip(found, again, strict=True):
            column[vague[closer]] = values[closer]
    return found


def _climb(lines: Lines, which: ndarray, claimed: ndarray, steepness: ndarray, noise: ndarray) -> list[ndarray]:
    """Return the fields of `Slopes`, the step that ended each climb, the curvature, and whether three steps agreed."""
    claimed, scale, steepness = claimed[which], lines.scale[which], steepness[which]
    reach, precision = lines.reach[which], lines.precision[which]
    step = 1e3 * _rounding(lines, which, noise, steepness, 0) / steepness
    step = np.clip(step, _LEAST_STEP * scale, np.where(lines.eps > EPS, 1e-4, _TYPICAL_STEP) * scale)
    best = Slopes(np.full(len(which), np.nan), np.full(len(which), np.inf), np.zeros(len(which)), step.copy())
    low, high = np.full((2, len(which)), -np.inf), np.full((2, len(which)), np.inf)  # for the slope and the gap
    bend, rungs, live = np.zeros(len(which)), np.zeros(len(which), int), np.arange(len(which))
    for rung in range(_RUNGS):
        right, left = _secants(lines, which[live], step[live])
        width = 4 * _rounding(lines, which[live], noise, np.maximum(abs(right), abs(left)), step[live]) / step[live]
        # Curvature parts the two secants in proportion to the step. What is left of that at step 0 is a kink.
        found = np.array([(right + left) / 2, (_RATIO * bend[live] - (right - left)) / (_RATIO - 1)])
        widths = np.array([width, 3 * _RATIO * width if rung else np.full(len(live), np.inf)])
        low[:, live], high[:, live] = (
            np.maximum(low[:, live], found - widths),
            np.minimum(high[:, live], found + widths),
        )
        fits = (low[:, live] <= high[:, live]).all(axis=0) & np.isfinite(width)
        live, (numeric, gap), width = live[fits], found[:, fits], width[fits]
        tolerance = precision[live] * np.abs(numeric) + lines.slack[which[live]]
        bend[live], rungs[live] = (right - left)[fits], rung + 1
        best.numeric[live], best.gap[live], best.step[live] = numeric, gap if rung else 0, step[live]
        best.uncertainty[live] = 2 * _RATIO * width + tolerance
        confirmed = (np.abs(numeric - claimed[live]) + np.abs(gap) <= tolerance) & (width <= 10 * tolerance)
        live = live[~(confirmed & (rung >= 2)) & (step[live] * _RATIO <= reach[live])]
        step[live] *= _RATIO
        if not live.size:
            break
    return [*best, step, bend / best.step, rungs >= 3]


def _jumps(lines: Lines, which: ndarray, slope: ndarray, curvature: ndarray, distance: ndarray) -> ndarray:
    """Bisect towards the place where each line leaves its parabola fastest, and return the jump that is left."""

    def residual(step: ndarray) -> ndarray:
        return lines.values(which, step) - lines.origin[which] - step * (slope + curvature * step / 2)

    def search(far: ndarray) -> ndarray:
        near, at_near, at_far = np.zeros(len(which)), np.zeros(len(which)), residual(far)
        for _ in range(_HALVINGS):
            middle = (near + far) / 2
            at_middle = residual(middle)
            outer = np.abs(at_far - at_middle) > np.abs(at_middle - at_near)
            near, at_near = np.where(outer, (middle, at_middle), (near, at_near))
            far, at_far = np.where(outer, (far, at_far), (middle, at_middle))
        return np.nan_to_num(np.abs(at_far - at_near), posinf=0)

    return np.maximum(search(distance), search(-distance))


def _largest(values: ndarray, among: ndarray, count: int) -> ndarray:
    candidates = np.flatnonzero(among)
    return candidates[np.argsort(-values[candidates], kind="stable")[:count]]

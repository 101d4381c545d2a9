"""Schedules: functions from the step count, which starts at 0, to a rate."""

import math

import numpy as np

from fnn_functional.core.errors import positive_number, real_number, whole_number
from fnn_functional.optim.parts import Rate, Schedule


def step_decay(rate: float, every: int, factor: float = 0.1) -> Schedule:
    """Multiply the rate by `factor` after each `every` steps.

    >>> [step_decay(1.0, every=2, factor=0.5)(step) for step in range(5)]
    [1.0, 1.0, 0.5, 0.5, 0.25]
    """
    rate, every, factor = real_number("rate", rate), whole_number("every", every, 1), positive_number("factor", factor)
    return lambda step: rate * factor ** (step // every)


def exponential_decay(rate: float, every: int, factor: float = 0.1) -> Schedule:
    """Lower the rate smoothly, by `factor` over each `every` steps.

    >>> exponential_decay(1.0, every=2, factor=0.25)(1)
    0.5
    """
    rate, every, factor = real_number("rate", rate), whole_number("every", every, 1), positive_number("factor", factor)
    return lambda step: rate * factor ** (step / every)


def cosine_decay(rate: float, steps: int, final: float = 0.0) -> Schedule:
    """Fall along half a cosine to the rate `final` at `steps`, and stay there (Loshchilov and Hutter, 2017).

    >>> [float(cosine_decay(1.0, steps=2)(step)) for step in range(4)]
    [1.0, 0.5, 0.0, 0.0]
    """
    rate, steps, final = real_number("rate", rate), whole_number("steps", steps, 1), real_number("final", final)
    return lambda step: final + (rate - final) * 0.5 * (1 + np.cos(math.pi * np.minimum(step / steps, 1)))


def warmup(rate: Rate, steps: int) -> Schedule:
    """Rise in a line from 0 over `steps`, then follow `rate`. A schedule starts from its own step 0 at that point.

    >>> [float(warmup(1.0, steps=2)(step)) for step in range(4)]
    [0.0, 0.5, 1.0, 1.0]
    """
    rate, steps = rate if callable(rate) else real_number("rate", rate), whole_number("steps", steps, 1)
    return lambda step: np.minimum(step / steps, 1) * (rate(np.maximum(step - steps, 0)) if callable(rate) else rate)

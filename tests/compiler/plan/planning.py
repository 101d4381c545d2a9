"""Plans for a fixed instruction set, so that the tests say the same on any machine."""

from functools import cache

import numpy as np

import fnn_functional as ff
from fnn_functional.compiler.plan import make_plan
from fnn_functional.compiler.trace import trace
from tests.compiler.programs import random_step
from tests.compiler.rigs import VARIANTS, rigged

TARGET = VARIANTS["avx2"]


def ones(*shape):
    return np.ones(shape, np.float32)


def step_program(step, carry, item=None):
    return trace([lambda carry, item, *_: (step(carry, item), None, False)], carry, item).program


def function_program(function, *arguments):
    return trace([lambda _, arguments, *__: (None, function(*arguments), False)], None, arguments).program


@cache
def training_program(sizes, rows):
    model, optimizer = ff.mlp(sizes, "tanh"), ff.adam(0.01)
    state, batch = ff.start(optimizer, ff.init(model, dtype="float32")), (ones(rows, sizes[0]), ones(rows, sizes[-1]))
    return step_program(lambda state, batch: ff.step(model, optimizer, state, batch), state, batch)


@cache
def plan_of(program):
    return make_plan(program, TARGET)


@cache
def many_plans():
    """Of real networks as they are planned, and of random steps with random choices."""
    networks = [((2, 2, 1), 4), ((10, 32, 32, 3), 5001), ((300, 512, 10), 64)]
    plans = [plan_of(training_program(*network)) for network in networks]
    for rng in map(np.random.default_rng, range(25)):
        step, carry = random_step(rng, [9, 70], 12)
        program = trace([lambda carry, *_, step=step: (*step(carry, None), False)], carry, None).program
        with rigged(rng):
            plans.append(make_plan(program, TARGET))
    return plans


def kernels_of(plan):
    return [kernel for stage in plan.phases[0] for kernel in stage.kernels]


def values_of(plan, op=None):
    return [value for kernel in kernels_of(plan) for value in kernel.values if op in (None, value.op)]

"""Machine code against NumPy, on random programs, shapes, dtypes, carries, plans, instruction sets and threads."""

from graphlib import TopologicalSorter
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fnn_functional as ff
from fnn_functional.compiler import target
from fnn_functional.compiler.arena import ArenaMap
from fnn_functional.compiler.emit import loops
from fnn_functional.compiler.emit.elementwise import OPERATIONS
from fnn_functional.compiler.interpreter import run_phase
from fnn_functional.compiler.native import lowered
from fnn_functional.compiler.plan import make_plan
from fnn_functional.compiler.trace import trace
from tests.compiler.programs import random_function, random_step
from tests.compiler.rigs import VARIANTS, rigged

seeds = st.integers(0, 2**32 - 1)
sizes = st.lists(st.sampled_from([1, 2, 3, 4, 5, 8, 9, 16, 17, 23, 33, 64, 70, 131]), min_size=2, max_size=3)


def assert_same(got, expected):
    for a, b in zip(ff.tree_leaves(got), ff.tree_leaves(expected), strict=True):
        np.testing.assert_array_equal(a, b, strict=True)


def traced(function, inputs):
    return trace([lambda carry, arguments, *_: (None, function(*arguments), False)], None, inputs)


def check_function(seed, sizes, variant, random_plan):
    rng = np.random.default_rng(seed)
    function, inputs = random_function(rng, sizes, 14)
    with rigged(rng if random_plan else None, variant):
        assert_same(ff.jit(function)(*inputs), function(*inputs))


def check_step(seed, sizes, variant, random_plan):
    rng = np.random.default_rng(seed)
    step, carry = random_step(rng, sizes, 12)
    with rigged(rng if random_plan else None, variant):
        assert_same(ff.scan(ff.jit(step), carry, range(4)), ff.scan(step, carry, range(4)))


@pytest.mark.parametrize("check", [check_function, check_step])
@settings(max_examples=40)
@given(seed=seeds, sizes=sizes, random_plan=st.booleans())
def test_machine_code_equals_numpy(check, variant, seed, sizes, random_plan):
    check(seed, sizes, variant, random_plan)


def ignoring_the_carry(kernels):
    return list(TopologicalSorter({kernel: [other for other, _ in kernel.after] for kernel in kernels}).static_order())


FAULTS = {
    "a wrong operation": (check_function, mock.patch.dict(OPERATIONS, maximum=OPERATIONS["minimum"])),
    "a sum that starts from 1": (check_function, mock.patch.object(loops, "_neutral", lambda value: 1)),
    "a carry overwritten too soon": (
        check_step,
        mock.patch("fnn_functional.compiler.plan.order_carry_writes", ignoring_the_carry),
    ),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_planted_fault_is_found(name):
    check, fault = FAULTS[name]
    with fault, pytest.raises(AssertionError, match="Arrays are not equal"):
        for seed in range(60):
            check(seed, [5, 17], None, random_plan=True)  # its code is not cached


def test_random_plans_have_threads_blocks_and_partial_sums():
    found, sizes = set(), [9, 70]
    for seed in range(20):
        rng = np.random.default_rng(seed)
        function, inputs = random_function(rng, sizes, 14)
        with rigged(rng) as teams:
            ff.jit(function)(*inputs)
            (stages,) = make_plan(traced(function, inputs).program, target.host()).phases
        found |= {f"team of {size}" for size in teams}
        for stage in stages:
            sums = any(stage.axis not in value.kept for kernel in stage.kernels for value in kernel.outputs)
            found |= {"sums over blocks"} if sums and stage.blocks > stage.shards else set()
            found |= {"shared blocks"} if len(stage.kernels) > 1 else set()
            found |= {"one thread for all"} if stage.solo else set()
    assert found >= {"team of 2", "team of 3", "sums over blocks", "shared blocks", "one thread for all"}


@pytest.mark.parametrize("name, register", [("sse2", "xmm"), ("avx2", "ymm"), ("avx512", "zmm"), ("neon", ".4s")])
def test_a_training_step_compiles_to_each_instruction_set(name, register):
    model, optimizer = ff.mlp((20, 70, 40, 3), ("gelu", "sin"), loss="ce", dropout=0.1), ff.adam(0.01)
    state = ff.start(optimizer, ff.init(model, dtype="float32"))
    batch = np.ones((300, 20), np.float32), np.zeros(300, int)
    program = trace([lambda state, batch, *_: (ff.step(model, optimizer, state, batch), None, False)], state, batch)[0]
    plan = make_plan(program, VARIANTS[name])
    module, machine = lowered(plan, ArenaMap(plan))
    assert plan.threads > 1 and register in machine.emit_assembly(module)


@given(seed=seeds, sizes=sizes)
def test_random_programs_compile_for_arm(seed, sizes):
    plan = make_plan(traced(*random_function(np.random.default_rng(seed), sizes, 14)).program, VARIANTS["neon"])
    module, machine = lowered(plan, ArenaMap(plan))
    assert machine.emit_object(module).startswith(b"\x7fELF")


@settings(max_examples=150)
@given(seed=seeds, sizes=sizes)
def test_the_traced_program_means_what_numpy_does(seed, sizes):
    function, inputs = random_function(np.random.default_rng(seed), sizes, 14)
    program, arrays, *_ = traced(function, inputs)
    leaves = {("argument", place): array for place, array in enumerate(inputs)}
    for node in program.nodes:
        if node.op in ("constant", "table"):
            leaves[node.op, node.detail] = arrays[node.detail if node.op == "constant" else node.detail[0]]
    stored = run_phase(program, 0, leaves)
    for place, expected in enumerate(function(*inputs)):
        if np.size(expected):
            np.testing.assert_array_equal(stored["output", place], np.squeeze(expected), strict=True)

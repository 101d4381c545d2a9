"""Ways to run the compiler that make its faults show."""

import ctypes
import math
import mmap
from contextlib import ExitStack, contextmanager
from unittest import mock

import numpy as np

from fnn_functional.compiler import machine, native, target, team
from fnn_functional.compiler.plan import layouts, memory, splits, stages

X86 = "x86_64-unknown-linux-gnu"
VARIANTS = {
    "sse2": target.describe(X86, "x86-64", "+sse2"),
    "avx2": target.describe(X86, "x86-64", "+avx,+avx2,+fma"),
    "avx512": target.describe(X86, "x86-64", "+avx,+avx2,+fma,+avx512f,+avx512vl,+avx512dq,+avx512bw"),
    "neon": target.describe("aarch64-unknown-linux-gnu", "generic", "+neon"),
}


def can_run(variant):
    host = target.host()
    same_family = variant.triple.split("-")[0] == host.triple.split("-")[0]
    return same_family and set(variant.features.split(",")) <= set(host.features.split(","))


def fenced(size):
    """Bytes that end where a page that cannot be touched begins, and start after another."""
    pages = -(-size // mmap.PAGESIZE) + 2
    block = np.frombuffer(mmap.mmap(-1, pages * mmap.PAGESIZE), np.uint8)
    for page in (0, pages - 1):
        start = ctypes.c_void_p(block.ctypes.data + page * mmap.PAGESIZE)
        assert ctypes.CDLL(None).mprotect(start, ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    return block[-mmap.PAGESIZE - size : -mmap.PAGESIZE]


def _poisoned_arena(layout, threads):
    """Fenced, with NaN in all the padding."""
    block = fenced(layout.size(threads))
    block[layout.shared :] = 0xFF
    block[layout.private :].reshape(threads, -1)[:, : machine.arena.COUNTER_BYTES] = 0
    return block


@contextmanager
def rigged(rng=None, variant=None, threads=3):
    """Use threads for any job, on a poisoned arena. With `rng`, choose layouts, cuts and blocks at random.

    Yields a list, which gets the size of each team that runs.
    """
    teams = []

    def run_together(work, threads, *rest):
        teams.append(threads)
        return team.run_together(work, threads, *rest)

    def at_random(options, terms, starts):
        # Half of the time neighbours agree, as they do in real plans.
        shared = rng.random() < 0.5

        def choose(choices):
            return (
                max(choices, key=lambda axis: axis.length if axis else 0)
                if shared and rng.random() < 0.8
                else choices[rng.integers(len(choices))]
            )

        return [{variable: choose(choices) for variable, choices in options.items()}]

    def blocked(kernels, axis):
        # Left to itself, the planner gives arrays this small one block for each thread.
        granule = math.lcm(*[kernel.granule(axis, {}) for kernel in kernels])
        stage = stages.Stage(kernels, axis, granule * int(rng.integers(1, max(axis.length // (4 * granule), 1) + 1)))
        stage.shards = min(int(rng.choice([2, 2, 4, 8])), 1 << (stage.blocks.bit_length() - 1))
        return stage

    patches = [
        mock.patch.object(machine, "run_together", run_together),
        mock.patch.object(machine, "new_arena", _poisoned_arena),
        mock.patch.object(machine, "_TEAM_SECONDS", 0),
        mock.patch.object(machine, "thread_limit", lambda: threads),
        mock.patch.object(team.Crowding, "resting", False),
    ]
    if variant:
        patches.append(mock.patch.object(target, "host", lambda: variant))
    if rng:
        patches += [mock.patch.object(module, "minimise", at_random) for module in (layouts, splits)]
        patches += [mock.patch.object(splits, "BARRIER_CYCLES", 0), mock.patch.object(splits, "_LEAST_GAIN", -1e9)]
        patches += [mock.patch.object(stages, "_blocked", blocked)]
        patches += [mock.patch.object(memory, "_PRIVATE_BYTES", rng.choice([500, memory._PRIVATE_BYTES]))]
        patches += [mock.patch.object(native, "_compile", native._compile.__wrapped__)]
    with ExitStack() as stack:
        for patch in patches:
            stack.enter_context(patch)
        yield teams

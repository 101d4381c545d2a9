from itertools import combinations

import numpy as np

from fnn_functional.compiler.plan.memory import results, shard_bytes
from fnn_functional.compiler.program import LEAVES
from tests.compiler.plan.planning import function_program, kernels_of, many_plans, ones, plan_of, training_program


def end(buffer):
    return buffer.offset + (buffer.shards - 1) * shard_bytes(buffer) + buffer.size


def overlap(a, b):
    return a.shared == b.shared and a.offset < end(b) and b.offset < end(a)


def touched(plan, kernels):
    """The buffers that the kernels (read, write)."""
    buffers = plan.memory.buffers
    read = {buffers[use.value] for kernel in kernels for use in kernel.inputs if use.value in buffers}
    return read, {buffers[value] for kernel in kernels for value in kernel.outputs}


def test_live_buffers_never_overlap():
    for plan in many_plans():
        buffers, kernels = plan.memory.buffers, kernels_of(plan)
        uses = {buffer: [-1, len(kernels)] if value.op in LEAVES else [] for value, buffer in buffers.items()}
        uses |= {buffers[value]: [-1, len(kernels)] for value in plan.inputs}
        for stage in plan.phases[0]:
            for kernel in stage.kernels:
                for buffer in set.union(*touched(plan, [kernel])):
                    # All but a block's own buffers must last while the stage goes through its other blocks.
                    uses[buffer] += map(kernels.index, [kernel] if buffer.local else stage.kernels)
        for value in results(plan.phases[0]):
            uses[buffers[value]].append(len(kernels))
        for a, b in combinations(uses, 2):
            assert not overlap(a, b) or max(uses[a]) < min(uses[b]) or max(uses[b]) < min(uses[a])


def test_a_barrier_parts_a_write_to_shared_memory_from_any_other_use():
    for plan in many_plans():
        read, written = set(), set()
        for stage in plan.phases[0] * 2 if plan.threads > 1 else ():  # one step runs into the next
            reads, writes = ({buffer for buffer in some if buffer.shared} for some in touched(plan, stage.kernels))
            assert not any(overlap(a, b) for a in writes for b in read | written)
            assert not any(overlap(a, b) for a in reads for b in written)
            read, written = (set(), set()) if stage.barrier else (read | reads, written | writes)


def test_every_buffer_lies_inside_its_part_of_the_arena():
    for memory in (plan.memory for plan in many_plans()):
        for buffer in memory.buffers.values():
            assert 0 <= buffer.offset < end(buffer) <= (memory.shared_bytes if buffer.shared else memory.private_bytes)


def test_a_long_chain_reuses_its_memory():
    def size(depth):
        def chain(a, w):
            for _ in range(depth):
                a = np.tanh(a @ w)
            return a

        memory = plan_of(function_program(chain, ones(16, 16), ones(16, 16))).memory
        return memory.shared_bytes + memory.private_bytes

    assert size(24) < 2 * size(3)


def test_the_hidden_layers_of_a_large_batch_are_never_held_whole():
    memory = plan_of(training_program((4, 128, 128, 1), 100_000)).memory
    assert memory.shared_bytes + memory.private_bytes < 100_000 * 128 * 4 / 4

"""From a program to a plan: which loops run, in what order, on which threads, over which memory.

Every choice depends on shapes and the target alone, never on timing or on the number of cores, so results repeat.
"""

from typing import NamedTuple

from fnn_functional.compiler.plan.axes import Value, name_axes
from fnn_functional.compiler.plan.fusion import fuse
from fnn_functional.compiler.plan.layouts import choose_layouts
from fnn_functional.compiler.plan.memory import Memory, lay_out
from fnn_functional.compiler.plan.ordering import order_carry_writes
from fnn_functional.compiler.plan.splits import choose_splits
from fnn_functional.compiler.plan.stages import Stage, form_stages
from fnn_functional.compiler.program import Program
from fnn_functional.compiler.target import Target


class Plan(NamedTuple):
    target: Target
    inputs: list[Value]
    phases: list[list[Stage]]
    memory: Memory
    threads: int  # the most that have anything to do
    cycles: list[float]  # a rough cost of each phase on one thread


def make_plan(program: Program, target: Target) -> Plan:
    inputs, phases = name_axes(program)
    phases = choose_layouts(inputs, phases, target)
    staged = []
    for values in phases:
        kernels = order_carry_writes(fuse(values, target))
        staged.append(form_stages(kernels, choose_splits(kernels)))
    threads = max(stage.shards for stages in staged for stage in stages)
    cycles = [sum(kernel.cycles() for stage in stages for kernel in stage.kernels) for stages in staged]
    return Plan(target, inputs, staged, lay_out(inputs, staged), threads, cycles)

from graphlib import TopologicalSorter

import numpy as np

import fnn_functional as ff
from fnn_functional.compiler.plan.axes import name_axes
from fnn_functional.compiler.plan.fusion import fuse
from tests.compiler.plan.planning import TARGET, function_program, ones, step_program, training_program


def array_kernels(program):
    """Without those that work on single numbers, such as the status."""
    return [kernel for kernel in fuse(name_axes(program)[1][0], TARGET) if kernel.lead.axes]


def test_adams_update_of_a_leaf_is_one_kernel():
    optimizer = ff.adam(0.01)
    state = ff.start(optimizer, ones(30, 20))
    (kernel,) = array_kernels(step_program(lambda *args: ff.apply_gradients(optimizer, *args), state, ones(30, 20)))
    assert [value.op for value in kernel.outputs] == ["store"] * 3  # the weight and its two moments


def test_a_chain_and_its_sum_keep_nothing_else_in_memory():
    (kernel,) = array_kernels(function_program(lambda a, b: (np.exp(a - b) ** 2).sum(), ones(9, 5), ones(5)))
    assert [value.op for value in kernel.outputs] == ["reduce"]


def test_a_broadcast_operand_is_computed_once():
    kernels = array_kernels(function_program(lambda a, b: a * np.exp(b), ones(9, 5), ones(5)))
    assert [len(kernel.lead.axes) for kernel in kernels for value in kernel.values if value.detail == "exp"] == [1]


def test_sums_along_different_axes_get_loops_of_their_own():
    kernels = array_kernels(function_program(lambda a: (np.exp(a).sum(0), np.exp(a).sum(1)), ones(9, 5)))
    assert sum(kernel.lead.op == "reduce" for kernel in kernels) == 2


def test_each_value_is_in_one_kernel_and_kernels_make_no_cycle():
    _, (values,) = name_axes(training_program((5, 7, 7, 3), 100))
    kernels = fuse(values, TARGET)
    assert sorted(id(value) for kernel in kernels for value in kernel.values) == sorted(map(id, values))
    order = TopologicalSorter({kernel: [other for other, _ in kernel.after] for kernel in kernels}).static_order()
    assert set(order) == set(kernels)

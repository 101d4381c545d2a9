import numpy as np

from fnn_functional.compiler.plan import make_plan
from tests.compiler.plan.planning import TARGET, function_program, many_plans, ones, plan_of, training_program


def cuts_of_products(plan):
    """The length of the axis along which each product is cut."""
    stages = plan.phases[0]
    return [s.axis and s.axis.length for s in stages for kernel in s.kernels if kernel.lead.op == "product"]


def test_a_small_step_is_not_cut():
    assert plan_of(training_program((2, 2, 1), 4)).threads == 1


def test_a_small_network_with_many_rows_is_cut_by_rows():
    assert set(cuts_of_products(plan_of(training_program((10, 32, 32, 3), 5001)))) == {5001}


def test_large_weights_with_few_rows_are_cut_along_the_weights():
    assert set(cuts_of_products(plan_of(training_program((600, 700, 500), 8)))) <= {600, 700, 500}


def test_an_axis_that_is_read_backwards_is_not_cut():
    def threads(function):
        return plan_of(function_program(function, ones(100_000))).threads

    assert threads(np.tanh) > 1 and threads(lambda a: np.tanh(a[::-1])) == 1


def test_a_kernel_is_cut_only_along_an_axis_of_its_own():
    cuts = [(s.axis, k) for plan in many_plans() for s in plan.phases[0] if s.axis for k in s.kernels]
    assert cuts and all(axis in kernel.lead.axes for axis, kernel in cuts)


def test_the_plan_does_not_depend_on_the_threads_at_hand(monkeypatch):
    def outline(threads):
        monkeypatch.setenv("FNN_NUM_THREADS", threads)
        (stages,) = make_plan(training_program((10, 32, 32, 3), 5001), TARGET).phases
        return [(stage.axis, stage.block, stage.shards, len(stage.kernels)) for stage in stages]

    assert outline("1") == outline("16")

import pytest

from fnn_functional.compiler.plan.axes import name_axes
from fnn_functional.compiler.plan.fusion import fuse
from fnn_functional.compiler.plan.ordering import order_carry_writes
from tests.compiler.plan.planning import TARGET, kernels_of, many_plans, ones, step_program, training_program


def copies(program):
    kernels = fuse(name_axes(program)[1][0], TARGET)
    return len(order_carry_writes(kernels)) - len(kernels)


@pytest.mark.parametrize(
    "step, expected",
    [
        pytest.param(lambda a, b: (a + 1, b * b), 0, id="in place"),
        pytest.param(lambda a, b: (a + 1, a), 0, id="previous value"),
        pytest.param(lambda a, b: (a @ a, b), 0, id="product"),
        pytest.param(lambda a, b: (b, a), 1, id="swap"),
        pytest.param(lambda a, b: (a[::-1], b), 1, id="reversal"),
    ],
)
def test_a_copy_is_made_only_where_no_order_will_do(step, expected):
    assert copies(step_program(lambda carry, _: step(*carry), (ones(4, 4), ones(4, 4)))) == expected


def test_a_training_step_updates_its_state_in_place():
    assert copies(training_program((5, 7, 7, 3), 100)) == 0


def test_no_kernel_reads_a_leaf_after_it_is_overwritten_or_a_value_before_it_is_made():
    for plan in many_plans():
        overwritten, unmade = set(), {value for kernel in kernels_of(plan) for value in kernel.values}
        for kernel in kernels_of(plan):
            assert not {use.value for use in kernel.inputs} & (overwritten | unmade)
            overwritten |= {value.home for value in kernel.outputs}
            unmade -= set(kernel.outputs)

import numpy as np
import pytest

from fnn_functional.compiler.plan.axes import name_axes
from tests.compiler.plan.planning import function_program, ones, step_program, training_program


def test_the_rows_of_a_batch_have_one_name_through_a_whole_step():
    _, (values,) = name_axes(training_program((5, 7, 7, 3), 100))
    assert len({axis for value in values for axis in value.axes if axis.length == 100}) == 1


def test_unrelated_axes_of_one_length_stay_apart():
    (a, b), _ = name_axes(function_program(np.matmul, ones(4, 4), ones(4, 4)))
    assert a.axes[1] == b.axes[0] and len({*a.axes, *b.axes}) == 3


@pytest.mark.parametrize("function", [lambda a: a + a.T, lambda a: a @ a, lambda a: a + a @ a, lambda a: a - a.sum(1)])
def test_no_value_has_one_name_twice(function):
    inputs, (values,) = name_axes(function_program(function, ones(4, 4)))
    assert all(len(set(value.axes)) == len(value.axes) for value in [*inputs, *values])


def test_a_store_to_the_carry_has_the_axes_of_its_home():
    (leaf,), (values,) = name_axes(step_program(lambda a, _: a.T + 1, ones(4, 4)))
    assert [value.kept for value in values if value.home is leaf] == [leaf.kept]


def test_a_reversed_read_does_not_follow_its_axis():
    _, (values,) = name_axes(function_program(lambda a: a + a[::-1], ones(6)))
    (total,) = (value for value in values if value.detail == "add")
    assert [use.follows(total.axes[0]) for use in total.operands] == [True, False]

import numpy as np

from tests.compiler.plan.planning import function_program, many_plans, ones, plan_of, training_program, values_of


def tanh_vectors(plan):
    return [value.vector.length for value in values_of(plan, "map") if value.detail == "tanh"]


def test_a_narrow_layer_is_vectorised_along_the_rows():
    assert tanh_vectors(plan_of(training_program((3, 3, 3, 1), 1000))) == [1000, 1000]


def test_a_wide_layer_with_few_rows_is_vectorised_along_its_width():
    assert tanh_vectors(plan_of(training_program((64, 256, 64), 3))) == [256]


def test_only_operands_that_disagree_are_transposed():
    def transposes(function):
        return len(values_of(plan_of(function_program(function, ones(64, 64))), "transpose"))

    assert transposes(lambda a: np.exp(a) + a) == 0
    assert transposes(lambda a: a + a.T) == 1
    assert transposes(lambda a: (a + a.T, a * a.T)) == 1


def test_a_loop_reads_its_vectors_from_contiguous_memory():
    reads = [
        (use.value.kept[place], use.value.inner)
        for plan in many_plans()
        for value in values_of(plan)
        for use in value.operands
        if (place := use.place_of(value.vector)) is not None and use.value.op != "table"
    ]
    assert reads and all(axis == contiguous for axis, contiguous in reads)

import pytest

from tests.compiler.plan.planning import function_program, many_plans, ones, plan_of, training_program


def stages_with(plan, test):
    return {stage for stage in plan.phases[0] for kernel in stage.kernels if any(map(test, kernel.values))}


def test_a_blocks_forward_and_backward_passes_share_a_stage():
    (stage,) = stages_with(plan_of(training_program((10, 32, 32, 3), 50_000)), lambda value: value.op == "product")
    assert stage.blocks > stage.shards > 1


def test_the_reader_of_a_sum_over_blocks_waits_for_a_later_stage():
    plan = plan_of(function_program(lambda a: a - a.sum(), ones(1_000_000)))
    (summing,), (subtracting,) = (stages_with(plan, lambda v, d=d: v.detail == d) for d in ("add", "subtract"))
    assert summing.axis and plan.phases[0].index(summing) < plan.phases[0].index(subtracting)


@pytest.mark.parametrize("rows", [2000, 4097, 50_000])
def test_every_shard_has_a_block_and_blocks_hold_whole_vectors(rows):
    cut = [stage for stage in plan_of(training_program((10, 32, 32, 3), rows)).phases[0] if stage.axis]
    assert cut
    for stage in cut:
        assert stage.shards <= stage.blocks
        assert all(stage.block % kernel.granule(stage.axis, stage.lengths) == 0 for kernel in stage.kernels)


def test_within_a_stage_a_kernel_needs_only_its_own_block_of_another():
    links = [
        use.follows(stage.axis)
        for plan in many_plans()
        for stage in plan.phases[0]
        for kernel in stage.kernels
        for other, use in kernel.after
        if other in stage.kernels
    ]
    assert links and all(links)

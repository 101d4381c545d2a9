"""Choose the axis along which each kernel is cut into blocks, if any.

Kernels that are cut along one axis pass their blocks on in cache. Any other reader has to wait at a barrier and fetch
from another core. So a network with small weights is cut by rows from end to end, and one with large weights is cut
layer by layer, along the weights.
"""

from collections import Counter
from functools import partial

from fnn_functional.compiler.plan.axes import Axis, Use
from fnn_functional.compiler.plan.costs import ceil_div, round_up
from fnn_functional.compiler.plan.fusion import Kernel
from fnn_functional.compiler.plan.search import Choice, Term, minimise

REMOTE_CYCLES_A_BYTE = 0.16  # to read what another core wrote
_WAIT_CYCLES = 100  # one reader's share of a barrier
_TEAM_CYCLES = 2500  # the least that two threads must gain


def _candidates(kernel: Kernel) -> list[Axis]:
    lead = kernel.lead
    if lead.op == "reshape":
        return []
    axes = lead.kept if lead.op in ("take", "concatenate") else lead.axes
    # The last block may run over the end, which is safe only going forwards.
    barred = [index.axis for use in kernel.inputs for index in use.indices if index.step != 1]
    barred += [lead.axes[lead.detail[0]]] if lead.op == "concatenate" else []
    return [axis for axis in axes if axis not in barred and axis.length > kernel.granule(axis, {})]


def in_step(axis: Axis | None, other: Axis | None, use: Use) -> bool:
    """Whether two kernels that are cut along these axes can share a value block by block."""
    return axis == other and (axis is None or use.follows(axis))


def _own_cycles(kernel: Kernel, axis: Axis | None) -> float:
    if axis is None:
        return kernel.cycles()
    half = round_up(ceil_div(axis.length, 2), kernel.granule(axis, {}))
    partial_sums = sum(value.nbytes for value in kernel.outputs if axis not in value.kept)
    return kernel.cycles({axis: half}) + partial_sums / 32


def _handover_cycles(writer: Kernel, reader: Kernel, use: Use, choice: Choice) -> float:
    written, read = choice[writer], choice[reader]
    if written is None or in_step(written, read, use):
        return 0
    share = (0.5 if written in use.value.kept else 1) * (1 if use.place_of(read) is None else 0.5)
    return _WAIT_CYCLES + share * use.value.nbytes * REMOTE_CYCLES_A_BYTE


def choose_splits(kernels: list[Kernel]) -> dict[Kernel, Axis | None]:
    unsplit: dict[Kernel, Axis | None] = dict.fromkeys(kernels)
    alone = sum(kernel.cycles() for kernel in kernels)
    if alone < 2 * _TEAM_CYCLES:
        return unsplit
    costs = {kernel: {axis: _own_cycles(kernel, axis) for axis in (None, *_candidates(kernel))} for kernel in kernels}
    writers = {value.home or value: kernel for kernel in kernels for value in kernel.outputs}
    terms = [Term([kernel], partial(lambda k, choice: costs[k][choice[k]], kernel)) for kernel in kernels]
    terms += [
        Term([writers[use.value], kernel], partial(_handover_cycles, writers[use.value], kernel, use))
        for kernel in kernels
        for use in kernel.inputs
        if use.value in writers and use.value.kept + use.value.folded
    ]

    work: Counter[Axis | None] = Counter()
    for kernel in kernels:
        work.update({axis: int(costs[kernel][None]) for axis in costs[kernel] if axis})
    main = max(work, key=work.__getitem__, default=None)

    def kept(kernel: Kernel) -> list[Axis | None]:
        return [axis for axis in kernel.lead.kept if axis in costs[kernel]] or [None]

    def longest(kernel: Kernel) -> Axis | None:
        return max(kept(kernel), key=lambda axis: axis.length if axis else 0)

    rules = [
        lambda kernel: main if main in costs[kernel] else None,
        lambda kernel: main if main in kept(kernel) else longest(kernel),
        longest,
        lambda kernel: kept(kernel)[-1],
    ]
    options = {kernel: list(costs[kernel]) for kernel in kernels}
    cost, choice = minimise(options, terms, [{kernel: rule(kernel) for kernel in kernels} for rule in rules])
    return choice if cost + _TEAM_CYCLES < alone else unsplit

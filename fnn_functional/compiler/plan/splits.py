"""Choose the axis along which each kernel is cut into blocks, if any.

Kernels that are cut along one axis pass their blocks on in cache. Any other reader has to wait at a barrier and fetch
from another core. So a network with small weights is cut by rows from end to end, and one with large weights is cut
along the weights. A kernel that is not cut is run by every thread for itself.
"""

from collections import Counter
from functools import partial

from fnn_functional.compiler.plan.axes import Axis, Use, Value
from fnn_functional.compiler.plan.costs import BARRIER_CYCLES, REMOTE_CYCLES_A_BYTE, ceil_div, round_up
from fnn_functional.compiler.plan.fusion import Kernel
from fnn_functional.compiler.plan.search import Choice, Term, minimise
from fnn_functional.compiler.plan.stages import Split, in_step, levels

_LEAST_GAIN = 0.15  # of the time on one thread, to be worth a second
_STRAY_BYTES = 128  # how far a prefetcher runs on into the other thread's part of a line of an array
_CACHED_BYTES = 1 << 20  # a larger array is slow to write whole and read back, even on one core


def _candidates(kernel: Kernel) -> list[Axis]:
    lead = kernel.lead
    if lead.op == "reshape":
        return []
    axes = lead.kept if lead.op in ("take", "concatenate") else lead.axes
    # The last block may run over the end, which is safe only going forwards.
    barred = [index.axis for use in kernel.inputs for index in use.indices if index.step != 1]
    barred += [lead.axes[lead.detail[0]]] if lead.op == "concatenate" else []
    return [axis for axis in axes if axis not in barred and axis.length > kernel.granule(axis, {})]


def _stray_cycles(value: Value, axis: Axis) -> float:
    if value.inner != axis or value.rank < 2:
        return 0
    line = axis.length * value.dtype.itemsize
    return value.nbytes / line * min(_STRAY_BYTES, line / 2) * REMOTE_CYCLES_A_BYTE


def _own_cycles(kernel: Kernel, axis: Axis | None) -> float:
    if axis is None:
        return kernel.cycles()
    half = round_up(ceil_div(axis.length, 2), kernel.granule(axis, {}))
    partial_sums = sum(value.nbytes for value in kernel.outputs if axis not in value.kept)
    strays = sum(_stray_cycles(value, axis) for value in kernel.outputs if value.home)
    return kernel.cycles({axis: half}) + partial_sums / 32 + strays


def _handover_cycles(writer: Kernel, value: Value, readers: list[tuple[Kernel, Use]], choice: Choice) -> float:
    """What crosses between the cores does so once, however many kernels read it."""
    written = choice[writer]
    if written is None:
        return value.nbytes / 8 if value.nbytes > _CACHED_BYTES else 0
    apart = [(reader, use) for reader, use in readers if not in_step(written, choice[reader], use)]
    if not apart:
        return 0
    share = 1 if any(use.place_of(choice[reader]) is None for reader, use in apart) else 0.5
    share *= 0.5 if written in value.kept else 1
    return BARRIER_CYCLES / 4 + share * value.nbytes * REMOTE_CYCLES_A_BYTE + _stray_cycles(value, written)


def choose_splits(kernels: list[Kernel]) -> Split:
    uncut: Split = dict.fromkeys(kernels)
    if sum(kernel.cycles() for kernel in kernels) < 6 * BARRIER_CYCLES:
        return uncut
    costs = {kernel: {axis: _own_cycles(kernel, axis) for axis in (None, *_candidates(kernel))} for kernel in kernels}
    readers: dict[Value, list[tuple[Kernel, Use]]] = {}
    for kernel in kernels:
        for use in kernel.inputs:
            readers.setdefault(use.value, []).append((kernel, use))
    terms = [Term([kernel], partial(lambda k, choice: costs[k][choice[k]], kernel)) for kernel in kernels]
    for kernel in kernels:
        for value in kernel.outputs:
            if (its := readers.get(value.home or value)) and len(costs[kernel]) > 1:
                involved = [kernel, *(reader for reader, _ in its)]
                terms.append(Term(involved, partial(_handover_cycles, kernel, value, its)))

    work: Counter[Axis | None] = Counter()
    for kernel in kernels:
        work.update({axis: int(costs[kernel][None]) for axis in costs[kernel] if axis})
    by_work = [axis for axis, _ in work.most_common()]

    def first_of(axes: list[Axis | None]) -> Split:
        rank = {axis: place for place, axis in enumerate([*axes, None])}
        return {k: min(costs[k], key=lambda axis: rank.get(axis, len(rank))) for k in kernels}

    def total(split: Split) -> float:
        if split is uncut:
            return (1 - _LEAST_GAIN) * sum(term.cost(split) for term in terms)
        barriers = 1 + len({level for kernel, level in levels(kernels, split).items() if split[kernel]})
        return sum(term.cost(split) for term in terms) + barriers * BARRIER_CYCLES

    starts = [first_of(axes) for axes in (by_work[:1], by_work[1:], [*by_work[2:], *by_work[1:2]])]
    return min([uncut, *minimise({kernel: list(costs[kernel]) for kernel in kernels}, terms, starts)], key=total)

"""Order the kernels so that the carry can be updated in place.

A leaf may be overwritten only after all its readers have run. Where that cannot be, as when a step swaps two leaves,
the new value waits in a buffer of its own, and a last kernel copies it home.
"""

from collections import defaultdict
from dataclasses import replace
from heapq import heapify, heappop, heappush

from fnn_functional.compiler.plan.axes import Use, Value
from fnn_functional.compiler.plan.fusion import Kernel


def order_carry_writes(kernels: list[Kernel]) -> list[Kernel]:
    """Add to each kernel's `after`, and return the kernels in an order that respects it."""
    readers: dict[Value, list[tuple[Kernel, Use]]] = defaultdict(list)
    followers: dict[Kernel, list[Kernel]] = defaultdict(list)
    for kernel in kernels:
        for use in kernel.inputs:
            readers[use.value].append((kernel, use))
        for earlier, _ in kernel.after:
            followers[earlier].append(kernel)

    def wait_for(kernel: Kernel, earlier: list[tuple[Kernel, Use]]) -> None:
        kernel.after.extend(earlier)
        for other, _ in earlier:
            followers[other].append(kernel)

    copies = []
    for kernel in kernels:
        for store in kernel.outputs:
            if (home := store.home) is None:
                continue
            # A kernel loads before it stores, so it may itself read the very entry that it overwrites.
            waits = [(reader, use) for reader, use in readers[home] if reader is not kernel or use != home.whole()]
            if _descendants(kernel, followers).isdisjoint(reader for reader, _ in waits):
                wait_for(kernel, waits)
            else:
                last = replace(store, operands=[store.whole()])
                store.op, store.detail, store.home = "map", "copy", None
                copies.append(Kernel([last], kernel.target, [last]))
                wait_for(copies[-1], [(kernel, store.whole()), *readers[home]])
    return _in_order([*kernels, *copies], followers)


def _descendants(kernel: Kernel, followers: dict[Kernel, list[Kernel]]) -> set[Kernel]:
    found, pending = {kernel}, [kernel]
    while pending:
        new = set(followers[pending.pop()]) - found
        found |= new
        pending.extend(new)
    return found


def _in_order(kernels: list[Kernel], followers: dict[Kernel, list[Kernel]]) -> list[Kernel]:
    """Keep to the order of the source where there is a choice."""
    place = {kernel: number for number, kernel in enumerate(kernels)}
    waiting = {kernel: len(kernel.after) for kernel in kernels}
    ready, ordered = [place[kernel] for kernel in kernels if not kernel.after], []
    heapify(ready)
    while ready:
        ordered.append(kernels[heappop(ready)])
        for follower in followers[ordered[-1]]:
            waiting[follower] -= 1
            if not waiting[follower]:
                heappush(ready, place[follower])
    assert len(ordered) == len(kernels)
    return ordered

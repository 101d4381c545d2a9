"""Folds on the compiled engine. This module is imported on first use, like the compiler behind it."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from operator import is_
from typing import Any

import numpy as np

from fnn_functional.compiler.loop import Loop
from fnn_functional.compiler.machine import joined
from fnn_functional.compiler.trace import INT64_RANGE, CarryChanged, Step
from fnn_functional.compiler.tracer import is_copied, take_rows
from fnn_functional.core.trees import Tree, tree_leaves
from fnn_functional.data.batches import Batches
from fnn_functional.loops.runners import NumPyRunner, Stretch, stacked

Emitting = Callable[[Tree, Any], tuple[Tree, Tree]]  # (carry, item) -> (carry, output)
Picker = Callable[[Any, Any], Any]  # (lap, turn) -> item, on tracers

# A first step may change the carry's types, as when 0.0 becomes a float32 sum. Such a step runs in NumPy.
_SETTLING_STEPS = 3


def _batch_pickers(data: Batches) -> list[tuple[Picker, int]]:
    """An epoch is a lap: its full batches, then its short one."""
    if data.whole:
        return [(lambda epoch, _: tuple(map(epoch.lift, data.arrays)), 1)]

    def pick(size: int, first: int, epoch: Any, turn: Any) -> tuple[Any, ...]:
        rows = data.rows_of(epoch, turn + first if first else turn, size)
        return tuple(take_rows(array, rows) for array in data.arrays)

    full, short = divmod(data.rows, data.size)
    return [(partial(pick, data.size, 0), full)] + [(partial(pick, short, full), 1)] * bool(short)


def _fits(numbers: range) -> bool:
    return all(n in INT64_RANGE for n in (numbers.start, numbers.stop, numbers.step, abs(numbers.stop - numbers.start)))


def _copied(data: Any) -> list[bytes]:
    """The contents of the arrays that a trace of these items holds copies of."""
    one_batch = isinstance(data, Batches) and data.per_epoch == 1
    return [array.tobytes() for array in data.arrays if is_copied(array)] if one_batch else []


def _counted(data: Any) -> tuple[list[tuple[Picker, int]], range] | None:
    """For data whose items machine code can make by itself: how, and the steps that they are."""
    if isinstance(data, Batches) and data.steps.step == 1 and _fits(data.steps):
        pickers = _batch_pickers(data)
        ends_early = data.steps.start % data.per_epoch + len(data) < data.per_epoch  # so it has no short batch to trace
        return [(pickers[0][0], data.per_epoch)] if ends_early else pickers, data.steps
    if isinstance(data, range) and _fits(data):
        return [(lambda _, turn: data.start + data.step * turn.weakened(), len(data))], range(len(data))
    if type(data) in (np.ndarray, np.memmap) and data.ndim and data.dtype.kind in "fiub":
        return [(lambda _, turn: take_rows(np.asarray(data), turn), len(data))], range(len(data))
    return None


def _phase(f: Emitting, pick: Picker) -> Step:
    return lambda carry, _, lap, turn: (*f(carry, pick(lap, turn)), False)


def _shown(loop: Loop, outputs: Tree) -> Iterator[tuple[Tree, Tree]]:
    """Yield the carry. If the caller edits a dict or a list in it, go on from that, as a plain loop would."""
    before = tree_leaves(carry := loop.carry)
    yield carry, outputs
    after = tree_leaves(carry)
    if len(before) != len(after) or not all(map(is_, before, after)):
        loop.carry = carry


def compiled_stretches(f: Emitting, carry: Tree, data: Iterable[Any], every: int | None) -> Iterator[tuple[Tree, Tree]]:
    """Yield (the carry, the stacked outputs since the last yield) after each `every` items, and after the last."""
    counted = _counted(data)
    if counted is None:
        yield from _streamed(f, carry, data, every)
        return
    pickers, steps = counted
    loop = Loop([_phase(f, pick) for pick, _ in pickers], [turns for _, turns in pickers], carry)
    copied = _copied(data) if every else []
    for first in range(0, len(steps), every or len(steps) or 1):
        if copied and (now := _copied(data)) != copied:  # the caller wrote to them between two states
            loop, copied = Loop(loop.steps, loop.turns, loop.carry), now
        last = min(first + (every or len(steps)), len(steps))
        outputs: list[Tree] = []
        while first < last:
            try:
                machine = loop.prepare()
            except CarryChanged:
                if first >= _SETTLING_STEPS:
                    raise
                loop.carry, output = f(loop.carry, data[first])  # type: ignore[index]
                outputs, first = [*outputs, stacked([output])], first + 1
            else:
                outputs, first = [*outputs, machine.run(steps.start + first, steps.start + last).outputs], last
        yield from _shown(loop, joined(outputs))


def _streamed(f: Emitting, carry: Tree, data: Iterable[Any], every: int | None) -> Iterator[tuple[Tree, Tree]]:
    """Python fetches one item at a time. The carry stays in the arena between them."""
    loop = Loop([lambda carry, item, lap, turn: (*f(carry, item), False)], [1], carry)
    outputs, count, settling = [], 0, 0
    for count, item in enumerate(data, 1):
        try:
            machine = loop.prepare(item)
        except CarryChanged:
            if (settling := settling + 1) > _SETTLING_STEPS:
                raise
            loop.carry, output = f(loop.carry, item)
        else:
            output, settling = machine.call(), 0
        if output is not None:
            outputs.append(output)
        if every and count % every == 0:
            yield from _shown(loop, stacked(outputs))
            outputs = []
    if count % every if every else count:
        yield loop.carry, stacked(outputs)


class CompiledRunner(NumPyRunner):
    """`NumPyRunner` in machine code. Closing an epoch is the last turn of each lap."""

    def __init__(self, step: Any, close: Any, data: Batches) -> None:
        super().__init__(step, close, data)
        pickers = _batch_pickers(self.data)
        phases = [_phase(lambda carry, batch: (step(carry, batch), None), pick) for pick, _ in pickers]
        turns = [turns for _, turns in pickers]
        self._loop = Loop([*phases, lambda carry, *_: close(carry)], [*turns, 1], None)
        self._latest: Tree = None

    def steps_within(self, seconds: float, carry: Tree) -> int:
        self._loop.carry = self._latest = carry
        try:
            return int(seconds / self._loop.prepare().step_seconds) + 1
        except CarryChanged:
            return 1

    def advance(self, carry: Tree, start: int, stop: int, settling: int = 0) -> Stretch:
        if carry is not self._latest:
            self._loop.carry = carry
        self._latest, per_epoch = None, self.data.per_epoch
        try:
            machine = self._loop.prepare()
        except CarryChanged:
            if settling >= _SETTLING_STEPS:
                raise
            first = super().advance(carry, start, start + 1)
            if first.done or first.reached == stop:
                return first
            rest = self.advance(first.carry, first.reached, stop, settling + 1)
            return rest._replace(outputs=joined([s.outputs for s in (first, rest) if s.outputs is not None]))
        outputs, reached, done = machine.run(start + start // per_epoch, stop + stop // per_epoch)
        self._latest = self._loop.carry
        return Stretch(self._latest, outputs, reached - reached // (per_epoch + 1), done)

"""A compiled program with memory of its own. NumPy copies the values in and out; the code touches only the arena."""

import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fnn_functional.compiler import arena, target
from fnn_functional.compiler.native import compile_program
from fnn_functional.compiler.plan.axes import Value
from fnn_functional.compiler.program import DONE, FIRST_ERROR
from fnn_functional.compiler.team import crowding, run_together
from fnn_functional.compiler.trace import Slot, Traced
from fnn_functional.compiler.transfer import Writer, copy_in, reader, writer
from fnn_functional.core.errors import TraceError
from fnn_functional.core.threads import thread_limit
from fnn_functional.core.trees import Tree, flatten, tree_leaves, tree_map

_ALIGNMENT = 4096
_CYCLES_A_SECOND = 3e9
_TEAM_SECONDS = 5e-4  # a shorter call would spend its gain on starting threads
_FIRST_CALL_SECONDS, _CALL_SECONDS = 0.01, 0.05  # Python sees Ctrl-C only between calls,
_WATCHED_SECONDS = 0.1  # so a step that may take longer than this runs on another thread
_RECORD_BYTES_A_CALL = 1 << 24


class Progress(NamedTuple):
    outputs: Tree  # stacked along a new first axis; None if no step gave any
    reached: int
    done: bool


def new_arena(layout: arena.ArenaMap, threads: int) -> np.ndarray:
    raw = np.zeros(layout.size(threads) + _ALIGNMENT, np.uint8)
    return raw[-raw.ctypes.data % _ALIGNMENT :][: layout.size(threads)]


class Machine:
    """Runs phases in laps, each for its number of `turns`. One thread at a time may use it."""

    def __init__(self, traced: Traced, turns: Sequence[int] = (1,)) -> None:
        self.traced, self.turns, self.native = traced, turns, compile_program(traced.program, target.host())
        plan, layout = self.native.plan, self.native.layout
        self.threads = min(plan.threads, thread_limit()) if plan.threads > 1 else 1
        self.memory = new_arena(layout, self.threads)
        self.address, self.words = self.memory.ctypes.data, self.memory[: layout.shared].data.cast("q")
        cycles = sum(count * each for count, each in zip(turns, plan.cycles, strict=True))
        self.step_seconds = cycles / sum(turns) / _CYCLES_A_SECOND  # a guess, until it has run
        self.watched = max(plan.cycles) / _CYCLES_A_SECOND > _WATCHED_SECONDS
        self.call_seconds = _FIRST_CALL_SECONDS
        self.refeed: Writer | Any = None

        self.words[arena.STOP] = self.words[arena.THREADS] = 1
        for word, count in enumerate(turns, arena.WORDS):
            self.words[word] = count
        for table, word in layout.table_words.items():
            self.words[word] = traced.arrays[table.detail[0]].ctypes.data
        for value in plan.memory.buffers:
            if value.op == "constant":
                self._view(value, traced.arrays[value.detail].shape)[...] = traced.arrays[value.detail]
        self._carry = self._views([value for value in plan.inputs if value.op == "carry"], traced.carry)
        self._arguments = self._views([value for value in plan.inputs if value.op == "argument"], traced.arguments)
        self._read_carry = reader(traced.carry, self._carry)
        self._read_output = reader(traced.outputs[0], self._views(list(layout.records[0]), traced.outputs[0]))

    def _strides(self, value: Value, shape: tuple[int, ...]) -> list[int]:
        strides = iter(self.native.plan.memory.buffers[value].strides)
        return [next(strides, 0) if size > 1 else 0 for size in shape]

    def _view(self, value: Value, shape: tuple[int, ...]) -> np.ndarray:
        return np.ndarray(
            shape, value.dtype, self.memory, self.native.layout.offset(value), self._strides(value, shape)
        )

    def _views(self, values: list[Value], slots: Tree) -> dict[int, np.ndarray]:
        """By each leaf's place in its tree."""
        leaves = tree_leaves(slots)
        places = {value.detail[1] if value.op == "store" else value.detail: value for value in values}
        return {place: self._view(value, leaves[place].shape) for place, value in places.items()}

    def load(self, carry: Tree) -> None:
        copy_in(carry, self._carry)

    def carry(self) -> Tree:
        return self._read_carry()

    def feed(self, arguments: Tree) -> None:
        """Set the arguments. After that, `refeed` is a quicker way for others of just the same types."""
        copy_in(arguments, self._arguments)
        self.refeed = self.refeed or writer(arguments, self._arguments)

    def call(self) -> Tree:
        """Run one step of the first phase, and return its output."""
        status = self.native.run(self.address, 0) if self.step_seconds < _TEAM_SECONDS else self._launch(1)
        if status:
            self._check(status)
        return self._read_output()

    def run(self, start: int, stop: int) -> Progress:
        """Run the steps from `start` to `stop`, counted through all the laps."""
        words, record_bytes, status = self.words, self.native.layout.record_bytes, 0
        outputs, filled = self._room(stop - start), 0
        while start < stop and status != DONE:
            steps = min(stop - start, int(self.call_seconds / self.step_seconds) + 1)
            steps = min(steps, _RECORD_BYTES_A_CALL // record_bytes + 1) if record_bytes else steps
            records = np.empty(steps * record_bytes, np.uint8)
            words[arena.START], words[arena.STOP], words[arena.RECORDS] = start, start + steps, records.ctypes.data
            began = time.perf_counter()
            status = self._launch(steps, records)
            self._check(status)
            self.step_seconds = (time.perf_counter() - began + 1e-9) / (words[arena.REACHED] - start)
            start = words[arena.REACHED]
            if count := words[arena.RECORDED]:
                self._decode(records, count, [column[filled:] for column in tree_leaves(outputs)])
                filled += count
        if record_bytes:  # there may be room to spare
            outputs = tree_map(lambda a: a if len(a) == filled else a[:filled].copy(), outputs) if filled else None
        return Progress(outputs, start, status == DONE)

    def _launch(self, steps: int, records: np.ndarray | None = None) -> int:
        layout, words = self.native.layout, self.words
        alone = steps * self.step_seconds < _TEAM_SECONDS or crowding.resting
        threads = words[arena.THREADS] = 1 if alone else self.threads
        if threads == 1 and not self.watched:
            self.call_seconds = _CALL_SECONDS if self.threads == 1 else _FIRST_CALL_SECONDS
            return self.native.run(self.address, 0)
        lasting = arena.COUNTER_BYTES + self.native.plan.memory.lasting_bytes
        private = self.memory[layout.private :].reshape(self.threads, -1)
        private[1:, :lasting] = private[0, :lasting]

        def work(thread: int, in_use: Any = records) -> int:  # keeps all the memory alive, even after Ctrl-C
            wall, cpu = time.perf_counter(), time.thread_time()
            status = self.native.run(self.address, thread)
            if thread == 0 and threads > 1:
                crowding.note(time.perf_counter() - wall, time.thread_time() - cpu)
            return status

        self.call_seconds = min(2 * self.call_seconds, _CALL_SECONDS)
        return run_together(work, threads, lambda: words.__setitem__(arena.ABORT, 1), self.watched)

    def _check(self, status: int) -> None:
        if status >= FIRST_ERROR:
            raise self.traced.errors[status - FIRST_ERROR].with_traceback(None)
        if status == arena.ABORTED:
            raise RuntimeError("This compiled loop was interrupted, and cannot go on.")

    def _room(self, steps: int) -> Tree:
        """Arrays for the outputs of so many steps. They are made first, so that a lack of memory shows at once."""
        emitting = [phase for phase, output in enumerate(self.traced.outputs) if output is not None]
        if not emitting:
            return None
        slots = self.traced.outputs[emitting[0]]
        if any(flatten(self.traced.outputs[phase]) != flatten(slots) for phase in emitting):
            raise TraceError("The outputs for a short last batch have other shapes, so they cannot be stacked.")
        rows = min(steps, (steps // sum(self.turns) + 1) * sum(self.turns[phase] for phase in emitting))
        return tree_map(
            lambda s: np.empty((rows, *s.shape), s.dtype) if isinstance(s, Slot) else np.full(rows, s), slots
        )

    def _decode(self, records: np.ndarray, count: int, columns: list[np.ndarray]) -> None:
        """Copy `count` records to the start of each column."""
        layout = self.native.layout
        emitting = [phase for phase, record in enumerate(layout.records) if record]
        for phase in emitting:
            numbers = np.ndarray(count, np.int64, records, 0, layout.record_bytes)
            rows = slice(None) if len(emitting) == 1 else numbers == phase
            for value, offset in layout.records[phase].items():
                column = columns[value.detail[1]][:count]
                strides = (layout.record_bytes, *self._strides(value, column.shape[1:]))
                column[rows] = np.ndarray(column.shape, column.dtype, records, offset, strides)[rows]


def joined(stacks: list[Tree]) -> Tree:
    """Join trees of stacked outputs along their first axis."""
    return tree_map(lambda *parts: np.concatenate(parts), *stacks) if len(stacks) > 1 else next(iter(stacks), None)

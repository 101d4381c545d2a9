"""The map of the one block of memory that machine code and Python share."""

from itertools import accumulate

from fnn_functional.compiler.plan import Plan
from fnn_functional.compiler.plan.axes import Value
from fnn_functional.compiler.plan.costs import round_up
from fnn_functional.compiler.plan.memory import results

# The arena starts with 64-bit words. Each phase's number of turns follows these, and then the tables' addresses.
START, STOP, THREADS, RECORDS, ABORT, REACHED, RECORDED, WORDS = range(8)
ABORTED = -1  # a status
COUNTER_BYTES = 128  # each thread's private part starts with its count of barriers, clear of the lines around it
_PAGE = 4096


class ArenaMap:
    """Words, then the shared part, then each thread's private part."""

    def __init__(self, plan: Plan) -> None:
        uses = [use for phase in plan.phases for stage in phase for kernel in stage.kernels for use in kernel.inputs]
        tables = dict.fromkeys(use.value for use in uses if use.value.op == "table")
        self.table_words = {table: word for word, table in enumerate(tables, WORDS + len(plan.phases))}
        self.shared = round_up(8 * (WORDS + len(plan.phases) + len(tables)), COUNTER_BYTES)
        self.private = round_up(self.shared + plan.memory.shared_bytes, COUNTER_BYTES)
        # Prefetchers run on within a page, and would take lines away from the thread that owns them.
        spacing = _PAGE if plan.threads > 1 else COUNTER_BYTES
        self.private_stride = round_up(COUNTER_BYTES + plan.memory.private_bytes, spacing)
        self.private = round_up(self.private, spacing)

        # A record is its phase's number, then a copy of each output's buffer.
        self.records: list[dict[Value, int]] = []
        self.record_bytes = 0
        for phase in plan.phases:
            outputs = [value for value in results(phase) if value.detail[0] == "output"]
            *offsets, end = accumulate((round_up(plan.memory.buffers[v].size, 8) for v in outputs), initial=8)
            self.records.append(dict(zip(outputs, offsets, strict=True)))
            self.record_bytes = max(self.record_bytes, end if outputs else 0)
        self._buffers = plan.memory.buffers

    def offset(self, value: Value) -> int:
        """Where thread 0 finds a value."""
        buffer = self._buffers[value]
        return buffer.offset + (self.shared if buffer.shared else self.private + COUNTER_BYTES)

    def size(self, threads: int) -> int:
        return self.private + threads * self.private_stride

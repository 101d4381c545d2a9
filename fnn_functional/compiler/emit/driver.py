"""The module's one public function: `run(arena, thread)`, which every thread calls.

It runs steps from START to STOP. Each lap gives each phase its number of turns. It returns the last step's status.
"""

from itertools import accumulate

from fnn_functional.compiler import arena
from fnn_functional.compiler.emit.builder import BOOL, INT32, INT64, POINTER, Builder, Reg
from fnn_functional.compiler.emit.kernels import define_kernel, strides_of
from fnn_functional.compiler.plan import Plan
from fnn_functional.compiler.plan.axes import Use, Value
from fnn_functional.compiler.plan.fusion import Kernel
from fnn_functional.compiler.plan.memory import results, shard_bytes
from fnn_functional.compiler.plan.stages import Stage
from fnn_functional.compiler.program import DONE, GOING

_SPINS = 1000  # before a waiting thread starts to offer its core to others


class _Driver:
    def __init__(self, plan: Plan, layout: arena.ArenaMap) -> None:
        self.plan, self.layout, self.buffers = plan, layout, plan.memory.buffers
        self.preamble: dict[str, str] = {}
        self.kernels: dict[str, str] = {}  # from text to name
        self.builder = builder = Builder(self.preamble)
        self.arena, self.thread = Reg(builder, "%arena", POINTER), Reg(builder, "%thread", INT64)
        self.threads = self.word(arena.THREADS)
        # Thread 0's offsets hold for any thread, from a base that is moved by its private part's distance.
        self.own = self.arena.moved(self.thread * layout.private_stride) if plan.threads > 1 else self.arena
        self.tables = {table: self.word(word, POINTER) for table, word in layout.table_words.items()}

    def word(self, index: int, dtype: object = INT64) -> Reg:
        return self.builder.load(self.arena.moved(8 * index), dtype)  # type: ignore[arg-type]

    def address(self, value: Value) -> Reg:
        if value.op == "table":
            return self.tables[value]
        return (self.arena if self.buffers[value].shared else self.own).moved(self.layout.offset(value))

    def leave_if(self, condition: Reg, status: Reg) -> None:
        leave, stay = self.builder.fresh("leave"), self.builder.fresh("stay")
        self.builder.branch(condition, leave, stay)
        self.builder.begin(leave)
        self.builder.lines.append(f"ret {status}")
        self.builder.begin(stay)

    def leave_if_aborted(self) -> None:
        flag = self.builder.emit(f"load atomic i64, {self.arena.moved(8 * arena.ABORT)} monotonic, align 8", INT64)
        self.leave_if(flag.differs(0), self.builder.constant(arena.ABORTED, INT32))

    def call(self, kernel: Kernel, stage: Stage, block: list[Reg], shard: Reg | None = None) -> None:
        def pointer(use: Use, writing: bool) -> Reg:
            start, buffer = self.address(use.value), self.buffers.get(use.value)
            if writing and shard and buffer and buffer.shards > 1:
                return start.moved(shard * shard_bytes(buffer))
            place = use.place_of(stage.axis)
            if place is None or (buffer and buffer.local):
                return start
            return start.moved(block[0] * strides_of(use.value, self.buffers)[place])

        name = self.kernels.setdefault(
            define_kernel(kernel, stage, self.buffers, self.preamble), f"kernel{len(self.kernels)}"
        )
        pointers = [pointer(use, False) for use in kernel.inputs] + [pointer(v.whole(), True) for v in kernel.outputs]
        self.builder.lines.append(f"call void @{name}({', '.join(map(str, pointers + block))})")

    def uncut_stage(self, stage: Stage) -> None:
        builder = self.builder
        block = [builder.constant(0, INT64), builder.constant(0, INT64), builder.constant(True, BOOL)]
        for kernel in stage.kernels:
            if stage.solo and self.plan.threads > 1:
                with builder.when(self.thread.equals(0)):
                    self.call(kernel, stage, block)
            else:
                self.call(kernel, stage, block)

    def cut_stage(self, stage: Stage, shares: tuple[Reg, Reg]) -> None:
        assert stage.axis
        builder, length, (begin, end) = self.builder, stage.axis.length, shares

        def one_shard(count: Reg) -> None:
            shard = begin + count
            first, last = (number * stage.blocks / stage.shards for number in (shard, shard + 1))

            def one_block(count: Reg) -> None:
                self.leave_if_aborted()
                start = (first + count) * stage.block
                block = [start, (length - start).intrinsic("smin", stage.block), count.equals(0)]
                for kernel in stage.kernels:
                    self.call(kernel, stage, block, shard)

            builder.loop(last - first, 1, one_block)

        with builder.when(end > begin):
            builder.loop(end - begin, 1, one_shard)

    def barrier(self) -> None:
        arguments = f"{self.arena}, {self.own}, {self.threads}"
        self.preamble["barrier"] = self.preamble.get("barrier") or self.define_barrier()
        met = self.builder.emit(f"call i1 @barrier({arguments})", BOOL)
        self.leave_if(~met, self.builder.constant(arena.ABORTED, INT32))

    def define_barrier(self) -> str:
        """Each thread counts its arrivals, and waits until all the counts have caught up with its own."""
        triple, stride, private = self.plan.target.triple, self.layout.private_stride, self.layout.private
        builder = Builder(self.preamble)
        base, own, threads = (
            Reg(builder, "%arena", POINTER),
            Reg(builder, "%own", POINTER),
            Reg(builder, "%threads", INT64),
        )
        count = builder.load(own.moved(private + 64), INT64) + 1  # a copy, on a line that nobody else polls
        builder.store(own.moved(private + 64), count)
        builder.lines.append(f"store atomic {count}, {own.moved(private)} release, align 8")

        def wait_for(other: Reg) -> None:
            counter, before = base.moved(other * stride + private), builder.block
            builder.jump("poll")
            builder.begin("poll")
            spins = builder.emit(f"phi i64 [0, %{before}], [%spun, %again]", INT64)
            builder.branch(builder.emit(f"load atomic i64, {counter} acquire, align 8", INT64) >= count, "met", "wait")
            builder.begin("wait")
            if triple.startswith("x86"):
                builder.call("llvm.x86.sse2.pause", [], None)
            with builder.when(spins > _SPINS):
                builder.call("SwitchToThread" if "windows" in triple else "sched_yield", [], INT32)
            aborted = builder.emit(f"load atomic i64, {base.moved(8 * arena.ABORT)} monotonic, align 8", INT64)
            builder.branch(aborted.equals(0), "again", "abort")
            builder.lines += ["abort:", "ret i1 false", "again:", f"%spun = add {spins}, 1", "br label %poll"]
            builder.begin("met")

        builder.loop(threads, 1, wait_for)
        return builder.definition("barrier", [base, own, threads], builder.constant(True, BOOL))

    def phase(self, number: int, counters: list[Reg], recorded: Reg, shares: dict[int, tuple[Reg, Reg]]) -> list[Reg]:
        """One step. Returns its status, and the new number of records."""
        builder, stages, record = self.builder, self.plan.phases[number], self.layout.records[number]
        for value in self.buffers:
            if value.op == "counter":
                builder.store(self.address(value), counters[value.detail])
        for stage in stages:
            self.cut_stage(stage, shares[stage.shards]) if stage.axis else self.uncut_stage(stage)
            if stage is stages[-1]:
                (status,) = (builder.load(self.address(v), INT32) for v in results(stages) if v.detail[0] == "status")
                if record:
                    self.record(number, recorded)
            if stage.barrier:
                self.barrier()
        return [status, recorded + int(bool(record))]

    def record(self, number: int, recorded: Reg) -> None:
        builder = self.builder
        with builder.when(self.thread.equals(0) & self.word(arena.RECORDS).differs(0)):
            start = self.word(arena.RECORDS, POINTER).moved(recorded * self.layout.record_bytes)
            builder.store(start, builder.constant(number, INT64))
            for value, offset in self.layout.records[number].items():
                size, volatile = builder.constant(self.buffers[value].size, INT64), builder.constant(False, BOOL)
                builder.call("llvm.memcpy.p0.p0.i64", [start.moved(offset), self.address(value), size, volatile], None)

    def run(self) -> str:
        builder, phases = self.builder, range(len(self.plan.phases))
        start, zero = self.word(arena.START), builder.constant(0, INT64)
        ends = list(accumulate((self.word(arena.WORDS + phase) for phase in phases), initial=zero))
        counts = dict.fromkeys(stage.shards for stages in self.plan.phases for stage in stages if stage.axis)
        shares = {n: (self.thread * n / self.threads, (self.thread + 1) * n / self.threads) for n in counts}

        def report(reached: Reg, recorded: Reg) -> None:
            with builder.when(self.thread.equals(0)):
                builder.store(self.arena.moved(8 * arena.REACHED), reached)
                builder.store(self.arena.moved(8 * arena.RECORDED), recorded)

        def step(count: Reg, lap: Reg, place: Reg, recorded: Reg) -> list[Reg]:
            state = [builder.constant(GOING, INT32), recorded]
            for phase in phases:
                elsewhere = (place < ends[phase]) | (place >= ends[phase + 1])
                counters = [lap, place - ends[phase]]
                state = builder.unless(elsewhere, state, lambda: self.phase(phase, counters, recorded, shares))  # noqa: B023
            status, recorded = state
            with builder.when(status >= DONE):
                report(start + count + 1, recorded)
            self.leave_if(status >= DONE, status)
            lapped = (place + 1).equals(ends[-1])
            return [lapped.select(lap + 1, lap), lapped.select(0, place + 1), recorded]

        stop = self.word(arena.STOP)
        report(stop, builder.loop(stop - start, 1, step, [start / ends[-1], start % ends[-1], zero])[-1])
        driver = builder.definition("run", [self.arena, self.thread], builder.constant(GOING, INT32), "external")
        kernels = [text.replace("@KERNEL", f"@{name}", 1) for text, name in self.kernels.items()]
        return "\n\n".join([*self.preamble.values(), *kernels, driver])


def emit_module(plan: Plan, layout: arena.ArenaMap) -> str:
    return _Driver(plan, layout).run()

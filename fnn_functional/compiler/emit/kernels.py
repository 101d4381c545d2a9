"""Each kernel becomes a function of pointers. Kernels with the same text, as in a deep network, share one."""

from collections.abc import Callable

from fnn_functional.compiler.emit.access import Access, Frame
from fnn_functional.compiler.emit.builder import BOOL, INT64, POINTER, Builder, Reg
from fnn_functional.compiler.emit.loops import emit_loops
from fnn_functional.compiler.emit.moves import emit_concatenate, emit_reshape, emit_take, emit_transpose
from fnn_functional.compiler.emit.products import emit_product
from fnn_functional.compiler.plan.axes import Use, Value
from fnn_functional.compiler.plan.fusion import Kernel
from fnn_functional.compiler.plan.memory import Buffer, shard_bytes
from fnn_functional.compiler.plan.stages import Stage

_EMITTERS: dict[str, Callable[[Frame], None]] = {
    "product": emit_product,
    "transpose": emit_transpose,
    "take": emit_take,
    "reshape": emit_reshape,
    "concatenate": emit_concatenate,
}


def strides_of(value: Value, buffers: dict[Value, Buffer]) -> tuple[int, ...]:
    return value.detail[1] if value.op == "table" else buffers[value].strides


def _access(pointer: Reg, use: Use, buffers: dict[Value, Buffer], reading: bool) -> Access:
    value = use.value
    steps = list(zip(use.indices, strides_of(value, buffers), strict=True))
    strides = {index.axis: index.step * stride for index, stride in steps if index.axis is not None}
    offset = sum(index.start * stride for index, stride in steps)
    if not reading or value.op == "table":
        return Access(pointer, value.dtype, strides, offset)
    shards = tuple(shard * shard_bytes(buffers[value]) for shard in range(buffers[value].shards))
    return Access(pointer, value.dtype, strides, offset, shards, value.detail if value.op == "reduce" else "add")


def define_kernel(kernel: Kernel, stage: Stage, buffers: dict[Value, Buffer], preamble: dict[str, str]) -> str:
    """The text of a function named `KERNEL`, of (each input, each output, start, valid, first)."""
    builder = Builder(preamble)
    pointers = [Reg(builder, f"%p{place}", POINTER) for place in range(len(kernel.inputs) + len(kernel.outputs))]
    remaining = iter(pointers)
    inputs = {use: _access(next(remaining), use, buffers, True) for use in kernel.inputs}
    outputs = {value: _access(next(remaining), value.whole(), buffers, False) for value in kernel.outputs}
    block = [Reg(builder, "%start", INT64), Reg(builder, "%valid", INT64), Reg(builder, "%first", BOOL)]
    _EMITTERS.get(kernel.lead.op, emit_loops)(Frame(builder, kernel, stage, inputs, outputs, *block))
    return builder.definition("KERNEL", [*pointers, *block])

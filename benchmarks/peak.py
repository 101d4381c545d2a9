"""The machine's peak: multiply-adds on registers alone, on every core at once."""

import ctypes
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np

from benchmarks.timing import best_times
from fnn_functional.compiler.emit.builder import INT64, POINTER, Builder, Reg
from fnn_functional.compiler.target import host
from fnn_functional.core.threads import core_limit

_CHAINS, _TURNS = 12, 30_000_000


@cache
def peak_flops(dtype):
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target, dtype, preamble = host(), np.dtype(dtype), {}
    builder, lanes = Builder(preamble), target.vector_bytes // dtype.itemsize
    memory = Reg(builder, "%memory", POINTER)
    places = [memory.moved(target.vector_bytes * chain) for chain in range(_CHAINS + 1)]
    factor, *sums = (builder.load(place, dtype, lanes) for place in places)

    def turn(_, *sums):
        return [factor.intrinsic("fmuladd", total, total) for total in sums]

    for place, total in zip(places, builder.loop(builder.constant(_TURNS, INT64), 1, turn, sums), strict=False):
        builder.store(place, total)
    module = llvm.parse_assembly("\n".join([*preamble.values(), builder.definition("spin", [memory], kind="external")]))
    machine = llvm.Target.from_triple(target.triple).create_target_machine(target.cpu, target.features, jit=True)
    engine = llvm.create_mcjit_compiler(module, machine)
    engine.finalize_object()
    spin = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(engine.get_function_address("spin"))
    buffers = [np.zeros(len(places) * lanes, dtype) for _ in range(core_limit())]
    with ThreadPoolExecutor(len(buffers)) as pool:
        seconds = best_times({"spin": lambda: list(pool.map(lambda a: spin(a.ctypes.data), buffers))}, 5)["spin"]
    return 2 * lanes * _CHAINS * _TURNS * len(buffers) / seconds

"""From a program to machine code, through LLVM. Code is kept for the programs that were used last."""

import ctypes
from functools import lru_cache
from typing import Any, NamedTuple

from fnn_functional.compiler.arena import ArenaMap
from fnn_functional.compiler.emit.driver import emit_module
from fnn_functional.compiler.plan import Plan, make_plan
from fnn_functional.compiler.program import Program
from fnn_functional.compiler.target import Target
from fnn_functional.core.threads import compiling

CACHED_PROGRAMS = 128


class Native(NamedTuple):
    plan: Plan
    layout: ArenaMap
    run: Any  # (the arena's address, thread) -> status; it lets go of the GIL
    engine: Any  # owns the code


def compile_program(program: Program, target: Target) -> Native:
    with compiling:  # so that threads that want one program compile it once
        return _compile(program, target)


def lowered(plan: Plan, layout: ArenaMap) -> tuple[Any, Any]:
    """The checked and optimised LLVM module, and a target machine for it."""
    import llvmlite.binding as llvm

    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    triple, cpu, features = plan.target[:3]
    machine = llvm.Target.from_triple(triple).create_target_machine(cpu, features, opt=2, jit=True)
    # A context of its own, since the global one never frees its constants.
    module = llvm.parse_assembly(emit_module(plan, layout), llvm.create_context())
    module.triple, module.data_layout = triple, str(machine.target_data)
    module.verify()
    return module, machine


@lru_cache(CACHED_PROGRAMS)
def _compile(program: Program, target: Target) -> Native:
    import llvmlite.binding as llvm

    plan = make_plan(program, target)
    layout = ArenaMap(plan)
    engine = llvm.create_mcjit_compiler(*lowered(plan, layout))
    engine.finalize_object()
    prototype = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_int64)
    return Native(plan, layout, prototype(engine.get_function_address("run")), engine)

"""Runs LLVM."""

from functools import cache
from typing import Any

from llvmlite import binding as llvm

from pytest_gpuperf.errors import LiftError
from pytest_gpuperf.sass.llvm.ptxas_bugs import avoid_ptxas_bugs

_NVPTX = "nvptx64-nvidia-cuda"
# Shared addresses have 32 bits, as in the machine code; and a product is never fused with a sum.
_NVPTX_OPTIONS = ("--nvptx-short-ptr", "--nvptx-fma-level=0")
# The time for good register allocation grows with the square of the size. This is about 5,000 instructions.
_MOST_LINES_SCHEDULED = 30_000


@cache
def _start() -> None:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    for option in _NVPTX_OPTIONS:
        llvm.set_option("gpuperf", option)


def _optimized(text: str, machine: Any, level: int) -> Any:
    try:
        module = llvm.parse_assembly(text, llvm.create_context())
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        module.verify()
    except RuntimeError as error:
        raise LiftError(f"LLVM refuses the lifted code: {str(error)[:500]}") from None
    tuning = llvm.create_pipeline_tuning_options(speed_level=level)
    tuning.loop_vectorization = tuning.slp_vectorization = tuning.loop_interleaving = False
    builder = llvm.create_pass_builder(machine, tuning)
    builder.getModulePassManager().run(module, builder)
    return module


def to_ptx(text: str, sm: int) -> str:
    _start()
    machine = llvm.Target.from_triple(_NVPTX).create_target_machine(cpu=f"sm_{sm}", features="+ptx80", opt=3)
    return avoid_ptxas_bugs(machine.emit_assembly(_optimized(text, machine, 3)))


@cache
def host() -> tuple[str, str]:
    """This processor's name and features."""
    _start()
    return llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()


def _host_machine(level: int = 0) -> Any:
    name, features = host()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target.create_target_machine(cpu=name, features=features, opt=level, jit=True)


def to_object(text: str) -> bytes:
    """For this processor."""
    machine = _host_machine(2 if text.count("\n") < _MOST_LINES_SCHEDULED else 0)
    return bytes(machine.emit_object(_optimized(text, machine, 1)))


class Loaded:
    """An object file in this process. Its code lives as long as this does."""

    def __init__(self, data: bytes) -> None:
        machine = _host_machine()
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
        self._engine.add_object_file(llvm.ObjectFileRef.from_data(data))
        self._engine.finalize_object()

    def address(self, name: str) -> int:
        return int(self._engine.get_function_address(name))

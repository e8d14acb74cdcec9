"""LLVM as a program. Given the files IR and OUTPUT, it compiles for this processor; with `sm_90 ptx80`, to PTX."""

import resource
import sys
from pathlib import Path
from typing import Any

from llvmlite import binding as llvm

from pytest_gpuperf.sass.llvm.host import host_machine

_NVPTX = "nvptx64-nvidia-cuda"
# Shared addresses have 32 bits, as in the machine code; and a product is never fused with a sum.
_NVPTX_OPTIONS = ("--nvptx-short-ptr", "--nvptx-fma-level=0")
# The time for good register allocation grows with the square of the size. This is about 5,000 instructions.
_MOST_LINES_SCHEDULED = 30_000


def _optimized(text: str, machine: Any, level: int) -> Any:
    # LLVM's search for checksum loops takes exponential time on a chain of divisions.
    llvm.set_option("gpuperf", "--disable-loop-idiom-hashrecognize")
    try:
        module = llvm.parse_assembly(text, llvm.create_context())
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        module.verify()
    except RuntimeError as error:
        sys.exit(str(error))
    tuning = llvm.create_pipeline_tuning_options(speed_level=level)
    tuning.loop_vectorization = tuning.slp_vectorization = tuning.loop_interleaving = False
    builder = llvm.create_pass_builder(machine, tuning)
    builder.getModulePassManager().run(module, builder)
    return module


def _ptx(text: str, arch: str, version: str) -> bytes:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    for option in _NVPTX_OPTIONS:
        llvm.set_option("gpuperf", option)
    machine = llvm.Target.from_triple(_NVPTX).create_target_machine(cpu=arch, features=f"+{version}", opt=3)
    return str(machine.emit_assembly(_optimized(text, machine, 3))).encode()


def _object(text: str) -> bytes:
    machine = host_machine(2 if text.count("\n") < _MOST_LINES_SCHEDULED else 0)
    return bytes(machine.emit_object(_optimized(text, machine, 1)))


def main(source: str, output: str, *target: str) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # an abort is reported, and needs no dump
    Path(output).touch()  # shows that LLVM started
    text = Path(source).read_text(encoding="utf-8")
    Path(output).write_bytes(_ptx(text, *target) if target else _object(text))


if __name__ == "__main__":
    main(*sys.argv[1:])

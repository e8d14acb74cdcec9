"""NVRTC, for source that was written for it and that nvcc refuses, such as one with its own int64_t."""

import json
import re
from collections.abc import Sequence
from pathlib import Path

from pytest_gpuperf.errors import CompileError, InputError
from pytest_gpuperf.toolchain import probe
from pytest_gpuperf.toolchain.definitions import find_definitions
from pytest_gpuperf.toolchain.flags import Flags
from pytest_gpuperf.toolchain.forks import run_forked
from pytest_gpuperf.toolchain.names import CppName
from pytest_gpuperf.toolchain.nvcc import Nvcc
from pytest_gpuperf.toolchain.ptx import PtxModule
from pytest_gpuperf.toolchain.units import NvrtcUnit, source_signature
from pytest_gpuperf.workload.source import Source

# nvcc assembles the PTX, and does not know all of NVRTC's other options.
_FOR_PTXAS = re.compile(r"--?(maxrregcount|fmad|Xptxas|ptxas-options)=")
_NAME_ERROR = re.compile(r"__nv_name_map\(\d+\): error: (.*)")


def _compile_here(source: Source, expressions: Sequence[str], options: Sequence[str], folder: Path) -> None:
    from cuda.bindings import nvrtc

    text = f"{source.text}{probe.TRAITS}".encode(errors="replace")
    _, program = nvrtc.nvrtcCreateProgram(text, bytes(source.path), 0, [], [])
    for expression in expressions:
        nvrtc.nvrtcAddNameExpression(program, expression.encode())
    (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [option.encode() for option in options])
    if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
        log = bytes(nvrtc.nvrtcGetProgramLogSize(program)[1])
        nvrtc.nvrtcGetProgramLog(program, log)
        print(log.rstrip(b"\0").decode(errors="replace"))
        return
    ptx = bytes(nvrtc.nvrtcGetPTXSize(program)[1])
    nvrtc.nvrtcGetPTX(program, ptx)
    symbols = [nvrtc.nvrtcGetLoweredName(program, expression.encode())[1].decode() for expression in expressions]
    (folder / "result").write_text(json.dumps([ptx.rstrip(b"\0").decode("ascii", "ignore"), symbols]))


def _joined(words: Sequence[str]) -> list[str]:
    """NVRTC takes an option and its value as one word."""
    options: list[str] = []
    for word in words:
        if options and (options[-1] == "-Xptxas" or not word.startswith("-")):
            options[-1] += f"={word}" if len(options[-1]) > 2 else word
        else:
            options.append(word)
    return options


def read_with_nvrtc(source: Source, names: Sequence[str], flags: Flags, nvcc: Nvcc, refusal: str) -> NvrtcUnit:
    """In a fork, since NVRTC keeps some options for all later compiles. Raises CompileError with its log."""
    headers, others = nvcc.path.parent.parent / "include", _joined(flags.others)
    folders = (*flags.include_dirs, *flags.system_include_dirs, headers, headers / "cccl")
    options = [f"-arch=compute_{flags.target[3:]}", "--device-as-default-execution-space", *others]
    options += [f"-D{define}" for define in source.defines] + [f"-I{folder}" for folder in folders]
    options += [f"--pre-include={file}" for file in flags.pre_includes]
    wanted = list(map(CppName.parse, names))
    expressions = [expression for name in wanted for expression in probe.expressions(name)]
    with run_forked(lambda folder: _compile_here(source, expressions, options, folder)) as (folder, _, log):
        if not (folder / "result").exists():
            if about_name := _NAME_ERROR.match(next((line for line in log.splitlines() if "error" in line), "")):
                raise InputError(
                    f"{', '.join(names)} does not name one kernel in {source.path}. The compiler says: {about_name[1]}"
                )
            raise CompileError(log.strip())
        text, symbols = json.loads((folder / "result").read_text())
    # Definitions give the parameters' names. With no preprocessor, only those that are written out are found.
    ptx, definitions = (
        PtxModule(text),
        find_definitions(str(source.text).replace("__global__", "__attribute__((global))")),
    )
    kernels = {
        name: source_signature(symbols[2 * index :], ptx, wanted[index], definitions)
        for index, name in enumerate(names)
    }
    assembling = Flags(flags.target, (), (), (), tuple(filter(_FOR_PTXAS.match, others)))
    return NvrtcUnit(source.path, kernels, assembling, ptx, refusal, source)

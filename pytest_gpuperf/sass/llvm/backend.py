"""Runs LLVM in a process of its own, because a failed assertion in it aborts the process."""

import re
import sys
import tempfile
import textwrap
from pathlib import Path

from pytest_gpuperf.children import python_path
from pytest_gpuperf.errors import GpuperfError, LiftError
from pytest_gpuperf.sass.llvm.ptxas_bugs import avoid_ptxas_bugs
from pytest_gpuperf.toolchain.tools import run_tool

PROGRAM_MODULE = "pytest_gpuperf.sass.llvm.program"
_BEFORE_ASSERTION = re.compile(r"^.*(?=Assertion `)")  # a path on the machine that built LLVM, and a C++ signature
_MOST_CHARACTERS_SHOWN = 500
# Nothing that is lifted needs a later one, and ptxas assembles this for any later architecture.
_NEWEST_PTX_TARGET = 90
_NEEDS_PTX_84 = re.compile(r"proxy\.tensormap|wgmma\.|satfinite|e4m3|e5m2")  # all else assembles with CUDA 12.0


def _compiled(text: str, *target: str) -> bytes:
    command = [sys.executable, "-P", "-m", PROGRAM_MODULE, "lifted.ll", "output", *target]
    with tempfile.TemporaryDirectory(prefix="gpuperf-") as temporary:
        folder = Path(temporary)
        (folder / "lifted.ll").write_text(text, encoding="utf-8")
        status, printed = run_tool(command, folder, {"PYTHONPATH": python_path()})
        if not (folder / "output").exists():  # no LiftError, which would quietly leave every kernel unchecked
            raise GpuperfError(f"LLVM does not start; check the installation of llvmlite:\n{printed.strip()}")
        if status:
            ending = f"signal {-status}" if status < 0 else f"status {status}"
            said = textwrap.shorten(_BEFORE_ASSERTION.sub("", printed), _MOST_CHARACTERS_SHOWN) or "it gave no reason"
            raise LiftError(f"LLVM failed on the lifted code, with {ending}: {said}")
        return (folder / "output").read_bytes()


def to_ptx(text: str, sm: int) -> str:
    arch = "sm_90a" if "wgmma." in text else f"sm_{min(sm, _NEWEST_PTX_TARGET)}"
    version = "ptx84" if _NEEDS_PTX_84.search(text) else "ptx80"
    return avoid_ptxas_bugs(_compiled(text, arch, version).decode())


def to_object(text: str) -> bytes:
    """For this processor."""
    return _compiled(text)

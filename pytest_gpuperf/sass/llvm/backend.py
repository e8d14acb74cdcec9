"""Runs LLVM in a process of its own, because a failed assertion in it aborts the process."""

import os
import re
import sys
import tempfile
from pathlib import Path

from pytest_gpuperf.errors import LiftError
from pytest_gpuperf.sass.llvm.ptxas_bugs import avoid_ptxas_bugs
from pytest_gpuperf.toolchain.tools import run_tool

PROGRAM_MODULE = "pytest_gpuperf.sass.llvm.program"
_BEFORE_ASSERTION = re.compile(r"^.*(?=Assertion `)")  # a path on the machine that built LLVM, and a C++ signature
_MOST_CHARACTERS_SHOWN = 500


def _compiled(text: str, *target: str) -> bytes:
    environment = {"PYTHONPATH": os.pathsep.join(str(Path(path).absolute()) for path in sys.path if path)}
    command = [sys.executable, "-P", "-m", PROGRAM_MODULE, "lifted.ll", "output", *target]
    with tempfile.TemporaryDirectory(prefix="gpuperf-") as temporary:
        folder = Path(temporary)
        (folder / "lifted.ll").write_text(text, encoding="utf-8")
        status, printed = run_tool(command, folder, environment)
        if status:
            ending = f"signal {-status}" if status < 0 else f"status {status}"
            said = _BEFORE_ASSERTION.sub("", " ".join(printed.split()))
            raise LiftError(f"LLVM failed on the lifted code, with {ending}: {said[-_MOST_CHARACTERS_SHOWN:]}")
        return (folder / "output").read_bytes()


def to_ptx(text: str, sm: int) -> str:
    return avoid_ptxas_bugs(_compiled(text, f"sm_{sm}").decode())


def to_object(text: str) -> bytes:
    """For this processor."""
    return _compiled(text)

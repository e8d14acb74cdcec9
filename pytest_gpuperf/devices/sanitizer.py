"""Runs programs under compute-sanitizer, in workers of their own."""

import re
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

from pytest_gpuperf.devices.process import Worker
from pytest_gpuperf.devices.protocol import Sanitized
from pytest_gpuperf.devices.transfer import Transfer
from pytest_gpuperf.errors import DeviceFaultError, InputError
from pytest_gpuperf.model.array_types import Bytes
from pytest_gpuperf.model.program import Program
from pytest_gpuperf.toolchain.tools import SANITIZER

# Without padding, an access just past one array could land in the next.
TOOLS = {"memcheck": ("--padding", "256"), "racecheck": ()}
_OPTIONS = ("--show-backtrace", "no", "--report-api-errors", "no", "--print-limit", "2")
# Instrumented code is many times slower.
_TIMEOUT_FACTOR = 10
_EXIT_PATIENCE_S = 5.0
# Workers that start side by side. Starting takes most of their time, and some hundred megabytes each.
_PROGRAMS_AT_ONCE = 2
_SUMMARY = re.compile(r"^(?:ERROR SUMMARY: |RACECHECK SUMMARY: .*\()(\d+) error.*\n?", re.MULTILINE)
_OWN_FAILURE = re.compile(r"^.*(not supported|Internal Sanitizer Error|Failed to initialize).*$", re.MULTILINE)


class _SanitizedWorker(Worker):
    def _give_up(self) -> None:
        self.stop(_EXIT_PATIENCE_S)  # the log is whole only once the sanitizer has ended


def sanitize(
    programs: Sequence[Program], contents: Mapping[str, Bytes], opening: tuple[int, Path], timeout_s: float
) -> list[list[Sanitized]]:
    """For each program, a result from each tool. `opening` is what a worker opens its card with."""
    path = SANITIZER.find()
    if path is None:
        return [[Sanitized(tool, False, 0, SANITIZER.missing) for tool in TOOLS] for _ in programs]
    results = []
    for start in range(0, len(programs), _PROGRAMS_AT_ONCE):
        with ExitStack() as stack:
            waiting = [
                (program, [(tool, *_start(stack, path, tool)) for tool in TOOLS])
                for program in programs[start : start + _PROGRAMS_AT_ONCE]
            ]
            results += [
                [
                    read_log(tool, log, _run(worker, program, contents, opening, timeout_s * _TIMEOUT_FACTOR))
                    for tool, worker, log in workers
                ]
                for program, workers in waiting
            ]
    return results


def _start(stack: ExitStack, path: str, tool: str) -> tuple[Worker, Path]:
    log = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="gpuperf-"))) / "log"
    log.touch()
    # It expands % in the name of its log.
    worker = _SanitizedWorker(
        [path, "--tool", tool, *TOOLS[tool], *_OPTIONS, "--log-file", str(log).replace("%", "%%")]
    )
    stack.callback(worker.stop)
    return worker, log


def _run(
    worker: Worker, program: Program, contents: Mapping[str, Bytes], opening: tuple[int, Path], timeout_s: float
) -> str | None:
    """Why the program did not run to its end, if it did not."""
    failure = None
    try:
        worker.ask("open", *opening, True)
        Transfer(worker, contents).place([program])
        worker.ask("run_once", program, timeout_s=timeout_s)
    except (DeviceFaultError, InputError) as error:
        failure = str(error)
    worker.stop(_EXIT_PATIENCE_S)
    return failure


def read_log(tool: str, log: Path, failure: str | None) -> Sanitized:
    """Only a summary shows that the tool has looked."""
    text = re.sub(r"^=+ ?", "", log.read_text(errors="replace"), flags=re.MULTILINE)
    if own := _OWN_FAILURE.search(text):
        return Sanitized(tool, False, 0, f"compute-sanitizer does not work here: {own[0]}")
    summary = _SUMMARY.search(text)
    errors = int(summary[1]) if summary else 0
    if not errors and (failure or not summary):
        return Sanitized(tool, False, 0, failure or "compute-sanitizer ended without a summary")
    asides = ("COMPUTE-SANITIZER", "Target application returned an error")
    lines = [line for line in _SUMMARY.sub("", text).splitlines() if line.strip() and line not in asides]
    return Sanitized(tool, True, errors, "\n".join(lines))

"""Calls a route in a process of its own, which a `Leash` can end, and which need not wait for other kernels' turns."""

import gc
import os
import pickle
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import ParamSpec, TypeVar

from pytest_gpuperf.children import python_path
from pytest_gpuperf.errors import GpuperfError, LiftError
from pytest_gpuperf.toolchain.tools import run_tool

Arguments = ParamSpec("Arguments")
Answer = TypeVar("Answer")

_MODULE = "pytest_gpuperf.sass.child"
_REQUEST, _ANSWER = "request", "answer"
_MOST_CHARACTERS_SHOWN = 500


def in_child(route: Callable[Arguments, Answer], *arguments: Arguments.args, **named: Arguments.kwargs) -> Answer:
    """Paths must be absolute. Raises what the route raises, and CompileError if the leash ends it."""
    with tempfile.TemporaryDirectory(prefix="gpuperf-", ignore_cleanup_errors=True) as temporary:
        folder = Path(temporary)
        (folder / _REQUEST).write_bytes(pickle.dumps((route, arguments, named)))
        status, printed = run_tool([sys.executable, "-P", "-m", _MODULE], folder, {"PYTHONPATH": python_path()})
        if status:
            raise LiftError(f"the lifter ended with status {status}: {printed.strip()[-_MOST_CHARACTERS_SHOWN:]}")
        answer: Answer | GpuperfError = pickle.loads((folder / _ANSWER).read_bytes())
    if isinstance(answer, GpuperfError):
        raise answer
    return answer


def main() -> None:
    """It has one job, so it neither collects garbage nor takes its modules apart at the end."""
    gc.disable()
    route, arguments, named = pickle.loads(Path(_REQUEST).read_bytes())
    try:
        answer = route(*arguments, **named)
    except GpuperfError as error:
        answer = error
    Path(_ANSWER).write_bytes(pickle.dumps(answer))
    os._exit(0)


if __name__ == "__main__":
    main()

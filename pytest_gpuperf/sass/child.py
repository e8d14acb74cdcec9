"""Lifts in a process of its own, which a `Leash` can end, and which need not wait for other kernels' turns."""

import pickle
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path

from pytest_gpuperf.children import python_path
from pytest_gpuperf.errors import GpuperfError, LiftError
from pytest_gpuperf.model.facts import LaunchFacts
from pytest_gpuperf.sass.routes import lifted_ptx, ptx_cache_key
from pytest_gpuperf.toolchain.cache import cached
from pytest_gpuperf.toolchain.tools import run_tool

_MODULE = "pytest_gpuperf.sass.child"
_REQUEST, _ANSWER = "request", "answer"
_MOST_CHARACTERS_SHOWN = 500


def lifted_ptx_in_child(cubin: bytes, launches: Mapping[str, LaunchFacts], cache_dir: Path, optimizes: bool) -> str:
    """As `lifted_ptx`. Raises CompileError if the leash ends it."""

    def ask() -> bytes:
        with tempfile.TemporaryDirectory(prefix="gpuperf-", ignore_cleanup_errors=True) as temporary:
            folder = Path(temporary)
            (folder / _REQUEST).write_bytes(pickle.dumps((cubin, launches, cache_dir.absolute(), optimizes)))
            status, printed = run_tool([sys.executable, "-P", "-m", _MODULE], folder, {"PYTHONPATH": python_path()})
            if status:
                raise LiftError(f"the lifter ended with status {status}: {printed.strip()[-_MOST_CHARACTERS_SHOWN:]}")
            answer: str | GpuperfError = pickle.loads((folder / _ANSWER).read_bytes())
        if isinstance(answer, GpuperfError):
            raise answer
        return answer.encode()

    return cached(cache_dir, ptx_cache_key(cubin, launches, optimizes), ask).decode()


def main() -> None:
    request = pickle.loads(Path(_REQUEST).read_bytes())
    answer: str | GpuperfError
    try:
        answer = lifted_ptx(*request)
    except GpuperfError as error:
        answer = error
    Path(_ANSWER).write_bytes(pickle.dumps(answer))


if __name__ == "__main__":
    main()

"""The two ways down from a cubin, each cached: to PTX, and to code for this processor. Both raise LiftError.

xDSL is imported only when the cache has no answer.
"""

import gc
import hashlib
import struct
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import msgspec

from pytest_gpuperf.errors import LifterFaultError
from pytest_gpuperf.model.facts import LaunchFacts
from pytest_gpuperf.model.steps import Dim3
from pytest_gpuperf.sass import lifter_identity, require_lifter
from pytest_gpuperf.sass.child import in_child
from pytest_gpuperf.sass.llvm import layout
from pytest_gpuperf.sass.llvm.layout import NativeKernel
from pytest_gpuperf.toolchain.cache import cached
from pytest_gpuperf.toolchain.cubin import read_cubin

LIMIT_S = 60.0  # for the lifter, and then for each run of ptxas: some twenty times what a large kernel takes
_SLIPS = ArithmeticError, AssertionError, LookupError, RecursionError, TypeError, ValueError, struct.error
_LIFTING = threading.Lock()  # threads would only take turns anyway


@contextmanager
def lifting() -> Iterator[None]:
    """Python's collector rests meanwhile: it would go through a growing module again and again, and find nothing."""
    with _LIFTING:
        was_enabled = gc.isenabled()
        gc.disable()
        try:
            yield
        except _SLIPS as error:
            # Machine code that no compiler wrote must cost a fall-back, not the run.
            raise LifterFaultError(f"the lifter failed on it: {error!r}") from error
        finally:
            if was_enabled:
                gc.enable()


def cache_key(cubin: bytes, inputs: object) -> object:
    require_lifter()
    return lifter_identity(), hashlib.sha256(cubin).hexdigest(), inputs


def _remembered(cache_dir: Path, key: object, make: Callable[[], bytes]) -> bytes:
    def guarded() -> bytes:
        with lifting():
            return make()

    return cached(cache_dir, key, guarded)


def lifted_ptx(cubin: bytes, launches: Mapping[str, LaunchFacts], cache_dir: Path, optimizes: bool = True) -> str:
    """`launches` is by the symbol of each kernel that is wanted. Without `optimizes`, they are only written in."""

    def make() -> bytes:
        from pytest_gpuperf.sass.lifter import lift
        from pytest_gpuperf.sass.llvm.backend import to_ptx
        from pytest_gpuperf.sass.llvm.gpu import for_gpu
        from pytest_gpuperf.sass.passes.launch import FoldLaunch
        from pytest_gpuperf.sass.passes.pipeline import PASSES, run_passes

        module = lift(cubin, list(launches), cache_dir)
        run_passes(module, launches, PASSES if optimizes else [FoldLaunch])
        return to_ptx(for_gpu(module), read_cubin(cubin).sm).encode()

    return _remembered(cache_dir, cache_key(cubin, (launches, optimizes)), make).decode()


def lifted_ptx_in_child(cubin: bytes, launches: Mapping[str, LaunchFacts], cache_dir: Path, optimizes: bool) -> str:
    """As `lifted_ptx`. Raises CompileError if the leash ends it."""

    def ask() -> bytes:
        return in_child(lifted_ptx, cubin, launches, cache_dir.absolute(), optimizes).encode()

    return cached(cache_dir, cache_key(cubin, (launches, optimizes)), ask).decode()


def native_kernel(cubin: bytes, entry: str, cache_dir: Path, cluster: Dim3 | None = None) -> NativeKernel:
    """No pass runs, so a check on the CPU owes nothing to them."""

    def make() -> bytes:
        from pytest_gpuperf.sass.lifter import lift
        from pytest_gpuperf.sass.llvm.cpu import compiled

        module = lift(cubin, [entry], cache_dir, host_sets_constants=True, cluster=cluster)
        return msgspec.json.encode(compiled(module))

    require_lifter()
    from pytest_gpuperf.sass.llvm.host import host

    key = cache_key(cubin, (entry, cluster, host()))
    return msgspec.json.decode(_remembered(cache_dir, key, make), type=NativeKernel)


def scheduler_code(cache_dir: Path) -> bytes:
    from pytest_gpuperf.sass.llvm.backend import to_object
    from pytest_gpuperf.sass.llvm.host import host

    return cached(cache_dir, (lifter_identity(), host()), lambda: to_object(layout.filled("scheduler.ll", "copies.ll")))

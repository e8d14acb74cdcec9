"""The pipeline `optimized`: for each kernel, the route that its code and its launch speak for. Nothing is timed."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from pytest_gpuperf.errors import CompileError, LiftError
from pytest_gpuperf.pipelines.advice import WIDENED
from pytest_gpuperf.pipelines.fitting import BuiltUnit
from pytest_gpuperf.pipelines.lift import LIMIT_S, Lift
from pytest_gpuperf.pipelines.protocol import Job, Product
from pytest_gpuperf.pipelines.restructure import Restructure, plan_for, refuse_own_module
from pytest_gpuperf.pipelines.specialize import Specialize
from pytest_gpuperf.pipelines.tweaks import Tweaks, family
from pytest_gpuperf.sass.plans import PREDICTED, Stay
from pytest_gpuperf.sass.screening import narrow_load_share
from pytest_gpuperf.toolchain.tools import in_parallel, leash_of_at_most

# A lifted build is taken if at most this share of the other build's narrow loads is left in it.
_NARROW_LOADS_LEFT = 0.5


@dataclass(frozen=True)
class Optimized:
    """A kernel is restructured by its plan. With none it is specialized, or lifted if only that widens its loads."""

    def build(self, job: Job) -> Product:
        rest = Lift() if job.captured else Specialize()
        return rest.product(job, partial(_build_unit, job))


def _restructured(job: Job, index: int, kernel: str) -> BuiltUnit | None:
    pipeline = Restructure(Specialize(((family(kernel), Tweaks(layout=PREDICTED)),)))
    with suppress(LiftError, CompileError), leash_of_at_most(LIMIT_S).held():
        return pipeline.build_kernel(job, index, kernel)
    return None


def _widened(job: Job, index: int, kernel: str, otherwise: BuiltUnit) -> BuiltUnit | None:
    cache_dir = job.compiler.cache_dir
    with suppress(LiftError, CompileError):
        refuse_own_module(job, index, kernel)
        is_narrow = narrow_load_share(job.vendor_codes(index)[kernel], cache_dir)  # which is disassembled already
        before = is_narrow and narrow_load_share(otherwise.codes[kernel], cache_dir)
        if before:
            lifted = Lift().build_unit(job, index)
            if (
                not lifted.fallback
                and narrow_load_share(lifted.codes[kernel], cache_dir) <= _NARROW_LOADS_LEFT * before
            ):
                return replace(lifted.only(kernel), advice={kernel: (WIDENED,)})
    return None


def _as_it_is(job: Job, index: int, kernel: str) -> BuiltUnit:
    code, why = job.vendor_codes(index)[kernel], plan_for(job, index, kernel).why_not
    return BuiltUnit({kernel: code}, {}, f"{kernel}: {why or 'its restructured code does not build'}", is_exact=True)


def _by_plan(job: Job, index: int, kernel: str) -> BuiltUnit | None:
    """None if the kernel is left to `specialize`."""
    if plan_for(job, index, kernel).why_not == Stay.NO_GAIN:
        return _as_it_is(job, index, kernel)
    return _restructured(job, index, kernel)


def _build_unit(job: Job, index: int) -> BuiltUnit:
    kernels = list(job.units[index].kernels)
    built = dict(zip(kernels, in_parallel(partial(_by_plan, job, index), kernels), strict=True))
    if all(built.values()):
        return BuiltUnit.joined(list(filter(None, built.values())))
    rest = _as_it_is(job, index, *kernels) if job.captured else Specialize().build_unit(job, index)
    return rest.with_kernels([built[kernel] or _widened(job, index, kernel, rest) for kernel in kernels])

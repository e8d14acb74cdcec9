"""The pipeline `optimized`: for each kernel, the route that its code and its launch speak for. Nothing is timed."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from pytest_gpuperf.errors import CompileError, LiftError
from pytest_gpuperf.model.steps import Code
from pytest_gpuperf.pipelines.advice import WIDENED
from pytest_gpuperf.pipelines.fitting import BuiltUnit, first_error, partial_product
from pytest_gpuperf.pipelines.lift import Lift
from pytest_gpuperf.pipelines.protocol import Job, Product
from pytest_gpuperf.pipelines.restructure import Restructure, completed, plan_for, refuse_own_module
from pytest_gpuperf.pipelines.specialize import Specialize
from pytest_gpuperf.pipelines.tweaks import Tweaks, family
from pytest_gpuperf.sass.plans import PREDICTED, Stay
from pytest_gpuperf.sass.routes import LIMIT_S
from pytest_gpuperf.sass.screening import narrow_load_share
from pytest_gpuperf.toolchain.tools import in_parallel, leash_of_at_most

# A lifted build is taken if at most this share of the other build's narrow loads is left in it.
_NARROW_LOADS_LEFT = 0.5


@dataclass(frozen=True)
class Optimized:
    """A kernel is restructured by its plan. With none it is specialized, or lifted if only that widens its loads."""

    def build(self, job: Job) -> Product:
        return partial_product(job, in_parallel(partial(_build_unit, job), range(len(job.units))))


def _build_unit(job: Job, index: int) -> BuiltUnit:
    failures: dict[str, str] = {}
    kernels = list(job.units[index].kernels)

    def by_plan(kernel: str) -> BuiltUnit | None:
        try:
            return _by_plan(job, index, kernel)
        except (LiftError, CompileError) as error:
            failures[kernel] = f"{kernel}: it was not restructured, as that failed: {first_error(error)}"
            return None

    built = in_parallel(by_plan, kernels)
    unplanned = [kernel for kernel, own in zip(kernels, built, strict=True) if own is None]
    unit = completed(built, partial(_without_plan, job, index, unplanned))
    return replace(unit, notes=(*unit.notes, *sorted(failures.values())))


def _as_it_is(job: Job, index: int, kernel: str) -> BuiltUnit:
    why = plan_for(job, index, kernel).why_not or "its restructured code does not build"
    return BuiltUnit({kernel: job.vendor_codes(index)[kernel]}, {}, f"{kernel}: {why}")


def _by_plan(job: Job, index: int, kernel: str) -> BuiltUnit | None:
    plan = plan_for(job, index, kernel)
    if plan.has_failed:
        raise LiftError(plan.why_not)
    if plan.why_not == Stay.NO_GAIN:
        return _as_it_is(job, index, kernel)
    pipeline = Restructure(Specialize(((family(kernel), Tweaks(layout=PREDICTED)),)))
    with leash_of_at_most(LIMIT_S).held():
        return pipeline.build_kernel(job, index, kernel)


def _without_plan(job: Job, index: int, kernels: Sequence[str]) -> BuiltUnit:
    plain = _as_it_is(job, index, *kernels) if job.captured else Specialize().build_unit(job, index)
    return plain.with_kernels(_widened(job, index, kernel, plain.codes[kernel]) for kernel in kernels)


def _widened(job: Job, index: int, kernel: str, otherwise: Code) -> BuiltUnit | None:
    """The lifted kernel, if most of the narrow loads that it would otherwise have are gone from that."""
    narrow_share = partial(narrow_load_share, cache_dir=job.compiler.cache_dir)
    with suppress(LiftError, CompileError), leash_of_at_most(LIMIT_S).held():
        refuse_own_module(job, index, kernel)
        # The vendor's code is disassembled already, and mostly settles it.
        if not (narrow_share(job.vendor_codes(index)[kernel]) and narrow_share(otherwise)):
            return None
        lifted = Lift().build_unit(job, index)
        if not lifted.fallback and narrow_share(lifted.codes[kernel]) <= _NARROW_LOADS_LEFT * narrow_share(otherwise):
            return replace(lifted.without(lifted.codes.keys() - {kernel}), advice={kernel: (WIDENED,)})
    return None

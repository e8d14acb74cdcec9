"""Reads the files that launches name, and fits the launches to their kernels."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from pytest_gpuperf.model.buffers import Buffer
from pytest_gpuperf.model.hardware import Hardware
from pytest_gpuperf.pipelines.protocol import Job, Site
from pytest_gpuperf.settings import Settings
from pytest_gpuperf.subjects.symbols import with_assignments_scheduled
from pytest_gpuperf.toolchain.compiler import Compiler
from pytest_gpuperf.toolchain.flags import anchored
from pytest_gpuperf.toolchain.layouts import with_layouts
from pytest_gpuperf.toolchain.tools import in_parallel
from pytest_gpuperf.toolchain.triton.reader import read_triton
from pytest_gpuperf.toolchain.units import TritonUnit, Unit
from pytest_gpuperf.toolchain.variables import find_variable
from pytest_gpuperf.workload.arrays import Out
from pytest_gpuperf.workload.binding import Workload, bind
from pytest_gpuperf.workload.function import Invocation
from pytest_gpuperf.workload.kernel import Launch
from pytest_gpuperf.workload.launches import BoundLaunch, TypedLaunch
from pytest_gpuperf.workload.rebinding import bind_also
from pytest_gpuperf.workload.source import Source

# A launch with all its sizes known, and the unit of its kernel.
Resolved = tuple[Launch, Unit]


def with_project(source: Source, settings: Settings) -> Source:
    """The kernel's own defines and options come last, and so win; its folders are searched first."""
    return replace(
        source,
        defines=settings.defines + source.defines,
        include_dirs=source.include_dirs + settings.include_dirs,
        options=anchored(settings.options, settings.options_dir) + source.options,
    )


def typed(launch: Launch, unit: Unit) -> TypedLaunch:
    variables = {key: find_variable(key, unit) for key in launch.symbols}
    return TypedLaunch(launch, unit.kernels[launch.kernel.name].parameters, variables)


def _identity(unit: Unit) -> object:
    """Launches that Triton specializes alike share their code."""
    return unit.code if isinstance(unit, TritonUnit) else id(unit)


@dataclass(frozen=True)
class BuildContext:
    """All that a build depends on besides its launches."""

    settings: Settings
    compiler: Compiler
    hardware: Hardware

    def jobs(
        self,
        variants: Mapping[str, Sequence[Launch]],
        memory_bytes: int | None = None,
        callables: Mapping[str, Invocation] | None = None,
        returned: Sequence[Out] = (),
    ) -> tuple[Workload, dict[str, Job]]:
        resolved = dict(zip(variants, in_parallel(self._resolve, variants.values()), strict=True))
        launches = {name: [typed(*pair) for pair in pairs] for name, pairs in resolved.items()}
        workload = bind(launches, memory_bytes, callables, returned)
        jobs = {name: self._job(pairs, workload.launches[name], workload.buffers) for name, pairs in resolved.items()}
        return workload, jobs

    def job_on(self, workload: Workload, launches: Sequence[Launch]) -> Job:
        """For other launches on the same arrays."""
        resolved = self._resolve(launches)
        bound, buffers = bind_also(workload, [typed(*pair) for pair in resolved])
        return self._job(resolved, bound, buffers)

    def _resolve(self, launches: Sequence[Launch]) -> list[Resolved]:
        """The launches of one CUDA source share a unit. Triton compiles for each launch anew."""
        groups: dict[Source | Launch, list[Launch]] = defaultdict(list)
        for launch in dict.fromkeys(launches):
            groups[launch if launch.triton else launch.kernel.source].append(launch)
        resolved: dict[Launch, Resolved] = {}
        for found in in_parallel(self._read, groups.values()):
            resolved |= found
        return [resolved[launch] for launch in launches]

    def _read(self, group: list[Launch]) -> dict[Launch, Resolved]:
        first = group[0]
        if first.triton:
            return {first: read_triton(first, first.triton, self.hardware, self.compiler.cache_dir)}
        names = list(dict.fromkeys(launch.kernel.name for launch in group))
        unit = self.compiler.read(with_project(first.kernel.source, self.settings), names, self.hardware.arch)
        if any(launch.needs_layouts for launch in group):
            unit = with_layouts(unit, self.compiler)
        return {launch: (launch, unit) for launch in group}

    def _job(self, resolved: Sequence[Resolved], bound: list[BoundLaunch], buffers: Mapping[str, Buffer]) -> Job:
        units = {_identity(unit): unit for _, unit in resolved}
        position = {identity: index for index, identity in enumerate(units)}
        sites = []
        for (launch, unit), bound_launch in zip(resolved, bound, strict=True):
            sites.append(Site(position[_identity(unit)], launch.kernel.name, bound_launch))
        job = Job(self.compiler, list(units.values()), sites, buffers, self.hardware.sm_count)
        return with_assignments_scheduled(job)

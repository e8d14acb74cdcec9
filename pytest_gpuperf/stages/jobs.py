"""Reads a request's files, and fits its launches to their kernels."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from pytest_gpuperf.pipelines.protocol import Job, Site
from pytest_gpuperf.settings import Settings
from pytest_gpuperf.toolchain.compiler import Compiler
from pytest_gpuperf.toolchain.flags import anchored
from pytest_gpuperf.toolchain.tools import in_parallel
from pytest_gpuperf.toolchain.triton.reader import read_triton
from pytest_gpuperf.toolchain.units import TritonUnit, Unit
from pytest_gpuperf.workload.arrays import Out
from pytest_gpuperf.workload.binding import Signed, Workload, bind, bind_also
from pytest_gpuperf.workload.function import Invocation
from pytest_gpuperf.workload.hardware import Hardware
from pytest_gpuperf.workload.kernel import Launch
from pytest_gpuperf.workload.program import Buffer, Call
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


def _signed(resolved: Sequence[Resolved]) -> list[Signed]:
    return [(launch, unit.kernels[launch.kernel.name].parameters) for launch, unit in resolved]


def _identity(unit: Unit) -> object:
    """Launches that Triton specializes alike share their code."""
    return unit.code if isinstance(unit, TritonUnit) else id(unit)


@dataclass(frozen=True)
class Workshop:
    """All that a build depends on besides its launches."""

    settings: Settings
    compiler: Compiler
    hardware: Hardware

    def _read(self, launches: Sequence[Launch]) -> list[Resolved]:
        """The launches of one CUDA source share a unit. Triton compiles for each launch anew."""
        groups: dict[Source | Launch, list[Launch]] = defaultdict(list)
        for launch in dict.fromkeys(launches):
            groups[launch if launch.triton else launch.kernel.source].append(launch)

        def read(group: list[Launch]) -> dict[Launch, Resolved]:
            first = group[0]
            if first.triton:
                return {first: read_triton(first, first.triton, self.hardware, self.compiler.cache_dir)}
            names = list(dict.fromkeys(launch.kernel.name for launch in group))
            unit = self.compiler.read(with_project(first.kernel.source, self.settings), names, self.hardware.arch)
            return {launch: (launch, unit) for launch in group}

        resolved = {launch: pair for found in in_parallel(read, groups.values()) for launch, pair in found.items()}
        return [resolved[launch] for launch in launches]

    def _job(self, resolved: Sequence[Resolved], calls: list[Call], buffers: Mapping[str, Buffer]) -> Job:
        units = {_identity(unit): unit for _, unit in resolved}
        position = {identity: index for index, identity in enumerate(units)}
        sites = [
            Site(position[_identity(unit)], launch.kernel.name, call)
            for (launch, unit), call in zip(resolved, calls, strict=True)
        ]
        return Job(self.compiler, list(units.values()), sites, buffers, self.hardware.sm_count)

    def jobs(
        self,
        variants: Mapping[str, Sequence[Launch]],
        memory_bytes: int | None = None,
        callables: Mapping[str, Invocation] | None = None,
        returned: Sequence[Out] = (),
    ) -> tuple[Workload, dict[str, Job]]:
        resolved = dict(zip(variants, in_parallel(self._read, variants.values()), strict=True))
        workload = bind({name: _signed(pairs) for name, pairs in resolved.items()}, memory_bytes, callables, returned)
        return workload, {
            name: self._job(pairs, workload.calls[name], workload.buffers) for name, pairs in resolved.items()
        }

    def job_on(self, workload: Workload, launches: Sequence[Launch]) -> Job:
        """For other launches on the same arrays."""
        resolved = self._read(launches)
        return self._job(resolved, *bind_also(workload, _signed(resolved)))

"""Reads a request's files, and fits its launches to their kernels."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from pytest_gpuperf.pipelines.protocol import Job, Site
from pytest_gpuperf.settings import Settings
from pytest_gpuperf.toolchain.compiler import Compiler
from pytest_gpuperf.toolchain.flags import anchored
from pytest_gpuperf.toolchain.tools import in_parallel
from pytest_gpuperf.toolchain.units import Unit
from pytest_gpuperf.workload.binding import Signed, Workload, bind, bind_also
from pytest_gpuperf.workload.hardware import Hardware
from pytest_gpuperf.workload.kernel import Launch, Source
from pytest_gpuperf.workload.program import Buffer, Call


def with_project(source: Source, settings: Settings) -> Source:
    """The kernel's own defines and options come last, and so win; its folders are searched first."""
    return replace(
        source,
        defines=settings.defines + source.defines,
        include_dirs=source.include_dirs + settings.include_dirs,
        options=anchored(settings.options, settings.options_dir) + source.options,
    )


def _signed(launches: Sequence[Launch], units: Mapping[Source, Unit]) -> list[Signed]:
    return [(launch, units[launch.kernel.source].kernels[launch.kernel.name].parameters) for launch in launches]


@dataclass(frozen=True)
class Workshop:
    """All that a build depends on besides its launches."""

    settings: Settings
    compiler: Compiler
    hardware: Hardware

    def _read(self, launches: Sequence[Launch]) -> dict[Source, Unit]:
        names: dict[Source, dict[str, None]] = defaultdict(dict)
        for launch in launches:
            names[launch.kernel.source][launch.kernel.name] = None

        def read(source: Source) -> Unit:
            return self.compiler.read(with_project(source, self.settings), list(names[source]), self.hardware.arch)

        return dict(zip(names, in_parallel(read, names), strict=True))

    def _job(
        self, launches: Sequence[Launch], units: Mapping[Source, Unit], calls: list[Call], buffers: Mapping[str, Buffer]
    ) -> Job:
        sources = list(units)
        sites = [
            Site(sources.index(launch.kernel.source), launch.kernel.name, call)
            for launch, call in zip(launches, calls, strict=True)
        ]
        return Job(self.compiler, list(units.values()), sites, buffers, self.hardware.sm_count)

    def jobs(
        self, variants: Mapping[str, Sequence[Launch]], memory_bytes: int | None = None
    ) -> tuple[Workload, dict[str, Job]]:
        units = dict(zip(variants, in_parallel(self._read, variants.values()), strict=True))
        workload = bind({name: _signed(launches, units[name]) for name, launches in variants.items()}, memory_bytes)
        return workload, {
            name: self._job(launches, units[name], workload.calls[name], workload.buffers)
            for name, launches in variants.items()
        }

    def job_on(self, workload: Workload, launches: Sequence[Launch]) -> Job:
        """For other launches on the same arrays."""
        units = self._read(launches)
        return self._job(launches, units, *bind_also(workload, _signed(launches, units)))

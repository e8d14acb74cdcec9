"""What a pipeline is given, and what it hands back."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Protocol

from pytest_gpuperf.model.arguments import Argument
from pytest_gpuperf.model.buffers import Buffer
from pytest_gpuperf.model.program import Program
from pytest_gpuperf.model.steps import Call, Code, Copy, Fill, KernelLaunch, MemoryStep, Step, Variable
from pytest_gpuperf.sass.plans import Plan
from pytest_gpuperf.toolchain.compiler import Compiler
from pytest_gpuperf.toolchain.units import Unit
from pytest_gpuperf.toolchain.variables import Declaration, declared_in_cubin
from pytest_gpuperf.workload.launches import BoundLaunch


@dataclass(frozen=True)
class Site:
    """One launch: of which kernel, in which of the job's units."""

    unit: int
    kernel: str
    launch: BoundLaunch

    @property
    def call(self) -> Call:
        return self.launch.call


@dataclass(frozen=True)
class Job:
    compiler: Compiler
    units: list[Unit]
    sites: list[Site]
    buffers: Mapping[str, Buffer]
    sm_count: int
    captured: Program | None = field(default=None, kw_only=True)  # whose launches the sites are, in order
    _assembled: dict[int, dict[str, Code]] = field(default_factory=dict, repr=False)
    plans: dict[tuple[int, str], Plan] = field(default_factory=dict, repr=False)  # so far, by unit and kernel

    def vendor_codes(self, index: int) -> dict[str, Code]:
        """Of one unit, by the user's name."""
        if index not in self._assembled:
            self._assembled[index] = self.compiler.assemble(self.units[index])
        return self._assembled[index]

    def sites_in(self, index: int) -> list[Site]:
        """The launches of one unit's kernels."""
        return [site for site in self.sites if site.unit == index]

    def program(self, codes: list[dict[str, Code]]) -> Program:
        """The launches, with the given machine code for each unit."""
        if self.captured:
            return self._captured_with(self.captured, codes)
        steps: list[Step] = []
        tables = dict.fromkeys(table for site in self.sites for table in site.launch.tables)
        resets: dict[tuple[int, str], list[MemoryStep]] = {}
        untimed: list[MemoryStep] = []
        for position, site in enumerate(self.sites):
            code = codes[site.unit][site.kernel]
            for assignment in site.launch.assignments:
                declared = declared_in_cubin(code.cubin).get(assignment.variable)
                if declared is None:  # this machine code has no such variable, and so cannot depend on it
                    continue
                variable = Variable(position, declared.symbol, declared.section, declared.offset_bytes)
                copy = Copy(variable, assignment.source, assignment.size_bytes)
                if assignment.is_timed:
                    steps.append(copy)
                    resets.setdefault((site.unit, declared.name), _reset(variable, declared))
                else:
                    untimed.append(copy)
            steps.append(KernelLaunch(code, site.call))
        setup = [*tables, *chain.from_iterable(resets.values()), *untimed]
        names = dict.fromkeys(name for site in self.sites for name in site.launch.buffer_names)
        return Program.of(steps, [self.buffers[name] for name in names], setup)

    def _captured_with(self, captured: Program, codes: list[dict[str, Code]]) -> Program:
        """All but its launches stays in place."""
        sites = iter(self.sites)
        steps: list[Step] = []
        for step in captured.steps:
            if isinstance(step, KernelLaunch):
                site = next(sites)
                code = replace(codes[site.unit][site.kernel], is_closed=step.code.is_closed)
                steps.append(KernelLaunch(code, site.call))
            else:
                steps.append(step)
        return replace(captured, steps=tuple(steps))


def _reset(variable: Variable, declared: Declaration) -> list[MemoryStep]:
    """For one that is set in the course of a run: the next run's first launches must not see that value."""
    if declared.initial is None:
        return []
    if any(declared.initial):
        return [Copy(variable, Argument(declared.name, declared.initial), declared.size_bytes)]
    return [Fill(variable, b"\0", declared.size_bytes)]


@dataclass(frozen=True)
class Product:
    program: Program
    fallback: str | None = None  # why the vendor's code was handed back
    is_exact: bool = False  # whether it must give the vendor build's very bits
    toolkit: str | None = None  # if it is not the vendor's
    left_alone: tuple[str, ...] = ()  # why, for each kernel that stays as it is while others do not
    advice: tuple[str, ...] = ()  # for each gain, what was done and how to get it in the source


class Pipeline(Protocol):
    def build(self, job: Job) -> Product: ...

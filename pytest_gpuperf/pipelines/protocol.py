"""What a pipeline is given, and what it hands back."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol

from pytest_gpuperf.toolchain.compiler import Compiler
from pytest_gpuperf.toolchain.units import Unit
from pytest_gpuperf.workload.program import Buffer, Call, Code, Program, Step


@dataclass(frozen=True)
class Site:
    """One launch: of which kernel, in which of the job's units."""

    unit: int
    kernel: str
    call: Call


@dataclass(frozen=True)
class Job:
    compiler: Compiler
    units: list[Unit]
    sites: list[Site]
    buffers: Mapping[str, Buffer]
    sm_count: int
    _assembled: dict[int, dict[str, Code]] = field(default_factory=dict, repr=False)

    def vendor_codes(self, index: int) -> dict[str, Code]:
        """Of one unit, by the user's name."""
        if index not in self._assembled:
            self._assembled[index] = self.compiler.assemble(self.units[index])
        return self._assembled[index]

    def program(self, codes: list[dict[str, Code]]) -> Program:
        """The launches, with the given machine code for each unit."""
        return Program.of((Step(codes[site.unit][site.kernel], site.call) for site in self.sites), self.buffers)


@dataclass(frozen=True)
class Product:
    program: Program
    fallback: str | None = None  # why the vendor's code was handed back
    is_exact: bool = False  # whether it must give the vendor build's very bits
    toolkit: str | None = None  # if it is not the vendor's


class Pipeline(Protocol):
    def build(self, job: Job) -> Product: ...

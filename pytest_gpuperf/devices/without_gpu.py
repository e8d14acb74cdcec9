"""The devices that stand in for a card: the CPU, which checks results, and one that runs nothing."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from pytest_gpuperf.devices.protocol import NEEDS_GPU, Observer
from pytest_gpuperf.errors import UncheckedError
from pytest_gpuperf.model.array_types import Bytes
from pytest_gpuperf.model.hardware import Hardware
from pytest_gpuperf.model.observation import Observation
from pytest_gpuperf.model.program import Program

if TYPE_CHECKING:
    from pytest_gpuperf.devices.cpu.device import Cpu


@dataclass(frozen=True)
class _NoCard:
    hardware: Hardware
    uuid: ClassVar[None] = None
    memory_bytes: ClassVar[None] = None
    environment: ClassVar[Mapping[str, str]] = {}


@dataclass(frozen=True)
class CpuDevice(_NoCard):
    cpu: "Cpu"
    checks_on: ClassVar[str] = "cpu"

    def can_run(self, program: Program) -> bool:
        return self.cpu.can_run(program)

    def why_not_lifted(self, program: Program) -> str | None:
        return self.cpu.why_not_lifted(program)

    def bench(self, contents: Mapping[str, Bytes], timeout_s: float) -> AbstractContextManager[Observer]:
        return self.cpu.bench(contents)


@dataclass(frozen=True)
class CompileOnly(_NoCard):
    checks_on: ClassVar[None] = None

    def why_not_lifted(self, program: Program) -> str | None:
        return None

    def can_run(self, program: Program) -> bool:
        return False

    def bench(self, contents: Mapping[str, Bytes], timeout_s: float) -> AbstractContextManager[Observer]:
        return nullcontext(self)

    def observe(self, program: Program, most_bytes: float | None = None) -> Observation:
        if program.host_call:
            raise UncheckedError(NEEDS_GPU)
        # With no reason of the target's, the run's summary says once for all what is missing.
        raise UncheckedError(self.hardware.target.why_not_run or "")

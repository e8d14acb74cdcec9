"""A program loaded on the card."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import cupy
from cupy.cuda import driver

from pytest_gpuperf.devices.cuda.card import Card
from pytest_gpuperf.devices.cuda.launcher import Launcher
from pytest_gpuperf.devices.cuda.memory import DeviceBuffer
from pytest_gpuperf.devices.cuda.memory_steps import MemorySteps
from pytest_gpuperf.devices.cuda.operations import Operation, copying
from pytest_gpuperf.model.poisons import ALL_ONES, Poison
from pytest_gpuperf.model.program import Program
from pytest_gpuperf.model.steps import Copy, Fill, KernelLaunch

# A table can hold more arrays than a stream takes behind a hold. Restored by a graph, they count as one operation.
_MOST_RESTORES = 100


@dataclass(frozen=True)
class LoadedLaunch:
    """A launch, with the fills and copies that lead up to it. The last also has those that follow."""

    kernel: str
    operations: list[Operation]
    in_graph: bool


def _captured(operations: Iterable[Operation]) -> Any:
    stream = cupy.cuda.Stream(non_blocking=True)  # the card's may be the default stream, which cannot be captured
    stream.begin_capture()
    for operation in operations:
        operation(stream)
    return stream.end_capture()


def _few(operations: list[Operation]) -> list[Operation]:
    return [_captured(operations).launch] if len(operations) > _MOST_RESTORES else operations


def _operations_of(launches: Iterable[LoadedLaunch]) -> list[Operation]:
    return [operation for launch in launches for operation in launch.operations]


class LoadedProgram:
    """Each program has modules of its own, so no build sees another's variables."""

    def __init__(self, card: Card, program: Program, buffers: Mapping[str, DeviceBuffer]) -> None:
        self._card = card
        self.name = ", ".join(code.kernel for code in program.codes)
        self.buffers = [buffers[buffer.name] for buffer in program.buffers]
        cubins = [launch.code.cubin for launch in program.launches]
        self._modules = {cubin: driver.moduleLoadData(cubin) for cubin in set(cubins)}
        self._memory_steps = MemorySteps(card, buffers, [self._modules[cubin] for cubin in cubins])
        restores = self._load_restores(program)
        self._restores, self._renewals = _few(restores), _few(self._load_poisons() + restores)
        self.launches = self._load_steps(program, buffers)
        self._graphs: dict[int, Any] = {}  # by the number of runs
        self._queued: list[Operation] = []
        for in_graph, group in groupby(self.launches, lambda launch: launch.in_graph):
            operations = _operations_of(group)
            self._queued += [_captured(operations).launch] if in_graph else operations

    def _load_restores(self, program: Program) -> list[Operation]:
        operations = [
            copying(each.address, each.original, each.buffer.size_bytes) for each in self.buffers if each.original
        ]
        for step in program.preparation:
            operations += self._memory_steps.operations(step)
        return operations

    def _load_poisons(self) -> list[Operation]:
        operations = []
        for each in self.buffers:
            operations += each.poisoning_of_contents(ALL_ONES)
        return operations

    def _load_steps(self, program: Program, buffers: Mapping[str, DeviceBuffer]) -> list[LoadedLaunch]:
        launches: list[LoadedLaunch] = []
        pending: list[Operation] = []
        for step in program.steps:
            if isinstance(step, KernelLaunch):
                pending.append(Launcher(step, self._modules[step.code.cubin], buffers))
                launches.append(LoadedLaunch(step.code.kernel, pending, step.call.attributes.in_graph))
                pending = []
            elif isinstance(step, Fill | Copy):
                pending += self._memory_steps.operations(step)
        if pending:
            launches[-1].operations.extend(pending)
        return launches

    @property
    def reset_operations(self) -> int:
        return max(len(self._restores), len(self._renewals))

    @property
    def run_operations(self) -> int:
        return len(_operations_of(self.launches))

    def prepare(self, poison: Poison) -> None:
        """Restore what has defined contents, and poison the rest."""
        for buffer in self.buffers:
            buffer.poison(poison)
        self.restore()

    def restore(self) -> None:
        for operation in self._restores:
            operation(self._card.stream)

    def renew(self) -> None:
        """Restore it, and leave nothing of an earlier run in its outputs and scratch memory."""
        for operation in self._renewals:
            operation(self._card.stream)

    def launch(self) -> None:
        for operation in self._queued:
            operation(self._card.stream)

    def launch_graph(self, runs: int) -> None:
        if runs not in self._graphs:
            self._graphs[runs] = _captured(_operations_of(self.launches) * runs)
        self._graphs[runs].launch(self._card.stream)

    def unload(self) -> None:
        self._graphs, self._queued, self._restores, self._renewals = {}, [], [], []
        self._memory_steps.free()
        for module in self._modules.values():
            driver.moduleUnload(module)

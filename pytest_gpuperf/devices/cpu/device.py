"""The CPU, as the test process sees it."""

import math
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

from pytest_gpuperf.devices.cpu.arena import WORKSPACE_ADDRESS, Arena
from pytest_gpuperf.devices.cpu.faults import describe
from pytest_gpuperf.devices.cpu.orders import Order, Progress
from pytest_gpuperf.devices.cpu.results import Results, digest
from pytest_gpuperf.devices.poisoned_runs import Run, observe_runs
from pytest_gpuperf.devices.process import Worker
from pytest_gpuperf.devices.protocol import NEEDS_GPU, Observer
from pytest_gpuperf.errors import DeviceFaultError, DeviceStallError, LiftError, UncheckedError
from pytest_gpuperf.model.array_types import Bytes
from pytest_gpuperf.model.buffers import Role
from pytest_gpuperf.model.observation import Observation
from pytest_gpuperf.model.poisons import ALL_ONES, ORDINARY, POISONS, Poison
from pytest_gpuperf.model.program import Program
from pytest_gpuperf.model.steps import Code, Copy, Dim3, Fill, KernelLaunch
from pytest_gpuperf.sass import lifter_identity, require_lifter
from pytest_gpuperf.sass.llvm.layout import NativeKernel
from pytest_gpuperf.sass.routes import native_kernel, scheduler_code
from pytest_gpuperf.settings import DEFAULT_CACHE_BYTES, Settings
from pytest_gpuperf.toolchain.cubin import CTA_PER_CLUSTER, read_cubin

_WORKER_MODULE = "pytest_gpuperf.devices.cpu.worker"
# Of the budget, for one run. A repeat of what fitted once gets far more, so that a busy moment loses nothing.
_FIRST_SHARE, _REPEAT_SHARE = 0.5, 4.0
# Mostly there are two. An output that differs in every run has seven, which the other half of the memory has room for.
_COPIES_OF_OUTPUTS = 4
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def _memory_bytes() -> int:
    machine_bytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    with suppress(OSError, ValueError):
        return min(machine_bytes, int(_CONTAINER_LIMIT.read_text()))
    return machine_bytes


def open_cpu(settings: Settings) -> "Cpu":
    """Raises LiftError with what to install."""
    require_lifter()
    return Cpu(settings.cache_dir, settings.cpu_budget_s, settings.timeout_s, settings.cache_bytes)


def _cluster_of(launch: KernelLaunch) -> Dim3 | None:
    code = launch.code
    return launch.call.attributes.cluster or read_cubin(code.cubin).block_attribute(code.entry, CTA_PER_CLUSTER)


def _parameter_bytes(launch: KernelLaunch, kernel: NativeKernel) -> int:
    arguments = launch.call.arguments
    return kernel.parameter_offsets[-1] + len(arguments[-1].data) if arguments else 0


class Cpu:
    def __init__(
        self, cache_dir: Path, budget_s: float, timeout_s: float, cache_bytes: int = DEFAULT_CACHE_BYTES
    ) -> None:
        self.cache_dir, self.cache_bytes = cache_dir, cache_bytes
        self.budget_s, self.timeout_s = budget_s, timeout_s
        self._worker: Worker | None = None

    def worker(self) -> Worker:
        if self._worker is None or not self._worker.is_alive:
            self._worker = Worker(module=_WORKER_MODULE)
        return self._worker

    def kernels(self, program: Program) -> dict[KernelLaunch, NativeKernel]:
        """Raises UncheckedError if it does not lift, or does not fit."""
        if program.host_call:
            raise UncheckedError(NEEDS_GPU)
        needed_bytes = sum(b.size_bytes * (_COPIES_OF_OUTPUTS if b.is_output else 1) for b in program.buffers)
        if needed_bytes > (room_bytes := _memory_bytes() // 2):
            raise UncheckedError(
                f"its arrays need {needed_bytes / 1e9:.1f} GB on the CPU, which may take {room_bytes / 1e9:.1f} GB, "
                "half of this machine's memory. Add a smaller size"
            )
        try:
            return self._lifted(program)
        except LiftError as error:
            raise UncheckedError(str(error)) from None

    def _lifted(self, program: Program) -> dict[KernelLaunch, NativeKernel]:
        @cache
        def native(code: Code, cluster: Dim3 | None) -> NativeKernel:
            return native_kernel(code.cubin, code.entry, self.cache_dir, cluster)

        return {launch: native(launch.code, _cluster_of(launch)) for launch in program.launches}

    def why_not_lifted(self, program: Program) -> str | None:
        try:
            self._lifted(program)
        except LiftError as error:
            return str(error)
        return None

    def can_run(self, program: Program) -> bool:
        try:
            return bool(self.kernels(program))
        except UncheckedError:
            return False

    @contextmanager
    def bench(self, contents: Mapping[str, Bytes]) -> Iterator[Observer]:
        try:
            yield _CpuBench(self, contents)
        finally:
            if self._worker and self._worker.is_alive:
                self._worker.memory.truncate(0)

    def close(self) -> None:
        if self._worker:
            self._worker.stop()


class _CpuBench:
    def __init__(self, cpu: Cpu, contents: Mapping[str, Bytes]) -> None:
        self._cpu, self._contents = cpu, contents
        self._digests = {name: digest(data) for name, data in contents.items()}
        self._results = Results(cpu.cache_dir, cpu.cache_bytes)

    def observe(self, program: Program, most_bytes: float | None = None) -> Observation:
        kernels = self._cpu.kernels(program)  # first: where this fails, no reference was computed
        values = [self._digests.get(buffer.name) for buffer in program.buffers]
        inputs = lifter_identity(Path(__file__).parent), program.key, values, POISONS
        # A whole run stands whatever the budget is now.
        seen = self._results.load(inputs) or self._results.load((inputs, self._cpu.budget_s))
        if seen is None:
            seen = _Session(self._cpu, program, kernels, self._contents, self._results).observe()
            self._results.save((inputs, self._cpu.budget_s) if seen.blocks else inputs, seen)
        return self._with_reach(program, seen) if seen.blocks else seen

    def _with_reach(self, program: Program, seen: Observation) -> Observation:
        reached = {}
        for buffer in (buffer for buffer in program.buffers if buffer.is_output):
            first, second, *_ = seen.outputs[buffer.name]
            if buffer.role is Role.INOUT:
                before = self._contents[buffer.name]
                reached[buffer.name] = (first != before) | (second != before)
            else:
                reached[buffer.name] = (first != ALL_ONES.byte) | (second != ORDINARY.byte)
        return replace(seen, reached=reached)


def _over_budget(cpu: Cpu, reason: str) -> str:
    return (
        f"it needs more than the CPU's budget of {cpu.budget_s:g} s, and {reason}. "
        "Add a smaller size, or raise --gpuperf-cpu-budget"
    )


class _Session:
    """The runs of one program."""

    def __init__(
        self,
        cpu: Cpu,
        program: Program,
        kernels: Mapping[KernelLaunch, NativeKernel],
        contents: Mapping[str, Bytes],
        results: Results,
    ) -> None:
        self._cpu, self._program, self._kernels, self._results = cpu, program, kernels, results
        self._worker = cpu.worker()
        self._scheduler = scheduler_code(cpu.cache_dir)
        variables = {(launch.code.cubin, v.symbol): v for launch, kernel in kernels.items() for v in kernel.variables}
        parameter_bytes = max((_parameter_bytes(*pair) for pair in kernels.items()), default=0)
        self._arena = Arena(self._worker.memory, program.buffers, contents, variables, parameter_bytes)
        self._blocks: tuple[int, int] | None = None
        self._has_run = False

    def observe(self) -> Observation:
        seen = observe_runs(self._run_poisoned)
        approximations = sorted({name for kernel in self._kernels.values() for name in kernel.approximations})
        return replace(seen, approximations=tuple(approximations), blocks=self._blocks)

    def _run_poisoned(self, poison: Poison) -> Run:
        arena, share = self._arena, _REPEAT_SHARE if self._has_run else _FIRST_SHARE
        arena.prepare(poison)
        self._run(poison, share * self._cpu.budget_s, may_stop=not self._has_run)
        self._has_run = True
        stray_writes, changed_inputs = arena.stray_writes(poison), arena.repair_inputs()
        outputs = [buffer for buffer in self._program.buffers if buffer.is_output]
        written = {buffer.name: self._results.interned(buffer.name, arena.view(buffer)) for buffer in outputs}
        return Run(written, stray_writes, changed_inputs)

    def _order(self, launch: KernelLaunch, poison: int, allowed_s: float) -> Order:
        kernel, call, arena = self._kernels[launch], launch.call, self._arena
        parameters = b""
        for offset, argument in zip(kernel.parameter_offsets, call.arguments, strict=True):
            parameters = parameters.ljust(offset, b"\0") + arena.resolved(argument)
        return Order(
            kernel,
            grid=call.grid,
            block=call.block,
            cluster=_cluster_of(launch) or (1, 1, 1),
            shared_mem=call.shared_mem,
            parameters=parameters,
            parameter_address=arena.begin_launch(parameters, kernel.parameters_at),
            workspace_address=WORKSPACE_ADDRESS if call.attributes.cooperative else 0,
            variables=tuple(arena.address((launch.code.cubin, variable.symbol)) for variable in kernel.variables),
            memory_bytes=arena.size_bytes,
            poison=poison,
            most_blocks=self._blocks[0] if self._blocks else math.prod(call.grid),
            allowed_s=allowed_s,
            timeout_s=self._cpu.timeout_s,
        )

    def _run(self, poison: Poison, left_s: float, *, may_stop: bool) -> None:
        program = self._program
        for step in (*program.preparation, *program.steps):
            if isinstance(step, Fill | Copy):
                self._arena.apply(step, program.launches)
            elif isinstance(step, KernelLaunch):
                order = self._order(step, poison.byte, left_s)
                progress = self._launch(step, order)
                left_s -= progress.seconds
                if progress.blocks < order.most_blocks:
                    self._settle_for_a_sample(order, progress, may_stop=may_stop)

    def _launch(self, launch: KernelLaunch, order: Order) -> Progress:
        cpu = self._cpu
        patience_s = 2 * (order.allowed_s + cpu.timeout_s) + 60
        progress: Progress = self._worker.ask("run", self._scheduler, order, timeout_s=patience_s)
        if progress.is_abandoned:
            self._worker.stop()
        if progress.crash:
            raise DeviceFaultError(describe(progress.crash, launch, self._arena, cpu.cache_dir))
        if progress.refusal:
            raise UncheckedError(progress.refusal)
        if progress.is_stalled:
            raise DeviceStallError(
                f"kernel {launch.code.kernel}: one of its threads alone did not finish on the CPU within the timeout "
                f"of {cpu.timeout_s:g} s; if it needs longer, raise --gpuperf-timeout"
            )
        return progress

    def _settle_for_a_sample(self, order: Order, progress: Progress, *, may_stop: bool) -> None:
        """For a launch that ran out of time. Raises UncheckedError if the blocks that ran cannot stand for all."""
        endless = ", and some may never end" if progress.is_abandoned else ""
        if len(self._program.launches) > 1:
            reason = "a later launch may read what any block of an earlier one wrote" + endless
        elif not order.kernel.is_independent:
            reason = "its blocks may affect each other, so they cannot be sampled" + endless
        elif progress.is_abandoned or not may_stop:
            reason = "single blocks take too long to be sampled, or never end"
        else:
            self._blocks = progress.blocks, order.blocks
            return
        raise UncheckedError(_over_budget(self._cpu, reason))

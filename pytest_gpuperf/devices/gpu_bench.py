"""One test's arrays on a GPU, in its worker and in this process."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

import numpy as np

from pytest_gpuperf.devices.poisoned_runs import Run, observe_runs
from pytest_gpuperf.devices.protocol import Conditions, Sampling, Sanitized
from pytest_gpuperf.devices.sanitizer import sanitize
from pytest_gpuperf.devices.transfer import Transfer, Worker
from pytest_gpuperf.errors import DeviceFaultError, InputError
from pytest_gpuperf.model.array_types import Bytes, Floats
from pytest_gpuperf.model.buffers import Buffer
from pytest_gpuperf.model.observation import Observation
from pytest_gpuperf.model.other_values import shrinking_of
from pytest_gpuperf.model.poisons import ALL_ONES, Poison
from pytest_gpuperf.model.program import Program
from pytest_gpuperf.verdicts import Peaks

if TYPE_CHECKING:
    from pytest_gpuperf.capture.recording import Recording
    from pytest_gpuperf.devices.gpu import Gpu


class GpuBench:
    """Launches are checked in the worker, and come into this process only to race a callable."""

    def __init__(self, gpu: "Gpu", contents: Mapping[str, Bytes], timeout_s: float) -> None:
        self._gpu, self._contents, self.timeout_s = gpu, dict(contents), timeout_s
        self._transfers: dict[bool, Transfer] = {}  # by whether it is to this process
        self._is_local = False  # where the last programs ran
        # By name and checksum. Bytes that the caller still holds are not fetched again.
        self._outputs: WeakValueDictionary[tuple[str, int], Bytes] = WeakValueDictionary()
        # Both by the program's key, and then by output. Only those that were the same in each run have a checksum.
        self._checksums: dict[str, dict[str, int]] = {}
        self._odd_outputs: dict[str, dict[str, Bytes]] = {}
        self._has_printed = False

    def _worker(self) -> Worker:
        return self._gpu.local() if self._is_local else self._gpu.worker()

    def _placed(self, programs: Sequence[Program]) -> Transfer:
        self._is_local = any(program.host_call for program in programs)
        worker, transfer = self._worker(), self._transfers.get(self._is_local)
        if transfer is None or transfer.worker is not worker:
            if self._is_local:
                worker.ask("clear")  # a test that stalled could not clear up after itself
            transfer = self._transfers[self._is_local] = Transfer(worker, self._contents)
        transfer.place(programs)
        return transfer

    def _make_room(self) -> None:
        self._gpu.worker().ask("clear")
        self._transfers.pop(False, None)
        self._is_local = False

    def _ask(self, request: str, *arguments: object) -> Any:
        worker = self._worker()
        reply = worker.ask(request, *arguments, timeout_s=self.timeout_s)
        printed = worker.printed()
        if not self._has_printed:
            self._has_printed = True
            print(printed, end="")  # pytest shows it as the test's own output
        return reply

    def observe(self, program: Program, most_bytes: float | None = None) -> Observation:
        transfer = self._placed([program])
        outputs = [buffer for buffer in program.buffers if buffer.is_output]

        def run_with(poison: Poison) -> Run:
            checksums, stray_writes, changed = self._ask("run_poisoned", transfer.to_send(program), poison)
            if poison == ALL_ONES:
                earlier = self._checksums.get(program.key, checksums)
                self._checksums[program.key] = dict(earlier.items() & checksums.items())
            changed_inputs = {name: transfer.repair(name) for name in changed}
            written = {buffer.name: self._output(buffer, checksums[buffer.name], transfer) for buffer in outputs}
            return Run(written, stray_writes, changed_inputs)

        seen = observe_runs(run_with, most_bytes)
        if program.host_call:
            return self._with_habits(seen, program, transfer)
        return seen

    def _output(self, buffer: Buffer, checksum: int, transfer: Transfer) -> Bytes:
        """It is fetched only if its checksum is new."""
        data = self._outputs.get((buffer.name, checksum))
        if data is None:
            data = self._outputs[buffer.name, checksum] = transfer.download(buffer)
        return data

    def _with_habits(self, seen: Observation, program: Program, transfer: Transfer) -> Observation:
        """Finding them out takes more runs."""
        habits = self._ask("habits", program)
        for name in seen.changed_inputs:
            transfer.repair(name)
        return replace(seen, habits=habits)

    def record(self, program: Program) -> "Recording":
        self._placed([program])
        recording: Recording = self._ask("record", program)
        return recording

    def add(self, contents: Mapping[str, Bytes]) -> None:
        self._contents.update(contents)

    def returned(self, program: Program) -> list[tuple[tuple[int, ...], np.dtype[Any]]]:
        self._placed([program])
        return list(self._ask("returned", program))

    def sanitize(self, programs: Sequence[Program]) -> list[list[Sanitized]]:
        self._make_room()
        portable = [program for program in programs if program.is_replayable]
        results = iter(sanitize(portable, self._contents, self._gpu.opening, self.timeout_s))
        return [next(results) if program.is_replayable else [] for program in programs]

    def sample(self, programs: Sequence[Program], rounds: int, sampling: Sampling) -> Floats:
        transfer = self._placed(programs)
        for program in programs:
            if program.is_replayable:  # a callable's samples go on from each other's weights and random numbers
                transfer.have_verified(program.key, self._checksums.get(program.key, {}))
        times_us: Floats = self._ask("sample", list(map(transfer.to_send, programs)), rounds, sampling)
        self._fetch_odd_outputs({program.key: program for program in programs}, transfer)
        return times_us

    def _fetch_odd_outputs(self, programs: Mapping[str, Program], transfer: Transfer) -> None:
        while odd := self._ask("next_odd_outputs", list(programs)):
            key, names = odd
            for buffer in programs[key].buffers:
                if buffer.name in names:
                    self._odd_outputs.setdefault(key, {})[buffer.name] = transfer.download(buffer)

    def odd_outputs(self, program: Program) -> Mapping[str, Bytes]:
        return self._odd_outputs.pop(program.key, {})

    def unmoved_outputs(self, program: Program, inputs: Collection[str], *, by_zeros: bool = False) -> set[str]:
        checksums = self._run_on_other_values(program, inputs, are_zeros=by_zeros)
        return {name for name, _ in checksums.items() & self._checksums[program.key].items()}

    def outputs_on_other_values(self, program: Program, inputs: Collection[str]) -> Mapping[str, Bytes]:
        checksums = self._run_on_other_values(program, inputs, are_zeros=False)
        transfer = self._placed([program])
        return {b.name: self._output(b, checksums[b.name], transfer) for b in program.buffers if b.is_output}

    def _run_on_other_values(self, program: Program, inputs: Collection[str], *, are_zeros: bool) -> dict[str, int]:
        """Returns the outputs' checksums."""
        transfer = self._placed([program])
        shrunk = [buffer for buffer in program.buffers if buffer.name in inputs]
        for buffer in shrunk:
            if are_zeros:
                transfer.upload(buffer.name, as_zeros=True)
            else:
                transfer.worker.ask("shrink", buffer.name, shrinking_of(buffer.dtype))
        try:
            checksums, _, changed = self._ask("run_poisoned", transfer.to_send(program), ALL_ONES)
        except (DeviceFaultError, InputError):
            del self._transfers[self._is_local]  # so that all arrays are put there anew
            raise
        for name in {*changed, *(buffer.name for buffer in shrunk)}:
            transfer.upload(name)
        return dict(checksums)

    def launch_times_us(self, program: Program, cache: str) -> list[float]:
        transfer = self._placed([program])
        return list(self._ask("launch_times_us", transfer.to_send(program), cache))

    def busy_us(self, program: Program, sampling: Sampling) -> float | None:
        self._placed([program])
        busy_us: float | None = self._ask("busy_us", program, sampling)
        return busy_us

    def conditions(self) -> Conditions:
        conditions: Conditions = self._ask("conditions")
        return conditions

    def peaks(self) -> Peaks:
        if self._gpu.peaks is None:
            self._make_room()
            self._gpu.peaks = self._ask("peaks")
        return self._gpu.peaks

    def forget(self, programs: Sequence[Program]) -> None:
        for program in programs:
            self._checksums.pop(program.key, None)
            self._odd_outputs.pop(program.key, None)
        transfer = self._transfers.get(self._is_local)
        if transfer and transfer.worker.is_alive:  # else they went down with it
            for program in programs:
                transfer.forget(program)
            with suppress(DeviceFaultError):
                self._ask("unload", [program.key for program in programs])

    def idle(self) -> AbstractContextManager[None]:
        return self._gpu.lock.released()

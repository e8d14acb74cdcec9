"""A device that runs callables of `support.library`, records them as a GPU's does, and replays them byte for byte."""

from contextlib import contextmanager, nullcontext
from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np

from pytest_gpuperf.capture.arrays import DeviceArray
from pytest_gpuperf.capture.calls import record_call
from pytest_gpuperf.capture.launches import LaunchCollector
from pytest_gpuperf.capture.pools import Allocations
from pytest_gpuperf.capture.recording import Recording
from pytest_gpuperf.devices.poisoned_runs import Run, observe_runs
from pytest_gpuperf.devices.returned import in_order_of, read_returned
from pytest_gpuperf.errors import CaptureError
from pytest_gpuperf.model.arguments import Address
from pytest_gpuperf.model.buffers import Role
from pytest_gpuperf.model.observation import Habits
from pytest_gpuperf.model.poisons import ALL_ONES
from pytest_gpuperf.model.steps import Fill, KernelLaunch
from pytest_gpuperf.workload.arrays import raw_bytes
from pytest_gpuperf.workload.passed import as_passed
from support import library
from support.trace_device import TraceDevice, read_tag


def _replay(program, memory):
    def at(address, size_bytes):
        return memory[address.buffer][address.offset_bytes :][:size_bytes]

    for step in (*program.preparation, *program.steps):
        if isinstance(step, KernelLaunch):
            x, y, size = step.call.arguments[:3]
            size_bytes = 4 * int.from_bytes(size.data, "little")
            source, target = (at(argument.pointers[0].address, size_bytes).view("f4") for argument in (x, y))
            with np.errstate(all="ignore"):
                target[:] = read_tag(step)[1] * source
        elif isinstance(step, Fill):
            at(step.target, step.size_bytes)[:] = np.resize(np.frombuffer(step.pattern, "u1"), step.size_bytes)
        elif isinstance(step.source, Address):
            at(step.target, step.size_bytes)[:] = at(step.source, step.size_bytes)
        else:
            at(step.target, step.size_bytes)[:] = np.frombuffer(step.source.data, "u1")


class _Call:
    def __init__(self, device, program):
        self._device, self._live, self._program = device, program.host_call, program
        self.memory, self.listening = device.memory, device.driver.listening
        given = [buffer for buffer in program.buffers if buffer.name not in self._live.returned]
        self.arrays = {buffer.name: device.array_for(buffer) for buffer in given}
        self.buffers = {self.arrays[buffer.name].span: buffer for buffer in given}
        self._invocation = self._live.invocation.with_each(self._view)
        self.roots = self._invocation.roots

    def _view(self, value):
        passed = as_passed(value)
        return self.arrays[self._live.names[id(passed.array)]] if passed else value

    def result(self, listening=None, poison=ALL_ONES):
        driver, start = self._device.driver, self._device.start_of(self._program, poison)
        for name, array in self.arrays.items():
            driver.view(*array.span)[:] = start[name]
        driver.busy_us, driver.waits = 0.0, False
        with listening or nullcontext():
            return self._invocation.function(*self._invocation.args, **self._invocation.kwargs)

    def run(self, listening):
        return list(zip(self._live.returned, in_order_of(self.result(listening), self._live.returned), strict=False))


class SimulatedGpu(TraceDevice):
    def __init__(self, driver):
        super().__init__()
        self.driver, self.host_us = driver, 30.0
        self.why_not_listening = None
        self._arrays = {}
        self.use_no_noise()

    def array_for(self, buffer):
        """At the same address each time."""
        if buffer not in self._arrays:
            self._arrays[buffer] = library.Array(buffer.size_bytes // 4)
        return self._arrays[buffer]

    def memory(self, storages):
        return SimpleNamespace(at=Allocations(self.driver.spans.at, storages).at, read=self.driver.read)

    def start_of(self, program, poison):
        memory = {}
        for buffer in program.buffers:
            if buffer.role is Role.INPUT or buffer.has_original:
                memory[buffer.name] = self._contents[buffer.name].copy()
            else:
                memory[buffer.name] = poison.fill(np.empty(buffer.size_bytes, "u1"), buffer.dtype)
        return memory

    def _call(self, program):
        live = program.host_call
        return self._read_returned(_Call(self, program).result(), live)

    def _read_returned(self, result, live):
        arrays = read_returned(result, live.name, live.returned)
        for position, array in enumerate(arrays):
            if isinstance(array, DeviceArray):
                arrays[position] = self.driver.read((array.address, array.size_bytes)).view(array.dtype)
        return arrays

    def _run(self, program, poison):
        live = program.host_call
        if live is None:
            memory = self.start_of(program, poison)
            _replay(program, memory)
            return memory
        call = _Call(self, program)
        result = call.result(poison=poison)
        arrays = self._read_returned(result, live) if live.returned else ()
        memory = {name: self.driver.read(array.span) for name, array in call.arrays.items()}
        return memory | dict(zip(live.returned, map(raw_bytes, arrays), strict=True))

    def observe(self, program, most_bytes=None):
        outputs = [buffer.name for buffer in program.buffers if buffer.is_output]
        inputs = [buffer.name for buffer in program.buffers if buffer.role is Role.INPUT]
        interned = {}

        def run_with(poison):
            memory = self._run(program, poison)
            written = {name: interned.setdefault((name, memory[name].tobytes()), memory[name]) for name in outputs}
            changed = {name: 0 for name in inputs if not np.array_equal(memory[name], self._contents[name])}
            return Run(written, [], changed)

        seen = observe_runs(run_with, most_bytes)
        return replace(seen, habits=Habits(self.driver.waits, self.host_us)) if program.host_call else seen

    def unmoved_outputs(self, program, inputs, by_zeros=False):
        usual = self._run(program, ALL_ONES)
        other = self.outputs_on_other_values(program, inputs, 0 if by_zeros else 0.75)
        return {name for name, data in other.items() if np.array_equal(data, usual[name])}

    def outputs_on_other_values(self, program, inputs, scale=0.75):
        shrunk = {name: (scale * data.view("f4")).view("u1") for name, data in self._contents.items() if name in inputs}
        with patch.dict(self._contents, shrunk):
            memory = self._run(program, ALL_ONES)
        return {buffer.name: memory[buffer.name] for buffer in program.buffers if buffer.is_output}

    def record(self, program):
        if self.why_not_listening:
            return Recording(refusal=self.why_not_listening)
        return record_call(_Call(self, program))

    @contextmanager
    def collecting(self, pattern):
        if self.why_not_listening:
            raise CaptureError(self.why_not_listening)
        collector = LaunchCollector(pattern, self.memory, lambda address: bool(self.driver.spans.at(address)))
        with self.driver.listening(collector.before, collector.after):
            yield collector

    def launch_times_us(self, program, cache):
        return [library.time_us(read_tag(step)[0], step.call.threads) for step in program.launches]

    def busy_us(self, program, sampling):
        _Call(self, program).result()
        return None if self.why_not_listening else self.driver.busy_us

    def typical_us(self, program):
        if program.host_call is None:
            return super().typical_us(program)
        _Call(self, program).result()
        return self.driver.busy_us + self.driver.waits * self.host_us

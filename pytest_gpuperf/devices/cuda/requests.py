"""What the test process can ask of its worker. Each public method is one request."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from pytest_gpuperf.devices.channel import Working
from pytest_gpuperf.devices.cuda.card import Card
from pytest_gpuperf.devices.cuda.launcher import LoadedProgram
from pytest_gpuperf.devices.cuda.memory import DeviceBuffer
from pytest_gpuperf.devices.cuda.timer import BATCH_OPERATIONS, Arm, Timer
from pytest_gpuperf.devices.protocol import Samples
from pytest_gpuperf.workload.program import POISONS, Program, StrayWrite

OutputKey = tuple[str, int]  # a buffer's name and checksum


class Requests:
    def __init__(self, announce: Callable[[Working], None]) -> None:
        self._announce, self._card = announce, Card()
        self._timer = Timer(self._card, announce)
        self._contents: dict[str, NDArray[np.uint8]] = {}
        self._buffers: dict[str, DeviceBuffer] = {}
        self._programs: dict[str, LoadedProgram] = {}
        self._warmed: object = None

    def describe(self) -> dict[str, object]:
        return self._card.describe()

    def is_quiet(self) -> bool:
        return self._card.is_quiet()

    def fill(self, contents: dict[str, NDArray[np.uint8]]) -> None:
        self._contents = contents

    def clear(self) -> None:
        self._card.stream.synchronize()
        for program in self._programs.values():
            program.unload()
        self._card.allocator.free_all()
        self._contents, self._buffers, self._programs, self._warmed = {}, {}, {}, None

    def _load(self, program: Program) -> LoadedProgram:
        if program.key not in self._programs:
            self._announce(Working(f"loading kernel {', '.join(code.kernel for code in program.codes)}"))
            for buffer in program.buffers:
                if buffer.name not in self._buffers:
                    self._buffers[buffer.name] = DeviceBuffer(self._card, buffer, self._contents.get(buffer.name))
            self._programs[program.key] = LoadedProgram(self._card, program, self._buffers)
        return self._programs[program.key]

    def observe(
        self, program: Program, known: set[OutputKey]
    ) -> tuple[dict[str, list[OutputKey]], dict[OutputKey, NDArray[np.uint8]], list[StrayWrite], dict[str, int]]:
        """Each run's outputs by key, the bytes of those not yet `known`, and the damage done."""
        loaded = self._load(program)
        keys: dict[str, list[OutputKey]] = {b.name: [] for b in program.buffers if b.is_output}
        new_outputs, changed_inputs = {}, {}
        stray_writes: list[StrayWrite] = []
        for poison in POISONS:
            for buffer in loaded.buffers:
                buffer.prepare(poison)
            for launcher in loaded.launchers:
                self._announce(Working(f"kernel {launcher.kernel}", launches=1))
                launcher()
                self._card.stream.synchronize()
            self._announce(Working("reading the results"))
            for buffer in loaded.buffers:
                name = buffer.buffer.name
                stray_writes += buffer.stray_writes(poison)
                if (first_byte := buffer.repair_input()) is not None:
                    changed_inputs[name] = first_byte
                if name in keys:
                    keys[name].append(key := (name, buffer.checksum()))
                    if key not in known and key not in new_outputs:
                        new_outputs[key] = buffer.read()
        return keys, new_outputs, stray_writes, changed_inputs

    def sample(self, programs: list[Program], rounds: int, cache: str) -> Samples:
        loaded = [self._load(program) for program in programs]
        # So many launches would not fit in the stream behind a hold; as a graph, they count as one.
        as_graph = any(len(program.launchers) > BATCH_OPERATIONS // 3 for program in loaded)
        arms = [
            Arm(
                program.name,
                len(program.launchers),
                len(program.restored) + (1 if as_graph else len(program.launchers)),
                program.restore,
                program.launch_as_graph if as_graph else program.launch,
            )
            for program in loaded
        ]
        if self._warmed != loaded:
            self._timer.warm_up(arms)
            self._warmed = loaded
        return Samples(self._timer.sample(arms, rounds, cache), "graph" if as_graph else "stream")

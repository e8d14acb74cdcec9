"""What the test process can ask of its worker. Each public method is one request."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path

from cupy.cuda import runtime

from pytest_gpuperf.devices.channel import WINDOW_BYTES, Working
from pytest_gpuperf.devices.cuda.breakdown import launch_times_us
from pytest_gpuperf.devices.cuda.card import Card, describe_card
from pytest_gpuperf.devices.cuda.l2 import set_aside_bytes
from pytest_gpuperf.devices.cuda.launcher import Launcher
from pytest_gpuperf.devices.cuda.loaded import LoadedProgram
from pytest_gpuperf.devices.cuda.memory import DeviceBuffer, allocate_all
from pytest_gpuperf.devices.cuda.nvml import Monitor
from pytest_gpuperf.devices.cuda.peaks import measure_peaks
from pytest_gpuperf.devices.cuda.timer import Arm, Timer
from pytest_gpuperf.devices.cuda.verifier import Verifier, has_room_to_verify
from pytest_gpuperf.devices.cuda.watch import Watch
from pytest_gpuperf.devices.protocol import Conditions, Method, Sampling
from pytest_gpuperf.model.array_types import Floats
from pytest_gpuperf.model.buffers import Buffer
from pytest_gpuperf.model.observation import StrayWrite
from pytest_gpuperf.model.other_values import Shrinking
from pytest_gpuperf.model.poisons import ALL_ONES, Poison
from pytest_gpuperf.model.program import Program
from pytest_gpuperf.verdicts import Peaks


class Requests:
    def __init__(self, announce: Callable[[Working], None], window: int) -> None:
        self._announce, self._window = announce, window
        self._buffers: dict[str, DeviceBuffer] = {}
        self._programs: dict[str, LoadedProgram] = {}
        self._verifiers: dict[str, Verifier] = {}  # by the program's key
        self._warmed: object = None

    def describe(self, slot: int) -> dict[str, object]:
        """Puts nothing on the card, and so needs no turn on it."""
        index = slot % runtime.getDeviceCount()
        card = describe_card(index)
        return {**card, "index": index, "environment": Monitor(card["bus"], card["uuid"]).environment()}

    def open(self, index: int, cache_dir: Path, exact: bool = False) -> int | None:
        """With `exact`, buffers are bare allocations of their own size, as compute-sanitizer needs.

        Returns the bytes of L2 that a new context sets aside.
        """
        self._use(Card(index, cache_dir, exact), index)
        return set_aside_bytes()

    def _use(self, opened: Card, index: int) -> None:
        self._card, card = opened, describe_card(index)
        self._watch = Watch(self._card, Monitor(card["bus"], card["uuid"]))
        self._timer = Timer(self._card, self._announce, self._watch.read_clock)
        with suppress(runtime.CUDARuntimeError):  # it only makes copies faster
            runtime.hostRegister(self._window, WINDOW_BYTES, 0)

    def allocate(self, buffers: list[Buffer]) -> None:
        self._buffers |= allocate_all(self._card, buffers, self._buffers.values())

    def write(self, name: str, start: int, size: int) -> None:
        self._buffers[name].write(self._window, start, size)

    def read(self, name: str, start: int, size: int) -> None:
        self._card.copy(self._window, self._buffers[name].address + start, size)
        self._card.stream.synchronize()

    def shrink(self, name: str, how: Shrinking) -> None:
        self._buffers[name].shrink(how)

    def clear(self) -> None:
        self._card.stream.synchronize()
        self.unload(list(self._programs))
        self._card.allocator.free_all()
        self._buffers = {}
        self._watch.forget()

    def unload(self, keys: list[str]) -> None:
        for key in self._programs.keys() & keys:
            self._programs.pop(key).unload()
            self._warmed = None
        for key in self._verifiers.keys() & keys:
            self._verifiers.pop(key).free()

    def load(self, program: Program) -> None:
        """Later requests need not bring its binaries."""
        self._load(program)

    def _load(self, program: Program) -> LoadedProgram:
        if program.key not in self._programs:
            self._announce(Working(f"loading kernel {', '.join(code.kernel for code in program.codes)}"))
            self._programs[program.key] = LoadedProgram(self._card, program, self._buffers)
        return self._programs[program.key]

    def run_once(self, program: Program, poison: Poison = ALL_ONES) -> None:
        loaded = self._load(program)
        loaded.prepare(poison)
        for launch in loaded.launches:
            self._announce(Working(f"kernel {launch.kernel}", launches=1))
            for operation in launch.operations:
                if isinstance(operation, Launcher):
                    self._card.poison_shared(poison, self._card.stream.ptr)
                operation(self._card.stream)
            self._card.stream.synchronize()

    def run_poisoned(self, program: Program, poison: Poison) -> tuple[dict[str, int], list[StrayWrite], list[str]]:
        """The outputs' checksums, the writes into guard bands, and the inputs that changed."""
        self.run_once(program, poison)
        self._announce(Working("reading the results"))
        buffers = [self._buffers[buffer.name] for buffer in program.buffers]
        return (
            {b.buffer.name: b.checksum() for b in buffers if b.buffer.is_output},
            [write for b in buffers for write in b.stray_writes(poison)],
            [b.buffer.name for b in buffers if b.is_changed_input()],
        )

    def verify_samples(self, key: str, checksums: Mapping[str, int]) -> None:
        """From now on, the program's timed runs are expected to leave these outputs with these checksums."""
        outputs = {self._buffers[name]: checksum for name, checksum in checksums.items()}
        if has_room_to_verify(outputs):
            self._verifiers[key] = Verifier(self._card, outputs)

    def next_odd_outputs(self, keys: list[str]) -> tuple[str, list[str]] | None:
        """Of one of these programs, with its key. They can then be read, as the timed run that differed left them."""
        for key in self._verifiers.keys() & keys:
            if names := self._verifiers[key].put_back_odd_outputs():
                return key, names
        return None

    def sample(self, programs: list[Program], rounds: int, sampling: Sampling) -> Floats:
        keys = [program.key for program in programs]
        runs = [sampling.runs.get(key, 1) for key in keys]
        arms = [self._arm(program, count, sampling) for program, count in zip(programs, runs, strict=True)]
        if self._warmed != (keys, sampling):
            self._timer.warm_up(arms, sampling)
            self._warmed = keys, sampling
        return self._timer.sample(arms, rounds, sampling) / runs

    def launch_times_us(self, program: Program, cache: str) -> list[float]:
        return launch_times_us(self._card, self._load(program), cache, self._announce)

    def conditions(self) -> Conditions:
        return self._watch.conditions()

    def peaks(self) -> Peaks:
        return measure_peaks(self._card)

    def _arm(self, program: Program, runs: int, sampling: Sampling) -> Arm:
        loaded = self._load(program)
        reset, verify = loaded.restore, None
        if sampling.is_isolated:  # else the elements that a mask leaves out could hold anything
            reset = loaded.renew
            verify = self._verifiers[program.key].verify if program.key in self._verifiers else None
        arm = partial(Arm, loaded.name, len(loaded.launches), reset=reset, finish=verify)
        if sampling.method in (Method.GRAPH, Method.REPEATED):
            return arm(loaded.reset_operations + 1, run=partial(loaded.launch_graph, runs))
        return arm(loaded.reset_operations + loaded.run_operations, run=loaded.launch, timings=runs)

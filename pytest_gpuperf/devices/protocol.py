"""What the gate needs of a device."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from enum import StrEnum
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

import numpy as np

from pytest_gpuperf.model.array_types import Bytes, Floats
from pytest_gpuperf.model.hardware import Hardware
from pytest_gpuperf.model.observation import Observation
from pytest_gpuperf.model.program import Program
from pytest_gpuperf.verdicts import Peaks

if TYPE_CHECKING:
    from pytest_gpuperf.capture.launches import LaunchCollector
    from pytest_gpuperf.capture.recording import Recording

NEEDS_GPU = "a Python callable runs only on a GPU, and cannot be captured without one"


class Method(StrEnum):
    """What one sample is. Baselines store these names."""

    STREAM = "stream"  # one run between two events
    GRAPH = "graph"  # the same, launched as a graph
    AVERAGED = "averaged"  # the mean of several runs in a row, each between two events
    REPEATED = "repeated"  # many runs in one graph between two events, over their number


@dataclass(frozen=True)
class Sampling:
    method: Method
    cache: str
    runs: Mapping[str, int] = field(default_factory=dict)  # in a sample, by the program's key; else one
    # Whether a run finds nothing that an earlier one left: in outputs, in scratch memory, or as dirty or persisting
    # lines of the cache. Only times that were stored without that are taken again without it.
    is_isolated: bool = True


@dataclass(frozen=True)
class Conditions:
    """The state of the card while it was sampled."""

    disturbances: tuple[str, ...] = ()
    sm_clock_mhz: int | None = None
    power_capped: bool = False  # no disturbance by itself, as a kernel's own load can cause it


@dataclass(frozen=True)
class Sanitized:
    """What one of compute-sanitizer's tools made of a program."""

    tool: str
    ran: bool
    errors: int
    text: str  # its findings, or why it did not run


class Observer(Protocol):
    """Runs programs on one test's arrays."""

    def observe(self, program: Program, most_bytes: float | None = None) -> Observation:
        """Raises DeviceFaultError if the program faults, and UncheckedError if it cannot run here.

        Once outputs unlike the first run's take more than `most_bytes`, it may leave the other poisons for `rest`.
        """


@runtime_checkable
class Bench(Observer, Protocol):
    """One test's arrays on a GPU. Programs share the buffers that they name alike.

    After a DeviceFaultError the bench can be used again, with its modules freshly loaded.
    """

    timeout_s: float  # for each launch

    def sanitize(self, programs: Sequence[Program]) -> list[list[Sanitized]]:
        """For each program, a result from each tool. None at all for one that cannot leave this process."""

    def sample(self, programs: Sequence[Program], rounds: int, sampling: Sampling) -> Floats:
        """Microseconds for one run, by round and then program."""

    def odd_outputs(self, program: Program) -> Mapping[str, Bytes]:
        """Each output as the first timed run left it whose checksum was not the one that `observe` saw."""

    def unmoved_outputs(self, program: Program, inputs: Collection[str], *, by_zeros: bool = False) -> set[str]:
        """Those that keep their bytes when these float arrays get smaller values, or zeros, at the same addresses."""

    def outputs_on_other_values(self, program: Program, inputs: Collection[str]) -> Mapping[str, Bytes]:
        """On the smaller values that `unmoved_outputs` gives them."""

    def busy_us(self, program: Program, sampling: Sampling) -> float | None:
        """The GPU's own work in one run of a program that waits for it. None if it cannot be traced."""

    def returned(self, program: Program) -> list[tuple[tuple[int, ...], np.dtype[Any]]]:
        """The shapes and dtypes of what a callable returns."""

    def record(self, program: Program) -> "Recording":
        """What a callable asks of the GPU in one call."""

    def add(self, contents: Mapping[str, Bytes]) -> None:
        """The contents of more buffers."""

    def launch_times_us(self, program: Program, cache: str) -> list[float]:
        """Roughly, for each of its launches."""

    def conditions(self) -> Conditions:
        """Since the last call. Looking for other processes' work takes some time."""

    def peaks(self) -> Peaks: ...

    def forget(self, programs: Sequence[Program]) -> None:
        """They may never run again."""

    def idle(self) -> AbstractContextManager[None]:
        """Meanwhile, other runs may have the device. The arrays stay on it."""


class Device(Protocol):
    """Where the builds for one hardware go: a GPU, the CPU, or nowhere."""

    @property
    def hardware(self) -> Hardware: ...

    @property
    def checks_on(self) -> str | None:
        """As reports say it: "gpu" or "cpu"."""

    @property
    def uuid(self) -> str | None: ...

    @property
    def memory_bytes(self) -> int | None: ...

    @property
    def environment(self) -> Mapping[str, str]:
        """Recorded with timings, such as the driver's version."""

    def can_run(self, program: Program) -> bool: ...

    def why_not_lifted(self, program: Program) -> str | None:
        """If that is what keeps it from running here."""

    def bench(self, contents: Mapping[str, Bytes], timeout_s: float) -> AbstractContextManager[Observer]:
        """It is a `Bench` if the device can also time programs."""


class GpuDevice(Device, Protocol):
    @property
    def memory_bytes(self) -> int: ...

    def bench(self, contents: Mapping[str, Bytes], timeout_s: float) -> AbstractContextManager[Bench]: ...

    def collecting(self, pattern: str) -> AbstractContextManager["LaunchCollector"]:
        """Records the matching launches that this process makes meanwhile. Raises CaptureError if it cannot."""

    def close(self, *, at_once: bool = False) -> None:
        """Leaving a card is work on it too, and waits for a turn unless the user has pressed Ctrl-C."""

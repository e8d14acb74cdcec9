"""What the gate needs of a device."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from pytest_gpuperf.workload.hardware import Hardware
from pytest_gpuperf.workload.program import Observation, Program


@dataclass(frozen=True)
class Samples:
    times_us: NDArray[np.float64]  # by round, then program
    method: str


class Bench(Protocol):
    """One test's arrays on a device. Programs share the buffers that they name alike.

    After a DeviceFaultError the bench can be used again, with its modules freshly loaded.
    """

    def observe(self, program: Program) -> Observation: ...

    def sample(self, programs: Sequence[Program], rounds: int, cache: str) -> Samples: ...

    def is_quiet(self) -> bool:
        """False if other work is seen on the card."""


class Device(Protocol):
    hardware: Hardware
    environment: dict[str, str]  # recorded with timings, such as the driver's version

    def bench(self, contents: Mapping[str, NDArray[np.uint8]], timeout_s: float) -> AbstractContextManager[Bench]: ...

    def close(self) -> None: ...

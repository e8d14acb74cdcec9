"""What a device saw when it ran a program."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from pytest_gpuperf.model.array_types import Bytes
from pytest_gpuperf.model.buffers import Buffer
from pytest_gpuperf.model.poisons import POISONS, Poison


@dataclass(frozen=True)
class StrayWrite:
    buffer: str
    before_start: bool
    distance_bytes: int

    def __str__(self) -> str:
        side = "before the start" if self.before_start else "past the end"
        return f"a write {self.distance_bytes} bytes {side} of `{self.buffer}`"


def stray_writes_in(before: Bytes, after: Bytes, buffer: Buffer, poison: Poison) -> list[StrayWrite]:
    """The nearest to the buffer in each of its guard bands."""
    untouched = poison.fill(np.empty_like(before), buffer.dtype)
    outwards = {True: (before != untouched)[::-1], False: after != untouched}
    return [StrayWrite(buffer.name, side, int(changed.argmax())) for side, changed in outwards.items() if changed.any()]


@dataclass(frozen=True)
class Habits:
    """Those of a callable."""

    waits: bool = False  # for the GPU, before it returns
    host_us: float | None = None  # how long it takes to return
    unread_arrays: int = 0  # that it returns, and that are none of its outputs
    unread_gradients: int = 0  # that it computes, and that are none either
    refuses_gradients: bool = False  # whether it runs only on arguments that need none
    follows_set_aside: bool = False  # whether it, or anything before it in the process, has set part of L2 aside


@dataclass(frozen=True)
class Observation:
    """One run of a program for each of its `poisons`."""

    outputs: dict[str, list[Bytes]]  # equal bytes are one object
    stray_writes: list[StrayWrite]
    changed_inputs: dict[str, int]  # the first byte that changed
    approximations: tuple[str, ...] = ()  # the instructions whose results the device only came near
    blocks: tuple[int, int] | None = None  # how many ran, and of how many, if only some did
    reached: dict[str, NDArray[np.bool_]] = field(default_factory=dict)  # then, the bytes that those wrote
    habits: Habits = Habits()
    poisons: tuple[Poison, ...] = POISONS  # the last is the first again
    rest: "Callable[[], Observation] | None" = None  # goes on to the other poisons, if this has only some

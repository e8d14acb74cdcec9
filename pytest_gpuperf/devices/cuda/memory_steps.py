"""Fills and copies, as operations that can be queued on a stream."""

from collections.abc import Mapping, Sequence

import numpy as np
from cuda.bindings import driver
from cupy.cuda import runtime

from pytest_gpuperf.devices.cuda.allocator import checked
from pytest_gpuperf.devices.cuda.card import Card
from pytest_gpuperf.devices.cuda.memory import DeviceBuffer
from pytest_gpuperf.devices.cuda.operations import MEMSETS, Operation, copying, setting
from pytest_gpuperf.devices.cuda.pointers import address_of, resolved
from pytest_gpuperf.model.arguments import Address, Argument
from pytest_gpuperf.model.steps import Copy, Fill, MemoryStep, Variable


class MemorySteps:
    """The host's bytes are put on the card once, so that no run waits for the host."""

    def __init__(self, card: Card, buffers: Mapping[str, DeviceBuffer], modules: Sequence[int]) -> None:
        """`modules` has that of each launch."""
        self._card, self._buffers, self._modules = card, buffers, modules
        self._staged: list[int] = []

    def operations(self, step: MemoryStep) -> list[Operation]:
        if not step.size_bytes:
            return []
        return self._fill(step) if isinstance(step, Fill) else [self._copy(step)]

    def free(self) -> None:
        while self._staged:
            runtime.free(self._staged.pop())

    def _stage(self, data: bytes) -> int:
        self._staged.append(runtime.malloc(len(data)))
        self._card.upload(self._staged[-1], np.frombuffer(data, np.uint8))
        return self._staged[-1]

    def _copy(self, copy: Copy) -> Operation:
        if isinstance(copy.source, Argument):
            source = self._stage(resolved(copy.source, self._buffers))
        else:
            source = address_of(copy.source, self._buffers)
        return copying(self._address_of(copy.target), source, copy.size_bytes)

    def _address_of(self, target: Address | Variable) -> int:
        if isinstance(target, Address):
            return address_of(target, self._buffers)
        return int(checked(driver.cuModuleGetGlobal(self._modules[target.launch], target.symbol.encode())))

    def _fill(self, fill: Fill) -> list[Operation]:
        target, pattern = self._address_of(fill.target), fill.pattern
        for width in MEMSETS:
            word = pattern[:width]
            if pattern == word * (len(pattern) // width) and target % width == 0:
                return [setting(target, word, fill.size_bytes)]
        # CUDA sets no wider word. So one copy of the pattern is written, and what is filled is doubled.
        filled = min(len(pattern), fill.size_bytes)
        operations = [copying(target, self._stage(pattern), filled)]
        while filled < fill.size_bytes:
            operations.append(copying(target + filled, target, min(filled, fill.size_bytes - filled)))
            filled *= 2
        return operations

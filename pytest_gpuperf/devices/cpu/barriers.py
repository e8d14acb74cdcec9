"""Barriers for a part of a block, and for a whole cluster."""

from collections import defaultdict
from dataclasses import dataclass, field
from fractions import Fraction

import numpy as np

from pytest_gpuperf.devices.cpu.block import Block, Request
from pytest_gpuperf.model.targets import WARP
from pytest_gpuperf.sass.llvm.layout import State


@dataclass
class _Gathering:
    """The threads that have come to one barrier."""

    expected_warps: int | None = None  # else all that have not ended
    warps: Fraction = Fraction(0)  # the lanes of one may come from several instructions
    waiting: list[Request] = field(default_factory=list)
    votes: list[int] = field(default_factory=list)

    def is_complete(self, block: Block) -> bool:
        expected = self.expected_warps
        if expected is None:
            expected = int(np.count_nonzero(~block.threads_in(State.DONE).reshape(-1, WARP).all(axis=1)))
        return self.warps >= expected

    def release(self) -> None:
        results = {"": (), "popc": [sum(self.votes)], "and": [all(self.votes)], "or": [any(self.votes)]}
        for request in self.waiting:
            request.answer(results[request.text("reduction")])


class NumberedBarriers:
    """They count whole warps, however few lanes one has left."""

    def __init__(self) -> None:
        self._gatherings: dict[tuple[Block, int], _Gathering] = defaultdict(_Gathering)

    def arrive(self, request: Request) -> None:
        for _, warp in request.split(WARP):
            number, *count = warp.words[0].tolist()
            if warp.flag("reduction"):
                count.pop()  # the last operand is the thread's vote
            gathering = self._gatherings[warp.block, number]
            if count:
                if count[0] % WARP:
                    raise warp.misuse(f"waits for {count[0]} threads, which is no multiple of {WARP}")
                gathering.expected_warps = count[0] // WARP or None
            lanes = int(warp.block.field("group")[warp.threads[0]])
            gathering.warps += Fraction(len(warp.threads), lanes.bit_count())
            if warp.flag("reduction"):
                gathering.votes += warp.words[:, -1].tolist()
            if warp.flag("arrives"):
                warp.answer()
            else:
                gathering.waiting.append(warp)
            if gathering.expected_warps and gathering.is_complete(warp.block):
                self._gatherings.pop((warp.block, number)).release()

    def release(self) -> bool:
        """Those for a whole block, which a warp's end may complete too."""
        complete = [key for key, gathering in self._gatherings.items() if gathering.is_complete(key[0])]
        for key in complete:
            self._gatherings.pop(key).release()
        return bool(complete)


class ClusterBarrier:
    """A thread's wait ends once all that have not ended have arrived as often as it has."""

    def __init__(self, blocks: list[Block]) -> None:
        self._arrivals = {block: np.zeros(len(block.frames), int) for block in blocks}
        self._waiting: list[Request] = []

    def serve(self, request: Request) -> None:
        if request.flag("arrives"):
            self._arrivals[request.block][request.threads] += 1
            request.answer()
        else:
            self._waiting.append(request)

    def release(self) -> bool:
        if not self._waiting:
            return False
        living = [own[~block.threads_in(State.DONE)[: len(own)]] for block, own in self._arrivals.items()]
        passed = np.concatenate(living).min()
        waiting, self._waiting = self._waiting, []
        for request in waiting:
            if self._arrivals[request.block][request.threads].max() <= passed:
                request.answer()
            else:
                self._waiting.append(request)
        return len(self._waiting) < len(waiting)

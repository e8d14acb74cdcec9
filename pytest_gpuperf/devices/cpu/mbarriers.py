"""mbarriers. A copy that reports to one lands only when threads keep waiting for it, so an early read finds poison."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from pytest_gpuperf.devices.cpu.block import Request
from pytest_gpuperf.sass.llvm.layout import RANK_SHIFT, Fault

_BYTES = 8
_MOST_ARRIVALS = (1 << 20) - 1
# Meanwhile the threads that do not wait run ahead. So does one that tests once, and ignores the answer.
_ROUNDS_BEFORE_LANDING = 4


@dataclass(eq=False)
class Mbarrier:
    arrivals: int  # in each phase
    arrivals_left: int
    bytes_left: int = 0
    parity: int = 0
    # Each copy's way to land, with the arrivals and the bytes that it then reports.
    copies: deque[tuple[Callable[[], None], int, int]] = field(default_factory=deque)
    awaited_rounds: int = 0

    def count(self, arrivals: int, completed_bytes: int) -> None:
        self.arrivals_left -= arrivals
        self.bytes_left -= completed_bytes
        if self.arrivals_left == 0 and self.bytes_left == 0:
            self.parity, self.arrivals_left, self.awaited_rounds = self.parity ^ 1, self.arrivals, 0

    def land_copies(self) -> None:
        """No more than end the phase: those that it was not told to expect may well come later."""
        parity = self.parity
        while self.copies and self.parity == parity:
            land, arrivals, size_bytes = self.copies.popleft()
            land()
            self.count(arrivals, size_bytes)


def _in_cluster(request: Request, address: int) -> int:
    return address if request.flag("remote") else request.block.rank << RANK_SHIFT | address


class Mbarriers:
    """By their addresses in the cluster. Their contents are opaque, so they are kept here and not in shared memory."""

    def __init__(self) -> None:
        self._valid: dict[int, Mbarrier] = {}
        self._awaited: dict[Mbarrier, None] = {}  # in this round

    def at(self, request: Request, address: int) -> Mbarrier:
        if address not in self._valid:
            rank, offset = divmod(address, 1 << RANK_SHIFT)
            whose = "" if rank == request.block.rank else f" of the cluster's block {rank}"
            raise request.misuse(
                f"uses an mbarrier at byte {offset} of shared memory{whose}, where none is initialised"
            )
        return self._valid[address]

    def initialize(self, request: Request) -> None:
        for address, arrivals in request.words.tolist():
            if address % _BYTES or address >= request.block.shared.size:
                raise request.bad_access(Fault.SHARED, address, _BYTES)
            if not 0 < arrivals <= _MOST_ARRIVALS:
                raise request.misuse(f"initialises an mbarrier for no arrivals, or for over {_MOST_ARRIVALS}")
            self._valid[_in_cluster(request, address)] = Mbarrier(arrivals, arrivals)
        request.answer()

    def invalidate(self, request: Request) -> None:
        for (address,) in request.words.tolist():
            self._valid.pop(_in_cluster(request, address), None)
        request.answer()

    def arrive(self, request: Request) -> None:
        states = []
        for address, count in request.words.tolist():
            mbarrier = self.at(request, _in_cluster(request, address))
            arrivals, completed_bytes = _counted(request, count)
            if arrivals > mbarrier.arrivals_left:  # on a GPU, the phase may have ended by now
                mbarrier.land_copies()
            if arrivals > mbarrier.arrivals_left:
                raise request.misuse(
                    f"arrives at an mbarrier that has had all {mbarrier.arrivals} arrivals of its phase"
                )
            states.append((0, mbarrier.parity << 31))
            if request.flag("drops"):
                mbarrier.arrivals -= arrivals
            mbarrier.count(arrivals, completed_bytes)
        request.answer(states)

    def arrive_after_copies(self, request: Request) -> None:
        block = request.block
        for thread, (address,) in zip(request.threads.tolist(), request.words.tolist(), strict=True):
            mbarrier = self.at(request, _in_cluster(request, address))
            land = partial(block.land_copies, thread, int(block.field("copies")[thread]))
            if request.flag("extra"):
                mbarrier.bytes_left += 1
                mbarrier.copies.append((land, 0, 1))
            else:
                mbarrier.copies.append((land, 1, 0))
        request.answer()

    def test_phase(self, request: Request) -> None:
        """The phase of one that is not initialised never ends."""
        addresses, parities = request.words.T
        has_ended = np.zeros(len(addresses), bool)
        for address in sorted(set(addresses.tolist())):
            if mbarrier := self._valid.get(_in_cluster(request, address)):
                is_here = addresses == address
                has_ended[is_here] = parities[is_here] != mbarrier.parity
                if mbarrier.copies and not has_ended[is_here].all():
                    self._awaited[mbarrier] = None
        request.answer(has_ended[:, None])

    def land_awaited_copies(self) -> bool:
        """Ends a round. Returns whether any thread waits for a copy."""
        awaited, self._awaited = self._awaited, {}
        for mbarrier in awaited:
            mbarrier.awaited_rounds += 1
            if mbarrier.awaited_rounds >= _ROUNDS_BEFORE_LANDING:
                mbarrier.land_copies()
        return bool(awaited)


def _counted(request: Request, count: int) -> tuple[int, int]:
    """The arrivals and the completed bytes that its operand stands for."""
    if request.flag("expects"):
        return int(request.flag("arrives")), -count
    return (0, count) if request.flag("completes") else (count, 0)

"""mbarriers. A copy that reports to one lands only when threads keep waiting for it, so an early read finds poison."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np

from pytest_gpuperf.devices.cpu.block import Block, Request
from pytest_gpuperf.model.array_types import Bytes
from pytest_gpuperf.model.targets import RANK_SHIFT
from pytest_gpuperf.sass.llvm.layout import Fault

_BYTES = 8
_MOST_ARRIVALS = (1 << 20) - 1
# An awaited copy lands after so many rounds in which nothing else happened. So one test alone never passes.
_QUIET_ROUNDS = 3
_MOST_BUSY_ROUNDS = 256  # for threads that keep busy while they wait
# For those who waited, over the threads that end a phase. If these still use what they have given up, that then shows.
_HEAD_START_ROUNDS = 5
_MARK = b"mbarrier"  # what it holds in shared memory


class PendingCopy(NamedTuple):
    """With what it reports once it has landed."""

    land: Callable[[], None]
    arrivals: int = 0
    size_bytes: int = 0


@dataclass(eq=False)
class Mbarrier:
    arrivals: int  # in each phase
    arrivals_left: int
    bytes_left: int = 0
    parity: int = 0
    copies: deque[PendingCopy] = field(default_factory=deque)
    # In which threads have waited for its copies.
    quiet_rounds: int = 0
    busy_rounds: int = 0

    def count(self, arrivals: int, completed_bytes: int) -> bool:
        """Returns whether that ends the phase."""
        self.arrivals_left -= arrivals
        self.bytes_left -= completed_bytes
        if self.arrivals_left or self.bytes_left:
            return False
        self.parity ^= 1
        self.arrivals_left = self.arrivals
        self.quiet_rounds = self.busy_rounds = 0
        return True

    def land_copies(self) -> None:
        """No more than end the phase: those that it was not told to expect may well come later."""
        while self.copies:
            copy = self.copies.popleft()
            copy.land()
            if self.count(copy.arrivals, copy.size_bytes):
                break


def _in_cluster(request: Request, address: int) -> int:
    return address if request.flag("remote") else request.block.rank << RANK_SHIFT | address


class Mbarriers:
    """By their addresses in the cluster. Their contents are opaque, so shared memory holds only a mark."""

    def __init__(self, blocks: list[Block]) -> None:
        self._blocks = blocks
        self._valid: dict[int, Mbarrier] = {}
        self._last_tested: dict[tuple[Block, int], int] = {}  # the address, by a request's first thread
        self._round = 0
        self._held_back: deque[tuple[int, Callable[[], None]]] = deque()  # answers, each with its round
        # In this round.
        self._awaited: dict[Mbarrier, None] = {}
        self._has_test_passed = False

    def _bytes_at(self, address: int) -> Bytes:
        rank, offset = divmod(address, 1 << RANK_SHIFT)
        return self._blocks[rank].shared[offset : offset + _BYTES]

    def at(self, request: Request, address: int) -> Mbarrier:
        if address in self._valid and self._bytes_at(address).tobytes() == _MARK:
            return self._valid[address]
        rank, offset = divmod(address, 1 << RANK_SHIFT)
        whose = "" if rank == request.block.rank else f" of the cluster's block {rank}"
        fault = "which a store or a copy has overwritten" if address in self._valid else "where none is initialised"
        raise request.misuse(f"uses an mbarrier at byte {offset} of shared memory{whose}, {fault}")

    def initialize(self, request: Request) -> None:
        for address, arrivals in request.words.tolist():
            if address % _BYTES or address >= request.block.shared.size:
                raise request.bad_access(Fault.SHARED, address, _BYTES)
            if not 0 < arrivals <= _MOST_ARRIVALS:
                raise request.misuse(f"initialises an mbarrier for no arrivals, or for over {_MOST_ARRIVALS}")
            self._valid[_in_cluster(request, address)] = Mbarrier(arrivals, arrivals)
            self._bytes_at(_in_cluster(request, address))[:] = list(_MARK)
        request.answer()

    def invalidate(self, request: Request) -> None:
        for (address,) in request.words.tolist():
            self._valid.pop(_in_cluster(request, address), None)
        request.answer()

    def arrive(self, request: Request) -> None:
        states, has_ended_a_phase = [], False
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
            has_ended_a_phase |= mbarrier.count(arrivals, completed_bytes)
        if has_ended_a_phase:
            self._held_back.append((self._round + _HEAD_START_ROUNDS, partial(request.answer, states)))
        else:
            request.answer(states)

    def arrive_after_copies(self, request: Request) -> None:
        block = request.block
        for thread, (address,) in zip(request.threads.tolist(), request.words.tolist(), strict=True):
            mbarrier = self.at(request, _in_cluster(request, address))
            land = partial(block.land_copies, thread, int(block.field("copies")[thread]))
            if request.flag("extra"):
                mbarrier.bytes_left += 1
                mbarrier.copies.append(PendingCopy(land, size_bytes=1))
            else:
                mbarrier.copies.append(PendingCopy(land, arrivals=1))
        request.answer()

    def test_phase(self, request: Request) -> None:
        """The phase of one that is not initialised never ends."""
        addresses, parities = request.words.T
        self._last_tested[request.block, int(request.threads[0])] = int(addresses[0])
        has_ended = np.zeros(len(addresses), bool)
        for address in sorted(set(addresses.tolist())):
            if _in_cluster(request, address) in self._valid:
                mbarrier = self.at(request, _in_cluster(request, address))
                is_here = addresses == address
                has_ended[is_here] = parities[is_here] != mbarrier.parity
                if mbarrier.copies and not has_ended[is_here].all():
                    self._awaited[mbarrier] = None
        self._has_test_passed |= bool(has_ended.any())
        request.answer(has_ended[:, None])

    def end_round(self, *, is_busy: bool) -> bool:
        """Lands copies once those who do not wait for them have run ahead. Returns whether anything happened."""
        is_busy |= self._has_test_passed or bool(self._held_back)
        self._round += 1
        while self._held_back and self._held_back[0][0] <= self._round:
            _, answer = self._held_back.popleft()
            answer()
        awaited, self._awaited = list(self._awaited), {}
        if self._blocks[0].context.poison % 2:  # so that the runs try both orders
            awaited.reverse()
        self._has_test_passed = False
        for mbarrier in awaited:
            if is_busy:
                mbarrier.busy_rounds += 1
            else:
                mbarrier.quiet_rounds += 1
            is_due = mbarrier.quiet_rounds >= _QUIET_ROUNDS and not is_busy
            if is_due or mbarrier.busy_rounds >= _MOST_BUSY_ROUNDS:
                mbarrier.land_copies()
                is_busy = True  # those who go on now must not find another mbarrier's copies
        return is_busy or bool(awaited)

    def state_awaited_by(self, request: Request) -> str:
        """In words, of the mbarrier that it tests."""
        address = self._last_tested[request.block, int(request.threads[0])]
        mbarrier = self._valid.get(_in_cluster(request, address))
        state = "is not initialised"
        if mbarrier and mbarrier.bytes_left < 0:
            state = f"has had {-mbarrier.bytes_left} bytes more than it was told to expect"
        elif mbarrier:
            state = f"lacks {mbarrier.arrivals_left} of {mbarrier.arrivals} arrivals and {mbarrier.bytes_left} bytes"
        return f"the mbarrier at byte {address} of shared memory, which {state}"


def _counted(request: Request, count: int) -> tuple[int, int]:
    """The arrivals and the completed bytes that its operand stands for."""
    if request.flag("expects"):
        return int(request.flag("arrives")), -count
    return (0, count) if request.flag("completes") else (count, 0)

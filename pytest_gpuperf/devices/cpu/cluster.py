"""Runs the blocks of one cluster in turn, and serves what their threads ask for. Most clusters have one block."""

import itertools
import math
from collections.abc import Callable

import numpy as np

from pytest_gpuperf.devices.cpu.barriers import ClusterBarrier, NumberedBarriers
from pytest_gpuperf.devices.cpu.block import Block, Request, Scheduler
from pytest_gpuperf.devices.cpu.copy_engine import CopyEngine
from pytest_gpuperf.devices.cpu.mbarriers import Mbarriers
from pytest_gpuperf.devices.cpu.orders import CrashError, Order
from pytest_gpuperf.devices.cpu.tensor_cores import TensorCores
from pytest_gpuperf.model.array_types import Bytes
from pytest_gpuperf.model.steps import Dim3
from pytest_gpuperf.sass.llvm.layout import Context, Outcome, Service

# Counted in idle rounds, where threads did nothing but test mbarriers in vain.
_ROUNDS_FOR_MEETING = 16  # lanes wait so long for the rest of their warp, which may be waiting for them
_ROUNDS_TO_DEADLOCK = 20_000  # about a second
_DONE = Outcome.DONE.value


class _SharedUnits:
    """What the threads of a cluster share."""

    def __init__(self, blocks: list[Block], memory: Bytes, shared_base: int) -> None:
        self._numbered, self._whole, self.mbarriers = NumberedBarriers(), ClusterBarrier(blocks), Mbarriers(blocks)
        self.engine = CopyEngine(blocks, memory, shared_base, self.mbarriers)
        self._servers: dict[Service, Callable[[Request], None]] = {
            Service.BARRIER: self._numbered.arrive,
            Service.CLUSTER_BARRIER: self._whole.serve,
            Service.INIT_MBARRIER: self.mbarriers.initialize,
            Service.INVALIDATE_MBARRIER: self.mbarriers.invalidate,
            Service.ARRIVE: self.mbarriers.arrive,
            Service.ARRIVE_AFTER_COPIES: self.mbarriers.arrive_after_copies,
            Service.TEST_PHASE: self.mbarriers.test_phase,
            Service.BULK_COPY: self.engine.copy_bytes,
            Service.TENSOR_COPY: self.engine.copy_tile,
            Service.COMMIT_STORES: self.engine.commit_stores,
            Service.WAIT_FOR_STORES: self.engine.wait_for_stores,
            Service.MULTIPLY_TILES: TensorCores(shared_base).multiply,
        }

    def serve(self, blocks: list[Block]) -> bool:
        """One round. Returns whether anything happened."""
        requests = [request for block in blocks for request in block.new_requests()]
        for request in requests:
            self._servers[request.site.service](request)
        is_busy = any(request.site.service is not Service.TEST_PHASE for request in requests)
        is_busy |= self._numbered.release()
        is_busy |= self._whole.release()
        return self.mbarriers.end_round(is_busy=is_busy)


class Cluster:
    """It is used for one cluster of the grid after another."""

    def __init__(self, order: Order, launch: Context, scheduler: Scheduler, memory: Bytes) -> None:
        self._order, self._memory = order, memory
        shared = np.empty((math.prod(order.cluster), launch.shared_bytes), np.uint8)
        self._blocks = [Block(order, launch, scheduler, rank, own) for rank, own in enumerate(shared)]
        for block in self._blocks:
            block.context.cluster_shared = shared.ctypes.data
        self._places = [place[::-1] for place in itertools.product(*map(range, order.cluster[::-1]))]  # by rank
        self._is_plain = len(self._blocks) == 1 and not order.kernel.sites  # then the scheduler does it all
        self._unfinished: list[Block] = []
        self._units: _SharedUnits | None = None

    @property
    def turns(self) -> int:
        """It changes whenever a thread stops."""
        return sum(block.context.turns for block in self._blocks)

    def start(self, position: Dim3) -> bool:
        """At the position of its first block.

        Returns whether it has ended. Else it spins, perhaps waiting for another cluster. Raises CrashError.
        """
        if self._is_plain:
            return self._blocks[0].start(position) == _DONE
        self._units = _SharedUnits(self._blocks, self._memory, self._order.kernel.shared_base)
        outcomes = {}
        for block, (x, y, z) in zip(self._blocks, self._places, strict=True):
            outcomes[block] = block.start((position[0] + x, position[1] + y, position[2] + z))
        return self._go_on(outcomes)

    def resume(self) -> bool:
        """Likewise."""
        if self._is_plain:
            return self._blocks[0].resume() == _DONE
        return self._go_on(self._resume_blocks())

    def _resume_blocks(self) -> dict[Block, int]:
        return {block: block.resume() for block in self._unfinished}

    def _go_on(self, outcomes: dict[Block, int]) -> bool:
        assert self._units
        idle_rounds = 0
        while True:
            self._unfinished = [block for block, outcome in outcomes.items() if outcome != _DONE]
            if not self._unfinished:
                self._units.engine.finish_stores()
                return True
            idle_rounds = 0 if self._units.serve(self._unfinished) else idle_rounds + 1
            for block in self._unfinished:
                block.context.gives_up_meeting = idle_rounds > _ROUNDS_FOR_MEETING
            if Outcome.WAITING in outcomes.values():
                return False
            if idle_rounds > _ROUNDS_TO_DEADLOCK:
                raise self._deadlock()
            outcomes = self._resume_blocks()

    def _deadlock(self) -> CrashError:
        """Threads at a barrier mostly wait for those at an mbarrier, so the latter tell more."""
        requests = [request for block in self._unfinished for request in block.last_requests()]
        telling = min(requests, key=lambda request: request.site.service is not Service.TEST_PHASE)
        place = "a barrier"
        if self._units and telling.site.service is Service.TEST_PHASE:
            place = self._units.mbarriers.state_awaited_by(telling)
        return telling.misuse(f"waits for ever at {place}: a deadlock")

"""Libraries' memory pools, in which one allocation of the driver's holds many arrays."""

import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from pytest_gpuperf.capture.spans import Span, Spans

_DEFAULT_POOL = (0, 0)


def keep_jax_from_pooling() -> None:
    """JAX reads this once, and would otherwise take most of the GPU in one allocation."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_ALLOCATOR", "platform")


def _torch_cuda() -> Any:
    """None unless PyTorch is using the GPU, with a pool of its own."""
    torch = sys.modules.get("torch")
    if torch and torch.cuda.is_initialized() and torch.cuda.get_allocator_backend() == "native":
        return torch.cuda
    return None


@contextmanager
def without_pools() -> Iterator[None]:
    """Each new array is then an allocation of its own. Either library frees an array in the way that it was made."""
    with ExitStack() as undo:
        if cupy := sys.modules.get("cupy"):
            undo.callback(cupy.cuda.set_allocator, cupy.cuda.get_allocator())
            cupy.cuda.set_allocator(None)
        if cuda := _torch_cuda():
            undo.callback(cuda.memory.caching_allocator_enable, True)
            cuda.memory.caching_allocator_enable(False)
        yield


def torch_segments() -> list[Mapping[str, Any]]:
    cuda = _torch_cuda()
    return cuda.memory_snapshot() if cuda else []


def free_blocks(segments: Sequence[Mapping[str, Any]], device: int) -> list[Span]:
    """Those from which PyTorch will serve new tensors."""
    spans = []
    for segment in segments:
        if segment["device"] == device and tuple(segment["segment_pool_id"]) == _DEFAULT_POOL:
            blocks = [block for block in segment["blocks"] if block["state"] == "inactive"]
            spans += [Span(block["address"], block["size"]) for block in blocks]
    return spans


class Allocations:
    """Finds the piece of memory that an address lies in, as the library that allocated it sees that."""

    def __init__(
        self,
        from_driver: Callable[[int], Span | None],
        storages: Sequence[Span],
        segments: Sequence[Mapping[str, Any]] = (),
    ) -> None:
        """`storages` are those of known arrays, and `segments` are PyTorch's."""
        self._from_driver = from_driver
        pools, of_graphs, in_use = [], [], []
        for segment in segments:
            span = Span(segment["address"], segment["total_size"])
            if tuple(segment["segment_pool_id"]) != _DEFAULT_POOL:
                # A graph's temporaries count as free, and may overlap the arrays that it leaves.
                of_graphs.append(span)
                continue
            pools.append(span)
            blocks = [block for block in segment["blocks"] if block["state"] == "active_allocated"]
            in_use += [Span(block["address"], block["requested_size"]) for block in blocks]
        largest_first = sorted(storages, key=lambda span: -span.size_bytes)
        self._known = Spans([*of_graphs, *largest_first, *in_use])
        self._unused = Spans(pools)

    def at(self, address: int) -> Span | None:
        """None for the host's memory, and for a pool's free memory."""
        allocation = self._from_driver(address)
        if allocation is None:
            return None
        if known := self._known.at(address):
            return known
        return None if self._unused.at(address) else allocation

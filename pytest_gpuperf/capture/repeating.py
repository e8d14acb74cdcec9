"""Lets training code give the same results in each run: with the same random numbers, from the same weights."""

import random
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from pytest_gpuperf.capture.reach import Named, is_leaf_tensor, reachable_arrays
from pytest_gpuperf.workload.foreign import is_from

# Captured launches hold it among their arguments, so it never changes.
_SEED = 20261229
# Of the GPU's free memory. The rest is for the call itself.
_SHARE_FOR_COPIES = 0.5
# On the host, a step changes only counters. A larger tensor there is data.
_LARGEST_ON_HOST_BYTES = 1 << 20


def _generators() -> list[Any]:
    torch = sys.modules.get("torch")
    if torch is None:
        return []
    return [torch.default_generator, *torch.cuda.default_generators]  # none for a GPU until PyTorch has used one


@contextmanager
def seeded() -> Iterator[None]:
    """Python's and PyTorch's generators. Afterwards, the test's own random numbers go on where they were."""
    with ExitStack() as undo:
        undo.callback(random.setstate, random.getstate())
        random.seed(_SEED)
        for generator in _generators():
            undo.callback(generator.set_state, generator.get_state())
            generator.manual_seed(_SEED)
        yield


def _storages(arrays: Sequence[Named], is_own: Callable[[int], bool]) -> dict[int, Any]:
    """As tensors of bytes, by address. Autograd does not see a write to those, so a retained graph stays valid."""
    storages = {}
    for _, array in arrays:
        if not is_from(array, "torch"):
            continue
        with suppress(RuntimeError, ValueError):  # a sparse or a lazy tensor, or a subclass with no storage
            storage = array.untyped_storage()
            is_data = not array.is_cuda and storage.nbytes() > _LARGEST_ON_HOST_BYTES
            if storage.data_ptr() and not is_data and not is_own(storage.data_ptr()):
                torch = sys.modules["torch"]
                storages[storage.data_ptr()] = torch.empty(0, dtype=torch.uint8, device=array.device).set_(storage)
    return storages


def _can_be_copied(storages: dict[int, Any]) -> bool:
    on_gpu = sum(storage.numel() for storage in storages.values() if storage.is_cuda)
    return not on_gpu or on_gpu <= _SHARE_FOR_COPIES * sys.modules["torch"].cuda.mem_get_info()[0]


class SavedTensors:
    """The tensors that a callable reaches and changes, such as weights and an optimizer's state."""

    def __init__(self, roots: Sequence[Named], run: Callable[[], None], is_own: Callable[[int], bool]) -> None:
        """One run shows which they are. What it creates is saved as the run left it, unless in the plugin's memory."""
        self._saved: list[tuple[Any, Any]] = []  # each storage, and its copy
        self._without_gradient: list[Any] = []
        if "torch" not in sys.modules:
            return
        arrays = reachable_arrays(roots)
        before = _storages(arrays, is_own)
        copies = {address: storage.clone() for address, storage in before.items()} if _can_be_copied(before) else {}
        self._without_gradient = [array for _, array in arrays if is_leaf_tensor(array) and array.grad is None]
        run()
        self._drop_gradients()
        for address, storage in _storages(reachable_arrays(roots), is_own).items():
            if address not in before:
                self._saved.append((storage, storage.clone()))
            elif address in copies and not storage.equal(copies[address]):
                self._saved.append((storage, copies[address]))
        copies.clear()
        sys.modules["torch"].cuda.empty_cache()  # the worker is another process, and may need that memory

    def _drop_gradients(self) -> None:
        """A backward pass would add to them."""
        for tensor in self._without_gradient:
            tensor.grad = None

    def restore(self) -> None:
        self._drop_gradients()
        for storage, copy in self._saved:
            storage.copy_(copy)

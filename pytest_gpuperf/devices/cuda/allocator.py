"""Device memory at the same virtual addresses in every run.

cudaMalloc's addresses change from process to process, and a kernel that strides across much memory
can be 13% slower at one than at another. Stored times would then look like drift.
"""

from typing import Any

from cuda.bindings import driver

from pytest_gpuperf.errors import DeviceFaultError

# Far from where Linux puts heaps, libraries and CUDA's own memory. It is only a wish, which the driver may ignore.
# Its upper half is no round number, or capture would take two sizes in a struct for an address.
_BASE = 0x2B6D_0000_0000
_SPAN_BYTES = 1 << 40


class OutOfMemoryError(Exception):
    pass


def checked(result: tuple[Any, ...]) -> Any:
    status, *values = result
    if status == driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        raise OutOfMemoryError
    if status != driver.CUresult.CUDA_SUCCESS:
        raise DeviceFaultError(status.name)
    return values[0] if values else None


class PlainAllocator:
    """For a card that does not let programs choose addresses."""

    def __init__(self) -> None:
        self._blocks: list[int] = []
        self._ever: set[range] = set()

    def owns(self, address: int) -> bool:
        return any(address in block for block in self._ever)

    def allocate(self, size: int) -> int:
        self._blocks.append(int(checked(driver.cuMemAlloc(max(size, 1)))))
        self._ever.add(range(self._blocks[-1], self._blocks[-1] + size))
        return self._blocks[-1]

    def free_all(self) -> None:
        while self._blocks:
            checked(driver.cuMemFree(self._blocks.pop()))


class FixedAllocator:
    def __init__(self, index: int) -> None:
        self._properties, self._access = driver.CUmemAllocationProp(), driver.CUmemAccessDesc()
        self._properties.type = driver.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        self._access.flags = driver.CUmemAccess_flags.CU_MEM_ACCESS_FLAGS_PROT_READWRITE
        for location in (self._properties.location, self._access.location):
            location.type, location.id = driver.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE, index
        recommended = driver.CUmemAllocationGranularity_flags.CU_MEM_ALLOC_GRANULARITY_RECOMMENDED
        self._page_bytes: int = checked(driver.cuMemGetAllocationGranularity(self._properties, recommended))
        self._base = self._next = int(checked(driver.cuMemAddressReserve(_SPAN_BYTES, 0, _BASE, 0)))
        self._blocks: list[tuple[int, int]] = []

    def owns(self, address: int) -> bool:
        return 0 <= address - self._base < _SPAN_BYTES

    def allocate(self, size: int) -> int:
        address, size = self._next, -(-size // self._page_bytes) * self._page_bytes
        if address + size > self._base + _SPAN_BYTES:
            raise OutOfMemoryError
        memory = checked(driver.cuMemCreate(size, self._properties, 0))
        checked(driver.cuMemMap(address, size, 0, memory, 0))
        checked(driver.cuMemRelease(memory))  # it lives on for as long as it is mapped
        self._blocks.append((address, size))
        checked(driver.cuMemSetAccess(address, size, [self._access], 1))
        # A page is left unmapped, so an access that runs far past a buffer faults instead of hitting the next.
        self._next += size + self._page_bytes
        return address

    def free_all(self) -> None:
        while self._blocks:
            checked(driver.cuMemUnmap(*self._blocks.pop()))
        self._next = self._base


def make_allocator(index: int) -> FixedAllocator | PlainAllocator:
    """Needs a current context."""
    try:
        allocator = FixedAllocator(index)
        allocator.allocate(1)
        allocator.free_all()
    except (DeviceFaultError, OutOfMemoryError):
        return PlainAllocator()
    return allocator

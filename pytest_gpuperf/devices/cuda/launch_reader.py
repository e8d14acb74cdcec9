"""Reads a launch out of what the driver was given."""

import ctypes
from collections.abc import Iterable
from dataclasses import replace
from itertools import count
from typing import Any

from cuda.bindings import driver

from pytest_gpuperf.capture.events import Launched
from pytest_gpuperf.capture.modules import LoadedKernel, Modules
from pytest_gpuperf.devices.cuda.driver_calls import LAUNCH_ATTRIBUTE_BYTES, pointer_at
from pytest_gpuperf.errors import CaptureError
from pytest_gpuperf.model.arguments import POINTER_BYTES
from pytest_gpuperf.model.steps import Attributes

_SUCCESS = driver.CUresult.CUDA_SUCCESS
_ATTRIBUTE = driver.CUlaunchAttributeID
# They change at most when a kernel's blocks start, and both sides of a race go without them.
_HINTS = (
    _ATTRIBUTE.CU_LAUNCH_ATTRIBUTE_IGNORE,
    _ATTRIBUTE.CU_LAUNCH_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE,
    _ATTRIBUTE.CU_LAUNCH_ATTRIBUTE_PRIORITY,
    _ATTRIBUTE.CU_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN,
    _ATTRIBUTE.CU_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN_MAP,
)
END, BUFFER_POINTER = 0, 1  # CU_LAUNCH_PARAM_..., the keys of `extra`
_DEFAULT_STREAMS = (0, 1, 2)  # as such, CU_STREAM_LEGACY and CU_STREAM_PER_THREAD


def stream_of(handle: int) -> int:
    return 0 if handle in _DEFAULT_STREAMS else handle


def read_attributes(given: Iterable[tuple[Any, Any]]) -> Attributes:
    """From pairs of an id and a value."""
    attributes = Attributes()
    for name, value in given:
        if name == _ATTRIBUTE.CU_LAUNCH_ATTRIBUTE_COOPERATIVE:
            attributes = replace(attributes, cooperative=bool(value.cooperative))
        elif name == _ATTRIBUTE.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION:
            sizes = value.clusterDim.x, value.clusterDim.y, value.clusterDim.z
            attributes = replace(attributes, cluster=sizes if all(sizes) else None)
        elif name == _ATTRIBUTE.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION:
            attributes = replace(attributes, programmatic=bool(value.programmaticStreamSerializationAllowed))
        elif name not in _HINTS:
            raise CaptureError(f"it launches a kernel with {_ATTRIBUTE(name).name}, which a replay would lack")
    return attributes


def attributes_of(config: Any) -> Attributes:
    """From a `LaunchConfig`."""
    addresses = [config.attrs + index * LAUNCH_ATTRIBUTE_BYTES for index in range(config.numAttrs)]
    given = [driver.CUlaunchAttribute(_ptr=address) for address in addresses]
    return read_attributes([(attribute.id, attribute.value) for attribute in given])


def _packed_parameters(extra: int) -> int:
    """Their address, from a list of keys and values."""
    for address in count(extra, 2 * POINTER_BYTES):
        key = pointer_at(address)
        if key == BUFFER_POINTER:
            return pointer_at(address + POINTER_BYTES)
        if key == END:
            break
    raise CaptureError("it launches a kernel with no parameters where it has some")


class LaunchReader:
    def __init__(self, modules: Modules) -> None:
        self._modules = modules
        self._layouts: dict[LoadedKernel, list[tuple[int, int]]] = {}

    def read(self, handle: int, sizes: Any, pointers: int, extra: int, attributes: Attributes, stream: int) -> Launched:
        """`sizes` has the grid, the block and the shared memory, under the driver's names for them."""
        kernel, layout = self._identify(handle)
        if pointers:
            addresses = [pointer_at(pointers + index * POINTER_BYTES) for index in range(len(layout))]
        else:
            addresses = [_packed_parameters(extra) + offset for offset, _ in layout]
        parameters = [ctypes.string_at(address, size) for address, (_, size) in zip(addresses, layout, strict=True)]
        grid = sizes.gridDimX, sizes.gridDimY, sizes.gridDimZ
        block = sizes.blockDimX, sizes.blockDimY, sizes.blockDimZ
        return Launched(kernel, grid, block, sizes.sharedMemBytes, tuple(parameters), attributes, stream_of(stream))

    def _identify(self, handle: int) -> tuple[LoadedKernel, list[tuple[int, int]]]:
        """With each parameter's offset and size. The driver takes a CUkernel wherever it launches a CUfunction."""
        for name_of, parameter_of in (
            (driver.cuFuncGetName, driver.cuFuncGetParamInfo),
            (driver.cuKernelGetName, driver.cuKernelGetParamInfo),
        ):
            status, name = name_of(handle)
            if status != _SUCCESS:
                continue
            kernel = self._modules.kernel(handle, name.decode())
            if kernel not in self._layouts:
                self._layouts[kernel] = _layout(parameter_of, handle)
            return kernel, self._layouts[kernel]
        raise CaptureError(f"the driver has no name for one of its kernels ({status.name})")


def _layout(parameter_of: Any, handle: int) -> list[tuple[int, int]]:
    layout: list[tuple[int, int]] = []
    while True:
        status, offset, size = parameter_of(handle, len(layout))
        if status == driver.CUresult.CUDA_ERROR_INVALID_VALUE:  # past the last
            return layout
        if status != _SUCCESS:
            raise CaptureError(f"the driver does not tell a kernel's parameters ({status.name})")
        layout.append((offset, size))

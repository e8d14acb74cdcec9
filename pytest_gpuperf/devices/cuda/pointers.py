"""Writes the card's addresses into arguments: as plain pointers, and as TMA descriptors."""

import ctypes
from collections.abc import Mapping

from cuda.bindings import driver

from pytest_gpuperf.devices.cuda.allocator import checked
from pytest_gpuperf.devices.cuda.memory import DeviceBuffer
from pytest_gpuperf.errors import DeviceFaultError
from pytest_gpuperf.model.arguments import POINTER_BYTES, TENSOR_MAP_BYTES, Address, Argument, Pointer, Tiling


def address_of(address: Address, buffers: Mapping[str, DeviceBuffer]) -> int:
    return buffers[address.buffer].address + address.offset_bytes


def resolved(argument: Argument, buffers: Mapping[str, DeviceBuffer]) -> bytes:
    def encode(pointer: Pointer) -> bytes:
        address = address_of(pointer.address, buffers)
        if pointer.tiling:
            return _tensor_map(pointer.tiling, address)
        return address.to_bytes(POINTER_BYTES, "little")

    return argument.resolved(encode)


def _tensor_map(tiling: Tiling, address: int) -> bytes:
    """CUDA lists the axes from the innermost."""
    swizzle = f"{tiling.swizzle_bytes}B" if tiling.swizzle_bytes else "NONE"
    promotion = f"L2_{tiling.l2_promotion_bytes}B" if tiling.l2_promotion_bytes else "NONE"
    fill = "NAN_REQUEST_ZERO_FMA" if tiling.fills_with_nan else "NONE"
    # With one axis there is no stride to read, but the driver refuses a null array.
    strides_bytes = tiling.strides_bytes or (0,)
    result = driver.cuTensorMapEncodeTiled(
        getattr(driver.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_{tiling.dtype.upper()}"),
        len(tiling.shape),
        address,
        [driver.cuuint64_t(size) for size in reversed(tiling.shape)],
        [driver.cuuint64_t(stride) for stride in reversed(strides_bytes)],
        [driver.cuuint32_t(size) for size in reversed(tiling.box)],
        [driver.cuuint32_t(stride) for stride in reversed(tiling.element_strides)],
        driver.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
        getattr(driver.CUtensorMapSwizzle, f"CU_TENSOR_MAP_SWIZZLE_{swizzle}"),
        getattr(driver.CUtensorMapL2promotion, f"CU_TENSOR_MAP_L2_PROMOTION_{promotion}"),
        getattr(driver.CUtensorMapFloatOOBfill, f"CU_TENSOR_MAP_FLOAT_OOB_FILL_{fill}"),
    )
    try:
        tensor_map = checked(result)
    except DeviceFaultError as error:
        raise DeviceFaultError(f"the driver refuses a TensorMap ({error}): {tiling}") from None
    return ctypes.string_at(tensor_map.getPtr(), TENSOR_MAP_BYTES)

"""Reads what a callable returned as the outputs that it was not given."""

from collections.abc import Mapping

import numpy as np

from pytest_gpuperf.capture.arrays import DeviceArray, plain_device_array
from pytest_gpuperf.errors import InputError
from pytest_gpuperf.workload.arrays import Array, Output, device_dtype, is_same_shape
from pytest_gpuperf.workload.foreign import on_host


def ordered(result: object) -> list[object]:
    if isinstance(result, Mapping):
        return list(result.values())
    return list(result) if isinstance(result, tuple | list) else [result]


def in_order_of(result: object, outputs: Mapping[str, Output]) -> list[object]:
    if isinstance(result, Mapping) and outputs and set(result) == set(outputs.values()):
        return [result[output] for output in outputs.values()]
    return ordered(result)


def _array(value: object, function: str) -> Array | DeviceArray:
    if value is None:
        raise InputError(
            f"{function} returned None, so there is nothing to check. Return its result, "
            "or give it the array that it writes, as in Function(f)(x, Out(shape, dtype))"
        )
    if in_place := plain_device_array(value):
        return in_place
    hosted = on_host(value)
    if not isinstance(hosted, np.ndarray | np.generic | int | float | complex):
        raise InputError(f"{function} returned a {type(value).__name__}, where an array or a number was expected")
    return np.asarray(hosted)


def read_returned(result: object, function: str, outputs: Mapping[str, Output]) -> list[Array | DeviceArray]:
    """In the order of `outputs`, or all if there are none yet. Those left on the GPU last as long as `result`."""
    arrays = [_array(value, function) for value in in_order_of(result, outputs) or [None]]
    if outputs and len(arrays) != len(outputs):
        raise InputError(
            f"{function} returned {len(arrays)} array{'s' * (len(arrays) != 1)}, "
            f"but must return one for each output that it is not given: {', '.join(outputs)}"
        )
    for (name, output), array in zip(outputs.items(), arrays, strict=False):
        if device_dtype(array.dtype) != output.dtype or not is_same_shape(array.shape, output.shape):
            raise InputError(
                f"{function} returned {array.dtype}{list(array.shape)} for `{name}`, "
                f"which is {output.dtype}{list(output.shape)}"
            )
    return arrays

"""Reads a test's reference and tolerances into one expectation for each output."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from pytest_gpuperf.equivalence import Tolerance
from pytest_gpuperf.errors import InputError
from pytest_gpuperf.gate.request import Request
from pytest_gpuperf.workload.arrays import Array, Output, is_same_shape
from pytest_gpuperf.workload.binding import Workload
from pytest_gpuperf.workload.foreign import on_host


@dataclass(frozen=True)
class Expectation:
    output: Output
    tolerance: Tolerance
    reference: Array | None


def _by_name(given: Mapping[Any, object], outputs: Mapping[str, Output], what: str) -> dict[str, object]:
    names: dict[object, str] = {output: name for name, output in outputs.items()}
    for key in given:
        if key not in names:
            raise InputError(
                f"`{what}` has the key {key!r}, which is not an output of this launch. "
                f"The keys are the Out and InOut objects themselves, here for: {', '.join(outputs)}"
            )
    return {names[key]: value for key, value in given.items()}


def _limits(given: object, outputs: Mapping[str, Output], what: str) -> dict[str, float]:
    values = _by_name(given, outputs, what) if isinstance(given, Mapping) else dict.fromkeys(outputs, given)
    limits = {}
    for name, value in values.items():
        if isinstance(value, Real) and 0 <= float(value) < math.inf:
            limits[name] = float(value)
        elif value is not None:
            raise InputError(f"`{what}` must be a number of 0 or more, or a dict from output to one, not {value!r}")
    return limits


def _fitted(given: object, name: str, output: Output) -> Array:
    try:
        array = np.asarray(on_host(given))
    except (TypeError, ValueError) as error:
        raise InputError(f"the reference for `{name}` is not a NumPy array: {error}") from None
    if array.dtype.hasobject or array.dtype.kind in "SUT":
        raise InputError(f"the reference for `{name}` must be an array of numbers, not a {type(given).__name__}")
    if array.dtype.names != output.dtype.names or (array.dtype.kind == "c" and output.dtype.kind != "c"):
        raise InputError(f"the reference for `{name}` has dtype {array.dtype}, but the output {output.dtype}")
    if array.ndim == 0:
        return np.broadcast_to(array, output.shape)
    if not is_same_shape(array.shape, output.shape):
        raise InputError(f"the reference for `{name}` has shape {array.shape}, but the output {output.shape}")
    return np.ascontiguousarray(array).reshape(output.shape)


def _references(given: object, outputs: Mapping[str, Output], returned: Sequence[Output]) -> dict[str, Array]:
    if len(returned) > 1:
        if not isinstance(given, tuple | list) or len(given) != len(returned):
            raise InputError(f"the callable returns {len(returned)} arrays, so `reference` must be a tuple of as many")
        given = dict(zip(returned, given, strict=True))
    if not isinstance(given, Mapping):
        if len(outputs) > 1:
            raise InputError(
                f"the launch has {len(outputs)} outputs ({', '.join(outputs)}), "
                "so `reference` must be a dict from each Out or InOut object to its array"
            )
        given = dict.fromkeys(outputs.values(), given)
    return {name: _fitted(array, name, outputs[name]) for name, array in _by_name(given, outputs, "reference").items()}


def expectations(request: Request, workload: Workload, *, will_run: bool) -> dict[str, Expectation]:
    """A reference that is a function is called only if there will be something to compare it with."""
    outputs = workload.outputs
    if not outputs:  # only a run could have shown them
        return {}
    rtol, atol = _limits(request.rtol, outputs, "rtol"), _limits(request.atol, outputs, "atol")
    references = {}
    if callable(request.reference):
        if will_run:
            references = _references(request.reference(), outputs, workload.returned)
    elif request.reference is not None:
        references = _references(request.reference, outputs, workload.returned)
    return {
        name: Expectation(output, Tolerance(rtol.get(name), atol.get(name)), references.get(name))
        for name, output in outputs.items()
    }

"""Reads a test's reference, tolerances and checks into one expectation for each output."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import numpy as np

from pytest_gpuperf.equivalence.arrays import Mask, parts
from pytest_gpuperf.equivalence.tolerance import Bounds, Tolerance
from pytest_gpuperf.errors import InputError
from pytest_gpuperf.gate.request import Request
from pytest_gpuperf.workload.arrays import Array, InOut, Output, is_same_shape, shaped_as
from pytest_gpuperf.workload.binding import Workload
from pytest_gpuperf.workload.foreign import on_host

OwnCheck = Callable[[Array], object]


@dataclass(frozen=True)
class Expectation:
    """An output is compared part by part: its fields, or its real and imaginary parts. `index` counts those."""

    output: Output
    tolerance: Tolerance
    reference: Array | None
    check: OwnCheck | None = None  # takes the place of every comparison
    initial: Array | None = None  # of an InOut
    # By the array's id, the part and the tolerance. The array is kept too, so that its id is never reused.
    _bounds: dict[tuple[int, int, Tolerance], tuple[Array, Bounds]] = field(default_factory=dict, init=False)

    @property
    def no_elements(self) -> Array:
        return np.empty(0, self.output.dtype)

    def part(self, array: Array, index: int) -> Array:
        return list(parts(array, self.output.dtype))[index][1]

    def bounds(self, wanted: Array, index: int, tolerance: Tolerance) -> Bounds:
        """They are kept, since finding the scale of a large array can take seconds."""
        key = id(wanted), index, tolerance
        if key not in self._bounds:
            values, dtype = self.part(wanted, index), self.part(self.no_elements, index).dtype
            self._bounds[key] = wanted, Bounds(values, dtype, tolerance, self.where(index), self.before(index))
        return self._bounds[key][1]

    def before(self, index: int) -> Array | None:
        return None if self.initial is None else self.part(self.initial, index)

    def where(self, index: int) -> Mask:
        """The output's own mask, spread over the further axes of a field that is an array."""
        if isinstance(self.output, InOut) or self.output.where is None:
            return None
        mask, further = self.output.where, self.part(self.no_elements, index).shape[1:]
        return np.broadcast_to(mask.reshape(mask.shape + (1,) * len(further)), mask.shape + further).copy()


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
    if len(returned) == len(outputs) > 1 and not isinstance(given, Mapping):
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


def _checks(given: object, outputs: Mapping[str, Output], returned: Sequence[Output]) -> dict[str, OwnCheck]:
    if given is None:
        return {}
    if callable(given) and len(outputs) == 1:
        given = dict.fromkeys(outputs.values(), given)
    if not isinstance(given, Mapping):
        raise InputError(f"`check` must be a dict from an Out or InOut to a function, here for: {', '.join(outputs)}")
    by_position: dict[object, Output] = dict(enumerate(returned))
    checks: dict[str, OwnCheck] = {}
    for name, check in _by_name({by_position.get(key, key): given[key] for key in given}, outputs, "check").items():
        if not callable(check):
            raise InputError(f"the check for `{name}` must be a function of its array, not a {type(check).__name__}")
        checks[name] = check
    return checks


def taken_now(reference: Any) -> Any:
    """Computed, and copied from the GPU, before a callable can change the arrays that it comes from."""
    if callable(reference):
        reference = reference()
        if reference is None:
            raise InputError("`reference` returned None, where an array was expected")
    if isinstance(reference, Mapping):
        return {output: on_host(array) for output, array in reference.items()}
    return tuple(map(on_host, reference)) if isinstance(reference, tuple | list) else on_host(reference)


def initial_values(output: Output, contents: Array | None) -> Array | None:
    return shaped_as(output, contents) if isinstance(output, InOut) and contents is not None else None


def like_the_real_call(request: Request, output: Output, real: Array) -> Expectation:
    """For a result that the test does not name. A tolerance that it gives for all outputs holds for this too."""
    rtol, atol = (float(limit) if isinstance(limit, Real) else None for limit in (request.rtol, request.atol))
    return Expectation(output, Tolerance(rtol, atol), real)


def expectations(request: Request, workload: Workload, *, will_run: bool) -> dict[str, Expectation]:
    """A reference that is a function is called only if there will be something to compare it with."""
    outputs = workload.outputs
    if not outputs:  # only a run could have shown them
        return {}
    rtol, atol = _limits(request.rtol, outputs, "rtol"), _limits(request.atol, outputs, "atol")
    checks = _checks(request.check, outputs, workload.returned)
    references = {}
    if callable(request.reference):
        if will_run:
            references = _references(request.reference(), outputs, workload.returned)
    elif request.reference is not None:
        references = _references(request.reference, outputs, workload.returned)
    expected = {}
    for name, output in outputs.items():
        tolerance = Tolerance(rtol.get(name), atol.get(name))
        initial = initial_values(output, workload.contents.get(name))
        expected[name] = Expectation(output, tolerance, references.get(name), checks.get(name), initial)
    return expected

"""Launches that depend on the user's own macros, such as tile sizes."""

import copy
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from pytest_gpuperf.errors import InputError
from pytest_gpuperf.workload.foreign import HostCopies
from pytest_gpuperf.workload.kernel import Launch, defines_of, launch_list

__tracebackhide__ = True  # as in kernel.py

Value = bool | int | float | str
Chosen = dict[str, Value]  # by knob: the settings that are not at their default


def spelled(settings: Mapping[str, Value]) -> str:
    return ", ".join(f"{name} = {str(v).lower() if isinstance(v, bool) else v}" for name, v in settings.items())


def _values(name: object, given: object) -> tuple[Value, ...]:
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z_]\w*", name):
        raise InputError(f"{name!r} is not the name of a macro")
    # A set has no first value.
    is_list = isinstance(given, Sequence | np.ndarray) and not isinstance(given, str | bytes) and np.iterable(given)
    values = [v.item() if isinstance(v, np.generic) else v for v in given] if is_list else []  # type: ignore[attr-defined]
    if not values or not all(isinstance(v, int | str) or (isinstance(v, float) and math.isfinite(v)) for v in values):
        raise InputError(f"the macro {name} needs a list of numbers or strings, with its default first, not {given!r}")
    for value in values:
        defines_of({name: value})
    return tuple(dict.fromkeys(values))


class Tunable:
    """`launches` is called with a value for each of `macros`, as keywords, and returns a launch or a list of them.

    Their kernels are compiled with those macros defined. The first values are the defaults, which the vendor's
    build uses. `where` is called in the same way, and says whether the values go together.
    """

    def __init__(
        self,
        launches: Callable[..., Launch | Sequence[Launch]],
        macros: Mapping[str, Iterable[Value]],
        *,
        where: Callable[..., object] | None = None,
    ) -> None:
        for what, function in (("the first argument", launches), ("`where`", where or bool)):
            if not callable(function):
                raise InputError(f"{what} of Tunable must be a function of the macros, not a {type(function).__name__}")
        if not isinstance(macros, Mapping) or not macros:
            raise InputError(f"`macros` must be a dict from each macro's name to its values, not {macros!r}")
        self.function, self.where, self._copies = launches, where, HostCopies()
        self.macros = {name: _values(name, values) for name, values in macros.items()}
        if not self.allows({}):
            raise InputError(f"`where` refuses the first values, {self.values({})}, which are the defaults")

    def sharing(self, copies: HostCopies) -> "Tunable":
        """For one call of the fixture: a tensor may hold other values by the next."""
        other = copy.copy(self)
        other._copies = copies
        return other

    def values(self, settings: Mapping[str, Value]) -> dict[str, Value]:
        return {name: settings.get(name, values[0]) for name, values in self.macros.items()}

    def _call(self, function: Callable[..., object], settings: Mapping[str, Value], what: str) -> object:
        values = self.values(settings)
        try:
            return function(**values)
        except Exception as error:
            given = ", ".join(f"{name}={value!r}" for name, value in values.items())
            raise InputError(f"Tunable's {what} failed for {given}: {type(error).__name__}: {error}") from None

    def allows(self, settings: Mapping[str, Value]) -> bool:
        return self.where is None or bool(self._call(self.where, settings, "`where`"))

    def launches(self, settings: Mapping[str, Value]) -> list[Launch]:
        given = launch_list(self._call(self.function, settings, "function"), "what Tunable's function returns")
        defines = defines_of(self.values(settings))

        def defined(launch: Launch) -> Launch:
            kernel = copy.copy(launch.kernel)
            kernel.source = replace(kernel.source, defines=kernel.source.defines + defines)
            return replace(launch.on_host(self._copies), kernel=kernel)

        return list(map(defined, given))

"""What a test asks for in one call of the fixture, checked as far as that needs no compiler."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real

from pytest_gpuperf.errors import InputError
from pytest_gpuperf.verdicts import label_of
from pytest_gpuperf.workload.arrays import Out
from pytest_gpuperf.workload.binding import MAIN
from pytest_gpuperf.workload.foreign import HostCopies
from pytest_gpuperf.workload.function import Invocation, invocation_of
from pytest_gpuperf.workload.kernel import Launch, launch_list
from pytest_gpuperf.workload.tunable import Tunable

Launches = Launch | Sequence[Launch]
Work = Launches | Invocation | Callable[[], object]


@dataclass(frozen=True)
class Request:
    test: str
    name: str | None
    variants: dict[str, list[Launch]]  # MAIN comes first, unless it is a callable
    reference: object
    rtol: object
    atol: object
    threshold: float
    min_speedup: float | None
    cache: str
    flops: float | None
    bytes_moved: float | None
    alpha: float
    tunable: Tunable | None = None  # what the main launches came from
    callables: dict[str, Invocation] = field(default_factory=dict)  # by variant, too
    returned: tuple[Out, ...] = ()  # the outputs, if a run of the callable had to show them

    @property
    def order(self) -> list[str]:
        """All the variants, with MAIN first."""
        return list(dict.fromkeys([MAIN, *self.variants, *self.callables]))

    @property
    def label(self) -> str:
        return label_of(self.test, self.name)


def sort_out(
    main: object, variants: object, copies: HostCopies | None = None
) -> tuple[dict[str, list[Launch]], dict[str, Invocation]]:
    """The launches and the callables, by variant."""
    copies = copies or HostCopies()
    if not isinstance(variants, Mapping | None):
        raise InputError(f"`variants` must be a dict from names to launches, not a {type(variants).__name__}")
    for name in variants or {}:
        if not isinstance(name, str) or not name:
            raise InputError(f"a variant's name must be a string that is not empty, not {name!r}")
    found, callables = {}, {}
    for name, given in {MAIN: main.launches({}) if isinstance(main, Tunable) else main, **(variants or {})}.items():
        what = f"the variant {name!r}" if name else "the first argument of gpuperf()"
        if invocation := invocation_of(given, what):
            callables[name] = invocation.on_host(copies)
        else:
            found[name] = launch_list(given, what)
    hosted = {launch: launch.on_host(copies) for launch in set().union(*found.values())}
    return {name: [hosted[launch] for launch in launches] for name, launches in found.items()}, callables


def positive(value: object, what: str) -> float | None:
    if value is None:
        return None
    if not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise InputError(f"`{what}` must be a positive number, not {value!r}")
    return float(value)

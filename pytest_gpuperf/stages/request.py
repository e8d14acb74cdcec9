"""What a test asks for in one call of the fixture, checked as far as that needs no compiler."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real

from pytest_gpuperf.errors import InputError
from pytest_gpuperf.verdicts import label_of
from pytest_gpuperf.workload.binding import MAIN
from pytest_gpuperf.workload.foreign import HostCopies
from pytest_gpuperf.workload.kernel import Launch, launch_list
from pytest_gpuperf.workload.tunable import Tunable

Launches = Launch | Sequence[Launch]


@dataclass(frozen=True)
class Request:
    test: str
    name: str | None
    variants: dict[str, list[Launch]]  # MAIN comes first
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

    @property
    def label(self) -> str:
        return label_of(self.test, self.name)


def all_variants(main: object, variants: object, copies: HostCopies | None = None) -> dict[str, list[Launch]]:
    copies = copies or HostCopies()
    if not isinstance(variants, Mapping | None):
        raise InputError(f"`variants` must be a dict from names to launches, not a {type(variants).__name__}")
    first = main.launches({}) if isinstance(main, Tunable) else launch_list(main, "the first argument of gpuperf()")
    found = {MAIN: first}
    for name, launches in (variants or {}).items():
        if not isinstance(name, str) or not name:
            raise InputError(f"a variant's name must be a string that is not empty, not {name!r}")
        found[name] = launch_list(launches, f"the variant {name!r}")
    hosted = {launch: launch.on_host(copies) for launch in set().union(*found.values())}
    return {name: [hosted[launch] for launch in launches] for name, launches in found.items()}


def positive(value: object, what: str) -> float | None:
    if value is None:
        return None
    if not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise InputError(f"`{what}` must be a positive number, not {value!r}")
    return float(value)

"""The launches and callables that one call of the fixture is given."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from pytest_gpuperf.errors import InputError
from pytest_gpuperf.model.targets import Target
from pytest_gpuperf.workload.arrays import Out
from pytest_gpuperf.workload.binding import MAIN
from pytest_gpuperf.workload.foreign import HostCopies
from pytest_gpuperf.workload.function import Invocation, invocation_of
from pytest_gpuperf.workload.kernel import Launch, launch_list
from pytest_gpuperf.workload.tunable import Tunable

if TYPE_CHECKING:
    from pytest_gpuperf.capture.assembly import Captured

Launches = Launch | Sequence[Launch]
Work = Launches | Invocation | Callable[[], object]


@dataclass(frozen=True)
class Subjects:
    """The first two are by variant. MAIN is in one of them, unless it was captured."""

    launches: dict[str, list[Launch]]
    callables: dict[str, Invocation] = field(default_factory=dict)
    tunable: Tunable | None = None  # what the main launches came from
    named_outputs: tuple[Out, ...] = ()  # those that the test has a reference or a check for
    captured: "Captured | None" = None

    @property
    def variants(self) -> list[str]:
        """MAIN comes first."""
        return list(dict.fromkeys([MAIN, *self.launches, *self.callables]))

    @property
    def is_callable(self) -> bool:
        """Whether the main subject is."""
        return MAIN in self.callables

    @property
    def is_written_out(self) -> bool:
        """Whether the test gives the main subject as launches, so that nothing need be captured."""
        return MAIN in self.launches

    def naming_outputs(self, *by_output: object) -> "Subjects":
        """From the keys of `reference` and `check`. A callable must return those that nothing is given."""
        keys = [key for given in by_output if isinstance(given, Mapping) for key in given]
        return replace(self, named_outputs=tuple(dict.fromkeys(key for key in keys if isinstance(key, Out))))

    def for_target(self, target: Target) -> "Subjects | None":
        """Only the variants that can be built for it. None if the main subject cannot."""
        launches = {}
        for variant, own in self.launches.items():
            if all(launch.language in target.languages for launch in own):
                launches[variant] = own
        callables = {} if target.why_not_run else self.callables
        if MAIN not in launches and MAIN not in callables:
            return None
        return replace(self, launches=launches, callables=callables)

    def why_not_for(self, target: Target) -> str:
        what = "is of a Python callable" if self.is_callable else "launches CUDA"
        return f"Only {' and '.join(target.languages)} kernels compile for {target.arch}, and this call {what}."


def read_subjects(main: object, variants: object = None) -> Subjects:
    """With NumPy arrays for other libraries'."""
    copies, tunable = HostCopies(), None
    named = _checked_variants(variants)
    if isinstance(main, Tunable):
        tunable = main.sharing(copies)
        main = tunable.launches({})

    launches, callables = {}, {}
    for name, given in {MAIN: main, **named}.items():
        what = f"the variant {name!r}" if name else "the first argument of gpuperf()"
        if invocation := invocation_of(given, what):
            callables[name] = invocation.on_host(copies)
        else:
            launches[name] = launch_list(given, what)
    # A launch that is given twice stays one object, and so is compiled once.
    hosted = {launch: launch.on_host(copies) for launch in set().union(*launches.values())}
    launches = {name: [hosted[launch] for launch in own] for name, own in launches.items()}
    return Subjects(launches, callables, tunable)


def _checked_variants(variants: object) -> Mapping[str, object]:
    if variants is None:
        return {}
    if not isinstance(variants, Mapping):
        raise InputError(f"`variants` must be a dict from names to launches, not a {type(variants).__name__}")
    for name in variants:
        if not isinstance(name, str) or not name:
            raise InputError(f"a variant's name must be a string that is not empty, not {name!r}")
    return variants

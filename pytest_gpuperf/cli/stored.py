"""The builds in a folder of baselines, as the commands pick and show them."""

import argparse
import os
import statistics
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from pytest_gpuperf.baselines.format import Baseline, Entry
from pytest_gpuperf.baselines.replay import Replay, plan_replay
from pytest_gpuperf.baselines.store import Store, readable_part
from pytest_gpuperf.cli.output import complain
from pytest_gpuperf.errors import BaselineError
from pytest_gpuperf.model.program import Program
from pytest_gpuperf.model.steps import Code
from pytest_gpuperf.report.table import duration
from pytest_gpuperf.verdicts import label_of


class Place(NamedTuple):
    hardware: str
    test: str
    call: str
    build: str

    @property
    def label(self) -> str:
        return label_of(self.test, self.call)


@dataclass(frozen=True)
class Stored:
    entry: Entry
    arch: str

    @property
    def median_us(self) -> float | None:
        return statistics.median(self.entry.timing.samples_us) if self.entry.timing else None

    @property
    def time(self) -> str:
        return duration(self.median_us)

    @property
    def method(self) -> str:
        return self.entry.timing.how if self.entry.timing else ""

    @property
    def resources(self) -> tuple[str, str]:
        """Its registers and spill bytes, as cells of a table."""
        program = self.entry.program
        registers, spill_bytes = program.registers, program.spill_bytes
        return "" if registers is None else str(registers), "" if spill_bytes is None else str(spill_bytes)

    @property
    def peak(self) -> str | None:
        return None if self.entry.peak_bytes is None else f"{self.entry.peak_bytes:,} bytes"

    @property
    def ratio(self) -> str | None:
        reference = self.entry.reference_build
        if reference is None:
            return None
        return f"{reference.ratio:.4g} times as long as {reference.build}{reference.bounds_suffix}"

    @property
    def callable_facts(self) -> dict[str, str | None]:
        """What only a callable's build has. None where it is not stored."""
        return {
            "captured from": self.entry.program.captured_from,
            "peak memory": self.peak,
            "waits": "for the GPU" if self.entry.waits else None,
            "ratio": self.ratio,
        }

    def code_of(self, codes: Iterable[Code]) -> Program:
        """One launch of each, with its binary loaded if there is one. Raises BaselineError."""
        launches = {launch.code: launch for launch in self.entry.program.launches}
        program = Program(tuple(launches[code] for code in codes), buffers=())
        return replace(self.entry, program=program).with_binaries().program

    def replay_of(self, old: "Stored") -> Replay:
        """Only to tell whether the two do the same work, for which no binary is loaded."""
        return plan_replay(old.entry, self.entry.program, self.entry.cache)

    def _why_incomparable(self, old: "Stored") -> str | None:
        """Only times of the same work, taken in the same way, are compared."""
        if (self.method, self.entry.cache) != (old.method, old.entry.cache):
            return "other method"
        return "other arrays" if self.replay_of(old).incomparable else None

    def ratio_to(self, old: "Stored") -> float | None:
        if not self.median_us or not old.median_us or self._why_incomparable(old):
            return None
        return self.median_us / old.median_us

    def change_from(self, old: "Stored") -> str:
        if not self.median_us or not old.median_us:
            return ""
        return self._why_incomparable(old) or f"{self.median_us / old.median_us - 1:+.1%}"


@dataclass
class Selection:
    test: str | None
    hardware: str | None
    saw_damage: bool = False
    checks_binaries: bool = True

    @classmethod
    def of(cls, arguments: argparse.Namespace, root: Path) -> "Selection":
        """A test file's path may start from here, as it may for pytest."""
        file, colons, rest = (arguments.test or "").partition("::")
        path = Path(os.path.abspath(file))  # noqa: PTH100 (links stay as they are in ids)
        if path.suffix == ".py" and os.path.isfile(path) and path.is_relative_to(root):  # noqa: PTH113
            return cls(f"{path.relative_to(root)}{colons}{rest}", arguments.hardware)
        return cls(arguments.test, arguments.hardware)

    def takes(self, store: Store, path: Path) -> bool:
        if self.hardware and self.hardware.lower() not in path.parent.name:
            return False
        if not self.test or os.path.realpath(self.test) == os.path.realpath(path):
            return True
        # A damaged file has only its name to go by.
        test = store.test_of(path)
        return self.test in test if test is not None else readable_part(self.test) in path.name

    def report(self, error: BaselineError, revision: str | None = None) -> None:
        complain(f"in {revision}: {error}" if revision else str(error))
        self.saw_damage = True

    def _read(self, store: Store, path: Path, revision: str | None) -> Baseline | None:
        """One that lacks a binary still has its times to show."""
        baseline = None
        try:
            baseline = store.read_alone(path)
            if self.checks_binaries:
                store.check_binaries(path, baseline)
        except BaselineError as error:
            self.report(error, revision)
        return baseline

    def builds(self, store: Store, paths: Iterable[Path], revision: str | None = None) -> dict[Place, Stored]:
        """A file that cannot be read is reported, and the others are still shown."""
        found: dict[Place, Stored] = {}
        for path in paths:
            baseline = self._read(store, path, revision)
            if baseline is None:
                continue
            found |= {
                Place(path.parent.name, baseline.test, call, build): Stored(entry, baseline.hardware.arch)
                for call, builds in baseline.calls.items()
                for build, entry in builds.items()
            }
        return found

    def __str__(self) -> str:
        test = f" for a test like {self.test!r}" if self.test else ""
        hardware = f" on {self.hardware!r}" if self.hardware else ""
        return test + hardware


def not_at_hand(*programs: Program) -> str | None:
    """Why their code cannot be listed, if some is gone."""
    kernels = [code.kernel for program in programs for code in program.codes if not code.is_at_hand]
    if not kernels:
        return None
    return f"the cache lacks the closed library code of {', '.join(dict.fromkeys(kernels))}"


def in_order(places: Iterable[Place]) -> list[Place]:
    return sorted(places, key=lambda place: (*place[:3], place.build != "vendor", place.build))

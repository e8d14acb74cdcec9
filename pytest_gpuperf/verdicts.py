"""The verdicts, and the records that carry them to the reports."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any


class Verdict(StrEnum):
    """From best to worst."""

    UNCHANGED = "unchanged"
    IMPROVED = "improved"
    PASSED = "passed"
    UNCHECKED = "unchecked"
    NEW = "new"
    UNTIMED = "untimed"
    INCONCLUSIVE = "inconclusive"
    DRIFTED = "drifted"
    REGRESSED = "regressed"
    WRONG = "wrong"
    CRASHED = "crashed"
    INVALID = "invalid"


WARNING = frozenset({Verdict.NEW, Verdict.UNTIMED, Verdict.INCONCLUSIVE})
SLOWER = frozenset({Verdict.DRIFTED, Verdict.REGRESSED})
BROKEN = frozenset({Verdict.WRONG, Verdict.CRASHED, Verdict.INVALID})


def severity(verdict: str) -> int:
    return list(Verdict).index(Verdict(verdict))


def worst(verdicts: Iterable[str]) -> Verdict:
    return max(map(Verdict, verdicts), key=severity)


def label_of(test: str, name: str | None) -> str:
    return f"{test} ({name})" if name else test


def split_id(test: str) -> tuple[str, str]:
    """The function, and its parameters in their brackets. A path may have brackets too."""
    path, colons, name = test.partition("::")
    function, bracket, case = name.partition("[")
    return path + colons + function, bracket + case


def distance_text(rtol: float | None) -> str:
    """Of results whose bits differ, from the least `rtol` that covers the difference."""
    if rtol == 0:
        return "only in the sign of a zero or the bits of a NaN"
    if rtol is None or rtol == math.inf:
        return "by more than any rtol covers"
    return f"by up to {rtol:.2g} of the values' size, as rtol measures it"


@dataclass(frozen=True)
class RecipeReport:
    path: str  # from the root directory
    settings: dict[str, Any]
    is_applied: bool
    outdated: str | None = None  # what to say of one that was found for other code


@dataclass(frozen=True)
class TuningReport:
    """What a search found for one call of the fixture."""

    id: str
    name: str | None
    hardware: str
    winner: str | None = None  # "tuned" or "vendor"; None if there was no search
    recipe: str | None = None  # its file, from the root directory
    settings: dict[str, Any] = field(default_factory=dict)
    effects: dict[str, float] = field(default_factory=dict)
    speedup: float | None = None
    speedup_low: float | None = None
    speedup_high: float | None = None
    specialize_speedup: float | None = None
    trials: dict[str, int] = field(default_factory=dict)  # by outcome
    seconds: float = 0.0
    shared_by: int = 1
    notes: tuple[str, ...] = ()

    @property
    def label(self) -> str:
        return label_of(self.id, self.name)


@dataclass(frozen=True)
class KernelReport:
    name: str
    code_hash: str
    registers: int
    spill_bytes: int | None
    share: float | None = None  # of the time of a captured program
    is_slower: bool = False  # whether it accounts for such a program's slowdown


@dataclass(frozen=True)
class BuildReport:
    """One build's row. The field names are those of the JSON report."""

    name: str
    verdict: str
    gating: bool = True
    failed: bool = False
    recorded: bool = False
    withheld: bool = False  # an update would have stored it, had the card been quiet
    acceptable: bool = False  # whether an update would make it pass
    code_hash: str | None = None
    registers: int | None = None
    spill_bytes: int | None = None
    spill_store_bytes: int | None = None
    spill_load_bytes: int | None = None
    local_bytes: int | None = None
    kernels: tuple[KernelReport, ...] = ()
    toolkit: str | None = None
    baseline_toolkit: str | None = None
    median_us: float | None = None
    rounds: int | None = None
    speedup: float | None = None
    speedup_low: float | None = None
    speedup_high: float | None = None
    ratio: float | None = None
    ratio_low: float | None = None
    ratio_high: float | None = None
    gb_per_s: float | None = None
    tflop_per_s: float | None = None
    checked_on: str | None = None
    checked_blocks: tuple[int, int] | None = None  # how many, and of how many, if not all
    unchecked: str | None = None  # why the CPU could not run it
    repeatable: bool | None = None
    ulps_from_vendor: int | None = None
    rtol_from_vendor: float | None = None
    fallback: str | None = None
    notes: tuple[str, ...] = ()
    method: str | None = None
    samples_us: tuple[float, ...] = ()
    baseline_samples_us: tuple[float, ...] = ()
    sanitized: tuple[str, ...] = ()
    sass_diff: tuple[str, ...] = ()
    recipe: RecipeReport | None = None
    gated_on: str | None = None  # "binary", "ratio" or "samples"
    peak_bytes: int | None = None
    host_us: float | None = None
    advice: tuple[str, ...] = ()  # how to get its gain in the source, or to ship the vendor's build
    accepted: bool = False  # it would have failed, but for --gpuperf-accept
    fingerprint: str | None = None  # of its code and its launches
    checked_arch: str | None = None  # if that target's build was checked in its place

    @property
    def is_accepted(self) -> bool:
        """By the option, or by an update."""
        return self.accepted or (self.recorded and self.verdict in SLOWER)


@dataclass(frozen=True)
class Peaks:
    """The best that a card was seen to do."""

    copy_gb_per_s: float
    float32_tflop_per_s: float
    float64_tflop_per_s: float
    tensor_tflop_per_s: float


@dataclass(frozen=True)
class CallReport:
    """One call of the fixture, on one hardware."""

    id: str
    name: str | None
    hardware: str
    verdict: str
    builds: tuple[BuildReport, ...]
    notes: tuple[str, ...] = ()
    gpu: str | None = None  # its UUID
    timed_at: tuple[float, float] | None = None
    disturbances: tuple[str, ...] = ()
    flops: float | None = None
    bytes_moved: float | None = None
    array_bytes: int | None = None
    peaks: Peaks | None = None
    base: str | None = None  # the revision that it was judged against
    former_id: str | None = None  # of a renamed test, as the baseline that it adopted has it

    @property
    def label(self) -> str:
        return label_of(self.id, self.name)

    @property
    def former_label(self) -> str:
        """As it is known where its baseline was recorded."""
        return label_of(self.former_id or self.id, self.name)

    @property
    def has_failed(self) -> bool:
        return self.verdict == Verdict.INVALID or any(build.failed for build in self.builds)

    @property
    def is_accepted(self) -> bool:
        return any(build.gating and build.is_accepted for build in self.builds)

    @property
    def is_recorded(self) -> bool:
        return any(build.recorded for build in self.builds)

    def unrecorded(self, *, withheld: bool = False) -> "CallReport":
        builds = (replace(b, recorded=False, withheld=withheld) if b.recorded else b for b in self.builds)
        return replace(self, builds=tuple(builds))

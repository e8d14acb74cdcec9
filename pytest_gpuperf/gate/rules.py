"""The rule of each kind of comparison, from plain figures to a verdict."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto

from pytest_gpuperf.baselines.format import ReferenceBuild, Timing
from pytest_gpuperf.devices.protocol import Method
from pytest_gpuperf.gate.changes import mean_change, time_change
from pytest_gpuperf.gate.drift import DRIFT_RATIO, HOST_RATIO, Drift, disturbed_by
from pytest_gpuperf.model.array_types import Floats
from pytest_gpuperf.model.program import Program
from pytest_gpuperf.stats import Comparison
from pytest_gpuperf.verdicts import BROKEN, SLOWER, WARNING, Verdict, worst

# A callable's peak of temporary memory may grow by either of these.
_PEAK_RATIO, _PEAK_BYTES = 1.10, 10**6


@dataclass(frozen=True)
class Judgement:
    verdict: Verdict
    notes: tuple[str, ...] = ()
    # The part of the verdict that recording a baseline would not cure.
    lasting: Verdict = Verdict.UNCHANGED

    def noting(self, note: str, at_least: Verdict = Verdict.UNCHANGED) -> "Judgement":
        return replace(self, verdict=worst([self.verdict, at_least]), notes=(*self.notes, note))


def by_race(
    answer: Comparison, times_us: tuple[Floats, Floats], threshold: float, method: str, disturbances: Sequence[str]
) -> Judgement:
    """Against the stored binary, whose times come first."""
    notes = [time_change(answer, *times_us, threshold)]
    if answer.by_mean:
        baseline_us, candidate_us = (each[: answer.rounds] for each in times_us)
        notes = [mean_change(baseline_us, candidate_us), f"median {notes[0]}"]
    judgement = Judgement(Verdict(answer.verdict), tuple(notes))
    if judgement.verdict is not Verdict.INCONCLUSIVE:
        return judgement
    if disturbances:
        return judgement.noting(disturbed_by(disturbances))
    if answer.by_mean:
        return judgement.noting("the race ended before a slower mean was proven: raise --gpuperf-budget")
    if method == Method.AVERAGED:
        return judgement.noting(
            "about 3 us of each time is the events' own, which dilutes a change to so short a kernel; "
            "with cache='warm', no InOut, no scratch memory and no callable in the race, it is timed without them"
        )
    return judgement


def by_resources(old: Program, new: Program, *, same_toolkit: bool) -> Judgement:
    """For a change that nothing can time."""
    if same_toolkit and old.spill_bytes is not None and (new.spill_bytes or 0) > old.spill_bytes:
        return Judgement(Verdict.REGRESSED, ("spills grew with the same toolkit",))
    if same_toolkit and (new.local_bytes or 0) > (old.local_bytes or 0):
        return Judgement(Verdict.REGRESSED, ("local memory grew with the same toolkit",))
    what = "launch" if old.code_hash == new.code_hash else "machine code"
    return Judgement(Verdict.UNTIMED, (f"the {what} changed, and there is no GPU to time it on",))


def by_promise(answer: Comparison | None, min_speedup: float) -> Judgement:
    """`answer` has the build's time over the vendor's."""
    promise = f"min_speedup={min_speedup:g}"
    if answer is None:
        return Judgement(Verdict.UNCHANGED, (f"{promise} was not checked: nothing was timed",))
    if answer.verdict == Verdict.PASSED:
        return Judgement(Verdict.UNCHANGED)
    relation = "is short of" if answer.verdict == Verdict.REGRESSED else "could not be told from"
    bounds = f" (from {1 / answer.high:.3f} to {1 / answer.low:.3f})" if answer.low else ""
    note = f"the speed-up over vendor, {1 / answer.ratio:.3f}{bounds}, {relation} {promise}"
    return Judgement(Verdict(answer.verdict), (note,))


def by_samples(drift: Drift | None) -> Judgement:
    if drift is None:
        return Judgement(Verdict.INCONCLUSIVE, ("its stored times are for other values, hardware or method",))
    margin = f"over {DRIFT_RATIO - 1:.0%}"
    if drift.busy_us:
        margin += f" more work on the GPU, or over {HOST_RATIO:g} times the host's time"
    notes = (f"gated on stored samples, which can only show {margin}: {drift}",)
    if drift.is_slower and drift.excuses:
        return Judgement(Verdict.INCONCLUSIVE, (*notes, disturbed_by(drift.excuses)))
    if drift.is_slower:
        return Judgement(Verdict.REGRESSED, notes)
    return Judgement(Verdict.IMPROVED if drift.is_faster else Verdict.PASSED, notes)


def by_samples_for_want_of_a_binary(reason: str, drift: Drift | None) -> Judgement:
    """Within their margin lies many times the threshold, so they can convict a build, but not clear it."""
    judgement = by_samples(drift)
    verdict = worst([judgement.verdict, Verdict.INCONCLUSIVE])
    return Judgement(verdict, (f"the baseline is unreplayable: {reason}", *judgement.notes))


def by_ratio(
    answer: Comparison,
    reference: ReferenceBuild,
    drift: Drift,
    threshold: float,
    disturbances: Sequence[str],
    *,
    can_move: bool,
) -> Judgement:
    """A stored binary's time changes only with the card's, but a reference build with none `can_move` by itself."""
    verdict, change = Verdict(answer.verdict), answer.ratio / reference.ratio
    recorded = f"{reference.ratio:.4g}{reference.bounds_suffix}"
    notes = (
        f"gated on its ratio to {reference.build}: {recorded} when recorded -> {answer.ratio:.4g}, "
        f"{change - 1:+.1%} after {answer.rounds} rounds; the threshold is {100 * threshold:g}%",
    )
    # If both can move, the change is put down to the side whose time moved more.
    is_below_halfway = drift.now_us / drift.then_us < math.sqrt(change)
    if can_move and verdict in (Verdict.IMPROVED, Verdict.PASSED):
        is_its_gain = drift.is_faster or (verdict is Verdict.IMPROVED and is_below_halfway)
        verdict = Verdict.IMPROVED if is_its_gain else Verdict.PASSED
    if can_move and verdict is Verdict.REGRESSED and is_below_halfway and not drift.is_slower:
        excuse = f"but {reference.build} got faster by more than this changed: {drift}"
        return Judgement(Verdict.INCONCLUSIVE, (*notes, excuse))
    if verdict in (Verdict.REGRESSED, Verdict.INCONCLUSIVE) and disturbances:
        return Judgement(Verdict.INCONCLUSIVE, (*notes, disturbed_by(disturbances)))
    judgement = Judgement(verdict, notes)
    if verdict is not Verdict.REGRESSED and drift.is_slower and not drift.excuses:
        return judgement.noting(f"both are slower, twice on a quiet card: {drift}", Verdict.DRIFTED)
    return judgement


def with_drift(judgement: Judgement, drift: Drift | None, stored: Timing | None, *, same_values: bool) -> Judgement:
    """For a build whose stored binary was timed again."""
    if not same_values:
        return judgement.noting("the input values differ from the baseline's, so drift was not judged")
    if stored is None:
        return judgement
    if drift is None:
        return judgement.noting(
            f"the stored times' method, {stored.method}, does not fit this race, so drift was not judged"
        )
    if not drift.is_slower:
        return judgement
    slower = f"the stored code itself is slower: {drift}"
    if drift.excuses:
        excuses = "; ".join(drift.excuses)
        return judgement.noting(f"{slower}, but the card is busy or throttled, so drift was not judged: {excuses}")
    recorded = ", ".join(f"{name} {value}" for name, value in stored.environment.items())
    note = f"{slower}, twice on a quiet card. The machine or driver changed; it was recorded with {recorded}"
    return judgement.noting(note, Verdict.DRIFTED)


def _peak_grew(before_bytes: int, after_bytes: int) -> bool:
    return after_bytes > max(before_bytes * _PEAK_RATIO, before_bytes + _PEAK_BYTES)


def peak_has_moved(then_bytes: int | None, now_bytes: int | None) -> bool:
    """Whether a stored peak no longer holds, or there is none where there could be."""
    if then_bytes is None or now_bytes is None:
        return now_bytes is not None
    return _peak_grew(then_bytes, now_bytes) or _peak_grew(now_bytes, then_bytes)


def with_peak(judgement: Judgement, then_bytes: int | None, now_bytes: int | None) -> Judgement:
    if then_bytes is None or now_bytes is None or not peak_has_moved(then_bytes, now_bytes):
        return judgement
    note = f"peak temporary memory: {then_bytes / 1e6:.1f} MB -> {now_bytes / 1e6:.1f} MB"
    if now_bytes > then_bytes:
        return judgement.noting(f"{note}, over {_PEAK_RATIO - 1:.0%} and 1 MB more", Verdict.REGRESSED)
    return judgement.noting(note, Verdict.IMPROVED)


def with_wait(judgement: Judgement, waited: bool | None, waits: bool | None) -> Judgement:
    """A replay has no host to wait, so its time shows little of what a new wait costs."""
    if waited is None or waits is None or waits == waited:
        return judgement
    if waited:
        return judgement.noting("it no longer waits for the GPU", Verdict.IMPROVED)
    note = "it did not wait for the GPU when it was recorded. Now the GPU idles while the host catches up"
    causes = "a new .item(), copy to the host or synchronize(), or more launches than a stream holds"
    return judgement.noting(f"{note}: look for {causes}", Verdict.REGRESSED)


def with_host_time(judgement: Judgement, host_us: float | None, max_host_us: float | None) -> Judgement:
    """The limit is the test's own, so no update accepts a call that is over it."""
    if host_us is None or max_host_us is None or host_us <= max_host_us:
        return judgement
    note = f"it takes {host_us:.0f} us on the host, over max_host_us={max_host_us:g}"
    return replace(judgement.noting(note, Verdict.REGRESSED), lasting=Verdict.REGRESSED)


def when_withheld(judgement: Judgement, disturbances: Sequence[str], *, was_raced: bool) -> Judgement:
    """For a build that a quiet card would have recorded. A race against the stored binary still stands."""
    at_least = Verdict.UNCHANGED if was_raced else Verdict.INCONCLUSIVE
    return judgement.noting(f"not recorded, as {disturbed_by(disturbances)}", at_least)


class Standing(Enum):
    PASSES = auto()
    ACCEPTED = auto()  # it would have failed, but for --gpuperf-accept
    FAILS = auto()


def standing(
    judgement: Judgement,
    *,
    is_recorded: bool = False,
    is_expected: bool = False,
    is_accepted: bool = False,
    is_strict: bool = False,
    has_lasting_warning: bool = False,
) -> Standing:
    """Of a gating build. Recording or accepting settles how it compares with its baseline, and no more.

    Against a base, it `is_expected` to be new or other code if its test is new, or the branch has recorded it.
    """

    def fails(verdict: Verdict) -> bool:
        return verdict in BROKEN | SLOWER or (is_strict and (verdict in WARNING or has_lasting_warning))

    if fails(judgement.lasting):
        return Standing.FAILS
    is_settled = is_recorded or (is_expected and judgement.verdict in (Verdict.NEW, Verdict.UNTIMED))
    if is_settled or not fails(judgement.verdict):
        return Standing.PASSES
    return Standing.ACCEPTED if is_accepted else Standing.FAILS

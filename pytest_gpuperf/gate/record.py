"""The last stage: what an update is to store. Nothing is written until the whole test has passed."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from pytest_gpuperf.baselines.format import Entry, Timing
from pytest_gpuperf.baselines.recipes import Recipe
from pytest_gpuperf.gate.build import Built
from pytest_gpuperf.gate.compare import Compared
from pytest_gpuperf.gate.comparisons import BuildUnderTest, StoredRatio, StoredSamples
from pytest_gpuperf.gate.measure import Measured
from pytest_gpuperf.gate.race import thinned
from pytest_gpuperf.gate.reference_build import binaries_first, choose_reference_build
from pytest_gpuperf.gate.rules import peak_has_moved
from pytest_gpuperf.verdicts import BROKEN, SLOWER, Verdict
from pytest_gpuperf.workload.binding import MAIN

# Stored times only serve a 10% margin, for which this many are plenty.
_STORED_SAMPLES = 16


@dataclass(frozen=True)
class Recorded:
    entries: Mapping[str, Entry] = field(default_factory=dict)  # all that the call's baseline is to hold, by build
    fresh: frozenset[str] = frozenset()  # the builds whose entry is today's
    withheld: frozenset[str] = frozenset()  # those whose entry would have been, had the card been quiet
    is_disturbed: bool = False
    found_recipe: Recipe | None = None  # by this run's search
    inherited_recipes: Mapping[str, Recipe] = field(default_factory=dict)  # from the test's former name, by call


def record(
    built: Built, measured: Measured, compared: Compared, mode: str | None, *, binaries_suffice: bool = False
) -> Recorded:
    """`mode` is the update's: "all", "new" or None. If `binaries_suffice`, a disturbance costs only times."""
    found_recipe = built.request.recipe if built.device.hardware.is_gpu else None
    if mode is None:
        return Recorded(found_recipe=found_recipe)
    entries = _still_wanted(built) if mode == "all" else dict(built.own_entries)
    fresh, withheld = set(), set()
    for plan in binaries_first(measured.plans):
        timing = _timing(plan, built, measured, entries)
        today = Entry(plan.program, built.request.cache, plan.build.toolkit, timing, plan.build.peak_bytes)
        if plan.program.captured_from:
            today = replace(today, waits=plan.build.waits)
        verdict = compared.judgements[plan.name].verdict
        was_judged = built.baseline.same_hardware
        if not should_record(mode, plan, verdict, entries.get(plan.name), today, was_judged=was_judged):
            continue
        if measured.disturbances and not (binaries_suffice and plan.program.is_replayable):
            withheld.add(plan.name)
        else:
            entries[plan.name] = replace(today, timing=None) if measured.disturbances else today
            fresh.add(plan.name)
    return Recorded(
        entries,
        fresh=frozenset(fresh),
        withheld=frozenset(withheld),
        is_disturbed=bool(withheld if binaries_suffice else measured.disturbances),
        found_recipe=found_recipe,
        inherited_recipes=_inherited_recipes(built),
    )


def _inherited_recipes(built: Built) -> Mapping[str, Recipe]:
    """A renamed test takes its recipes along, as it does its baseline."""
    stored = built.recipes.stored if built.recipes else None
    was_renamed = stored is not None and stored.test != built.request.test and stored.hardware == built.device.hardware
    return stored.calls if stored and was_renamed else {}


def should_record(
    mode: str, plan: BuildUnderTest, verdict: Verdict, stored: Entry | None, today: Entry, *, was_judged: bool
) -> bool:
    """An entry that still holds is never rewritten, so that a second update changes no byte.

    `was_judged` is false if the verdict is against other hardware's baseline, and so not against `stored`.
    """
    if verdict in BROKEN or not today.can_gate:
        return False
    if stored is None:
        return mode == "all" or verdict not in SLOWER
    if was_judged and isinstance(plan.comparison, StoredRatio | StoredSamples):
        if verdict is Verdict.PASSED and stored.program.is_replayable and not today.program.is_replayable:
            return False  # the next run may capture it again, as when a profiler was in the way
        if verdict is Verdict.IMPROVED and plan.waits and _is_traced(stored) and not _is_traced(today):
            verdict = Verdict.PASSED  # a faster host is not worth the stored trace
        if _times_are_outdated(mode, plan.comparison, verdict, stored, today):
            return True
    if mode == "new":
        return was_judged and verdict in (Verdict.NEW, Verdict.IMPROVED)
    if peak_has_moved(stored.peak_bytes, today.peak_bytes):
        return True
    if was_judged and verdict is Verdict.UNCHANGED and plan.replay and plan.replay.is_alike and plan.replay.same_values:
        today = replace(today, program=stored.program)  # padding differs from run to run
    return verdict is Verdict.DRIFTED or _circumstances(stored) != _circumstances(today)


def _times_are_outdated(
    mode: str, comparison: StoredRatio | StoredSamples, verdict: Verdict, stored: Entry, today: Entry
) -> bool:
    """With no code to compare, only its times show whether an entry holds."""
    gains_trace = _is_traced(today) and not _is_traced(stored)
    if mode == "all" and (gains_trace or verdict is not Verdict.PASSED):
        return True
    # Had only samples passed it, a new entry could accept a slowdown within their margin.
    if verdict is not Verdict.PASSED or not isinstance(comparison, StoredRatio):
        return False
    question, reference = comparison.question, today.reference_build
    if reference and not question.improved_below <= reference.ratio <= question.limit:
        return True
    return _reference_of(stored) != _reference_of(today)


def _still_wanted(built: Built) -> dict[str, Entry]:
    """Other pipelines' entries stay. Those of a variant that was removed, or that we no longer compile, go."""
    names = {build.name for build in built.builds}
    entries = {}
    for name, entry in built.own_entries.items():
        variant = name.rpartition("/")[0] or MAIN
        if name in names or variant in built.compiled_variants:
            entries[name] = entry
    return entries


def _timing(plan: BuildUnderTest, built: Built, measured: Measured, entries: Mapping[str, Entry]) -> Timing | None:
    race, times_us = measured.race, measured.times_us(plan.program)
    if race is None or times_us is None:
        return None
    mhz = measured.conditions.sm_clock_mhz if measured.conditions else None
    environment = {**built.device.environment, "sm_clock_mhz": str(mhz or "unknown")}
    reference = choose_reference_build(plan, measured.plans, race, entries)
    busy_us = race.busy_us.get(plan.program.key)
    if busy_us is not None:
        busy_us = round(busy_us, 4)
    samples_us = thinned(times_us, _STORED_SAMPLES)
    return Timing(samples_us, race.method, environment, reference, busy_us, is_isolated=True)


def _reference_of(entry: Entry) -> tuple[str, str] | None:
    reference = entry.reference_build
    return (reference.build, reference.fingerprint) if reference else None


def _is_traced(entry: Entry) -> bool:
    return entry.timing is not None and entry.timing.busy_us is not None


def _circumstances(entry: Entry) -> object:
    """All that an entry says but its times."""
    is_isolated = entry.timing.is_isolated if entry.timing else None
    return entry.program.stored_identity, entry.cache, entry.toolkit, entry.waits, is_isolated, _reference_of(entry)

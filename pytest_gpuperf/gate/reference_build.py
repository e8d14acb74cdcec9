"""Chooses what a callable is held to if no binary of its own can be raced: another build of its race."""

from collections.abc import Mapping, Sequence

from pytest_gpuperf.baselines.format import Entry, ReferenceBuild
from pytest_gpuperf.gate.comparisons import BuildUnderTest
from pytest_gpuperf.gate.race import Estimate, Race
from pytest_gpuperf.model.program import Program
from pytest_gpuperf.pipelines import VENDOR
from pytest_gpuperf.workload.binding import MAIN

# A ratio's bounds add to the threshold, so each should lie within this share of it.
_BOUNDS_SHARE = 0.25


def binaries_first(plans: Sequence[BuildUnderTest]) -> list[BuildUnderTest]:
    """The order of recording. A ratio is stored to a binary that stays stored, so those are settled first."""
    return sorted(plans, key=lambda plan: (not plan.program.is_replayable, plan.program.is_of_callable))


def _candidates(own: BuildUnderTest, plans: Sequence[BuildUnderTest]) -> list[BuildUnderTest]:
    """Binaries, and then variants. The host's time would only add noise."""
    if not own.program.is_of_callable or own.build.pipeline != VENDOR or own.waits:
        return []
    usable = [plan for plan in binaries_first(plans) if plan.build.pipeline == VENDOR and not plan.waits]
    return [plan for plan in usable if plan.program.is_replayable or plan.build.variant != MAIN]


def ratios_to_store(plans: Sequence[BuildUnderTest], threshold: float) -> set[Estimate]:
    """What an update's race should measure closely."""
    estimates = set()
    for own in plans:
        candidates = _candidates(own, plans)
        if candidates and candidates[0] is not own:
            estimates.add(Estimate(candidates[0].program.key, own.program.key, _BOUNDS_SHARE * threshold))
    return estimates


def choose_reference_build(
    own: BuildUnderTest, plans: Sequence[BuildUnderTest], race: Race, stored: Mapping[str, Entry]
) -> ReferenceBuild | None:
    """The first candidate that a later run will have to measure by, unless that is `own` itself."""
    for plan in _candidates(own, plans):
        if plan is own:
            return None
        for program in (plan.program, plan.stand_in):
            if program.key in race.times_us and _will_last(program, stored.get(plan.name)):
                return _ratio_to(plan.name, program, own.program, race)
    return None


def _will_last(program: Program, entry: Entry | None) -> bool:
    if not program.is_replayable:
        return True
    return entry is not None and entry.program.fingerprint == program.fingerprint


def _ratio_to(name: str, reference: Program, own: Program, race: Race) -> ReferenceBuild | None:
    """None if there were too few rounds to bound it."""
    ratio, low, high = (float(f"{figure:.6g}") for figure in race.ratio(reference.key, own.key))
    return ReferenceBuild(name, reference.fingerprint, ratio, (low, high)) if low else None

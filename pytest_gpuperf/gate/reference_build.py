"""Chooses what a build with no binary is held to: another build of its race, to which its ratio is stored."""

from collections.abc import Mapping, Sequence

import numpy as np

from pytest_gpuperf.baselines.format import Entry, ReferenceBuild
from pytest_gpuperf.gate.comparisons import BuildUnderTest
from pytest_gpuperf.gate.race import Race
from pytest_gpuperf.model.program import Program
from pytest_gpuperf.pipelines import VENDOR
from pytest_gpuperf.workload.binding import MAIN


def binaries_first(plans: Sequence[BuildUnderTest]) -> list[BuildUnderTest]:
    """The order of recording. A ratio is stored to a binary that stays stored, so those are settled first."""
    return sorted(plans, key=lambda plan: not plan.program.is_replayable)


def choose_reference_build(
    own: BuildUnderTest, plans: Sequence[BuildUnderTest], race: Race, stored: Mapping[str, Entry]
) -> ReferenceBuild | None:
    """The first binary among those `stored`; else the first variant. The host's time would only add noise."""
    if own.program.is_replayable or own.waits:
        return None
    binaries, others = [], []
    for plan in plans:
        if plan.build.pipeline != VENDOR or plan.waits:
            continue
        if plan.program.is_replayable:
            lasting = [
                program for program in (plan.program, plan.stand_in) if _is_stored(program, stored.get(plan.name))
            ]
            binaries += [(plan.name, program) for program in lasting]
        elif plan.build.variant != MAIN:
            others.append((plan.name, plan.program))
    raced = [(name, program) for name, program in binaries + others if program.key in race.times_us]
    if not raced or raced[0][0] == own.name:
        return None
    name, program = raced[0]
    ratio = np.median(race.times_us[own.program.key] / race.times_us[program.key])
    return ReferenceBuild(name, program.fingerprint, float(f"{ratio:.6g}"))


def _is_stored(program: Program, entry: Entry | None) -> bool:
    """Only then will a later run have it to measure by."""
    return entry is not None and entry.program.fingerprint == program.fingerprint

"""Holds today's times against stored ones, by the method with which those were taken."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from pytest_gpuperf.baselines.format import Timing
from pytest_gpuperf.devices.protocol import Bench, Conditions, Sampling
from pytest_gpuperf.stages.lineup import Contestant
from pytest_gpuperf.stages.race import Race, run_race
from pytest_gpuperf.stages.sampling import Sampler
from pytest_gpuperf.workload.program import Program

# Two cards of one model differ by up to 5%, and an empty kernel's time by some tenths of a microsecond.
DRIFT_RATIO, DRIFT_US = 1.10, 1.0
# The host's share of one callable's time varied by a factor of 2.2, on machines of one kind.
HOST_RATIO = 2.5
# Disturbance only ever adds time, so a low quantile is the hardest for it to move.
_QUANTILE = 0.25
_PAUSE_BEFORE_SECOND_LOOK_S = 0.25
# A clock this much lower than when recorded uses up the margin that cards' differences leave.
_CAPPED_CLOCK = 0.95


@dataclass(frozen=True)
class Drift:
    then_us: float
    now_us: float
    is_slower: bool  # past the margin, each time that it was looked at
    excuses: tuple[str, ...] = ()  # what disturbed the card meanwhile
    busy_us: tuple[float, float] | None = None  # the GPU's own work then and now, if both times include the host's

    @property
    def is_faster(self) -> bool:
        if self.now_us > _with_margin(self.then_us):  # less work on the GPU is then no gain to record
            return False
        return _grew((self.now_us, self.then_us), self.busy_us and (self.busy_us[1], self.busy_us[0]))

    def __str__(self) -> str:
        whole = f"{self.then_us:.1f} us when recorded -> {self.now_us:.1f} us, {self.now_us / self.then_us - 1:+.1%}"
        if not self.busy_us:
            return whole
        then_us, now_us = self.busy_us
        change = f", {now_us / then_us - 1:+.1%}" if then_us else ""
        return f"{whole}; the GPU's work {then_us:.1f} -> {now_us:.1f} us{change}"


def disturbed_by(causes: Sequence[str]) -> str:
    return f"the card was disturbed: {'; '.join(causes)}"


def _with_margin(time_us: float) -> float:
    return max(time_us * DRIFT_RATIO, time_us + DRIFT_US)


def _grew(whole_us: tuple[float, float], busy_us: tuple[float, float] | None) -> bool:
    """From the first of each pair to the second. If the host could explain the change, the GPU's work decides."""
    before_us, after_us = whole_us
    if busy_us is None:
        return after_us > _with_margin(before_us)
    most_before_us, most_after_us = (
        _with_margin(whole) + (HOST_RATIO - 1) * max(0.0, whole - busy)
        for whole, busy in zip(whole_us, busy_us, strict=True)
    )
    return after_us > most_before_us or (before_us <= most_after_us and _grew(busy_us, None))


def _compare(stored: Timing, race: Race, program: Program) -> Drift:
    then_us, times_us = float(np.median(stored.samples_us)), race.times_us[program.key]
    traced_us = race.busy_us.get(program.key)
    busy_us = None if stored.busy_us is None or traced_us is None else (stored.busy_us, traced_us)
    is_slower = _grew((then_us, float(np.quantile(times_us, _QUANTILE))), busy_us)
    return Drift(then_us, float(np.median(times_us)), is_slower, busy_us=busy_us)


def _excuses(stored: Timing, conditions: Conditions, environment: Mapping[str, str]) -> tuple[str, ...]:
    """How hard a power cap bites depends on the card's heat. Only a changed limit is a changed machine."""
    then = stored.environment
    then_mhz, now_mhz = then.get("sm_clock_mhz", then.get("max_sm_clock_mhz", "")), conditions.sm_clock_mhz
    capped = conditions.power_capped and then.get("power_limit_w") == environment.get("power_limit_w")
    if capped and now_mhz and then_mhz.isdecimal() and now_mhz < _CAPPED_CLOCK * float(then_mhz):
        return (*conditions.disturbances, f"the power cap held the clock at {now_mhz} MHz, against {then_mhz}")
    return conditions.disturbances


def look_for_drift(
    bench: Bench,
    timed: Sequence[Contestant],
    programs: Sequence[Program],
    sampler: Sampler,
    race: Race,
    conditions: Conditions | None,
    environment: Mapping[str, str],
    budget_s: float,
) -> dict[str, Drift]:
    """By build, for those with stored times that can be compared. `conditions` are the race's, if known."""
    stored = {c.build.name: (c.stored_timing, c.stand_in) for c in timed if c.stored_timing}
    samplings: dict[str, Sampling] = {
        timing.method: sampling for timing, _ in stored.values() if (sampling := sampler.like(timing.method))
    }

    def look(names: Sequence[str], races: dict[str, Race]) -> dict[str, Drift]:
        for method in {stored[name][0].method for name in names} - set(races):
            races[method] = run_race(bench, programs, (), samplings[method], budget_s=budget_s)
        return {name: _compare(stored[name][0], races[stored[name][0].method], stored[name][1]) for name in names}

    drifts = look([name for name, (timing, _) in stored.items() if timing.method in samplings], {race.method: race})
    if suspects := [name for name, drift in drifts.items() if drift.is_slower]:
        first = conditions or bench.conditions()
        time.sleep(_PAUSE_BEFORE_SECOND_LOOK_S)
        again, second = look(suspects, {}), bench.conditions()
        for name in suspects:
            excuses = _excuses(stored[name][0], first, environment) or _excuses(stored[name][0], second, environment)
            drifts[name] = replace(drifts[name], is_slower=again[name].is_slower, excuses=excuses)
    return drifts

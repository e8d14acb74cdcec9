"""Holds today's times against stored ones, by the method with which those were taken."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from pytest_gpuperf.baselines.format import Timing
from pytest_gpuperf.devices.protocol import Bench, Conditions, Sampling
from pytest_gpuperf.gate.comparisons import BuildUnderTest
from pytest_gpuperf.gate.race import Race
from pytest_gpuperf.gate.sampling import Sampler

# Two cards of one model differ by up to 5%, and an empty kernel's time by some tenths of a microsecond.
DRIFT_RATIO, DRIFT_US = 1.10, 1.0
# The host's share of one program's time varied by a factor of 2.2, on machines of one kind.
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


def _with_hosts_margin(whole_us: float, busy_us: float) -> float:
    return _with_margin(whole_us) + (HOST_RATIO - 1) * max(0.0, whole_us - busy_us)


def _grew(whole_us: tuple[float, float], busy_us: tuple[float, float] | None) -> bool:
    """From the first of each pair to the second. If the host could explain the change, the GPU's work decides."""
    before_us, after_us = whole_us
    if busy_us is None:
        return after_us > _with_margin(before_us)
    if after_us > _with_hosts_margin(before_us, busy_us[0]):
        return True
    host_could_explain = before_us <= _with_hosts_margin(after_us, busy_us[1])
    return host_could_explain and _grew(busy_us, None)


def _compare(plan: BuildUnderTest, stored: Timing, race: Race) -> Drift | None:
    """None if there is nothing like the stored times."""
    program = plan.stand_in
    then_us, times_us = float(np.median(stored.samples_us)), race.times_us[program.key]
    traced_us = race.busy_us.get(program.key)
    if plan.waits_unlike_its_baseline:
        if traced_us is None:
            return None
        return Drift(then_us, traced_us, _grew((then_us, traced_us), None), busy_us=(then_us, traced_us))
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


@dataclass(frozen=True)
class DriftWatch:
    bench: Bench
    sampler: Sampler
    race_again: Callable[[Sampling], Race]  # the same programs, with nothing to decide
    environment: Mapping[str, str]

    def drifts(self, timed: Sequence[BuildUnderTest], race: Race, conditions: Conditions | None) -> dict[str, Drift]:
        """By build, for those with stored times that can be compared. `conditions` are the race's, if known."""
        stored = {plan.name: (plan.stored_timing, plan) for plan in timed if plan.stored_timing}
        drifts = self._look(stored, {(race.method, True): race})
        suspects = {name: stored[name] for name, drift in drifts.items() if drift.is_slower}
        if not suspects:
            return drifts
        first = conditions or self.bench.conditions()
        time.sleep(_PAUSE_BEFORE_SECOND_LOOK_S)
        again = self._look(suspects, {})
        second = self.bench.conditions()
        for name, (timing, _) in suspects.items():
            excuses = _excuses(timing, first, self.environment) or _excuses(timing, second, self.environment)
            drifts[name] = replace(drifts[name], is_slower=again.get(name, drifts[name]).is_slower, excuses=excuses)
        return drifts

    def _look(
        self, stored: Mapping[str, tuple[Timing, BuildUnderTest]], races: dict[tuple[str, bool], Race]
    ) -> dict[str, Drift]:
        """`races` are those at hand, by their method and whether they were isolated."""
        drifts = {}
        for name, (timing, plan) in stored.items():
            sampling = self.sampler.like(timing.method)
            if sampling is None:
                continue
            how = timing.method, timing.is_isolated
            if how not in races:
                races[how] = self.race_again(replace(sampling, is_isolated=timing.is_isolated))
            if drift := _compare(plan, timing, races[how]):
                drifts[name] = drift
        return drifts

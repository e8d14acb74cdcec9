"""What an update stores."""

from collections.abc import Mapping

from pytest_gpuperf.baselines.format import Entry, Timing
from pytest_gpuperf.stages.lineup import Contestant
from pytest_gpuperf.stages.race import thinned
from pytest_gpuperf.stages.trial import Evidence
from pytest_gpuperf.stages.yardstick import choose_yardstick
from pytest_gpuperf.verdicts import BROKEN, SLOWER, Verdict

# Stored times only serve a 10% margin, for which this many are plenty.
_STORED_SAMPLES = 16


def fresh_entry(contestant: Contestant, cache: str, evidence: Evidence, environment: Mapping[str, str]) -> Entry:
    build, race, timing = contestant.build, evidence.race, None
    if race and build.program.key in race.times_us:
        mhz = evidence.conditions.sm_clock_mhz if evidence.conditions else None
        environment = {**environment, "sm_clock_mhz": str(mhz or "unknown")}
        samples_us = thinned(race.times_us[build.program.key], _STORED_SAMPLES)
        timing = Timing(samples_us, race.method, environment, choose_yardstick(contestant, evidence.contestants, race))
    return Entry(build.program, cache, build.toolkit, timing)


def _yardstick(entry: Entry) -> object:
    yardstick = entry.timing and entry.timing.yardstick
    return yardstick and (yardstick.build, yardstick.fingerprint)


def _circumstances(entry: Entry) -> object:
    program = entry.program
    return program.fingerprint, program.checksums, entry.cache, entry.toolkit, entry.timing is None, _yardstick(entry)


def should_record(mode: str | None, verdict: Verdict, stored: Entry | None, fresh: Entry, *, was_judged: bool) -> bool:
    """An entry that still holds is never rewritten, so that a second update changes no byte.

    `was_judged` is false if the verdict is against other hardware's baseline, and so not against `stored`.
    """
    if mode is None or verdict in BROKEN or (fresh.program.python and not fresh.timing):
        return False
    if fresh.program.python and stored:
        # With no code to compare, only its verdict shows whether the entry holds.
        if mode == "all" and was_judged and verdict is not Verdict.PASSED:
            return True
        if was_judged and verdict is Verdict.PASSED and _yardstick(stored) != _yardstick(fresh):
            return True
    if mode == "new":
        return verdict not in SLOWER if stored is None else was_judged and verdict in (Verdict.NEW, Verdict.IMPROVED)
    return stored is None or verdict is Verdict.DRIFTED or _circumstances(stored) != _circumstances(fresh)

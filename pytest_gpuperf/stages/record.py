"""What an update stores."""

from collections.abc import Mapping

from pytest_gpuperf.baselines.format import Entry, Timing
from pytest_gpuperf.stages.build import Build
from pytest_gpuperf.stages.race import thinned
from pytest_gpuperf.stages.trial import Evidence
from pytest_gpuperf.verdicts import BROKEN, SLOWER, Verdict

# Stored times only serve a 10% margin, for which this many are plenty.
_STORED_SAMPLES = 16


def fresh_entry(build: Build, cache: str, evidence: Evidence, environment: Mapping[str, str]) -> Entry:
    race, timing = evidence.race, None
    if race and build.program.key in race.times_us:
        mhz = evidence.conditions.sm_clock_mhz if evidence.conditions else None
        environment = {**environment, "sm_clock_mhz": str(mhz or "unknown")}
        timing = Timing(thinned(race.times_us[build.program.key], _STORED_SAMPLES), race.method, dict(environment))
    return Entry(build.program, cache, build.toolkit, timing)


def _circumstances(entry: Entry) -> object:
    program = entry.program
    return program.fingerprint, program.checksums, entry.cache, entry.toolkit, entry.timing is None


def should_record(mode: str | None, verdict: Verdict, stored: Entry | None, fresh: Entry, *, was_judged: bool) -> bool:
    """An entry that still holds is never rewritten, so that a second update changes no byte.

    `was_judged` is false if the verdict is against other hardware's baseline, and so not against `stored`.
    """
    if mode is None or verdict in BROKEN:
        return False
    if mode == "new":
        return verdict not in SLOWER if stored is None else was_judged and verdict in (Verdict.NEW, Verdict.IMPROVED)
    return stored is None or verdict is Verdict.DRIFTED or _circumstances(stored) != _circumstances(fresh)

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


def fresh_entry(
    contestant: Contestant, cache: str, evidence: Evidence, environment: Mapping[str, str], stored: Mapping[str, Entry]
) -> Entry:
    """`stored` is what the update leaves of the launches."""
    build, race, timing = contestant.build, evidence.race, None
    if race and build.program.key in race.times_us:
        mhz = evidence.conditions.sm_clock_mhz if evidence.conditions else None
        environment = {**environment, "sm_clock_mhz": str(mhz or "unknown")}
        samples_us = thinned(race.times_us[build.program.key], _STORED_SAMPLES)
        yardstick = choose_yardstick(contestant, evidence.contestants, race, stored)
        busy_us = race.busy_us.get(build.program.key)
        timing = Timing(samples_us, race.method, environment, yardstick, busy_us and round(busy_us, 4))
    return Entry(build.program, cache, build.toolkit, timing)


def _yardstick(entry: Entry) -> object:
    yardstick = entry.timing and entry.timing.yardstick
    return yardstick and (yardstick.build, yardstick.fingerprint)


def _circumstances(entry: Entry) -> object:
    program = entry.program
    identity = program.fingerprint, program.python and program.python.name
    return identity, program.checksums, entry.cache, entry.toolkit, entry.timing is None, _yardstick(entry)


def _is_traced(entry: Entry) -> bool:
    return entry.timing is not None and entry.timing.busy_us is not None


def _ratio_moved(contestant: Contestant, fresh: Entry) -> bool:
    question, yardstick = contestant.against_yardstick, fresh.timing and fresh.timing.yardstick
    return bool(question and yardstick and not question.improved_below <= yardstick.ratio <= question.limit)


def should_record(
    mode: str | None, contestant: Contestant, verdict: Verdict, stored: Entry | None, fresh: Entry, *, was_judged: bool
) -> bool:
    """An entry that still holds is never rewritten, so that a second update changes no byte.

    `was_judged` is false if the verdict is against other hardware's baseline, and so not against `stored`.
    """
    if mode is None or verdict in BROKEN or (fresh.program.python and not fresh.timing):
        return False
    if fresh.program.python and stored and was_judged:
        # With no code to compare, only its times show whether the entry holds.
        moved, gains_trace = _ratio_moved(contestant, fresh), _is_traced(fresh) and not _is_traced(stored)
        if contestant.waits and verdict is Verdict.IMPROVED and _is_traced(stored) and not _is_traced(fresh):
            verdict = Verdict.PASSED  # a faster host is not worth the stored trace
        if mode == "all" and (moved or gains_trace or verdict is not Verdict.PASSED):
            return True
        # It follows its yardstick. Had only samples passed it, this could accept a slowdown within their margin.
        follows = moved or _yardstick(stored) != _yardstick(fresh)
        if follows and verdict is Verdict.PASSED and contestant.against_yardstick:
            return True
    if mode == "new":
        return verdict not in SLOWER if stored is None else was_judged and verdict in (Verdict.NEW, Verdict.IMPROVED)
    return stored is None or verdict is Verdict.DRIFTED or _circumstances(stored) != _circumstances(fresh)

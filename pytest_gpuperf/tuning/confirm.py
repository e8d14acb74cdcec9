"""The winner's last race: freshly loaded, on fresh input values, with samples that chose nothing."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from pytest_gpuperf.devices.protocol import Device
from pytest_gpuperf.devices.transfer import Bytes
from pytest_gpuperf.stats import DISPLAY_ALPHA, Floats, compare_to_limit, fewest_rounds, median_interval
from pytest_gpuperf.tuning.compiling import Candidate
from pytest_gpuperf.tuning.fresh import fresh_values
from pytest_gpuperf.tuning.search import SMALLEST_GAIN
from pytest_gpuperf.tuning.subject import Subject
from pytest_gpuperf.tuning.track import BrokenError, Track
from pytest_gpuperf.verdicts import Verdict

# The chance of taking for a gain what is none.
_ALPHA = 1e-3
_BATCH_ROUNDS = 24


@dataclass(frozen=True)
class Confirmation:
    is_faster: bool
    speedups: list[tuple[float, float, float]]  # for each subject, with its 95% interval
    plain_speedups: list[float | None]  # of `specialize`, in the same race
    has_fresh_values: bool
    disturbances: tuple[str, ...]


def _value_sets(subjects: Sequence[Subject]) -> Iterator[Sequence[Mapping[str, Bytes]]]:
    """From the freshest to the test's own."""
    rng = np.random.default_rng()
    floats, others = zip(*(fresh_values(subject.builder.workload, rng) for subject in subjects), strict=True)
    if any(others):
        yield [first | second for first, second in zip(floats, others, strict=True)]
    if any(floats):
        yield floats
    yield [{}] * len(subjects)


def _answers(ratios: Floats) -> list[str]:
    """Whether it is faster over all subjects, then whether it is no slower on each."""
    overall = compare_to_limit(np.exp(np.log(ratios).mean(axis=1)), 1 / (1 + SMALLEST_GAIN), _ALPHA)
    each = [compare_to_limit(column, 1 + SMALLEST_GAIN, _ALPHA) for column in ratios.T] if ratios.shape[1] > 1 else []
    return [answer.verdict for answer in (overall, *each)]


def _race(track: Track, winner: Candidate, plain: Candidate, budget_s: float, *, is_fresh: bool) -> Confirmation:
    track.check(winner)
    field = [winner]
    with suppress(BrokenError):
        if not plain.problem:
            track.check(plain)
            track.ratios([plain], _BATCH_ROUNDS // 4)
            field.append(plain)
    ratios, started = track.ratios(field, _BATCH_ROUNDS), time.monotonic()
    while Verdict.REGRESSED not in (answers := _answers(ratios[0])) and Verdict.INCONCLUSIVE in answers:
        if time.monotonic() - started > budget_s and ratios.shape[1] >= 3 * fewest_rounds(_ALPHA):
            break
        ratios = np.concatenate([ratios, track.ratios(field, _BATCH_ROUNDS)], axis=1)
    track.check(winner, again=True)
    return Confirmation(
        set(answers) == {Verdict.PASSED},
        [median_interval(1 / column, DISPLAY_ALPHA) for column in ratios[0].T],
        [float(np.median(1 / column)) if field[1:] else None for column in ratios[-1].T],
        is_fresh,
        track.conditions().disturbances,
    )


def confirm(
    device: Device, subjects: Sequence[Subject], winner: Candidate, plain: Candidate, timeout_s: float, budget_s: float
) -> Confirmation:
    """Raises BrokenError. No reference knows the fresh values, so the vendor build's outputs stand in for it."""
    for values in _value_sets(subjects):
        contents = {
            name: data for s, own in zip(subjects, values, strict=True) for name, data in s.contents(own).items()
        }
        expected = [
            {name: replace(e, reference=None) if own else e for name, e in subject.expected.items()}
            for subject, own in zip(subjects, values, strict=True)
        ]
        with device.bench(contents, timeout_s) as bench:
            try:
                track = Track(bench, subjects, expected)
            except BrokenError:
                continue  # the kernel relies on something that these values lack
            return _race(track, winner, plain, budget_s, is_fresh=any(values))
    raise BrokenError(Verdict.WRONG, "the vendor's build is no longer right on the test's own values")

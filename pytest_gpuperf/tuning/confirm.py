"""The winner's last race: freshly loaded, on fresh input values, with samples that chose nothing."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from pytest_gpuperf.devices.protocol import GpuDevice
from pytest_gpuperf.gate.stopping import UntilDecided
from pytest_gpuperf.model.array_types import Bytes, Floats
from pytest_gpuperf.stats import DISPLAY_ALPHA, compare_to_limit, median_interval
from pytest_gpuperf.tuning.compiling import Candidate
from pytest_gpuperf.tuning.evaluator import BrokenError, Evaluator
from pytest_gpuperf.tuning.fresh import fresh_values
from pytest_gpuperf.tuning.search import SMALLEST_GAIN
from pytest_gpuperf.tuning.subject import Subject
from pytest_gpuperf.verdicts import Verdict

# The chance of reporting a gain that is not real.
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
    if any(expectation.check for subject in subjects for expectation in subject.expected.values()):
        yield [{}] * len(subjects)  # a test's own check knows no others, and its builds need not agree
        return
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


def _is_decided(ratios: Floats, _has_time: bool) -> bool:
    """For the winner, which comes first."""
    answers = _answers(ratios[:, 0])
    return Verdict.REGRESSED in answers or Verdict.INCONCLUSIVE not in answers


def _race(
    evaluator: Evaluator, winner: Candidate, plain: Candidate, budget_s: float, *, is_fresh: bool
) -> Confirmation:
    evaluator.check(winner)
    candidates = [winner]
    with suppress(BrokenError):
        if not plain.problem:
            evaluator.check(plain)
            evaluator.ratios([plain], _BATCH_ROUNDS // 4)
            candidates.append(plain)
    ratios = evaluator.race(candidates, UntilDecided(_is_decided, _ALPHA, budget_s, _BATCH_ROUNDS))
    evaluator.check(winner, again=True)

    own, plains = ratios[:, 0], ratios[:, -1]
    has_plain = len(candidates) > 1
    return Confirmation(
        is_faster=set(_answers(own)) == {Verdict.PASSED},
        speedups=[median_interval(1 / column, DISPLAY_ALPHA) for column in own.T],
        plain_speedups=[float(np.median(1 / column)) if has_plain else None for column in plains.T],
        has_fresh_values=is_fresh,
        disturbances=evaluator.conditions().disturbances,
    )


def confirm(
    device: GpuDevice,
    subjects: Sequence[Subject],
    winner: Candidate,
    plain: Candidate,
    timeout_s: float,
    budget_s: float,
) -> Confirmation:
    """Raises BrokenError. No reference knows the fresh values, so the vendor build's outputs stand in for it."""
    for values in _value_sets(subjects):
        contents = {
            name: data for s, own in zip(subjects, values, strict=True) for name, data in s.contents(own).items()
        }
        expected = [subject.expected_on(own) for subject, own in zip(subjects, values, strict=True)]
        with device.bench(contents, timeout_s) as bench:
            try:
                evaluator = Evaluator(bench, subjects, expected)
            except BrokenError:
                continue  # the kernel relies on something that these values lack
            return _race(evaluator, winner, plain, budget_s, is_fresh=any(values))
    raise BrokenError(Verdict.WRONG, "the vendor's build is no longer right on the test's own values")

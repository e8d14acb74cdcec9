"""Checks candidates, and races them against the vendor's build, on one set of input values."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeVar

import numpy as np

from pytest_gpuperf.devices.protocol import Bench, Conditions, Sampling
from pytest_gpuperf.errors import DeviceFaultError, InputError
from pytest_gpuperf.gate.checker import Checker, Finding
from pytest_gpuperf.gate.expect import Expectation
from pytest_gpuperf.gate.sampling import SHORTEST_US, Sampler
from pytest_gpuperf.gate.stopping import StoppingRule, sample_until
from pytest_gpuperf.model.array_types import Floats
from pytest_gpuperf.model.poisons import POISONS
from pytest_gpuperf.tuning.compiling import Candidate
from pytest_gpuperf.tuning.subject import Subject
from pytest_gpuperf.verdicts import Verdict

T = TypeVar("T")

# A candidate that takes this many times the vendor's time has stalled, or lost. The floor allows for a busy host.
_STALL_FACTOR, _SHORTEST_TIMEOUT_S = 20, 2.0
# An output with a mask reads differently under each poison, and fetching it would take most of a trial's time.
_SPARE_COPIES = len(set(POISONS))


class BrokenError(Exception):
    def __init__(self, verdict: Verdict, problem: str) -> None:
        super().__init__(problem)
        self.verdict = verdict


class Evaluator:
    """Raises BrokenError if the vendor's own build is not right."""

    def __init__(self, bench: Bench, subjects: Sequence[Subject], expected: Sequence[Mapping[str, Expectation]]):
        self.bench, self._subjects = bench, subjects
        self._checkers = [Checker(bench, expectations, _SPARE_COPIES) for expectations in expected]
        self.vendor = Candidate({}, tuple(subject.vendor for subject in subjects))
        self._findings: dict[str, Finding] = {}  # by the program's key
        for checker, program in zip(self._checkers, self.vendor.programs, strict=True):
            # Arrays that do not fit are the test's error, not a candidate's.
            self._findings[program.key] = checker.examine(program)
        self.check(self.vendor)
        samplers = [Sampler(bench, [subject.vendor], subject.request.cache) for subject in subjects]
        self._samplings = [_guarded(sampler.best) for sampler in samplers]
        slowest_s = max(_guarded(sampler.slowest_us) for sampler in samplers) / 1e6
        self.timeout_s = bench.timeout_s = min(bench.timeout_s, max(_SHORTEST_TIMEOUT_S, _STALL_FACTOR * slowest_s))

    def check(self, candidate: Candidate, *, again: bool = False) -> None:
        """Raises BrokenError."""
        for checker, program in zip(self._checkers, candidate.programs, strict=True):
            finding = self._findings.get(program.key) or checker.examine_newcomer(program)
            if again and not finding.failure:
                finding = checker.examine_again(program, finding)
            self._findings[program.key] = finding
            if finding.failure and finding.stalled:
                raise BrokenError(finding.failure, f"it stalled, taking over {self.bench.timeout_s:g} s")
            if finding.failure:
                raise BrokenError(finding.failure, "; ".join(finding.problems))

    def ratios(self, candidates: Sequence[Candidate], rounds: int) -> Floats:
        """Their times over the vendor build's, by round, candidate and subject. Raises BrokenError."""
        by_subject = []
        for index, (subject, sampling) in enumerate(zip(self._subjects, self._samplings, strict=True)):
            programs = [subject.vendor, *(candidate.programs[index] for candidate in candidates)]
            arms = {program.key: program for program in programs}
            alike = _for_all(sampling, list(arms))
            times_us = np.maximum(_guarded(self.bench.sample, list(arms.values()), rounds, alike), SHORTEST_US)
            columns = [list(arms).index(program.key) for program in programs[1:]]
            by_subject.append(times_us[:, columns] / times_us[:, :1])
        return np.stack(by_subject, axis=-1)

    def race(self, candidates: Sequence[Candidate], rule: StoppingRule) -> Floats:
        """As `ratios`, for as long as the rule asks."""
        return sample_until(rule, partial(self.ratios, candidates))

    def conditions(self) -> Conditions:
        return _guarded(self.bench.conditions)

    def forget(self, candidate: Candidate) -> None:
        kept = {program.key for program in self.vendor.programs}
        self.bench.forget([program for program in candidate.programs if program.key not in kept])


def _for_all(sampling: Sampling, keys: list[str]) -> Sampling:
    return replace(sampling, runs={key: runs for runs in sampling.runs.values() for key in keys})


def _guarded(work: Callable[..., T], *arguments: object) -> T:
    try:
        return work(*arguments)
    except (DeviceFaultError, InputError) as fault:
        raise BrokenError(Verdict.CRASHED, f"right at first, but not while timed: {fault}") from None

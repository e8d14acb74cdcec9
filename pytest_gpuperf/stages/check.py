"""Runs programs and finds out whether each gives the right outputs, and harms nothing else."""

from collections.abc import Mapping
from dataclasses import dataclass

from pytest_gpuperf.devices.protocol import Bench
from pytest_gpuperf.errors import DeviceFaultError
from pytest_gpuperf.stages.diagnose import Diagnosis, diagnose
from pytest_gpuperf.stages.expect import Expectation
from pytest_gpuperf.verdicts import Verdict
from pytest_gpuperf.workload.arrays import Array
from pytest_gpuperf.workload.program import Observation, Program


@dataclass(frozen=True)
class Finding:
    failure: Verdict | None
    problems: tuple[str, ...] = ()
    repeatable: bool | None = None
    ulps_from_vendor: int | None = None


class Checker:
    """The first program checked is the vendor's, with which the others are compared."""

    def __init__(self, bench: Bench, expectations: Mapping[str, Expectation]) -> None:
        self._bench, self._expectations = bench, expectations
        self.findings: dict[str, Finding] = {}  # by the program's key
        self.vendor_outputs: dict[str, Array] = {}  # empty unless they are right
        # Builds mostly give the same bytes, which then need only one look.
        self._arrays: dict[int, tuple[Array, Array]] = {}
        self._diagnoses: dict[object, Diagnosis] = {}

    def check(self, program: Program) -> None:
        if program.key not in self.findings:
            self.findings[program.key] = self._examine(program)

    def check_again(self, program: Program) -> bool:
        """Whether it is still right, after the many launches of a race."""
        before, now = self.findings[program.key], self._examine(program)
        if now.failure:
            problems = tuple(f"right at first, but not after timing: {problem}" for problem in now.problems)
            self.findings[program.key] = Finding(now.failure, problems)
        elif before.repeatable and (not now.repeatable or now.ulps_from_vendor != before.ulps_from_vendor):
            self.findings[program.key] = Finding(None, (), False, before.ulps_from_vendor)
        return not now.failure

    def blame(self, program: Program, fault: DeviceFaultError) -> None:
        self.findings[program.key] = Finding(Verdict.CRASHED, (str(fault),))

    def _examine(self, program: Program) -> Finding:
        try:
            observation = self._bench.observe(program)
        except DeviceFaultError as fault:
            return Finding(Verdict.CRASHED, (str(fault),))
        runs = {name: [self._typed(name, raw) for raw in raws] for name, raws in observation.outputs.items()}
        diagnoses = [self._diagnose(name, arrays) for name, arrays in runs.items()]
        problems = (*_damage(observation), *(problem for d in diagnoses for problem in d.problems))
        if problems:
            return Finding(Verdict.WRONG, problems)
        repeatable = all(diagnosis.repeatable for diagnosis in diagnoses)
        if not self.findings:
            self.vendor_outputs = {name: arrays[0] for name, arrays in runs.items()}
        ulps = max((d.ulps_from_vendor or 0 for d in diagnoses), default=0) if self.vendor_outputs else None
        return Finding(None, (), repeatable, ulps)

    def _typed(self, name: str, raw: Array) -> Array:
        output = self._expectations[name].output
        # `raw` is kept too, so that its id is never reused.
        return self._arrays.setdefault(id(raw), (raw, raw.view(output.dtype).reshape(output.shape)))[1]

    def _diagnose(self, name: str, runs: list[Array]) -> Diagnosis:
        key = name, *map(id, runs)
        if key not in self._diagnoses:
            self._diagnoses[key] = diagnose(name, runs, self._expectations[name], self.vendor_outputs.get(name))
        return self._diagnoses[key]


def _damage(observation: Observation) -> list[str]:
    nearest = {(w.buffer, w.before_start): w for w in sorted(observation.stray_writes, key=lambda w: -w.distance_bytes)}
    return [
        *map(str, nearest.values()),
        *(
            f"the input `{name}` changed, first at byte {first}; use InOut if that is meant"
            for name, first in observation.changed_inputs.items()
        ),
    ]

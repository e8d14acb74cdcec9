"""Runs programs and finds out whether each gives the right outputs, and harms nothing else."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from pytest_gpuperf.devices.protocol import Bench, Observer
from pytest_gpuperf.equivalence import loosened
from pytest_gpuperf.errors import DeviceFaultError, DeviceStallError, InputError, UncheckedError
from pytest_gpuperf.stages.diagnose import Diagnosis, diagnose
from pytest_gpuperf.stages.expect import Expectation
from pytest_gpuperf.verdicts import Verdict
from pytest_gpuperf.workload.arrays import Array
from pytest_gpuperf.workload.program import Observation, Program

# Outputs other than the vendor build's are kept for comparison up to this size in all.
_KEPT_BYTES = 64 << 20
_POISONED_SHARED = "on the CPU, shared memory starts out poisoned too: a missing barrier or store there shows like this"


@dataclass(frozen=True)
class Finding:
    failure: Verdict | None
    problems: tuple[str, ...] = ()
    repeatable: bool | None = None
    ulps_from_vendor: int | None = None
    stalled: bool = False
    sanitized: tuple[str, ...] = ()  # the tools that ran
    notes: tuple[str, ...] = ()
    blocks: tuple[int, int] | None = None  # how many ran, and of how many, if only some did
    waits: bool = False  # whether a callable waits for the GPU before it returns


class Checker:
    """The first program checked is the vendor's, with which the others are compared.

    With `spare_copies`, so many more sets of outputs are kept, however large, to save fetching them again.
    """

    def __init__(self, bench: Observer, expectations: Mapping[str, Expectation], spare_copies: int = 0) -> None:
        self._bench, self._expectations, self._spare_copies = bench, expectations, spare_copies
        self.findings: dict[str, Finding] = {}  # by the program's key
        self.unchecked: dict[str, str] = {}  # why a program has no finding, likewise
        self.vendor_outputs: dict[str, Array] = {}  # empty unless they are right
        self._vendor_key: str | None = None
        self._vendor_reached: dict[str, Array] = {}  # if only some of its blocks ran
        # Builds mostly give the same bytes, which then need only one look.
        self._arrays: dict[int, tuple[Array, Array]] = {}
        self._diagnoses: dict[tuple[str, tuple[int, ...], bool], Diagnosis] = {}

    def check(self, program: Program) -> None:
        self._vendor_key = self._vendor_key or program.key
        if program.key not in self.findings and program.key not in self.unchecked:
            try:
                self.findings[program.key] = self._examine(program)
            except UncheckedError as error:
                self.unchecked[program.key] = str(error)

    def check_stored(self, program: Program) -> None:
        """Its own working memory may not fit beside today's arrays, which is no fault of the test."""
        try:
            self.check(program)
        except InputError as error:
            self.blame(program, str(error))

    def sanitize(self, bench: Bench, programs: Sequence[Program], *, must_run: bool) -> None:
        """They have been checked already. One that stalled then would only stall for longer."""
        distinct = list({p.key: p for p in programs if not p.python and not self.findings[p.key].stalled}.values())
        for key in (program.key for program in programs if program.python):
            notes = (*self.findings[key].notes, "not sanitized, as a callable runs only in pytest's own process")
            self.findings[key] = replace(self.findings[key], notes=notes)
        for program, results in zip(distinct, bench.sanitize(distinct), strict=True):
            finding = self.findings[program.key]
            errors = [f"{r.tool} found {r.errors} error{'s' * (r.errors != 1)}:\n{r.text}" for r in results if r.errors]
            warnings = [f"{r.tool} warns:\n{r.text}" for r in results if r.ran and r.text and not r.errors]
            gaps = [f"{r.tool} did not run: {r.text}" for r in results if not r.ran]
            if must_run and gaps and not (finding.failure or errors):
                raise InputError(f"{gaps[0]}\n--gpuperf-strict makes this a failure.")
            self.findings[program.key] = replace(
                finding,
                failure=finding.failure or (Verdict.WRONG if errors else None),
                problems=(*finding.problems, *errors),
                sanitized=tuple(result.tool for result in results if result.ran),
                notes=(*warnings, *gaps),
            )

    def check_again(self, program: Program) -> bool:
        """Whether it is still right, after the many launches of a race."""
        before, now = self.findings[program.key], self._examine(program)
        if now.failure:
            problems = tuple(f"right at first, but not after timing: {problem}" for problem in now.problems)
            self.findings[program.key] = replace(before, failure=now.failure, problems=problems)
        elif before.repeatable and (not now.repeatable or now.ulps_from_vendor != before.ulps_from_vendor):
            self.findings[program.key] = replace(before, repeatable=False)
        return not now.failure

    def blame(self, program: Program, problem: str) -> None:
        self.findings[program.key] = Finding(Verdict.CRASHED, (problem,))

    def _forget_large_outputs(self) -> None:
        """Results that differ in each run would pile up."""
        kept = set(map(id, self.vendor_outputs.values()))
        most_bytes = max(_KEPT_BYTES, self._spare_copies * sum(a.nbytes for a in self.vendor_outputs.values()))
        if sum(raw.size for raw, typed in self._arrays.values() if id(typed) not in kept) > most_bytes:
            self._arrays = {key: pair for key, pair in self._arrays.items() if id(pair[1]) in kept}
            self._diagnoses = {key: found for key, found in self._diagnoses.items() if kept.issuperset(key[1])}

    def _examine(self, program: Program) -> Finding:
        self._forget_large_outputs()
        try:
            observation = self._bench.observe(program)
        except DeviceFaultError as fault:
            return Finding(Verdict.CRASHED, (str(fault),), stalled=isinstance(fault, DeviceStallError))
        runs = {name: [self._typed(name, raw) for raw in raws] for name, raws in observation.outputs.items()}
        reached = {name: self._shaped(name, marks) for name, marks in observation.reached.items()}
        is_emulated = bool(observation.approximations)
        diagnoses = [self._diagnose(name, arrays, reached.get(name), is_emulated) for name, arrays in runs.items()]
        problems = (*_damage(observation), *(problem for d in diagnoses for problem in d.problems))
        notes = tuple(self._reservations(observation))
        if problems:
            depends_on_poison = any(arrays[0] is not arrays[1] for arrays in runs.values())
            notes += (_POISONED_SHARED,) * (observation.poisons_shared and depends_on_poison and not reached)
            return Finding(Verdict.WRONG, problems, notes=notes, blocks=observation.blocks)
        self._require_comparison(dict(zip(runs, diagnoses, strict=True)))
        repeatable = all(diagnosis.repeatable for diagnosis in diagnoses)
        if not self.findings and not self.unchecked:
            self.vendor_outputs, self._vendor_reached = {name: arrays[0] for name, arrays in runs.items()}, reached
        ulps = max((d.ulps_from_vendor or 0 for d in diagnoses), default=0) if self.vendor_outputs else None
        return Finding(None, (), repeatable, ulps, notes=notes, blocks=observation.blocks, waits=observation.waits)

    def _require_comparison(self, diagnoses: Mapping[str, Diagnosis]) -> None:
        for name, diagnosis in diagnoses.items():
            if diagnosis.is_missed:
                raise UncheckedError(
                    f"it needs more than the CPU's budget, and the blocks that were sampled wrote nothing of `{name}` "
                    "that could be compared. Add a smaller size, or raise --gpuperf-cpu-budget"
                )
            if self._vendor_key in self.unchecked and self._expectations[name].reference is None:
                raise UncheckedError(f"`{name}` has no reference, and the vendor build gave nothing to compare it with")

    def _reservations(self, observation: Observation) -> Iterator[str]:
        if observation.waits:
            yield "it waits for the GPU, or queues more than a stream holds, so its time includes the host's work"
        if observation.blocks:
            yield (
                f"only {observation.blocks[0]} of its {observation.blocks[1]} blocks were checked, as all would exceed "
                "--gpuperf-cpu-budget. An element that no block writes goes unnoticed"
            )
        for name in observation.outputs if observation.approximations else ():
            expectation = self._expectations[name]
            if least := loosened(expectation.tolerance, expectation.output.dtype):
                yield (
                    f"`{name}` was allowed an rtol of {least:.2g}, as the CPU only comes near a GPU's "
                    f"results for {', '.join(observation.approximations)}"
                )

    def _shaped(self, name: str, raw: Array) -> Array:
        output = self._expectations[name].output
        return raw.view(output.dtype).reshape(output.shape)

    def _typed(self, name: str, raw: Array) -> Array:
        # `raw` is kept too, so that its id is never reused.
        return self._arrays.setdefault(id(raw), (raw, self._shaped(name, raw)))[1]

    def _diagnose(self, name: str, runs: list[Array], reached: Array | None, is_emulated: bool) -> Diagnosis:
        key = name, tuple(map(id, runs)), is_emulated
        if key not in self._diagnoses:
            expectation, vendor = self._expectations[name], self.vendor_outputs.get(name)
            expectation = replace(expectation, tolerance=replace(expectation.tolerance, is_emulated=is_emulated))
            self._diagnoses[key] = diagnose(name, runs, expectation, vendor, reached, self._vendor_reached.get(name))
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

"""Runs a program, and finds out whether it gives the right outputs and harms nothing else."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from pytest_gpuperf.devices.protocol import Bench, Observer
from pytest_gpuperf.equivalence.tolerance import loosened
from pytest_gpuperf.errors import DeviceFaultError, DeviceStallError, InputError, UncheckedError
from pytest_gpuperf.gate.diagnose import Diagnosis, diagnose
from pytest_gpuperf.gate.expect import Expectation
from pytest_gpuperf.gate.symptoms import distinct
from pytest_gpuperf.model.array_types import Bytes
from pytest_gpuperf.model.observation import Habits, Observation
from pytest_gpuperf.model.poisons import ALL_ONES, Poison
from pytest_gpuperf.model.program import Program
from pytest_gpuperf.verdicts import Verdict
from pytest_gpuperf.workload.arrays import Array, shaped_as

# Outputs other than the vendor build's are kept for comparison up to this size in all.
_KEPT_BYTES = 64 << 20
WAITS = "it waits for the GPU, or queues more than a stream holds, so its time includes the host's work"
_POISONED_SHARED = "shared memory starts out poisoned too: a missing barrier, wait or store there shows like this"
_POISONED_FOR_CALLS = (
    "the memory that it allocates, as with torch.empty, and its kernels' shared memory start out poisoned too"
)


@dataclass(frozen=True)
class Finding:
    failure: Verdict | None
    problems: tuple[str, ...] = ()
    repeatable: bool | None = None
    ulps_from_vendor: int | None = None
    rtol_from_vendor: float | None = None  # the least that covers the difference
    stalled: bool = False
    sanitized: tuple[str, ...] = ()  # the tools that ran
    notes: tuple[str, ...] = ()
    blocks: tuple[int, int] | None = None  # how many ran, and of how many, if only some did
    habits: Habits = field(default_factory=Habits)
    arch: str | None = None  # if another target's build was run in its place

    @classmethod
    def crashed(cls, problem: str) -> "Finding":
        return cls(Verdict.CRASHED, (problem,))

    def failing_as(self, other: "Finding", when: str) -> "Finding":
        problems = tuple(f"{when}: {problem}" for problem in other.problems)
        return replace(self, failure=other.failure, problems=problems, stalled=other.stalled)

    def followed_by(self, later: "Finding") -> "Finding":
        """`later` is of more runs of the same program, whose habits were not looked at again."""
        repeatable = self.repeatable and later.repeatable
        return replace(later, repeatable=repeatable, notes=self.notes, habits=self.habits)


class Checker:
    """The first program examined is the vendor's, with which the others are compared.

    With `spare_copies`, so many more sets of outputs are kept, however large, to save fetching them again.
    """

    def __init__(self, bench: Observer, expectations: Mapping[str, Expectation], spare_copies: int = 0) -> None:
        self.bench, self._expectations, self._spare_copies = bench, dict(expectations), spare_copies
        self.vendor_outputs: dict[str, Array] = {}  # empty unless they are right
        self._vendor_reached: dict[str, Array] = {}  # if only some of its blocks ran
        self._has_met_vendor = False
        self._is_vendor_unchecked = False
        # Builds mostly give the same bytes, which then need only one look.
        self._arrays: dict[int, tuple[Array, Array]] = {}
        self._diagnoses: dict[tuple[str, tuple[int, ...], bool, tuple[Poison, ...]], Diagnosis] = {}

    def expect(self, name: str, expectation: Expectation) -> None:
        """One more output, whose reference is what the vendor's own code left there."""
        assert expectation.reference is not None
        self._expectations[name] = expectation
        self.vendor_outputs[name] = expectation.reference

    def examine(self, program: Program, doubt: str | None = None) -> Finding:
        """Raises UncheckedError if the device cannot run it, or if it fails and there is a `doubt` what that means."""
        is_vendor = not self._has_met_vendor
        self._has_met_vendor = True
        try:
            finding = self._examine_or_crash(program, is_vendor=is_vendor)
            if doubt and finding.failure:
                raise UncheckedError(f"{doubt}: {finding.problems[0]}")
        except UncheckedError:
            self._is_vendor_unchecked |= is_vendor
            raise
        return finding

    def _examine_or_crash(self, program: Program, *, is_vendor: bool) -> Finding:
        try:
            return self._examine(program, is_vendor=is_vendor)
        except DeviceFaultError as fault:
            return Finding(Verdict.CRASHED, (str(fault),), stalled=isinstance(fault, DeviceStallError))

    def examine_newcomer(self, program: Program) -> Finding:
        """A stored or a proposed build. If its working memory does not fit, that is not the test's fault."""
        try:
            return self.examine(program)
        except InputError as error:
            return Finding.crashed(str(error))

    def examine_again(self, program: Program, before: Finding) -> Finding:
        """After the many launches of a race."""
        if isinstance(self.bench, Bench) and (odd_outputs := self.bench.odd_outputs(program)):
            timed = self.examine_run(odd_outputs)
            if timed.failure:
                return before.failing_as(timed, "right at first, but not in every timed run")
            before = replace(before, repeatable=False)
        now = self.examine(program)
        if now.failure:
            return before.failing_as(now, "right at first, but not after timing")
        if before.repeatable and (not now.repeatable or now.ulps_from_vendor != before.ulps_from_vendor):
            return replace(before, repeatable=False)
        return before

    def examine_run(self, outputs: Mapping[str, Bytes]) -> Finding:
        """Some outputs of one run under the first poison, from a program that has been examined."""
        runs = {name: [data, data] for name, data in outputs.items()}
        return self._judge(Observation(runs, [], {}, poisons=(ALL_ONES, ALL_ONES)), (), is_vendor=False)

    def _forget_large_outputs(self) -> None:
        """Results that differ in each run would pile up."""
        kept = set(map(id, self.vendor_outputs.values()))
        most_bytes = max(_KEPT_BYTES, self._spare_copies * sum(a.nbytes for a in self.vendor_outputs.values()))
        if sum(raw.size for raw, typed in self._arrays.values() if id(typed) not in kept) > most_bytes:
            self._arrays = {key: pair for key, pair in self._arrays.items() if id(pair[1]) in kept}
            self._diagnoses = {key: found for key, found in self._diagnoses.items() if kept.issuperset(key[1])}

    def _examine(self, program: Program, *, is_vendor: bool) -> Finding:
        self._forget_large_outputs()
        # Results that are free to vary may match a few poisons by chance, so their runs are judged together.
        has_own_check = any(expectation.check for expectation in self._expectations.values())
        observation = self.bench.observe(program, None if has_own_check else _KEPT_BYTES)
        hints = _also_poisoned(program)
        finding = self._judge(observation, hints, is_vendor=is_vendor)
        while observation.rest and not finding.failure:
            observe_rest = observation.rest
            del observation  # its outputs make room for the next ones
            self._forget_large_outputs()
            observation = observe_rest()
            finding = finding.followed_by(self._judge(observation, hints, is_vendor=is_vendor))
        return finding

    def _judge(self, observation: Observation, hints: tuple[str, ...], *, is_vendor: bool) -> Finding:
        """`hints` are for results that depend on the poison."""
        runs = {name: [self._typed(name, raw) for raw in raws] for name, raws in observation.outputs.items()}
        reached = {name: self._shaped(name, marks) for name, marks in observation.reached.items()}
        diagnoses = [self._diagnose(name, arrays, reached.get(name), observation) for name, arrays in runs.items()]
        problems = (*_damage(observation), *(problem for d in diagnoses for problem in d.problems))
        notes = tuple(self._reservations(observation))
        if problems:
            depends_on_poison = any(len(distinct(arrays)) > 1 for arrays in runs.values())
            if depends_on_poison and not reached:
                notes += hints
            return Finding(Verdict.WRONG, problems, notes=notes, blocks=observation.blocks)
        self._require_comparison(dict(zip(runs, diagnoses, strict=True)))
        repeatable = all(diagnosis.repeatable for diagnosis in diagnoses)
        if is_vendor and observation.rest is None:
            self.vendor_outputs = {name: arrays[0] for name, arrays in runs.items()}
            self._vendor_reached = reached
        finding = Finding(None, (), repeatable, notes=notes, blocks=observation.blocks, habits=observation.habits)
        if not self.vendor_outputs:
            return finding
        ulps = max((diagnosis.ulps_from_vendor or 0 for diagnosis in diagnoses), default=0)
        rtol = max((diagnosis.rtol_from_vendor for diagnosis in diagnoses), default=0.0)
        return replace(finding, ulps_from_vendor=ulps, rtol_from_vendor=rtol)

    def _require_comparison(self, diagnoses: Mapping[str, Diagnosis]) -> None:
        for name, diagnosis in diagnoses.items():
            if diagnosis.is_missed:
                raise UncheckedError(
                    f"it needs more than the CPU's budget, and the blocks that were sampled wrote nothing of `{name}` "
                    "that could be compared. Add a smaller size, or raise --gpuperf-cpu-budget"
                )
            expectation = self._expectations[name]
            if self._is_vendor_unchecked and expectation.reference is None and not expectation.check:
                raise UncheckedError(f"`{name}` has no reference, and the vendor build gave nothing to compare it with")

    def _reservations(self, observation: Observation) -> Iterator[str]:
        yield from _on_habits(observation.habits)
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
        return shaped_as(self._expectations[name].output, raw)

    def _typed(self, name: str, raw: Array) -> Array:
        # `raw` is kept too, so that its id is never reused.
        return self._arrays.setdefault(id(raw), (raw, self._shaped(name, raw)))[1]

    def _diagnose(self, name: str, runs: list[Array], reached: Array | None, observation: Observation) -> Diagnosis:
        is_emulated = bool(observation.approximations)
        key = name, tuple(map(id, runs)), is_emulated, observation.poisons
        if key not in self._diagnoses:
            expectation, vendor = self._expectations[name], self.vendor_outputs.get(name)
            if expectation.check and reached is not None:
                raise UncheckedError(
                    f"it needs more than the CPU's budget, and the check for `{name}` needs the whole output. "
                    "Add a smaller size, or raise --gpuperf-cpu-budget"
                )
            vendor_reached = self._vendor_reached.get(name)
            self._diagnoses[key] = diagnose(
                name, runs, expectation, vendor, reached, vendor_reached, observation.poisons, is_emulated=is_emulated
            )
        return self._diagnoses[key]


def _also_poisoned(program: Program) -> tuple[str, ...]:
    if not program.is_replayable:
        return (_POISONED_FOR_CALLS,)
    has_shared = any(launch.code.shared_bytes or launch.call.shared_mem for launch in program.launches)
    return (_POISONED_SHARED,) if has_shared else ()


def _on_habits(habits: Habits) -> Iterator[str]:
    if habits.waits:
        yield WAITS
    if count := habits.unread_arrays:
        yield (
            f"it returns {count} array{'s' * (count != 1)} that nothing checks. "
            "Return {out: array} with an Out for each, and give `reference` that key"
        )
    if count := habits.unread_gradients:
        yield f"it computes {count} gradient{'s' * (count != 1)} that nothing checks: return those too"
    if habits.refuses_gradients:
        yield "it raises if its arguments keep requires_grad, so it ran without. If that is meant, pass them detached"


def _damage(observation: Observation) -> list[str]:
    farthest_first = sorted(observation.stray_writes, key=lambda write: -write.distance_bytes)
    nearest = {(write.buffer, write.before_start): write for write in farthest_first}
    problems = [str(write) for write in nearest.values()]
    for name, first in observation.changed_inputs.items():
        problems.append(f"the input `{name}` changed, first at byte {first}; use InOut if that is meant")
    return problems

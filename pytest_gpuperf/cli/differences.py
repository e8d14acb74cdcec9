"""How two stored versions of a build differ."""

from dataclasses import dataclass

from pytest_gpuperf.baselines.programs import keeps_binaries_apart
from pytest_gpuperf.cli.stored import Place, Stored, not_at_hand
from pytest_gpuperf.gate import rules
from pytest_gpuperf.gate.changes import build_changes, code_change
from pytest_gpuperf.model.program import Program
from pytest_gpuperf.model.steps import Code
from pytest_gpuperf.settings import Settings
from pytest_gpuperf.verdicts import Verdict

RECORDED_AGAIN = "recorded again"


@dataclass(frozen=True)
class Difference:
    place: Place
    old: Stored | None
    new: Stored | None
    explanation: tuple[str, ...] = ()
    slowdown: str | None = None  # why it counts as one

    @property
    def kind(self) -> str:
        return kind_of(self.old, self.new)

    @property
    def ratio(self) -> float | None:
        return self.new.ratio_to(self.old) if self.old and self.new else None

    @property
    def row(self) -> list[str]:
        old, new = self.old, self.new
        change = new.change_from(old) if old and new else ""
        what = f"{self.kind}, slower" if self.slowdown else self.kind
        return [self.place.label, self.place.build, old.time if old else "", new.time if new else "", change, what]


def slowdown_of(old: Stored, new: Stored, threshold: float) -> str | None:
    """The same binary's times only differ by the machine."""
    before, after = old.entry, new.entry
    is_same_binary = after.program.is_replayable and kind_of(old, new) == RECORDED_AGAIN
    if is_same_binary or new.replay_of(old).incomparable:
        return None
    if ratio := new.ratio_to(old):
        return f"{ratio - 1:+.1%}" if ratio > 1 + threshold else None
    judgement = rules.by_resources(before.program, after.program, same_toolkit=before.toolkit == after.toolkit)
    return judgement.notes[0] if judgement.verdict is Verdict.REGRESSED else None


def kind_of(old: Stored | None, new: Stored | None) -> str:
    if old is None or new is None:
        return "added" if new else "removed"
    before, after = old.entry.program, new.entry.program
    if {each.code.binary for each in before.launches} == {each.code.binary for each in after.launches}:
        return RECORDED_AGAIN if before.fingerprint == after.fingerprint else "launch changed"
    # The stored hash is only a claim. It is the binary that will run.
    return "code changed" if before.code_hash != after.code_hash else "binary changed"


def _codes_to_compare(program: Program, other: Program) -> list[Code]:
    """Of a captured program only those that the other lacks, as each takes a whole module to disassemble."""
    if not keeps_binaries_apart(program):
        return program.codes
    shared = {(code.binary, code.entry) for code in other.codes if keeps_binaries_apart(other)}
    return [code for code in program.codes if (code.binary, code.entry) not in shared]


def code_lines(old: Stored, new: Stored, settings: Settings, with_diff: bool) -> list[str]:
    """Raises BaselineError."""
    before = old.code_of(_codes_to_compare(old.entry.program, new.entry.program))
    after = new.code_of(_codes_to_compare(new.entry.program, old.entry.program))
    lines = []
    if old.entry.program.captured_from and new.entry.program.captured_from:
        names = [", ".join(code.kernel for code in side.codes) or "none" for side in (before, after)]
        lines.append(f"kernels that differ: {' -> '.join(names)}")
    if reason := not_at_hand(before, after):
        lines.append(f"instructions: not compared, as {reason}")
    elif code := code_change(before, after, settings.cache_dir, with_diff=with_diff):
        lines += [code.mix, *code.diff]
    return lines


def explanation(old: Stored, new: Stored) -> list[str]:
    before, after = old.entry, new.entry
    replay = new.replay_of(old)
    lines = []
    if replay.incomparable:
        lines.append(replay.incomparable)
    elif not replay.same_values:
        lines.append("the input values changed")
    lines += build_changes(before.program, after.program, (before.toolkit, after.toolkit), new.arch, in_full=False)
    if before.timing and after.timing:
        then, now = ({"method": timing.how, **timing.environment} for timing in (before.timing, after.timing))
        lines += [f"{name}: {then[name]} -> {value}" for name, value in now.items() if then.get(name, value) != value]
        if before.timing.busy_us != after.timing.busy_us:
            work = ("not traced" if t.busy_us is None else f"{t.busy_us:.1f} us" for t in (before.timing, after.timing))
            lines.append(f"the GPU's work: {' -> '.join(work)}")
    for name, now_stored in new.callable_facts.items():
        if (was_stored := old.callable_facts[name]) != now_stored:
            lines.append(f"{name}: {was_stored or 'none'} -> {now_stored or 'none'}")
    return lines

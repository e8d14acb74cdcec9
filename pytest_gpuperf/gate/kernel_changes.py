"""Which of a captured program's many kernels take its time, and which of them differ from the baseline's."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from pytest_gpuperf.model.program import Program
from pytest_gpuperf.model.steps import Copy, Fill, KernelLaunch

_MOST_NAMED = 4
# Of all the time that kernels have gained. Less is not worth a look, and may be noise.
_LEAST_SHARE_OF_SLOWDOWN = 0.2


def _listed(items: Sequence[str]) -> str:
    more = f"; and {len(items) - _MOST_NAMED} more" if len(items) > _MOST_NAMED else ""
    return "; ".join(items[:_MOST_NAMED]) + more


def _by_kernel(program: Program, times_us: Iterable[float]) -> dict[str, float]:
    totals: dict[str, float] = {}
    for launch, time_us in zip(program.launches, times_us, strict=True):
        totals[launch.code.kernel] = totals.get(launch.code.kernel, 0.0) + time_us
    return totals


def shares_note(program: Program, times_us: Sequence[float]) -> str | None:
    totals = _by_kernel(program, times_us)
    if len(totals) < 2:
        return None
    longest_first = sorted(totals, key=totals.__getitem__, reverse=True)
    total_us = sum(times_us)
    shares = [f"{totals[kernel] / total_us:.0%} {kernel}" for kernel in longest_first]
    return f"its time: {_listed(shares)}"


def _fills_and_copies(program: Program) -> Counter[str]:
    steps = [step for step in program.steps if isinstance(step, Fill | Copy)]
    return Counter(f"a {'fill' if isinstance(step, Fill) else 'copy'} of {step.size_bytes:,} bytes" for step in steps)


def _only_in(program: Program, other: Program) -> list[str]:
    own, others = (Counter(launch.code.kernel for launch in each.launches) for each in (program, other))
    names = []
    for kernel, count in (own - others).items():
        names.append(kernel if count == 1 else f"{count} launches of {kernel}")
    for step, count in (_fills_and_copies(program) - _fills_and_copies(other)).items():
        names.append(step if count == 1 else f"{count} times {step}")
    return names


def added_and_removed(old: Program, new: Program) -> list[str]:
    notes = []
    for word, names in (("added", _only_in(new, old)), ("removed", _only_in(old, new))):
        if names:
            notes.append(f"{word}: {_listed(names)}")
    return notes


def _beside_fills_or_copies(program: Program) -> set[str]:
    """The kernels whose times include some: those before a launch count as its own, and the last as the last one's."""
    kernels, is_pending = set(), False
    for step in program.steps:
        if is_pending and isinstance(step, KernelLaunch):
            kernels.add(step.code.kernel)
        is_pending = isinstance(step, Fill | Copy)
    if is_pending:
        kernels.add(program.launches[-1].code.kernel)
    return kernels


@dataclass(frozen=True)
class Slowed:
    kernel: str
    before_us: float | None  # None if it was added
    after_us: float
    is_alone: bool  # whether no fill or copy was timed with it

    def __str__(self) -> str:
        company = "" if self.is_alone else ", with the fills and copies beside it"
        return f"slower: {self.kernel}, {self.before_us or 0:.1f} us -> {self.after_us:.1f} us{company}"


def slowed(old: Program, old_us: Sequence[float], new: Program, new_us: Sequence[float]) -> list[Slowed]:
    """The kernels that account for a slowdown, the worst first, given the time of each launch."""
    before, after = _by_kernel(old, old_us), _by_kernel(new, new_us)
    gains_us = {kernel: time_us - before.get(kernel, 0.0) for kernel, time_us in after.items()}
    least_us = _LEAST_SHARE_OF_SLOWDOWN * sum(gain for gain in gains_us.values() if gain > 0)
    kernels = [kernel for kernel, gain in gains_us.items() if gain > least_us]
    kernels.sort(key=gains_us.__getitem__, reverse=True)
    not_alone = _beside_fills_or_copies(new)
    return [Slowed(kernel, before.get(kernel), after[kernel], kernel not in not_alone) for kernel in kernels]


def edited_launches(old: Program, new: Program) -> tuple[Program, Program]:
    """Of each, only the launches of kernels that both have, but with other code or in another way."""
    return _edited(old, new), _edited(new, old)


def _edited(program: Program, other: Program) -> Program:
    kernels = {launch.code.kernel for launch in other.launches}
    outlines = {launch.outline for launch in other.launches}
    edited: list[KernelLaunch] = []
    for launch in program.launches:
        if launch.code.kernel in kernels and launch.outline not in outlines:
            edited.append(launch)
    return replace(program, steps=tuple(edited), setup=())

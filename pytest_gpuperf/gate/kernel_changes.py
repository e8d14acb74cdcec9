"""Which of a captured program's many kernels take its time, and which of them differ from the baseline's."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

from pytest_gpuperf.model.program import Program
from pytest_gpuperf.model.steps import KernelLaunch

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


def added_and_removed(old: Program, new: Program) -> list[str]:
    before, after = (Counter(launch.code.kernel for launch in program.launches) for program in (old, new))
    notes = []
    for word, counts in (("added", after - before), ("removed", before - after)):
        names = [kernel if count == 1 else f"{count} launches of {kernel}" for kernel, count in counts.items()]
        if names:
            notes.append(f"{word}: {_listed(names)}")
    return notes


def slowed(old: Program, old_us: Sequence[float], new: Program, new_us: Sequence[float]) -> list[str]:
    """Of the kernels that both have, given the time of each launch."""
    before, after = _by_kernel(old, old_us), _by_kernel(new, new_us)
    gains_us = {kernel: time_us - before.get(kernel, 0.0) for kernel, time_us in after.items()}
    least_us = _LEAST_SHARE_OF_SLOWDOWN * sum(gain for gain in gains_us.values() if gain > 0)
    notes = []
    for kernel in sorted(gains_us, key=gains_us.__getitem__, reverse=True):
        if kernel in before and gains_us[kernel] > least_us:
            notes.append(f"slower: {kernel}, {before[kernel]:.1f} us -> {after[kernel]:.1f} us")
    return notes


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

"""Words for how a build differs from its baseline."""

import math
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from pytest_gpuperf.errors import CompileError
from pytest_gpuperf.stats import Comparison
from pytest_gpuperf.toolchain import sass
from pytest_gpuperf.toolchain.tools import in_parallel
from pytest_gpuperf.workload.occupancy import occupancy
from pytest_gpuperf.workload.program import Program

_MOST_LISTED = 3


def _percent(ratio: float) -> str:
    return f"{ratio - 1:+.1%}" if 0 < ratio < math.inf else "unbounded"


def time_change(answer: Comparison, before_us: float, after_us: float, threshold: float) -> str:
    digits = 2 if before_us < 10 else 1
    return (
        f"time: {before_us:.{digits}f} us -> {after_us:.{digits}f} us, {_percent(answer.ratio)} against the stored "
        f"binary (from {_percent(answer.low)} to {_percent(answer.high)} after {answer.rounds} rounds; "
        f"the threshold is {100 * threshold:g}%)"
    )


def _spills(program: Program) -> str:
    if program.spill_bytes is None:
        return "unknown"
    if program.spill_load_bytes is None:
        return f"{program.spill_store_bytes} bytes of stores"
    return f"{program.spill_store_bytes} bytes of stores and {program.spill_load_bytes} of loads"


def _launches(program: Program) -> str:
    counts = Counter(manner.replace("_", " a ") for step in program.steps for manner in step.call.manner)
    unusual = "".join(f" ({count} {manner})" for manner, count in counts.items())
    if len(program.steps) > _MOST_LISTED:
        return f"{len(program.steps)} launches{unusual}"
    listed = ", ".join(
        f"{s.code.kernel}<<<{s.call.grid}, {s.call.block}{f', {s.call.shared_mem}' * bool(s.call.shared_mem)}>>>"
        for s in program.steps
    )
    return listed + unusual


def _by_kernel(values: list[tuple[str, str]]) -> str:
    """One value if all launches agree, else each kernel's."""
    distinct = list(dict.fromkeys(values))
    if len({value for _, value in distinct}) == 1:
        return distinct[0][1]
    return "; ".join(f"{value} for {kernel}" for kernel, value in distinct)


def facts(program: Program, toolkit: str | None, arch: str) -> dict[str, str]:
    if program.python:
        return {"Python callable": program.python.name}
    steps = program.steps
    return {
        "registers": _by_kernel([(code.kernel, str(code.registers)) for code in program.codes]),
        "spills": _spills(program),
        "local memory": f"{program.local_bytes} bytes",
        "shared memory": _by_kernel(
            [(s.code.kernel, f"{s.code.shared_bytes + s.call.shared_mem} bytes") for s in steps]
        ),
        "occupancy": _by_kernel([(s.code.kernel, str(occupancy(s, arch) or "unknown")) for s in steps]),
        "toolkit": toolkit or "unknown",
        "launches": _launches(program),
    }


_USUAL_SUSPECTS = ("registers", "spills", "shared memory", "occupancy", "toolkit")


def _scalars(program: Program) -> dict[str, set[bytes]]:
    values: dict[str, set[bytes]] = {}
    for argument in (argument for step in program.steps for argument in step.call.arguments):
        if isinstance(argument.value, bytes):
            values.setdefault(argument.parameter, set()).add(argument.value)
    return values


def build_changes(
    old: Program, new: Program, toolkits: tuple[str | None, str | None], arch: str, *, in_full: bool
) -> list[str]:
    """What differs; `in_full` also says so of the usual suspects that do not."""
    if old.python or new.python:
        was, now = (f"the callable {p.python.name}" if p.python else _launches(p) for p in (old, new))
        return [f"{was} -> {now}"] * (was != now)
    before, after = facts(old, toolkits[0], arch), facts(new, toolkits[1], arch)
    lines = [
        f"{name}: {before[name]} -> {now}" if before[name] != now else f"{name}: {now}, as before"
        for name, now in after.items()
        if before[name] != now or (in_full and name in _USUAL_SUSPECTS)
    ]
    old_scalars = _scalars(old)
    if scalars := [name for name, values in _scalars(new).items() if old_scalars.get(name, values) != values]:
        lines.append(f"arguments with other values: {', '.join(scalars)}")
    return lines


@dataclass(frozen=True)
class CodeChange:
    mix: str
    diff: tuple[str, ...] = ()


def code_change(old: Program, new: Program, cache_dir: Path, *, with_diff: bool) -> CodeChange:
    try:
        before, after = in_parallel(lambda program: sass.listing(program, cache_dir), (old, new))
    except CompileError as error:
        return CodeChange(f"instructions: not compared, as {error}")
    return CodeChange(sass.mix_change(before, after), tuple(sass.diff(before, after)) if with_diff else ())

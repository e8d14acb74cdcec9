"""Words for how a build differs from its baseline."""

import math

from pytest_gpuperf.baselines.format import Entry
from pytest_gpuperf.stages.build import Build
from pytest_gpuperf.stats import Comparison
from pytest_gpuperf.workload.program import Program


def _percent(ratio: float) -> str:
    return f"{ratio - 1:+.1%}" if 0 < ratio < math.inf else "unbounded"


def time_change(answer: Comparison, before_us: float, after_us: float, threshold: float) -> str:
    return (
        f"time: {before_us:.1f} us -> {after_us:.1f} us, {_percent(answer.ratio)} against the stored binary "
        f"(from {_percent(answer.low)} to {_percent(answer.high)} after {answer.rounds} rounds; "
        f"the threshold is {100 * threshold:g}%)"
    )


def _spills(program: Program) -> str:
    if program.spill_bytes is None:
        return "unknown"
    return f"{program.spill_store_bytes} bytes of stores and {program.spill_load_bytes} of loads"


def _launches(program: Program) -> str:
    if len(program.steps) > 3:
        return f"{len(program.steps)} launches"
    return ", ".join(
        f"{s.code.kernel}<<<{s.call.grid}, {s.call.block}{f', {s.call.shared_mem}' * bool(s.call.shared_mem)}>>>"
        for s in program.steps
    )


def _scalars(program: Program) -> dict[str, list[bytes]]:
    values: dict[str, list[bytes]] = {}
    for argument in (argument for step in program.steps for argument in step.call.arguments):
        if isinstance(argument.value, bytes):
            values.setdefault(argument.parameter, []).append(argument.value)
    return values


def build_changes(entry: Entry, build: Build, *, in_full: bool) -> list[str]:
    """What differs; `in_full` also says so of the usual suspects that do not."""
    old, new = entry.program, build.program
    usual = {
        "registers": (old.registers, new.registers),
        "spills": (_spills(old), _spills(new)),
        "toolkit": (entry.toolkit or "unknown", build.toolkit or "unknown"),
    }
    others = {
        "local memory": (f"{old.local_bytes} bytes", f"{new.local_bytes} bytes"),
        "static shared memory": tuple(f"{sum(code.shared_bytes for code in p.codes)} bytes" for p in (old, new)),
        "launches": (_launches(old), _launches(new)),
    }
    lines = [
        f"{name}: {before} -> {after}" if before != after else f"{name}: {after}, as before"
        for name, (before, after) in (usual | others).items()
        if before != after or (in_full and name in usual)
    ]
    old_scalars = _scalars(old)
    if scalars := [name for name, values in _scalars(new).items() if set(old_scalars.get(name, values)) != set(values)]:
        lines.append(f"arguments with other values: {', '.join(scalars)}")
    return lines

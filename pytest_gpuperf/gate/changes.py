"""Words for how a build differs from its baseline."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pytest_gpuperf.errors import CompileError
from pytest_gpuperf.model.array_types import Floats
from pytest_gpuperf.model.occupancy import occupancy
from pytest_gpuperf.model.program import Program
from pytest_gpuperf.model.steps import Attributes
from pytest_gpuperf.stats import Comparison
from pytest_gpuperf.toolchain import sass
from pytest_gpuperf.toolchain.tools import in_parallel

_MOST_LISTED = 3
# A sample is called slow if it takes this many times the usual time. Noise on a quiet card stays below that.
_SLOW_RATIO = 1.1
_USUAL_SUSPECTS = ("registers", "spills", "shared memory", "occupancy", "toolkit")


def _percent(ratio: float) -> str:
    return f"{ratio - 1:+.1%}" if 0 < ratio < math.inf else "unbounded"


def time_change(answer: Comparison, baseline_us: Floats, candidate_us: Floats, threshold: float) -> str:
    before_us, after_us = np.median(baseline_us), np.median(candidate_us)
    digits = 2 if before_us < 10 else 1
    return (
        f"time: {before_us:.{digits}f} us -> {after_us:.{digits}f} us, {_percent(answer.ratio)} against the stored "
        f"binary (from {_percent(answer.low)} to {_percent(answer.high)} after {answer.rounds} rounds; "
        f"the threshold is {100 * threshold:g}%)"
    )


def _slow_rounds(times_us: Floats) -> list[int]:
    return np.flatnonzero(times_us > _SLOW_RATIO * np.median(times_us)).tolist()


def mean_change(baseline_us: Floats, candidate_us: Floats) -> str:
    """With the samples that caused it."""
    before_us, after_us = baseline_us.mean(), candidate_us.mean()
    change = f"mean time: {before_us:.1f} us -> {after_us:.1f} us, {_percent(after_us / before_us)}"
    slow = _slow_rounds(candidate_us)
    if not slow:
        return change
    slow_us, first = np.median(candidate_us[slow]), ", ".join(str(index + 1) for index in slow[:_MOST_LISTED])
    return (
        f"{change}. {len(slow)} of {len(candidate_us)} samples were slow, at about {slow_us:.1f} us, "
        f"first in rounds {first}; the stored binary had {len(_slow_rounds(baseline_us))} slow ones"
    )


def _spills(program: Program) -> str:
    if program.spill_bytes is None:
        return "unknown"
    if program.spill_load_bytes is None:
        return f"{program.spill_store_bytes} bytes of stores"
    return f"{program.spill_store_bytes} bytes of stores and {program.spill_load_bytes} of loads"


def _unusual(attributes: Attributes) -> Iterator[str]:
    if attributes.cooperative:
        yield "cooperative"
    if attributes.in_graph:
        yield "in a graph"
    if attributes.programmatic:
        yield "with programmatic dependent launch"
    if attributes.cluster:
        yield f"with clusters of {' x '.join(map(str, attributes.cluster))} blocks"


def _steps(program: Program) -> str:
    launches = program.launches
    if not launches:
        return ", ".join(map(str, program.steps))
    counts = Counter(words for launch in launches for words in _unusual(launch.call.attributes))
    if between := len(program.steps) - len(launches):
        counts["timed fills or copies"] = between
    unusual = "".join(f" ({count} {words})" for words, count in counts.items())
    if len(launches) > _MOST_LISTED:
        return f"{len(launches)} launches{unusual}"
    return ", ".join(map(str, launches)) + unusual


def _by_kernel(values: list[tuple[str, str]]) -> str:
    """One value if all launches agree, else each kernel's."""
    distinct = list(dict.fromkeys(values))
    if len({value for _, value in distinct}) == 1:
        return distinct[0][1]
    return "; ".join(f"{value} for {kernel}" for kernel, value in distinct)


def facts(program: Program, toolkit: str | None, arch: str) -> dict[str, str]:
    if not program.codes:
        return {"runs": _steps(program)}
    registers, shared, occupancies = [], [], []
    for launch in program.launches:
        kernel = launch.code.kernel
        registers.append((kernel, str(launch.code.registers)))
        shared.append((kernel, f"{launch.code.shared_bytes + launch.call.shared_mem} bytes"))
        occupancies.append((kernel, str(occupancy(launch, arch) or "unknown")))
    return {
        "registers": _by_kernel(registers),
        "spills": _spills(program),
        "local memory": f"{program.local_bytes} bytes",
        "shared memory": _by_kernel(shared),
        "occupancy": _by_kernel(occupancies),
        "toolkit": toolkit or "unknown",
        "launches": _steps(program),
    }


def _values(program: Program) -> dict[str, set[object]]:
    """Of the arguments that are more than a whole array, by name."""
    values: dict[str, set[object]] = defaultdict(set)
    for argument in program.arguments:
        if argument.whole_buffer is None:
            pointers = [(pointer.at, pointer.address.offset_bytes, pointer.tiling) for pointer in argument.pointers]
            values[argument.name].add((argument.data, *pointers))
    return dict(values)


def build_changes(
    old: Program, new: Program, toolkits: tuple[str | None, str | None], arch: str, *, in_full: bool
) -> list[str]:
    """What differs; `in_full` also says so of the usual suspects that do not."""
    if not (old.codes and new.codes):
        was, now = _steps(old), _steps(new)
        return [] if was == now else [f"{was} -> {now}"]
    before, after = facts(old, toolkits[0], arch), facts(new, toolkits[1], arch)
    lines = []
    for name, now in after.items():
        if before[name] != now:
            lines.append(f"{name}: {before[name]} -> {now}")
        elif in_full and name in _USUAL_SUSPECTS and now != "unknown":
            lines.append(f"{name}: {now}, as before")
    old_values = _values(old)
    if changed := [name for name, values in _values(new).items() if old_values.get(name, values) != values]:
        lines.append(f"arguments with other values: {', '.join(changed)}")
    return lines


@dataclass(frozen=True)
class CodeChange:
    mix: str
    diff: tuple[str, ...] = ()


def code_change(old: Program, new: Program, cache_dir: Path, *, with_diff: bool) -> CodeChange | None:
    """None unless both have machine code."""
    if not (old.codes and new.codes):
        return None
    try:
        before, after = in_parallel(lambda program: sass.listing(program, cache_dir), (old, new))
    except CompileError as error:
        return CodeChange(f"instructions: not compared, as {error}")
    return CodeChange(sass.mix_change(before, after), tuple(sass.diff(before, after)) if with_diff else ())

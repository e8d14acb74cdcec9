"""Binds a stored program to today's arrays, so that it can run beside today's builds."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from pytest_gpuperf.baselines.format import Entry
from pytest_gpuperf.model.buffers import Buffer, Role
from pytest_gpuperf.model.program import Program


@dataclass(frozen=True)
class Replay:
    """How a stored build relates to today's."""

    entry: Entry
    incomparable: str | None = None  # what changed, if it is no longer the same work
    program: Program | None = None  # on today's buffers
    unreplayable: str | None = None  # why there is no program
    same_values: bool = False
    is_alike: bool = False  # whether both were captured, and may differ only in their structs' padding


def _alike(stored: Buffer, today: Buffer) -> bool:
    return stored.layout == today.layout and (stored.role is Role.INPUT) == (today.role is Role.INPUT)


# In turn: the same values, under any name; the same name; a parameter that was renamed.
_MATCHES: tuple[Callable[[Buffer, Buffer], bool], ...] = (
    lambda stored, today: _alike(stored, today) and (stored.name, stored.checksum) == (today.name, today.checksum),
    lambda stored, today: _alike(stored, today) and bool(stored.checksum) and stored.checksum == today.checksum,
    lambda stored, today: stored.layout == today.layout and stored.name == today.name,
    _alike,
)


def _pair_up(stored: list[Buffer], today: list[Buffer]) -> tuple[dict[str, Buffer], list[Buffer], list[Buffer]]:
    """Today's array for each stored name, then what is left of each side."""
    bound: dict[str, Buffer] = {}
    free = list(today)
    for matches in _MATCHES:
        for buffer in stored:
            partner = next((candidate for candidate in free if matches(buffer, candidate)), None)
            if partner and buffer.name not in bound:
                bound[buffer.name] = partner
                free.remove(partner)
    return bound, [buffer for buffer in stored if buffer.name not in bound], free


def _scratch_for(stored: Buffer, free: list[Buffer]) -> Buffer:
    """Today's scratch memory where it fits, since where a buffer lies can move a time by some percent."""
    for candidate in free:
        if (candidate.size_bytes, candidate.fill) == (stored.size_bytes, stored.fill):
            free.remove(candidate)
            return candidate
    name = f"{stored.name} (the baseline's {stored.layout}{f' of {stored.fill.hex()}' if stored.fill else ''})"
    return replace(stored, name=name, role=Role.SCRATCH)


def _working_memory(stored: Program, today: Program, bound: Collection[str]) -> dict[str, Buffer]:
    """For the stored buffers that are not `bound`. A workspace that today's call does without starts as zeros."""
    states = ([buffer for buffer in program.buffers if buffer.role is Role.STATE] for program in (stored, today))
    working, _, _ = _pair_up(*states)
    free = [buffer for buffer in today.buffers if buffer.role is Role.SCRATCH]
    for buffer in stored.buffers:
        if buffer.name not in bound and buffer.name not in working:
            scratch = replace(buffer, fill=b"\0") if buffer.role is Role.STATE else buffer
            working[buffer.name] = _scratch_for(scratch, free)
    return working


def _changed_array(lost: Sequence[Buffer], added: Sequence[Buffer], *, by_name_only: bool) -> str | None:
    for buffer in lost:
        if buffer.is_internal:
            continue
        kin = [candidate for candidate in added if candidate.name == buffer.name]
        if not kin and not by_name_only:
            kin = [candidate for candidate in added if candidate.is_output == buffer.is_output]
        if kin:
            return f"`{buffer.name}` changed from {buffer.layout} to {kin[0].layout}"
    return None


def _why_unreplayable(
    stored: Program, today: Program, bound: Mapping[str, Buffer], lost: Sequence[Buffer]
) -> str | None:
    if stored.captured_from and not today.is_replayable:
        return "today's call was not captured"
    if not stored.is_replayable:
        return "it was a Python callable, which leaves no binary"
    # An output that is gone was an intermediate result, and only needs somewhere to go.
    if needed := [buffer for buffer in lost if buffer.role is not Role.OUT]:
        why = "is gone or has another size" if needed[0].is_internal else "the test no longer passes"
        return f"it needs the array `{needed[0].name}`, which {why}"
    if stored.captured_from and not any(buffer.is_output for buffer in bound.values()):
        return "none of its results is laid out as today's are, so nothing could show it to be right"
    if stored.lacks_code:
        gone = next(launch.code for launch in stored.launches if launch.code.absent)
        return f"its kernel {gone.kernel} is from a closed library, and this machine's cache does not have it"
    return None


def with_binaries_for(entry: Entry, today: Program) -> Entry:
    """Loads what a replay beside `today` needs. Raises BaselineError."""
    stored = entry.program
    if not stored.lacks_code or not today.is_replayable or stored.fingerprint == today.fingerprint:
        return entry
    at_hand = {(launch.code.entry, launch.code.code_hash): launch.code for launch in today.launches}
    same = {}
    for launch in stored.launches:
        if code := at_hand.get((launch.code.entry, launch.code.code_hash)):
            same[launch.code] = code
    return replace(entry, program=stored.with_codes(same)).with_binaries()


def plan_replay(entry: Entry, today: Program, cache: str) -> Replay:
    stored = entry.program
    if entry.cache != cache:
        return Replay(entry, incomparable=f"the cache mode changed from {entry.cache} to {cache}")
    if stored.fingerprint == today.fingerprint and stored.is_replayable:
        return Replay(entry, program=today, same_values=stored.checksums == today.checksums)
    bound, lost, added = _pair_up(
        *([buffer for buffer in program.buffers if not buffer.is_working_memory] for program in (stored, today))
    )
    # A wrapper can trade one array for another, and still do the same work.
    if change := _changed_array(lost, added, by_name_only=bool(stored.captured_from)):
        return Replay(entry, incomparable=change)
    is_alike = bool(stored.captured_from and today.captured_from) and stored.outline == today.outline
    if is_alike and not added:
        lost = []  # only an old address in a struct's padding can have led to those
    same_values = all(b.checksum == bound[b.name].checksum for b in stored.buffers if b.checksum and b.name in bound)
    same_values &= not any(buffer.is_internal and buffer.checksum for buffer in lost)
    if reason := _why_unreplayable(stored, today, bound, lost):
        return Replay(entry, unreplayable=reason, same_values=same_values)
    program = stored.rebound(bound | _working_memory(stored, today, bound))
    return Replay(entry, program=program, same_values=same_values, is_alike=is_alike)

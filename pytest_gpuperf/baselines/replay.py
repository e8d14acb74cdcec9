"""Binds a stored program to today's arrays, so that it can run beside today's builds."""

from collections.abc import Callable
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


def plan_replay(entry: Entry, today: Program, cache: str) -> Replay:
    stored = entry.program
    if entry.cache != cache:
        return Replay(entry, incomparable=f"the cache mode changed from {entry.cache} to {cache}")
    if stored.fingerprint == today.fingerprint and stored.is_replayable:
        return Replay(entry, program=today, same_values=stored.checksums == today.checksums)
    bound, lost, added = _pair_up(
        *([buffer for buffer in program.buffers if buffer.role is not Role.SCRATCH] for program in (stored, today))
    )
    for buffer in lost:
        kin = [candidate for candidate in added if candidate.name == buffer.name]
        kin = kin or [candidate for candidate in added if candidate.is_output == buffer.is_output]
        if kin:
            return Replay(entry, incomparable=f"`{buffer.name}` changed from {buffer.layout} to {kin[0].layout}")
    same_values = all(b.checksum == bound[b.name].checksum for b in stored.buffers if b.checksum and b.name in bound)
    if not stored.is_replayable:
        return Replay(entry, unreplayable="it was a Python callable, which leaves no binary", same_values=same_values)
    # An output that is gone was an intermediate result, and only needs somewhere to go.
    if needed := [buffer for buffer in lost if buffer.role is not Role.OUT]:
        reason = f"it needs the array `{needed[0].name}`, which the test no longer passes"
        return Replay(entry, unreplayable=reason, same_values=same_values)
    free = [buffer for buffer in today.buffers if buffer.role is Role.SCRATCH]
    bound |= {buffer.name: _scratch_for(buffer, free) for buffer in stored.buffers if buffer.name not in bound}
    return Replay(entry, program=stored.rebound(bound), same_values=same_values)

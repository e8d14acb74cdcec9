"""Asynchronous copies: a thread's own, and those of Hopper's copy engine (TMA).

The engine's instructions run once for a warp. They name the first of several uniform registers in a row.
"""

import re
from collections.abc import Callable, Sequence
from itertools import takewhile

from xdsl.dialects.builtin import i1

from pytest_gpuperf.sass import dialect as sass
from pytest_gpuperf.sass.dialect import Setting, Value
from pytest_gpuperf.sass.families.memory import PREFETCHES, address
from pytest_gpuperf.sass.families.warp import once_per_warp
from pytest_gpuperf.sass.instructions import Kind, Operand
from pytest_gpuperf.sass.machine import Machine

_SPACES = {"G": "global", "S": "shared"}
_AXES = {f"{count}D": count for count in range(1, 6)}
_POLICY = re.compile(r"desc\[(UR\d+)\]")
_BULK_UNIT_BYTES = 16


def _copy(m: Machine) -> None:
    m.need("E")
    target, source, *copies = m.operands(2, 3)
    size, bypasses = m.choose({"": 4, "64": 8, "128": 16}), m.take("BYPASS")
    operands = [address(m, target, "shared"), address(m, source, "global")]
    operands.append(m.predicate(copies[0]) if copies else m.b.constant(1, i1))
    if m.take("ZFILL"):  # the address's low bits count the zeros at the end
        zeros = m.b.and_(m.b.low(operands[1]), size - 1)
        operands[1:] = m.b.and_(operands[1], -size), m.b.select(operands[2], m.b.sub(size, zeros), 0)
    m.effect(sass.Copy, operands, size=size, bypasses=bypasses, prefetch=m.choose(PREFETCHES))


def _commit(m: Machine) -> None:
    m.operands(0)
    m.effect(sass.CommitCopies, (), bulk=m.instruction.opcode == "UTMACMDFLUSH")


def _wait(m: Machine) -> None:
    """ptxas counts both kinds of group on the first scoreboard. The next ptxas guards registers anew on the others."""
    operands = list(takewhile(lambda operand: not operand.name.startswith("{"), m.instruction.operands))
    if not operands:  # it has only a list of scoreboards, in braces
        return
    m.need("LE")
    m.check(len(operands) == 2)
    scoreboard, count = operands
    if scoreboard.name != "SB0":
        return
    for commit, is_bulk in (("LDGDEPBAR", False), ("UTMACMDFLUSH", True)):
        if commit in m.image.opcodes:
            m.effect(sass.WaitForCopies, (), pending=m.number(count), bulk=is_bulk)


def _later(m: Machine, first: Operand, distance: int) -> str:
    """The name of a register after the one in brackets."""
    m.check(first.kind is Kind.ADDRESS and len(first.terms) == 1 and not first.number)
    return m.names(first.terms[0][0], distance + 1)[-1]


def _mbarrier(m: Machine, target: Operand) -> Value:
    return address(m, Operand(Kind.ADDRESS, terms=((_later(m, target, 1), ""),)), "cluster")


def _start(
    m: Machine, kind: type[sass.Effect], values: Sequence[Value], hints: Sequence[Operand], **settings: Setting
) -> None:
    policies = []
    for hint in hints:
        found = _POLICY.fullmatch(hint.name)
        if not found:
            raise m.odd_operands()
        policies.append(m.long(Operand(Kind.REGISTER, found[1])))
    once_per_warp(m)
    m.effect(kind, [*values, *policies], (), hinted=bool(policies), **settings)


def _bulk_size(m: Machine, operand: Operand) -> Value:
    return m.b.mul(m.b.and_(m.word(operand), 0xFFFF), _BULK_UNIT_BYTES)


def _bulk_copy(m: Machine) -> None:
    """A multicast has its blocks in the high half of a register, here the one for the size."""
    target, source, size, *hints = m.operands(3, 4)
    target_space, source_space = m.choose(_SPACES), m.choose(_SPACES)
    is_load = target_space == "shared"
    values = [address(m, target, "cluster" if is_load else "global"), address(m, source, source_space)]
    values.append(_bulk_size(m, size))
    if is_load:
        values.append(_mbarrier(m, target))
    multicasts = m.take("MULTICAST")
    if multicasts:
        values.append(m.b.shr(m.word(size), 16))
    _start(m, sass.BulkCopy, values, hints, target=target_space, source=source_space, multicasts=multicasts)


def _load_tile(m: Machine) -> None:
    axes, multicasts = m.choose(_AXES), m.take("MULTICAST")
    tile, tensor_map, *hints = m.operands(2 + multicasts, 3 + multicasts)
    coordinates = [m.read(_later(m, tile, 2 + axis)) for axis in range(axes)]
    values = [address(m, tile, "cluster"), address(m, tensor_map, "generic"), *coordinates, _mbarrier(m, tile)]
    if multicasts:
        values.append(m.b.shr(m.word(hints[0]), 16))
    _start(m, sass.TensorCopy, values, hints[multicasts:], target="shared", axes=axes, multicasts=multicasts)


def _store_tile(m: Machine) -> None:
    axes, (tile, tensor_map, *hints) = m.choose(_AXES), m.operands(2, 3)
    coordinates = [m.read(_later(m, tile, 1 + axis)) for axis in range(axes)]
    values = [address(m, tile, "shared"), address(m, tensor_map, "generic"), *coordinates]
    _start(m, sass.TensorCopy, values, hints, target="global", axes=axes)


def _prefetch(m: Machine) -> None:
    """Only a hint, which is left out."""
    m.need("L2")
    m.choose(_AXES | {"": 0})


def _control_tensor_map(m: Machine) -> None:
    tensor_map = address(m, m.operands(1)[0], "generic")
    if m.choose({"PF": True, "IV": False}):
        m.effect(sass.Order, [tensor_map], instruction="prefetch.tensormap [$0]")
        return
    m.effect(sass.Order, (), instruction="fence.proxy.tensormap::generic.release.gpu")
    m.effect(sass.Order, [tensor_map], instruction="fence.proxy.tensormap::generic.acquire.gpu [$0], 128")


MEANINGS: dict[str, Callable[[Machine], None]] = {
    "LDGSTS": _copy,
    **dict.fromkeys(("LDGDEPBAR", "UTMACMDFLUSH"), _commit),
    "DEPBAR": _wait,
    "UBLKCP": _bulk_copy,
    "UTMALDG": _load_tile,
    "UTMASTG": _store_tile,
    **dict.fromkeys(("UBLKPF", "UTMAPF"), _prefetch),
    "UTMACCTL": _control_tensor_map,
}

"""Reconvergence, and exchanges within a warp.

SASS exchanges values among whichever lanes run together, while PTX needs their mask. For an instruction that was
`.sync` in PTX, that is the whole warp unless a WARPSYNC has named others since the lanes last met. For one that
ptxas made up, as in a warp's summed atomic, it is the lanes that are active.
"""

from collections.abc import Callable, Sequence

from xdsl.dialects.builtin import i1, i32
from xdsl.ir import Attribute

from pytest_gpuperf.sass import dialect as sass
from pytest_gpuperf.sass.dialect import Setting, Value, flag
from pytest_gpuperf.sass.folding import constant_of
from pytest_gpuperf.sass.graph import erase
from pytest_gpuperf.sass.instructions import Kind
from pytest_gpuperf.sass.machine import ALL_LANES, MASK, TAKES_A_TURN, Machine

# Blackwell says whether lanes must meet, or had only better. Taking all for the first is right for both.
_KINDS_OF_CONVERGENCE = dict.fromkeys(("", "RELIABLE", "RECONVERGENT"))


def absorb_sync(m: Machine) -> bool:
    """Whether a WARPSYNC has just come, which the present instruction makes needless."""
    sync = m.last_effect
    if m.guard or not isinstance(sync, sass.SyncWarp) or not flag(sync, "prepares"):
        return False
    erase(sync)
    m.last_effect = None
    return True


def whole_warp(m: Machine) -> Value:
    if constant_of(m.read(MASK)) == ALL_LANES:
        absorb_sync(m)
    m.write(MASK, m.b.constant(ALL_LANES))
    return m.b.constant(ALL_LANES)


def _mask(m: Machine) -> tuple[Value, bool]:
    """The lanes that take part, and whether they are merely the active ones."""
    if m.instruction.address in m.image.warp_wide:
        return whole_warp(m), False
    if m.instruction.address in m.image.synchronising:
        absorb_sync(m)
        return m.read(MASK), False
    if m.caller in m.image.synchronising and absorb_sync(m):  # sm_80 calls a function for a diverged warp
        return m.read(MASK), False
    if m.guard:
        return m.effect(sass.ActiveMask, (), [i32], removable=True)[0], True
    m.active_mask = m.active_mask or m.effect(sass.ActiveMask, (), [i32], removable=True)[0]
    return m.active_mask, True


def _exchange(
    m: Machine,
    kind: type[sass.Collective],
    operands: Sequence[Value],
    results: Sequence[Attribute],
    **settings: Setting,
) -> Sequence[Value]:
    mask, is_incidental = _mask(m)
    return m.effect(kind, [mask, *operands], results, removable=is_incidental, **settings)


def meet(m: Machine, mask: Value) -> None:
    m.write(MASK, mask)
    m.active_mask = None


def _sync_warp(m: Machine) -> None:
    m.choose(dict.fromkeys(("", "EXCLUSIVE", "COLLECTIVE")))
    mask = m.b.constant(ALL_LANES) if m.take("ALL") else m.integer(m.operands(1, 2)[0])
    meet(m, mask)
    m.effect(sass.SyncWarp, [mask], prepares=not m.guard, unasked=not m.image.synchronising)


def _nop(m: Machine) -> None:
    if m.instruction.address in m.image.synchronising:
        m.effect(sass.SyncWarp, [_mask(m)[0]])


def _start_divergence(m: Machine) -> None:
    m.choose(_KINDS_OF_CONVERGENCE)
    m.write(m.operands(2)[0].name, m.read(MASK))


def _reconverge(m: Machine) -> None:
    m.choose(_KINDS_OF_CONVERGENCE)
    meet(m, m.read(m.operands(1)[0].name))


def _leave_divergence(m: Machine) -> None:
    """The next ptxas finds its own places for lanes to meet."""
    m.choose(_KINDS_OF_CONVERGENCE)


def _move_barrier(m: Machine) -> None:
    """Saves or restores a convergence barrier around a call."""
    m.need("32")
    m.take("CLEAR")
    target, source = m.operands(2)
    m.check(
        all(o.kind is Kind.REGISTER or o.name[:1] + o.name[1:].strip("0123456789") == "B" for o in (target, source))
    )
    m.write(target.name, m.read(source.name))


def _shuffle(m: Machine) -> None:
    in_range, target, *sources = m.operands(5)
    mode = m.choose({name: name.lower() for name in ("IDX", "UP", "DOWN", "BFLY")})
    value, was_in_range = _exchange(m, sass.Shuffle, list(map(m.word, sources)), [i32, i1], mode=mode)
    m.put(target, value)
    m.put(in_range, was_in_range)


def _only_guards_uniform_work(m: Machine) -> bool:
    """With a vote of its own, ptxas runs instructions on uniform registers if any lane needs them.

    Here each lane has its own copy of those registers, so it runs the instructions if it needs them itself.
    """
    asked = m.image.synchronising
    return m.instruction.opcode == "VOTEU" and m.instruction.address not in asked and m.caller not in asked


def _vote(m: Machine) -> None:
    *ballot, verdict, source = m.operands(2, 3)
    mode, truth = m.choose({"ANY": "any", "ALL": "all", "EQ": "uni"}), m.predicate(source)
    if not ballot and mode != "uni" and _only_guards_uniform_work(m):
        m.put(verdict, truth)
        return
    mask, is_incidental = _mask(m)
    if ballot and is_incidental and constant_of(truth):
        m.put(ballot[0], mask)
    elif ballot:
        m.put(ballot[0], *m.effect(sass.Vote, [mask, truth], [i32], mode="ballot", removable=is_incidental))
    if not verdict.name.endswith("PT"):
        m.put(verdict, *m.effect(sass.Vote, [mask, truth], [i1], mode=mode, removable=is_incidental))


def once_per_warp(m: Machine) -> None:
    """Leaves the rest of the instruction to one of the lanes that run it, or to each that takes a turn at it."""
    if m.instruction.address in m.image.lane_loops:
        is_chosen = m.read(TAKES_A_TURN)
    else:
        _, is_chosen = _exchange(m, sass.Elect, (), [i32, i1])
    guard = m.b.and_(m.guard, is_chosen) if m.guard else is_chosen
    m.guard = None if constant_of(guard) else guard


def _elect(m: Machine) -> None:
    verdict, target, candidates = m.operands(3)
    m.check(constant_of(m.predicate(candidates)))
    if m.instruction.address in m.image.lane_loops:
        lane, is_elected = m.b.pure(sass.Special, (), i32, register="laneid"), m.b.constant(1, i1)
    else:
        lane, is_elected = _exchange(m, sass.Elect, (), [i32, i1])
    m.put(target, lane)
    m.put(verdict, is_elected)


def _match(m: Machine) -> None:
    m.need("ANY")
    target, source = m.operands(2)
    m.put(target, *_exchange(m, sass.Match, [m.long(source) if m.take("U64") else m.word(source)], [i32]))


def _reduce(m: Machine) -> None:
    target, source = m.operands(2)
    operation = m.choose({"": "and", "SUM": "add"} | {name: name.lower() for name in ("OR", "XOR", "MIN", "MAX")})
    name = "s32" if m.take("S32") else "u32"
    m.put(target, *_exchange(m, sass.Reduce, [m.word(source)], [i32], operation=operation, type=name))


MEANINGS: dict[str, Callable[[Machine], None]] = {
    "NOP": _nop,
    "WARPSYNC": _sync_warp,
    "BSSY": _start_divergence,
    "BSYNC": _reconverge,
    "BREAK": _leave_divergence,
    "BMOV": _move_barrier,
    "SHFL": _shuffle,
    "VOTE": _vote,
    "VOTEU": _vote,
    "ELECT": _elect,
    "MATCH": _match,
    "REDUX": _reduce,
    "CREDUX": _reduce,
}

"""Barriers: a block's numbered ones, a cluster's, and mbarriers in shared memory."""

from collections.abc import Callable, Sequence

from xdsl.dialects.builtin import i1, i32, i64

from pytest_gpuperf.sass import dialect as sass
from pytest_gpuperf.sass.dialect import Value, flag
from pytest_gpuperf.sass.families.memory import address
from pytest_gpuperf.sass.families.warp import absorb_sync, meet, once_per_warp
from pytest_gpuperf.sass.folding import constant_of
from pytest_gpuperf.sass.graph import erase
from pytest_gpuperf.sass.instructions import Kind, Operand
from pytest_gpuperf.sass.machine import ALL_LANES, Machine

_REDUCED = "barrier_result"
_BARRIERS = 16
# An mbarrier counts its arrivals up to this.
_ALL_ARRIVED = 1 << 20
# A is for arrivals and T for bytes: none, one, or a register's count. Each form's settings, and whether that is 1.
_ARRIVALS = {
    "": (("arrives", "expects"), False),
    "A1T0": (("arrives",), True),
    "ART0": (("arrives",), False),
    "A0T1": (("expects",), True),
    "A0TR": (("expects",), False),
    "A0TX": (("completes",), False),
}


def _number_and_count(m: Machine, operands: Sequence[Operand]) -> list[Value]:
    number, *count = map(m.word, operands)
    if count and all(operand.kind is Kind.REGISTER for operand in operands):  # one register then holds both
        m.check(operands[0] == operands[1])
        count = [m.b.shr(number, 16)]
    return [m.b.and_(number, _BARRIERS - 1), *count]


def _barrier(m: Machine) -> None:
    m.take("DEFER_BLOCKING")
    mode = m.choose({"SYNC": "sync", "ARV": "arrive", "RED": "reduce"})
    reduction = m.choose({"POPC": "popc", "AND": "and", "OR": "or"}) if mode == "reduce" else None
    operands = list(m.operands(*((2, 3) if reduction else (1, 2))))
    predicates = [m.predicate(operands.pop())] if reduction else []
    if len(operands) == 1:
        absorb_sync(m)
    given, results = [*_number_and_count(m, operands), *predicates], [i32] if reduction else []
    values = m.effect(sass.Barrier, given, results, reduction=reduction, arrives=mode == "arrive")
    meet(m, m.b.constant(ALL_LANES))
    if values:
        m.write(_REDUCED, values[0])


def _barrier_result(m: Machine) -> None:
    m.need("RESULT")
    count, *truth = m.operands(1, 2)
    m.check(not truth or count.is_zero)
    m.put(*((truth[0], m.b.compare("ne", m.read(_REDUCED), 0)) if truth else (count, m.read(_REDUCED))))


def _cluster_barrier(m: Machine) -> None:
    m.operands(0)
    m.effect(sass.ClusterBarrier, (), arrives=m.instruction.opcode == "UCGABAR_ARV")


def _initialize(m: Machine) -> None:
    """The new contents have the count to start from, above their lowest bit."""
    m.need("64")
    old, mbarrier, contents = m.operands(3)
    m.check(old.is_zero)
    start = m.b.and_(m.b.shr(m.word(contents), 1), _ALL_ARRIVED - 1)
    operands = [address(m, mbarrier, "shared"), m.b.sub(_ALL_ARRIVED, start)]
    once_per_warp(m)
    m.effect(sass.InitMbarrier, operands)


def _invalidate(m: Machine) -> None:
    """Blackwell's .IVALL stays refused: plain stores initialise mbarriers around it, unseen by the CPU."""
    m.need("IV")
    m.effect(sass.InvalidateMbarrier, [address(m, m.operands(1)[0], "shared")])


def _arrive(m: Machine) -> None:
    m.need("TRANS64")
    state, mbarrier, count = m.operands(3)
    actions, counts_one = m.choose(_ARRIVALS)
    is_remote = m.take("RED") and bool(m.image.cluster)
    m.check(state.is_zero or "arrives" in actions)
    operands = [address(m, mbarrier, "cluster" if is_remote else "shared")]
    operands.append(m.b.constant(1) if counts_one else m.word(count))
    settings = dict.fromkeys(actions, True) | {"remote": is_remote, "drops": m.take("OPTOUT")}
    if results := m.effect(sass.Arrive, operands, [] if state.is_zero else [i64], **settings):
        m.put(state, *results)


def _test_phase(m: Machine) -> None:
    m.need("TRANS64")
    verdict, mbarrier, phase = m.operands(3)
    operands = [address(m, mbarrier, "shared"), m.b.shr(m.word(phase), 31)]
    m.put(verdict, *m.effect(sass.TestPhase, operands, [i1], tries=m.take("TRYWAIT")))


def _arrive_after_copies(m: Machine) -> None:
    """With .TRANSCNT, the instruction before it has held the phase back by one byte. PTX says both at once."""
    m.need("LDGSTSBAR", "64")
    is_extra = m.choose({"TRANSCNT": True, "ARVCNT": False})
    if is_extra:
        last = m.last_effect
        if not (isinstance(last, sass.Arrive) and not flag(last, "arrives") and constant_of(last.operands[1]) == 1):
            raise m.refusal("the sequence that it belongs to is not recognised")
        erase(last)
    m.effect(sass.ArriveAfterCopies, [address(m, m.operands(1)[0], "shared")], extra=is_extra)


_ON_MBARRIERS = {"EXCH": _initialize, "CCTL": _invalidate, "ARRIVE": _arrive, "PHASECHK": _test_phase}
MEANINGS: dict[str, Callable[[Machine], None]] = {
    "BAR": _barrier,
    "B2R": _barrier_result,
    **dict.fromkeys(("UCGABAR_ARV", "UCGABAR_WAIT"), _cluster_barrier),
    "SYNCS": lambda m: m.choose(_ON_MBARRIERS)(m),
    "ARRIVES": _arrive_after_copies,
}

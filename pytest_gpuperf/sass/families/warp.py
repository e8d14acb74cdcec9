"""Barriers, reconvergence, exchanges within a warp, and matrix instructions.

SASS exchanges values among whichever lanes run together, while PTX needs their mask. For an instruction that was
`.sync` in PTX, that is the whole warp unless a WARPSYNC has named others since the lanes last met. For one that
ptxas made up, as in a warp's summed atomic, it is the lanes that are active.
"""

from collections.abc import Callable, Sequence

from xdsl.dialects.builtin import i1, i32
from xdsl.ir import Attribute

from pytest_gpuperf.sass import dialect as sass
from pytest_gpuperf.sass.dialect import Setting, Value, flag
from pytest_gpuperf.sass.families.memory import address
from pytest_gpuperf.sass.folding import constant_of
from pytest_gpuperf.sass.graph import erase
from pytest_gpuperf.sass.instructions import Kind, Operand
from pytest_gpuperf.sass.machine import ALL_LANES, MASK, Machine, unsigned

# Blackwell says whether lanes must meet, or had only better. Taking all for the first is right for both.
_KINDS_OF_CONVERGENCE = dict.fromkeys(("", "RELIABLE", "RECONVERGENT"))
_REDUCED = "barrier_result"
# The depth of each shape.
_SHAPES = {"16816": 16, "1688": 8, "1684": 4}


def _absorb_sync(m: Machine) -> bool:
    """Whether a WARPSYNC has just come, which the present instruction makes needless."""
    sync = m.last_effect
    if m.guard or not isinstance(sync, sass.SyncWarp) or not flag(sync, "prepares"):
        return False
    erase(sync)
    m.last_effect = None
    return True


def _whole_warp(m: Machine) -> Value:
    if constant_of(m.read(MASK)) == ALL_LANES:
        _absorb_sync(m)
    m.write(MASK, m.b.constant(ALL_LANES))
    return m.b.constant(ALL_LANES)


def _mask(m: Machine) -> tuple[Value, bool]:
    """The lanes that take part, and whether they are merely the active ones."""
    if m.instruction.address in m.image.warp_wide:
        return _whole_warp(m), False
    if m.instruction.address in m.image.synchronising:
        _absorb_sync(m)
        return m.read(MASK), False
    if m.caller in m.image.synchronising and _absorb_sync(m):  # sm_80 calls a function for a diverged warp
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


def _meet(m: Machine, mask: Value) -> None:
    m.write(MASK, mask)
    m.active_mask = None


def _sync_warp(m: Machine) -> None:
    m.choose(dict.fromkeys(("", "EXCLUSIVE", "COLLECTIVE")))
    mask = m.b.constant(ALL_LANES) if m.take("ALL") else m.integer(m.operands(1, 2)[0])
    _meet(m, mask)
    m.effect(sass.SyncWarp, [mask], prepares=not m.guard, unasked=not m.image.synchronising)


def _nop(m: Machine) -> None:
    if m.instruction.address in m.image.synchronising:
        m.effect(sass.SyncWarp, [_mask(m)[0]])


def _start_divergence(m: Machine) -> None:
    m.choose(_KINDS_OF_CONVERGENCE)
    m.write(m.operands(2)[0].name, m.read(MASK))


def _reconverge(m: Machine) -> None:
    m.choose(_KINDS_OF_CONVERGENCE)
    _meet(m, m.read(m.operands(1)[0].name))


def _move_barrier(m: Machine) -> None:
    """Saves or restores a convergence barrier around a call."""
    m.need("32")
    m.take("CLEAR")
    target, source = m.operands(2)
    m.check(
        all(o.kind is Kind.REGISTER or o.name[:1] + o.name[1:].strip("0123456789") == "B" for o in (target, source))
    )
    m.write(target.name, m.read(source.name))


def _barrier(m: Machine) -> None:
    m.take("DEFER_BLOCKING")
    mode = m.choose({"SYNC": "sync", "ARV": "arrive", "RED": "reduce"})
    reduction = m.choose({"POPC": "popc", "AND": "and", "OR": "or"}) if mode == "reduce" else None
    operands = list(m.operands(*((2, 3) if reduction else (1, 2))))
    predicates = [m.predicate(operands.pop())] if reduction else []
    m.check(operands[0].kind is Kind.INTEGER)
    if len(operands) == 1:
        _absorb_sync(m)
    results = [i32] * bool(reduction)
    values = m.effect(
        sass.Barrier, [*map(m.word, operands), *predicates], results, reduction=reduction, arrives=mode == "arrive"
    )
    _meet(m, m.b.constant(ALL_LANES))
    if values:
        m.write(_REDUCED, values[0])


def _barrier_result(m: Machine) -> None:
    m.need("RESULT")
    count, *truth = m.operands(1, 2)
    m.check(not truth or count.is_zero)
    m.put(*((truth[0], m.b.compare("ne", m.read(_REDUCED), 0)) if truth else (count, m.read(_REDUCED))))


def _shuffle(m: Machine) -> None:
    in_range, target, *sources = m.operands(5)
    mode = m.choose({name: name.lower() for name in ("IDX", "UP", "DOWN", "BFLY")})
    value, was_in_range = _exchange(m, sass.Shuffle, list(map(m.word, sources)), [i32, i1], mode=mode)
    m.put(target, value)
    m.put(in_range, was_in_range)


def _vote(m: Machine) -> None:
    *ballot, verdict, source = m.operands(2, 3)
    mode, truth = m.choose({"ANY": "any", "ALL": "all", "EQ": "uni"}), m.predicate(source)
    mask, is_incidental = _mask(m)
    if ballot and is_incidental and constant_of(truth):
        m.put(ballot[0], mask)
    elif ballot:
        m.put(ballot[0], *m.effect(sass.Vote, [mask, truth], [i32], mode="ballot", removable=is_incidental))
    if not verdict.name.endswith("PT"):
        m.put(verdict, *m.effect(sass.Vote, [mask, truth], [i1], mode=mode, removable=is_incidental))


def _match(m: Machine) -> None:
    m.need("ANY")
    target, source = m.operands(2)
    m.put(target, *_exchange(m, sass.Match, [m.long(source) if m.take("U64") else m.word(source)], [i32]))


def _reduce(m: Machine) -> None:
    target, source = m.operands(2)
    operation = m.choose({"": "and", "SUM": "add"} | {name: name.lower() for name in ("OR", "XOR", "MIN", "MAX")})
    name = "s32" if m.take("S32") else "u32"
    m.put(target, *_exchange(m, sass.Reduce, [m.word(source)], [i32], operation=operation, type=name))


def _load_matrices(m: Machine) -> None:
    m.need("16")
    target, source = m.operands(2)
    transposed, count = m.choose({"M88": False, "MT88": True}), m.choose({"": 1, "2": 2, "4": 4})
    operands = [_whole_warp(m), address(m, source, "shared")]
    m.put(target, *m.effect(sass.LoadMatrices, operands, [i32] * count, transposed=transposed))


def _transpose(m: Machine) -> None:
    m.need("16", "MT88")
    target, source = m.operands(2)
    m.put(target, *m.effect(sass.Transpose, [_whole_warp(m), m.word(source)], [i32]))


def _factor(m: Machine, operand: Operand, count: int, name: str) -> list[Value]:
    m.check(operand.sign in ("", "-"))
    signs = 0x80000000 if name == "tf32" else 0x80008000
    return [m.b.xor(word, signs * bool(operand.sign)) for word in m.words(unsigned(operand), count)]


def _multiply_matrices(m: Machine) -> None:
    target, a, b, c = m.operands(4)
    depth, sums = m.choose(_SHAPES), m.choose({"F32": "f32", "F16": "f16"})
    name = m.choose({"": "f16", "BF16": "bf16", "TF32": "tf32"})
    b_words, c_words = depth // (4 if name == "tf32" else 8), 4 if sums == "f32" else 2
    m.check(b_words in (1, 2))
    operands = [_whole_warp(m), *_factor(m, a, 2 * b_words, name), *_factor(m, b, b_words, name), *m.words(c, c_words)]
    m.put(target, *m.effect(sass.MultiplyMatrices, operands, [i32] * c_words, depth=depth, type=name, sums=sums))


MEANINGS: dict[str, Callable[[Machine], None]] = {
    "NOP": _nop,
    "WARPSYNC": _sync_warp,
    "BSSY": _start_divergence,
    "BSYNC": _reconverge,
    "BMOV": _move_barrier,
    "BAR": _barrier,
    "B2R": _barrier_result,
    "SHFL": _shuffle,
    "VOTE": _vote,
    "VOTEU": _vote,
    "MATCH": _match,
    "REDUX": _reduce,
    "CREDUX": _reduce,
    "LDSM": _load_matrices,
    "MOVM": _transpose,
    "HMMA": _multiply_matrices,
}

"""Loads, stores, atomics and fences."""

from collections.abc import Callable, Sequence

from xdsl.dialects.builtin import i1, i8, i16, i32, i64
from xdsl.ir import Attribute

from pytest_gpuperf.model.targets import RANK_SHIFT
from pytest_gpuperf.sass import dialect as sass
from pytest_gpuperf.sass.dialect import Setting, Value, flag, text, width
from pytest_gpuperf.sass.instructions import Kind, Operand
from pytest_gpuperf.sass.machine import Machine

_SPACES = {"G": "global", "S": "shared", "L": "local"}
# The type of each piece, their number, and whether a narrow one is extended with its sign.
_SIZES: dict[str, tuple[Attribute, int, bool]] = {
    **{"": (i32, 1, False), "32": (i32, 1, False), "64": (i32, 2, False), "128": (i32, 4, False)},
    **{"U8": (i8, 1, False), "S8": (i8, 1, True), "U16": (i16, 1, False), "S16": (i16, 1, True)},
}
_SCOPES = {"SM": "cta", "CTA": "cta", "GPU": "gpu", "SYS": "sys"}
_CACHES = {"": None, "EF": "evict_first", "EL": "evict_last", "EU": "evict_unchanged", "NA": "no_allocate", "LU": "lu"}
PREFETCHES = {"": None, "LTC64B": 64, "LTC128B": 128, "LTC256B": 256}
_SCALES = {"": 1, "X4": 4, "X8": 8, "X16": 16}
_OPERATIONS = {name: name.lower() for name in ("ADD", "MIN", "MAX", "INC", "DEC", "AND", "OR", "XOR", "EXCH", "CAS")}
_ATOMIC_TYPES = {"": "u32", "32": "u32", "64": "u64"} | {
    n: n.lower() for n in ("S32", "S64", "F32", "F64", "F16x2", "BF16x2")
}
# The type of each word, and their number.
_ATOMIC_VECTORS = {
    **{"F32x2": ("f32", 2), "F16x4": ("f16x2", 2), "BF16x4": ("bf16x2", 2)},
    **{"F32x4": ("f32", 4), "F16x8": ("f16x2", 4), "BF16x8": ("bf16x2", 4)},
}


def _space(m: Machine) -> str:
    opcode = m.instruction.opcode
    space = _SPACES.get(opcode[-1], "generic")
    if opcode == "RED" and not m.image.generation.has_generic_reductions:
        space = "global"
    if space in ("global", "generic"):
        m.need("E")  # addresses of 64 bits
    return space


def address(m: Machine, operand: Operand, space: str) -> Value:
    """In "shared" memory, counted from the kernel's first byte. In the "cluster", a block's rank stands above that."""
    m.check(operand.kind is Kind.ADDRESS)
    b, is_wide = m.b, space in ("global", "generic")
    total = b.constant(0, i64 if is_wide else i32)
    for name, suffix in operand.terms:
        register = Operand(Kind.REGISTER, name)
        m.check(suffix in (("", "64", "U32") if is_wide else _SCALES))
        if is_wide:
            total = b.add(total, b.resize(m.word(register), i64) if suffix == "U32" else m.long(register))
        else:
            total = b.add(total, b.mul(m.word(register), _SCALES[suffix]))
    total = b.add(total, operand.number - (m.image.shared_base if space in ("shared", "cluster") else 0))
    return b.and_(total, (1 << RANK_SHIFT) - 1) if space == "shared" and m.image.cluster else total


def _access(m: Machine, space: str) -> dict[str, Setting]:
    settings: dict[str, Setting] = {"space": space}
    if space != "shared":
        cache = m.choose(_CACHES)
        settings["cache"] = cache if space != "local" else None
    if space in ("global", "generic"):
        settings |= {"scope": m.choose(_SCOPES) if m.take("STRONG") else None, "prefetch": m.choose(PREFETCHES)}
        if m.image.generation.scopes_weak_accesses:
            m.choose(_SCOPES | {"": ""})
    if m.image.generation.hints_at_like_addresses:
        m.take("U")
    return settings


def _put_loaded(m: Machine, target: Operand, values: Sequence[Value], is_signed: bool) -> None:
    m.put(target, *(m.b.resize(value, i32, is_signed=is_signed) for value in values))


def _load(m: Machine) -> None:
    space, (kind, count, is_signed), (target, source) = _space(m), m.choose(_SIZES), m.operands(2)
    is_constant = space == "global" and m.take("CONSTANT")
    # The grid before it may write there until ACQBULK, and LLVM would be free to load earlier.
    settings = _access(m, space) | {"read_only": is_constant and "ACQBULK" not in m.image.opcodes}
    _put_loaded(m, target, m.effect(sass.Load, [address(m, source, space)], [kind] * count, **settings), is_signed)


def _load_constant(m: Machine) -> None:
    (kind, count, is_signed), (target, source) = m.choose(_SIZES), m.operands(2)
    _put_loaded(m, target, [m.constant(source, 4 * index, width(kind) // 8) for index in range(count)], is_signed)


def _store(m: Machine) -> None:
    space, (kind, count, _), (target, source) = _space(m), m.choose(_SIZES), m.operands(2)
    values = [m.b.resize(word, kind) for word in m.words(source, count)]
    m.effect(sass.Store, [address(m, target, space), *values], (), **_access(m, space))


def _vector_atomic(m: Machine, name: str, count: int) -> None:
    """Only each of its words is atomic."""
    space, scope = _space(m), m.choose(_SCOPES)
    m.need("ADD", "RN", "STRONG", *["FTZ"] * (name == "f32"))
    *targets, place, source = m.operands(2, 4)
    start, settings = address(m, place, space), {"space": space, "operation": "add", "type": name, "scope": scope}
    olds: list[Value] = []
    for index, word in enumerate(m.words(source, count)):
        olds += m.effect(sass.Atomic, [m.b.add(start, 4 * index), word], [i32], **settings)
    if targets:
        m.put(targets[0], m.b.constant(1, i1))
        m.put(targets[1], *olds)


def _atomic(m: Machine) -> None:
    if vector := m.choose({"": None, **_ATOMIC_VECTORS}):
        _vector_atomic(m, *vector)
    else:
        _word_atomic(m)


def _word_atomic(m: Machine) -> None:
    space, name, is_reduction = _space(m), m.choose(_ATOMIC_TYPES), m.instruction.opcode.startswith("RED")
    counts, reports = space == "shared" and m.take("POPC"), space != "global" and m.take("CAST")
    operation = "cas" if reports else m.choose(_OPERATIONS)
    # One that reports is for shared memory, which a generic address may find in another block of the cluster.
    scope = "cta" if space == "shared" else "gpu" if reports else m.choose(_SCOPES)
    is_strong = space != "shared" and not reports
    m.need(*["STRONG"] * is_strong, *["SPIN"] * reports, *["RN"] * ("f" in name), *["FTZ"] * (name == "f32"))
    targets = 0 if is_reduction else 1 if space == "shared" else 2
    operands = m.operands(targets + 1 + (2 if operation == "cas" else 0 if counts else 1))
    values = [m.long(source) if "64" in name else m.word(source) for source in operands[targets + 1 :]]
    if counts:  # each lane adds one
        m.check(operation == "inc")
        operation, values = "add", [m.b.constant(1)]
    given = [address(m, operands[targets], space), *values]
    (old,) = m.effect(sass.Atomic, given, [values[0].type], space=space, operation=operation, type=name, scope=scope)
    if targets == 2:  # whether it was done. The other way, for shared memory, is one that PTX's `atom` covers too
        m.check(not reports or operands[0].name == "PT")
        m.put(operands[0], m.b.constant(1, i1))
    if reports:
        target, has_stored = operands[targets - 1], m.b.compare("eq", old, values[0])
        m.put(target, has_stored if target.kind is Kind.PREDICATE else m.b.resize(has_stored, old.type))
    elif targets:
        m.put(operands[targets - 1], old)


def _fence(m: Machine) -> None:
    m.operands(0)
    m.effect(sass.Order, (), instruction=f"fence.{m.choose({'SC': 'sc', 'ALL': 'acq_rel'})}.{m.choose(_SCOPES)}")


def _fence_proxies(m: Machine) -> None:
    m.need("VIEW", "ASYNC")
    m.operands(0)
    m.effect(sass.Order, (), instruction=f"fence.proxy.async.{m.choose({'S': 'shared::cta', 'G': 'global'})}")


def _control_cache(m: Machine) -> None:
    """.IVALL ends a fence, a wait, or an acquiring load, which a fence after the load serves as well."""
    if level := m.choose({"IVALL": None, "PF1": 1, "PF2": 2}):
        m.need("E")
        m.effect(sass.Prefetch, [address(m, m.operands(1)[0], "global")], level=level)
        return
    m.operands(0)
    last = m.last_effect
    if isinstance(last, sass.ClusterBarrier) or (isinstance(last, sass.WaitForCopies) and flag(last, "bulk")):
        return
    if not (last and text(last, "instruction").startswith(("fence.sc", "fence.acq_rel"))):
        scope = last and text(last, "scope")
        m.effect(sass.Order, (), instruction=f"fence.acq_rel.{'gpu' if scope == 'gpu' else 'sys'}")


def _query_space(m: Machine) -> None:
    m.need("E")
    target, register, source = m.operands(3)
    m.check(register.is_zero)
    m.put(
        target,
        m.b.pure(sass.IsIn, [address(m, source, "generic")], i1, space=m.choose(_SPACES | {"D": "shared::cluster"})),
    )


MEANINGS: dict[str, Callable[[Machine], None]] = {
    **dict.fromkeys(("LD", "LDG", "LDS", "LDL"), _load),
    **dict.fromkeys(("ST", "STG", "STS", "STL"), _store),
    **dict.fromkeys(("ATOM", "ATOMG", "ATOMS", "RED", "REDG"), _atomic),
    **dict.fromkeys(("LDC", "LDCU"), _load_constant),
    "MEMBAR": _fence,
    "FENCE": _fence_proxies,
    "CCTL": _control_cache,
    "QSPC": _query_space,
}

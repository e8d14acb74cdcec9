"""Tensor cores: a warp's matrices and their products, and a warpgroup's products of tiles."""

import re
from collections.abc import Callable, Mapping
from dataclasses import replace

from xdsl.dialects.builtin import i1, i32, i64

from pytest_gpuperf.sass import dialect as sass
from pytest_gpuperf.sass.dialect import Setting, Value
from pytest_gpuperf.sass.families.conversion import SMALL_FLOATS
from pytest_gpuperf.sass.families.memory import address
from pytest_gpuperf.sass.families.warp import whole_warp
from pytest_gpuperf.sass.folding import constant_of
from pytest_gpuperf.sass.instructions import Instruction, Kind, Operand
from pytest_gpuperf.sass.machine import Machine, unsigned

_ORIENTATIONS = {"M88": False, "MT88": True}
_COUNTS = {"": 1, "2": 2, "4": 4}
_SUMS = {"F32": "f32", "F16": "f16"}
_FLOATS = {"": "f16", "BF16": "bf16", "TF32": "tf32"}
_INTEGERS = {"S8": "s8", "U8": "u8"}
# The rows and the depth of each shape.
_FLOAT_SHAPES = {"16816": (16, 16), "1688": (16, 8), "1684": (16, 4)}
_INTEGER_SHAPES = {"8816": (8, 16), "16816": (16, 16), "16832": (16, 32)}
_DOUBLE_SHAPES = {"8x8x4": (8, 4), "16x8x4": (16, 4), "16x8x8": (16, 8), "16x8x16": (16, 16)}
# The columns and the depth of each shape.
_TILE_SHAPES = {f"64x{columns}x{depth}": (columns, depth) for columns in range(8, 257, 8) for depth in (8, 16, 32)}
_TILE_PRODUCTS = ("HGMMA", "QGMMA", "IGMMA")
_DESCRIPTORS = re.compile(r"gdesc\[(UR\d+)\]((?:\.(?:neg|tnsp)[AB])*)")
_GROUP = "gsb0"  # the scoreboard that counts groups of products


def _load_matrices(m: Machine) -> None:
    m.need("16")
    target, source = m.operands(2)
    transposed, count = m.choose(_ORIENTATIONS), m.choose(_COUNTS)
    operands = [whole_warp(m), address(m, source, "shared")]
    m.put(target, *m.effect(sass.LoadMatrices, operands, [i32] * count, transposed=transposed))


def _store_matrices(m: Machine) -> None:
    m.need("16")
    target, source = m.operands(2)
    operands = [whole_warp(m), address(m, target, "shared"), *m.words(source, m.choose(_COUNTS))]
    m.effect(sass.StoreMatrices, operands, transposed=m.choose(_ORIENTATIONS))


def _transpose(m: Machine) -> None:
    m.need("16", "MT88")
    target, source = m.operands(2)
    m.put(target, *m.effect(sass.Transpose, [whole_warp(m), m.word(source)], [i32]))


def _factor(m: Machine, operand: Operand, count: int, name: str) -> list[Value]:
    m.check(operand.sign in ("", "-"))
    signs = 0x80000000 if name == "tf32" else 0x80008000
    return [m.b.xor(word, signs * bool(operand.sign)) for word in m.words(unsigned(operand), count)]


def _multiply_floats(m: Machine) -> None:
    target, a, b, c = m.operands(4)
    (rows, depth), sums, name = m.choose(_FLOAT_SHAPES), m.choose(_SUMS), m.choose(_FLOATS)
    b_words, c_words = depth // (4 if name == "tf32" else 8), 4 if sums == "f32" else 2
    m.check(b_words in (1, 2))
    operands = [whole_warp(m), *_factor(m, a, 2 * b_words, name), *_factor(m, b, b_words, name), *m.words(c, c_words)]
    types = {"a_type": name, "b_type": name, "sums": sums}
    m.put(target, *m.effect(sass.MultiplyMatrices, operands, [i32] * c_words, rows=rows, depth=depth, **types))


def _integer_types(m: Machine) -> dict[str, Setting]:
    return {"a_type": m.choose(_INTEGERS), "b_type": m.choose(_INTEGERS), "sums": "s32", "satfinite": m.take("SAT")}


def _multiply_integers(m: Machine) -> None:
    target, a, b, c = m.operands(4)
    m.check((a.suffix, b.suffix) == ("ROW", "COL"))
    (rows, depth), types = m.choose(_INTEGER_SHAPES), _integer_types(m)
    b_words, c_words = depth // 16, rows // 4
    factors = [*m.words(replace(a, suffix=""), b_words * rows // 8), *m.words(replace(b, suffix=""), b_words)]
    operands = [whole_warp(m), *factors, *m.words(c, c_words)]
    m.put(target, *m.effect(sass.MultiplyMatrices, operands, [i32] * c_words, rows=rows, depth=depth, **types))


def _doubles(m: Machine, operand: Operand, count: int) -> list[Value]:
    m.check(operand.sign in ("", "-"))
    words, sign = m.words(unsigned(operand), 2 * count), 0x80000000 if operand.sign else 0
    return [m.b.pack(low, m.b.xor(high, sign)) for low, high in zip(words[::2], words[1::2], strict=True)]


def _multiply_doubles(m: Machine) -> None:
    target, a, b, c = m.operands(4)
    rows, depth = m.choose(_DOUBLE_SHAPES)
    b_count, c_count = depth // 4, rows // 4
    operands = [whole_warp(m), *_doubles(m, a, b_count * rows // 8), *_doubles(m, b, b_count), *_doubles(m, c, c_count)]
    types = dict.fromkeys(("a_type", "b_type", "sums"), "f64")
    m.put(target, *m.effect(sass.MultiplyMatrices, operands, [i64] * c_count, rows=rows, depth=depth, **types))


def _tile_types(m: Machine) -> Mapping[str, Setting]:
    if m.instruction.opcode == "IGMMA":
        return _integer_types(m)
    sums = m.choose(_SUMS)
    if m.instruction.opcode == "QGMMA":
        return {"a_type": m.choose(SMALL_FLOATS), "b_type": m.choose(SMALL_FLOATS), "sums": sums}
    return dict.fromkeys(("a_type", "b_type"), m.choose(_FLOATS)) | {"sums": sums}


def _sum_words(product: Instruction) -> int:
    columns, _ = _TILE_SHAPES.get(product.modifiers[0], (0, 0))
    return columns // (4 if product.modifiers[1:2] == ("F16",) else 2)


def _multiply_tiles(m: Machine) -> None:
    """D, maybe A, the descriptors, C, maybe whether to add C, and maybe the end of a group."""
    (columns, depth), types = m.choose(_TILE_SHAPES), _tile_types(m)
    target, *sources = m.operands(3, 4, 5, 6)
    commits = sources[-1].name == _GROUP
    if commits:
        sources.pop()
    if not target.is_zero:  # else it only ends the group
        values, settings = _tile_operands(m, sources)
        results = [i32] * _sum_words(m.instruction)
        m.put(target, *m.effect(sass.MultiplyTiles, values, results, columns=columns, depth=depth, **types, **settings))
    if commits:
        m.effect(sass.Order, (), instruction="wgmma.commit_group.sync.aligned")


def _tile_operands(m: Machine, sources: list[Operand]) -> tuple[list[Value], dict[str, Setting]]:
    """The descriptors are two pairs of uniform registers, of which A's comes first even if it is not used."""
    adds = m.predicate(sources.pop()) if sources[-1].kind is Kind.PREDICATE else m.b.constant(1, i1)
    m.check(len(sources) in (2, 3))
    *in_registers, descriptors, c = sources
    found = _DESCRIPTORS.fullmatch(descriptors.name)
    if not found:
        raise m.odd_operands()
    words = m.words(Operand(Kind.REGISTER, found[1]), 4)
    a, options = [m.b.pack(*words[:2])], found[2]
    if in_registers:
        m.check(in_registers[0].sign in ("", "-") and "A" not in options)
        a = m.words(unsigned(in_registers[0]), 4)
        options += ".negA" if in_registers[0].sign else ""
    settings: dict[str, Setting] = {"a_in_registers": bool(in_registers)}
    for setting, option in (("negated", "neg"), ("transposed", "tnsp")):
        settings[setting] = "".join(name for name in "ab" if option + name.upper() in options)
    return [whole_warp(m), adds, m.b.pack(*words[2:]), *a, *m.words(c, _sum_words(m.instruction))], settings


def _pin_sums(m: Machine) -> None:
    """All registers that a product of this kernel may be writing."""
    names: set[str] = set()
    for product in m.image.instructions:
        if product.opcode in _TILE_PRODUCTS and not product.operands[0].is_zero:
            names.update(m.names(product.operands[0].name, _sum_words(product)))
    for name in sorted(names):
        if constant_of(value := m.read(name)) is None:
            m.write(name, m.b.many(sass.Pin, [value], [i32], removable=True)[0])


def _order_products(m: Machine) -> None:
    whole_warp(m)
    if m.choose({"ARRIVE": True, "DEPBAR": False}):
        m.operands(0)
        m.effect(sass.Order, (), instruction="wgmma.fence.sync.aligned")
        return
    m.need("LE")
    scoreboard, count = m.operands(2)
    m.check(scoreboard.name == _GROUP)
    m.effect(sass.Order, (), instruction=f"wgmma.wait_group.sync.aligned {m.number(count)}")
    _pin_sums(m)


MEANINGS: dict[str, Callable[[Machine], None]] = {
    "LDSM": _load_matrices,
    "STSM": _store_matrices,
    "MOVM": _transpose,
    "HMMA": _multiply_floats,
    "IMMA": _multiply_integers,
    "DMMA": _multiply_doubles,
    **dict.fromkeys(_TILE_PRODUCTS, _multiply_tiles),
    "WARPGROUP": _order_products,
}

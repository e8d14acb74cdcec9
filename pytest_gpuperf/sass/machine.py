"""One instruction's view of the thread: its modifiers, its operands as values, and its results."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

from xdsl.dialects import arith
from xdsl.dialects.builtin import f32, f64, i1, i32, i64
from xdsl.ir import Attribute, Operation

from pytest_gpuperf.errors import LiftError
from pytest_gpuperf.sass import dialect as sass
from pytest_gpuperf.sass.banks import Banks
from pytest_gpuperf.sass.builder import Builder
from pytest_gpuperf.sass.dialect import Setting, Value, width
from pytest_gpuperf.sass.folding import constant_of, made_by
from pytest_gpuperf.sass.instructions import Instruction, Kind, Operand
from pytest_gpuperf.sass.registers import Registers

T = TypeVar("T")

# Beside the real registers: the lanes that the next `.sync` instruction names.
MASK = "mask"
TAKES_A_TURN = "P_turn"  # in the last loop over the lanes. Its name makes it a predicate
ALL_LANES = 0xFFFFFFFF


class Machine:
    """A modifier that nothing takes, or an operand of an unexpected form, refuses the kernel."""

    def __init__(self, builder: Builder, banks: Banks, registers: Registers) -> None:
        self.b, self.banks, self.image, self.registers = builder, banks, banks.image, registers
        self.guard: Value | None = None
        self.caller: int | None = None  # the address of the call that led here
        self.active_mask: Value | None = None  # if it has been read in this block
        self.last_effect: Operation | None = None
        self.instruction = self.image.instructions[0]
        self._modifiers: list[str] = []

    def begin(self, instruction: Instruction) -> bool:
        """Whether it can ever run."""
        self.instruction, self._modifiers, self.guard = instruction, list(instruction.modifiers), None
        loop = self.image.lane_loops.get(instruction.address)
        if loop and loop.start == instruction.address:
            self.write(TAKES_A_TURN, self.predicate(loop.waiting))
        guard = self.predicate(instruction.guard) if instruction.guard else None
        known = 1 if guard is None else constant_of(guard)
        self.guard = guard if known is None else None
        return known != 0

    def end(self) -> None:
        if self._modifiers:
            raise self.refusal(f"the modifier .{self._modifiers[0]} is not understood")

    def refusal(self, reason: str) -> LiftError:
        return self.instruction.refusal(reason)

    def take(self, modifier: str) -> bool:
        if found := modifier in self._modifiers:
            self._modifiers.remove(modifier)
        return found

    def choose(self, meanings: Mapping[str, T]) -> T:
        """That of the first modifier in `meanings`. The key "" is for none."""
        modifier = next((modifier for modifier in self._modifiers if modifier in meanings), "")
        if modifier not in meanings:
            self.end()
            raise self.refusal(f"it lacks one of .{', .'.join(meanings)}")
        self.take(modifier)
        return meanings[modifier]

    def need(self, *modifiers: str) -> None:
        for modifier in modifiers:
            self.choose({modifier: None})

    def operands(self, *counts: int) -> Sequence[Operand]:
        operands = list(self.instruction.operands)
        if len(operands) not in counts:
            raise self.odd_operands()
        return operands

    def odd_operands(self) -> LiftError:
        return self.refusal("this form of its operands is not understood")

    def check(self, condition: object) -> None:
        if not condition:
            raise self.odd_operands()

    def read(self, name: str) -> Value:
        if name in ("RZ", "URZ", "PT", "UPT"):
            return self.b.constant(0) if name.endswith("Z") else self.b.constant(1, i1)
        value = self.registers.read(name, self.b)
        # What was written under this very guard does not depend on what it replaced.
        while self.guard and (parts := made_by(value, arith.SelectOp)):
            if parts[0] is not self.guard and not self._is_opposite(parts[0], self.guard):
                break
            value = parts[1] if parts[0] is self.guard else parts[2]
        return value

    def _is_opposite(self, a: Value, b: Value) -> bool:
        pairs = ((made_by(a, arith.XOrIOp), b), (made_by(b, arith.XOrIOp), a))
        return any(parts and parts[0] is other and constant_of(parts[1]) == 1 for parts, other in pairs)

    def write(self, name: str, value: Value) -> None:
        if name in ("RZ", "URZ", "PT", "UPT"):
            return
        if self.guard:
            old = self.registers.read(name, self.b)
            while (parts := made_by(old, arith.SelectOp)) and (
                parts[0] is self.guard or self._is_opposite(parts[0], self.guard)
            ):
                old = parts[2] if parts[0] is self.guard else parts[1]
            value = self.b.select(self.guard, value, old)
        self.registers.values[name] = value

    def names(self, name: str, count: int) -> list[str]:
        """A register and its neighbours above."""
        prefix, _, first = name.rpartition("R")
        return [name if first == "Z" else f"{prefix}R{int(first) + index}" for index in range(count)]

    def words(self, operand: Operand, count: int) -> list[Value]:
        """Of a register or a constant, and its neighbours above."""
        self.check(not (operand.sign or operand.absolute or operand.suffix))
        if operand.kind is Kind.REGISTER:
            return [self.read(name) for name in self.names(operand.name, count)]
        if operand.kind is Kind.CONSTANT:
            return [self.constant(operand, 4 * index, 4) for index in range(count)]
        self.check(operand.kind in (Kind.INTEGER, Kind.FLOAT) and count == 1)
        return [self.b.constant(operand.number)]

    def constant(self, operand: Operand, skipped_bytes: int, size_bytes: int) -> Value:
        self.check(operand.kind is Kind.CONSTANT and not any(suffix for _, suffix in operand.terms))
        offset = self.b.constant(operand.number + skipped_bytes)
        for name, _ in operand.terms:
            offset = self.b.add(self.read(name), offset)
        return self.banks.read(self.instruction, operand.bank, offset, size_bytes, self.guard)

    def word(self, operand: Operand) -> Value:
        return self.words(operand, 1)[0]

    def long(self, operand: Operand) -> Value:
        if operand.kind is Kind.INTEGER:
            return self.b.constant(operand.number, i64)
        return self.b.pack(*self.words(operand, 2))

    def width(self) -> int:
        """In bits, of a move or a sum. sm_120 has them for pairs of registers."""
        return 64 if self.take("64") else 32

    def integer(self, operand: Operand, bits: int = 32) -> Value:
        """It may be negated or inverted."""
        value = (self.word if bits == 32 else self.long)(unsigned(operand))
        return self.b.sub(0, value) if operand.sign == "-" else self.b.not_(value) if operand.sign else value

    def number(self, operand: Operand) -> int:
        self.check(operand.kind is Kind.INTEGER)
        return operand.number

    def predicate(self, operand: Operand) -> Value:
        self.check(operand.kind is Kind.PREDICATE and not operand.suffix)
        value = self.read(operand.name)
        return self.b.not_(value) if operand.sign else value

    def real(self, operand: Operand, kind: Attribute = f32) -> Value:
        """A float or a double, with its sign changed as the operand says."""
        plain = replace(operand, sign="", absolute=False)
        self.check(operand.kind is not Kind.INTEGER)
        if kind == f64 and operand.kind is Kind.FLOAT:
            return self.b.bitcast(self.b.pack(0, operand.number), f64)
        return self.with_sign(operand, self.long(plain) if kind == f64 else self.word(plain), kind)

    def with_sign(self, operand: Operand, bits: Value, kind: Attribute) -> Value:
        self.check(operand.sign in ("", "-"))
        is_pair, known = kind in (sass.F16X2, sass.BF16X2), constant_of(bits)
        if known is not None:
            signs = 0x80008000 if is_pair else 1 << (width(kind) - 1)
            changed = (known & ~signs if operand.absolute else known) ^ (signs if operand.sign else 0)
            return self.b.bitcast(self.b.constant(changed, bits.type), kind)
        value = self.b.bitcast(bits, kind)
        for operation, is_wanted in (("abs", operand.absolute), ("neg", operand.sign)):
            value = self.b.pure(sass.Float, (value,), kind, operation=operation) if is_wanted else value
        return value

    def put(self, operand: Operand, *values: Value) -> None:
        """Into a predicate, or a register and its neighbours above. A narrow value gets zeros above it."""
        self.check(not (operand.sign or operand.absolute or operand.suffix))
        self.check(operand.kind is (Kind.PREDICATE if values[0].type == i1 else Kind.REGISTER))
        if operand.kind is Kind.PREDICATE:
            return self.write(operand.name, values[0])
        words: list[Value] = []
        for value in map(self.b.bits, values):
            words += [self.b.low(value), self.b.high(value)] if width(value.type) == 64 else [self.b.resize(value, i32)]
        for name, word in zip(self.names(operand.name, len(words)), words, strict=True):
            self.write(name, word)
        return None

    def effect(
        self, kind: type[Operation], operands: Sequence[Value], results: Sequence[Attribute] = (), **settings: Setting
    ) -> Sequence[Value]:
        """Under the instruction's guard."""
        guards = [self.guard] if self.guard else []
        settings |= {"guarded": bool(guards), "at": self.instruction.address}
        self.last_effect = self.b.insert(
            kind.create(operands=[*operands, *guards], result_types=results, attributes=sass.attributes(**settings))
        )
        return self.last_effect.results

    def unknown(self, reason: str, kind: Attribute = i32) -> Value:
        return self.b.pure(sass.Unknown, (), kind, reason=reason, at=self.instruction.address)


def unsigned(operand: Operand) -> Operand:
    return replace(operand, sign="") if operand.sign else operand

"""The constant banks, as values: the launch and the parameters in bank 0, addresses in bank 4, data in the rest."""

import math
import re

import numpy as np
from xdsl.dialects import arith
from xdsl.dialects.builtin import i32, i64
from xdsl.ir import Attribute, Block

from pytest_gpuperf.sass import dialect as sass
from pytest_gpuperf.sass.builder import Builder, integer_type
from pytest_gpuperf.sass.dialect import Value
from pytest_gpuperf.sass.folding import constant_of
from pytest_gpuperf.sass.generations import ClusterWords
from pytest_gpuperf.sass.image import ADDRESS_BANK, USER_BANK, Image
from pytest_gpuperf.sass.instructions import Instruction

_EVICT_NORMAL = 0x10 << 56  # as `createpolicy` gives it


def parameter_type(span: range) -> Attribute:
    is_number = len(span) in (1, 2, 4, 8) and span.start % len(span) == 0
    return integer_type(8 * len(span)) if is_number else sass.AGGREGATE


def _reciprocal(size: int) -> int:
    """The bits of a float, rounded up, so that the product with a multiple of `size` truncates to the quotient."""
    nearest = np.float32(1 / size)
    return int(nearest.view(np.uint32)) + (float(nearest) * size < 1)


class Banks:
    def __init__(self, image: Image, builder: Builder, entry: Block, data: dict[str, sass.Data]) -> None:
        """`data` collects the variables and banks that the kernels of one module use."""
        self.image, self._b, self._arguments, self._data = image, builder, entry.args, data

    def window(self, space: str) -> Value:
        """The generic address of the space's address 0."""
        start = self._b.pure(sass.AddressOf, (), i64, space=space)
        if space == "parameter":  # the first may be aligned to a later place
            return self._b.sub(start, self.image.cubin.parameter_spans(self.image.entry)[0].start)
        return self._b.sub(start, self.image.shared_base if space == "shared" else 0)

    def read(self, instruction: Instruction, bank: int, offset: Value, size_bytes: int, guard: Value | None) -> Value:
        known, kind = constant_of(offset), integer_type(8 * size_bytes)
        guards = [guard] if guard else []
        settings = {"guarded": bool(guards), "removable": True, "at": instruction.address}
        value = None
        if bank == 0 and known is not None:
            value = self._parameter(known, size_bytes) or (self._launch_word(known) if size_bytes == 4 else None)
        elif bank == 0:
            # Only a struct can be indexed, and with two there is no telling which is meant.
            structs = [(a, s) for a, s in zip(self._arguments, self.image.parameters, strict=True) if len(s) > 8]
            if len(structs) == 1:
                operands = [structs[0][0], self._b.sub(offset, structs[0][1].start), *guards]
                value = self._b.many(sass.Load, operands, [kind], space="parameter", **settings)[0]
        elif bank == ADDRESS_BANK:
            value = self._address_word(known, instruction.address) if known is not None and size_bytes == 4 else None
        elif found := self.image.bank(bank):
            name, contents = found
            is_fixed = bank != USER_BANK or not self.image.host_sets_constants
            if is_fixed and known is not None and known + size_bytes <= len(contents):
                return self._b.constant(int.from_bytes(contents[known : known + size_bytes], "little"), kind)
            symbol = self._declare(name, "constant", len(contents), contents)
            value = self._b.many(sass.Load, [offset, *guards], [kind], space="constant", bank=symbol, **settings)[0]
        reason = "what this constant holds is not known"
        return value or self._b.pure(sass.Unknown, (), kind, reason=reason, at=instruction.address)

    def _declare(self, name: str, space: str, size: int, contents: bytes) -> str:
        symbol = re.sub(r"[^\w$]", "_", name)
        if symbol not in self._data:
            settings = sass.attributes(symbol=symbol, space=space, size=size, contents=contents.hex())
            self._data[symbol] = sass.Data.create(attributes=settings)
        return symbol

    def _word_of(self, value: Value, offset: int) -> Value:
        return self._b.high(value) if offset % 8 else self._b.low(value)

    def _launch_word(self, offset: int) -> Value | None:
        layout = self.image.generation
        if offset in layout.registers:
            return self._b.pure(sass.Special, (), i32, register=layout.registers[offset])
        if offset & ~4 in layout.windows:
            return self._word_of(self.window(layout.windows[offset & ~4]), offset)
        if offset & ~4 == layout.cache_policy_at:  # it lingers in registers that only the elected lane then sets
            return self._word_of(self._b.constant(_EVICT_NORMAL, i64), offset)
        if offset == layout.stack_pointer_at:
            return self._b.constant(self.image.local_bytes)
        return self._cluster_word(offset, layout.clusters) if layout.clusters else None

    def _cluster_word(self, offset: int, words: ClusterWords) -> Value | None:
        b, sizes = self._b, self.image.cluster or (1, 1, 1)
        known = {words.blocks_at: math.prod(sizes), words.is_launched_at: int(bool(self.image.cluster))}
        for axis, size in enumerate(sizes):
            if offset == words.counts_at + 4 * axis:
                return b.binary(arith.DivUIOp, b.pure(sass.Special, (), i32, register=f"nctaid.{'xyz'[axis]}"), size)
            known[words.sizes_at + 4 * axis] = size
            known[words.reciprocals_at + 4 * axis] = _reciprocal(size)
        return b.constant(known[offset]) if offset in known else None

    def _address_word(self, offset: int, at: int) -> Value | None:
        slot = self.image.address_slot(offset)
        if slot is None:
            return None
        if slot.symbol.section is None:
            reason = f"the address of {slot.symbol.name} is taken"
            return self._b.pure(sass.Unknown, (), i32, reason=reason, function=slot.symbol.name, at=at)
        contents = self.image.initial_value(slot.symbol)
        if contents is None:
            return None
        symbol = self._declare(slot.symbol.name, "global", slot.symbol.size, contents)
        addend = slot.addend + int.from_bytes(self._slot_bytes(slot.offset), "little")
        return self._word_of(self._b.add(self._b.pure(sass.AddressOf, (), i64, variable=symbol), addend), offset)

    def _slot_bytes(self, offset: int) -> bytes:
        return self.image.cubin.section(f".nv.constant{ADDRESS_BANK}")[offset : offset + 8]

    def _parameter(self, offset: int, size_bytes: int) -> Value | None:
        """A word may hold several small parameters, and padding."""
        b, kind, result = self._b, integer_type(8 * size_bytes), None
        for argument, span in zip(self._arguments, self.image.parameters, strict=True):
            start, stop = max(offset, span.start), min(offset + size_bytes, span.stop)
            if start >= stop:
                continue
            skipped = start - span.start
            if argument.type == sass.AGGREGATE:
                pieces = self._pieces(argument, skipped, stop - start)
            elif len(span) == 8:
                pieces = [b.shr(self._word_of(argument, skipped & 4), 8 * (skipped % 4))]
            else:
                pieces = [b.shr(argument, 8 * skipped)]
            for index, piece in enumerate(pieces):
                result = b.or_(result or 0, b.shl(b.resize(piece, kind), 8 * (start - offset + index)))
        return result

    def _pieces(self, aggregate: Value, offset: int, size_bytes: int) -> list[Value]:
        """One, or else its bytes."""
        step = size_bytes if size_bytes != 3 and offset % size_bytes == 0 else 1
        return [
            self._b.many(
                sass.Load,
                [aggregate, self._b.constant(at)],
                [integer_type(8 * step)],
                space="parameter",
                removable=True,
            )[0]
            for at in range(offset, offset + size_bytes, step)
        ]

"""The little of the instructions' encoding that tells, with no disassembler, which constants code reads."""

import struct

ADDRESS_TABLE, _TABLE_BANK, SLOT_BYTES = ".nv.constant4", 4, 8
# The encodings below are sm_90's. Tests hold them to architectures from sm_75 to sm_120; outside this
# range, every slot counts.
DECODED_SM = range(75, 122)

# Instructions take 128 bits. The low 64 hold: opcode 0-11, destination 16-23, first source 24-31,
# and either an immediate 32-63 or a constant's offset 38-53 and bank 54-58.
_LDC, _LDCU, CALL_ABSOLUTE = 0xB82, 0x7AC, 0x343
_MOV, _IMAD, _HFMA2, _HFMA2_MMA = 0x802, 0x424, 0x431, 0x435
_CONTROL = {0x941, 0x944, 0x945, 0x947, 0x949, 0x94D, 0x950, CALL_ABSOLUTE}
_RZ = 0xFF
IMMEDIATE = 0xFFFFFFFF << 32


def instruction_halves(code: bytes) -> tuple[list[int], tuple[int, ...]]:
    """The low word of each instruction, and the high one."""
    halves = struct.unpack(f"<{len(code) // 8}Q", code)
    return list(halves[::2]), halves[1::2]


def opcode_of(word: int) -> int:
    return word & 0xFFF


def moves_immediate(word: int, register: int) -> bool:
    from_zero = opcode_of(word) in (_IMAD, _HFMA2, _HFMA2_MMA) and word >> 24 & 0xFF == _RZ
    return (opcode_of(word) == _MOV or from_zero) and word >> 16 & 0xFF == register


def constant_bank(word: int) -> int | None:
    """None if the instruction reads no constant."""
    opcode = opcode_of(word)
    takes_constant = opcode in (_LDC, _LDCU) or opcode >> 8 in (0x6, 0xA)
    return word >> 54 & 0x1F if takes_constant else None


def _offset_shift(word: int) -> int:
    return 37 if opcode_of(word) == _LDCU else 38


def _offset_mask(word: int) -> int:
    return (1 << 54) - (1 << _offset_shift(word))


def constant_offset(word: int) -> int:
    """In its bank, and without what a register adds to it."""
    return (word & _offset_mask(word)) >> _offset_shift(word)


def block_before(words: list[int], end: int) -> list[int]:
    """The positions in the straight run of code that ends at `end`, last first."""
    start = end
    while start and opcode_of(words[start - 1]) not in _CONTROL:
        start -= 1
    return list(range(end - 1, start - 1, -1))


def _setter_before_call(words: list[int], position: int, register: int) -> int | None:
    """Two calls in a row, as of two failing asserts, share the register that tells their target."""
    for at in range(position - 1, -1, -1):
        opcode = opcode_of(words[at])
        if opcode in _CONTROL and opcode != CALL_ABSOLUTE:
            break
        if moves_immediate(words[at], register):
            return at
    return None


def take_table_offsets(words: list[int], *, across_calls: bool) -> dict[int, int | None]:
    """Blank each offset into the address table, and return them by position; None for one not traced."""
    offsets: dict[int, int | None] = {}
    sources: set[int] = set()
    for position, word in enumerate(words):
        if constant_bank(word) != _TABLE_BANK:
            continue
        register = word >> 24 & 0xFF
        index = 0
        if opcode_of(word) in (_LDC, _LDCU) and register != _RZ:
            # A call loads its target through a register that was set just before.
            setters = (at for at in block_before(words, position) if moves_immediate(words[at], register))
            source = next(setters, None) if opcode_of(word) == _LDC else None
            if source is None and across_calls and opcode_of(word) == _LDC:
                earlier = _setter_before_call(words, position, register)
                source = earlier if earlier in sources else None
            if source is None:
                offsets[position] = None
                continue
            sources.add(source)
            index = words[source] >> 32
        offsets[position] = constant_offset(word) + index
        words[position] &= ~_offset_mask(word)
    for source in sources:
        words[source] &= ~IMMEDIATE
    return offsets

"""Special registers, the driver's functions, and instructions that only steer the scheduler."""

from collections.abc import Callable

from xdsl.dialects.builtin import i1, i32

from pytest_gpuperf.sass import dialect as sass
from pytest_gpuperf.sass.dialect import Value, text
from pytest_gpuperf.sass.instructions import Kind, Operand
from pytest_gpuperf.sass.machine import Machine

_REGISTERS = {
    **{f"SR_{name.upper()}.{axis.upper()}": f"{name}.{axis}" for name in ("tid", "ctaid") for axis in "xyz"},
    **{f"SR_{order.upper()}MASK": f"lanemask_{order}" for order in ("eq", "lt", "le", "gt", "ge")},
    "SR_LANEID": "laneid",
}
# The first register and the number of words of each argument.
_ARGUMENTS = {"vprintf": ((4, 2), (6, 2)), "__assertfail": ((4, 2), (6, 2), (8, 1), (10, 2), (12, 2))}
_RETURN_ADDRESS = ("R20", "R21")


def _special_value(m: Machine, name: str) -> Value:
    if name in _REGISTERS:
        return m.b.pure(sass.Special, (), i32, register=_REGISTERS[name])
    if name == "SR_SWINHI":
        return m.b.high(m.banks.window("shared"))
    if name in ("SRZ", "SR_CgaCtaId"):  # with no cluster, each block is the first of its own
        return m.b.constant(0)
    raise m.refusal(f"{name} is not understood" if "CLOCK" not in name and "TIMER" not in name else "it reads a clock")


def _read_special(m: Machine) -> None:
    target, source = m.operands(2)
    value = _special_value(m, source.name)
    is_pair = m.instruction.opcode.startswith("CS2") and not m.take("32")
    m.check(not is_pair or source.name == "SRZ")
    m.put(target, *[value] * (1 + is_pair))


def _to_uniform(m: Machine) -> None:
    """ptxas only does this with a value that all lanes share. With a predicate, it asks whether they do."""
    *differs, target, source = m.operands(2, 3)
    m.put(target, m.unknown("which lane it reads is not known") if differs else m.word(source))
    if differs:
        m.put(differs[0], m.unknown("whether the lanes agree is not known", i1))


def _program_counter(m: Machine) -> None:
    """For the return address of a call, which is not needed."""
    m.put(m.operands(1, 2)[0], *[m.unknown("the code's own address is used")] * 2)


def _call_driver(m: Machine) -> None:
    m.need("ABS", "NOINC")
    target = m.operands(1)[0]
    owner = m.word(target).owner if target.kind is Kind.REGISTER else None
    function = text(owner, "function") if isinstance(owner, sass.Unknown) else ""
    if function not in _ARGUMENTS:
        raise m.refusal(f"a call of {function or 'an unknown function'} is not understood")
    registers = [(Operand(Kind.REGISTER, f"R{first}"), count) for first, count in _ARGUMENTS[function]]
    arguments = [m.long(register) if count == 2 else m.word(register) for register, count in registers]
    if results := m.effect(sass.Call, arguments, [i32] * (function == "vprintf"), function=function):
        m.write("R4", results[0])
    for name in _RETURN_ADDRESS:  # later code may name them as operands that do not matter
        m.write(name, m.b.constant(0))


def _sleep(m: Machine) -> None:
    m.effect(sass.Order, [m.word(m.operands(1)[0])], instruction="nanosleep.u32")


def _nothing(m: Machine) -> None:
    """The next ptxas writes its own, where the other instructions call for it."""
    m.take("RELIABLE")


MEANINGS: dict[str, Callable[[Machine], None]] = {
    **dict.fromkeys(("S2R", "S2UR", "CS2R", "CS2UR"), _read_special),
    **dict.fromkeys(("YIELD", "BREAK", "ENDCOLLECTIVE", "ERRBAR", "CGAERRBAR"), _nothing),
    "R2UR": _to_uniform,
    "LEPC": _program_counter,
    "CALL": _call_driver,
    "NANOSLEEP": _sleep,
}

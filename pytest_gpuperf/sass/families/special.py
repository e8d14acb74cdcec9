"""Special registers, the driver's functions, and instructions that only steer the scheduler."""

import re
from collections.abc import Callable

from xdsl.dialects.builtin import i1, i32, i64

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
_COPY_TO_ANOTHER_BLOCK = re.compile(r"__cuda_syscall_cp_async_bulk\w*_unicast")  # sm_120 has no instruction for it
_RETURN_ADDRESS = ("R20", "R21")


def _special_value(m: Machine, name: str) -> Value:
    if name in _REGISTERS:
        return m.b.pure(sass.Special, (), i32, register=_REGISTERS[name])
    if name == "SR_SWINHI":
        return m.b.high(m.banks.window("shared"))
    if name == "SR_CgaCtaId" and m.image.cluster:
        return m.b.pure(sass.Special, (), i32, register="cluster_ctarank")
    # With no cluster, each block is the first of its own. SR_CgaSize only chooses a copy of the launch's constants.
    if name in ("SRZ", "SR_CgaCtaId", "SR_CgaSize"):
        return m.b.constant(0)
    raise m.refusal(f"{name} is not understood" if "CLOCK" not in name and "TIMER" not in name else "it reads a clock")


def _read_special(m: Machine) -> None:
    target, source = m.operands(2)
    is_pair = m.instruction.opcode.startswith("CS2") and not m.take("32")
    if is_pair and source.name == "SR_GLOBALTIMERLO" and "NANOSLEEP" in m.image.opcodes:
        m.put(target, *m.effect(sass.Time, (), [i64], removable=True))
        return
    value = _special_value(m, source.name)
    m.check(not is_pair or source.name == "SRZ")
    m.put(target, *[value] * (1 + is_pair))


def _to_uniform(m: Machine) -> None:
    """ptxas only does this with a value that all lanes share. With a predicate, it asks whether they do."""
    *differs, target, source = m.operands(2, 3)
    if m.instruction.address in m.image.lane_loops:
        m.take("BROADCAST")
    if not differs:
        m.put(target, m.word(source))
    elif m.instruction.address in m.image.lane_loops:  # a lane agrees with itself
        m.put(target, m.word(source))
        m.put(differs[0], m.predicate(differs[0]) if m.take("OR") else m.b.constant(0, i1))
    else:
        m.put(target, m.unknown("which lane it reads is not known"))
        m.put(differs[0], m.unknown("whether the lanes agree is not known", i1))


def _move_aside(m: Machine) -> None:
    """ptxas borrows the register of the return address to keep a word for a moment."""
    m.need("32")
    target, source = m.operands(2)
    if target.name.startswith("Rpc."):
        m.write(target.name, m.word(source))
    else:
        m.check(source.name.startswith("Rpc."))
        m.put(target, m.read(source.name))


def _program_counter(m: Machine) -> None:
    """For the return address of a call, which is not needed."""
    m.put(m.operands(1, 2)[0], *[m.unknown("the code's own address is used")] * 2)


def _call(m: Machine, function: str) -> None:
    registers = [(Operand(Kind.REGISTER, f"R{first}"), count) for first, count in _ARGUMENTS[function]]
    arguments = [m.long(register) if count == 2 else m.word(register) for register, count in registers]
    if results := m.effect(sass.Call, arguments, [i32] * (function == "vprintf"), function=function):
        m.write("R4", results[0])


def _call_driver(m: Machine) -> None:
    m.need("ABS", "NOINC")
    target = m.operands(1)[0]
    owner = m.word(target).owner if target.kind is Kind.REGISTER else None
    function = text(owner, "function") if isinstance(owner, sass.Unknown) else ""
    if function in _ARGUMENTS:
        _call(m, function)
    elif _COPY_TO_ANOTHER_BLOCK.fullmatch(function) and not m.image.cluster:  # and so there is none
        m.effect(sass.Trap, ())
    else:
        raise m.refusal(f"a call of {function or 'an unknown function'} is not understood")
    for name in _RETURN_ADDRESS:  # later code may name them as operands that do not matter
        m.write(name, m.b.constant(0))


def _sleep(m: Machine) -> None:
    duration = m.word(m.operands(1)[0])
    m.take("WARP")
    if not m.take("SYNCS"):  # that is only the longest wait for an mbarrier, which may end sooner
        m.effect(sass.Order, [duration], instruction="nanosleep.u32 $0")


def _order_grids(m: Machine) -> None:
    m.operands(0)
    action = "wait" if m.instruction.opcode == "ACQBULK" else "launch_dependents"
    m.effect(sass.Order, (), instruction=f"griddepcontrol.{action}")


def _trade_registers(m: Machine) -> None:
    """`setmaxnreg` is left out: it waits for ever unless the next ptxas gives the kernel the same registers."""
    m.need("CTAPOOL")
    if m.choose({"TRY_ALLOC": True, "DEALLOC": False}):
        m.put(m.operands(2)[0], m.b.constant(1, i1))


def _nothing(m: Machine) -> None:
    """The next ptxas writes its own, where the other instructions call for it."""


MEANINGS: dict[str, Callable[[Machine], None]] = {
    **dict.fromkeys(("S2R", "S2UR", "CS2R", "CS2UR"), _read_special),
    **dict.fromkeys(("YIELD", "ENDCOLLECTIVE", "ERRBAR", "CGAERRBAR"), _nothing),
    **dict.fromkeys(("ACQBULK", "PREEXIT"), _order_grids),
    "USETMAXREG": _trade_registers,
    "R2UR": _to_uniform,
    "RPCMOV": _move_aside,
    "LEPC": _program_counter,
    "CALL": _call_driver,
    "NANOSLEEP": _sleep,
}

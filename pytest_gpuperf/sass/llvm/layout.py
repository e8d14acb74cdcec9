"""The memory that a kernel's native code, the scheduler and the worker share."""

import ctypes
from collections.abc import Sequence
from ctypes import c_uint32, c_uint64
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from string import Template

# Where a kernel sees its spaces. No address that a kernel holds is one of this process.
GLOBAL_BASE, SHARED_BASE, LOCAL_BASE = 0x7000 << 32, 0x7E00 << 32, 0x7F00 << 32
MAILBOX_WORDS = 8
MAILBOX_BYTES = 4 * MAILBOX_WORDS
MOST_WARPS = 32
CONSTANTS_SYMBOL = "constant3"  # the variable that holds all of a module's `__constant__` ones


class State(IntEnum):
    """Why a thread stopped."""

    READY = 0
    DONE = 1
    BARRIER = 2
    EXCHANGE = 3  # it waits for the lanes of its mask
    CONVERGE = 4  # it waits for whichever lanes come to the same place
    SPINNING = 5
    FAULT = 6


class Outcome(IntEnum):
    """Why a block stopped."""

    DONE = 0
    FAULT = 1
    DEADLOCK = 2
    WAITING = 3  # perhaps for another block


class Fault(IntEnum):
    GLOBAL = 0
    GENERIC = 1
    SHARED = 2
    LOCAL = 3
    CONSTANT = 4
    PARAMETER = 5
    TRAP = 6
    ASSERT = 7


class Frame(ctypes.Structure):
    """A thread. Its local memory follows, and then the values that it keeps while it waits."""

    _fields_ = (
        ("resume", c_uint32),
        ("mask", c_uint32),
        ("group", c_uint32),  # the lanes that met; after a barrier, the number of threads
        ("count", c_uint32),  # after a barrier, how many gave a true predicate
        ("tid", c_uint32 * 3),
        ("index", c_uint32),
        ("outbox", c_uint32 * MAILBOX_WORDS),
    )


class Context(ctypes.Structure):
    """A block, with all that it needs to know of its launch."""

    _fields_ = (
        *((name, c_uint64) for name in ("memory", "memory_bytes", "parameters", "variables", "thread")),
        *((name, c_uint64) for name in ("shared", "frames", "inbox", "fault_address")),
        *((name, c_uint32 * 3) for name in ("ctaid", "ntid", "nctaid")),
        *((name, c_uint32) for name in ("dynamic_smem_size", "shared_bytes", "threads", "frame_bytes", "poison")),
        *((name, c_uint32) for name in ("fault", "fault_at", "fault_size", "fault_thread", "turns")),
        ("lanes", c_uint32 * 8 * MOST_WARPS),  # of each warp in each state
    )


@dataclass(frozen=True)
class NativeVariable:
    symbol: str
    size_bytes: int
    contents: bytes  # empty for all zeros


@dataclass(frozen=True)
class NativeKernel:
    """An object file with the function `thread`, and what it needs."""

    code: bytes
    frame_bytes: int
    shared_bytes: int
    parameter_offsets: Sequence[int]
    variables: tuple[NativeVariable, ...]
    is_independent: bool  # whether its blocks have no way to affect each other
    approximations: Sequence[str]


def filled(name: str) -> str:
    """A file of LLVM IR beside this one, with the numbers above written in."""
    numbers = {"MAILBOX_BYTES": MAILBOX_BYTES, "GLOBAL_BASE": GLOBAL_BASE}
    numbers |= {"LOCAL_BASE": LOCAL_BASE, "FRAME_BYTES": ctypes.sizeof(Frame)}
    for enum in (State, Outcome):
        numbers |= {f"{enum.__name__}_{member.name}": member.value for member in enum}
    for struct in (Frame, Context):
        numbers |= {f"{struct.__name__}_{field[0]}": getattr(struct, field[0]).offset for field in struct._fields_}
    return Template(Path(__file__).with_name(name).read_text()).substitute(numbers)

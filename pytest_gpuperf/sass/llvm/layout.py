"""The memory that a kernel's native code, the scheduler and the worker share."""

import ctypes
from collections.abc import Mapping, Sequence
from ctypes import c_uint32, c_uint64
from dataclasses import dataclass
from enum import Enum, IntEnum, auto
from pathlib import Path
from string import Template

from pytest_gpuperf.model.targets import RANK_SHIFT

# Where a kernel sees its spaces. No address that a kernel holds is one of this process.
GLOBAL_BASE, SHARED_BASE, LOCAL_BASE = 0x7000 << 32, 0x7E00 << 32, 0x7F00 << 32
MAILBOX_WORDS = 24  # for the factors of the largest `mma`
MAILBOX_BYTES = 4 * MAILBOX_WORDS
MOST_WARPS = 32
COPY_BYTES = 32  # of an entry in a thread's ring of copies; see copies.ll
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
    ASKING = 7  # it waits for the worker to serve its request


class Outcome(IntEnum):
    """Why a block stopped."""

    DONE = 0
    FAULT = 1
    DEADLOCK = 2
    WAITING = 3  # perhaps for another block
    ASKING = 4


class Fault(IntEnum):
    GLOBAL = 0
    GENERIC = 1
    SHARED = 2
    LOCAL = 3
    CONSTANT = 4
    PARAMETER = 5
    TRAP = 6
    ASSERT = 7
    MISUSE = 8  # of an mbarrier or of the copy engine


class Service(Enum):
    """What a thread asks of the worker, which stands in for the hardware that threads share."""

    BARRIER = auto()
    CLUSTER_BARRIER = auto()
    INIT_MBARRIER = auto()
    INVALIDATE_MBARRIER = auto()
    ARRIVE = auto()
    ARRIVE_AFTER_COPIES = auto()
    TEST_PHASE = auto()
    BULK_COPY = auto()
    TENSOR_COPY = auto()
    COMMIT_STORES = auto()
    WAIT_FOR_STORES = auto()
    MULTIPLY_TILES = auto()


class Frame(ctypes.Structure):
    """A thread. Its local memory follows, then the values that it keeps while it waits, then its request's words."""

    _fields_ = (
        ("resume", c_uint32),
        ("mask", c_uint32),
        ("group", c_uint32),  # the lanes that met; after a barrier, the number of threads
        ("count", c_uint32),  # after a barrier, how many gave a true predicate
        ("tid", c_uint32 * 3),
        ("index", c_uint32),
        ("site", c_uint32),  # of its request
        *((name, c_uint32) for name in ("copies", "landed_copies", "copy_groups")),  # counts, since it started
        ("time_ns", c_uint64),
        ("outbox", c_uint32 * MAILBOX_WORDS),
    )


class Context(ctypes.Structure):
    """A block, with all that it needs to know of its launch."""

    _fields_ = (
        *((name, c_uint64) for name in ("memory", "memory_bytes", "parameters", "variables", "thread")),
        *((name, c_uint64) for name in ("shared", "frames", "inbox", "fault_address")),
        *((name, c_uint64) for name in ("cluster_shared", "rings", "parameter_address")),
        *((name, c_uint32) for name in ("envreg1", "envreg2", "cluster_ctarank", "cluster_blocks", "ring_slots")),
        ("is_urgent", c_uint32),  # whether a request must be served before the next warp runs
        ("spun_rounds", c_uint32),  # since it last let other blocks run
        ("gives_up_meeting", c_uint32),  # whether lanes go on without those of their warp that are asking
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
class Site:
    """An instruction at which threads ask. Its operation in the `sass` dialect describes the words and the settings."""

    service: Service
    at: int
    words: int
    settings: Mapping[str, str | int | bool]


@dataclass(frozen=True)
class NativeKernel:
    """An object file with the function `thread`, and what it needs."""

    code: bytes
    frame_bytes: int
    shared_bytes: int
    shared_base: int  # the hardware's address of its first byte of shared memory
    parameters_at: int  # in constant bank 0
    parameter_offsets: Sequence[int]
    variables: tuple[NativeVariable, ...]
    is_independent: bool  # whether its blocks have no way to affect each other
    approximations: Sequence[str]
    sites: tuple[Site, ...]
    request_offset: int  # in a frame
    has_copies: bool  # whether its threads need rings for `cp.async`


def filled(*names: str) -> str:
    """Files of LLVM IR beside this one, with the numbers above written in."""
    numbers = {"MAILBOX_BYTES": MAILBOX_BYTES, "GLOBAL_BASE": GLOBAL_BASE, "RANK_SHIFT": RANK_SHIFT}
    numbers |= {"LOCAL_BASE": LOCAL_BASE, "FRAME_BYTES": ctypes.sizeof(Frame)}
    for enum in (State, Outcome):
        numbers |= {f"{enum.__name__}_{member.name}": member.value for member in enum}
    for struct in (Frame, Context):
        numbers |= {f"{struct.__name__}_{field[0]}": getattr(struct, field[0]).offset for field in struct._fields_}
    text = "\n".join(Path(__file__).with_name(name).read_text() for name in ("fields.ll", *names))
    return Template(text).substitute(numbers)

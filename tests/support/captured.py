"""Programs like those that capture makes, with no GPU."""

import random
from dataclasses import replace

from pytest_gpuperf.baselines.format import Baseline, Entry
from pytest_gpuperf.model.arguments import Address, Argument, Pointer
from pytest_gpuperf.model.buffers import Buffer, Role
from pytest_gpuperf.model.hardware import Hardware
from pytest_gpuperf.model.program import Program
from pytest_gpuperf.model.steps import Call, Code, KernelLaunch

CARD = Hardware("NVIDIA Trace 1", "sm_90", 132)


def library_code(name, *, code_bytes=2000, zeros_bytes=100_000, is_closed=False):
    """In a module whose other kernels are zeroed."""
    cubin = random.Random(name).randbytes(code_bytes) + bytes(zeros_bytes)
    return Code(name, f"_Z{name}", cubin, f"hash of {name}", 32, None, None, 0, 0, is_closed)


def captured(*codes, name="layer"):
    """One launch of each, with a parameter block of 4 KB that is mostly zeros."""
    launches = []
    for number, code in enumerate(codes):
        data = bytes(16) + (number + 1).to_bytes(4, "little") + bytes(4075) + b"\xff"
        block = Argument("0", data, (Pointer(0, Address("x")), Pointer(8, Address("workspace", 64))))
        launches.append(KernelLaunch(code, Call((128, 1, 1), (256, 1, 1), 0, (block,))))
    buffers = [
        Buffer("x", Role.INOUT, (1024,), "float32", 4096, None, "0000abcd"),
        Buffer("workspace", Role.STATE, (4096,), "uint8", 4096, None, None),
    ]
    return replace(Program.of(launches, buffers), captured_from=name)


def entry_of(program, timing=None, peak_bytes=None):
    return Entry(program, "cold", None, timing, peak_bytes)


def baseline_of(*codes, test="test_it.py::test_layer", **fields):
    return Baseline(test, CARD, {"": {"vendor": entry_of(captured(*codes), **fields)}})

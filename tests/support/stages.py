"""The gate's values, made by hand: no compiler, no device and no pytest run."""

from types import SimpleNamespace

import numpy as np

from pytest_gpuperf.baselines.format import Entry, Timing
from pytest_gpuperf.baselines.lookup import BaselineMatch
from pytest_gpuperf.gate.request import Request
from pytest_gpuperf.model.arguments import Argument
from pytest_gpuperf.model.buffers import Buffer, Role
from pytest_gpuperf.model.hardware import Hardware
from pytest_gpuperf.model.program import Program
from pytest_gpuperf.model.steps import Call, Code, HostCall, KernelLaunch
from pytest_gpuperf.stats import Comparison
from pytest_gpuperf.subjects.builds import Build
from pytest_gpuperf.subjects.given import Subjects


def buffers(size=4, checksum="1"):
    x = Buffer("x", Role.INPUT, (size,), "float32", 4 * size, checksum=checksum)
    return [x, Buffer("y", Role.OUT, (size,), "float32", 4 * size)]


def kernel(code_hash="old", *, spills=0, local_bytes=0, block=32, **arrays):
    code = Code("k", "k", b"", code_hash, 32, spills, spills, local_bytes, 0)
    call = Call((1, 1, 1), (block, 1, 1), 0, (Argument.pointing_at("x", "x"), Argument.pointing_at("y", "y")))
    return Program.of([KernelLaunch(code, call)], buffers(**arrays))


def python(variant="", **arrays):
    return Program.of([HostCall("f", variant)], buffers(**arrays))


def build(program, variant="", pipeline="vendor", gating=True, **more):
    return Build(variant, pipeline, gating, program, None, "13.0", **more)


def timing(us=100.0, reference_build=None, busy_us=None):
    return Timing((us,), "stream", {}, reference_build, busy_us, is_isolated=True)


def entry(program, times=None, *, cache="cold", toolkit="13.0"):
    return Entry(program, cache, toolkit, times)


def request(**more):
    return Request("test", None, Subjects({}), threshold=0.02, alpha=0.01, **more)


def answer(verdict, ratio):
    return Comparison(verdict, ratio, ratio - 0.001, ratio + 0.001, 24, verdict != "inconclusive")


def times_us(programs, us=100.0):
    return {program.key: np.full(24, us) for program in programs}


def built(builds, entries, *, compiled_variants=("",), same_hardware=True):
    """With as much of `Built` as the stage `record` reads."""
    return SimpleNamespace(
        request=request(),
        device=SimpleNamespace(environment={}, hardware=Hardware("NVIDIA Card", "sm_90", 132)),
        builds=builds,
        compiled_variants=frozenset(compiled_variants),
        baseline=BaselineMatch(entries, same_hardware),
        own_entries=entries,
        recipes=None,
    )

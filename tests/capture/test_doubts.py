"""Data that look like an address, in the parameters of real kernels."""

import struct
from types import SimpleNamespace

import numpy as np
import pytest
from support.building import vendor_code

from pytest_gpuperf import Kernel
from pytest_gpuperf.capture.doubts import doubts_in, interpretations
from pytest_gpuperf.capture.events import Allocated, Launched
from pytest_gpuperf.capture.modules import LoadedKernel, Module
from pytest_gpuperf.capture.recorder import Recorder
from pytest_gpuperf.capture.recording import Recording
from pytest_gpuperf.capture.spans import Span, Spans
from pytest_gpuperf.errors import DeviceFaultError
from pytest_gpuperf.model.buffers import Buffer, Role
from pytest_gpuperf.model.program import Program
from pytest_gpuperf.model.steps import KernelLaunch
from pytest_gpuperf.toolchain.parameter_reads import bytes_read

SOURCE = """
struct Parameters { const float* x; float scale; float* y; int sizes[2]; unsigned char rows[8]; bool flag; };
extern "C" __global__ void k(const __grid_constant__ Parameters p) {
  int i = threadIdx.x;
  if (p.flag && i < p.sizes[0]) p.y[i] = p.scale * p.x[p.rows[blockIdx.x] * p.sizes[1] + i];
}
"""
X, SCALE, Y, SIZES, ROWS, FLAG = range(0, 48, 8)
ARRAY = Span(0x7F00_0300_0000, 1 << 30)
ACROSS = Span(0x7F01_FF00_0000, 1 << 26)  # a 4 GiB boundary
LOW = Span(0x4_0000_0000, 4096)  # as JAX's arrays may be


@pytest.mark.parametrize("arch", ["sm_80", "sm_90", "sm_120"])
def test_padding_and_indexed_tables_are_not_among_the_bytes_that_a_kernel_names(compiler, tmp_path, arch):
    (read,) = bytes_read(vendor_code(compiler, Kernel(SOURCE, "k"), arch), tmp_path)
    assert read == {*range(X, SCALE + 4), *range(Y, ROWS), FLAG}


@pytest.mark.parametrize(
    ("words", "pointers"),
    [
        pytest.param({}, [[X, Y]], id="a view"),
        pytest.param({SCALE: 0x7F00_3DCC_CCCD}, [[X, SCALE, Y], [X, Y]], id="0.1f and padding"),
        pytest.param({SIZES: 0x4_0000_0400}, [[X, Y, SIZES], [X, Y]], id="1024 and 4"),
        pytest.param({SIZES: 0x4_0000_0000}, [[X, Y, SIZES], [X, Y]], id="0 and 4"),
        pytest.param({SCALE: 0x7F02_0000_0400}, [[X, Y]], id="1024 and padding"),
        pytest.param({X: 0x7F02_0000_0400}, [[Y], [X, Y]], id="a pointer just past a boundary"),
        pytest.param({X: 0x7F02_0200_0000}, [[X, Y]], id="a pointer far past a boundary"),
        pytest.param({X: ACROSS.start + 7}, [[X, Y]], id="a pointer before a boundary"),
        pytest.param({ROWS: 0x7F02_0000_0400}, [[X, Y], [X, Y, ROWS]], id="such a pointer in a table"),
        pytest.param({ROWS: 0x7F00_0302_0100}, [[X, Y, ROWS], [X, Y]], id="half a table of bytes"),
        pytest.param(
            {SCALE: 0x7F00_3DCC_CCCD, ROWS: 0x7F00_0302_0100},
            [[X, SCALE, Y, ROWS], [X, Y, ROWS], [X, Y]],
            id="what the code contradicts goes first",
        ),
    ],
)
def test_later_interpretations_take_doubtful_words_for_data(compiler, tmp_path, words, pointers):
    words = {X: ARRAY.start + 4096, SCALE: 1, Y: ARRAY.start, SIZES: 1, ROWS: 1, FLAG: 1} | words
    kernel = LoadedKernel("k", [Module(vendor_code(compiler, Kernel(SOURCE, "k")).cubin)], [])
    memory = SimpleNamespace(at=Spans([LOW]).at, read=lambda span: np.zeros(span.size_bytes, "u1"))
    recorder = Recorder(memory, {}, [])
    recorder.note(Allocated(ARRAY))
    recorder.note(Allocated(ACROSS))
    recorder.note(Launched(kernel, (1, 1, 1), (1, 1, 1), 0, (struct.pack("<6Q", *words.values()),)))
    recording = Recording(tuple(recorder.steps), tuple(recorder.blocks))
    (launch,) = recording.steps
    buffers = [Buffer(block.key, Role.SCRATCH, (1,), "uint8", 1) for block in recording.blocks]
    program = Program.of([KernelLaunch(kernel.code(), launch.call)], buffers)

    programs = list(interpretations(program, list(doubts_in(recording)), tmp_path))
    arguments = [each.arguments[0] for each in programs]
    assert [[pointer.at for pointer in argument.pointers] for argument in arguments] == pointers
    for each, argument, places in zip(programs, arguments, pointers, strict=True):
        assert {buffer.name for buffer in each.buffers} == set(argument.buffer_names)
        assert struct.unpack("<6Q", argument.data) == tuple((words | dict.fromkeys(places, 0)).values())


@pytest.mark.parametrize(
    ("test", "flag"),
    [
        ("def test_it(gpuperf):\n    gpuperf(make())", "--gpuperf"),
        ("def test_it():\n    make()()", "--gpuperf-capture=twice"),
    ],
    ids=["a callable", "no fixture"],
)
def test_a_replay_that_fails_for_a_false_pointer_is_tried_without_it(project, simulated, monkeypatch, test, flag):
    def observe(program, most_bytes, observe=simulated.observe):
        if program.is_replayable and program.arguments[-1].pointers:
            raise DeviceFaultError("an illegal memory access")
        return observe(program, most_bytes)

    monkeypatch.setattr(simulated, "observe", observe)
    make = """
        import struct
        from support import library

        def make():
            x, twice = library.array(np.arange(4096)), library.Kernel(extra=", long long unused")
            return lambda: twice(x, more=[struct.pack("<Q", x.span.start + 1)])
        """
    project.tests(make, test)
    assert "not captured" not in project.update(flag).ends("new").output
    assert project.run(flag, "--gpuperf-strict").build()["gated_on"] == "binary"

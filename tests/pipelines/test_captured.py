"""`lift` on programs as a capture leaves them."""

from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
from support.building import nvcc_output

from pytest_gpuperf.devices.cpu.device import Cpu
from pytest_gpuperf.errors import InputError
from pytest_gpuperf.model.arguments import Address, Argument, Pointer
from pytest_gpuperf.model.buffers import Buffer, Role
from pytest_gpuperf.model.program import Program
from pytest_gpuperf.model.steps import CONSTANT_SECTION, Call, Copy, Fill, KernelLaunch, Variable
from pytest_gpuperf.pipelines import lift
from pytest_gpuperf.pipelines.captured import job_of
from pytest_gpuperf.pipelines.lift import Lift
from pytest_gpuperf.pipelines.vendor import Vendor
from pytest_gpuperf.toolchain.extraction import kernel_code

SOURCE = """
__constant__ float gain;
struct Pair { float* y; const float* x; };
extern "C" {
__global__ void add_to(Pair p, float a) { p.y[threadIdx.x] += a * p.x[threadIdx.x]; }
__global__ void carry(float* y, const float* x) { for (int i = 0; i < 8; i++) y[i] = x[i] * 3 + 1; }
__global__ void amplify(float* y) { y[threadIdx.x] *= gain; }
__global__ void stamp(long long* y) { *y = clock64(); }
__global__ void gather(float* y) { atomicAdd(y, 0.1f * threadIdx.x); }
}
"""
N, SM_COUNT = 64, 132
SIZE_BYTES = 4 * N
X = np.random.default_rng(0).standard_normal(N, dtype=np.float32)
BUFFERS = (
    Buffer("x", Role.INPUT, (N,), "float32", SIZE_BYTES),
    Buffer("temporaries", Role.SCRATCH, (2 * SIZE_BYTES,), "uint8", 2 * SIZE_BYTES),
    Buffer("y", Role.OUT, (N,), "float32", SIZE_BYTES),
)
INPUT, TEMPORARY, OUTPUT = Address("x"), Address("temporaries", SIZE_BYTES), Address("y")


@pytest.fixture
def launch(compiler, tmp_path):
    source = tmp_path / "library.cu"
    source.write_text(SOURCE)
    module = nvcc_output(compiler, source, "cubin").read_bytes()

    def make(entry, threads, *values, is_closed=False):
        """A value is a float, or a list of the addresses in one parameter."""
        code = replace(kernel_code(module, entry), is_closed=is_closed)
        arguments = tuple(argument(f"parameter {number}", value) for number, value in enumerate(values, start=1))
        return KernelLaunch(code, Call((1, 1, 1), (threads, 1, 1), 0, arguments))

    return make


def lift_captured(program, pipeline, compiler, sm_count):
    return pipeline.build(job_of(program, compiler, sm_count))


def argument(name, value):
    if isinstance(value, float):
        return Argument(name, np.float32(value).tobytes())
    pointers = tuple(Pointer(8 * index, address) for index, address in enumerate(value))
    return Argument(name, bytes(8 * len(value)), pointers)


def captured(*steps, setup=()):
    return Program(steps, BUFFERS, setup, captured_from="forward")


def output(compiler, program):
    with closing(Cpu(compiler.cache_dir, 20, 20)) as cpu, cpu.bench({"x": X.view(np.uint8)}) as bench:
        return bench.observe(program).outputs["y"][0].tobytes()


def test_a_lifted_program_keeps_its_other_steps_and_its_bits(compiler, launch):
    program = captured(
        Fill(TEMPORARY, b"\0", SIZE_BYTES),
        launch("add_to", N, [TEMPORARY, INPUT], 0.3, is_closed=True),
        Copy(OUTPUT, TEMPORARY, SIZE_BYTES),
        launch("add_to", N // 2, [OUTPUT, TEMPORARY], 1.7, is_closed=True),
        launch("carry", 1, [OUTPUT], [INPUT]),
    )
    product = lift_captured(program, Lift(), compiler, SM_COUNT)
    lifted = product.program
    assert (product.fallback, product.left_alone, product.is_exact) == (None, (), True)
    assert (lifted.captured_from, lifted.buffers) == ("forward", BUFFERS)
    assert (lifted.steps[0], lifted.steps[2]) == (program.steps[0], program.steps[2])
    assert [(code.kernel, code.is_closed) for code in lifted.codes] == [("add_to", True), ("carry", False)]
    assert not {code.cubin for code in lifted.codes} & {code.cubin for code in program.codes}
    assert output(compiler, lifted) == output(compiler, program)


def test_temporaries_may_overlap(compiler, launch):
    one_further = replace(TEMPORARY, offset_bytes=TEMPORARY.offset_bytes + 4)
    program = captured(
        Copy(TEMPORARY, INPUT, SIZE_BYTES),
        launch("carry", 1, [one_further], [TEMPORARY]),
        Copy(OUTPUT, TEMPORARY, SIZE_BYTES),
    )
    product = lift_captured(program, Lift(), compiler, SM_COUNT)
    assert product.fallback is None
    assert output(compiler, product.program) == output(compiler, program)


def test_kernels_that_cannot_be_lifted_stay_as_they_are(compiler, launch):
    steps = launch("stamp", 1, [TEMPORARY]), launch("amplify", N, [OUTPUT]), launch("carry", 1, [OUTPUT], [INPUT])
    product = lift_captured(captured(*steps), Lift(falls_back=False), compiler, SM_COUNT)
    assert (product.fallback, product.is_exact) == (None, True)
    assert [new == old for new, old in zip(product.program.steps, steps, strict=True)] == [True, True, False]
    assert product.left_alone[0].startswith("stamp: `CS2R")
    assert product.left_alone[1].startswith("amplify: it may use variables")


def test_a_kernel_whose_module_the_host_writes_to_stays(compiler, launch):
    setup = (Copy(Variable(0, "gain", CONSTANT_SECTION, 0), argument("gain", 2.0), 4),)
    program = captured(launch("carry", 1, [OUTPUT], [INPUT]), setup=setup)
    assert lift_captured(program, Lift(), compiler, SM_COUNT).program == program


def test_lifted_atomics_need_not_give_the_same_bits(compiler, launch):
    product = lift_captured(captured(launch("gather", N, [OUTPUT])), Lift(), compiler, SM_COUNT)
    assert (product.fallback, product.is_exact) == (None, False)


@pytest.mark.parametrize(
    ("limit", "value", "reason"),
    [("MOST_CAPTURED_INSTRUCTIONS", 8, "at most 8 are lifted"), ("LIMIT_S", 0.01, "took over 0.01 s")],
)
def test_it_falls_back_if_every_kernel_is_past_a_limit(compiler, launch, tmp_path, monkeypatch, limit, value, reason):
    monkeypatch.setattr(lift, limit, value)
    program, uncached = captured(launch("carry", 1, [OUTPUT], [INPUT])), compiler.caching_in(tmp_path)
    product = lift_captured(program, Lift(), uncached, SM_COUNT)
    assert product.program == program
    assert reason in product.fallback
    with pytest.raises(InputError, match=reason):
        lift_captured(program, Lift(falls_back=False), uncached, SM_COUNT)


def test_a_program_with_no_launch_falls_back(compiler):
    program = captured(Copy(OUTPUT, INPUT, SIZE_BYTES))
    product = lift_captured(program, Lift(), compiler, SM_COUNT)
    assert (product.program, product.fallback) == (program, "it launches no kernel")


def test_the_vendor_build_of_its_job_is_the_program(compiler, launch):
    program = captured(launch("amplify", N, [OUTPUT], is_closed=True), Fill(OUTPUT, b"\0", 4))
    assert Vendor().build(job_of(program, compiler, SM_COUNT)).program == program

import os
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest
from support.building import builder_of, builds_of
from support.triton_project import IMPORTS, triton, triton_test, twice_triton

from pytest_gpuperf import GpuperfError, InOut, Kernel, Out
from pytest_gpuperf.toolchain.code_hash import code_hashes
from pytest_gpuperf.toolchain.cubin import read_cubin

tl = triton.language
OFFSET = tl.constexpr(2)


@triton.jit
def scale(x, y, n, stride, factor, bias, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    value = tl.load(x + at * stride, mask=at < n) * factor
    if bias is not None:
        value += tl.load(bias + at, mask=at < n)
    tl.store(y + at, value, mask=at < n)


def vendor_step(compiler, launch, arch="sm_90"):
    return builds_of(compiler, launch, pipelines=("vendor",), arch=arch)["vendor"].program.steps[0]


@pytest.mark.parametrize(("n", "stride"), [(4096, 1), (4001, 3)])
def test_the_code_is_what_tritons_own_launcher_compiles(compiler, monkeypatch, tmp_path, n, stride):
    x, y = np.zeros(n * stride, "f2"), Out(n, "f2")
    step = vendor_step(compiler, Kernel(scale)(8, (x, y, n, stride, 0.5, None), BLOCK=512, num_warps=2))
    target = triton.backends.compiler.GPUTarget("cuda", 90, 32)
    card = SimpleNamespace(
        get_current_device=lambda: "stand-in", get_current_stream=lambda device: 0, get_current_target=lambda: target
    )
    monkeypatch.setattr(triton.runtime.jit, "driver", SimpleNamespace(active=card))
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    tensor = triton.MockTensor(tl.float16)
    own = scale.warmup(tensor, tensor, n, stride, 0.5, None, BLOCK=512, num_warps=2, grid=(8,))
    assert step.code.code_hash == code_hashes(read_cubin(own.kernel), ["scale"])["scale"]
    assert (step.call.block, step.call.shared_mem) == ((64, 1, 1), own.metadata.shared)


def test_constants_none_and_ones_are_not_passed(compiler):
    step = vendor_step(compiler, Kernel(scale)(1, (np.zeros(9, "f"), Out(9, "f"), np.int64(9), 1, 0.5, None, 16)))
    assert [(a.name, a.whole_buffer or a.data) for a in step.call.arguments] == [
        ("x", "x"),
        ("y", "y"),
        ("n", np.int32(9).tobytes()),
        ("factor", np.float32(0.5).tobytes()),
        ("global_scratch", bytes(8)),
        ("profile_scratch", bytes(8)),
    ]


def test_each_dtype_is_another_kernel_and_launches_alike_share_one(compiler):
    def launch(dtype):
        return Kernel(scale)(1, (np.zeros(16, dtype), InOut(np.zeros(16, dtype)), 16, 1, 2.0, None), BLOCK=16)

    launches = [launch(dtype) for dtype in ("f4", "f2", ml_dtypes.bfloat16, "f4")]
    program = builds_of(compiler, launches, pipelines=("vendor",))["vendor"].program
    assert (len(program.steps), len(program.codes)) == (4, 3)


def test_each_8_bit_float_is_another_kernel(compiler):
    @triton.jit
    def widen(x, y):
        tl.store(y + tl.arange(0, 64), tl.load(x + tl.arange(0, 64)).to(tl.float32))

    dtypes = "float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz"
    launches = [Kernel(widen)(1, x=np.zeros(64, dtype), y=Out(64, "f")) for dtype in dtypes]
    assert len({vendor_step(compiler, launch, "gfx942").code.code_hash for launch in launches}) == 4


@pytest.mark.parametrize("library", ["numpy", "torch"])
def test_a_grid_may_compare_a_dtype_with_its_librarys(compiler, library):
    half = pytest.importorskip(library, reason="needs PyTorch: pip install torch").float16

    def grid(meta):
        return 1 + (meta["x"].dtype == half), meta["x"].dim()

    launches = [Kernel(scale)(grid, (np.zeros((4, 4), d), Out(16, d), 16, 1, 2.0, None, 16)) for d in ("f2", "f4")]
    assert [vendor_step(compiler, launch).call.grid for launch in launches] == [(2, 2, 1), (1, 2, 1)]


def test_a_global_that_has_changed_is_refused_as_by_triton(compiler, monkeypatch):
    @triton.jit
    def fill(y):
        tl.store(y, OFFSET)

    launch = Kernel(fill)(1, (Out(1, "i"),))
    vendor_step(compiler, launch)
    monkeypatch.setitem(globals(), "OFFSET", tl.constexpr(3))
    with pytest.raises(GpuperfError, match=r"the global OFFSET was .*2.* and has changed since"):
        vendor_step(compiler, launch)


def test_the_default_is_the_first_configuration_that_the_hardware_can_run(compiler):
    @triton.jit
    def product(a, b, c, K: tl.constexpr):
        tl.static_assert(K <= 128)
        side, inner = tl.arange(0, 32), tl.arange(0, K)
        total = tl.zeros((32, 32), tl.float32)
        for step in range(8):
            left = tl.load(a + (step * 32 + side[:, None]) * K + inner[None, :])
            total += tl.dot(left, tl.load(b + (step * K + inner[:, None]) * 32 + side[None, :]))
        tl.store(c + side[:, None] * 32 + side[None, :], total)

    def launch(*choices):
        configs = [triton.Config({"K": k}, num_stages=stages) for k, stages in choices]
        arrays = np.zeros(1 << 15, "f"), np.zeros(1 << 15, "f"), Out((32, 32), "f")
        return Kernel(triton.autotune(configs, key=[])(product))(1, arrays)

    refused, large, small = (256, 2), (128, 4), (16, 2)
    for arch, first in (("sm_90", large), ("gfx942", small)):
        assert vendor_step(compiler, launch(refused, large, small), arch) == vendor_step(compiler, launch(first), arch)
    tuned = builder_of(compiler, launch(refused, small)).build({"product.num_warps": 2})
    assert tuned.program.steps[0].call.block == (64, 1, 1)
    with pytest.raises(GpuperfError, match="bytes of shared memory, where gfx942 has 65536"):
        vendor_step(compiler, launch(large, refused), "gfx942")


def test_a_configuration_that_needs_too_much_tensor_memory_does_not_fit(compiler):
    @triton.jit
    def product(a, b, c, SIDE: tl.constexpr):
        side, depth = tl.arange(0, SIDE), tl.arange(0, 16)
        first, second = tl.zeros((SIDE, SIDE), tl.float32), tl.zeros((SIDE, SIDE), tl.float32)
        for step in range(4):
            left, right = tl.load(a + side[:, None] * 16 + depth + step), tl.load(b + depth[:, None] * SIDE + side)
            first, second = tl.dot(left, right, first), tl.dot(left + 1, right, second)
        tl.store(c + side[:, None] * SIDE + side, first * second)

    arrays = np.zeros(1 << 13, "f2"), np.zeros(1 << 12, "f2"), Out((256, 256), "f")
    with pytest.raises(GpuperfError, match=r"needs 10\d\d columns of tensor memory, where sm_100 has 512"):
        vendor_step(compiler, Kernel(product)(1, args=arrays, constants={"SIDE": 256}, num_warps=8), "sm_100")


def test_a_descriptor_gets_its_scratch_memory_for_each_block(compiler):
    @triton.jit
    def copy(x, y, n):
        rows = tl.make_tensor_descriptor(x, [n, 64], [64, 1], [32, 64])
        at = (tl.program_id(0) * 32 + tl.arange(0, 32))[:, None] * 64 + tl.arange(0, 64)[None, :]
        tl.store(y + at, rows.load([tl.program_id(0) * 32, 0]))

    launch = Kernel(copy)(3, (np.zeros((96, 64), "f"), Out((96, 64), "f"), 96))
    scratch = builds_of(compiler, launch, pipelines=("vendor",))["vendor"].program.buffers[-1]
    assert (scratch.name, scratch.role, scratch.size_bytes) == ("global_scratch", "scratch", 3 * 128)


def test_tuples_flags_wide_numbers_and_keywords_arrive(project, checked_on):
    project.tests(
        IMPORTS,
        """
        @triton.jit
        def mixed(arrays, flag, large, half: tl.float16, count, step=3):
            at = tl.arange(0, 128)
            value = tl.load(arrays[0] + at) + half
            if flag:
                value += (large >> 33).to(tl.float32)
            tl.store(arrays[1] + at, value)
            tl.atomic_add(count, step)

        def test_mixed(gpuperf):
            x, y, count = np.arange(128, dtype="f"), Out(128, "f"), InOut(np.ones(1, "i"))
            gpuperf(Kernel(mixed)(2, ((x, y), True, 1 << 35, 0.5), count=count), reference={y: x + 4.5, count: 7})
        """,
    )
    project.run().ends("passed")


def test_heuristics_see_the_arrays_and_the_first_configuration_is_the_default(project, cpu):
    decorators = (
        "@triton.autotune([triton.Config({}, num_warps=w) for w in (2, 8)], key=['n'])\n"
        "@triton.heuristics({'BLOCK': lambda args: triton.next_power_of_2(args['x'].numel()) // 8})"
    )
    project.tests(twice_triton(decorator=decorators), triton_test(launch="waves_per_eu=2"))
    project.update("--gpuperf-arch=sm_90,gfx942")
    shapes = []
    project.edit_baselines(lambda entry: shapes.append((entry["launches"][0]["grid"], entry["launches"][0]["block"])))
    assert shapes == [([8, 1, 1], [128, 1, 1]), *[([8, 1, 1], [64, 1, 1])] * 2]


@pytest.mark.parametrize(
    ("test", "said"),
    [
        (triton_test(""), "twice() missing 1 required positional argument: 'BLOCK'"),
        (triton_test("BLOCK=256, num_wraps=4"), "`num_wraps` is neither an option of Triton nor one of its parameters"),
        (triton_test("BLOCK=256, num_warps=3"), "num_warps must be a power of 2"),
        (triton_test("BLOCK=256, num_ctas=2"), "num_ctas=2 needs a kind of launch that is not supported"),
        (triton_test("BLOCK=256, shared_mem=64"), "Triton chooses the block and shared_mem of twice"),
        (triton_test("constants=[256]"), "`constants` must be a dict"),
        (triton_test("constants={'BLOCK': 256}, BLOCK=128"), "`BLOCK` of twice is given both"),
        (triton_test(grid="lambda meta: meta['TILE']"), "the launch of twice: KeyError: 'TILE'"),
        (triton_test(grid="lambda meta: (4000 / 256,)"), "the grid must be a whole number"),
        (triton_test(args="(x, y, 4000, [16])"), "the launch of twice: TypeError"),
        (triton_test(name="twice, 'twice'"), "a Triton function is all that Kernel takes"),
        (triton_test(name="twice.fn"), "or a function under @triton.jit"),
    ],
    ids=range(12),
)
def test_a_launch_that_cannot_be_is_refused_with_the_reason(project, test, said):
    project.tests(twice_triton(), test)
    run = project.run().ends("invalid", fails=True)
    run.says(said)
    assert "Traceback" not in run.output


def test_a_compile_error_shows_the_line(project):
    project.tests(twice_triton(spoil="tl.store(y + at, missing)"), triton_test())
    project.run().ends("crashed", fails=True).says("does not compile for sm_90", "missing is not defined", "tl.store(")


def test_a_compiler_that_aborts_costs_one_test(project, monkeypatch):
    monkeypatch.setattr(triton, "compile", lambda *arguments: os.abort())
    project.tests(twice_triton(5), triton_test(), name="test_first.py")
    run = project.gate()
    assert run.verdicts == ["crashed", "new"]
    run.says("Triton's compiler crashed")


def test_the_interpreter_is_refused(project, monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    project.tests(twice_triton(), triton_test())
    project.run(subprocess=True).ends("invalid", fails=True).says("TRITON_INTERPRET")

"""Hopper's matrix products and attention are checked with no GPU, and a fault in each is found."""

import pytest
from support import REPOSITORY
from support.triton_project import IMPORTS

KERNELS = REPOSITORY / "kernels"
ARGUMENTS = "--gpuperf-arch=sm_90", "--gpuperf-pipelines=vendor", "--gpuperf-cpu-budget=60"

MASKED = """
@triton.jit
def product(a, b, c, m, n, k, SIDE: tl.constexpr, DEPTH: tl.constexpr):
    rows = tl.program_id(0) * SIDE + tl.arange(0, SIDE)[:, None]
    columns = tl.program_id(1) * SIDE + tl.arange(0, SIDE)[None, :]
    sums = tl.zeros((SIDE, SIDE), tl.float32)
    for start in range(0, k, DEPTH):
        inner = start + tl.arange(0, DEPTH)
        left = tl.load(a + rows * k + inner[None, :], mask=(rows < m) & (inner[None, :] < k), other=0.0)
        right = tl.load(b + inner[:, None] * n + columns, mask=(inner[:, None] < k) & (columns < n), other=0.0)
        sums = tl.dot(left, right, sums)
    tl.store(c + rows * n + columns, sums, mask=(rows < m) & (columns < n))
"""
DESCRIBED = """
@triton.jit
def product(a, b, c, m, n, k, SIDE: tl.constexpr, DEPTH: tl.constexpr):
    left = tl.make_tensor_descriptor(a, [m, k], [k, 1], [SIDE, DEPTH])
    right = tl.make_tensor_descriptor(b, [k, n], [n, 1], [DEPTH, SIDE])
    result = tl.make_tensor_descriptor(c, [m, n], [n, 1], [SIDE, SIDE])
    row, column = tl.program_id(0) * SIDE, tl.program_id(1) * SIDE
    sums = tl.zeros((SIDE, SIDE), tl.float32)
    for start in range(0, k, DEPTH):
        sums = tl.dot(left.load([row, start]), right.load([start, column]), sums)
    result.store([row, column], sums.to(tl.float16))
"""
SPECIALIZED = DESCRIBED.replace("range(0, k, DEPTH)", "tl.range(0, k, DEPTH, warp_specialize=True)")


def edited(text, fault):
    if fault is None:
        return text
    assert text.count(fault[0]) == 1
    return text.replace(*fault)


def product_test(dtype="float16", side=64):
    return f"""
        def test_product(gpuperf):
            import ml_dtypes
            m, n, k = 144, 80, 208
            a, b = (gpuperf.rng.integers(-3, 4, shape).astype("{dtype}") for shape in ((m, k), (k, n)))
            grid, args = (triton.cdiv(m, {side}), triton.cdiv(n, {side})), (a, b, Out((m, n), "f2"), m, n, k)
            gpuperf(Kernel(product)(grid, args=args, SIDE={side}, DEPTH=32), reference=a.astype("f4") @ b.astype("f4"))
    """


def assert_checked(run, fault, checked_on):
    run.ends("wrong" if fault else "passed", fails=bool(fault))
    build = run.build()
    assert (build["checked_on"], build["checked_arch"], build["checked_blocks"]) == (checked_on, None, None)


@pytest.mark.parametrize(
    ("source", "fault"),
    [
        (MASKED, None),
        (MASKED, ("range(0, k, DEPTH)", "range(0, k - DEPTH + 1, DEPTH)")),
        (DESCRIBED, None),
        (DESCRIBED, ("b, [k, n]", "b, [k - 1, n]")),
    ],
    ids=["masks", "masks, ragged end left out", "descriptors", "descriptors, a row short"],
)
def test_a_triton_product(project, checked_on, source, fault):
    project.tests(IMPORTS, edited(source, fault), product_test())
    assert_checked(project.run(*ARGUMENTS), fault, checked_on)


@pytest.mark.nightly
@pytest.mark.parametrize(
    ("source", "dtype", "side"),
    [
        *((MASKED, dtype, 64) for dtype in ("float16", "float32", "float8_e4m3fn")),
        (DESCRIBED, "float16", 64),
        (SPECIALIZED, "float16", 128),
    ],
    ids=["float16", "float32", "float8", "descriptors", "specialized warps"],
)
def test_a_lifted_triton_product_gives_the_vendors_bits(project, checked_on, source, dtype, side):
    project.tests(IMPORTS, source, product_test(dtype, side))
    lifted = project.run("--gpuperf-pipelines=lift").ends("passed").build("lift")
    assert (lifted["checked_on"], lifted["fallback"], lifted["ulps_from_vendor"]) == (checked_on, None, 0)


def test_a_triton_product_for_blackwells_tensor_memory_is_checked_as_sm_90(project, cpu):
    project.tests(IMPORTS, MASKED, product_test())
    run = project.run("--gpuperf-arch=sm_100", "--gpuperf-pipelines=vendor").ends("passed")
    assert run.build()["checked_arch"] == "sm_90"


@pytest.mark.parametrize("fault", [None, ("sums * shrink[:, None]", "sums")], ids=["right", "sums not rescaled"])
def test_our_triton_attention(project, checked_on, fault):
    project.tests(
        edited((KERNELS / "fused" / "in_triton.py").read_text(), fault),
        """
        def test_attention(gpuperf):
            from scipy import special
            q, k, v = gpuperf.rng.standard_normal((3, 192, 64), dtype="f4").astype("f2")
            scores = np.where(np.tri(192, dtype=bool), q.astype("f4") @ k.T / 8, -np.inf)
            sizes = {"CAUSAL": True, "HEAD": 64, "QUERIES": 64, "KEYS": 32}
            launch = Kernel(flash_attention)((1, 3), args=(q, k, v, Out(q.shape, "f2"), 192), constants=sizes)
            gpuperf(launch, reference=special.softmax(scores, axis=1) @ v, atol=2e-3)
        """,
    )
    assert_checked(project.run(*ARGUMENTS), fault, checked_on)


def hopper_product(project, fault):
    for name in ("hopper.cuh", "matmul.cu"):
        project.write(name, edited((KERNELS / "hopper" / name).read_text(), fault if name == "matmul.cu" else None))
    project.tests("""
        from ml_dtypes import bfloat16
        from pytest_gpuperf import TensorMap

        def test_product(gpuperf):
            m, n, k = 264, 264, 328
            a, b = gpuperf.rng.standard_normal((2, m, k), dtype="f4").astype(bfloat16)
            arrays = {(128, 64): (a, b), (64, 64): (Out((m, n), bfloat16),)}
            maps = [TensorMap(array, box, swizzle=128) for box in arrays for array in arrays[box]]
            matmul = Kernel("matmul.cu", "matmul", options=["-arch=sm_90a"])
            launch = matmul(4, 384, (*maps, m, n, k), shared_mem=224 * 1024 + 64, cluster=2)
            gpuperf(launch, reference=a.astype("f4") @ b.astype("f4").T)
    """)
    return project.run(*ARGUMENTS)


@pytest.mark.parametrize("fault", [None, ("depth + byte > 0", "true")], ids=["right", "sums carried over"])
def test_our_hopper_product(project, checked_on, fault):
    assert_checked(hopper_product(project, fault), fault, checked_on)


@pytest.mark.nightly
def test_expecting_too_few_bytes_is_a_deadlock(project, cpu):
    run = hopper_product(project, ("expecting(STAGE_BYTES)", "expecting(A_BYTES)"))
    run.ends("crashed", fails=True).says("bytes more than it was told to expect")


def test_descriptors_that_differ_within_a_warpgroup_are_a_crash(project, cpu):
    run = hopper_product(project, ("own_rows = threadIdx.x / 128", "own_rows = threadIdx.x / 32 % 2"))
    run.ends("crashed", fails=True).says("descriptors that differ within its warpgroup", "HGMMA")


@pytest.mark.parametrize(
    "fault",
    [
        ("if (thread == 0) wait_for_stores<PIECES_HELD - 1>();", ""),
        pytest.param(("wait_for_stores<PIECES_HELD - 1>", "wait_for_stores<PIECES_HELD>"), marks=pytest.mark.nightly),
    ],
    ids=["no wait", "short wait"],
)
def test_the_cpu_finds_its_races(project, cpu, fault):
    assert_checked(hopper_product(project, fault), fault, "cpu")

"""The passes that lay a nest over threads: the launch that each gives, and the vendor's bits."""

from dataclasses import asdict

import numpy as np
import pytest
from random_kernels.nests import write_source
from restructuring import compare, prepare
from restructuring import emulated as emulated_cases
from support.building import builder_of, nvcc_output
from support.nests import by_rows, elementwise, emulated, flat, floats, hopping, one_turn, product, ragged, restructurer

from pytest_gpuperf import Out
from pytest_gpuperf.pipelines.fitting import product_of
from pytest_gpuperf.pipelines.restructure import Restructure
from pytest_gpuperf.pipelines.specialize import Specialize
from pytest_gpuperf.sass import dialect as sass
from pytest_gpuperf.sass.plans import Change, Offer
from pytest_gpuperf.sass.restructure.pipeline import OPENED, PARALLEL_LOOPS
from pytest_gpuperf.sass.restructure.regrouping import RegroupThreads
from pytest_gpuperf.sass.restructure.spreading import SpreadLoops
from pytest_gpuperf.sass.restructure.staging import StageOperands

EXTREMES = np.resize(np.array([0, 1, -1, 6, 7, -7, 2**31 - 1, -(2**31), 12345678], "i4"), 100)
# A launch, the form of its loops, its layout; then the new blocks and threads, and what its PTX has.
CASES = {
    "split": (elementwise("scale", 1000, block=512), (), RegroupThreads((1,), (32,)), (32, 32), "ld.global.nc.b32"),
    "merged": (elementwise("scale", 1003), (), RegroupThreads((4,), (64,)), (5, 64), "st.global.v4"),
    "interleaved": (elementwise("scale", 1003), (), RegroupThreads((4,), (64,), 0, True), (6, 64), "+384]"),
    "with edges": (elementwise("smooth", 1000), (), RegroupThreads((4,), (64,)), (5, 64), "st.global.v4"),
    "a flat index": (elementwise("transpose", 36 * 21, 36), (), RegroupThreads((4, 2), (8, 4)), (8, 32), ".nc.v4"),
    "a stride": (
        flat("strided", 128, floats(1001), Out(1001, "f4"), 1001),
        (PARALLEL_LOOPS,),
        RegroupThreads((2,), (64,)),
        (9, 64),
        "st.global.v2",
    ),
    "divided": (
        flat("quotients", 100, EXTREMES, Out(100, "i4"), 100, -7),
        (),
        RegroupThreads((1,), (32,)),
        (4, 32),
        "mul.hi",
    ),
    "early exits": (by_rows("until_negative", 101, 50), (), RegroupThreads((2,), (32,)), (3, 32), "bra"),
    "a counter that ends at zero": (one_turn(1 << 24), (), SpreadLoops(8, 4, 64), (8, 64), "bar.warp.sync"),
    "a counter that wraps": (hopping("hops", 0xF0000000, 0x3779B97F), (), RegroupThreads((1,), (32,)), (2, 32), "bra"),
    "long limits": (
        flat("at_least_once", 64, floats(64), np.resize([-(2**63), -1, 0, 1, 2, 64], 64), Out(64, "f4"), 64),
        (),
        SpreadLoops(8, 4, 64),
        (8, 64),
        "bar.warp.sync",
    ),
    "spread": (by_rows("row_sums", 37, 212), (), SpreadLoops(8, 4, 64), (5, 64), "bar.warp.sync"),
    "ragged rows": (ragged(37, 300), (), SpreadLoops(8, 4, 64), (5, 64), "bar.warp.sync"),
    "a scan": (by_rows("running_sums", 37, 203, writes_rows=True), (), SpreadLoops(32, 2, 64), (19, 64), "st.shared"),
    "kept sums": (by_rows("sums_in_memory", 37, 100), (), SpreadLoops(4, 4, 64), (3, 64), "ld.shared.v4"),
    "a branch": (by_rows("positive_roots", 37, 100), (OPENED,), SpreadLoops(16, 2, 64), (10, 64), "bar.warp.sync"),
    "staged": (product(45, 70, 43), (), StageOperands((4, 2), (8, 8), 8), (9, 64), "bar.sync"),
    "staged under a branch": (
        by_rows("some_row_sums", 70, 100),
        (),
        StageOperands((1,), (32,), 16),
        (3, 32),
        "bar.red",
    ),
    "staged rows": (by_rows("row_sums", 70, 100), (), StageOperands((1,), (32,), 16), (3, 32), "bar.sync"),
}
# Between them, these have each change.
SEEDS = [11, 29, 32, 35]


@pytest.mark.parametrize("name", CASES)
def test_a_layout_gives_its_launch_and_the_vendors_bits(compiler, name):
    launch, form, layout, sizes, instruction = CASES[name]
    builder = builder_of(compiler, launch)
    made = restructurer(compiler, launch).build(Offer(name, 0, form, layout.name, asdict(layout)))
    assert (made.blocks, made.threads) == sizes
    assert instruction in made.ptx
    job = builder.job
    rebuilt = product_of(job, [Restructure(Specialize()).assembled(job, 0, launch.kernel.name, made)]).program
    wanted, got = emulated(compiler, builder.workload.contents, [job.program([job.vendor_codes(0)]), rebuilt])
    assert got == wanted


def test_lanes_wait_after_reading_a_chains_results(compiler):
    """The next loop may fill the same shared memory. A comparison of bits would hardly ever show that race."""
    made = restructurer(compiler, by_rows("running_sums", 32, 64, writes_rows=True))
    kernel = made.kernel(made.option(Offer("", 0, (), SpreadLoops.name, asdict(SpreadLoops(8, 2, 64)))))
    shared = [op for op in kernel.walk() if isinstance(op, sass.SyncWarp) or sass.text(op, "space") == "shared"]
    assert [type(op) for op in shared[-2:]] == [sass.Load, sass.SyncWarp]


def test_random_nests_give_the_vendors_bits_on_the_cpu(compiler):
    cases = emulated_cases(SEEDS, "sm_90", compiler.cache_dir)
    assert [(case.seed, case.problems) for case in cases if case.problems or not case.programs] == []
    assert set().union(*(case.changes for case in cases)) == set(Change)


@pytest.mark.nightly
def test_a_thousand_random_nests_are_valid_cuda(compiler, tmp_path):
    write_source(range(20000, 21000), tmp_path / "nests.cu")
    assert nvcc_output(compiler, tmp_path / "nests.cu", "cuda").exists()


@pytest.mark.gpu
def test_random_nests_give_the_vendors_bits_on_a_gpu(compiler, real_gpu):
    for case in prepare(SEEDS, real_gpu.hardware.arch, compiler.cache_dir):
        compare(real_gpu.bench(case.contents, 20), case)
        assert (case.problems, bool(case.programs)) == ([], True), case.seed

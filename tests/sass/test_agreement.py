import numpy as np
import pytest
from agreement import difference, differences, prepare, recorded, run_on
from support import DATA, OTHER_GENERATIONS

ARCHS = ["sm_90", "sm_80"]
RECORDED = dict(np.load(DATA / "random-outputs.npz"))
SEEDS = RECORDED["seeds"].tolist()
# Between them these have every opcode that any recorded kernel has, and those that meet a bug in ptxas.
COVERING = [5, 9, 12, 17, 18, 21, 23, 24, 25, 26, 268, 475, 790, 896, 2862, 4351]
OTHERS = [seed for seed in SEEDS if seed not in COVERING]
BATCH = 8  # kernels in a file


def batches(seeds, marks=()):
    starts = range(0, len(seeds), BATCH)
    return [pytest.param(seeds[start : start + BATCH], marks=marks, id=f"from {seeds[start]}") for start in starts]


@pytest.mark.parametrize("seeds", batches(COVERING) + batches(OTHERS, pytest.mark.nightly))
def test_random_kernels_and_their_lifted_builds_give_on_the_cpu_what_a_gpu_gave(compiler, seeds):
    for case in prepare(seeds, ARCHS, None, compiler.cache_dir):
        assert (case.refusal, len(case.outputs)) == (None, 6), case.seed
        assert differences(case, recorded(RECORDED, case.seed)) == {}, case.seed


@pytest.mark.parametrize("arch", OTHER_GENERATIONS)
@pytest.mark.parametrize("seeds", batches([3, 18]) + batches(SEEDS, pytest.mark.nightly))
def test_code_for_other_generations_gives_on_the_cpu_what_sm_90s_gave_on_a_gpu(compiler, seeds, arch):
    for case in prepare(seeds, [arch], None, compiler.cache_dir):
        assert (case.refusal, len(case.outputs)) == (None, 3), case.seed
        assert differences(case, recorded(RECORDED, case.seed)) == {}, case.seed


@pytest.mark.gpu
def test_random_kernels_agree_with_their_lifted_builds_on_a_gpu(compiler, real_gpu):
    for case in prepare(range(1000, 1008), ARCHS, real_gpu.hardware.arch, compiler.cache_dir):
        wanted = run_on(real_gpu, case)
        assert (case.refusal, len(case.outputs), differences(case, wanted)) == (None, 6, {}), case.seed


@pytest.mark.parametrize(("name", "bit", "is_emulated"), [("hashes", 0, True), ("near", 0, False), ("near", 8, True)])
def test_the_comparison_notices_one_bit(name, bit, is_emulated):
    wanted = recorded(RECORDED, 0)
    changed = wanted[name].copy()
    changed.view(np.uint32)[0] ^= 1 << bit
    assert name in difference({name: changed}, wanted, is_emulated=is_emulated)

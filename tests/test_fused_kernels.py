"""What the gate on kernels/test_fused.py does not show."""

import runpy
from collections import Counter

import pytest
from support import REPOSITORY

FUSED = REPOSITORY / "kernels" / "fused"


@pytest.mark.gpu
def test_flash_attention_takes_a_length_whose_scores_would_not_fit_on_the_card(project, gpu):
    """They would take 550 GB. Queries and keys repeat, so that the reference is short; values do not."""
    pytest.importorskip("triton", reason="needs triton: pip install triton")
    project.tests(
        f"""
        import runpy
        from scipy import special

        def test_long(gpuperf):
            tokens, period = 1 << 19, 256
            q, k = gpuperf.rng.standard_normal((2, period, 128), dtype="f4").astype("f2")
            v = gpuperf.rng.standard_normal((tokens, 128), dtype="f4").astype("f2")
            weights = special.softmax(q.astype("f8") @ k.T / 128**0.5, axis=1)
            expected = weights @ v.reshape(-1, period, 128).mean(axis=0, dtype="f8")
            q, k, expected = (np.tile(array, (tokens // period, 1)) for array in (q, k, expected))
            grid, args = (1, tokens // 128), (q, k, v, Out(v.shape, "f2"), tokens)
            cuda = Kernel({str(FUSED / "flash_attention.cu")!r}, "flash_attention<half, false>")
            triton = Kernel(runpy.run_path({str(FUSED / "in_triton.py")!r})["flash_attention"])
            rival = triton(grid, args=args, CAUSAL=False, HEAD=128, QUERIES=128, KEYS=128, num_warps=8)
            gpuperf(cuda(grid, 128, args, shared_mem=65536), variants=dict(triton=rival), reference=expected, atol=5e-5)
        """
    )
    run = project.run("--gpuperf-pipelines=vendor", subprocess=True).ends("passed")
    assert run.tests[0]["array_bytes"] == 4 * 2**19 * 128 * 2


@pytest.mark.parametrize("blocks", [114, 132])
def test_the_megakernels_instructions_cover_each_row_once_and_cannot_deadlock(blocks):
    llama = runpy.run_path(str(FUSED / "llama.py"))
    instructions, starts, _ = llama["schedule"](2, blocks)
    places, counters, covered = list(starts[:-1]), Counter(), Counter()
    for _ in instructions:
        waiting = ((block, instructions[at]) for block, at in enumerate(places) if at < starts[block + 1])
        block, it = next((block, it) for block, it in waiting if counters[it["awaited"]] >= it["target"])
        places[block] += 1
        counters[it["signalled"]] += 1
        covered.update((it["layer"], it["operation"], it["first"] + row) for row in range(it["count"]))
    rows = {operation: shape[0] for operation, shape in llama["MATRICES"].items()}
    rows[llama["ATTEND"]] = llama["HEADS"] * llama["SPLITS"]
    assert covered == Counter((layer, op, row) for layer in range(2) for op in rows for row in range(rows[op]))

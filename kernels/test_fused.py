"""Kernels that gain by restructuring: several operations in one launch. Each races what it replaces."""

import runpy
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from ml_dtypes import bfloat16
from scipy import special

from pytest_gpuperf import Function, InOut, Kernel, Out, Scratch, as_graph

pytestmark = pytest.mark.fused

HEAD = 128
C_TYPES = {"float16": "half", "bfloat16": "__nv_bfloat16"}


@cache
def beside(name):
    return SimpleNamespace(**runpy.run_path(str(Path(__file__).parent / "fused" / name)))


def needs(package):
    return pytest.importorskip(package, reason=f"needs {package}: pip install {package}")


def in_triton(name):
    needs("triton")
    return Kernel(getattr(beside("in_triton.py"), name))


@pytest.mark.parametrize("rival", ["triton", "torch"])
def test_online_softmax(gpuperf, logits, rival):
    rows, cols = 1024, 32000
    x, y = logits(rows, cols, bfloat16), Out((rows, cols), bfloat16)
    if rival == "torch":
        other = Function(needs("torch").softmax)(x, dim=1)
    else:
        other = in_triton("online_softmax")(rows, args=(x, y, cols), constants={"BLOCK": 16384}, num_warps=16)
    gpuperf(
        Kernel("fused/online_softmax.cu", "online_softmax<__nv_bfloat16>")(rows, 1024, (x, y, cols)),
        variants={rival: other},
        reference=lambda: special.softmax(x.astype("f4"), axis=1),
        bytes_moved=2 * x.nbytes,
    )


class Attention:
    def __init__(self, gpuperf, heads, tokens, dtype, mask):
        self.gpuperf, self.dtype, self.causal = gpuperf, dtype, mask == "causal"
        self.q, self.k, self.v = gpuperf.rng.standard_normal((3, heads, tokens, HEAD), dtype=np.float32).astype(dtype)
        self.grid, self.args = (heads, tokens // 128), (self.q, self.k, self.v, Out(self.q.shape, dtype), tokens)
        self.flops = (2 if self.causal else 4) * heads * tokens**2 * HEAD

    def in_cuda(self):
        name = f"flash_attention<{C_TYPES[self.dtype]}, {str(self.causal).lower()}>"
        return Kernel("fused/flash_attention.cu", name)(self.grid, 128, self.args, shared_mem=64 * 1024)

    def in_triton(self):
        constants = {"CAUSAL": self.causal, "HEAD": HEAD, "QUERIES": 128, "KEYS": 128}
        return in_triton("flash_attention")(self.grid, args=self.args, constants=constants, num_warps=8, num_stages=3)

    def reference(self):
        def of_head(q, k, v):
            scores = q @ k.T / np.float32(np.sqrt(HEAD))
            if self.causal:
                scores[~np.tri(len(q), dtype=bool)] = -np.inf
            return special.softmax(scores, axis=1) @ v

        return np.stack(list(map(of_head, *(array.astype("f4") for array in (self.q, self.k, self.v)))))

    def race(self, variants):
        # Weights are rounded to the dtype before they multiply values of up to 5, whose sum may cancel.
        atol = {"float16": 2e-3, "bfloat16": 2e-2}[self.dtype]
        self.gpuperf(self.in_cuda(), variants=variants, reference=self.reference, atol=atol, flops=self.flops)


@pytest.mark.parametrize("mask", ["full", "causal"])
@pytest.mark.parametrize("dtype", C_TYPES)
class TestFlashAttention:
    def test_short(self, gpuperf, dtype, mask):
        """Small enough for the CPU to check whole."""
        attention = Attention(gpuperf, 2, 256, dtype, mask)
        attention.q[:, ::8] *= 16  # only large scores show a wrong running maximum
        attention.race({"triton": attention.in_triton()})

    def test_long(self, gpuperf, dtype, mask):
        torch, attention = needs("torch"), Attention(gpuperf, 16, 4096, dtype, mask)
        backends = torch.nn.attention

        @cache
        def hidden(tokens):
            return torch.full((tokens, tokens), -torch.inf, dtype=getattr(torch, dtype), device="cuda").triu(1)

        def unfused(q, k, v):
            if attention.causal:
                return torch.baddbmm(hidden(q.shape[1]), q, k.mT, alpha=HEAD**-0.5).softmax(-1) @ v
            return (q * HEAD**-0.5 @ k.mT).softmax(-1) @ v

        def flash(q, k, v):
            with backends.sdpa_kernel(backends.SDPBackend.FLASH_ATTENTION):
                fused = torch.nn.functional.scaled_dot_product_attention
                return fused(q[None], k[None], v[None], is_causal=attention.causal)

        rivals = {f.__name__: Function(f, "torch")(attention.q, attention.k, attention.v) for f in (unfused, flash)}
        attention.race({"triton": attention.in_triton(), **rivals})


def test_decode_step(gpuperf):
    """Of all 16 layers, for the token at position 1,000."""
    llama, layers, position, blocks = beside("llama.py"), 16, 1000, gpuperf.device.sm_count
    if gpuperf.device.arch != "sm_90":
        pytest.skip("its shared memory and its bulk copies are sized to sm_90")
    model = llama.Model.seeded(gpuperf.rng, layers)
    x, kv_cache, work = InOut(model.x), InOut(model.cache), Scratch(llama.ACTIVATION_FLOATS, np.float32)
    shared = model.weights, model.norms, model.rotation, kv_cache, x, work, position

    instructions, starts, counters = llama.schedule(layers, blocks)
    megakernel = Kernel("fused/megakernel.cu", "megakernel")(
        blocks,
        llama.THREADS + llama.LOADING_THREADS,
        (*shared, instructions, starts, Scratch(counters, np.uint32, fill=0)),
        shared_mem=llama.SHARED_BYTES,
        cooperative=True,
    )
    grids = {
        "product<QKV, 4>": llama.GROUPS * llama.GROUP_ROWS // 4,
        "attention": llama.HEADS * llama.SPLITS,
        "product<PROJECT, 4>": llama.WIDTH // 4,
        "product<GATE_UP, 4>": 2 * llama.MLP // 4,
        "product<DOWN, 2>": llama.WIDTH // 2,
    }
    kernels = [(Kernel("fused/decode_launches.cu", name), grid) for name, grid in grids.items()]
    launches = [kernel(grid, llama.THREADS, (*shared, layer)) for layer in range(layers) for kernel, grid in kernels]
    gpuperf(
        megakernel,
        variants={"launches": launches, "graph": as_graph(launches)},
        reference=lambda: dict(zip((x, kv_cache), model.step(position), strict=True)),
        # A new key or value may round the other way in bfloat16, and later layers carry that on.
        rtol={x: 1e-3},
        atol={x: 1e-2, kv_cache: 1e-3},
        bytes_moved=model.weights.nbytes + model.cache.nbytes * position // llama.CONTEXT,
    )

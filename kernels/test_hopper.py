"""A matrix product as libraries write one for Hopper: TMA descriptors, wgmma and clusters."""

import numpy as np
import pytest
from ml_dtypes import bfloat16

from pytest_gpuperf import Function, Kernel, Out, TensorMap

pytestmark = pytest.mark.hopper

matmul = Kernel("hopper/matmul.cu", "matmul", options=["-arch=sm_90a"])
CLUSTER, THREADS = 2, 384
# Four stages of 48 KB, four pieces of 8 KB, and eight barriers.
SHARED_BYTES = 224 * 1024 + 64


def cublas(a, b):
    return a @ b.T


@pytest.mark.parametrize(
    ("m", "n", "k", "beside_cublas"),
    [
        pytest.param(1000, 1208, 520, False, id="ragged"),
        pytest.param(4096, 4096, 4096, False, id="4096"),
        pytest.param(4096, 4096, 4096, True, id="torch"),
    ],
)
def test_matmul(gpuperf, m, n, k, beside_cublas):
    if gpuperf.device.arch != "sm_90":
        pytest.skip("only sm_90 has wgmma")
    if beside_cublas:
        pytest.importorskip("torch", reason="needs torch: pip install torch")
    a = gpuperf.rng.standard_normal((m, k), dtype=np.float32).astype(bfloat16)
    b = gpuperf.rng.standard_normal((n, k), dtype=np.float32).astype(bfloat16)
    c = Out((m, n), bfloat16)
    maps = [
        TensorMap(a, box=(128, 64), swizzle=128),
        TensorMap(b, box=(256 // CLUSTER, 64), swizzle=128),
        TensorMap(c, box=(64, 64), swizzle=128),
    ]
    blocks = gpuperf.device.sm_count // CLUSTER * CLUSTER
    gpuperf(
        matmul(blocks, THREADS, (*maps, m, n, k), shared_mem=SHARED_BYTES, cluster=CLUSTER),
        variants={"cublas": Function(cublas, "torch")(a, b)} if beside_cublas else {},
        reference=lambda: a.astype("f4") @ b.astype("f4").T,
        flops=2 * m * n * k,
    )

"""Kernels tuned by hand."""

import numpy as np
import pytest
from ml_dtypes import bfloat16
from scipy import special

from pytest_gpuperf import InOut, Kernel, Out, Scratch

pytestmark = pytest.mark.tuned


def test_matmul_tiled(gpuperf):
    m, n, k = 4096, 4096, 2048
    a = gpuperf.rng.standard_normal((m, k), dtype=np.float32)
    b = gpuperf.rng.standard_normal((k, n), dtype=np.float32)
    matmul = Kernel("tuned/matmul_tiled.cu", "matmul_tiled")
    gpuperf(
        matmul((n // 128, m // 128), 256, (a, b, Out((m, n), np.float32), n, k)),
        reference=lambda: a.astype("f8") @ b.astype("f8"),
        flops=2 * m * n * k,
    )


def test_matmul_tensor_core(gpuperf):
    n = 4096
    a, b = gpuperf.rng.standard_normal((2, n, n), dtype=np.float32).astype(np.float16)
    matmul = Kernel("tuned/matmul_tensor_core.cu", "matmul_tensor_core")
    gpuperf(
        matmul((n // 128, n // 128), 128, (a, b, Out((n, n), np.float16), n, n), shared_mem=96 * 1024),
        reference=lambda: a.astype("f4") @ b.astype("f4").T,
        flops=2 * n**3,
    )


def test_softmax(gpuperf, logits):
    rows, cols = 16384, 1024
    x = logits(rows, cols, bfloat16)
    softmax = Kernel("tuned/softmax.cu", f"softmax<__nv_bfloat16, {cols}>")
    gpuperf(
        softmax(rows // 4, (32, 4), (x, Out(x.shape, bfloat16), rows)),
        reference=lambda: special.softmax(x.astype("f4"), axis=1),
        bytes_moved=2 * x.nbytes,
    )


def test_layer_norm(gpuperf, activations):
    rows, cols = 16384, 768
    x = activations(rows, cols, np.float16)
    weight, bias = gpuperf.rng.standard_normal((2, cols)).astype(np.float16)
    layer_norm = Kernel("tuned/layer_norm.cu", f"layer_norm<half, {cols}>")

    def reference():
        centred = x - x.mean(1, dtype="f8", keepdims=True)
        return centred / np.sqrt(centred.var(1, keepdims=True) + 1e-5) * weight + bias

    gpuperf(
        layer_norm(rows // 4, (32, 4), (x, weight, bias, Out(x.shape, np.float16), rows, 1e-5)),
        reference=reference,
        bytes_moved=2 * x.nbytes,
    )


def test_reduce(gpuperf):
    x = gpuperf.rng.random(1 << 25, dtype=np.float32)
    blocks = 4 * gpuperf.device.sm_count
    partial, total = Scratch(blocks, np.float32), Out(1, np.float32)
    block_sums = Kernel("tuned/reduce.cu", "block_sums")
    gpuperf(
        [block_sums(blocks, 512, (x, partial, x.size)), block_sums(1, 512, (partial, total, blocks))],
        reference=lambda: x.sum(dtype="f8"),
        bytes_moved=x.nbytes,
    )


def test_scan(gpuperf):
    x = gpuperf.rng.integers(-100, 100, 1 << 24, dtype=np.int32)
    tiles = x.size // 8192
    status, tickets = Scratch(tiles, np.uint64, fill=0), Scratch(1, np.int32, fill=0)
    scan = Kernel("tuned/scan.cu", "scan")
    gpuperf(
        scan(tiles, 512, (x, Out(x.shape, np.int32), status, tickets)), reference=x.cumsum, bytes_moved=2 * x.nbytes
    )


def test_transpose(gpuperf):
    rows, cols = 2048, 8192
    x = gpuperf.rng.random((rows, cols), dtype=np.float32)
    transpose = Kernel("tuned/transpose.cu", "transpose")
    gpuperf(
        transpose((cols // 64, rows // 64), (16, 16), (x, Out((cols, rows), np.float32), rows, cols)),
        reference=lambda: x.T,
        rtol=0,
        bytes_moved=2 * x.nbytes,
    )


def test_histogram(gpuperf):
    """The smaller of two random bytes, so that some bins are far fuller than others."""
    data = np.minimum(*gpuperf.rng.integers(0, 256, (2, 1 << 26), dtype=np.uint8))
    histogram = Kernel("tuned/histogram.cu", "histogram")
    gpuperf(
        histogram(2 * gpuperf.device.sm_count, 1024, (data, InOut(np.zeros(256, np.uint32)), data.size)),
        reference=lambda: np.bincount(data, minlength=256),
        bytes_moved=data.nbytes,
    )

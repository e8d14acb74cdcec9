"""Kernels as a competent programmer would write them at first: one thread for each output or row."""

import numpy as np
import pytest
from scipy import ndimage, sparse, special

from pytest_gpuperf import Kernel, Out, Scratch

pytestmark = pytest.mark.textbook


def test_matmul(gpuperf):
    n = 2048
    a, b = gpuperf.rng.standard_normal((2, n, n), dtype=np.float32)
    matmul = Kernel("textbook/matmul.cu", "matmul")
    gpuperf(
        matmul((n // 32, n // 8), (32, 8), (a, b, Out((n, n), np.float32), n, n, n)),
        reference=lambda: a.astype("f8") @ b.astype("f8"),
        flops=2 * n**3,
    )


def test_conv2d(gpuperf):
    height, width, radius = 2160, 3840, 3
    image = gpuperf.rng.random((height, width), dtype=np.float32)
    weights = gpuperf.rng.standard_normal((2 * radius + 1,) * 2, dtype=np.float32)
    out = Out(image.shape, np.float32)
    conv2d = Kernel("textbook/conv2d.cu", "conv2d")
    gpuperf(
        conv2d((width // 32, height // 8), (32, 8), (image, weights, out, height, width, radius)),
        reference=lambda: ndimage.correlate(image.astype("f8"), weights, mode="constant"),
        flops=2 * image.size * weights.size,
    )


def test_attention(gpuperf):
    heads, tokens, dim = 12, 1024, 64
    q, k, v = gpuperf.rng.standard_normal((3, heads, tokens, dim), dtype=np.float32)
    scores, weights = (Scratch((heads, tokens, tokens), np.float32) for _ in range(2))
    out = Out(v.shape, np.float32)
    score, softmax, weigh = (
        Kernel("textbook/attention.cu", name) for name in ("attention_scores", "softmax", "attention_values")
    )
    gpuperf(
        [
            score((tokens // 32, tokens // 8, heads), (32, 8), (q, k, scores, tokens, dim)),
            softmax(heads * tokens // 128, 128, (scores, weights, heads * tokens, tokens)),
            weigh((dim // 32, tokens // 8, heads), (32, 8), (weights, v, out, tokens, dim)),
        ],
        reference=lambda: special.softmax(q.astype("f8") @ k.astype("f8").mT / dim**0.5, axis=-1) @ v.astype("f8"),
        flops=4 * heads * tokens**2 * dim,
    )


def test_softmax(gpuperf):
    """Not on `logits`: dividing a zero takes a slow path, so their two rows with outliers could set the time."""
    rows, cols = 16384, 1024
    x = gpuperf.rng.standard_normal((rows, cols), dtype=np.float32)
    softmax = Kernel("textbook/softmax.cu", "softmax")
    gpuperf(
        softmax(rows // 128, 128, (x, Out(x.shape, np.float32), rows, cols)),
        reference=lambda: special.softmax(x.astype("f8"), axis=1),
        bytes_moved=2 * x.nbytes,
    )


def test_layer_norm(gpuperf, activations):
    rows, cols = 16384, 768
    x = activations(rows, cols, np.float32)
    weight, bias = gpuperf.rng.standard_normal((2, cols), dtype=np.float32)
    layer_norm = Kernel("textbook/layer_norm.cu", "layer_norm")

    def reference():
        wide = x.astype("f8")
        return (wide - wide.mean(1, keepdims=True)) / np.sqrt(wide.var(1, keepdims=True) + 1e-5) * weight + bias

    gpuperf(
        layer_norm(rows // 128, 128, (x, weight, bias, Out(x.shape, np.float32), rows, cols, 1e-5)),
        reference=reference,
        bytes_moved=2 * x.nbytes,
    )


def test_gelu(gpuperf):
    x = gpuperf.rng.standard_normal((4096, 3072), dtype=np.float32)
    gelu = Kernel("textbook/gelu.cu", "gelu")

    def reference():
        wide = x.astype("f8")
        return 0.5 * wide * (1 + np.tanh(np.sqrt(2 / np.pi) * wide * (1 + 0.044715 * wide * wide)))

    gpuperf(
        gelu(x.size // 256, 256, (x, Out(x.shape, np.float32), x.size)), reference=reference, bytes_moved=2 * x.nbytes
    )


def test_stencil(gpuperf):
    n, rate = 256, 0.1
    u = gpuperf.rng.random((n, n, n))
    interior = np.pad(np.ones((n - 2,) * 3, bool), 1)
    heat_step = Kernel("textbook/stencil.cu", "heat_step")
    gpuperf(
        heat_step((n // 32, n // 4, n // 2), (32, 4, 2), (u, Out(u.shape, np.float64, where=interior), n, rate)),
        reference=lambda: u + rate * ndimage.laplace(u),
        bytes_moved=2 * u.nbytes,
    )


def test_spmv(gpuperf):
    """Rows of 8 to 24 entries near the diagonal, as a mesh gives."""
    rows = 1 << 19
    lengths = gpuperf.rng.integers(8, 25, rows)
    starts = np.concatenate([[0], lengths.cumsum()]).astype(np.int32)
    offsets = gpuperf.rng.integers(-2000, 2001, starts[-1])
    columns = ((np.repeat(np.arange(rows), lengths) + offsets) % rows).astype(np.int32)
    values = gpuperf.rng.standard_normal(starts[-1], dtype=np.float32)
    x = gpuperf.rng.standard_normal(rows, dtype=np.float32)
    spmv = Kernel("textbook/spmv.cu", "spmv")
    gpuperf(
        spmv(rows // 256, 256, (starts, columns, values, x, Out(rows, np.float32), rows)),
        reference=lambda: sparse.csr_array((values.astype("f8"), columns, starts), shape=(rows, rows)) @ x,
        bytes_moved=starts.nbytes + columns.nbytes + values.nbytes + 2 * x.nbytes,
    )

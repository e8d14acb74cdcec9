from math import ceil

import numpy as np
from ml_dtypes import bfloat16
from scipy import special

from pytest_gpuperf import InOut, Kernel, Out


def test_rotary_embedding(gpuperf):
    """Four prompts, packed end to end."""
    heads, head_dim, base = 28, 96, 10000.0
    positions = np.concatenate([np.arange(length, dtype=np.int32) for length in (1291, 77, 640, 993)])
    tokens = len(positions)
    q = gpuperf.rng.standard_normal((tokens, heads, head_dim), dtype=np.float32).astype(bfloat16)
    rotate = Kernel("attention/rotary_embedding.cu", "rotary_embedding")

    def reference():
        angle = positions[:, None, None] * base ** (-np.arange(0, head_dim, 2) / head_dim)
        cosine, sine = np.cos(angle), np.sin(angle)
        first, second = np.split(q.astype("f8"), 2, axis=-1)
        return np.concatenate([first * cosine - second * sine, second * cosine + first * sine], axis=-1)

    gpuperf(
        rotate(ceil(q.size / 2 / 256), 256, (InOut(q), positions, tokens, heads, head_dim, base)),
        reference=reference,
        bytes_moved=2 * q.nbytes,
    )


def test_paged_values(gpuperf):
    sequences, heads, kv_heads, head_dim, max_length, page_size = 13, 20, 5, 80, 1931, 16
    max_pages = ceil(max_length / page_size)
    pages = sequences * max_pages
    lengths = gpuperf.rng.integers(200, max_length + 1, sequences, dtype=np.int32)
    page_table = gpuperf.rng.permutation(pages).astype(np.int32).reshape(sequences, max_pages)
    cache = gpuperf.rng.standard_normal((pages, page_size, kv_heads, head_dim), dtype=np.float32).astype(np.float16)
    scores = gpuperf.rng.standard_normal((sequences, heads, max_length), dtype=np.float32)
    visible = np.arange(max_length) < lengths[:, None, None]
    weights = special.softmax(np.where(visible, scores, -np.inf), axis=-1)
    out = Out((sequences, heads, head_dim), np.float16)
    weigh = Kernel("attention/paged_values.cu", f"paged_values<{page_size}>")

    def reference():
        values = cache[page_table].reshape(sequences, -1, kv_heads, head_dim)[:, :max_length]
        grouped = weights.reshape(sequences, kv_heads, -1, max_length)
        return (grouped @ values.swapaxes(1, 2).astype("f8")).reshape(sequences, heads, head_dim)

    arguments = (out, weights, cache, page_table, lengths, heads, kv_heads, head_dim, max_length, max_pages)
    gpuperf(
        weigh((heads, sequences), 96, arguments),
        reference=reference,
        flops=2 * int(lengths.sum()) * heads * head_dim,
    )


def test_softmax_backward(gpuperf):
    batch, heads, tokens, scale = 3, 12, 577, 0.125
    rows = batch * heads * tokens
    scores, grad = gpuperf.rng.standard_normal((2, rows, tokens), dtype=np.float32)
    weights = special.softmax(scores, axis=1)
    backward = Kernel("attention/softmax_backward.cu", "softmax_backward")

    def reference():
        wide = weights.astype("f8")
        return scale * wide * (grad - (grad * wide).sum(1, keepdims=True))

    gpuperf(
        backward(rows, 128, (Out(grad.shape, np.float32), grad, weights, tokens, scale)),
        reference=reference,
        bytes_moved=3 * grad.nbytes,
    )

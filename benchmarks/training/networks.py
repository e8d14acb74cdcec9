"""One launch of each kernel in networks.cu."""

from pathlib import Path

import numpy as np
from ml_dtypes import bfloat16

from pytest_gpuperf import InOut, Kernel, Out
from training.common import Launches, blocks, signed, tiles

SOURCE = Path(__file__).with_suffix(".cu")
LAUNCHES = Launches()


@LAUNCHES.register
def conv_nchw(rng):
    batch, channels, filters, side, size = 8, 24, 48, 55, 3
    shape = {"batch": batch, "in_channels": channels, "out_channels": filters}
    shape |= {"height": side, "width": side, "size": size}
    images = signed(rng, batch, channels, side, side)
    weights = signed(rng, filters, channels, size, size)
    args = (images, weights, signed(rng, filters), Out((batch, filters, side, side), np.float32), shape)
    return Kernel(SOURCE, "conv_nchw")(blocks(batch * filters * side * side, 256), 256, args)


@LAUNCHES.register
def max_pool(rng):
    planes, side, window, stride = 1536, 111, 3, 2
    out_side = (side - window) // stride + 1
    block = (16, 16)
    out = Out((planes, out_side, out_side), np.float32)
    args = (signed(rng, planes, side, side), out, side, out_side, window, stride)
    return Kernel(SOURCE, "max_pool")((*tiles(out_side, out_side, block), planes), block, args)


@LAUNCHES.register
def rms_norm(rng):
    rows, cols = 6001, 2048
    x = signed(rng, rows, cols).astype(bfloat16)
    args = (x, signed(rng, cols).astype(bfloat16), Out(x.shape, bfloat16), rows, cols, 1e-6)
    return Kernel(SOURCE, "rms_norm")(blocks(rows, 128), 128, args)


@LAUNCHES.register
def causal_softmax(rng):
    heads, tokens = 20, 777
    scores = 4 * signed(rng, heads, tokens, tokens)
    args = (scores, Out(scores.shape, np.float32), heads, tokens)
    return Kernel(SOURCE, "causal_softmax")(blocks(heads * tokens, 256), 256, args)


@LAUNCHES.register
def cross_entropy(rng):
    rows, classes = 2000, 10_001
    targets = rng.integers(0, classes, rows, dtype=np.int32)
    args = (6 * signed(rng, rows, classes), targets, Out(rows, np.float32), rows, classes)
    return Kernel(SOURCE, "cross_entropy")(blocks(rows, 64), 64, args)


@LAUNCHES.register
def attention_by_query(rng):
    heads, tokens, dim = 48, 197, 32  # dim is the kernel's HEAD_DIM.
    q, k, v = signed(rng, 3, heads, tokens, dim)
    args = (q, k, v, Out(q.shape, np.float32), tokens, dim**-0.5)
    return Kernel(SOURCE, "attention_by_query")((blocks(tokens, 64), heads), 64, args)


@LAUNCHES.register
def rope(rng):
    tokens, heads, dim = 3001, 28, 128
    x = signed(rng, tokens, heads, dim).astype(np.float16)
    args = (InOut(x), heads, dim, 10_000.0)
    return Kernel(SOURCE, "rope")((tokens, heads), dim // 2, args)


@LAUNCHES.register
def bias_gradient(rng):
    rows, cols = 4096, 3072
    args = (signed(rng, rows, cols).astype(np.float16), Out(cols, np.float32), rows, cols)
    return Kernel(SOURCE, "bias_gradient")(blocks(cols, 128), 128, args)


@LAUNCHES.register
def embed_tokens(rng):
    batch, length, vocabulary, dim = 24, 509, 30_522, 384
    tokens = rng.integers(0, vocabulary, batch * length)
    table, positions = (signed(rng, rows, dim).astype(np.float16) for rows in (vocabulary, length))
    args = (tokens, table, positions, Out((tokens.size, dim), np.float16), tokens.size, length, dim)
    return Kernel(SOURCE, "embed_tokens")(blocks(tokens.size * dim, 256), 256, args)


@LAUNCHES.register
def scatter_add_rows(rng):
    rows, targets, dim = 150_001, 20_011, 72
    block = (32, 8)
    # Multiples of 1/64 make the sums exact, so the order of the atomics does not show.
    src = np.round(64 * signed(rng, rows, dim)) / 64
    index = rng.integers(0, targets, rows, dtype=np.int32)
    args = (src, index, InOut(np.zeros((targets, dim), np.float32)), rows, dim)
    return Kernel(SOURCE, "scatter_add_rows")((blocks(rows, block[1]), blocks(dim, block[0])), block, args)


@LAUNCHES.register
def top_k(rng):
    rows, cols, k = 40_009, 333, 10  # k is at most the kernel's MAX_K.
    args = (signed(rng, rows, cols), Out((rows, k), np.float32), Out((rows, k), np.int32), rows, cols, k)
    return Kernel(SOURCE, "top_k")(blocks(rows, 128), 128, args)


@LAUNCHES.register
def quantize_channels(rng):
    channels = 144
    x = signed(rng, 4, 57, 57, channels).astype(np.float16)
    scales = rng.uniform(0.006, 0.012, channels).astype(np.float32)
    args = (x, scales, Out(x.shape, np.int8), x.size, channels)
    return Kernel(SOURCE, "quantize_channels")(blocks(x.size, 256), 256, args)

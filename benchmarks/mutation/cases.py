"""The tests of `kernels/`, with their tolerances and edge values, at sizes that a CPU checks whole.

Where a kernel allows it, the size is no multiple of the block's, so that its bounds checks have work to do.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from ml_dtypes import bfloat16
from scipy import ndimage, sparse, special

from pytest_gpuperf import InOut, Kernel, Out, Scratch

CASES = {}  # by the file of their kernel


@dataclass
class Inputs:
    """The defaults are a test's. Other shapes and ranges only look for what a mutant changes."""

    folder: Path
    rng: np.random.Generator
    shape: int = 0
    scale: float = 1.0
    offset: float = 0.0
    is_plain: bool = False  # as a first draft of each test would have them, with no thought for what they can show

    def one_of(self, *shapes):
        return shapes[self.shape]

    def normal(self, *shape, dtype="f4"):
        return (self.rng.standard_normal(shape) * self.scale + self.offset).astype(dtype)

    def uniform(self, *shape, dtype="f4"):
        return (self.rng.random(shape) * self.scale + self.offset).astype(dtype)

    def logits(self, rows, cols, dtype="f4"):
        x = self.normal(rows, cols)
        if not self.is_plain:
            x[0] -= 200
            x[1, 0] = x[2, -1] = 200
        return x.astype(dtype)

    def activations(self, rows, cols, dtype="f4"):
        x = self.normal(rows, cols)
        if not self.is_plain:
            x += 3
            x[0] /= 1000
        return x.astype(dtype)


def case(file):
    """The function gets a maker of that file's kernels, and returns the launches and the arguments of `gpuperf`."""

    def register(function):
        CASES[file] = lambda given: function(lambda name: Kernel(given.folder / file, name), given)
        return function

    return register


def grid(sizes, block):
    return tuple(-(-size // side) for size, side in zip(sizes, block, strict=True))


def normalised(x, weight, bias):
    centred = x - x.mean(1, dtype="f8", keepdims=True)
    return centred / np.sqrt(centred.var(1, keepdims=True) + 1e-5) * weight + bias


def attend(q, k, v, visible=True):
    scores = q.astype("f8") @ k.astype("f8").mT / q.shape[-1] ** 0.5
    return special.softmax(np.where(visible, scores, -np.inf), axis=-1) @ v.astype("f8")


@case("textbook/matmul.cu")
def matmul(kernel, given):
    m, n, k = given.one_of((37, 70, 45), (64, 32, 129))
    a, b = given.normal(m, k), given.normal(k, n)
    launch = kernel("matmul")(grid((n, m), (32, 8)), (32, 8), (a, b, Out((m, n), "f4"), m, n, k))
    return launch, {"reference": a.astype("f8") @ b}


@case("textbook/conv2d.cu")
def conv2d(kernel, given):
    height, width, radius = given.one_of((37, 70, 3), (64, 32, 1))
    image, weights = given.uniform(height, width), given.normal(2 * radius + 1, 2 * radius + 1)
    arguments = image, weights, Out(image.shape, "f4"), height, width, radius
    launch = kernel("conv2d")(grid((width, height), (32, 8)), (32, 8), arguments)
    return launch, {"reference": ndimage.correlate(image.astype("f8"), weights, mode="constant")}


@case("textbook/attention.cu")
def attention(kernel, given):
    heads, tokens, dim = given.one_of((3, 45, 40), (2, 64, 96))
    q, k, v = given.normal(3, heads, tokens, dim)
    scores, weights = (Scratch((heads, tokens, tokens), "f4") for _ in range(2))
    block, out = (32, 8, 1), Out(v.shape, "f4")
    launches = [
        kernel("attention_scores")(grid((tokens, tokens, heads), block), block, (q, k, scores, tokens, dim)),
        kernel("softmax")(grid([heads * tokens], [128]), 128, (scores, weights, heads * tokens, tokens)),
        kernel("attention_values")(grid((dim, tokens, heads), block), block, (weights, v, out, tokens, dim)),
    ]
    return launches, {"reference": attend(q, k, v)}


@case("textbook/softmax.cu")
def softmax(kernel, given):
    rows, cols = given.one_of((150, 100), (256, 3))
    x = given.logits(rows, cols)
    launch = kernel("softmax")(grid([rows], [128]), 128, (x, Out(x.shape, "f4"), rows, cols))
    return launch, {"reference": special.softmax(x.astype("f8"), axis=1)}


@case("textbook/layer_norm.cu")
def layer_norm(kernel, given):
    rows, cols = given.one_of((150, 100), (256, 3))
    x, (weight, bias) = given.activations(rows, cols), given.normal(2, cols)
    launch = kernel("layer_norm")(grid([rows], [128]), 128, (x, weight, bias, Out(x.shape, "f4"), rows, cols, 1e-5))
    return launch, {"reference": normalised(x, weight, bias)}


@case("textbook/gelu.cu")
def gelu(kernel, given):
    x = given.normal(given.one_of(5000, 512))
    wide = x.astype("f8")
    launch = kernel("gelu")(grid([x.size], [256]), 256, (x, Out(x.shape, "f4"), x.size))
    return launch, {"reference": 0.5 * wide * (1 + np.tanh(np.sqrt(2 / np.pi) * wide * (1 + 0.044715 * wide * wide)))}


@case("textbook/stencil.cu")
def stencil(kernel, given):
    n, rate, block = given.one_of(37, 32), 0.1, (32, 4, 2)
    u, interior = given.uniform(n, n, n, dtype="f8"), np.pad(np.ones((n - 2,) * 3, bool), 1)
    out = Out(u.shape, "f8", where=interior) if given.is_plain else InOut(np.zeros_like(u))
    launch = kernel("heat_step")(grid(u.shape, block), block, (u, out, n, rate))
    return launch, {"reference": np.where(interior, u + rate * ndimage.laplace(u), 0)}


@case("textbook/spmv.cu")
def spmv(kernel, given):
    rows, shortest = given.one_of((300, 8), (512, 0))
    starts = np.concatenate([[0], given.rng.integers(shortest, 25, rows).cumsum()]).astype("i4")
    columns = given.rng.integers(0, rows, starts[-1], dtype="i4")
    values, x = given.normal(starts[-1]), given.normal(rows)
    launch = kernel("spmv")(grid([rows], [256]), 256, (starts, columns, values, x, Out(rows, "f4"), rows))
    return launch, {"reference": sparse.csr_array((values.astype("f8"), columns, starts), shape=(rows, rows)) @ x}


@case("tuned/matmul_tiled.cu")
def matmul_tiled(kernel, given):
    m, n, k = given.one_of((256, 384, 40), (128, 128, 8))
    a, b = given.normal(m, k), given.normal(k, n)
    launch = kernel("matmul_tiled")((n // 128, m // 128), 256, (a, b, Out((m, n), "f4"), n, k))
    return launch, {"reference": a.astype("f8") @ b}


@case("tuned/matmul_tensor_core.cu")
def matmul_tensor_core(kernel, given):
    m, n, k = given.one_of((256, 384, 320), (128, 128, 64))
    a, b = given.normal(m, k, dtype="f2"), given.normal(n, k, dtype="f2")
    arguments = a, b, Out((m, n), "f2"), n, k
    launch = kernel("matmul_tensor_core")((n // 128, m // 128), 128, arguments, shared_mem=96 * 1024)
    return launch, {"reference": a.astype("f4") @ b.astype("f4").T}


@case("tuned/softmax.cu")
def softmax_in_registers(kernel, given):
    rows, cols = given.one_of((37, 1024), (8, 256))
    x = given.logits(rows, cols, bfloat16)
    launch = kernel(f"softmax<__nv_bfloat16, {cols}>")(grid([rows], [4]), (32, 4), (x, Out(x.shape, bfloat16), rows))
    return launch, {"reference": special.softmax(x.astype("f4"), axis=1)}


@case("tuned/layer_norm.cu")
def layer_norm_in_registers(kernel, given):
    rows, cols = given.one_of((37, 768), (8, 256))
    x, (weight, bias) = given.activations(rows, cols, "f2"), given.normal(2, cols, dtype="f2")
    arguments = x, weight, bias, Out(x.shape, "f2"), rows, 1e-5
    launch = kernel(f"layer_norm<half, {cols}>")(grid([rows], [4]), (32, 4), arguments)
    return launch, {"reference": normalised(x, weight, bias)}


@case("tuned/reduce.cu")
def reduce(kernel, given):
    size, blocks = given.one_of((50_003, 6), (64, 1))
    x, partial, block_sums = given.uniform(size), Scratch(blocks, "f4"), kernel("block_sums")
    launches = [block_sums(blocks, 512, (x, partial, size)), block_sums(1, 512, (partial, Out(1, "f4"), blocks))]
    return launches, {"reference": x.sum(dtype="f8")}


@case("tuned/scan.cu")
def scan(kernel, given):
    tiles = given.one_of(40, 1)
    x = given.rng.integers(-100, 100, tiles * 8192, dtype="i4")
    arguments = x, Out(x.shape, "i4"), Scratch(tiles, "u8", fill=0), Scratch(1, "i4", fill=0)
    return kernel("scan")(tiles, 512, arguments), {"reference": x.cumsum()}


@case("tuned/transpose.cu")
def transpose(kernel, given):
    rows, cols = given.one_of((128, 192), (64, 64))
    x = given.uniform(rows, cols)
    launch = kernel("transpose")((cols // 64, rows // 64), (16, 16), (x, Out((cols, rows), "f4"), rows, cols))
    return launch, {"reference": x.T, "rtol": 0}


@case("tuned/histogram.cu")
def histogram(kernel, given):
    size, blocks = given.one_of((160_016, 3), (16, 1))
    data = np.minimum(*given.rng.integers(0, 256, (2, size), dtype="u1"))
    launch = kernel("histogram")(blocks, 1024, (data, InOut(np.zeros(256, "u4")), size))
    return launch, {"reference": np.bincount(data, minlength=256)}


@case("fused/online_softmax.cu")
def online_softmax(kernel, given):
    rows, cols, threads = given.one_of((3, 32000, 1024), (5, 1000, 64))
    x = given.logits(rows, cols, bfloat16)
    launch = kernel("online_softmax<__nv_bfloat16>")(rows, threads, (x, Out(x.shape, bfloat16), cols))
    return launch, {"reference": special.softmax(x.astype("f4"), axis=1)}


@case("fused/flash_attention.cu")
def flash_attention(kernel, given):
    heads, tokens, is_causal = given.one_of((2, 256, True), (1, 384, False))
    q, k, v = given.normal(3, heads, tokens, 128, dtype="f2")
    if not given.is_plain:
        q[:, ::8] *= 16
    flash = kernel(f"flash_attention<half, {str(is_causal).lower()}>")
    launch = flash((heads, tokens // 128), 128, (q, k, v, Out(q.shape, "f2"), tokens), shared_mem=64 * 1024)
    return launch, {"reference": attend(q, k, v, np.tri(tokens, dtype=bool) | (not is_causal)), "atol": 2e-3}

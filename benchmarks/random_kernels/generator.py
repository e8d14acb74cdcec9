"""A kernel and its launch from a seed. Only `random.random` is drawn on, which no Python release changes."""

import random
import re
from pathlib import Path

import numpy as np

from pytest_gpuperf import InOut, Kernel, Out
from random_kernels.expressions import APPROXIMATE, EXACT
from random_kernels.statements import ANYWHERE, TOGETHER

WORDS, BLOCKS, THREADS, STEPS = 512, 2, 64, 8
_TYPES = {"i": "unsigned", "l": "u64", "f": "float", "d": "double", "h": "half2", "b": "__nv_bfloat162", "p": "bool"}
_TABLES = {
    "i": "ints",
    "l": "((const u64*)ints)",
    "f": "floats",
    "d": "doubles",
    "h": "halves",
    "b": "((const __nv_bfloat162*)floats)",
}
_SCALARS = {"i": ("tid", "unsigned(n)", "hash"), "l": ("big",), "f": ("scale",)}
_VARIABLES = 2  # of each type


class _Writer:
    def __init__(self, seed):
        self.random = random.Random(seed).random

    def pick(self, choices):
        return choices[int(self.random() * len(choices))]

    def loaded(self, kind):
        return f"{_TABLES[kind]}[(tid * {self.pick((1, 3, 7))} + {self.pick(range(WORDS))}) % (WORDS / 2)]"

    def operand(self, kind, depth):
        if kind == "k":
            return str(self.pick(range(1, 32)))
        if kind == "p" or (depth > 0 and self.random() < 0.3):
            return self.expression(kind, depth - 1)
        chance = self.random()
        if chance < 0.15 and kind in _SCALARS:
            return self.pick(_SCALARS[kind])
        return self.loaded(kind) if chance < 0.4 else f"{kind}{self.pick(range(_VARIABLES))}"

    def filled(self, template, depth, nesting=0):
        def field(match):
            if match[1] is None:
                return match[0][0]
            if match[1] in "SC":
                return " ".join(self.statement(nesting + 1, match[1] == "C") for _ in range(self.pick((1, 2))))
            return self.operand(match[1], depth)

        return re.sub(r"\{(\w)\}|\{\{|\}\}", field, template)

    def expression(self, kind, depth):
        return f"(({_TYPES[kind]})({self.filled(self.pick(EXACT[kind]), depth)}))"

    def statement(self, nesting, together):
        chance = self.random()
        if chance < 0.55 or nesting > 2:
            kind = self.pick("iiillfffddhhb")
            variable = f"{kind}{self.pick(range(_VARIABLES))}"
            return f"{variable} = {self.expression(kind, 1)}; hash = mix(hash, bits({variable}));"
        return self.filled(self.pick(TOGETHER if together and chance > 0.78 else ANYWHERE), 0, nesting)


def kernel_source(seed, length=STEPS):
    """Each step stores the hash so far, which shows where two runs part."""
    writer = _Writer(seed)
    variables = [f"{_TYPES[k]} {k}{n} = {writer.loaded(k)};" for k in _TABLES for n in range(_VARIABLES)]
    steps = [
        f"{writer.statement(0, True)}\n  hashes[{step} * {BLOCKS * THREADS} + tid] = hash;" for step in range(length)
    ]
    callee = writer.pick(
        ("a * 3 + bits(b * b)", "a > 99 ? unsigned(c / (a | 1)) : bits(b / 5)", "unsigned(c >> (a & 63))")
    )
    body = "\n  ".join([*variables, *steps]).replace("CALLEE", f"callee_{seed}").replace("PEEK", f"peek_{seed}")
    return f"""
__device__ __noinline__ unsigned callee_{seed}(unsigned a, float b, u64 c) {{ return {callee}; }}
__device__ __noinline__ unsigned peek_{seed}(const unsigned* p) {{ return *p; }}
extern "C" __global__ void random_{seed}(const unsigned* ints, const float* floats, const double* doubles,
    const half2* halves, unsigned* hashes, float* near, unsigned* words, unsigned* counters,
    int n, float scale, u64 big) {{
  __shared__ __align__(16) unsigned tile[{4 * THREADS}];
  extern __shared__ __align__(16) unsigned dynamic[];
  unsigned threads = blockDim.x * blockDim.y, local = threadIdx.y * blockDim.x + threadIdx.x;
  unsigned tid = blockIdx.x * threads + local, hash = tid, *own_words = words + 4 * tid;
  {body}
  if (tid % 29 == 28) {{ near[tid] = 0; return; }}
  float x = 0.5f + (hash >> 8) * 0x1p-22f;
  near[tid] = {writer.pick(APPROXIMATE)};
}}
"""


def write_source(seeds, path, length=STEPS):
    """`launch` fits the default length."""
    prelude = "".join(Path(__file__).with_name(name).read_text() for name in ("prelude.cuh", "ampere.cuh"))
    path.write_text(prelude + "".join(kernel_source(seed, length) for seed in seeds))


def _values(draw, dtype, count):
    """A third each of ordinary numbers, of numbers at the type's edges, and of any bits."""
    dtype = np.dtype(dtype)
    raw = np.array([int(draw() * 256) for _ in range(count * dtype.itemsize)], np.uint8).view(dtype)
    if dtype.kind == "f":
        info = np.finfo(dtype)
        edges = [0, 1, 0.5, 2.5, np.inf, np.nan, info.max, info.tiny, info.smallest_subnormal, info.tiny / 4, 2.0**15]
        edges, ordinary = [*edges, *(-edge for edge in edges)], [(draw() - 0.5) * 200 for _ in raw]
    else:
        edges, ordinary = [0, 1, 2, 31, 32, 0xFFFF, 2**31 - 1, 2**31, 2**32 - 1], [int(draw() * 100) for _ in raw]
    edgy = [edges[int(draw() * len(edges))] for _ in raw]
    return np.choose([int(draw() * 3) for _ in raw], [np.array(ordinary, dtype), np.array(edgy, dtype), raw])


def launch(seed, path):
    draw, threads = random.Random(-1 - seed).random, BLOCKS * THREADS
    tables = [_values(draw, dtype, WORDS) for dtype in (np.uint32, np.float32, np.float64)]
    arguments = (
        *tables,
        _values(draw, np.float16, 2 * WORDS),
        Out((STEPS, threads), np.uint32),
        Out(threads, np.float32),
        InOut(np.zeros(4 * threads, np.uint32)),
        InOut(np.zeros(16, np.uint32)),
        3 + int(draw() * 30),
        np.float32(0.25 + draw() * 3),
        int(draw() * 2**53) * 2039,
    )
    block = (THREADS, 1) if draw() < 0.5 else (16, THREADS // 16)
    # With contraction, builds for two architectures would round differently.
    kernel = Kernel(path, f"random_{seed}", options=["-fmad=false"])
    return kernel(BLOCKS, block, arguments, shared_mem=8 * THREADS)

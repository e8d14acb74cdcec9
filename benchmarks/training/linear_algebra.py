"""One launch of each kernel in linear_algebra.cu."""

from pathlib import Path

import numpy as np

from pytest_gpuperf import InOut, Kernel, Out
from training.common import Launches, blocks, signed, tiles

SOURCE = Path(__file__).with_suffix(".cu")
LAUNCHES = Launches()


@LAUNCHES.register
def matvec_rows(rng):
    rows, cols = 7001, 3001
    args = (signed(rng, rows, cols), signed(rng, cols), Out(rows, np.float32), rows, cols)
    return Kernel(SOURCE, "matvec_rows")(blocks(rows, 128), 128, args)


@LAUNCHES.register
def matvec_columns(rng):
    rows, cols = 1999, 5000
    args = (rng.random((rows, cols)), rng.random(rows), Out(cols, np.float64), rows, cols)
    return Kernel(SOURCE, "matvec_columns")(blocks(cols, 256), 256, args)


@LAUNCHES.register
def matmul_transposed(rng):
    m, n, k = 1000, 1203, 777
    block = (16, 16)
    args = (signed(rng, m, k), signed(rng, n, k), Out((m, n), np.float32), m, n, k)
    return Kernel(SOURCE, "matmul_transposed")(tiles(n, m, block), block, args)


@LAUNCHES.register
def gemm(rng):
    m, n, k = 1000, 1100, 600  # The kernel's GEMM_M, GEMM_N and GEMM_K.
    block = (32, 8)
    args = (1.5, 1.2, signed(rng, m, k), signed(rng, k, n), InOut(signed(rng, m, n)))
    return Kernel(SOURCE, "gemm")(tiles(n, m, block), block, args)


@LAUNCHES.register
def syrk_lower(rng):
    n, m = 1200, 500
    block = (32, 8)
    lower = Out((n, n), np.float64, where=np.tri(n, dtype=bool))
    args = (rng.random((n, m)), lower, 1.5, n, m)
    return Kernel(SOURCE, "syrk_lower")(tiles(n, n, block), block, args)


@LAUNCHES.register
def batched_matmul(rng):
    batch, n = 30_000, 12
    a, b = signed(rng, 2, batch, n, n)
    args = (a, b, Out(a.shape, np.float32), n)
    return Kernel(SOURCE, "batched_matmul")(batch, (n, n), args)


@LAUNCHES.register
def transpose(rng):
    rows, cols = 3001, 4100
    block = (16, 16)
    args = (signed(rng, rows, cols), Out((cols, rows), np.float32), rows, cols)
    return Kernel(SOURCE, "transpose")(tiles(cols, rows, block), block, args)


@LAUNCHES.register
def pairwise_distances(rng):
    n, m, dim = 3001, 1999, 50
    block = (16, 16)
    args = (signed(rng, n, dim), signed(rng, m, dim), Out((n, m), np.float32), n, m, dim)
    return Kernel(SOURCE, "pairwise_distances")(tiles(n, m, block), block, args)


@LAUNCHES.register
def thomas_solve(rng):
    levels, systems = 47, 70_001  # levels is at most the kernel's MAX_LEVELS.
    a, b, c, d = rng.random((4, levels, systems))
    b += 2  # A dominant diagonal needs no pivoting.
    args = (a, b, c, InOut(d), levels, systems)
    return Kernel(SOURCE, "thomas_solve")(blocks(systems, 128), 128, args)


@LAUNCHES.register
def solve_small_systems(rng):
    count, n = 300_007, 6  # n is the kernel's UNKNOWNS.
    # Shuffled rows of a dominant diagonal are well conditioned, and still need pivoting.
    order = rng.random((count, n)).argsort(axis=1)
    matrices = signed(rng, count, n, n) + 8 * np.eye(n, dtype=np.float32)[order]
    args = (matrices, signed(rng, count, n), Out((count, n), np.float32), count)
    return Kernel(SOURCE, "solve_small_systems")(blocks(count, 128), 128, args)


@LAUNCHES.register
def forward_substitution(rng):
    n, leading, columns = 75, 80, 20_011
    factor = np.triu(rng.random((n, leading))) + n * np.eye(n, leading)  # Lower triangular when read by columns.
    args = (factor, leading, InOut(rng.random((columns, leading))), leading, n, columns)
    return Kernel(SOURCE, "forward_substitution")(blocks(columns, 64), 64, args)


@LAUNCHES.register
def axpby_float4(rng):
    quads = 3_500_017
    x, y = signed(rng, 2, quads, 4)
    return Kernel(SOURCE, "axpby_float4")(blocks(quads, 256), 256, (1.5, x, 0.5, InOut(y), quads))

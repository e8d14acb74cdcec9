from math import ceil

import numpy as np

from pytest_gpuperf import InOut, Kernel, Out


def test_gemv_transposed(gpuperf):
    rows, cols, alpha, beta = 3571, 5003, 1.5, 0.25
    a = gpuperf.rng.standard_normal((rows, cols))
    x = gpuperf.rng.standard_normal(rows)
    y = gpuperf.rng.standard_normal(cols)
    gemv = Kernel("linear_algebra/gemv_transposed.cu", "gemv_transposed")
    gpuperf(
        gemv(ceil(cols / 128), 128, (rows, cols, alpha, a, x, beta, InOut(y))),
        reference=lambda: alpha * (x @ a) + beta * y,
        bytes_moved=a.nbytes + x.nbytes + 2 * y.nbytes,
    )


def test_syrk(gpuperf):
    n, k, alpha = 1150, 333, 0.5
    a = gpuperf.rng.standard_normal((n, k), dtype=np.float32)
    c = gpuperf.rng.standard_normal((n, n), dtype=np.float32)
    syrk = Kernel("linear_algebra/syrk.cu", "syrk")
    gpuperf(
        syrk((ceil(n / 16), ceil(n / 16)), (16, 16), (InOut(c), a, alpha, n, k)),
        reference=lambda: c + alpha * np.tril(a.astype("f8") @ a.T),
        flops=n * (n + 1) * k,
    )


def test_batched_cholesky(gpuperf):
    count, n = 100_003, 9
    samples = gpuperf.rng.standard_normal((count, n, n), dtype=np.float32)
    matrices = samples @ samples.mT + n * np.eye(n, dtype=np.float32)
    lower = np.broadcast_to(np.tri(n, dtype=bool), matrices.shape)
    factors = Out(matrices.shape, np.float32, where=lower)
    cholesky = Kernel("linear_algebra/batched_cholesky.cu", f"batched_cholesky<float, {n}>")
    gpuperf(
        cholesky(ceil(count / 64), 64, (matrices, factors, count)),
        reference=lambda: np.linalg.cholesky(matrices.astype("f8")),
        flops=count * n**3 // 3,
    )

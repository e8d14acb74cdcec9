"""One test for each kind of subject, for subjects.py. All give FACTOR * x.

SLOWDOWN=1 adds 5% of work, or 20% where only stored samples decide.
"""

import os

import numpy as np
import pytest

from pytest_gpuperf import Function, Kernel, Out

SLOWDOWN, FACTOR = int(os.environ["SLOWDOWN"]), int(os.environ["FACTOR"])
N, STEPS = 1 << 20, 20000 + 1000 * SLOWDOWN
SOURCE = """
#ifndef STEPS
#define STEPS {steps}
#define FACTOR {factor}
#endif
extern "C" __global__ void scale(const float* x, float* y) {{
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  float work = x[i];
#pragma unroll 100
  for (int step = 0; step < STEPS; step++) work = work * 0.5f + 0.25f;
  y[i] = work > 1e9f ? work : FACTOR * x[i];
}}
"""
EDITED, FIXED = SOURCE.format(steps=STEPS, factor=FACTOR), SOURCE.format(steps=20000, factor=2)


@pytest.fixture
def x(gpuperf):
    return gpuperf.rng.standard_normal((1024, 1024), dtype=np.float32)


def launch(kernel, x):
    return kernel(N // 256, 256, (x, Out(x.shape, x.dtype)))


def repeated(function, more):
    """Twenty calls, or `more` more in a slowdown."""

    def run(*args):
        for _ in range(19 + more * SLOWDOWN):
            function(*args)
        return function(*args)

    return run


def test_source_string(gpuperf, x):
    gpuperf(launch(Kernel(EDITED, "scale"), x), reference=2 * x)


def test_raw_kernel(gpuperf, x):
    import cupy

    gpuperf(launch(Kernel(cupy.RawKernel(EDITED, "scale")), x), reference=2 * x)


def test_raw_module(gpuperf, x):
    import cupy

    gpuperf(launch(Kernel(cupy.RawModule(code=EDITED), "scale"), x), reference=2 * x)


def test_own_pipeline(gpuperf, x):
    gpuperf(launch(Kernel(FIXED, "scale"), x), reference=2 * x)


def test_triton(gpuperf, x):
    global tl  # Triton looks for it there
    import triton
    import triton.language as tl

    @triton.jit
    def scale(x, y, STEPS: tl.constexpr, FACTOR: tl.constexpr):
        at = tl.program_id(0) * 1024 + tl.arange(0, 1024)
        value = tl.load(x + at)
        work = value
        for _ in range(STEPS):
            work = work * 0.5 + 0.25
        tl.store(y + at, tl.where(work > 1e9, work, FACTOR * value))

    constants = {"STEPS": STEPS, "FACTOR": FACTOR}
    gpuperf(Kernel(scale)(N // 1024, args=(x, Out(x.shape, x.dtype)), constants=constants), reference=2 * x)


def test_cublas_beside_a_launch(gpuperf, x):
    import cupy

    product = Function(repeated(cupy.matmul, 1))(x, FACTOR * np.eye(1024, dtype=np.float32))
    gpuperf(product, variants={"launch": launch(Kernel(FIXED, "scale"), x)}, reference=2 * x)


def test_torch_compile_beside_a_callable(gpuperf, x):
    import torch

    x, eye = torch.from_numpy(x), torch.eye(1024)
    compiled = Function(repeated(torch.compile(lambda x, eye: FACTOR * (x @ eye)), 1))(x, eye)
    gpuperf(compiled, variants={"eager": Function(repeated(torch.mm, 0))(x, 2 * eye)}, reference=2 * x)


def test_torch_operator_alone(gpuperf, x):
    import torch

    gpuperf(Function(repeated(torch.mm, 4))(torch.from_numpy(x), FACTOR * torch.eye(1024)), reference=2 * x)


def test_side_stream_alone(gpuperf, x):
    import cupy

    side, a, b = cupy.cuda.Stream(non_blocking=True), cupy.asarray(x), FACTOR * cupy.eye(1024, dtype=np.float32)

    def run():
        with side:
            return repeated(cupy.matmul, 4)(a, b)

    gpuperf(run, reference=2 * x)


def test_synchronising_alone(gpuperf, x):
    import cupy

    def product(a, b):
        result = a @ b
        cupy.cuda.Device().synchronize()
        return result

    gpuperf(Function(repeated(product, 4))(x, FACTOR * np.eye(1024, dtype=np.float32)), reference=2 * x)

"""How long lifting takes by a kernel's size, and how the CPU device compares with Numba's CUDA simulator."""

import os
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np
from random_kernels.generator import launch, write_source
from tabulate import tabulate

from pytest_gpuperf import Kernel, Out
from pytest_gpuperf.devices.cpu.device import Cpu
from pytest_gpuperf.model.facts import facts_of
from pytest_gpuperf.model.hardware import Hardware
from pytest_gpuperf.sass.image import read_image
from pytest_gpuperf.sass.lifter import lift
from pytest_gpuperf.sass.llvm.backend import to_ptx
from pytest_gpuperf.sass.llvm.cpu import compiled
from pytest_gpuperf.sass.llvm.gpu import for_gpu
from pytest_gpuperf.sass.passes.pipeline import run_passes
from pytest_gpuperf.sass.routes import lifting
from pytest_gpuperf.subjects.builds import vendor_build
from pytest_gpuperf.toolchain.compiler import Compiler

HARDWARE, TILE = Hardware.without_gpu("sm_90"), 16
# Statements of a random kernel, for about 2,000 to 20,000 instructions.
LENGTHS = (72, 190, 420, 860)
TILED = """
constexpr int TILE = 16;
__global__ void tiled(const float* a, const float* b, float* c, int n) {
  __shared__ float left[TILE][TILE], right[TILE][TILE];
  int x = threadIdx.x, y = threadIdx.y, row = blockIdx.y * TILE + y, col = blockIdx.x * TILE + x;
  float sum = 0;
  for (int start = 0; start < n; start += TILE) {
    left[y][x] = a[row * n + start + x], right[y][x] = b[(start + y) * n + col];
    __syncthreads();
    for (int k = 0; k < TILE; k++) sum += left[y][k] * right[k][x];
    __syncthreads();
  }
  c[row * n + col] = sum;
}
"""


def timed(function, *arguments):
    started = time.perf_counter()
    return function(*arguments), time.perf_counter() - started


def lifting_seconds(length, folder):
    """The number of instructions, and the time of each stage with nothing cached."""
    write_source([0], folder / "random.cu", length)
    workload, program = vendor_build(launch(0, folder / "random.cu"), Compiler(None, folder), HARDWARE)
    (step,), seconds = program.steps, {}
    cubin, entry = step.code.cubin, step.code.entry
    image, seconds["nvdisasm"] = timed(read_image, cubin, entry, folder)
    with lifting():
        module, seconds["to MLIR"] = timed(lift, cubin, [entry], folder)
        _, seconds["passes"] = timed(run_passes, module, {entry: facts_of(step.call, workload.buffers)})
        _, seconds["LLVM to PTX"] = timed(lambda: to_ptx(for_gpu(module), 90))
    return len(image.instructions), seconds, (cubin, entry)


def simulator_seconds(a, b):
    os.environ["NUMBA_ENABLE_CUDASIM"] = "1"
    global cuda  # the simulator finds it among the kernel's globals
    from numba import cuda, float32

    @cuda.jit
    def tiled(a, b, c, n):
        left = cuda.shared.array((TILE, TILE), float32)
        right = cuda.shared.array((TILE, TILE), float32)
        x, y = cuda.threadIdx.x, cuda.threadIdx.y
        row, col = cuda.blockIdx.y * TILE + y, cuda.blockIdx.x * TILE + x
        total = float32(0)
        for start in range(0, n, TILE):
            left[y, x], right[y, x] = a[row, start + x], b[start + y, col]
            cuda.syncthreads()
            for k in range(TILE):
                total += left[y, k] * right[k, x]
            cuda.syncthreads()
        c[row, col] = total

    c = np.empty_like(a)
    _, seconds = timed(tiled[(len(a) // TILE,) * 2, (TILE, TILE)], a, b, c, len(a))
    np.testing.assert_allclose(c, a @ b, atol=1e-3)
    return seconds


def cpu_seconds(a, b, folder):
    """Of a whole check, which runs the launch five times: first with everything to do, then on other values."""
    (folder / "tiled.cu").write_text(TILED)
    n, seconds = len(a), []
    with closing(Cpu(folder, 60, 60)) as cpu:
        for left in (b, a):
            given = Kernel(folder / "tiled.cu", "tiled")(
                (n // TILE,) * 2, (TILE, TILE), (left, b, Out(a.shape, "f4"), n)
            )
            workload, program = vendor_build(given, Compiler(None, folder), HARDWARE)
            with cpu.bench(workload.contents) as observer:
                seen, taken = timed(observer.observe, program)
            np.testing.assert_allclose(seen.outputs["c"][0].view("f4").reshape(n, n), left @ b, atol=1e-3)
            seconds.append(taken)
    return seconds


def main():
    rows = []
    for length in LENGTHS:
        with tempfile.TemporaryDirectory() as folder:
            count, seconds, (cubin, entry) = lifting_seconds(length, Path(folder))
            total = sum(seconds.values())
            with lifting():
                _, native_s = timed(compiled, lift(cubin, [entry], Path(folder)))
        rows.append(
            {"instructions": count, **seconds, "all": total, "ms each": 1e3 * total / count, "for the CPU": native_s}
        )
    print(tabulate(rows, "keys", "github", floatfmt=".2f"), end="\n\n", flush=True)
    a, b = np.random.default_rng(0).standard_normal((2, 128, 128), dtype=np.float32)
    with tempfile.TemporaryDirectory() as folder:
        (cold_s, warm_s), simulated_s = cpu_seconds(a, b.copy(), Path(folder)), simulator_seconds(a, b)
    print(f"A tiled product of size {len(a)}: the simulator runs it once in {simulated_s:.1f} s.")
    print(f"The CPU device runs it five times in {warm_s:.3f} s, {simulated_s / warm_s:.0f} times faster.")
    print(f"With lifting, compiling and starting its worker, {cold_s:.2f} s, {simulated_s / cold_s:.0f} times faster.")


if __name__ == "__main__":
    main()

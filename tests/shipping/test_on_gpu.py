"""An export, used by programs that know nothing of pytest."""

import subprocess
import sys
from importlib.util import find_spec

import pytest

from pytest_gpuperf.cli import main

pytestmark = [pytest.mark.gpu, pytest.mark.alone]  # these programs do not wait for their turn on the card

KERNELS = """
__global__ void sum_rows(const float* x, float* y, int rows, int cols, float scale) {
  int row = blockIdx.x * blockDim.x + threadIdx.x;
  if (row >= rows) return;
  y[row] = 0;
  for (int col = 0; col < cols; col++) y[row] += scale * x[row * cols + col];
}
struct Shift { double by; char unused; };
extern "C" __global__ void reverse(const float* x, float* y, const float* bias, Shift shift) {
  extern __shared__ float held[];
  held[threadIdx.x * 64] = x[threadIdx.x] + shift.by + (bias ? *bias : 0);
  __syncthreads();
  y[threadIdx.x] = held[(blockDim.x - 1 - threadIdx.x) * 64];
}
"""
TESTS = """
def test_sum_rows(gpuperf):
    x = gpuperf.rng.random((4096, 512), dtype="f4")
    launch = Kernel("kernels.cu", "sum_rows")(32, 128, (x, Out(4096, "f4"), 4096, 512, 2))
    gpuperf(launch, reference=2 * x.sum(1, dtype="f8"), min_speedup=1.1)

def test_reverse(gpuperf):
    x, shift = gpuperf.rng.random(256, dtype="f4"), np.array((1, 0), np.dtype("f8,i1", align=True))[()]
    launch = Kernel("kernels.cu", "reverse")(1, 256, (x, Out(256, "f4"), None, shift), shared_mem=65536)
    gpuperf(launch, reference=x[::-1] + 1)
"""
SCRIPT = """
import sys, threading
import numpy as np
import fast
{setup}
sum_rows, reverse = fast.load("sum_rows"), fast.load("reverse")
values = np.random.default_rng(1).random(4096 * 512 + 4097, dtype="f4")

def check(is_tuned, *, rows=4096, cols=512, scale=2, x_at=0, y_at=None, block=128, **options):
    memory = to_gpu(values)
    x = memory[x_at : x_at + rows * cols]
    y = to_gpu(values[:rows]) if y_at is None else memory[y_at : y_at + rows]
    wait()
    assert sum_rows(-(-rows // block), block, (x, y, rows, cols, scale), **options) is is_tuned
    wait()
    if y_at is None or y_at >= rows * cols:
        expected = scale * values[x_at : x_at + rows * cols].reshape(rows, cols).sum(1, dtype="f8")
        np.testing.assert_allclose(to_host(y), expected, rtol=1e-4)

check(True)
check(True, y_at=4096 * 512)
check(True, stream=Stream())
check(False, rows=4000)
check(False, cols=511)
check(False, scale=3)
check(False, block=64)
check(False, x_at=1)
check(False, y_at=4096 * 512 + 1)

# With one column, and y the start of x, each sum is cleared before it is read: but only if the build expects that.
memory = to_gpu(values)
assert sum_rows(32, 128, (memory[: 4096 * 512], memory[:4096], 4096, 512, 2)) is False
assert sum_rows(32, 128, (memory[:4096], memory[:4096], 4096, 1, 2)) is False
assert not to_host(memory[:4096]).any()

x, y = to_gpu(values[: 4096 * 512]), to_gpu(values[:4096])
results = []
thread = threading.Thread(target=lambda: results.append(sum_rows(32, 128, (x, y, 4096, 512, 2))))
thread.start(), thread.join(), wait()
assert results == [True]
np.testing.assert_allclose(to_host(y), 2 * values[: 4096 * 512].reshape(4096, 512).sum(1), rtol=1e-4)

x, y, shift = to_gpu(values[:256]), to_gpu(values[:256]), np.array((5, 0), np.dtype("f8,i1", align=True))[()]
reverse(1, 256, (x, y, None, shift), shared_mem=65536)
np.testing.assert_allclose(to_host(y), values[:256][::-1] + 5, rtol=1e-6)
assert "pytest" not in sys.modules and "pytest_gpuperf" not in sys.modules
print("all right")
"""
SETUPS = {
    "cupy": "import cupy\nto_gpu, to_host = cupy.asarray, cupy.asnumpy\n"
    "Stream, wait = lambda: cupy.cuda.Stream(non_blocking=True), cupy.cuda.runtime.deviceSynchronize",
    "torch": "import torch\nto_gpu, to_host = lambda a: torch.tensor(a).cuda(), lambda t: t.cpu().numpy()\n"
    "Stream, wait = torch.cuda.Stream, torch.cuda.synchronize",
}
PROGRAM = """
#include <cassert>
#include <cmath>
#include <cstdio>
#include <vector>
#include "kernels.cu"
#include "fast/kernels.hpp"

std::vector<float> values(4096 * 512 + 4097);
float *memory, *apart;

// Against the same kernel, compiled into this program.
void check(bool expected, int rows, int cols, int x_at, float* y) {
  std::vector<float> results[2];
  for (int exported = 0; exported < 2; exported++) {
    assert(!cudaMemcpy(memory, values.data(), 4 * values.size(), cudaMemcpyHostToDevice));
    bool tuned = expected;
    if (exported) assert(!gpuperf_fast::sum_rows({32, 128}, memory + x_at, y, rows, cols, 2, &tuned));
    else sum_rows<<<32, 128>>>(memory + x_at, y, rows, cols, 2);
    assert(tuned == expected);
    results[exported].resize(rows);
    assert(!cudaMemcpy(results[exported].data(), y, 4 * rows, cudaMemcpyDeviceToHost));
  }
  assert(results[0] == results[1] && results[0][rows - 1] > 0);
}

int main() {
  for (size_t i = 0; i < values.size(); i++) values[i] = 1.5f + std::sin(i);
  assert(!cudaMalloc(&memory, 4 * values.size()) && !cudaMalloc(&apart, 4 * 4096));
  check(true, 4096, 512, 0, apart);
  check(true, 4096, 512, 0, memory + 4096 * 512);
  check(false, 4000, 512, 0, apart);
  check(false, 4096, 512, 1, apart);
  check(false, 1, 512, 0, memory + 256);
  bool tuned;
  assert(!gpuperf_fast::sum_rows({32, 128}, memory, memory + 1024, 4096, 512, 2, &tuned) && !tuned);
  assert(!cudaMemcpy(memory, values.data(), 4 * 256, cudaMemcpyHostToDevice));
  assert(!gpuperf_fast::reverse({1, 256, 65536}, memory, apart, nullptr, Shift{5, 0}));
  float first;
  assert(!cudaMemcpy(&first, apart, 4, cudaMemcpyDeviceToHost) && std::abs(first - values[255] - 5) < 1e-5);
  std::puts("all right");
}
"""


@pytest.fixture
def exported(project, gpu, restructuring):
    project.write("kernels.cu", KERNELS)
    project.tests(TESTS)
    assert main(["export", "fast"]) == 0


def output_of(*command):
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    return done.stdout + done.stderr


@pytest.mark.parametrize("library", SETUPS)
def test_a_script_gets_the_tuned_build_only_where_it_is_right(project, exported, library):
    if not find_spec(library):
        pytest.skip(f"needs {library}: pip install {library}")
    script = project.write("use.py", SCRIPT.format(setup=SETUPS[library]))
    assert output_of(sys.executable, script).endswith("all right\n")


def test_so_does_a_cpp_program(project, exported, compiler):
    project.write("main.cu", PROGRAM)
    libraries = f"-L{compiler.nvcc.path.parent.parent / 'lib'}"
    compiler.nvcc.run(["-arch=native", libraries, "main.cu", "-o", "main"], project.path)
    assert output_of(project.path / "main") == "all right\n"

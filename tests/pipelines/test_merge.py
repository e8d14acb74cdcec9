import math
import re

import numpy as np
import pytest
from support.building import builds_of

from pytest_gpuperf import Kernel, Out
from pytest_gpuperf.pipelines.merge import merger_for

SOURCE = """
#include <cuda_fp16.h>
template <class T, class Sum>
__global__ void product(const T* a, const T* b, T* c, int m, int n, int k) {{
  int col = blockIdx.x * blockDim.x + threadIdx.x, row = blockIdx.y * blockDim.y + threadIdx.y;
  a += blockIdx.z * m * k, c += blockIdx.z * m * n;
  {guard}
  Sum sum = 0;
  for (int i = 0; i < {bound}; i++) sum += Sum(a[row * k + i]) * Sum(b[i * n + col]);
  {finish}
  c[row * n + col] = sum;
}}
"""
PLAIN = {"guard": "if (row >= m || col >= n) return;", "bound": "k", "finish": ""}
M, N, K, BATCH = 1003, 997, 37, 4
GRID = 32, 128, BATCH  # larger than the matrices, by part of a block and by whole blocks

MERGED = {
    "ragged edges": {},
    "a clamp in place of a guard": {"guard": "row = min(row, m - 1), col = min(col, n - 1);"},
    "the grid's size in the result": {"finish": "sum += gridDim.x + 2 * gridDim.y + blockIdx.x + 3 * blockIdx.z;"},
    "a loop whose length depends on the thread": {"bound": "k - threadIdx.y"},
    "a loop whose length depends on one block index": {"bound": "row % k"},
    "a division and a root": {"finish": "sum = sqrt(sum * sum + 1) / (1 + row);"},
}
NOT_MERGED = {
    "a barrier": {"guard": "__syncthreads(); if (row >= m || col >= n) return;"},
    "a shuffle": {"finish": "sum += __shfl_sync(__activemask(), sum, 0);"},
    "an atomic": {"finish": "atomicAdd((int*)c, 0);"},
    "a clock": {"finish": "sum += clock64() == 0;"},
    "a loop whose length depends on every block index": {"bound": "(row + col + blockIdx.z) % k"},
    "printing": {"finish": 'if (sum > 1e30) printf("large");'},
}


def source(changes):
    return "#include <cstdio>\n" + SOURCE.format(**PLAIN | changes)


def specialized_grid(compiler, tmp_path, changes, grid=GRID):
    (tmp_path / "k.cu").write_text(source(changes))
    a, b, c = np.zeros((BATCH, M, K), "f4"), np.zeros((K, N), "f4"), Out((BATCH, M, N), "f4")
    launch = Kernel(tmp_path / "k.cu", "product<float, float>")(grid, (32, 8), (a, b, c, M, N, K))
    build = builds_of(compiler, launch)["specialize"]
    assert build.fallback is None
    return build.program.steps[0].call.grid


@pytest.mark.parametrize("case", MERGED)
def test_blocks_that_share_loads_are_merged(compiler, tmp_path, case):
    assert math.prod(specialized_grid(compiler, tmp_path, MERGED[case])) <= math.prod(GRID) // 2


@pytest.mark.parametrize("case", NOT_MERGED)
def test_blocks_that_cannot_run_in_lock_step_are_not(compiler, tmp_path, case):
    assert specialized_grid(compiler, tmp_path, NOT_MERGED[case]) == GRID


@pytest.mark.parametrize("grid", [(16, 16, 1), (33, 127, 3)])
def test_a_grid_that_is_small_or_does_not_divide_stays(compiler, tmp_path, grid):
    assert specialized_grid(compiler, tmp_path, {}, grid) == grid


def test_each_copy_has_its_own_registers_when_two_factors_exceed_ten():
    ptx = ".entry k()\n{\n.reg .b32 %r<3>;\nmov.u32 %r1, %ctaid.x;\nmov.u32 %r2, %ctaid.y;\nret;\n}"
    declared = re.findall(r"\.reg \.b32 (%r\w*)<", merger_for(ptx, GRID).merged((16, 16, 1)))
    assert len(set(declared)) == len(declared) > 16 * 16


@pytest.mark.gpu
@pytest.mark.parametrize("case", MERGED)
def test_merged_blocks_give_the_same_bits(project, gpu, case):
    project.write("k.cu", source(MERGED[case]))
    project.tests(f"""
        @pytest.mark.parametrize("types, dtype", [("float,float", "f"), ("half,float", "e"), ("double,double", "d")])
        def test_product(gpuperf, types, dtype):
            a, b = (gpuperf.rng.standard_normal(shape).astype(dtype) for shape in ({BATCH, M, K}, {K, N}))
            c = Out({BATCH, M, N}, dtype)
            gpuperf(Kernel("k.cu", f"product<{{types}}>")({GRID}, (32, 8), (a, b, c, {M}, {N}, {K})))
    """)
    run = project.run("--gpuperf-pipelines=specialize")
    assert run.verdicts == ["passed"] * 3, run.output
    assert [run.build("specialize", test)["ulps_from_vendor"] for test in range(3)] == [0, 0, 0]

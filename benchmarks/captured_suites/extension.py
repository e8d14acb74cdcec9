"""A C++ extension for PyTorch that doubles a tensor, after so many steps of other work."""

import torch
from torch.utils.cpp_extension import load_inline

# torch/extension.h would take a minute to compile.
OPERATOR = """
#include <ATen/core/Tensor.h>
#include <ATen/ops/empty_like.h>
#include <torch/library.h>

void launch(const float* x, float* y, int n, int steps);

static at::Tensor twice(const at::Tensor& x) {
  auto y = at::empty_like(x);
  launch(x.data_ptr<float>(), y.data_ptr<float>(), x.numel(), STEPS);
  return y;
}
TORCH_LIBRARY(NAME, library) { library.def("twice", twice); }
"""
KERNEL = """
__global__ void twice_kernel(const float* x, float* y, int steps) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  float work = x[i];
#pragma unroll 100
  for (int step = 0; step < steps + MORE_STEPS; step++) work = work * 0.5f + 0.25f;
  y[i] = work > LIMIT ? work : 2 * x[i];
}
void launch(const float* x, float* y, int n, int steps) { twice_kernel<<<n / 256, 256>>>(x, y, steps); }
"""


def build(steps=0, more_steps=0, limit=10**9):
    name = f"twice_{steps}_{more_steps}_{limit}"
    operator = OPERATOR.replace("NAME", name).replace("STEPS", str(steps))
    kernel = KERNEL.replace("MORE_STEPS", str(more_steps)).replace("LIMIT", f"{limit}.f")
    load_inline(name, operator, kernel, is_python_module=False, no_implicit_headers=True)
    return getattr(torch.ops, name).twice

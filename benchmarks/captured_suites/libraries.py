"""Libraries' calls as they are. Needs a GPU, PyTorch, Triton, JAX and Numba."""

import functools

import cupy
import extension
import numpy as np
import pytest
import torch
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from pytest_gpuperf import Function


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def randn(*shape, dtype=torch.bfloat16):
    return torch.randn(*shape, device="cuda", dtype=dtype)


def attention(backend, q):
    with sdpa_kernel(backend):
        return functional.scaled_dot_product_attention(q, q, q, is_causal=True)


def layer_norm_backward(x):
    leaf = x.detach().requires_grad_()
    return torch.autograd.grad(functional.layer_norm(leaf, x.shape[-1:]), leaf, x)


MATRIX, HEADS = (2048, 2048), (2, 8, 1024, 128)
OPERATORS = {
    "elementwise": (lambda x: functional.gelu(x) + x, MATRIX, torch.bfloat16),
    "softmax": (lambda x: x.softmax(-1), MATRIX, torch.bfloat16),
    "sum": (torch.sum, MATRIX, torch.float32),
    "layer_norm_backward": (layer_norm_backward, MATRIX, torch.float32),
    "sort": (lambda x: tuple(x.view(-1).sort()), MATRIX, torch.float32),
    "cublas_bf16": (lambda x: x @ x, MATRIX, torch.bfloat16),
    "cublas_f32": (lambda x: x @ x, MATRIX, torch.float32),
    "flash": (functools.partial(attention, SDPBackend.FLASH_ATTENTION), HEADS, torch.bfloat16),
    "cudnn_attention": (functools.partial(attention, SDPBackend.CUDNN_ATTENTION), HEADS, torch.bfloat16),
    "item": (lambda x: x.sum().item(), MATRIX, torch.float32),
}


@pytest.mark.parametrize("name", OPERATORS)
def test_operator(gpuperf, name):
    operator, shape, dtype = OPERATORS[name]
    x = randn(*shape, dtype=dtype)
    gpuperf(lambda: operator(x))


def test_foreach(gpuperf):
    many = [randn(1 << 16) for _ in range(8)]
    gpuperf(lambda: torch._foreach_mul(many, 2.0))


def test_cudnn_convolution(gpuperf):
    gpuperf(Function(functional.conv2d)(randn(8, 64, 56, 56), randn(64, 64, 3, 3)))


def test_torch_compile(gpuperf):
    compiled = torch.compile(lambda x, w: functional.silu(functional.rms_norm(x, w.shape, w)) * x)
    gpuperf(Function(compiled)(randn(*MATRIX), randn(2048)))


def test_cupy_cumsum(gpuperf):
    x = cupy.asarray(gpuperf.rng.random(1 << 22, dtype="f4"))
    gpuperf(lambda: cupy.cumsum((x * 9).astype("i8")))


def test_jax(gpuperf):
    import jax

    x = gpuperf.rng.standard_normal(MATRIX, dtype="f4")
    gpuperf(Function(jax.jit(lambda x: jax.nn.softmax(2 * x)))(x))


def test_numba(gpuperf, monkeypatch):
    monkeypatch.setattr(np, "row_stack", np.vstack, raising=False)  # numba-cuda needs it, and NumPy 2.5 has dropped it
    from numba import cuda

    @cuda.jit
    def double(x, y):
        i = cuda.grid(1)
        if i < x.size:
            y[i] = 2 * x[i]

    host = gpuperf.rng.standard_normal(1 << 22, dtype=np.float32)
    x = cupy.asarray(host)

    def call():
        y = cupy.empty_like(x)
        double[x.size // 256, 256](x, y)
        return y

    gpuperf(call, reference=2 * host)


def test_extension(gpuperf):
    x = randn(*MATRIX, dtype=torch.float32)
    gpuperf(Function(extension.build())(x), reference=2 * x)


def test_graph(gpuperf):
    x, graph = randn(*MATRIX), torch.cuda.CUDAGraph()
    expected = functional.gelu(x).softmax(-1)
    with torch.cuda.graph(graph):
        y = functional.gelu(x).softmax(-1)
    gpuperf(lambda: graph.replay() or y, reference=expected)


def test_training_step(gpuperf):
    layer = torch.nn.TransformerEncoderLayer(1024, 16, batch_first=True, device="cuda")
    optimizer, x = torch.optim.SGD(layer.parameters(), lr=0.1), randn(8, 512, 1024, dtype=torch.float32)

    def step():
        optimizer.zero_grad()
        loss = (layer(x) * x).mean()
        loss.backward()
        optimizer.step()
        return loss

    gpuperf(step)

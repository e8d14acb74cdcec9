"""Ten of Liger-Kernel's operators, forward and backward, at the sizes of Llama 2 7B. Needs a GPU and liger-kernel."""

import pytest
import torch
from liger_kernel.transformers import functional as liger

TOKENS, HIDDEN, MLP, VOCABULARY, HEADS, HEAD = 4096, 4096, 11008, 32000, 32, 128


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def randn(*shape):
    return torch.randn(*shape, device="cuda", dtype=torch.bfloat16)


def leaf(*shape):
    return randn(*shape).requires_grad_()


def labels():
    return torch.randint(VOCABULARY, (TOKENS,), device="cuda")


def test_cross_entropy(gpuperf):
    logits, target = leaf(TOKENS, VOCABULARY), labels()
    gpuperf(lambda: liger.liger_cross_entropy(logits, target).backward())


def test_fused_linear_cross_entropy(gpuperf):
    x, weight, target = leaf(TOKENS, HIDDEN), (randn(VOCABULARY, HIDDEN) / 64).requires_grad_(), labels()
    gpuperf(lambda: liger.liger_fused_linear_cross_entropy(x, weight, target).backward())


def test_kl_div(gpuperf):
    student, teacher = randn(TOKENS, VOCABULARY).log_softmax(-1).requires_grad_(), randn(TOKENS, VOCABULARY).softmax(-1)
    gpuperf(lambda: liger.liger_kl_div(student, teacher, reduction="batchmean").backward())


def test_rms_norm(gpuperf):
    x, weight, dy = leaf(TOKENS, HIDDEN), leaf(HIDDEN), randn(TOKENS, HIDDEN)
    gpuperf(lambda: liger.liger_rms_norm(x, weight, 1e-6).backward(dy))


def test_fused_add_rms_norm(gpuperf):
    x, residual, weight = leaf(TOKENS, HIDDEN), leaf(TOKENS, HIDDEN), leaf(HIDDEN)
    dy = randn(TOKENS, HIDDEN), randn(TOKENS, HIDDEN)
    gpuperf(lambda: torch.autograd.backward(liger.liger_fused_add_rms_norm(x, residual, weight, 1e-6), dy))


def test_layer_norm(gpuperf):
    x, weight, bias, dy = leaf(TOKENS, HIDDEN), leaf(HIDDEN), leaf(HIDDEN), randn(TOKENS, HIDDEN)
    gpuperf(lambda: liger.liger_layer_norm(x, weight, bias, 1e-6).backward(dy))


def test_swiglu(gpuperf):
    gate, up, dy = leaf(TOKENS, MLP), leaf(TOKENS, MLP), randn(TOKENS, MLP)
    gpuperf(lambda: liger.liger_swiglu(gate, up).backward(dy))


def test_geglu(gpuperf):
    gate, up, dy = leaf(TOKENS, MLP), leaf(TOKENS, MLP), randn(TOKENS, MLP)
    gpuperf(lambda: liger.liger_geglu(gate, up).backward(dy))


def test_rope(gpuperf):
    q, k, dq, dk = (make(1, HEADS, TOKENS, HEAD) for make in (leaf, leaf, randn, randn))
    angles = randn(1, TOKENS, HEAD)
    gpuperf(lambda: torch.autograd.backward(liger.liger_rope(q, k, angles.cos(), angles.sin()), (dq, dk)))


def test_softmax(gpuperf):
    scores, dy = leaf(TOKENS, TOKENS), randn(TOKENS, TOKENS)
    gpuperf(lambda: liger.liger_softmax(scores).backward(dy))


def test_with_no_fixture():
    """As Liger-Kernel's own tests are. --gpuperf-capture=cross_entropy gates it."""
    torch.seed()
    logits, target = leaf(TOKENS, VOCABULARY), labels()
    expected = torch.nn.functional.cross_entropy(logits.float(), target)
    loss = liger.liger_cross_entropy(logits, target)
    loss.backward()
    assert loss.item() == pytest.approx(expected.item(), rel=0.01)

from contextlib import suppress

import cupy  # noqa: F401
import ml_dtypes
import numpy as np
import pytest

from pytest_gpuperf import GpuperfError, InOut, Out
from pytest_gpuperf.workload.foreign import as_argument, on_host

# pytester forgets the modules that a run inside this process imports, and neither CuPy's nor PyTorch's load twice.
with suppress(ImportError):
    import torch as _  # noqa: F401

ONLY_DLPACK = """
class Foreign:
    def __init__(self, array):
        self._array = array
    def __dlpack__(self, **choices):
        return self._array.__dlpack__(**choices)
    def __dlpack_device__(self):
        return self._array.__dlpack_device__()
"""
MAKERS = {
    "dlpack": (ONLY_DLPACK, "Foreign"),
    "torch": ("import torch", "torch.from_numpy"),
    "torch on the GPU": ("import torch", "(lambda a: torch.from_numpy(a).cuda())"),
    "cupy": ("import cupy", "cupy.asarray"),
}
ON_THE_CARD = [pytest.mark.gpu, pytest.mark.alone]  # these libraries do not wait for their turn


@pytest.fixture
def torch():
    return pytest.importorskip("torch", reason="needs PyTorch: pip install torch")


@pytest.fixture(params=[n if n in ("dlpack", "torch") else pytest.param(n, marks=ON_THE_CARD) for n in MAKERS])
def foreign(request, project, cpu):
    """Writes a test in which `foreign` turns a NumPy array into another library's."""
    if "torch" in request.param:
        request.getfixturevalue("torch")
    project.kernel(4)
    head, maker = MAKERS[request.param]
    start = f"{head}\nforeign = {maker}\nvalues = np.arange(4096, dtype='f')\ntwice = Kernel('twice.cu', 'twice')\n"
    return lambda body: project.tests(start, body)


def test_they_serve_as_inputs_updated_arrays_masks_and_references(project, foreign):
    foreign("""
        @pytest.mark.parametrize("factor", [2, 3])
        def test_twice(gpuperf, factor):
            x, y, z = foreign(values), Out(4096, "f", where=foreign(values < 100)), InOut(foreign(values + 1))
            launches = [twice(1, 256, (x, y, 100)), twice(16, 256, (x, z, 4096))]
            gpuperf(launches, reference=lambda: {y: foreign(2 * values), z: foreign(factor * values)})
    """)
    assert project.run().verdicts == ["passed", "wrong"]


def test_one_given_twice_is_one_buffer_and_the_baseline_is_numpys(project, foreign):
    body = """
        def test_twice(gpuperf):
            x, y, other = MAKE(values), Out(4096, "f"), Scratch(4096, "f")
            launches = lambda BLOCK: [twice(4096 // BLOCK, BLOCK, (x, out, 4096)) for out in (other, y)]
            gpuperf(Tunable(launches, {"BLOCK": [256]}), variants={"again": launches(128)}, reference=2 * values)
    """
    foreign(body.replace("MAKE", ""))
    project.update("--gpuperf-pipelines=vendor")
    recorded = project.baselines
    foreign(body.replace("MAKE", "foreign"))
    project.update("--gpuperf-pipelines=vendor").ends("unchanged")
    assert project.baselines == recorded


def test_one_whose_strides_the_kernel_would_not_get_is_refused(project, foreign):
    foreign("""
        def test_twice(gpuperf):
            x = foreign(values.reshape(64, 64).T)
            gpuperf(twice(16, 256, (x, Out(4096, "f"), 4096)))
    """)
    project.run().ends("invalid", fails=True).says("of shape (64, 64) is not contiguous")


def test_a_tensor_keeps_its_narrow_floats_and_may_need_a_gradient(torch):
    weights = torch.tensor([[1.5, -2.0], [0.25, 3.0]], requires_grad=True)
    for dtype, wanted in ((torch.bfloat16, ml_dtypes.bfloat16), (torch.float8_e4m3fn, ml_dtypes.float8_e4m3fn)):
        array = as_argument(weights.to(dtype))
        assert (array.dtype, array.astype("f").tolist()) == (wanted, weights.tolist())
    assert on_host(weights.T).tolist() == weights.T.tolist()
    assert on_host(torch.tensor(2.5, dtype=torch.bfloat16)) == 2.5
    assert on_host(torch.tensor([1j]).conj()).tolist() == [-1j]
    assert InOut(torch.nn.Parameter(weights > 0, requires_grad=False)).dtype == np.bool_
    assert Out(weights.shape, torch.bfloat16).dtype == ml_dtypes.bfloat16


def test_a_tensor_with_no_values_is_refused(torch):
    with pytest.raises(GpuperfError, match=r"cannot copy a torch\.Tensor into a NumPy array"):
        on_host(torch.empty(4, device="meta"))

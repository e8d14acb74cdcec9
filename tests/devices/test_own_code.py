import pytest

from pytest_gpuperf.devices.cuda.own_code import own_cubin
from pytest_gpuperf.errors import DeviceFaultError
from pytest_gpuperf.toolchain.cubin import Cubin


@pytest.mark.parametrize("arch", ["sm_75", "sm_90", "sm_120"])
def test_the_workers_own_kernels_compile_for_old_and_new_cards(tmp_path, arch):
    support = Cubin(own_cubin("support.cu", arch, tmp_path))
    assert set(support.entries) == {"hold", "flush", "poison_shared", "shrink", "checksum", "verify"}
    assert set(Cubin(own_cubin("peaks.cu", arch, tmp_path)).entries) == {"float32", "float64", "tensor"}


def test_a_card_that_the_toolkit_does_not_know_is_named(tmp_path):
    with pytest.raises(DeviceFaultError, match="cannot compile for sm_35"):
        own_cubin("support.cu", "sm_35", tmp_path)

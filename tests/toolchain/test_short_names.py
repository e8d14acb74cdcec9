import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_gpuperf.toolchain.short_names import MOST_CHARACTERS, short_name

GELU = (
    "_ZN2at6native29vectorized_elementwise_kernelILi4EZZZNS0_18GeluCUDAKernelImplERNS_18TensorIteratorBaseE"
    "NS0_8GeluTypeEENKUlvE_clEvENKUlvE0_clEvEUlfE_St5arrayIPcLm2EEEEviT0_T1_"
)
ADD = "_ZN2at6native29vectorized_elementwise_kernelILi4ENS0_15CUDAFunctor_addIfEESt5arrayIPcLm3EEEEviT0_T1_"
TOO_LONG_TO_DEMANGLE = "_ZN7cutlass13device_kernelINS_4gemm13GemmUniversalIJ" + "Li128E" * 400 + "NS_6half_tEEEEEEvT_"


@pytest.mark.parametrize(
    ("entry", "name"),
    [
        ("triton_poi_fused_add_0", "triton_poi_fused_add_0"),
        ("x" * 200, "x" * 97 + "..."),
        ("_ZN3ops5scaleIfLi4EEEvPT_", "ops::scale<float, 4>"),
        ("_ZN36_GLOBAL__N__672db9b8_4_k_cu_47c3b9eb4fillEPf", "fill"),
        (GELU, "at::native::vectorized_elementwise_kernel<4, GeluCUDAKernelImpl, float>"),
        (ADD, "at::native::vectorized_elementwise_kernel<4, CUDAFunctor_add<float>, array<char*, 3>>"),
        (TOO_LONG_TO_DEMANGLE, "cutlass::device_kernel<GemmUniversal, half_t>"),
        ("_Z!", "_Z!"),
    ],
    ids=lambda value: value[:30],
)
def test_short_names(entry, name):
    assert short_name(entry) == name


@given(st.integers(2, len(GELU)), st.text("0123456789EILNSZ_ailv<(", max_size=200))
def test_any_symbol_has_one(length, ending):
    assert 0 < len(short_name(GELU[:length] + ending)) <= MOST_CHARACTERS

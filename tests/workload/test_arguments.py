import struct

import numpy as np
import pytest
from ml_dtypes import bfloat16

from pytest_gpuperf import GpuperfError, InOut, Kernel, Out, Scratch
from pytest_gpuperf.workload.arrays import raw_bytes
from pytest_gpuperf.workload.parameters import Parameter, check_array, pack_value


def parameter(declared, size=8, pointee_bytes=0):
    return Parameter.of_type("p", size, declared, pointee_bytes)


@pytest.mark.parametrize(
    ("declared", "value", "expected"),
    [
        ("float", 2, struct.pack("f", 2)),
        ("float", float("inf"), struct.pack("f", float("inf"))),
        ("double", 0.1, struct.pack("d", 0.1)),
        ("long long", -5, struct.pack("q", -5)),
        ("unsigned long", 2**64 - 1, b"\xff" * 8),
        ("int", np.int64(7), struct.pack("i", 7)),
        ("bool", True, b"\1"),
        ("__half", 1.5, struct.pack("e", 1.5)),
        ("__nv_bfloat16", 1.5, np.array(1.5, bfloat16).tobytes()),
        ("float*", None, bytes(8)),
    ],
)
def test_a_number_takes_the_parameters_type(declared, value, expected):
    assert pack_value(parameter(declared), value) == expected


@pytest.mark.parametrize(
    ("declared", "value", "message"),
    [
        ("int", 2.0, "takes a whole number"),
        ("int", 2**31, "cannot hold"),
        ("unsigned int", -1, "cannot hold"),
        ("bool", 2, "cannot hold"),
        ("__half", 1e6, "cannot hold"),
        ("int", None, "not a pointer"),
        ("int", "3", "takes a number"),
        ("float*", 0, "takes a NumPy array"),
        ("float*", [1.0], "a list"),
        ("Params", 1, "structured scalar"),
        ("Params", np.zeros((), "i1,i4")[()], "align=True"),
    ],
)
def test_a_value_that_does_not_fit_is_refused(declared, value, message):
    with pytest.raises(GpuperfError, match=message):
        pack_value(parameter(declared), value)


def test_a_type_that_the_file_does_not_tell_is_never_guessed():
    with pytest.raises(GpuperfError, match=r"np\.int32"):
        pack_value(Parameter("arg2", 4), 2)
    assert pack_value(Parameter("arg2", 4), np.float32(2)) == struct.pack("f", 2)


@pytest.mark.parametrize(
    ("declared", "size", "fits", "does_not"),
    [
        ("float const*", 4, "f4", "f8"),
        ("unsigned int*", 4, "u4", "i4"),
        ("float4*", 16, "f4", "i4"),
        ("float2*", 8, "c8", "f8"),
        ("__half2 const*", 4, "f2", bfloat16),
        ("__nv_bfloat16*", 2, bfloat16, "f2"),
        ("float (*) [4]", 16, "f4", "f2"),
        ("cuda::std::__4::complex<float> const*", 8, "c8", "f8"),
        ("__nv_fp8_e4m3*", 1, "float8_e4m3fn", "float8_e5m2"),
        ("Particle*", 12, "f4,f4,i4", "f4,f4"),
    ],
)
def test_an_arrays_dtype_must_be_the_parameters(declared, size, fits, does_not):
    check_array(parameter(declared, pointee_bytes=size), np.dtype(fits))
    with pytest.raises(GpuperfError):
        check_array(parameter(declared, pointee_bytes=size), np.dtype(does_not))


def test_strides_byte_order_and_padding_do_not_reach_the_device():
    assert raw_bytes(np.arange(6, dtype=">i2").reshape(2, 3).T).view("i2").tolist() == [0, 3, 1, 4, 2, 5]
    padded = np.full(8, 0xAB, "u1").view(np.dtype("i1,i4", align=True))
    padded["f0"], padded["f1"] = 1, 2
    assert raw_bytes(padded).tobytes() == struct.pack("<b3xi", 1, 2)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Out(-1, "f4"), "negative"),
        (lambda: Out(2.5, "f4"), "whole number"),
        (lambda: Out(2, object), "cannot hold"),
        (lambda: Out(2, "f4", where=[1, 0]), "boolean mask"),
        (lambda: Out(2, "f4", where=[True] * 3), "has shape"),
        (lambda: InOut([1]), "NumPy array"),
        (lambda: Scratch(2, "i4", fill=0.5), "cannot hold"),
        (lambda: Kernel("k.cu", ""), "C\\+\\+ name"),
        (lambda: Kernel("k.cu", "k", defines=["1x"]), "not a define"),
        (lambda: Kernel("k.cu", "k")(0, 1, ()), "positive"),
        (lambda: Kernel("k.cu", "k")(4 / 2, 1, ()), "whole number"),
        (lambda: Kernel("k.cu", "k")((1, 70000), 1, ()), "too large"),
        (lambda: Kernel("k.cu", "k")(1, 1, np.zeros(3)), "must be a tuple"),
    ],
)
def test_a_bad_description_is_refused_at_once(make, message):
    with pytest.raises(GpuperfError, match=message):
        make()


@pytest.mark.parametrize("declared", ["void*", "void const*"])
def test_a_void_pointer_takes_any_dtype(declared):
    assert parameter(declared, pointee_bytes=1).pointee_bytes == 0
    check_array(parameter(declared, pointee_bytes=1), np.dtype("f8"))

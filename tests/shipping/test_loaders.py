"""What the two loaders ask of CUDA, seen by stand-ins for the driver and the runtime."""

import ctypes
import json
import runpy
import struct
import subprocess
import sys
import types

import ml_dtypes
import numpy as np
import pytest
from support.project import tunable_test

from pytest_gpuperf.cli import main
from pytest_gpuperf.shipping import loader

TESTS = """
def test_twice(gpuperf):
    x, y = gpuperf.rng.standard_normal(4096, dtype=np.float32), Out(4096, np.float32)
    launch = lambda BLOCK: Kernel("twice.cu", "twice")(4096 // BLOCK, BLOCK, (x, y, 4096, None, 0.0, np.float16(1)))
    gpuperf(Tunable(launch, {"BLOCK": [256, 128]}), reference=2 * x)
"""
X, Y, SIZE = 0x10000, 0x20000, 4 * 4096
# What differs from the tested launch, and whether the tuned build may then run.
CALLS = [
    ({}, True),
    ({"y": X + SIZE}, True),
    ({"y": X - SIZE}, True),
    ({"y": X + SIZE - 256}, False),
    ({"y": X - SIZE + 256}, False),
    ({"y": X}, False),
    ({"x": X + 4}, False),
    ({"y": Y + 128}, False),
    ({"count": 4000}, False),
    ({"n": 4000}, False),
    ({"grid": 17}, False),
    ({"block": 128}, False),
    ({"shared": 65536}, False),
    ({"bias": 0x40000}, False),
    ({"shift": -0.0}, False),
]
USUAL = {"grid": 16, "block": 256, "shared": 0, "x": X, "y": Y, "count": 4096, "n": 4096, "bias": 0, "shift": 0.0}


def expected(change, is_tuned):
    call = USUAL | change
    geometry = (32, 128) if is_tuned else (call["grid"], call["block"])
    return [int(is_tuned), *geometry, call["shared"], call["x"], call["y"], call["n"], call["bias"]]


@pytest.fixture
def folder(project, traces, only_macros):
    project.kernel("(BLOCK == 128 ? 10000 : 20000)", extra=", const float* bias, float shift, __half scale")
    project.write("twice.cu", "#include <cuda_fp16.h>\n" + (project.path / "twice.cu").read_text())
    project.tests(TESTS)
    assert main(["export", "fast kernels", "--gpuperf-tune"]) == 0
    return project.path / "fast kernels"


class Array:
    def __init__(self, address, count=4096, *, device=0, is_contiguous=True):
        self.data, self.nbytes = types.SimpleNamespace(ptr=address, device_id=device), 4 * count
        self._c_contiguous = is_contiguous


class Driver:
    def __init__(self, tuned_cubin):
        self.launches, self.arch, self.status, self._tuned_cubin = [], (9, 0), 0, tuned_cubin

    def __getattr__(self, name):
        return lambda *arguments: 0

    def cuDeviceGetAttribute(self, result, which, device):
        result._obj.value = self.arch[which - 75]

    def cuModuleLoadData(self, result, cubin):
        result._obj.value = 1 + (cubin == self._tuned_cubin)

    def cuModuleGetFunction(self, result, module, entry):
        result._obj.value = module.value

    def cuLaunchKernelEx(self, config, function, arguments, extra):
        grid, _, _, block, _, _, shared, self.stream = struct.unpack_from("7IP", config)
        values = [
            struct.unpack(f, ctypes.string_at(at, struct.calcsize(f)))[0]
            for at, f in zip(arguments, "PPiPfe", strict=True)
        ]
        self.launches.append([function.value - 1, grid, block, shared, *values[:4]])
        assert values[5] == 1
        return self.status


@pytest.fixture
def loaded(folder, monkeypatch):
    builds = json.loads((folder / "manifest.json").read_text())["kernels"]["twice"]["architectures"]["sm_90"]
    driver = Driver((folder / builds["tuned"][0]["runs"]["cubin"]).read_bytes())
    streams = types.SimpleNamespace(get_current_stream=lambda device: types.SimpleNamespace(ptr=77))
    monkeypatch.setitem(sys.modules, "cupy", types.SimpleNamespace(ndarray=Array, cuda=streams))
    monkeypatch.setattr(ctypes, "CDLL", lambda name: driver)
    return runpy.run_path(str(folder / "__init__.py"))["load"], driver


def test_the_python_loader_ignores_what_a_structs_padding_holds():
    inner = np.dtype([("flag", "u1"), ("n", "i2")], align=True)
    outer = np.dtype([("letter", "u1"), ("pairs", inner, 2), ("real", "f4")], align=True)
    value = np.frombuffer(b"\xff" * outer.itemsize, outer)[0]
    packed = loader._scalar({"name": "s", "types": [], "size_bytes": outer.itemsize}, value)
    assert packed.hex(" ", -2) == "ff00 ff00 ffff ff00 ffff 0000 ffff ffff"


def test_the_python_loader_runs_the_tuned_build_only_as_it_was_tested(loaded):
    load, driver = loaded
    twice = load("twice")
    for change, is_tuned in CALLS:
        call = USUAL | change
        bias = Array(call["bias"]) if call["bias"] else None
        arguments = Array(call["x"], call["count"]), Array(call["y"]), call["n"], bias, call["shift"], 1
        assert twice(call["grid"], call["block"], arguments, call["shared"]) is is_tuned, change
        assert (driver.launches[-1], driver.stream) == (expected(change, is_tuned), 77)
    usual = [Array(X), Array(Y), np.int32(4096), None, np.float32(0), np.float16(1)]
    assert twice([16, 1], (np.int64(256),), usual, stream=types.SimpleNamespace(cuda_stream=5)) and driver.stream == 5
    assert not twice(16, 256, [Array(X, is_contiguous=False), *usual[1:]])

    for grid, arguments, error, message in [
        (16, usual[1:], TypeError, "takes 6 arguments, but was given 5"),
        (16, [np.zeros(4), *usual[1:]], TypeError, "`x` of twice takes a CuPy array or a PyTorch tensor"),
        (16, [usual[0], Array(Y, device=1), *usual[2:]], TypeError, "on the same GPU"),
        (16, [*usual[:2], 2.5, *usual[3:]], TypeError, "`n` takes a number that fits int32, but was given 2.5"),
        (16, [*usual[:2], 2**31, *usual[3:]], TypeError, "`n` takes a number that fits int32"),
        (0, usual, ValueError, "positive sizes"),
    ]:
        with pytest.raises(error, match=message):
            twice(grid, 256, arguments)
    with pytest.raises(LookupError, match=r"has no kernel 'thrice'\. It has: twice"):
        load("thrice")
    driver.status = 700
    with pytest.raises(RuntimeError, match="the launch failed"):
        twice(16, 256, usual)
    driver.arch = (8, 0)
    with pytest.raises(RuntimeError, match="exported for sm_90, not for sm_80"):
        twice(16, 256, [Array(X, device=2), Array(Y, device=2), *usual[2:]])


RUNTIME = r"""
#include <cstdio>
#include "fast kernels/kernels.hpp"
#include "fast kernels/kernels.hpp"
extern "C" {
cudaError_t cudaGetDevice(int* device) { *device = 0; return cudaSuccess; }
cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr which, int) {
  *value = which == cudaDevAttrComputeCapabilityMajor ? 9 : 0;
  return cudaSuccess;
}
cudaError_t cudaLibraryLoadData(cudaLibrary_t* library, const void* cubin, cudaJitOption*, void**, unsigned,
                                cudaLibraryOption*, void**, unsigned) {
  *library = (cudaLibrary_t)size_t(cubin == gpuperf_fast_kernels::cubins::TUNED);
  return cudaSuccess;
}
cudaError_t cudaLibraryGetKernel(cudaKernel_t* kernel, cudaLibrary_t library, const char*) {
  *kernel = (cudaKernel_t)library;
  return cudaSuccess;
}
cudaError_t cudaFuncSetAttribute(const void*, cudaFuncAttribute, int) { return cudaSuccess; }
cudaError_t cudaLaunchKernel(const void* kernel, dim3 grid, dim3 block, void** a, size_t shared, cudaStream_t) {
  std::printf("[%zu, %u, %u, %zu, %zu, %zu, %d, %zu]\n", size_t(kernel), grid.x, block.x, shared, *(size_t*)a[0],
              *(size_t*)a[1], *(int*)a[2], *(size_t*)a[3]);
  return cudaSuccess;
}
}
"""
CALL = """gpuperf_fast_kernels::twice({{{grid}, {block}, {shared}}}, {{(float*){x}, {count}}}, (float*){y}, {n},
  (float*){bias}, {shift}f, (unsigned short)0x3c00);"""


def test_so_does_the_header(project, folder, compiler):
    builds = json.loads((folder / "manifest.json").read_text())["kernels"]["twice"]["architectures"]["sm_90"]
    symbol = builds["tuned"][0]["runs"]["cubin"].removesuffix(".cubin").replace("-", "_")
    calls = "\n".join(CALL.format(**USUAL | change) for change, _ in CALLS)
    project.write("main.cpp", f"{RUNTIME}int main() {{\n{calls}\n}}\n")
    headers = f"-isystem{compiler.nvcc.path.parent.parent / 'include'}"
    options = ["-std=c++17", "-Wall", "-Wextra", "-Wshadow", "-Werror", f"-DTUNED={symbol}", headers]
    subprocess.run(["g++", *options, "main.cpp", "-o", "main"], check=True)
    printed = subprocess.run([project.path / "main"], capture_output=True, text=True, check=True).stdout
    assert list(map(json.loads, printed.splitlines())) == [expected(*call) for call in CALLS]


def test_names_that_mean_something_in_the_header_do_no_harm(project, traces, only_macros, compiler):
    project.kernel("STEPS", name="new_", extra=", int dim3, int default_, int launch, int N")
    test = tunable_test({"STEPS": [20000, 10000]}).replace("x.size))", "x.size, 1, 2, 3, 4))")
    project.tests(test.replace('"twice")', '"new_")'))
    project.tune("--gpuperf-export=fast").says("a tuned build for 1 launch")
    project.write("main.cpp", '#define N 4\n#include "fast/kernels.hpp"\nauto* function = gpuperf_fast::new_;\n')
    headers = f"-isystem{compiler.nvcc.path.parent.parent / 'include'}"
    assert subprocess.run(["g++", "-std=c++17", "-fsyntax-only", headers, "main.cpp"], check=False).returncode == 0


def test_a_numpy_scalars_bits_are_taken_only_if_its_type_is_the_parameters():
    flag, brain = ({"name": "p", "types": [name], "size_bytes": size} for name, size in (("bool", 1), ("bfloat16", 2)))
    assert loader._scalar(flag, np.True_) == b"\1"
    assert loader._scalar(brain, ml_dtypes.bfloat16(1)) == b"\x80\x3f"
    with pytest.raises(TypeError, match="takes a NumPy scalar of bfloat16"):
        loader._scalar(brain, np.float16(1))

import textwrap

import cupy
import numpy as np
import pytest
from support.building import builds_of, nvcc_output, vendor_code

from pytest_gpuperf import GpuperfError, Kernel, Out

TWICE = """
extern "C" __global__ void twice(const float* x, float* y, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = FACTOR * x[i];
}
"""
TEMPLATE = "template <class T> __global__ void twice(const T* x, T* y, int n) { y[threadIdx.x] = 2 * x[threadIdx.x]; }"
# The host's headers, which nvcc includes and NVRTC does not, have another int64_t.
ONLY_NVRTC = "typedef long long int64_t;\n" + TWICE.replace("int i", "int64_t i")


def write_test(project, kernel, *, values="", reference="2 * x", code=TWICE):
    project.tests(
        f"import cupy\nCODE = {code!r}\n",
        f"""
        def test_twice(gpuperf):
            x = gpuperf.rng.standard_normal(256, dtype=np.float32){values}
            gpuperf({kernel}((1,), (256,), (x, Out(256, "f"), np.int32(256))), reference={reference}, rtol=0)
        """,
    )


@pytest.mark.parametrize(
    ("kernel", "code"),
    [
        ("Kernel(CODE, 'twice', defines={'FACTOR': 2})", TWICE),
        ("Kernel(cupy.RawKernel(CODE, 'twice', options=('-D FACTOR=2', '--std=c++14')))", TWICE),
        ("Kernel(cupy.RawModule(code=CODE, name_expressions=['twice<float>']), 'twice<float>')", TEMPLATE),
    ],
    ids=["string", "RawKernel", "RawModule"],
)
def test_it_is_checked_and_specialized_as_a_file_is(project, checked_on, kernel, code):
    write_test(project, kernel, code=code)
    assert project.run().ends("passed").build("optimized")["fallback"] is None
    write_test(project, kernel, code=code, reference="3 * x")
    project.run().ends("wrong", fails=True).says("`y` differs")


def test_a_raw_kernel_flushes_denormals_as_under_cupy(project, checked_on):
    tiny = " * np.float32(1e-41)"
    write_test(project, "Kernel(cupy.RawKernel(CODE, 'twice', ('-DFACTOR=2.5f',)))", values=tiny, reference="0")
    project.run().ends("passed")
    write_test(project, "Kernel(CODE, 'twice', defines=['FACTOR=2.5f'])", values=tiny, reference="0")
    project.run().ends("wrong", fails=True)


def test_source_that_only_nvrtc_takes_is_compiled_by_it(project, checked_on):
    kernel = "Kernel(cupy.RawKernel(CODE, 'twice', ('-DFACTOR=2', '--maxrregcount=32', '--restrict')))"
    write_test(project, kernel, code=ONLY_NVRTC)
    run = project.run("--gpuperf-pipelines=specialize,lift").ends("passed")
    assert "only NVRTC compiles it" in run.build("specialize")["fallback"]
    assert (run.build("lift")["fallback"], run.build()["spill_bytes"]) == (None, 0)
    write_test(project, kernel, code=ONLY_NVRTC, values=".astype('f8')")
    project.run().ends("invalid", fails=True).says("`x` (float const*) takes an array of float32")
    write_test(project, kernel.replace("'twice'", "'thrice'"), code=ONLY_NVRTC)
    project.run().ends("invalid", fails=True).says("thrice does not name one kernel in")


def test_a_string_gives_the_code_of_a_file_with_it(compiler, tmp_path):
    (tmp_path / "twice.cu").write_text(TWICE)
    saved = "\ufeff" + textwrap.indent(f"// \u00d7 2\n{TWICE}", "    ").replace("\n", "\r\n")
    kernels = [Kernel(given, "twice", defines=["FACTOR=2"]) for given in (tmp_path / "twice.cu", TWICE, saved)]
    assert len({vendor_code(compiler, kernel).code_hash for kernel in kernels}) == 1


def test_a_string_includes_what_lies_beside_its_test_and_an_edit_is_seen(project):
    project.write("factor.h", "#define FACTOR 2\n")
    write_test(project, "Kernel(CODE, 'twice')", code=f'#include "factor.h"\n{TWICE}')
    project.update()
    write_test(project, "Kernel(CODE, 'twice')", code=f'#include "factor.h"\n{TWICE}'.replace("x[i]", "-x[i]"))
    project.gate().ends("untimed")


@pytest.mark.parametrize("kernel", ["Kernel(CODE, 'twice')", "Kernel(cupy.RawKernel(CODE, 'twice'))"])
def test_an_error_names_the_python_file_and_the_strings_line(project, kernel):
    write_test(project, kernel)
    project.run().ends("crashed", fails=True).says('test_it.py (source string)(4): error: identifier "FACTOR"')


def test_cupys_own_headers_are_found(compiler):
    code = """#include <cupy/complex.cuh>
    extern "C" __global__ void square(const complex<float>* x, complex<float>* y) { *y = *x * *x; }"""
    launch = Kernel(cupy.RawKernel(code, "square"))(1, 1, (np.ones(1, "c8"), Out(1, "c8")))
    assert builds_of(compiler, launch)["specialize"].fallback is None


def test_a_module_from_a_file_is_that_file(compiler, tmp_path):
    (tmp_path / "twice.cu").write_text(TWICE)
    cubin = nvcc_output(compiler, tmp_path / "twice.cu", "cubin", "-DFACTOR=2")
    assert vendor_code(compiler, Kernel(cupy.RawModule(path=str(cubin)), "twice")).cubin == cubin.read_bytes()


def test_what_cannot_be_launched_is_refused():
    with pytest.raises(GpuperfError, match="a kernel's name must be"):
        Kernel(cupy.RawModule(code=TWICE))
    with pytest.raises(GpuperfError, match="`cooperative` must be True or False"):
        Kernel(TWICE, "twice")(1, 32, (), cooperative="yes")
    with pytest.raises(GpuperfError, match="takes no `num_warps`, as it is not a Triton kernel"):
        Kernel(TWICE, "twice")(1, 32, (), num_warps=4)

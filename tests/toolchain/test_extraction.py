"""One kernel, taken from a module that has others."""

import pytest
from support.building import nvcc_output

from pytest_gpuperf.toolchain.cubin import read_cubin
from pytest_gpuperf.toolchain.extraction import kernel_code, uses_module_variables
from pytest_gpuperf.toolchain.sass import disassemble, instructions_of

ARCHITECTURES = ["sm_80", "sm_90", "sm_120"]
HEADERS = "#include <cassert>\n#include <cstdio>\n"
WANTED = 'extern "C" __global__ void wanted(float* y, int n) { assert(n > 0); y[n] = sinf(y[0]) * 3; }\n'
STRANGERS = """
__constant__ float weights[4] = {1, 2, 3, 4};
__device__ int count;
extern "C" __global__ void weigh(float* y, int n) { assert(n < 4); y[0] = weights[n]; }
extern "C" __global__ void tally(double* y) { printf("%d", count++); y[0] = cos(y[0]); }
"""
CALLS = """
__device__ int total;
__device__ __noinline__ float add_total(float x) { return x + total; }
__device__ __noinline__ float twice(float x) { return 2 * x; }
__device__ float (*functions[2])(float) = {add_total, twice};
extern "C" __global__ void by_pointer(float* y, int n) { y[0] = functions[n](y[0]); }
extern "C" __global__ void by_name(float* y) { y[0] = add_total(y[0]); }
extern "C" __global__ void by_address(const float** y) { y[0] = weights; }
"""


@pytest.fixture
def module(compiler, tmp_path):
    def compiled(text, *options, arch="sm_90"):
        (tmp_path / "module.cu").write_text(HEADERS + text)
        return nvcc_output(compiler, tmp_path / "module.cu", "cubin", *options, arch=arch).read_bytes()

    return compiled


@pytest.mark.parametrize("options", [(), ("-G",)], ids=["functions copied in", "functions apart"])
def test_only_the_other_kernels_code_is_zeroed(module, options):
    data = module(STRANGERS + CALLS, *options)
    extracted = kernel_code(data, "by_pointer").cubin
    expected, variables = bytearray(data), read_cubin(data).sections[".nv.global.init"]
    expected[variables.offset : variables.offset + variables.size] = variables.contents(extracted)
    for other in ("weigh", "tally", "by_name", "by_address"):
        section = read_cubin(data).sections[f".text.{other}"]
        expected[section.offset : section.offset + section.size] = bytes(section.size)
    assert extracted == expected != data


@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_a_table_is_kept_only_for_kernels_that_can_reach_it(module, arch):
    text = """
    __device__ char direct[] = "direct table", indirect[] = "table behind a pointer";
    __device__ char* pointer = indirect;
    extern "C" __global__ void first(char* y, int n) { *y = direct[n]; }
    extern "C" __global__ void second(char* y, int n) { *y = pointer[n]; }
    """
    data = module(text, arch=arch)
    for entry, kept in (("first", [True, False]), ("second", [False, True])):
        cubin = kernel_code(data, entry).cubin
        assert [b"direct table" in cubin, b"table behind a pointer" in cubin] == kept


def test_a_kernel_whose_address_is_taken_is_kept(module):
    data = module(WANTED + STRANGERS + "__device__ void (*chosen)(double*) = tally;", "-G")
    cubin = read_cubin(kernel_code(data, "wanted").cubin)
    assert any(cubin.section(".text.tally"))
    assert not any(cubin.section(".text.weigh"))


@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_the_hash_is_of_the_kernel_alone(module, arch):
    def hash_in(text):
        return kernel_code(module(text, arch=arch), "wanted").code_hash

    alone = hash_in(WANTED)
    assert hash_in(STRANGERS + WANTED) == alone
    assert hash_in(WANTED + STRANGERS.replace("3, 4}", "3, 5}").replace("cos", "exp")) == alone
    assert hash_in(STRANGERS + WANTED.replace("* 3", "* 5")) != alone


def test_the_hash_of_two_asserts_in_a_row_is_of_the_kernel_alone(module):
    wanted = """
    extern "C" __global__ void wanted(float* y, int n) {
      if (n < 0) { assert(false && "one"); assert(false && "two"); }
      y[n] = 1;
    }"""
    alone, among = (kernel_code(module(text), "wanted") for text in (wanted, STRANGERS + wanted))
    assert among.code_hash == alone.code_hash
    assert not uses_module_variables(among)


def test_the_hash_covers_the_constants_and_functions_that_the_kernel_uses(module):
    text = STRANGERS + CALLS
    before, after = module(text), module(text.replace("3, 4}", "3, 5}").replace("2 * x", "7 * x"))
    for entry in ("weigh", "by_address", "by_pointer"):
        assert kernel_code(before, entry).code_hash != kernel_code(after, entry).code_hash, entry


@pytest.mark.parametrize(("arch", "options"), [*((arch, ()) for arch in ARCHITECTURES), ("sm_90", ("-G",))])
def test_which_kernels_use_variables(module, arch, options):
    data = module(WANTED + STRANGERS + CALLS, *options, arch=arch)
    users = {entry for entry in read_cubin(data).entries if uses_module_variables(kernel_code(data, entry))}
    assert users == {"weigh", "tally", "by_pointer", "by_name", "by_address"}  # not `wanted`, with its tables and texts


def test_an_extracted_kernel_is_disassembled_alone(module, tmp_path):
    data = module(WANTED + STRANGERS)
    cubin = kernel_code(data, "wanted").cubin
    assert instructions_of(cubin, "wanted", tmp_path) == instructions_of(data, "wanted", tmp_path) != []
    assert ".text.tally" not in disassemble(cubin, "wanted", tmp_path)


def test_what_is_no_kernel_of_a_cubin_is_refused(module):
    data = module(WANTED)
    with pytest.raises(ValueError, match="no kernel other"):
        kernel_code(data, "other")
    for damaged in (b"", b".version 8.0\n.target sm_90\n", data[: len(data) // 2]):
        with pytest.raises(ValueError, match="not a whole ELF file"):
            kernel_code(damaged, "wanted")

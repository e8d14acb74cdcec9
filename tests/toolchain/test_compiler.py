import codecs
import shutil

import pytest
from support.building import nvcc_output, vendor_code

from pytest_gpuperf import GpuperfError, Kernel
from pytest_gpuperf.toolchain.compiler import Compiler
from pytest_gpuperf.toolchain.nvcc import Nvcc

SOURCE = '// Größe\n#include "outer.h"\n__global__ void fill(float* y) { *y = VALUE; }\n'


@pytest.fixture
def source(tmp_path):
    folder = tmp_path / "src"
    (folder / "deep").mkdir(parents=True)
    (folder / "outer.h").write_text('#include "inner.h"\n')
    (folder / "deep" / "inner.h").write_text("#ifndef VALUE\n#define VALUE 1\n#endif\n")
    (folder / "k.cu").write_text(SOURCE)
    return folder / "k.cu"


def hash_of(compiler, source, **options):
    return vendor_code(compiler, Kernel(source, "fill", include_dirs=source.parent / "deep", **options)).code_hash


@pytest.fixture
def commands(monkeypatch):
    seen, run = [], Nvcc.run
    monkeypatch.setattr(Nvcc, "run", lambda self, words, folder: seen.append(words[0]) or run(self, words, folder))
    return seen


def test_a_warm_cache_only_preprocesses_even_in_a_moved_checkout(source, tmp_path, commands):
    before = hash_of(Compiler(None, tmp_path / "cache"), source)
    moved = shutil.move(source.parent, tmp_path / "moved")
    assert hash_of(Compiler(None, tmp_path / "cache"), moved / "k.cu") == before
    assert commands == ["-E", "-ptx", "-cubin", "-E"]


def test_a_header_of_a_header_is_never_served_from_the_cache(compiler, source):
    before = hash_of(compiler, source)
    (source.parent / "deep" / "inner.h").write_text("#ifndef VALUE\n#define VALUE 2\n#endif\n")
    assert hash_of(compiler, source) != before


def test_a_new_header_that_hides_another_is_seen(source, tmp_path):
    before = hash_of(Compiler(None, tmp_path / "cache"), source)
    (source.parent / "inner.h").write_text("#define VALUE 3\n")
    assert hash_of(Compiler(None, tmp_path / "cache"), source) != before


def test_options_and_the_environment_are_part_of_the_key(compiler, source, monkeypatch):
    divides = {"defines": {"VALUE": "y[1] / y[2]"}}
    exact, fast = hash_of(compiler, source, **divides), hash_of(compiler, source, **divides, options="--use_fast_math")
    monkeypatch.setenv("NVCC_APPEND_FLAGS", "--use_fast_math")
    assert hash_of(compiler, source, **divides) == fast != exact


@pytest.mark.parametrize("name", ["OCG_FLAGS", "NVVM_FLAGS", "PTXAS_FLAGS"])
def test_what_a_variable_once_changed_is_not_served_afterwards(source, tmp_path, monkeypatch, name):
    compiler, divides = Compiler(None, tmp_path / "cache"), {"defines": {"VALUE": "y[1] / y[2]"}}
    with monkeypatch.context() as once:
        once.setenv(name, "-O0")
        changed = hash_of(compiler, source, **divides)
    assert hash_of(compiler, source, **divides) != changed


def test_another_toolkit_does_not_share_entries(compiler, source, tmp_path, commands):
    wrapper = tmp_path / "nvcc"
    wrapper.write_text(f'#!/bin/sh\nexec "{compiler.nvcc.path}" "$@"\n')
    wrapper.chmod(0o755)
    for nvcc in (None, str(wrapper)):
        hash_of(Compiler(nvcc, tmp_path / "cache"), source)
    assert commands.count("-ptx") == 2


def test_a_damaged_cache_is_made_again(source, tmp_path):
    before = hash_of(Compiler(None, tmp_path / "cache"), source)
    for entry in (tmp_path / "cache").glob("*/*"):
        entry.write_bytes(entry.read_bytes()[:-9])
    assert hash_of(Compiler(None, tmp_path / "cache"), source) == before


SAVED = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "bom": lambda text: codecs.BOM_UTF8 + text.encode(),
    "cp1252": lambda text: text.encode("cp1252"),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
}


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize("kind", ["cu", "ptx"])
def test_files_as_people_save_them_compile_like_clean_ones(compiler, source, saved, kind):
    clean = hash_of(compiler, source)
    path = nvcc_output(compiler, source, "ptx", "-Ideep") if kind == "ptx" else source
    path.write_bytes(SAVED[saved]("// Größe\n" + path.read_text()))
    assert hash_of(compiler, path) == clean


def test_a_header_in_utf16_is_named(compiler, source):
    (source.parent / "outer.h").write_bytes("#define VALUE 1\n".encode("utf-16"))
    with pytest.raises(GpuperfError, match=r"outer\.h is saved as UTF-16"):
        hash_of(compiler, source)


def test_paths_and_defines_stay_text(compiler, source, tmp_path):
    clean = hash_of(compiler, source)
    folder = shutil.move(source.parent, tmp_path / "my $(echo x) `kernels`, \"é\" 'too'")
    renamed = (folder / "k.cu").rename(folder / 'a $HOME, "b".cu')
    assert hash_of(compiler, renamed, defines={"VALUE": '(sizeof("$HOME, `x`") == 11)'}) == clean


def test_include_options_start_from_the_kernels_python_file(project):
    project.write("sub/include/value.h", "#define VALUE FIRST + SECOND")
    project.write("top/first.h", "#define FIRST 1")
    project.write("sub/k.cu", '#include "value.h"\n#include "first.h"\n__global__ void k(int* y) { *y = VALUE; }')
    project.write("pytest.ini", "[pytest]\ngpuperf_options = -I top\ngpuperf_defines = SECOND=2")
    body = "def test_it(gpuperf):\n gpuperf(Kernel('k.cu', 'k', options=['-Iinclude'])(1, 1, (Out(1, 'i4'),)))"
    project.tests(body, name="sub/test_sub.py")
    project.gate("sub").ends("new")


@pytest.mark.parametrize("options", ["-arch=sm_90a", "-gencode arch=compute_90a,code=sm_90a -lineinfo"])
def test_the_architecture_can_be_refined(compiler, source, options):
    source.write_text('__global__ void fill(float* y) { asm volatile("wgmma.fence.sync.aligned;"); *y = 1; }')
    assert hash_of(compiler, source, options=options)
    with pytest.raises(GpuperfError, match="not supported"):
        hash_of(compiler, source)


NAMED = """
#include <cuda_fp16.h>
typedef const half* Input;
struct Big { double values[600]; };
namespace a { __global__ void twin(float* first) {} inline namespace v2 { __global__ void nested(int* in_v2) {} } }
namespace b { __global__ void twin(float* second) {} extern "C" __global__ void plain(unsigned long long, Input in) {} }
namespace c { __global__ void outside(float*); }
__global__ void c::outside(float* defined_here) {}
__global__ void over(float* as_float) {}
__global__ void over(int* as_int, int count = (1 > 0)) {}
template <class T, int N> struct Box { T values[N]; };
template <int N> __global__ __attribute__((noinline)) auto boxed(Box<int, N> box, float (*rows)[N]) -> void {}
template <class... A> __global__ void packed(int* before, A... rest) {}
__global__ void large(const __grid_constant__ Big big, char* größe) { const char* s = "}{"; *größe = s[0] + '}'; }
"""


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("b::twin", ["`second` (float*)"]),
        ("a::nested", ["`in_v2` (int*)"]),
        ("plain", ["`arg0` (unsigned long long)", "`in` (__half const*)"]),
        ("outside", ["`defined_here` (float*)"]),
        ("over(int*, int)", ["`as_int` (int*)", "`count` (int)"]),
        ("_Z4overPf", ["`as_float` (float*)"]),
        ("boxed<3>", ["`box` (Box<int, 3>)", "`rows` (float (*) [3])"]),
        ("packed<float, char*>", ["`before` (int*)", "`arg1` (float)", "`arg2` (char*)"]),
        ("large", ["`big` (Big)", "`größe` (char*)"]),
    ],
)
def test_names_find_their_kernel_and_its_parameters(compiler, source, name, parameters):
    source.write_text(NAMED)
    unit = compiler.read(Kernel(source, name).source, [name], "sm_90")
    assert list(map(str, unit.kernels[name].parameters)) == parameters


@pytest.mark.parametrize(
    ("name", "message"),
    [("twin", "a::twin, b::twin"), ("over", "its parameter types"), ("boxed", "its arguments"), ("nope", "boxed, ")],
)
def test_a_name_that_is_not_one_kernel_is_explained(compiler, source, name, message):
    source.write_text(NAMED)
    with pytest.raises(GpuperfError, match=message):
        vendor_code(compiler, Kernel(source, name))


@pytest.mark.parametrize("kind", ["ptx", "cubin"])
def test_compiled_files_tell_what_they_can(compiler, source, kind):
    source.write_text(NAMED)
    path = nvcc_output(compiler, source, kind)
    kernels = compiler.read(Kernel(path, "any").source, ["over(int*,int)", "plain", "large"], "sm_90").kernels
    assert [p.declared for p in kernels["over(int*,int)"].parameters] == ["int*", "int"]
    assert [(p.declared, p.size_bytes) for p in kernels["plain"].parameters] == [(None, 8), (None, 8)]
    assert [p.size_bytes for p in kernels["large"].parameters] == [4800, 8]
    with pytest.raises(GpuperfError, match=r"Name one of: over\(float\*\), over\(int\*, int\)"):
        vendor_code(compiler, Kernel(path, "over"))


def test_a_compiled_template_is_found_by_the_name_that_the_source_uses(compiler, source):
    source.write_text(
        "#include <cuda_fp16.h>\ntemplate <class T> __global__ void k(T* y) {}\nvoid* p = (void*)k<half>;"
    )
    assert "__half" in vendor_code(compiler, Kernel(nvcc_output(compiler, source, "ptx"), "k<half>")).entry

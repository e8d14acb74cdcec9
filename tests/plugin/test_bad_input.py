import pytest
from support.building import nvcc_output

SETUP = """
def test_twice(gpuperf):
    x, y, twice = np.zeros(4096, "f4"), Out(4096, "f4"), Kernel("twice.cu", "twice")
    launch = twice(16, 256, (x, y, 4096))
    """
BOUNDED = """
__global__ void __launch_bounds__(64) bounded(float* y) { *y = 1; }
__global__ void hungry(volatile float* y) {
  float kept[100];
  _Pragma("unroll") for (int i = 0; i < 100; i++) kept[i] = y[i];
  _Pragma("unroll") for (int i = 0; i < 100; i++) y[i] = kept[99 - i];
}
"""


def fails_plainly(project, verdict, *phrases):
    run = project.run("--gpuperf-update").ends(verdict, fails=True)
    run.says(*phrases)
    assert "pytest_gpuperf" not in run.output
    assert not project.baselines


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("gpuperf(Kernel('gone.cu', 'k')(1, 1, ()))", "gone.cu: No such file"),
        ("gpuperf(Kernel('test_it.py', 'k')(1, 1, ()))", "give a .cu, .ptx or .cubin file"),
        ("gpuperf(Kernel('cut.cubin', 'k')(1, 1, ()))", "not a whole ELF file"),
        ("gpuperf(Kernel('bounded.cu', 'thrice')(1, 1, ()))", "no kernel 'thrice'. Its kernels are: bounded, hungry"),
        ("gpuperf(twice(16, 256, (x, y)))", "takes 3 arguments, but was given 2. Its parameters are: `x`"),
        ("gpuperf(twice(16, 256, (x.astype('f8'), y, 1)))", "argument 1 of twice: `x` (float const*) takes an array"),
        ("gpuperf(twice(16, 256, (x, y, 1.5)))", "`n` (int) takes a whole number"),
        ("gpuperf(twice(16, 256, (x, y, x)))", "`n` (int) is not a pointer"),
        ("gpuperf(twice(16, 256, (x, x, 1)))", "no output"),
        ("twice(1, (64, 32), ())", "2048 threads, and CUDA allows at most 1024"),
        ("gpuperf(Kernel('bounded.cu', 'bounded')(1, 128, (y,)))", "__launch_bounds__ allow at most 64"),
        ("gpuperf(Kernel('bounded.cu', 'hungry')(1, 1024, (y,)))", "registers a thread allow at most"),
        ("gpuperf(twice(16, 256, (x, y, 1), shared_mem=1 << 20))", "too much shared memory"),
        ("gpuperf(Kernel('twice.cu', 'twice', options='-arch=sm_80')(1, 1, ()))", "compile for sm_80"),
        ("gpuperf(twice)", "call it"),
        ("gpuperf([])", "empty list"),
        ("gpuperf(launch, reference=x[:5])", "has shape (5,), but the output (4096,)"),
        ("gpuperf(launch, reference={'y': x})", "not an output"),
        ("gpuperf(launch, rtol=-1)", "`rtol` must be"),
        ("gpuperf(launch, cache='hot')", "'cold' or 'warm'"),
        ("gpuperf(launch, threshold='fast')", "not a threshold"),
        ("gpuperf(launch, min_speedup=0)", "`min_speedup` must be"),
        ("gpuperf(launch, variants={'v': twice(1, 1, (x, Out(4096, 'f4'), 1))})", "same Out and InOut objects"),
    ],
)
def test_a_mistake_fails_with_its_cause_and_no_traceback(project, statement, message):
    project.write("bounded.cu", BOUNDED)
    project.write("cut.cubin", b"\x7fELF\x02")
    project.tests(SETUP + statement)
    fails_plainly(project, "invalid", message)


def test_a_second_call_needs_a_name(project):
    project.tests(SETUP + "gpuperf(launch), gpuperf(launch)")
    project.run("--gpuperf-update").says("give each call a name=")
    assert not project.baselines


def test_a_compile_error_carries_the_log_with_the_users_path_and_line(project):
    project.write("twice.cu", "\n\n__global__ void twice(const float* x, float* y, int n) { y[0] = missing; }")
    fails_plainly(project, "crashed", f'{project.path / "twice.cu"}(3): error: identifier "missing" is undefined')


def test_a_missing_toolkit_header_names_its_package(project):
    project.write("twice.cu", "#include <cublas_v2.h>")
    if "No such file" not in project.run().output:
        pytest.skip("this toolkit has cuBLAS")
    fails_plainly(project, "crashed", "cublas_v2.h: No such file", "cuda-toolkit[cublas]")


def test_a_cubin_for_another_card_is_refused(project, traces, compiler):
    nvcc_output(compiler, project.path / "twice.cu", "cubin", arch="sm_80")
    project.tests(SETUP + "gpuperf(Kernel('twice.cubin', 'twice')(16, 256, (x, y, np.int32(1))))")
    fails_plainly(project, "invalid", "is for sm_80, but the GPU is sm_90")


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--gpuperf-threshold=soon", "such as 2% or 0.02"),
        ("--gpuperf-threshold=5", "write 5%"),
        ("--gpuperf-threshold=-1%", "not a threshold"),
        ("--gpuperf-device=tpu", "auto, gpu, cpu"),
        ("--gpuperf-arch=hopper", "such as sm_90"),
        ("--gpuperf-pipelines=vendor,fast", "vendor, optimized, specialize"),
        ("--gpuperf-timeout=0", "positive number of seconds"),
        ("--gpuperf-against=h100", "It has: none"),
        ("--gpuperf-baselines=twice.cu", "a file, not a folder"),
        ("--gpuperf-md=.", "a folder, not a file"),
        ("--gpuperf-update=everything", "everything"),
        ("-ogpuperf_strict=maybe", "the ini key gpuperf_strict"),
        ("-ogpuperf_nvcc=/no/nvcc", "not a program"),
    ],
)
def test_a_bad_option_value_is_a_usage_error(project, option, message):
    run = project.gate(option)
    assert run.status == pytest.ExitCode.USAGE_ERROR
    run.says(message)


@pytest.mark.parametrize(
    "statement", ["Kernel('k.cu', 'k')(1, 2048, ())", "Kernel('k.cu', 'k', defines=['1'])", "Out(-1, 'f4')"]
)
def test_a_mistake_at_import_time_shows_only_the_users_line(project, statement):
    project.tests(statement)
    run = project.gate()
    run.says(statement, "InputError")
    assert "pytest_gpuperf/" not in run.output

import pytest
from support.building import nvcc_output

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("gpu")]

PROGRAM = r"""
#include <cstdint>
#include <cstdio>
#include <vector>
#include <cuda_bf16.h>
#include <cuda_fp16.h>

struct Affine { char on; double scale; int shift[2]; };
struct Pair { short low; float high; };
enum class Sign : signed char { plus = 1, minus = -1 };
__device__ float handed_over;

namespace lib { namespace {
template <typename T>
__global__ void __launch_bounds__(128) add(const T* const x, T* y, const size_t n, T amount) {
  for (size_t i = threadIdx.x; i < n; i += blockDim.x) y[i] = x[i] + amount;
}
} }

static __global__ void affine(const double x[], double y[], Affine by, const double* optional, Sign sign, bool on) {
  y[threadIdx.x] = on * int(sign) * by.on * (x[threadIdx.x] * by.scale + by.shift[1]) + (optional ? *optional : 0);
}

__global__ void reverse(const float* x, float* y, int n) {
  extern __shared__ float staged[];
  for (int i = threadIdx.x; i < n; i += blockDim.x) staged[i] = x[i];
  __syncthreads();
  for (int i = threadIdx.x; i < n; i += blockDim.x) y[i] = staged[n - 1 - i];
}

__global__ void give(const float* x) { handed_over = x[0]; }
__global__ void take(float* y) { y[0] = handed_over; printf("took %d\n", int(handed_over)); }
__global__ void pairs(Pair* y) { y[threadIdx.x].low = threadIdx.x; y[threadIdx.x].high = 0.5f; }
__global__ void increment(int* y, int amount) { y[threadIdx.x] += amount; }
__global__ void tally(int* counter, int* y) { y[0] = atomicAdd(counter, 1); }

int main() {
  std::vector<float> host(4);
  lib::add<float><<<1, 128>>>(host.data(), host.data(), 4, 1);
  affine<<<1, 1>>>(nullptr, nullptr, {}, nullptr, Sign::plus, true);
}
"""

BODIES = {
    "every_dtype": """
        for c_type, dtype in {"half": "f2", "__nv_bfloat16": "bfloat16", "float": "f4", "double": "f8",
                              "int8_t": "i1", "uint16_t": "u2", "int": "i4", "int64_t": "i8"}.items():
            x = np.arange(101).astype(dtype)
            launch = Kernel("program.cu", f"lib::add<{c_type}>")(1, 128, (x, Out(101, dtype), 101, 3))
            gpuperf(launch, name=c_type, reference=np.arange(3, 104), rtol=0)
    """,
    "strided_and_swapped_arrays": """
        x = np.arange(600, dtype=">f4").reshape(20, 30).T[::-2, ::3]
        gpuperf(Kernel("program.cu", "add<float>")(1, 128, (x, Out(x.shape, "f4"), x.size, 1)), reference=x + 1)
    """,
    "structs_enums_and_null": """
        layout = np.dtype([("on", "i1"), ("scale", "f8"), ("shift", "i4", 2)], align=True)
        x, by = np.arange(32.0), np.array((1, 2.5, (0, 7)), layout)[()]
        launch = Kernel("program.cu", "affine")(1, 32, (x, Out(32, "f8"), by, None, -1, True))
        gpuperf(launch, reference=-(2.5 * x + 7))
    """,
    "structs_as_output": """
        expected = np.zeros(8, np.dtype([("low", "i2"), ("high", "f4")], align=True))
        expected["low"], expected["high"] = range(8), 0.5
        gpuperf(Kernel("program.cu", "pairs")(1, 8, (Out(8, expected.dtype),)), reference=expected)
    """,
    "large_shared_memory": """
        x = np.arange(20000, dtype="f4")
        launch = Kernel("program.cu", "reverse")(1, 256, (x, Out(x.size, "f4"), x.size), shared_mem=x.nbytes)
        gpuperf(launch, reference=x[::-1], cache="warm")
    """,
    "launches_that_share_a_variable": """
        give, take = Kernel("program.cu", "give"), Kernel("program.cu", "take")
        gpuperf([give(1, 1, (np.array([7], "f4"),)), take(1, 1, (Out(1, "f4"),))], reference=7)
        assert "took 7" in capsys.readouterr().out
    """,
    "more_launches_than_a_stream_holds": """
        y, increment = InOut(np.zeros(32, "i4")), Kernel("program.cu", "increment")
        variants = {"fewer": [increment(1, 32, (y, 10))] * 150, "one": increment(1, 32, (y, 1500))}
        result = gpuperf([increment(1, 32, (y, 1))] * 1500, variants=variants, reference=1500)
        assert result.builds["one/vendor"].speedup > 10 * result.builds["fewer/vendor"].speedup > 50
    """,
    "filled_scratch": """
        gpuperf(Kernel("program.cu", "tally")(1, 1, (Scratch(3, "i4", fill=258), Out(1, "i4"))), reference=258)
    """,
    "empty_arrays": """
        gpuperf(Kernel("program.cu", "add<float>")(1, 128, (np.zeros(0, "f4"), Out(0, "f4"), 0, 1)), reference=[])
    """,
}


@pytest.mark.parametrize("case", BODIES)
def test_it_runs_right_with_no_fallback(project, case):
    project.write("program.cu", PROGRAM)
    project.tests(f"def test_it(gpuperf, capsys):{BODIES[case]}")
    run = project.gate("--gpuperf-pipelines=vendor,specialize")
    assert run.outcomes == {"passed": 1}, run.output
    assert {(b["verdict"], b["fallback"]) for test in run.tests for b in test["builds"]} == {("new", None)}


@pytest.mark.parametrize("kind", ["ptx", "cubin"])
def test_compiled_files_run_and_say_why_they_are_not_specialized(project, compiler, gpu, kind):
    nvcc_output(compiler, project.write("program.cu", PROGRAM), kind, arch=gpu.hardware.arch)
    project.tests(f"""
        def test_it(gpuperf):
            x = np.arange(100, dtype="f4")
            gpuperf(Kernel("program.{kind}", "lib::add<float>")(1, 128, (x, Out(100, "f4"), 100, 1)), reference=x + 1)
    """)
    project.update()
    assert "no C++ source" in project.gate().ends("unchanged").build("optimized")["fallback"]

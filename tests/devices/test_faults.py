import pytest
from support import DATA, OTHER_GENERATIONS


def fault_test(kernel, *, reference=True, scale=1):
    return f"""
def test_{kernel}(gpuperf):
    x = gpuperf.rng.standard_normal(1000, dtype=np.float32) * np.float32({scale})
    launch = Kernel({str(DATA / "faults.cu")!r}, "{kernel}")(4, 256, (x, Out(1000, np.float32), 1000))
    gpuperf(launch, reference={"2 * x" if reference else None})
"""


def test_the_right_kernel_passes_bit_identically(project, checked_on):
    project.tests(fault_test("right"))
    optimized = project.run().ends("passed").build("optimized")
    assert (optimized["checked_on"], optimized["repeatable"], optimized["ulps_from_vendor"]) == (checked_on, True, 0)


@pytest.mark.parametrize("reference", [True, False])
@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        ("skips_last", "element 999 of `y` was never written"),
        ("writes_past_end", "a write 0 bytes past the end of `y`"),
        ("clobbers_input", "`x` changed, first at byte 2; use InOut if that is meant"),
        ("needs_zeroed_output", "`y` depends on what it held before"),
    ],
)
def test_memory_faults_are_wrong_even_with_no_reference(project, checked_on, kernel, message, reference):
    project.tests(fault_test(kernel, reference=reference))
    run = project.gate().ends("wrong", fails=True)
    run.says(*message.split(", first at byte 2"))
    assert run.build("optimized")["verdict"] == "wrong"


@pytest.mark.parametrize(("kernel", "scale"), [("drops_low_bits", 1), ("writes_zeros", 1e-9)])
def test_wrong_values_are_shown_with_their_tolerance(project, checked_on, kernel, scale):
    project.tests(fault_test(kernel, scale=scale))
    project.run().ends("wrong", fails=True).says("worst at index", "got ", "expected ", "an error of", "a tolerance of")


def test_a_lifted_fault_is_the_same_fault(project, checked_on):
    quiet = ["right", "drops_low_bits", "one_nan", "writes_zeros"]
    loud = ["skips_last", "writes_past_end", "clobbers_input", "needs_zeroed_output", "illegal_address"]
    project.tests(*(fault_test(kernel, reference=False) for kernel in quiet + loud))
    run = project.run("--gpuperf-pipelines=lift")
    assert run.verdicts == ["passed"] * 4 + ["wrong"] * 4 + ["crashed"]
    for vendor, lifted in (test["builds"] for test in run.tests):
        assert (lifted["verdict"], lifted["fallback"]) == (vendor["verdict"], None)
        assert lifted["ulps_from_vendor"] == (0 if lifted["verdict"] == "passed" else None)


@pytest.mark.parametrize(
    "arch", [*OTHER_GENERATIONS, *(pytest.param(arch, marks=pytest.mark.nightly) for arch in ("sm_103", "sm_121"))]
)
def test_the_cpu_finds_each_fault_in_the_code_of_other_generations(project, cpu, arch):
    wrong = ["skips_last", "writes_past_end", "clobbers_input", "needs_zeroed_output", "drops_low_bits", "one_nan"]
    project.tests(*map(fault_test, ["right", *wrong, "illegal_address"]), fault_test("writes_zeros", scale=1e-9))
    run = project.run(f"--gpuperf-arch={arch}", "--gpuperf-pipelines=vendor")
    assert run.verdicts == ["passed", *["wrong"] * len(wrong), "crashed", "wrong"]
    run.says("element 999 of `y` was never written", "0 bytes past the end of `y`", "NaN at index 500")


def test_a_nan_is_located(project, checked_on):
    project.tests(fault_test("one_nan"))
    project.run().ends("wrong", fails=True).says("NaN at index 500")


def test_an_illegal_address_costs_one_test(project, checked_on):
    project.tests(fault_test("illegal_address"), fault_test("right"))
    run = project.gate()
    assert (run.verdicts, run.outcomes) == (["crashed", "new"], {"failed": 1, "passed": 1})
    run.says("vendor: crashed", "kernel illegal_address", "illegal memory access")


@pytest.mark.gpu
def test_a_stall_costs_one_test(project, gpu):
    project.tests(fault_test("stalls"), fault_test("right"))
    run = project.gate("--gpuperf-timeout=2")
    assert (run.verdicts, run.outcomes) == (["crashed", "new"], {"failed": 1, "passed": 1})
    run.says("timeout of 2 s", "--gpuperf-timeout")


@pytest.mark.parametrize(
    ("spoil", "verdict", "message"),
    [
        ("if (i == 0 && atomicAdd(&launches, 1) >= 10) y[0] += 1;", "wrong", "not in every timed run"),
        ("if (i == 0 && atomicAdd(&launches, 1) >= 10) y[1ull << 40] = 1;", "crashed", "not while timed"),
        ("if (i == 0) y[-2] = launches;", "wrong", "4 bytes before the start of `y`"),
        ("if (i == 0) y[0] += x[n + launches];", "wrong", "outside the arrays"),
        ("assert(i != 7 + launches);", "crashed", "Assertion `i != 7 + launches` failed"),
    ],
)
@pytest.mark.gpu
def test_late_and_stray_faults_are_found(project, gpu, spoil, verdict, message):
    project.kernel(100, spoil=spoil)
    source = (project.path / "twice.cu").read_text()
    project.write("twice.cu", f"#include <cassert>\n__device__ int launches;\n{source}")
    project.gate().ends(verdict, fails=True).says(message)


@pytest.mark.gpu
def test_arrays_that_do_not_fit_fail_that_test_alone(project, gpu):
    huge = """
def test_huge(gpuperf):
    x = np.zeros(4, np.float32)
    kernel = Kernel("twice.cu", "twice")
    gpuperf([kernel(1, 4, (x, Scratch(1 << 40, np.float32), 4)), kernel(1, 4, (x, Out(4, np.float32), 4))])
"""
    project.tests(huge, fault_test("right"))
    run = project.run()
    assert run.verdicts == ["invalid", "passed"]
    run.says("need 4398.05 GB on the GPU, which has")


@pytest.mark.gpu
def test_arrays_that_fit_alone_but_not_with_their_copies_give_both_sizes(project, gpu):
    huge = f"""
def test_huge(gpuperf):
    x, y = Scratch({(gpu.memory_bytes - 1_500_000_000) // 4}, "f4"), InOut(np.zeros(250_000_000, "f4"))
    gpuperf(Kernel("twice.cu", "twice")(4, 256, (x, y, 1000)))
"""
    project.tests(huge, fault_test("right"))
    run = project.run()
    assert run.verdicts == ["invalid", "passed"]
    run.says(f"need {gpu.memory_bytes / 1e9 + 0.5:.2f}"[:-1], f"GB free of {gpu.memory_bytes / 1e9:.2f} GB")

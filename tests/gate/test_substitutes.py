"""Code that does not lift is checked through another target's build."""

import pytest

pytestmark = pytest.mark.usefixtures("cpu")
VENDOR = "--gpuperf-pipelines=vendor"
CLOCK = "if (clock64() < 0) return;"


def twice(project, body, options=()):
    project.write("k.cu", f"__global__ void k(const float* x, float* y) {{\nint i = threadIdx.x;\n{body}\n}}")
    project.tests(f"""
        def test_k(gpuperf):
            x, y = gpuperf.rng.random(64, dtype="f4"), Out(64, "f4")
            gpuperf(Kernel("k.cu", "k", options={options})(1, 64, (x, y)), reference=lambda: 2 * x)
    """)


@pytest.mark.parametrize(("factor", "verdict"), [(2, "new"), (3, "wrong")])
def test_a_target_that_the_lifter_does_not_read_is_checked_as_sm_90(project, factor, verdict):
    twice(project, f"#if __CUDA_ARCH__ >= 800\ny[i] = {factor} * x[i];\n#endif")
    run = project.gate(VENDOR, "--gpuperf-arch=sm_110").ends(verdict, fails=verdict == "wrong")
    assert (run.tests[0]["hardware"], run.build()["checked_arch"]) == ("no-gpu-sm_110", "sm_90")
    run.says("cpu as sm_90", "its sm_90 build was checked instead", "it is for sm_110")


def test_the_targets_own_code_is_what_is_stored(project):
    twice(project, "y[i] = 2 * x[i];")
    run = project.update(VENDOR, "--gpuperf-arch=sm_90,sm_110")
    assert run.build(test=0)["code_hash"] != run.build(test=1)["code_hash"]
    assert [test["builds"][0]["checked_arch"] for test in run.tests] == [None, "sm_90"]
    project.gate(VENDOR, "--gpuperf-arch=sm_110", "--gpuperf-strict").ends("unchanged")


def test_sm_80_stands_in_where_sm_90_does_not_lift_either(project):
    twice(project, f"#if __CUDA_ARCH__ >= 900\n{CLOCK}\n#endif\ny[i] = 2 * x[i];")
    assert project.run(VENDOR, "--gpuperf-arch=sm_100").ends("passed").build()["checked_arch"] == "sm_80"


@pytest.mark.parametrize(
    ("otherwise", "options"),
    [
        ("", ()),
        ("__trap();", ()),
        ("y[i] = 0;", ()),
        ("#error too old", ()),
        (CLOCK, ()),
        ("y[i] = 2 * x[i];", ("-arch=sm_100a",)),
    ],
    ids=["empty", "trap", "stub", "error", "refused", "option"],
)
def test_a_source_that_is_not_for_another_target_stays_unchecked(project, otherwise, options):
    twice(project, f"#if __CUDA_ARCH__ >= 1000\n{CLOCK} y[i] = 2 * x[i];\n#else\n{otherwise}\n#endif", options)
    project.run(VENDOR, "--gpuperf-arch=sm_100").ends("unchecked").says("it reads a clock")


def test_a_stubs_failure_is_shown_and_leaves_nothing_to_compare_a_variant_with(project):
    twice(project, "#if __CUDA_ARCH__ >= 1000\ny[i] = 2 * x[i];\n#endif")
    project.tests("""
        def test_k(gpuperf):
            arguments = 1, 64, (np.ones(64, "f4"), Out(64, "f4"))
            other = Kernel("twice.cu", "twice")(1, 64, (*arguments[2], 64))
            gpuperf(Kernel("k.cu", "k")(*arguments), variants={"other": other})
    """)
    run = project.run(VENDOR, "--gpuperf-arch=sm_110")
    assert "Its sm_90 build fails, but is made of other lines" in run.build()["unchecked"]
    assert "the vendor build gave nothing to compare" in run.build("other/vendor")["unchecked"]

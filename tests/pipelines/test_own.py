import shlex
import sys

import pytest
from support.building import nvcc_output
from support.project import twice_test

from pytest_gpuperf.toolchain.nvcc import find_nvcc

NVCC = shlex.quote(str(find_nvcc(None).path))
COMPILE = f"{NVCC} -cubin -arch={{arch}} -Xptxas=-v {{flags}} {{options}} {{source}} -o {{output}}"
MINE = "--gpuperf-pipelines=mine"


def command(project, text, name="mine"):
    project.write("pytest.ini", f"[pytest]\ngpuperf_pipeline_commands =\n    {name} = {text}\n")


def hook(project, body):
    project.write(
        "conftest.py",
        f"def mine(job):\n    {body}\n\ndef pytest_gpuperf_pipelines():\n    return {{'mine': mine}}\n",
    )


def test_the_same_compiler_as_a_command_gives_the_vendors_code(project):
    """Whatever the template, the namespace, the defines and the folders' names."""
    project.write("in, $clude/factor.h", "#define FACTOR (ADD(1, 1) * ONE)\n")
    source = '#include "factor.h"\nnamespace { template <class T> __global__ void twice(const T* x, T* y, int n) {\n'
    project.write("my kernels/it's.cu", source + "  y[threadIdx.x] = FACTOR * x[threadIdx.x] / n; } }\n")
    kernel = """Kernel("my kernels/it's.cu", "twice<float>", include_dirs="in, $clude", options="--use_fast_math",
        defines=["ONE=0", "ONE=1", "ADD(a,b)=((a) + (b))"])"""
    project.tests(twice_test().replace('Kernel("twice.cu", "twice")', kernel))
    command(project, COMPILE)
    run = project.gate(MINE).ends("new")
    mine, vendor = run.build("mine"), run.build()
    assert (mine["code_hash"], mine["gating"], mine["spill_bytes"]) == (vendor["code_hash"], True, 0)
    assert mine["toolkit"] == f"ptxas {vendor['toolkit']}"


def test_its_build_is_checked(project, checked_on):
    project.kernel(4)
    hook(project, "return job.ptx.read_text()")
    assert project.run(MINE).ends("passed").build("mine")["checked_on"] == checked_on
    hook(project, "return job.ptx.read_text().replace('add.f32', 'sub.f32')")
    run = project.run(MINE).ends("wrong", fails=True)
    assert (run.build()["verdict"], run.build("mine")["verdict"]) == ("passed", "wrong")


def test_a_post_link_tool_is_raced_against_the_vendor_and_its_own_baseline(project, device, compiler):
    def replace_by(steps):
        project.kernel(steps)
        nvcc_output(compiler, project.path / "twice.cu", "cubin", arch=device.hardware.arch)
        project.kernel(20000)

    tool = project.write("my tools/swap", f"#!{sys.executable}\nimport shutil, sys\nshutil.copy(*sys.argv[2:])\n")
    tool.chmod(0o755)
    command(project, "'my tools/swap' {cubin} {root}/twice.cubin {output}")
    replace_by(10000)
    assert project.update(MINE).build("mine")["speedup"] > 1.8
    replace_by(11000)
    run = project.gate(MINE).ends("regressed", fails=True)
    assert (run.build()["verdict"], run.build("mine")["verdict"]) == ("unchanged", "regressed")


def test_a_hook_is_told_the_launch_and_may_decline(project):
    hook(project, "print(job.arch, job.launches, job.cubin.read_bytes()[:4], job.source.suffix)")
    run = project.gate(MINE).ends("new")
    run.says(
        r"sm_90 (PipelineLaunch(symbol='twice', grid=(16, 1, 1), block=(256, 1, 1), shared_mem=0, "
        r"arguments=('x', 'y', b'\x00\x10\x00\x00')),) b'\x7fELF' .cu"
    )
    assert run.build("mine")["fallback"] == "twice.cu: the pipeline gave no code for it"


def test_a_command_that_needs_source_leaves_a_cubin_alone(project, compiler):
    nvcc_output(compiler, project.path / "twice.cu", "cubin")
    project.tests(twice_test().replace("twice.cu", "twice.cubin").replace("y, 4096", "y, np.int32(4096)"))
    command(project, COMPILE)
    assert "the command needs {source}" in project.gate(MINE).ends("new").build("mine")["fallback"]


@pytest.mark.parametrize(
    ("body", "said"),
    [
        ("return 1 / 0", "ZeroDivisionError"),
        ("return 7", "it returned a int"),
        ("return b'hello'", "neither a cubin nor PTX"),
        ("return job.cubin.read_bytes()[:900]", "not a cubin that can be loaded"),
        ("return job.folder / 'nothing'", "its result, nothing, cannot be read"),
        ("return job.ptx.read_text().replace('twice', 'thrice')", "its result has no kernel 'twice'"),
        ("return job.ptx.read_text().replace('.param .u32', '.param .u64')", "changed the parameters of twice"),
        ("job.run(['sh', '-c', 'echo no licence; exit 3'])", "ended with status 3:"),
        ("job.run(['no-such-tool'])", "no-such-tool does not run"),
    ],
)
def test_a_failure_crashes_the_test_and_names_the_pipeline(project, body, said):
    hook(project, body)
    run = project.gate(MINE).ends("crashed", fails=True)
    run.says("the pipeline mine failed on", said)
    assert [build["name"] for build in run.tests[0]["builds"]] == ["mine"]


def test_min_speedup_asks_nothing_of_it(project, traces):
    project.tests(twice_test(call="min_speedup=3"))
    command(project, "cp {cubin} {output}")
    run = project.gate(MINE)
    assert [run.build(name)["verdict"] for name in ("optimized", "mine")] == ["regressed", "new"]


def test_code_for_another_architecture_is_refused(project):
    command(project, COMPILE.replace("{arch}", "sm_80"))
    project.gate(MINE).ends("crashed", fails=True).says("its result is for sm_80")


def test_a_compilers_error_has_the_users_path(project):
    project.kernel(spoil="\n#ifdef OTHER\nmissing();\n#endif")
    command(project, f"{COMPILE} -DOTHER")
    project.gate(MINE).ends("crashed", fails=True).says(f"{project.path}/twice.cu(12): error")


@pytest.mark.parametrize(
    ("name", "text", "said"),
    [
        ("mine", "", "is not NAME = COMMAND"),
        ("mine", "cp '{cubin} {output}", "No closing quotation"),
        ("mine", "cp {input} {output}", "has {input}, which is not one of {source}"),
        ("mine", "cp {cubin} out", "has no {output}"),
        ("mine", "cp -x{flags} {output}", "must stand alone"),
        ("mine", "no-such-tool {output}", "the pipeline mine: no-such-tool is not a program"),
        ("lift", "cp {cubin} {output}", "the pipeline lift is built in"),
        ("a/b", "cp {cubin} {output}", "'a/b' cannot name a pipeline"),
        ("mine", "cp {cubin} {output}\n    mine = mv {cubin} {output}", "two pipelines called mine"),
        (
            "other",
            "cp {cubin} {output}",
            "'mine' is not one of vendor, optimized, specialize, lift, lift-unoptimized, other",
        ),
    ],
)
def test_a_pipeline_that_cannot_be_is_a_usage_error(project, name, text, said):
    command(project, text, name)
    run = project.gate(MINE)
    assert run.status == pytest.ExitCode.USAGE_ERROR
    run.says(said)


def test_one_that_is_not_named_is_not_built_and_may_lack_its_program(project):
    command(project, "no-such-tool {output}")
    assert [build["name"] for build in project.gate().ends("new").tests[0]["builds"]] == ["vendor", "optimized"]

"""Architectures, families and architecture-specific targets, as NVIDIA defines them."""

import re
import runpy
import subprocess

import pytest
from support.building import nvcc_output
from support.project import twice_test

from pytest_gpuperf import Kernel
from pytest_gpuperf.errors import CompileError, InputError
from pytest_gpuperf.model.targets import TARGETS
from pytest_gpuperf.toolchain import extras
from pytest_gpuperf.toolchain.cubin import read_cubin
from pytest_gpuperf.toolchain.flags import sort_flags

VENDOR = "--gpuperf-pipelines=vendor"


def test_every_architecture_that_nvcc_knows_has_its_limits(compiler):
    listed = subprocess.run([compiler.nvcc.path, "--list-gpu-code"], capture_output=True, text=True).stdout.split()
    assert "sm_90" in listed
    assert [arch for arch in listed if arch not in TARGETS or not TARGETS[arch].block_shared_bytes] == []


@pytest.mark.parametrize(
    ("asked", "arch", "chosen"),
    [
        ("sm_100f", "sm_103", "sm_100f"),
        ("sm_100f sm_103a", "sm_103", "sm_103a"),
        ("sm_100f sm_100a", "sm_100", "sm_100a"),
        ("sm_120f sm_100f", "sm_121", "sm_120f"),
        ("sm_100a", "sm_103", None),
        ("sm_103f", "sm_100", None),
        ("sm_100f", "sm_110", None),
    ],
)
def test_a_family_target_fits_its_later_members(asked, arch, chosen):
    source = Kernel("k.cu", "k", options=[f"-arch={target}" for target in asked.split()]).source
    if chosen:
        assert sort_flags(source, arch).target == chosen
    else:
        with pytest.raises(InputError, match=f"this run is for {arch}"):
            sort_flags(source, arch)


@pytest.mark.parametrize(("target", "verdict"), [("sm_100", "new"), ("sm_100f", "new"), ("sm_100a", "invalid")])
def test_only_a_cubin_for_the_family_passes_for_a_later_member(project, compiler, target, verdict):
    cubin = nvcc_output(compiler, project.path / "twice.cu", "cubin", arch=target)
    assert read_cubin(cubin.read_bytes()).runs_on(100)
    project.tests(twice_test().replace("twice.cu", cubin.name).replace("y, 4096", "y, np.int32(1)"))
    run = project.gate("--gpuperf-arch=sm_103", VENDOR).ends(verdict, fails=verdict == "invalid")
    assert ("is for sm_100a, but this run is for sm_103" in run.output) == (verdict == "invalid")


@pytest.mark.parametrize(("target", "runs_on_sm_103"), [("sm_100f", True), ("sm_100a", False)])
def test_an_export_keeps_to_what_its_cubins_run_on(project, cpu, target, runs_on_sm_103):
    project.kernel(4)
    project.write("pytest.ini", f"[pytest]\ngpuperf_options = -arch={target}")
    assert project.run("--gpuperf-export=out", "--gpuperf-arch=sm_100", VENDOR).status == 0
    (header,) = (project.path / "out").glob("*.hpp")
    assert ("if (device.runs(100))" in header.read_text()) == runs_on_sm_103

    load = runpy.run_path(str(project.path / "out" / "__init__.py"))["load"]
    stand_ins = {"_device": lambda index: type("Device", (), {"arch": 103}), "_Function": lambda *given: "loaded"}
    load.__globals__.update(stand_ins)
    if runs_on_sm_103:
        assert load("twice")._load(0)[0] == "loaded"
    else:
        with pytest.raises(RuntimeError, match="exported for sm_100a, not for sm_103"):
            load("twice")._load(0)


def test_the_defines_that_an_error_names_mend_code_for_an_older_toolkit(compiler, tmp_path):
    (tmp_path / "old.cu").write_text(
        "__global__ void k(int* y) { y[0] = __shfl_down(y[1], 1) + __shfl(y[2], 0); }\n"
        "void wait() { cudaThreadSynchronize(); }"
    )

    def build(defines):
        source = Kernel(tmp_path / "old.cu", "k", defines=dict(line.split("=") for line in defines)).source
        return compiler.assemble(compiler.read(source, ["k"], "sm_90"))

    with pytest.raises(CompileError, match="gpuperf_defines") as refusal:
        build([])
    defines = re.findall(r"^  (\S+=.*)", str(refusal.value).partition("gpuperf_defines:")[2], re.M)
    assert "cudaThreadSynchronize=cudaDeviceSynchronize" in defines
    assert build(defines)["k"].registers


@pytest.mark.parametrize(
    ("requirements", "state", "said"),
    [
        (["filelock", "nvidia-cudnn-cu12==9.10.2.21; platform_system == 'Linux'"], "missing", "pytest-gpuperf[cu12]"),
        (["cuda-toolkit[cublas]==13.0.2", "nvidia-cudnn-cu13==9.19.0.56"], "ok", "cu13, which fits your PyTorch"),
        (["filelock"], "ok", "cu13"),
    ],
)
def test_the_doctor_tells_which_extra_fits_pytorch(gpuperf_command, monkeypatch, requirements, state, said):
    monkeypatch.setattr(extras.metadata, "requires", lambda name: requirements)
    (line,) = [line for line in gpuperf_command("doctor").splitlines() if line.split()[1:2] == ["extra"]]
    assert (line.split()[0], said in line) == (state, True)

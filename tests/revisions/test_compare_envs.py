import os
import re
import sys

import pytest
from support.trace_device import twice_source

from pytest_gpuperf.revisions.environments import Environment
from pytest_gpuperf.revisions.set_up import make_venv

KERNELS = ("same", "faster", "slower", "slowest")
TESTS = """
import kernel_library

@pytest.mark.parametrize("name", KERNELS)
def test_library(gpuperf, name):
    x = gpuperf.rng.standard_normal(4096, dtype=np.float32)
    gpuperf(Kernel(kernel_library.FOLDER / f"{name}.cu", "twice")(16, 256, (x, Out(4096, "f4"), 4096)), reference=2 * x)
"""


@pytest.fixture
def environment(tmp_path):
    def make(version, steps):
        packages = make_venv(tmp_path / version)
        (packages / "kernel_library.py").write_text("from pathlib import Path\nFOLDER = Path(__file__).parent")
        (packages / f"kernel_library-{version}.dist-info").mkdir()
        metadata = f"Metadata-Version: 2.1\nName: kernel_library\nVersion: {version}\n"
        (packages / f"kernel_library-{version}.dist-info" / "METADATA").write_text(metadata)
        for name, count in zip(KERNELS, steps, strict=True):
            (packages / f"{name}.cu").write_text(twice_source(count))
        return str(tmp_path / version)

    return make


def test_the_kernels_that_changed_are_ranked(project, history, gpuperf_command, environment):
    project.tests(f"KERNELS = {KERNELS}", TESTS)
    old, new = environment("1.0", [20000] * 4), environment("2.0", [20000, 15000, 21200, 22000])
    printed = gpuperf_command("compare-envs", old, f"{new}/bin/python", "--gpuperf-md=report.md", status=1)
    assert "kernel_library 1.0 -> 2.0\n" in printed
    assert re.findall(r"^test_it.py::test_library\[(\w+)\] ", printed, re.M) == ["slowest", "slower", "faster"]
    assert "2 regressed, 1 improved, 1 unchanged" in printed
    assert "2 regressed" in (project.path / "report.md").read_text()
    assert not (project.path / "baselines").exists()


def test_what_is_no_other_environment_is_refused(gpuperf_command, tmp_path):
    assert "are the same environment" in gpuperf_command("compare-envs", sys.prefix, sys.executable, status=2)
    assert "give an environment's folder" in gpuperf_command("compare-envs", str(tmp_path), sys.prefix, status=2)
    (make_venv(tmp_path / "bare") / "~inherited.pth").unlink()
    printed = gpuperf_command("compare-envs", os.fspath(tmp_path / "bare"), sys.prefix, status=2)
    assert "this release of pytest-gpuperf" in printed


def test_the_packages_that_make_kernels_come_first_even_under_a_new_name():
    old = Environment("old", None, None, {"attrs": "1", "gone": "1", "nvidia-cuda-nvcc-cu12": "12.9", "torch": "2.10"})
    new = Environment("new", None, None, {"attrs": "2", "nvidia-cuda-nvcc": "13.0", "torch": "2.11"})
    assert new.changes_from(old) == [
        "nvidia-cuda-nvcc none -> 13.0",
        "nvidia-cuda-nvcc-cu12 12.9 -> none",
        "torch 2.10 -> 2.11",
        "attrs 1 -> 2",
    ]

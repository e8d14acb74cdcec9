"""What an export holds, and when there is none."""

import json
import subprocess
import sys

import pytest
from support.project import tunable_test, twice_test
from support.trace_device import twice_source

from pytest_gpuperf.errors import InputError
from pytest_gpuperf.shipping.folder import check_replaceable

EXPORT = "--gpuperf-export=fast"


@pytest.fixture
def tunable(project, traces, only_macros):
    project.kernel("STEPS")
    project.tests(tunable_test({"STEPS": [20000, 10000]}))


def tuned_builds(project):
    manifest = json.loads((project.path / "fast/manifest.json").read_text())
    return manifest["kernels"]["twice"]["architectures"]["sm_90"]["tuned"]


def files(project):
    return {path.name: path.read_bytes() for path in (project.path / "fast").iterdir()}


def test_the_manifest_says_what_a_build_assumes(project, tunable):
    project.tune(EXPORT).says("Exported 1 kernel to fast, with a tuned build for 1 launch.")
    (build,) = tuned_builds(project)
    assumes = build["assumes"]
    assert (assumes["grid"], assumes["block"], assumes["apart"]) == ([16, 1, 1], [256, 1, 1], [[0, 1]])
    assert (assumes["arguments"][2]["value"], build["settings"]) == ("4096", {"STEPS": 10000})


def test_a_machine_with_no_gpu_exports_the_code_that_a_search_confirmed(project, tunable):
    project.tune(EXPORT, "--gpuperf-update")
    before = files(project)
    project.run(EXPORT, "--gpuperf-device=cpu")
    assert files(project) == before
    project.kernel("STEPS + 1")
    project.run(EXPORT, "--gpuperf-device=cpu").says("no search has confirmed this very code")
    assert tuned_builds(project) == []


def test_a_new_export_removes_only_the_old_ones_cubins(project, tunable):
    project.tune(EXPORT)
    project.write("fast/mine.cubin", "mine")
    before = set(files(project))
    project.kernel("STEPS + 1")
    project.run(EXPORT)
    assert set(files(project)) & before == {"mine.cubin", "manifest.json", "__init__.py", "kernels.hpp"}
    assert len(files(project)) == len(before)


def test_a_run_that_fails_leaves_the_export_as_it_was(project, tunable):
    project.tune(EXPORT, "--gpuperf-update")
    before = files(project)
    project.kernel("2 * STEPS")
    project.run(EXPORT).ends("regressed", fails=True).says("Nothing was exported")
    assert files(project) == before


def test_a_folder_with_other_peoples_files_is_refused(project, traces):
    project.write("fast/__init__.py", "mine")
    run = project.run(EXPORT)
    assert (run.status, files(project)) == (pytest.ExitCode.USAGE_ERROR, {"__init__.py": b"mine"})
    run.says("would be lost")


def test_a_build_that_is_no_faster_is_left_out(project, traces):
    project.run(EXPORT).says("ships only the vendor's build", "was not shown to be faster")
    assert tuned_builds(project) == []


def test_so_is_one_with_device_variables(project, tunable):
    project.write("twice.cu", "__device__ int calls;" + twice_source("STEPS", spoil="calls++;"))
    project.tune(EXPORT).says("it has __device__ variables")
    assert tuned_builds(project) == []


def test_two_kernels_of_one_name_are_refused(project, traces):
    project.write("other.cu", twice_source(10000))
    project.tests(twice_test(), twice_test("test_other").replace("twice.cu", "other.cu"))
    run = project.run(EXPORT)
    assert run.status != 0
    run.says("different kernels that are both called twice")


def test_tests_of_one_launch_must_agree_on_its_build(project, tunable):
    project.tests(tunable_test({"STEPS": [20000, 10000]}), tunable_test({"STEPS": [20000, 5000]}, name="test_loose"))
    project.tune(EXPORT).says("have the same launch but different builds")
    assert tuned_builds(project) == []
    project.tests(*(tunable_test({"STEPS": [20000, 10000]}, name=name) for name in ("test_twice", "test_loose")))
    project.tune(EXPORT)
    assert len(tuned_builds(project)) == 1


def test_the_command_works_where_warnings_are_errors(project):
    project.write("pytest.ini", "[pytest]\nfilterwarnings = error\n")
    command = [sys.executable, "-m", "pytest_gpuperf", "export", "fast", "--gpuperf-device=cpu"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr


def test_an_export_of_a_test_whose_id_is_not_unicode_can_be_replaced(tmp_path):
    manifest = tmp_path / "manifest.json"
    manifest.write_text(json.dumps({"written_by": "pytest-gpuperf", "kernels": {"k": "caf\udce9"}}))
    check_replaceable(tmp_path)
    manifest.write_text(json.dumps({"written_by": "another tool"}))
    with pytest.raises(InputError, match="would be lost"):
        check_replaceable(tmp_path)

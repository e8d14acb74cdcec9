import pytest

from pytest_gpuperf.devices import sanitizer
from pytest_gpuperf.devices.protocol import Sanitized
from pytest_gpuperf.errors import DeviceStallError
from pytest_gpuperf.toolchain import tools

RACE = """========= COMPUTE-SANITIZER
========= Error: Race reported between Write access at racy+0xb0
=========     and Read access at racy+0xc0 [256 hazards]
=========
========= RACECHECK SUMMARY: 1 hazard displayed (1 error, 0 warnings)
"""
CLEAN = "========= COMPUTE-SANITIZER\n========= ERROR SUMMARY: 0 errors\n"
UNSUPPORTED = "========= COMPUTE-SANITIZER\n========= Error: Device not supported.\n========= ERROR SUMMARY: 1 error\n"


@pytest.mark.parametrize(
    ("log", "failure", "ran", "errors", "text"),
    [
        (CLEAN, None, True, 0, ""),
        (RACE, None, True, 1, "Error: Race reported between Write access at racy+0xb0\n    and Read"),
        (
            UNSUPPORTED,
            "cudaErrorUnknown",
            False,
            0,
            "compute-sanitizer does not work here: Error: Device not supported",
        ),
        (CLEAN, "it did not finish", False, 0, "it did not finish"),
        ("", None, False, 0, "compute-sanitizer ended without a summary"),
    ],
)
def test_only_a_summary_of_a_whole_run_counts_as_checked(tmp_path, log, failure, ran, errors, text):
    (tmp_path / "log").write_text(log)
    result = sanitizer.read_log("tool", tmp_path / "log", failure)
    assert (result.ran, result.errors, result.text[: len(text) or None]) == (ran, errors, text)


def test_a_finding_makes_the_build_wrong_and_nothing_is_stored(project, traces):
    assert project.run("--gpuperf-sanitize").ends("passed").build()["sanitized"] == ["memcheck", "racecheck"]
    assert project.run().build()["sanitized"] == []
    traces.sanitized = lambda program: [Sanitized("racecheck", True, 2, "Race reported")]
    run = project.run("--gpuperf-update", "--gpuperf-sanitize").ends("wrong", fails=True)
    run.says("racecheck found 2 errors", "Race reported")
    assert not project.baselines


def test_a_missing_sanitizer_is_said_and_fails_only_under_strict(project, traces, monkeypatch):
    monkeypatch.setattr(tools.OptionalTool, "find", lambda tool: None)
    traces.sanitize = lambda programs: sanitizer.sanitize(programs, {}, None, 1)
    run = project.run("--gpuperf-sanitize").ends("passed")
    run.says("memcheck did not run", 'pip install "cuda-toolkit[sanitizer]"')
    assert run.build()["sanitized"] == []
    project.run("--gpuperf-sanitize", "--gpuperf-strict").ends("invalid", fails=True)


def test_with_no_gpu_it_says_that_nothing_was_sanitized(project):
    project.gate("--gpuperf-sanitize").ends("new").says("compute-sanitizer did not run")


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("spoil", "found"),
    [
        ("", None),
        ("if (((volatile float*)x)[i + 1] == 1e30f) y[i] = 0;", "Invalid __global__ read"),
        (
            "__shared__ volatile float s[256]; s[threadIdx.x] = 0; if (s[255 - threadIdx.x] == 1e30f) y[i] = 0;",
            "Race reported",
        ),
    ],
    ids=["clean", "stray read", "race"],
)
def test_it_finds_faults_that_leave_the_results_right(project, gpu, spoil, found):
    project.kernel(10, spoil=spoil)
    project.run().ends("passed")
    run = project.gate("--gpuperf-sanitize")
    if "was not found" in run.output or "does not work here" in run.output:
        pytest.skip(run.build()["notes"][-1])
    if found:
        run.ends("wrong", fails=True).says(found, "twice")
    else:
        assert run.ends("new").build()["sanitized"] == ["memcheck", "racecheck"], run.output
        assert run.build()["median_us"]


def test_a_build_that_stalled_is_not_run_again(project, traces):
    def stall(program, outputs):
        raise DeviceStallError("it did not finish")

    traces.observed = stall
    assert project.run("--gpuperf-sanitize").ends("crashed", fails=True).build()["sanitized"] == []

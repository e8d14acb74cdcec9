"""Runs that could end well having judged less than they seem to."""

import pytest
from support.project import twice_test

from pytest_gpuperf import sass
from pytest_gpuperf.toolchain import tools

STRICT = "--gpuperf-strict"
SECOND_CALL = "gpuperf(twice(8, 256, (x[:2048], Out(2048, 'f4'), 2048)), name='half')"
OTHER_TEST = twice_test("test_other", n=2048)
LATE_FIXTURE = twice_test().replace("(gpuperf):", "(request):\n    gpuperf = request.getfixturevalue('gpuperf')")


def test_a_fixture_that_is_asked_for_late_is_refused_and_the_remedy_works(project, traces):
    project.tests(LATE_FIXTURE)
    run = project.run()
    assert run.outcomes == {"failed": 1}
    run.says("--gpuperf would never select it", '@pytest.mark.usefixtures("gpuperf")')
    project.tests('@pytest.mark.usefixtures("gpuperf")' + LATE_FIXTURE)
    project.gate().ends("new")


@pytest.mark.parametrize("mode", [(), ("--gpuperf",)])
@pytest.mark.parametrize("body", ["return", "pytest.skip('not here')", "pytest.xfail('known')"])
def test_a_strict_run_that_judges_nothing_fails(project, traces, mode, body):
    project.tests(f"def test_idle(gpuperf):\n    {body}")
    assert project.run(*mode).status == 0
    run = project.run(*mode, STRICT)
    assert run.status == 1
    run.says("FAILED under --gpuperf-strict: no kernel was judged")


def test_so_does_one_in_which_another_plugin_skips_all(project):
    project.loads_other_plugins = True
    run = project.gate(STRICT, "--benchmark-only")
    assert (run.status, run.outcomes) == (1, {"skipped": 1})


def test_so_does_one_whose_workers_judge_nothing(project):
    project.tests("def test_idle(gpuperf): pass")
    run = project.run(STRICT, "--gpuperf-device=cpu", "-n1", subprocess=True)
    assert (run.status, run.outcomes) == (1, {"passed": 1})


def test_strict_in_the_ini_file_leaves_other_runs_alone(project):
    project.write("pytest.ini", "[pytest]\ngpuperf_strict = true\n")
    project.tests(twice_test(), "def test_plain(): pass")
    assert (project.run("-k", "plain").status, project.gate("--setup-plan").status) == (0, 0)


@pytest.mark.parametrize(
    ("edited", "said"),
    [
        (twice_test(), "no longer makes its stored call with name='half'"),
        ("def test_twice(gpuperf): pass", "passed without calling gpuperf()"),
        ("def test_twice(): pass", "no longer uses the gpuperf fixture"),
    ],
)
def test_a_stored_call_that_is_no_longer_made_warns_and_fails_under_strict(project, traces, edited, said):
    project.tests(twice_test(after=SECOND_CALL), OTHER_TEST)
    project.update()
    project.tests(edited, OTHER_TEST)
    runs = project.gate(), project.gate(STRICT), project.run("--gpuperf-update=new", STRICT)
    assert [(run.status, said in run.output) for run in runs] == [(0, True), (1, True), (1, True)]


def test_an_update_accepts_a_dropped_call(project, traces):
    project.tests(twice_test(after=SECOND_CALL))
    project.update()
    project.tests(twice_test())
    project.update(STRICT).says("name='half'. The update drops it")
    project.gate(STRICT).ends("unchanged")


def test_a_skipped_stand_in_keeps_its_baseline_and_fails_nothing(project, traces):
    project.tests(twice_test(), OTHER_TEST)
    project.update()
    project.tests(twice_test(), "@pytest.mark.skip\ndef test_other(): pass")
    project.gate(STRICT, "--gpuperf-prune").ends("unchanged")
    assert len(project.baselines) == 2


def test_with_no_gpu_a_dropped_call_shows_against_a_cards_baseline(project, traces):
    project.tests(twice_test(after=SECOND_CALL))
    project.update()
    project.tests(twice_test())
    project.gate("--gpuperf-device=cpu").says("name='half'")


@pytest.mark.parametrize("ending", ["pytest.skip('enough')", "assert False"])
def test_a_test_that_did_not_reach_its_end_has_dropped_nothing(project, traces, ending):
    project.tests(twice_test(after=SECOND_CALL))
    project.update()
    project.tests(twice_test(after=ending))
    assert "no longer makes" not in project.gate(STRICT).output


def as_unittest(ending):
    return f"""
import unittest

class Twice(unittest.TestCase):
    @pytest.fixture(autouse=True)
    def _take(self, gpuperf):
        self.gpuperf = gpuperf

    def test_it(self):
        x = np.ones(4096, "f4")
        self.gpuperf(Kernel("twice.cu", "twice")(16, 256, (x, Out(4096, "f4"), 4096)), reference=2 * x)
        {ending}
"""


@pytest.mark.parametrize(
    "ending", ["self.fail()", "self.addCleanup(self.fail)", "self.skipTest('enough')", "pytest.xfail('known')"]
)
def test_a_unittest_that_does_not_pass_stores_nothing(project, traces, ending):
    project.tests(as_unittest(""))
    project.update()
    good = project.baselines
    project.kernel(22000)
    project.tests(as_unittest(ending))
    assert project.run("--gpuperf-update").verdict == "regressed"
    assert project.baselines == good


def test_a_unittest_that_skips_has_dropped_nothing(project, traces):
    project.tests(
        as_unittest("self.gpuperf(Kernel('twice.cu', 'twice')(8, 512, (x, Out(4096, 'f4'), 4096)), name='b')")
    )
    project.update()
    project.tests(as_unittest("self.skipTest('enough')"))
    project.gate(STRICT).ends("unchanged")


def test_a_test_that_is_run_again_counts_once_and_stores_nothing(project, traces):
    pytest.importorskip("pytest_rerunfailures")
    project.tests(as_unittest("self.fail()"))
    run = project.run("--gpuperf-update", "-p", "rerunfailures", "--reruns=2").ends("new", fails=True)
    assert (run.outcomes["rerun"], project.baselines) == (2, {})
    run.says("gpuperf: 1 new.")


@pytest.mark.parametrize("after", ["", "result[y]"])
@pytest.mark.parametrize("missing", ["nvdisasm", "no_such_library"])
def test_a_tool_that_the_cpu_needs_is_named_and_fails_under_strict(project, cpu, monkeypatch, missing, after):
    project.tests(twice_test(after=after))
    if missing == "nvdisasm":
        monkeypatch.setattr(tools, "locate", lambda name: None)
    else:
        monkeypatch.setattr(sass, "LIBRARIES", (missing,))
    project.update()
    run = project.gate(STRICT)
    assert (run.verdicts, run.outcomes) == (["unchanged", "invalid"], {"failed": 1})
    assert missing in run.tests[1]["notes"][0]


def test_a_missing_host_compiler_fails_under_strict_even_if_all_is_cached(project, cpu, monkeypatch):
    project.update()
    monkeypatch.setenv("PATH", str(project.path))
    project.gate(STRICT, subprocess=True).ends("invalid", fails=True).says("apt install g++")


@pytest.mark.parametrize(
    "call",
    ["gpuperf(twice(1, 32, (HUGE, Out(32, 'f4'), 32)))", "gpuperf(twice(1, 32, (x, InOut(HUGE), 32)))", "HUGE.copy()"],
)
def test_an_array_that_cannot_be_allocated_is_a_clear_error(project, call):
    project.tests(f"""
        HUGE = np.broadcast_to(np.float32(1), 1 << 50)
        def test_huge(gpuperf):
            x, twice = np.ones(32, "f4"), Kernel("twice.cu", "twice")
            {call}
    """)
    run = project.run().ends("invalid", fails=True)
    run.says("out of memory: Unable to allocate 4.00 PiB")
    assert "MemoryError" not in run.output

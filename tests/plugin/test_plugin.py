import json
from types import SimpleNamespace

import pytest
from support.project import twice_test

from pytest_gpuperf.gate.blind_spots import blind_spots
from pytest_gpuperf.plugin import options


def test_a_run_that_does_not_use_the_fixture_imports_nothing_heavy(project):
    project.write(
        "test_it.py",
        """
        import atexit, sys
        HEAVY = {"numpy", "scipy", "cupy", "tabulate", "elftools", "pynvml", "cuda"}
        def test_light():
            atexit.register(lambda: print("imported:", sorted(HEAVY.intersection(sys.modules))))
        """,
    )
    assert "imported: []" in project._pytester.runpytest_subprocess().outlines


@pytest.mark.parametrize(("pipelines", "imported"), [("vendor", []), ("vendor,specialize", ["specialize"])])
def test_a_run_imports_only_the_pipelines_that_it_builds_with(project, pipelines, imported):
    project.tests(
        """
        import atexit, sys

        @atexit.register
        def tell():
            names = "specialize", "lift", "own"
            print("imported:", [name for name in names if f"pytest_gpuperf.pipelines.{name}" in sys.modules])
        """,
        twice_test(),
    )
    run = project._pytester.runpytest_subprocess("--gpuperf-device=cpu", f"--gpuperf-pipelines={pipelines}")
    assert (run.ret, f"imported: {imported}" in run.outlines) == (0, True)


def test_the_gate_runs_only_the_tests_that_use_the_fixture(project):
    project.tests(twice_test(), "def test_other(): assert False")
    assert project.gate().outcomes == {"passed": 1, "deselected": 1}


def test_with_no_option_numerics_are_checked_and_nothing_is_timed(project, device):
    project.tests(twice_test(after="assert (result[y] == 2 * x).all()"))
    assert project.run().ends("passed").build()["median_us"] is None
    project.kernel(factor=3)
    project.run().ends("wrong", fails=True)


def test_update_does_not_swallow_the_path_after_it(project):
    project.tests(twice_test(), name="test_other.py")
    assert [test["id"] for test in project.update("test_other.py").tests] == ["test_other.py::test_twice"]


@pytest.mark.parametrize(("text", "fraction"), [("0.02", 0.02), ("2.5%", 0.025), ("2,5 %", 0.025), ("0", 0)])
def test_thresholds_parse_as_people_write_them(pytester, text, fraction):
    assert options.read(pytester.parseconfig("--gpuperf-threshold", text)).threshold == fraction


def test_each_option_is_also_an_ini_key_and_the_command_line_wins(pytester, monkeypatch):
    pytester.makepyprojecttoml("""
        [tool.pytest.ini_options]
        gpuperf = true
        gpuperf_update = "new"
        gpuperf_threshold = 0.05
        gpuperf_pipelines = ["vendor", "specialize"]
        gpuperf_baselines = "my baselines"
        gpuperf_timeout = 7
    """)
    monkeypatch.chdir(pytester.mkdir("sub"))
    settings = options.read(pytester.parseconfig("--gpuperf-timeout=9"))
    assert (settings.gating, settings.update, settings.threshold, settings.timeout_s) == (True, "new", 0.05, 9)
    assert (settings.pipelines, settings.baselines) == (("vendor", "specialize"), pytester.path / "my baselines")


def test_a_reference_function_is_not_called_when_nothing_can_run(project):
    project.tests(twice_test().replace("2 * x", "lambda: 1 / 0"))
    project.gate().ends("new")


def test_tolerances_can_be_given_for_each_output(project, traces):
    project.tests(twice_test(call="rtol={y: 0.02}, atol=0").replace("2 * x", "lambda: {y: 2.02 * x}"))
    project.run().ends("passed")
    project.tests(twice_test(call="rtol={y: 0.005}, atol=0").replace("2 * x", "lambda: {y: 2.02 * x}"))
    project.run().ends("wrong", fails=True)


def test_gpu_samples_reach_pytest_benchmark(project, device):
    project.loads_other_plugins = True
    build = project.gate("--benchmark-json=samples.json", "--benchmark-save=gpu").ends("new").build()
    stats = json.loads((project.path / "samples.json").read_text())["benchmarks"][0]["stats"]
    assert (stats["median"] * 1e6, stats["rounds"]) == (pytest.approx(build["median_us"]), build["rounds"])
    assert len(list(project.path.glob(".benchmarks/*/*_gpu.json"))) == 1


def test_it_works_without_pytest_benchmark(project, traces):
    project.loads_other_plugins = True
    project.gate("-p", "no:benchmark").ends("new")


def test_a_check_of_ones_own_also_judges_the_stored_binary(project, traces):
    project.tests(twice_test(call="check=lambda got: bool((got * x >= 0).all())"))
    project.update()
    project.kernel(22000, factor=3)
    project.gate().ends("regressed", fails=True)
    project.kernel(factor=-1)
    project.gate().ends("wrong", fails=True).says("`y` fails the test's own check")


@pytest.mark.parametrize(
    ("check", "said"),
    [("{'y': any}", "not an output of this launch"), ("{y: 1}", "must be a function"), ("[any]", "must be a dict")],
)
def test_a_check_that_is_not_usable_is_refused(project, check, said):
    project.tests(twice_test(call=f"check={check}"))
    project.run().ends("invalid", fails=True).says(said)


def test_with_no_reference_the_report_says_what_was_compared(project, traces):
    project.tests(twice_test().replace("reference=2 * x,", ""))
    project.run().ends("passed").says("no reference for `y`, so only builds were compared")


def test_of_many_outputs_with_no_reference_only_the_first_are_named():
    expectations = dict.fromkeys("abcde", SimpleNamespace(check=None, reference=None))
    assert "for `a`, `b`, `c`, and 2 more, so" in next(blind_spots(expectations, {}))


@pytest.mark.parametrize("threshold", ["0.15", "'15%'"])
def test_the_native_toml_table_takes_numbers(project, traces, threshold):
    (project.path / "pytest.ini").unlink()
    project.write("pyproject.toml", f"[tool.pytest]\ngpuperf_threshold = {threshold}\ngpuperf_timeout = 7")
    project.update()
    project.kernel(22000)
    project.gate().ends("passed").says("the threshold is 15%")
    assert traces.timeout_s == 7

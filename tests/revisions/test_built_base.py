"""--gpuperf-base, where the revision has to be built aside. Each build is a pytest run of its own."""

import os
import sys
from dataclasses import replace

import pytest
from support.children import CONFTEST
from support.history import spilling_source
from support.project import twice_test
from support.trace_device import twice_source

BASE, STRICT = "--gpuperf-base=main", "--gpuperf-strict"
WRAPPER_TEST = """
from support import library
import wrapper

def test_wrapper(gpuperf):
    host = gpuperf.rng.standard_normal(4096, dtype="f4")
    x, twice = library.array(host), library.Kernel()
    gpuperf(lambda: twice(x, block=wrapper.BLOCK), reference=2 * host)
"""
CUPY_TEST = """
import cupy, wrapper

def test_wrapper(gpuperf):
    host = gpuperf.rng.standard_normal(1 << 24, dtype="f4")
    x = cupy.asarray(host)
    gpuperf(lambda: wrapper.twice(x), reference=2 * host)
"""
AUTOTUNED_TEST = """
import random, torch, triton, triton.language as tl

configs = [triton.Config({"BLOCK": 32 << size}, num_warps=1 << warps) for size in range(5) for warps in range(3)]

@triton.autotune(configs, key=["n"], do_bench=lambda call, quantiles: [random.SystemRandom().random()] * 3)
@triton.jit
def twice(x, y, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + at, 2 * tl.load(x + at))

def test_wrapper(gpuperf):
    x = torch.arange(1 << 22, dtype=torch.float32, device="cuda")
    def wrapper():
        y = torch.empty_like(x)
        twice[lambda meta: (len(x) // meta["BLOCK"],)](x, y, len(x))
        return y
    gpuperf(wrapper, reference=2 * x)
"""
PACKAGE_TEST = "import mylib\n" + twice_test().replace('"twice.cu"', "mylib.SOURCE")
PACKAGE = "from pathlib import Path\nSOURCE = Path(__file__).with_name('twice.cu')\n"


def by_test(run):
    return {test["id"].partition("::")[2]: test["verdict"] for test in run.tests}


def test_a_repository_with_no_baselines_is_gated_and_a_second_run_builds_nothing(project, device, history, request):
    history.children_use(request.node.callspec.id)
    skipped = "@pytest.mark.skip\n" + twice_test("test_skipped").strip()
    project.tests(twice_test(), twice_test("test_old_name", n=2048), skipped)
    history.start_branch()
    project.kernel(22000)
    project.tests(twice_test(), twice_test("test_new_name", n=2048), twice_test("test_added", n=1024), skipped)
    before = history.snapshot()

    run = project.run(BASE, STRICT, "-p", "no:cacheprovider")
    assert by_test(run) == {"test_twice": "regressed", "test_new_name": "regressed", "test_added": "new"}, run.output
    assert (run.outcomes["failed"], run.outcomes["passed"]) == (2, 1)
    assert history.children_that("started") == 1
    (project.path / "report.json").unlink()
    assert history.snapshot() == before

    again = project.run(BASE, "-p", "no:cacheprovider", "-vx", "-k", "twice or skipped")
    assert (again.verdicts, history.children_that("started")) == (["regressed"], 1)


def test_a_base_that_was_built_under_other_compiler_flags_is_built_again(project, traces, history, monkeypatch):
    history.start_branch()
    monkeypatch.setenv("NVCC_APPEND_FLAGS", "-Xptxas=-O0")
    project.run(BASE).ends("unchanged")
    monkeypatch.delenv("NVCC_APPEND_FLAGS")
    project.run(BASE).ends("unchanged")
    monkeypatch.setenv("TRITON_CACHE_DIR", "/another/jobs/folder")
    project.run(BASE).ends("unchanged")
    assert history.children_that("started") == 2
    monkeypatch.setenv("PYTEST_ADDOPTS", "-o 'pythonpath=debug build'")
    project.run(BASE).ends("unchanged")
    assert history.children_that("started") == 3


def test_a_test_whose_cases_come_from_a_build_is_not_taken_for_new(project, traces, history):
    cases = "import glob\n@pytest.mark.parametrize('path', sorted(glob.glob('build/*.cu')))\n"
    project.tests(cases + twice_test().strip().replace("(gpuperf)", "(gpuperf, path)").replace('"twice.cu"', "path"))
    project.write(".git/info/exclude", "build")
    history.start_branch()
    project.write("build/old.cu", twice_source(22000))
    project.write("build/added.cu", twice_source())
    run = project.run(BASE)
    run.says("its file is the same, but gives no case of it", "--gpuperf-base-setup")
    assert run.verdicts == ["invalid"] * 2
    run = project.run(BASE, "--gpuperf-base-setup=mkdir build && cp twice.cu build/old.cu")
    assert run.verdicts == ["new", "regressed"]


def test_tests_that_the_branch_no_longer_gates_are_named(project, traces, history):
    project.tests(twice_test(), twice_test("test_emptied", n=1024), twice_test("test_skipped", n=2048))
    history.start_branch()
    skipped = "@pytest.mark.skip\ndef test_skipped(gpuperf): pass"
    project.tests(twice_test(), "def test_emptied(gpuperf): pass", skipped)
    run = project.run(BASE, STRICT)
    run.says("test_emptied no longer calls gpuperf() with name=None, as at main", "such as test_it.py::test_skipped")
    assert run.outcomes["failed"] == 1
    assert project.run(BASE, STRICT, "--gpuperf-accept=emptied").status == 0


@pytest.mark.parametrize("records", [True, False], ids=["committed", "built"])
def test_a_captured_wrapper_is_raced_against_the_bases_launches(project, simulated, history, records):
    history.children_use("simulated")
    project.tests(WRAPPER_TEST)
    project.write("wrapper.py", "BLOCK = 256")
    if records:
        project.update()
    history.start_branch()
    project.write("wrapper.py", "BLOCK = 128")
    project.update()
    project.run(BASE).ends("regressed", fails=True).says("slower: twice, 200.0 us -> 210.0 us")


@pytest.mark.gpu
@pytest.mark.alone
@pytest.mark.parametrize("records", [True, False], ids=["committed", "built"])
def test_a_cupy_wrapper_is_raced_against_the_bases_launches(project, history, records):
    history.children_use("gpu")
    project.tests(CUPY_TEST)
    project.write("wrapper.py", "def twice(x): return x * 2")
    if records:
        project.update(subprocess=True)
    history.start_branch()
    project.write("wrapper.py", "def twice(x): return x.copy() * 2")
    project.update(subprocess=True)
    run = project.run(BASE, subprocess=True).ends("regressed", fails=True)
    assert run.build()["gated_on"] == "binary"


@pytest.mark.gpu
@pytest.mark.alone
def test_an_autotuner_chooses_for_today_as_it_did_for_the_base(project, history, monkeypatch, tmp_path):
    pytest.importorskip("torch")
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "triton"))
    history.children_use("gpu")
    project.tests(AUTOTUNED_TEST)
    history.start_branch()
    project.run(BASE, subprocess=True).ends("unchanged")


@pytest.mark.parametrize(("given", "seen"), [(None, "1"), ("0", "0")])
def test_both_sides_keep_tritons_choices_unless_told_not_to(project, traces, history, monkeypatch, given, seen):
    monkeypatch.delenv("TRITON_CACHE_AUTOTUNING", raising=False)
    if given:
        monkeypatch.setenv("TRITON_CACHE_AUTOTUNING", given)
    project.write("conftest.py", f"{CONFTEST}import os\nassert os.environ['TRITON_CACHE_AUTOTUNING'] == {seen!r}")
    history.start_branch()
    project.run(BASE).ends("unchanged")


def test_with_no_gpu_added_spills_fail_under_xdist_and_one_worker_builds(project, history):
    history.children_use("none")
    project.write("twice.cu", spilling_source())
    project.tests(twice_test(), twice_test("test_other", n=2048, after="assert False"))
    history.start_branch()
    project.write("twice.cu", spilling_source("__launch_bounds__(1024, 2)"))
    run = project.run(BASE, "-n", "2", subprocess=True)
    assert run.verdicts == ["regressed", "invalid"], run.output
    assert run.output.count("aside, for") == 1


def test_what_fails_at_the_base_is_not_passed_unnoticed(project, traces, history):
    project.tests(twice_test("test_was_wrong", after="").replace("2 * x", "3 * x"), name="test_a.py")
    project.tests("import unbuilt_extension", twice_test("test_was_not_built"), name="test_b.py")
    project.tests("pytest.importorskip('unbuilt_too')", twice_test("test_was_skipped"), name="test_c.py")
    project.tests(twice_test(call="name='former'"))
    history.start_branch()
    project.tests(twice_test("test_was_wrong"), name="test_a.py")
    project.tests(twice_test("test_was_skipped"), name="test_c.py")
    project.tests(twice_test(call="name='present'"))
    project.tests(twice_test("test_was_not_built"), name="test_b.py")
    run = project.run(BASE, STRICT)
    assert (run.verdicts, run.outcomes["failed"]) == (["new", "invalid", "invalid", "new"], 4), run.output
    run.says(
        "its results are wrong", "No module named 'unbuilt_extension'", "--gpuperf-base-setup", "only with 'former'"
    )
    assert project.run(BASE, "--gpuperf-accept=not_built", "--gpuperf-accept=skipped").status == 0


def test_the_bases_failure_comes_without_advice_for_its_own_run(project, traces, history):
    project.tests(twice_test(call="min_speedup=2"))
    history.start_branch()
    project.tests(twice_test())
    run = project.run(BASE).ends("invalid", fails=True)
    run.says("is short of min_speedup=2")
    assert "To see how" not in run.output


def test_a_base_that_ran_on_another_card_is_no_base(project, traces, history):
    traces.hardware = replace(traces.hardware, model="NVIDIA Trace 2")
    history.start_branch()
    project.run(BASE).ends("invalid", fails=True).says("it ran on other hardware, trace-1-132sm")


def test_nothing_of_todays_reaches_the_base_through_variables_or_options(project, traces, history, monkeypatch):
    monkeypatch.setenv("CPATH", f"/usr/local/include:{project.path / 'include'}")
    monkeypatch.setenv("CHOSEN_KERNEL", "")  # so that it is restored
    monkeypatch.delenv("CHOSEN_KERNEL")
    choosing = "import os\nCHOSEN = os.environ.setdefault('CHOSEN_KERNEL', {!r})"
    chosen_test = twice_test("test_chosen").replace('"twice.cu"', "CHOSEN")
    project.write("include/body.cuh", twice_source())
    project.write("twice.cu", "#include <body.cuh>")
    project.write("fast.cu", twice_source())
    project.write("slow.cu", twice_source(22000))
    project.tests(choosing.format("fast.cu"), chosen_test, twice_test())
    history.start_branch()
    project.write("include/body.cuh", twice_source(22000))
    project.tests(choosing.format("slow.cu"), chosen_test, twice_test())
    project.write("conftest.py", f"{CONFTEST}def pytest_addoption(parser): parser.addoption('--added-today')")
    run = project.run(BASE, "--added-today", "x")
    assert run.verdicts == ["regressed"] * 2, run.output


def test_a_header_that_the_base_takes_from_the_checkout_is_noticed(project, traces, history):
    project.write("body.cuh", twice_source())
    project.write("twice.cu", f'#include "{project.path}/body.cuh"')
    history.start_branch()
    project.write("body.cuh", twice_source(22000))
    project.run(BASE).says(f"it reads today's {project.path}/body.cuh")


@pytest.fixture
def package(project, traces, history):
    """The kernel is in a package that has to be installed, and the branch slows it."""
    project.write("src/mylib/__init__.py", PACKAGE)
    project.write("src/mylib/twice.cu", twice_source())
    project.tests(PACKAGE_TEST)
    history.start_branch()
    project.write("src/mylib/twice.cu", twice_source(22000))


def put_on_the_path(monkeypatch, folder):
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)


def test_an_editable_install_leads_to_the_bases_own_source(project, package, monkeypatch):
    put_on_the_path(monkeypatch, project.path / "src")
    project.run(BASE).ends("regressed", fails=True)


def test_an_installed_copy_of_todays_package_is_noticed_and_a_set_up_replaces_it(
    project, package, monkeypatch, tmp_path
):
    site = tmp_path / "site"
    (site / "mylib").mkdir(parents=True)
    for file in (project.path / "src" / "mylib").iterdir():
        (site / "mylib" / file.name).write_bytes(file.read_bytes())
    put_on_the_path(monkeypatch, site)
    run = project.run(BASE)
    assert run.status == pytest.ExitCode.USAGE_ERROR
    run.says("it imports mylib from", "raced against itself", "--gpuperf-base-setup")

    install = """cp -r src/mylib "$(python -c 'import site; print(site.getsitepackages()[0])')" """
    project.run(BASE, f"--gpuperf-base-setup={install}").ends("regressed", fails=True)


def test_a_set_up_runs_the_bases_own_generator_and_writes_only_aside(project, traces, history, monkeypatch):
    generator = "import os, pathlib\npathlib.Path(os.environ['BUILD'], 'twice.cu').write_text({!r})"
    project.write(".git/info/exclude", "build")
    project.write("src/generator.py", generator.format(twice_source()))
    project.tests(twice_test().replace('"twice.cu"', '"build/twice.cu"'))
    history.start_branch()
    project.write("src/generator.py", generator.format(twice_source(22000)))
    todays = project.write("build/twice.cu", twice_source(22000))
    monkeypatch.setenv("BUILD", str(todays.parent))
    importing = f"""python -c 'import sys; sys.path.append("{project.path}/src"); import generator'"""
    project.run(BASE, f'--gpuperf-base-setup=mkdir -p "$BUILD" && {importing}').ends("regressed", fails=True)
    assert "22000" in todays.read_text()


def test_a_kernel_that_both_sides_take_from_one_folder_gets_a_remark(project, traces, history, tmp_path):
    (tmp_path / "built.cu").write_text(twice_source())
    project.tests(twice_test().replace("twice.cu", str(tmp_path / "built.cu")))
    history.start_branch()
    project.kernel(22000)
    project.run(BASE).ends("unchanged").says("twice.cu differs from that of main")


def test_pip_in_a_set_up_installs_aside(project, traces, history):
    project.write("setup.py", "import setuptools\nsetuptools.setup(name='only-aside', py_modules=['only_aside'])")
    project.write("only_aside.py", "")
    history.start_branch()
    command = "pip install -q --no-index --no-build-isolation . && cd / && python -c 'import only_aside as a; print(a)'"
    run = project.run(BASE, f"--gpuperf-base-setup={command}; exit 3", "--gpuperf-md=report.md")
    assert "ended with status 3" in (project.path / "report.md").read_text()
    run.says("the set-up command ended with status 3", "<module 'only_aside' from", "gpuperf-aside-")
    assert not any(os.path.exists(f"{folder}/only_aside.py") for folder in sys.path if "site-packages" in folder)  # noqa: PTH110

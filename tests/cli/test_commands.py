import io
import re
import subprocess
import sys
import time
from types import SimpleNamespace
from xml.etree import ElementTree

import numpy as np
import pytest
from support.building import nvcc_output
from support.captured import baseline_of, library_code
from support.history import spilling_source
from support.project import stored_on_a_card_that_takes, twice_test
from support.trace_device import twice_source

from pytest_gpuperf.baselines.format import ReferenceBuild, Timing
from pytest_gpuperf.baselines.store import Store
from pytest_gpuperf.baselines.unused import remove_unused_binaries
from pytest_gpuperf.cli import noise, output
from pytest_gpuperf.devices import process
from pytest_gpuperf.model.hardware import Hardware
from pytest_gpuperf.toolchain import nvcc, sass
from pytest_gpuperf.toolchain.extraction import kernel_code

VENDOR = "--gpuperf-pipelines=vendor"


@pytest.fixture
def commit(project, traces):
    def record(subject):
        project.update(VENDOR, "--gpuperf-prune")
        project.git("add", "baselines"), project.git("commit", "-m", subject)

    project.git("init", "-b", "main")
    project.tests(twice_test(), twice_test("test_other", n=2048))
    record("First")
    return record


def test_the_command_is_installed_and_follows_the_projects_configuration(project, traces):
    project.loads_other_plugins = True
    project.write("conftest.py", "def pytest_addoption(parser): parser.addoption('--mine')")
    ini = "[pytest]\naddopts = --mine x -n 2\nrequired_plugins = pytest-xdist\ngpuperf_baselines = my baselines"
    project.write("pytest.ini", ini)
    project.update("-n", "0")
    project.write("conftest.py", "raise SystemExit('the project ran')")
    done = subprocess.run(
        [sys.executable, "-m", "pytest_gpuperf", "show"],
        cwd=project.write("sub/keep", "").parent,
        capture_output=True,
        text=True,
    )
    assert re.search(r"test_it.py::test_twice +vendor +[12]\d\d\.\d us", done.stdout), done.stderr


def test_show_gives_one_test_in_detail(project, traces, gpuperf_command):
    assert "Record some with pytest --gpuperf-update" in gpuperf_command("show", status=2)
    project.tests(twice_test(), twice_test("test_other", n=2048))
    project.update()
    shown = gpuperf_command("show", "twice", "--sass")
    assert all(text in shown for text in ("occupancy: 100%", "x (input float32[4096])", "sm_clock_mhz 1980", "FFMA"))
    assert "test_other" not in shown
    other, _ = project.baselines
    assert "test_twice" not in gpuperf_command("show", str(other))
    assert "no baselines for a test like 'none'" in gpuperf_command("show", "none", status=2)
    other.write_text("")
    shown = gpuperf_command("show", status=1)
    assert "test_twice" in shown
    assert f"{other}: it is empty" in shown


def test_diff_reviews_an_update(project, commit, gpuperf_command):
    assert "No baseline differs from HEAD to the working tree" in gpuperf_command("diff")
    project.git("checkout", "-b", "change")
    project.kernel(24000, spoil="__syncthreads();")
    project.tests(twice_test(), twice_test("test_added", n=1024))
    project.update(VENDOR, "--gpuperf-prune")
    shown = gpuperf_command("diff", "--sass")
    assert re.search(r"test_twice +vendor +\S+ us +\S+ us +\+(19|20)\.\d% +code changed", shown)
    assert all(text in shown for text in ("BAR 0 -> 1", "+  BAR.SYNC", "1 added, 1 code changed, 1 removed"))
    commit("Slower")
    for revisions in (["main", "change"], ["main..change"], ["main..."], ["HEAD~"]):
        assert "1 added, 1 code changed, 1 removed" in gpuperf_command("diff", *revisions)
    assert "test_added" not in gpuperf_command("diff", "main", "-k", "twice")


def test_times_of_other_methods_or_arrays_are_not_compared(project, commit, gpuperf_command):
    project.tests(twice_test(n=1024), twice_test("test_other", n=2048, call="cache='warm'"))
    project.update(VENDOR)
    shown = gpuperf_command("diff")
    assert all(text in shown for text in ("other arrays", "other method", "changed from float32[4096]"))
    assert not re.search(r"[+-]\d+\.\d%", shown)


def test_history_follows_a_test_through_merges_and_draws_it(project, commit, gpuperf_command):
    project.git("checkout", "-b", "side")
    project.kernel(10000)
    commit("On the side")
    project.git("checkout", "main"), project.git("merge", "--no-ff", "-m", "Merge <b>&\x1b[2J", "side")
    project.kernel(15000)
    project.update(VENDOR)
    shown = gpuperf_command("history", "test_twice", "--plot", "my plot.svg")
    rows = re.findall(r"^(\w+) .*? (\d+)\.\d+ us .*? (#+) *(.*)$", shown, re.MULTILINE)
    assert [(round(int(us), -1), subject) for _, us, _, subject in rows] == [
        (200, "First"),
        (100, r"Merge <b>&\x1b[2J"),
        (150, ""),
    ]
    assert (rows[2][0], [len(row[2]) for row in rows]) == ("uncommitted", [24, 12, 18])
    assert len(ElementTree.parse(project.path / "my plot.svg").findall(".//{*}circle")) == 3
    gpuperf_command("history", "test_it.py", "--plot", "plot.html")
    assert (project.path / "plot.html").read_text().count("<figure>") == 2


def test_history_goes_on_past_a_commit_that_broke_the_file(project, commit, gpuperf_command):
    for path in project.baselines:
        path.write_text("<<<<<<< HEAD\n")
    project.git("commit", "-am", "Broken")
    shown = gpuperf_command("history", "test_it.py::test_twice")
    assert "conflict markers" in shown
    assert "First" in shown


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["diff", "nonsense"], "'nonsense' is not a commit"),
        (["diff", "--", "--output=file"], "is not a commit"),
        (["diff", "a..b", "c"], "not both"),
        (["diff", "--baselines", "elsewhere"], "neither side has any baselines"),
        (["diff", "-k", "absent"], "neither side has any baselines for a test like 'absent'"),
        (["history", "absent"], "never had a baseline for a test like 'absent'"),
        (["history", "twice", "--plot", "a.png"], ".svg or .html"),
    ],
)
def test_mistakes_get_a_plain_message(commit, gpuperf_command, arguments, message):
    assert message in gpuperf_command(*arguments, status=2)


def test_before_the_first_commit_all_is_added(project, gpuperf_command):
    project.git("init"), project.update(VENDOR)
    assert "1 added" in gpuperf_command("diff")
    assert "uncommitted" in gpuperf_command("history", "twice")


def test_gits_settings_and_the_current_folder_do_not_change_the_answer(project, commit, gpuperf_command, monkeypatch):
    project.git("config", "i18n.logOutputEncoding", "UTF-16")
    monkeypatch.setenv("GIT_DIR", str(project.path / ".git"))
    monkeypatch.chdir(project.path / "baselines")
    assert "No baseline differs" in gpuperf_command("diff")
    assert "First" in gpuperf_command("history", "../test_it.py::test_twice")


def test_outside_a_repository_git_says_so(project, gpuperf_command):
    assert "not a git repository" in gpuperf_command("diff", status=2)


def test_doctor_says_what_is_missing_and_measures_nothing_without_a_gpu(project, gpuperf_command, monkeypatch):
    project.update()
    project.edit_baselines(lambda entry: entry.update(toolkit="13.9.1"))
    shown = gpuperf_command("doctor")
    assert re.search(r"^ok +nvcc +13\.", shown, re.MULTILINE)
    assert re.search(r"^missing GPU +this test hides it", shown, re.MULTILINE)
    assert re.search(r"^missing test kernel +it was not run.*this test hides it", shown, re.MULTILINE)
    assert all(text in shown for text in ("1 for no-gpu-sm_90", "==13.9.*", "was not measured"))
    monkeypatch.setattr(nvcc, "locate", lambda name: None)
    assert re.search(r"^PROBLEM nvcc .*pip install", gpuperf_command("doctor", status=1), re.MULTILINE)


def test_doctor_runs_a_kernel(checked_on, gpuperf_command):
    shown = gpuperf_command("doctor")
    assert re.search(rf"^ok +test kernel +it ran on the {checked_on.upper()}", shown, re.MULTILINE), shown


def test_doctor_fails_with_the_cause_once_no_worker_starts_though_it_passed_before(cpu, gpuperf_command, monkeypatch):
    def refuse(*arguments, **options):
        raise PermissionError("this test forbids it")

    gpuperf_command("doctor")
    monkeypatch.setattr(process.Worker, "__init__", refuse)
    shown = gpuperf_command("doctor", status=1)
    assert re.search(r"^PROBLEM test kernel .*CPU: PermissionError: this test forbids it", shown, re.MULTILINE), shown


def test_doctor_fails_on_a_wrong_result_and_then_measures_nothing(traces, gpuperf_command, monkeypatch):
    def observe(program):
        output = np.arange(1024, dtype=np.float32) * 2
        output[700] = 42
        return SimpleNamespace(outputs={"y": [output.view(np.uint8)]})

    monkeypatch.setattr(traces, "observe", observe)
    shown = gpuperf_command("doctor", status=1)
    assert re.search(r"^PROBLEM test kernel .*GPU: y\[700\] is 42, but should be 1400", shown, re.MULTILINE), shown
    assert "not measured: the test kernel failed" in shown


@pytest.mark.gpu
def test_doctor_measures_the_noise_floor(gpu, gpuperf_command):
    shown = gpuperf_command("doctor")
    assert len(re.findall(r" us +(?:cold|warm) +\w+ +\d+\.\d+% +passed after", shown)) == 4, shown
    assert "GB/s copying" in shown


def test_the_doctors_twins_are_two_programs_with_the_same_instructions(compiler, tmp_path):
    _, (first, second) = noise.twins(compiler, Hardware.without_gpu("sm_90"), 256)
    assert first.key != second.key
    assert sass.listing(first, tmp_path) == sass.listing(second, tmp_path)


def test_only_long_work_shows_progress(monkeypatch):
    monkeypatch.setattr(sys, "stderr", log := io.StringIO())
    assert list(output.with_progress("ab", "quick")) == ["a", "b"]
    for _ in output.with_progress("abc", "slow"):
        time.sleep(0.3)
    assert re.fullmatch(r"slow: [12] of 3\n", log.getvalue())


@pytest.fixture
def commit_captured(project, compiler):
    """Stores a captured program that launches a closed kernel and one of ours."""
    store = Store(project.path / "baselines")
    project.git("init", "-b", "main")

    def record(spoil="", closed="gemm", bounds=(1.4, 1.6), peak_bytes=1000):
        source = project.write("twice.cu", twice_source(spoil=spoil))
        ours = kernel_code(nvcc_output(compiler, source, "cubin").read_bytes(), "twice")
        timing = Timing((20.0,), "graph", {}, ReferenceBuild("other", "fingerprint", 1.5, bounds))
        store.save(baseline_of(library_code(closed, is_closed=True), ours, timing=timing, peak_bytes=peak_bytes))
        remove_unused_binaries(store)
        project.git("add", "baselines"), project.git("commit", "-m", "Record")
        return store

    return record


def test_show_describes_a_captured_program_and_lists_the_code_that_is_at_hand(commit_captured, gpuperf_command):
    (binary,) = commit_captured().binary_paths()
    shown = gpuperf_command("show", "layer", "--sass")
    assert all(text in shown for text in ("captured from: layer", "peak memory: 1,000 bytes", "(from 1.4 to 1.6)"))
    assert all(text in shown for text in ("FFMA", "the cache lacks the closed library code of gemm"))
    binary.unlink()
    shown = gpuperf_command("show", status=1)
    assert all(text in shown for text in (f"{binary.name} of the baseline", "it is missing", "20.00 us"))


def test_diff_and_history_read_captured_programs_from_git(commit_captured, gpuperf_command):
    commit_captured()
    commit_captured(spoil="__syncthreads();", bounds=(1.3, 1.7), peak_bytes=5000)
    shown = gpuperf_command("diff", "HEAD~", "--sass")
    assert all(text in shown for text in ("kernels that differ: twice -> twice", "+  BAR.SYNC", "(from 1.3 to 1.7)"))
    assert "peak memory: 1,000 bytes -> 5,000 bytes" in shown
    commit_captured(spoil="__syncthreads();", closed="other_gemm")
    shown = gpuperf_command("diff", "HEAD~")
    assert all(text in shown for text in ("code changed", "lacks the closed library code of gemm, other_gemm"))
    shown = gpuperf_command("history", "test_layer")
    assert (shown.count("Record"), "cannot read" in shown) == (3, False)


def test_diff_fails_on_a_recorded_slowdown_only_if_asked(project, commit, gpuperf_command):
    project.edit_baselines(stored_on_a_card_that_takes(1.3))
    assert "got slower" not in gpuperf_command("diff", "--fail-on-slowdown")
    project.kernel(22000)
    project.update(VENDOR)
    assert "2 got slower. The worst is test_it.py::test_" in gpuperf_command("diff")
    gpuperf_command("diff", "--fail-on-slowdown", "--threshold=20%")
    markdown = gpuperf_command("diff", "--fail-on-slowdown", "--markdown", status=1)
    assert re.search(
        r"^\| test_it.py::test_twice \| vendor \| .* \| \+\d+\.\d% \| code changed, slower \|$", markdown, re.M
    )


def test_diff_follows_a_renamed_test(project, traces, history, gpuperf_command):
    project.update()
    history.start_branch()
    project.kernel(22000)
    project.tests(twice_test("test_renamed"))
    project.update("--gpuperf-prune")
    printed = gpuperf_command("diff", "main", "--fail-on-slowdown", status=1)
    assert "it was test_it.py::test_twice" in printed
    assert "the working tree: 1 code changed." in printed


def test_with_no_times_diff_fails_on_grown_spills(project, history, gpuperf_command):
    project.write("twice.cu", spilling_source())
    project.update()
    history.commit("First")
    project.write("twice.cu", spilling_source("__launch_bounds__(1024, 2)"))
    project.update()
    assert "vendor: spills grew" in gpuperf_command("diff", "--fail-on-slowdown", status=1)

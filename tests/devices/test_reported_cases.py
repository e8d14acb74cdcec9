"""Situations that users of other tools have reported. In each file, a test's name gives its right outcome."""

import pytest
from support import DATA
from support.project import stored_on_a_card_that_takes

VENDOR = "--gpuperf-pipelines=vendor"


def write_case(project, name):
    project.write("test_it.py", (DATA / "verdicts" / f"{name}.py").read_bytes())


def run_case(project, name, *options, right="passed", subprocess=False):
    write_case(project, name)
    run = project.run(VENDOR, *options, subprocess=subprocess)
    assert run.tests, run.output
    assert run.verdicts == ["wrong" if "must_fail" in test["id"] else right for test in run.tests], run.output
    return run


def gate_the_edit(project, monkeypatch, name):
    """In processes of their own, which listen for kernels from the start."""
    write_case(project, name)
    project.update(VENDOR, subprocess=True)
    monkeypatch.setenv("EDIT", "1")
    return project.gate(VENDOR, subprocess=True)


def by_name(run):
    return {test["id"].partition("::test_")[2]: test for test in run.tests}


@pytest.mark.parametrize(
    "name", ["mask_sentinel", "small_update", "poison_min", "low_bits", "any_order", "uninit_shared"]
)
def test_each_has_the_outcome_in_its_name(project, checked_on, name):
    # The CPU cannot convert to fp8.
    run_case(project, name, *(["-k", "not fp8"] if checked_on == "cpu" else []))


def test_stale_memory_shows_whatever_reads_it(project, checked_on):
    run_case(project, "stale_reads")


@pytest.mark.gpu
def test_rounding_in_atomics_is_told_from_a_race(project, gpu):
    run_case(project, "half_atomics").says("atomics add in varying order", "is a tolerance that passes")


def test_each_configuration_of_an_autotuned_kernel_is_checked(project, checked_on):
    pytest.importorskip("triton")
    run_case(project, "autotune_configs")


@pytest.mark.gpu
@pytest.mark.parametrize("options", [(), ("--gpuperf",)], ids=["plain", "gating"])
def test_memory_that_a_callable_allocates_is_poisoned(project, options):
    run_case(project, "reused_memory", *options, subprocess=True).says("was never written")


@pytest.mark.gpu
def test_nothing_is_kept_from_one_run_to_the_next(project):
    run = run_case(project, "kept_state", "--gpuperf", right="new", subprocess=True)
    run.says("a run at new addresses gives other results", "plain/vendor gives other results", "not in every timed run")
    assert by_name(run)["must_pass_sometimes_rounded_otherwise"]["builds"][0]["repeatable"] is False


@pytest.mark.gpu
@pytest.mark.alone
def test_a_launch_that_is_sometimes_slow_is_regressed(project, monkeypatch):
    run = gate_the_edit(project, monkeypatch, "slow_sometimes")
    assert run.verdicts == ["regressed"] * 4
    run.says("samples were slow")


@pytest.mark.gpu
@pytest.mark.alone
def test_a_launch_that_is_sometimes_wrong_is_wrong(project, monkeypatch):
    assert gate_the_edit(project, monkeypatch, "wrong_sometimes").verdicts == ["wrong"] * 3


@pytest.mark.gpu
@pytest.mark.alone
def test_a_callable_cannot_hide_its_work_or_skip_it(project, monkeypatch):
    run = gate_the_edit(project, monkeypatch, "callable_hacks")
    assert run.verdicts == ["regressed", "wrong", "wrong", "regressed"], run.output


@pytest.mark.gpu
@pytest.mark.alone
def test_evict_last_does_not_help_a_cold_run(project, monkeypatch):
    run = gate_the_edit(project, monkeypatch, "evict_last")
    assert run.verdicts[:4] == ["unchanged"] * 2 + ["passed"] * 2, run.output
    assert run.verdicts[6:] == ["regressed"] * 2, run.output
    # Steps of 512 and of 1,024 unroll into the same sixteen loads, so that edit is no slowdown, with or without a hint.
    plain, hinted = (run.build(test=index)["ratio"] for index in (4, 5))
    assert hinted == pytest.approx(plain, abs=0.03)


@pytest.mark.gpu
@pytest.mark.alone
@pytest.mark.parametrize("captures", [True, False])
def test_a_set_aside_helps_no_cold_run_and_reaches_no_later_test(project, monkeypatch, captures):
    project.write("pytest.ini", f"[pytest]\ngpuperf_capture_callables = {captures}\n")
    run = gate_the_edit(project, monkeypatch, "persisting_l2")
    verdicts = {name: test["verdict"] for name, test in by_name(run).items()}
    assert verdicts.pop("1_callable") != "improved"
    assert set(verdicts.values()) <= {"unchanged", "passed"}, run.output


def record_as_an_older_release(project, name, *options):
    """With no binaries of callables, and with times that are not isolated."""
    write_case(project, name)
    project.update(VENDOR, "-o", "gpuperf_capture_callables=false", *options, subprocess=True)
    project.edit_baselines(lambda entry: entry["timing"].pop("isolated"))


@pytest.mark.gpu
@pytest.mark.alone
def test_a_kept_result_is_wrong_beside_an_old_baseline(project, monkeypatch):
    record_as_an_older_release(project, "callable_hacks", "-k", "cached")
    monkeypatch.setenv("EDIT", "1")
    run = project.gate(VENDOR, "-k", "cached", subprocess=True)
    assert run.verdicts == ["wrong"] * 2, run.output
    run.says("a run at new addresses gives other results")


@pytest.mark.gpu
@pytest.mark.alone
@pytest.mark.parametrize(("sets_aside", "verdict"), [("0", "regressed"), ("1", "inconclusive")])
def test_old_times_convict_only_a_callable_that_sets_nothing_aside(project, monkeypatch, sets_aside, verdict):
    monkeypatch.setenv("EDIT", sets_aside)
    record_as_an_older_release(project, "persisting_l2", "-k", "1_callable")
    project.edit_baselines(stored_on_a_card_that_takes(0.5))
    run = project.gate(VENDOR, "-k", "1_callable", subprocess=True)
    assert run.verdict == verdict, run.output

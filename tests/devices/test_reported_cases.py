"""Situations that users of other tools have reported. In each file, a test's name gives its right outcome."""

import pytest
from support import DATA


def run_case(project, name, *options):
    project.write("test_it.py", (DATA / "verdicts" / f"{name}.py").read_bytes())
    run = project.run("--gpuperf-pipelines=vendor", *options)
    assert run.tests, run.output
    assert run.verdicts == ["wrong" if "must_fail" in test["id"] else "passed" for test in run.tests], run.output
    return run


@pytest.mark.parametrize("name", ["mask_sentinel", "small_update", "poison_min", "low_bits", "any_order"])
def test_each_has_the_outcome_in_its_name(project, checked_on, name):
    # The CPU cannot convert to fp8.
    run_case(project, name, *(["-k", "not fp8"] if checked_on == "cpu" else []))


def test_stale_memory_shows_whatever_reads_it(project, cpu):
    run_case(project, "stale_reads")


@pytest.mark.gpu
def test_rounding_in_atomics_is_told_from_a_race(project, gpu):
    run_case(project, "half_atomics").says("atomics add in varying order", "is a tolerance that passes")


@pytest.mark.gpu
def test_a_launch_that_is_sometimes_slow_is_regressed(project, gpu, monkeypatch):
    project.write("test_it.py", (DATA / "verdicts" / "slow_sometimes.py").read_bytes())
    project.update("--gpuperf-pipelines=vendor")
    monkeypatch.setenv("EDIT", "1")
    run = project.gate("--gpuperf-pipelines=vendor")
    assert run.verdicts == ["regressed"] * 4
    run.says("samples were slow")

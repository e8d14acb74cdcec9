"""Searches on captured code, on a simulated driver. Lifted code runs there in four fifths of the time."""

import json

import pytest
from support.trace_device import TraceDevice, fit_and_tag

from pytest_gpuperf.errors import LiftError
from pytest_gpuperf.pipelines import lift
from pytest_gpuperf.pipelines.proposals import Proposals
from pytest_gpuperf.tuning import confirm

TESTS = """
import os
from support import library

def chain(x):
    return library.Kernel("stays", 5000, 1)(library.Kernel(steps=STEPS)(x), more=[os.urandom(24)])

def test_callable(gpuperf):
    x = library.array(np.arange(4096))
    gpuperf(lambda: chain(x))

def test_with_no_fixture():
    chain(library.array(np.arange(4096)))
"""
SEARCH = "--gpuperf-tune-budget=4trials"


@pytest.fixture(autouse=True)
def _only_twice_lifts(project, simulated, cpu, monkeypatch):
    def typical_us(program):
        is_lifted = any(launch.code.spill_bytes is not None for launch in program.launches)
        return TraceDevice.typical_us(simulated, program) * (0.8 if is_lifted else 1)

    monkeypatch.setattr(lift, "uses_module_variables", lambda code: code.kernel != "twice")
    monkeypatch.setattr(lift, "first_that_fit", fit_and_tag)
    monkeypatch.setattr(simulated, "typical_us", typical_us)
    project.tests("STEPS = 20000", TESTS)


def test_a_recipe_rebuilds_the_kernels_that_lift_and_then_gates(project, monkeypatch):
    fresh, fresh_values = [], confirm.fresh_values
    monkeypatch.setattr(confirm, "fresh_values", lambda *given: fresh.append(fresh_values(*given)) or fresh[-1])
    run = project.tune(SEARCH, "--gpuperf-update")
    assert run.search["speedup"] == pytest.approx(1.25)
    assert [set(floats) for floats, _ in fresh] == [{"x"}]
    assert json.loads(project.recipe_path.read_text())["recipes"][""]["settings"] == {"gpuperf --pipeline": "lift"}

    run = project.gate("--gpuperf-strict").ends("unchanged")
    vendor, optimized = run.build(), run.build("optimized")
    assert (optimized["gating"], optimized["recipe"]["outdated"]) == (True, None)
    assert vendor["kernels"][0]["code_hash"] != optimized["kernels"][0]["code_hash"]
    assert vendor["kernels"][1]["code_hash"] == optimized["kernels"][1]["code_hash"]

    project.tests("STEPS = 22000", TESTS)
    run = project.gate().ends("regressed", fails=True)
    assert run.build("optimized")["verdict"] == "regressed"
    run.says("but was found for other code")


def test_a_kernel_that_does_not_lift_keeps_no_other_from_being_merged(project, monkeypatch):
    answers, narrowed = [], Proposals.narrowed

    def asking_about_a_merge(proposals, knobs):
        answers.append(proposals.allows({"gpuperf --pipeline": "lift", "twice.merge_x": 2}))
        return narrowed(proposals, knobs)

    monkeypatch.setattr(Proposals, "narrowed", asking_about_a_merge)
    project.tune(SEARCH)
    assert set(answers) == {True}


def test_a_recipe_whose_build_the_lifter_refuses_no_longer_applies(project, monkeypatch):
    def refuse(pipeline, job):
        raise LiftError("LLVM failed on the lifted code")

    project.tune(SEARCH, "--gpuperf-update")
    monkeypatch.setattr(lift.Lift, "build", refuse)
    project.gate().says("no longer applies: LLVM failed on the lifted code")


def test_a_launch_of_a_test_with_no_fixture_is_tuned(project):
    selection = "--gpuperf-capture=twice", "-k", "no_fixture"
    assert project.tune(SEARCH, *selection).search["winner"] == "tuned"
    assert project.run(*selection).build("optimized")["speedup"] == pytest.approx(1.25)


def test_a_search_says_if_no_kernel_lifts(project):
    project.tune(SEARCH, "--gpuperf-capture=stays", "-k", "no_fixture").says("none of its kernels lifts")

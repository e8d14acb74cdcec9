"""Changed code against the stored binary."""

import re
import xml.etree.ElementTree as ElementTree

import numpy as np
import pytest
from support.project import make_stored_times_shorter, twice_test
from support.trace_device import read_tag, twice_source

from pytest_gpuperf.errors import DeviceFaultError

BOTH = "--gpuperf-pipelines=vendor,optimized"


def test_a_slowdown_of_5_percent_fails_until_it_is_accepted(project, device):
    project.update()
    project.kernel(21000)
    run = project.gate("--junitxml=junit.xml").ends("regressed", fails=True)
    assert run.build()["ratio"] == pytest.approx(1.05, abs=0.01)
    failure = ElementTree.parse(project.path / "junit.xml").find(".//failure").text
    assert all(word in failure for word in ("regressed", "time: ", "registers: ", "spills: ", "toolkit: "))
    project.update().says("regressed (accepted)", "against the stored binary")
    project.gate("--gpuperf-strict").ends("unchanged")


def test_one_slow_launch_in_ten_is_regressed_and_named(project, traces):
    rng = np.random.default_rng(0)

    def slowed(program, times_us):
        is_edited = read_tag(program.launches[0])[0] == 20001
        return np.where(is_edited & (rng.random(len(times_us)) < 0.1), 5 * times_us, times_us)

    project.update()
    project.kernel(20001)
    assert project.gate().ends("passed").build()["rounds"] == 48
    traces.slowed = slowed
    run = project.gate().ends("regressed", fails=True)
    assert run.build()["ratio"] == pytest.approx(1, abs=0.01)
    said = re.search(r"mean time: .* \+(\S+)%\. (\d+) of (\d+) samples were slow, at about (\S+) us", run.output)
    percent, slow, rounds, slow_us = map(float, said.groups())
    assert percent == pytest.approx(400 * slow / rounds, abs=1)
    assert slow_us == pytest.approx(1000, rel=0.01)


def test_small_slowdowns_add_up(project, device):
    project.update()
    verdicts = []
    for edits in (1, 2, 3):
        project.kernel(round(20000 * 1.015**edits))
        verdicts.append(project.gate().verdict)
    assert verdicts[0] in ("passed", "inconclusive")
    assert verdicts[2] == "regressed"


def test_an_edit_that_slows_both_pipelines_alike_is_regressed(project, device):
    before = project.update(BOTH).build("optimized")
    project.kernel(22000)
    after = project.gate(BOTH).ends("regressed", fails=True).build("optimized")
    assert after["verdict"] == "regressed"
    assert after["speedup"] == pytest.approx(before["speedup"], rel=0.02)


def test_update_new_records_an_improvement_but_no_slowdown(project, device):
    project.update()
    project.kernel(15000)
    project.run("--gpuperf-update=new").ends("improved")
    project.gate().ends("unchanged")
    stored = project.baselines
    project.kernel(15015)
    project.run("--gpuperf-update=new").ends("passed")
    project.kernel(20000)
    project.run("--gpuperf-update=new").ends("regressed", fails=True)
    assert project.baselines == stored


def test_the_threshold_of_a_test_overrides_that_of_the_run(project, traces):
    project.update()
    project.kernel(21000)
    project.gate("--gpuperf-threshold=7,5 %").ends("passed")
    project.tests(twice_test(call="threshold='1%'"))
    project.gate("--gpuperf-threshold=7,5 %").ends("regressed", fails=True)


def test_a_race_that_cannot_be_decided_warns_with_its_interval(project, traces):
    project.update()
    project.kernel(20400)
    run = project.gate("--gpuperf-budget=0.3").ends("inconclusive")
    assert run.build()["ratio_low"] < 1.02 < run.build()["ratio_high"]
    project.gate("--gpuperf-strict", "--gpuperf-budget=0.3").ends("inconclusive", fails=True)


def test_sampling_stops_once_the_race_is_decided(project, traces):
    project.update()
    project.kernel(30000)
    assert project.gate().build()["rounds"] == 48


def test_unchanged_code_is_not_timed_on_request(project, device):
    project.update()
    build = project.gate("--gpuperf-changed").ends("unchanged").build()
    assert (build["median_us"], build["checked_on"]) == (None, "gpu")
    project.kernel(22000)
    project.gate("--gpuperf-changed").ends("regressed", fails=True)


def test_stored_code_that_got_slower_has_drifted_until_it_is_recorded_again(project, device):
    project.update()
    project.edit_baselines(make_stored_times_shorter)
    project.gate().ends("drifted", fails=True).says("machine or driver changed")
    project.update()
    project.gate().ends("unchanged")


def test_on_other_values_the_stored_binary_is_raced_and_drift_is_not_judged(project, device):
    project.update()
    project.edit_baselines(make_stored_times_shorter)
    project.tests(twice_test(values=" + 1"))
    project.gate().ends("unchanged").says("drift was not judged")
    project.kernel(22000)
    project.gate().ends("regressed", fails=True)


def test_a_promised_speedup_that_is_missed_fails_even_in_an_update(project, device):
    project.tests(twice_test(call="min_speedup=3"))
    project.run("--gpuperf-update").ends("regressed", fails=True).says("short of min_speedup=3", "Fix the failures")
    assert not project.baselines
    project.tests(twice_test(call="min_speedup=0.5"))
    assert project.gate().ends("new").build("optimized")["gating"]


def test_variants_gate_and_are_compared_with_the_main_launch(project, device):
    project.write("other.cu", twice_source(10000))
    project.tests(twice_test(call="variants={'half': Kernel('other.cu', 'twice')(16, 256, (x, y, 4096))}"))
    assert project.update().build("half/vendor")["speedup"] == pytest.approx(2, rel=0.1)
    project.write("other.cu", twice_source(11000))
    assert project.gate().ends("regressed", fails=True).build()["verdict"] == "unchanged"
    project.write("other.cu", twice_source(10000, factor=3))
    assert project.gate().ends("wrong", fails=True).build("half/vendor")["verdict"] == "wrong"


def test_an_optimized_build_that_alone_regresses_only_warns_unless_it_is_named(project, traces):
    project.kernel(15000)
    project.update()
    project.kernel(20000)
    project.update("--gpuperf-pipelines=vendor")
    project.gate().ends("unchanged").says("regressed (advisory)")
    project.gate(BOTH).ends("regressed", fails=True)


def test_an_optimized_build_that_alone_is_wrong_falls_back_unless_it_is_named(project, traces):
    vendor = project.run().build()["code_hash"]
    traces.observed = lambda program, outputs: {"y": outputs["y"] + (program.code_hash != vendor)}
    optimized = project.gate().ends("new").build("optimized")
    assert optimized["code_hash"] == vendor
    assert "wrong: `y` differs from the reference" in optimized["fallback"]
    project.gate(BOTH).ends("wrong", fails=True)


def test_outputs_are_checked_again_after_timing(project, traces):
    traces.observed = lambda program, outputs: {"y": outputs["y"] + (traces.rounds > 10)}
    project.run("--gpuperf-update").ends("wrong", fails=True).says("not after timing")
    assert not project.baselines


def test_a_fault_during_a_race_is_laid_on_the_build_that_causes_it(project, traces):
    vendor = project.run().build()["code_hash"]

    def fault_in_optimized(programs):
        if any(program.code_hash != vendor for program in programs):
            raise DeviceFaultError("an illegal memory access")

    traces.sampled = fault_in_optimized
    run = project.gate(BOTH).ends("crashed", fails=True)
    assert (run.build()["verdict"], run.build("optimized")["verdict"]) == ("new", "crashed")


def test_another_toolkit_is_raced_against_the_same_baseline(project, device):
    project.update()
    project.edit_baselines(lambda entry: entry.update(toolkit="13.1.7"))
    spills = "float a[60]; for (int j = 0; j < 60; j++) a[j] = ((volatile float*)x)[j];"
    spills += "for (int j = 0; j < 60; j++) work += a[j] * a[59 - j] * ((volatile float*)x)[j];"
    project.kernel(22000, spoil=spills + "if (work > 1e30f) y[i] = work;")
    project.write("pytest.ini", "[pytest]\ngpuperf_options = -maxrregcount=24")
    run = project.gate().ends("regressed", fails=True)
    stores, loads = run.build()["spill_store_bytes"], run.build()["spill_load_bytes"]
    assert stores > 0
    run.says(f"toolkit: 13.1.7 -> {run.build()['toolkit']}", f"-> {stores} bytes of stores and {loads} of loads")

"""Ctrl-C and kills."""

import fcntl
import os
import re
import signal
import time

import pytest
from support.processes import start_pytest, survivors, wait_until
from support.project import twice_test

from pytest_gpuperf.baselines.format import loads

pytestmark = pytest.mark.alone

VENDOR = "--gpuperf-pipelines=vendor"
# Leaves a file when a race begins, or a baseline has been saved.
SIGNS = """
from pathlib import Path
from pytest_gpuperf.baselines.store import Store
from pytest_gpuperf.gate import measure
race, save = measure.run_race, Store.save
measure.run_race = lambda *args, **kwargs: (Path("racing").touch(), race(*args, **kwargs))[1]
Store.save = lambda *args: (save(*args), Path("saved").touch())
"""


def interrupt(project, process, sign):
    wait_until(lambda: sign() or process.poll() is not None)
    time.sleep(0.2)
    started = time.monotonic()
    os.killpg(process.pid, signal.SIGINT)
    output = process.communicate(timeout=60)[0]
    assert time.monotonic() - started < 2
    assert process.returncode == pytest.ExitCode.INTERRUPTED, output
    wait_until(lambda: not survivors(project), timeout_s=started + 2 - time.monotonic())


@pytest.mark.parametrize("workers", ["0", "2"])
def test_ctrl_c_in_a_race_ends_the_run_and_its_workers(project, worker, workers):
    project.kernel(50_000_000)
    project.tests(SIGNS, twice_test("test_one"), twice_test("test_two"))
    process = start_pytest(project, "--gpuperf-update", VENDOR, "-n", workers)
    interrupt(project, process, (project.path / "racing").exists)
    assert not project.baselines


def test_ctrl_c_in_an_update_leaves_every_baseline_whole(project, worker):
    project.kernel(200_000)
    project.tests(SIGNS, *(twice_test(f"test_{number}") for number in range(100)))
    interrupt(project, start_pytest(project, "--gpuperf-update", VENDOR), (project.path / "saved").exists)
    assert 0 < len([loads(data) for data in project.baselines.values()]) < 100


def test_a_search_goes_on_where_ctrl_c_stopped_it(project, worker):
    journal = project.path / "my trials.log"
    options = "--gpuperf-tune", f"--gpuperf-tune-storage={journal}"

    def stored():
        return journal.read_text().count('"outcome"') if journal.exists() else 0

    interrupt(project, start_pytest(project, *options), lambda: stored() >= 3)
    assert not (project.path / "baselines").exists()
    before, count = journal.read_text(), stored()
    run = project.tune(*options[1:], f"--gpuperf-tune-budget={count + 2}trials", subprocess=True)
    assert sum(run.search["trials"].values()) == stored() == count + 2
    assert journal.read_text().startswith(before)
    # A quick build is tried before the first line of progress.
    assert re.search(f"gpuperf: tuning test_it.py::test_twice: ({count}|{count + 1}) of {count + 2} trials", run.output)


@pytest.mark.parametrize("flags", [(), ("--full-trace",)])
def test_ctrl_c_says_where_it_came_and_a_full_trace_stays_whole(project, flags):
    project.tests("def inner():\n    raise KeyboardInterrupt\n\ndef test_outer(gpuperf):\n    inner()")
    output = start_pytest(project, "--gpuperf", "--gpuperf-device=cpu", *flags).communicate(timeout=60)[0]
    assert "test_it.py:4: KeyboardInterrupt" in output
    assert ("def test_outer" in output) == bool(flags)


def test_ctrl_c_stops_a_long_compile(project):
    project.write("twice.cu", LONG_COMPILE)
    process = start_pytest(project, "--gpuperf", "--gpuperf-device=cpu")
    interrupt(project, process, lambda: any(b"cicc\0" in command for command in survivors(project)))


LONG_COMPILE = """
#define TEN(x) x x x x x x x x x x
extern "C" __global__ void twice(const float* x, float* y, int n) { TEN(TEN(TEN(TEN(y[n++] = sinf(x[n]);)))) }
"""


def test_a_long_wait_for_another_run_is_said_and_ctrl_c_ends_it(project, trace_worker):
    with project.write("locks/pytest-gpuperf-trace0.lock", "").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        project.tests("from pytest_gpuperf.devices import lock; lock._LONG_WAIT_S = 0.1", twice_test())
        process = start_pytest(project, "--gpuperf", VENDOR)
        interrupt(
            project, process, lambda: f"Waiting for another run, which holds {lock.name}" in process.stdout.readline()
        )


def test_a_killed_run_leaves_no_worker_and_frees_the_card(project, worker):
    project.kernel(50_000_000)
    project.tests(SIGNS, twice_test())
    process = start_pytest(project, "--gpuperf", VENDOR)
    wait_until((project.path / "racing").exists)
    process.kill(), process.communicate()
    wait_until(lambda: not survivors(project), timeout_s=2)
    project.kernel()
    project.gate(VENDOR, subprocess=True).ends("new")

"""An update that is killed, or that runs out of room."""

import os
import subprocess
import sys
import time

import pytest
from support import DATA

from pytest_gpuperf.baselines.store import Store

# Saves a changed baseline over the old one again and again, each time in a fork that `harm` has prepared.
SAVER = """
import dataclasses, itertools, os, resource, signal, sys
from pathlib import Path
from pytest_gpuperf.baselines.format import dumps, loads
from pytest_gpuperf.baselines.store import Store
from pytest_gpuperf.errors import BaselineError

store, old = Store(Path(sys.argv[1])), loads(Path(sys.argv[2]).read_bytes())
new = dataclasses.replace(old, calls=old.calls | {"more": old.calls[""]})
versions = {dumps(old): "old", dumps(new): "new"}

def kill(step):
    \"""Before or after the step-th call of anything, from when the bytes are ready.\"""
    events, write = itertools.count(), Store._write
    def profiled(*arguments):
        sys.setprofile(lambda *_: next(events) == step and os.kill(os.getpid(), signal.SIGKILL))
        write(*arguments)
    Store._write = profiled

def no_room(step):
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (step * 256, step * 256))

for step in itertools.count():
    store.save(old)
    if not os.fork():
        globals()[sys.argv[3]](step)
        try:
            store.save(new)
        except BaselineError as error:
            os._exit(3 if "The file is as it was" in str(error) else 4)
        os._exit(0)
    status = os.waitstatus_to_exitcode(os.wait()[1])
    (path,) = store.paths()
    print(status, versions.get(path.read_bytes(), "torn"))
    if status == 0:
        break
"""


def outcomes(folder, harm):
    command = [sys.executable, "-c", SAVER, folder, DATA / "baseline-format-1.json", harm]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()


def test_a_kill_at_any_step_of_a_save_leaves_the_old_baseline_or_the_new(tmp_path):
    seen = outcomes(tmp_path, "kill")
    assert len(seen) > 50
    assert list(dict.fromkeys(seen)) == ["-9 old", "-9 new", "0 new"]


def test_room_that_runs_out_at_any_size_leaves_the_old_baseline_and_no_scrap(tmp_path):
    seen = outcomes(tmp_path, "no_room")
    assert len(seen) > 20
    assert list(dict.fromkeys(seen)) == ["3 old", "0 new"]
    assert list(tmp_path.glob("*/*")) == Store(tmp_path).paths()


@pytest.mark.parametrize(("age_s", "stays"), [(0, True), (600, False)])
def test_an_update_clears_away_what_a_killed_one_left(project, age_s, stays):
    scrap = project.write(f"baselines/no-gpu-sm_90/.{'a' * 32}.partial", "{")
    os.utime(scrap, (time.time() - age_s,) * 2)
    project.update("--gpuperf-pipelines=vendor")
    assert scrap.exists() == stays

"""pytest as a process of its own, to interrupt or to run beside another."""

import os
import subprocess
import sys
import time
from contextlib import suppress
from itertools import pairwise
from pathlib import Path


def start_pytest(project, *args, **variables):
    return subprocess.Popen(
        [sys.executable, "-m", "pytest", *args],
        cwd=project.path,
        env=os.environ | {"GPUPERF_TEST_RUN": str(project.path)} | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    )


def survivors(project):
    """The command lines of the live processes that descend from `start_pytest`."""
    found = []
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if f"GPUPERF_TEST_RUN={project.path}\0".encode() in (folder / "environ").read_bytes():
                found.append((folder / "cmdline").read_bytes())
    return found


def wait_until(condition, timeout_s=120):
    deadline = time.monotonic() + timeout_s
    while not condition():
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.01)


def overlaps(spans):
    return [(first, second) for first, second in pairwise(sorted(spans)) if second[0] < first[1]]

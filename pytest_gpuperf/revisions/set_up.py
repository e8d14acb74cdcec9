"""Runs the user's set-up command in a checked-out revision, so that what it installs stays out of their environment."""

import json
import os
import shlex
import site
import sys
import sysconfig
import venv
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path

from pytest_gpuperf.errors import InputError, LeakError
from pytest_gpuperf.revisions import isolation
from pytest_gpuperf.revisions.scratch import Scratch


def set_up(
    command: str, scratch: Scratch, start: Path, environment: Mapping[str, str], places: isolation.Places
) -> Path:
    """Returns the folder of the packages that it installed."""
    prefix = scratch.folder / "venv"
    packages = make_venv(prefix)
    search_path = os.pathsep.join([str(prefix / "bin"), sysconfig.get_path("scripts"), environment.get("PATH", "")])
    activated = {**environment, "VIRTUAL_ENV": str(prefix), "PATH": search_path}
    guard, leak_file = packages / "~last.pth", scratch.folder / "leak"
    given = json.dumps(asdict(places)), str(leak_file)
    guard.write_text(f"import {isolation.__name__} as isolation; isolation.guard_a_set_up{given!a}\n")
    finished = scratch.run(["/bin/sh", "-c", command], start, activated)
    guard.unlink()
    if leak_file.exists():
        raise LeakError(f"in the set-up command, {os.fsdecode(leak_file.read_bytes())}")
    if finished.status:
        raise InputError(f"the set-up command ended with status {finished.status}:\n{finished.last_lines}".rstrip())
    return packages


def make_venv(prefix: Path) -> Path:
    """It sees the packages of this environment. pip installs beside those, and removes none of them."""
    venv.create(prefix, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(prefix)}))
    inherited = [folder for folder in (*site.getsitepackages(), site.getusersitepackages()) if folder in sys.path]
    lines = [f"import site; site.addsitedir({folder!a})\n" for folder in inherited]
    # Such files are read in the order of their names, and an editable install of the revision must come first.
    (packages / "~inherited.pth").write_text("".join(lines))
    # The pip on PATH would install into the environment that it came with.
    for name in ("pip", "pip3"):
        script = prefix / "bin" / name
        script.write_text(f'#!/bin/sh\nexec {shlex.quote(str(prefix / "bin" / "python"))} -m pip "$@"\n')
        script.chmod(0o755)
    return packages

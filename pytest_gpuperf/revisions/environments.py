"""Python environments, for `gpuperf compare-envs`."""

import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from pytest_gpuperf.errors import InputError
from pytest_gpuperf.revisions.child import Child, environment_of_a_child
from pytest_gpuperf.revisions.scratch import Scratch

_MAKES_KERNELS = re.compile(
    r"(pytorch-)?triton|torch|jax|numba(-cuda)?|cupy.*|nvidia-cuda-(nvcc|nvrtc).*", re.IGNORECASE
)
_PROBE = """
import importlib.metadata, json, platform, sys
import pytest_gpuperf.plugin.child
versions = {each.name: each.version for each in reversed(list(importlib.metadata.distributions())) if each.name}
print(json.dumps([sys.prefix, {"Python": platform.python_version(), **versions}]))
"""


@dataclass(frozen=True)
class Environment:
    name: str  # as the user gave it
    python: Path
    prefix: Path
    versions: Mapping[str, str]  # by package

    @classmethod
    def at(cls, name: str, scratch: Scratch) -> "Environment":
        """`name` is its folder or its interpreter. A link is not followed, as that would lead out of a venv."""
        given = Path(name).expanduser().absolute()
        python = given / "bin" / "python" if given.is_dir() else given
        if not python.is_file():
            raise InputError(f"there is no {python}: give an environment's folder, or its python")
        finished = scratch.run(
            [str(python), "-P", "-W", "ignore", "-c", _PROBE], Path.cwd(), environment_of_a_child(os.environ)
        )
        if finished.status:
            reason = finished.log.strip().rpartition("\n")[2]
            raise InputError(f"{name} needs Python 3.11 or later, and this release of pytest-gpuperf: {reason}")
        prefix, versions = json.loads(finished.log.splitlines()[-1])
        return cls(name, python, Path(prefix).resolve(), versions)

    def child(self, scratch: Scratch) -> Child:
        """As if it were activated, so that it finds its own toolkit."""
        variables = environment_of_a_child(os.environ)
        variables["PATH"] = os.pathsep.join([str(self.python.parent), variables.get("PATH", "")])
        variables["TORCH_EXTENSIONS_DIR"] = str(scratch.folder / "torch-extensions" / self.prefix.relative_to("/"))
        if (self.prefix / "conda-meta").is_dir():
            variables["CONDA_PREFIX"] = str(self.prefix)
        return Child(str(self.python), Path.cwd(), variables, scratch)

    def changes_from(self, old: "Environment") -> list[str]:
        """Of its packages, first those that make kernels. Of the others, only those that both have."""
        names = sorted(self.versions.keys() | old.versions.keys(), key=str.lower)
        makers = [name for name in names if _MAKES_KERNELS.fullmatch(name)]
        others = [name for name in names if name not in makers and name in self.versions and name in old.versions]
        changes = []
        for name in [*makers, *others]:
            before, after = old.versions.get(name, "none"), self.versions.get(name, "none")
            if before != after:
                changes.append(f"{name} {before} -> {after}")
        return changes

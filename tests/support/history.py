"""A user's project in git."""

import os
from pathlib import Path

from support import children


def spilling_source(bounds=""):
    """It has `twice_source`'s signature, and spills under `__launch_bounds__(1024, 2)`."""
    return f"""
extern "C" __global__ void {bounds} twice(const float* x, float* y, int n) {{
  float held[48];
  for (int k = 0; k < 48; k++) held[k] = x[threadIdx.x + 32 * k];
  for (int step = 0; step < n; step++)
    for (int k = 0; k < 48; k++) held[k] = held[k] * held[47 - k] + 1;
  for (int k = 0; k < 48; k++) y[threadIdx.x + 32 * k] = held[k];
}}
"""


class History:
    def __init__(self, project, monkeypatch, elsewhere):
        self._project, self._monkeypatch, self._log = project, monkeypatch, elsewhere / "children.log"
        monkeypatch.setenv(children.LOG_VARIABLE, str(self._log))
        self.children_use("traces")
        project.git("init", "-b", "main")
        project.write("conftest.py", children.CONFTEST)
        project.write(".gitignore", "report.*\n.pytest_cache\n.benchmarks\nrunpytest-*\nstd*\n")
        # The tests share a cache, in which equal trees would share a base.
        self.ini = f"[pytest]\ngpuperf_pipelines = vendor\n# {elsewhere.name}\n"
        project.write("pytest.ini", self.ini)

    def children_use(self, device):
        self._monkeypatch.setenv(children.DEVICE_VARIABLE, device)

    def commit(self, subject):
        self._project.git("add", "--all")
        self._project.git("commit", "--allow-empty", "-m", subject)
        return self._project.git("rev-parse", "HEAD").strip()

    def start_branch(self):
        self.commit("On main")
        self._project.git("switch", "-c", "branch")

    def children_that(self, event):
        """How many have done it."""
        lines = self._log.read_text().splitlines() if self._log.exists() else []
        return len({line for line in lines if line.endswith(event)})

    def snapshot(self):
        """Every file of the checkout and of its repository, as far as a command could have touched it."""
        paths = [Path(folder, name) for folder, _, names in os.walk(self._project.path) for name in names]
        return {path: (path.stat().st_mtime_ns, path.read_bytes()) for path in paths}

"""A user's project in a temporary folder."""

import json
import subprocess
import textwrap
from dataclasses import dataclass

from pytest_gpuperf import plugin
from support.trace_device import twice_source

HEADER = "import numpy as np, pytest\nfrom pytest_gpuperf import InOut, Kernel, Out, Scratch, Tunable\n"


def twice_test(name="test_twice", *, n=4096, block=256, values="", extra="", call="", after=""):
    return f"""
def {name}(gpuperf):
    x = gpuperf.rng.standard_normal({n}, dtype=np.float32){values}
    y = Out({n}, np.float32)
    twice = Kernel("twice.cu", "twice")
    result = gpuperf(twice({n // block}, {block}, (x, y, {n}{extra})), reference=2 * x, {call})
    {after}
"""


def tunable_test(macros, *, name="test_twice", where=None, values="", call="", n="4096", decorator="", parameter=""):
    return f"""
{decorator}
def {name}(gpuperf{parameter}):
    x = gpuperf.rng.standard_normal({n}, dtype=np.float32){values}
    y = Out(x.size, np.float32)
    twice = Kernel("twice.cu", "twice")
    launch = lambda BLOCK=256, **others: twice(x.size // BLOCK, BLOCK, (x, y, x.size))
    gpuperf(Tunable(launch, {macros}, where={where}), reference=2 * x, {call})
"""


def stored_on_a_card_that_takes(factor):
    def edit(entry):
        entry["timing"]["samples_us"] = [factor * time for time in entry["timing"]["samples_us"]]

    return edit


make_stored_times_shorter = stored_on_a_card_that_takes(0.7)


@dataclass
class Run:
    status: int
    output: str
    tests: list
    outcomes: dict
    searches: list

    @property
    def verdicts(self):
        return [test["verdict"] for test in self.tests]

    @property
    def verdict(self):
        assert len(self.tests) == 1, self.output
        return self.tests[0]["verdict"]

    @property
    def search(self):
        assert len(self.searches) == 1, self.output
        return self.searches[0]

    def build(self, name="vendor", test=0):
        return next(build for build in self.tests[test]["builds"] if build["name"] == name)

    def says(self, *phrases):
        missing = [phrase for phrase in phrases if phrase not in self.output]
        assert not missing, f"{missing} not in:\n{self.output}"

    def ends(self, verdict, *, fails=False):
        assert (self.verdict, self.status) == (verdict, int(fails)), self.output
        return self


class Project:
    def __init__(self, pytester):
        self._pytester, self.path = pytester, pytester.path
        self.loads_other_plugins = False  # in a run inside this process, of which finding them takes a third
        self.write("pytest.ini", "[pytest]\n")

    def write(self, name, text):
        path = self.path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else textwrap.dedent(text).encode())
        return path

    def tests(self, *bodies, name="test_it.py"):
        self.write(name, HEADER + "\n".join(map(textwrap.dedent, bodies)))

    def kernel(self, *args, **kwargs):
        self.write("twice.cu", twice_source(*args, **kwargs))

    def run(self, *args, subprocess=False):
        report = self.path / "report.json"
        report.unlink(missing_ok=True)
        args = "-rA", f"--gpuperf-json={report}", *args
        if subprocess:
            result = self._pytester.runpytest_subprocess(*args)
        elif self.loads_other_plugins:
            result = self._pytester.runpytest_inprocess(*args)
        else:
            result = self._pytester.runpytest_inprocess("--disable-plugin-autoload", *args, plugins=[plugin])
        written = json.loads(report.read_text()) if report.exists() else {"tests": [], "tuning": []}
        outcomes = result.parseoutcomes() if result.ret in (0, 1) else {}
        return Run(
            int(result.ret), "\n".join(result.outlines + result.errlines), written["tests"], outcomes, written["tuning"]
        )

    def gate(self, *args, **kwargs):
        return self.run("--gpuperf", *args, **kwargs)

    def update(self, *args, **kwargs):
        run = self.run("--gpuperf-update", *args, **kwargs)
        assert run.status == 0, run.output
        return run

    def tune(self, *args, **kwargs):
        run = self.run("--gpuperf-tune", *args, **kwargs)
        assert run.status == 0, run.output
        return run

    @property
    def recipe_path(self):
        (path,) = self.path.glob("baselines/*/recipes/*")
        return path

    def git(self, *words):
        identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
        return subprocess.run(
            ["git", *identity, *words], cwd=self.path, check=True, capture_output=True, text=True
        ).stdout

    @property
    def baselines(self):
        return {path: path.read_bytes() for path in sorted(self.path.glob("baselines/*/*")) if path.is_file()}

    def edit_baselines(self, edit):
        """Call `edit` on every stored build."""
        for path, data in self.baselines.items():
            document = json.loads(data)
            for builds in document["calls"].values():
                for entry in builds.values():
                    edit(entry)
            path.write_text(json.dumps(document))

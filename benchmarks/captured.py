"""Gates the suites in captured_suites/, each run in a fresh process. Needs a GPU, and what each suite names."""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from xml.etree import ElementTree

from scale import peak_mb
from tabulate import tabulate

SUITES = Path(__file__).resolve().with_name("captured_suites")
LIGER_FILE = "ops/cross_entropy.py"
LIGER_LINE, LIGER_EDITED_LINE = "else 32\n", "else 4\n"


@dataclass(frozen=True)
class Run:
    tests: dict[str, dict]  # the JSON report's, by name
    seconds: dict[str, float]  # of each test
    peak_mb: float  # of pytest's process and the worker


@dataclass(frozen=True)
class Suite:
    name: str
    baselines: Path
    runs: int
    jobs: int

    def run(self, *options: str, **environment: str) -> Run:
        with tempfile.TemporaryDirectory() as temporary:
            report, junit, log = (Path(temporary, name) for name in ("report.json", "junit.xml", "log"))
            command = [sys.executable, "-m", "pytest", f"{self.name}.py", "-q", f"--junitxml={junit}"]
            command += [f"--gpuperf-baselines={self.baselines}", f"--gpuperf-json={report}", *options]
            peaks = {}
            with (
                log.open("w") as output,
                subprocess.Popen(command, cwd=SUITES, env=os.environ | environment, stdout=output) as process,
            ):
                while process.poll() is None:
                    peaks |= peak_mb(process.pid)
                    time.sleep(0.2)
            print(log.read_text(), file=sys.stderr, flush=True)
            tests = {test["id"].partition("::test_")[2]: test for test in json.loads(report.read_text())["tests"]}
            cases = ElementTree.parse(junit).iter("testcase")
            seconds = {case.attrib["name"].removeprefix("test_"): float(case.attrib["time"]) for case in cases}
        return Run(tests, seconds, sum(peaks.values()))

    def record(self, *options: str) -> None:
        """Baselines that are there stay, so that those of another card can be gated."""
        if not any(self.baselines.glob(f"*/{self.name}-*.json")):
            self.run("--gpuperf-update", *options)

    def gate_repeatedly(self, *options: str, **environment: str) -> list[Run]:
        with ThreadPoolExecutor(self.jobs) as pool:
            started = [pool.submit(self.run, "--gpuperf", *options, **environment) for _ in range(self.runs)]
        return [run.result() for run in started]


def verdicts_by_test(runs: list[Run]) -> dict[str, str]:
    counts: dict[str, Counter] = defaultdict(Counter)
    for run in runs:
        for name, test in run.tests.items():
            counts[name][f"{test['verdict']} on {test['builds'][0]['gated_on']}"] += 1
    return {name: ", ".join(f"{count} {verdict}" for verdict, count in seen.items()) for name, seen in counts.items()}


def change_of(name: str, runs: list[Run]) -> str:
    """The least and the most that the races measured."""
    ratios = [ratio for run in runs if (ratio := run.tests[name]["builds"][0]["ratio"])]
    return f"{min(ratios) - 1:+.1%} to {max(ratios) - 1:+.1%}" if ratios else ""


def baseline_kb(suite: Suite) -> dict[str, float]:
    """Each test's file, with all the binaries that it names, though other tests may share them."""
    binaries = list(suite.baselines.glob("*/binaries/*"))
    sizes = {}
    for path in suite.baselines.glob(f"*/{suite.name}-*.json"):
        text = path.read_text()
        named = [binary for binary in binaries if binary.name.partition(".")[0] in text]
        name = json.loads(text)["test"].partition("::test_")[2]
        sizes[name] = sum(file.stat().st_size for file in (path, *named)) / 1000
    return sizes


def libraries(suite: Suite) -> None:
    suite.record()
    runs, sizes_kb = suite.gate_repeatedly(), baseline_kb(suite)
    rows = []
    for name, verdicts in verdicts_by_test(runs).items():
        build = runs[0].tests[name]["builds"][0]
        rows.append([name, len(build["kernels"]), build["median_us"], sizes_kb[name], verdicts])
    print(tabulate(rows, ["subject", "launches", "us", "baseline, KB", "verdicts"], "github", floatfmt=".1f"))
    print(f"\nmedian baseline: {statistics.median(sizes_kb.values()):.1f} KB")
    print("gated on", *{test["gpu"] for run in runs for test in run.tests.values()})


def edits(suite: Suite) -> None:
    suite.record()
    runs = suite.gate_repeatedly(EDITED="1")
    rows = [[name, change_of(name, runs), verdicts] for name, verdicts in verdicts_by_test(runs).items()]
    print(tabulate(rows, ["subject[edit]", "change", "verdicts"], "github"))


def liger(suite: Suite) -> None:
    pattern = "--gpuperf-capture=cross_entropy"
    suite.record(pattern)
    unedited = suite.gate_repeatedly(pattern)
    with tempfile.TemporaryDirectory() as temporary:
        copy = shutil.copytree(Path(find_spec("liger_kernel").origin).parent, Path(temporary, "liger_kernel"))
        source = (copy / LIGER_FILE).read_text()
        assert source.count(LIGER_LINE) == 1, f"{LIGER_FILE} is not as in liger-kernel 0.8.7"
        (copy / LIGER_FILE).write_text(source.replace(LIGER_LINE, LIGER_EDITED_LINE))
        search_path = os.pathsep.join([temporary, *sys.path])
        edited = suite.gate_repeatedly(pattern, "-k", "test_cross_entropy or no_fixture", PYTHONPATH=search_path)
    rows, after_edit = [], verdicts_by_test(edited)
    for name, verdicts in verdicts_by_test(unedited).items():
        build = unedited[0].tests[name]["builds"][0]
        rows.append([name, len(build["kernels"]), build["median_us"], verdicts])
        if name in after_edit:
            rows[-1] += [after_edit[name], change_of(name, edited)]
    print(tabulate(rows, ["operator", "launches", "us", "unedited", "4 warps", "change"], "github", floatfmt=".1f"))


def sizes(suite: Suite) -> None:
    """Each test has its own process, so that the peak is its own."""
    suite.record()
    rows = []
    for name in sorted(baseline_kb(suite).keys() - {"start"}, key=len):
        runs = suite.gate_repeatedly("-k", f"test_start or test_{name}")
        seconds = statistics.median(run.seconds[name] for run in runs)
        memory_mb = statistics.median(run.peak_mb for run in runs)
        rows.append([name, seconds, round(memory_mb), verdicts_by_test(runs)[name]])
    print(tabulate(rows, ["test", "whole test, s", "peak MB", "verdicts"], "github", floatfmt=".2f"))


def lift(suite: Suite) -> None:
    run = suite.run("--gpuperf", "--gpuperf-pipelines=vendor,lift", f"--numprocesses={suite.jobs}")
    rows = []
    for name, test in run.tests.items():
        vendor, lifted = test["builds"]
        pairs = zip(vendor["kernels"], lifted["kernels"], strict=True)
        count = sum(before["code_hash"] != after["code_hash"] for before, after in pairs)
        speedup = "{speedup:.2f} ({speedup_low:.2f} to {speedup_high:.2f})".format(**lifted) if count else ""
        rows.append([name, f"{count} of {len(vendor['kernels'])}", vendor["median_us"], speedup, lifted["verdict"]])
    print(tabulate(rows, ["subject", "launches lifted", "vendor, us", "speed-up", "verdict"], "github", floatfmt=".1f"))


# Each with the suite that it runs.
BENCHMARKS = {
    "libraries": (libraries, "libraries"),
    "edits": (edits, "edits"),
    "liger": (liger, "liger"),
    "sizes": (sizes, "sizes"),
    "lift": (lift, "libraries"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmark", choices=BENCHMARKS)
    parser.add_argument("--runs", type=int, default=20, help="how often each gate is repeated")
    parser.add_argument("--jobs", type=int, default=1, help="how many processes run at once")
    parser.add_argument("--baselines", type=Path, help="a folder to keep them in; those in it are not recorded again")
    arguments = parser.parse_args()
    benchmark, suite_name = BENCHMARKS[arguments.benchmark]
    with tempfile.TemporaryDirectory() as temporary:
        baselines = Path(arguments.baselines or temporary).resolve()
        benchmark(Suite(suite_name, baselines, arguments.runs, arguments.jobs))


if __name__ == "__main__":
    main()

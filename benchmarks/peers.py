"""pytest-gpuperf beside nvbench, pytest-benchmark and Triton's do_bench, on the same nine workloads.

Each tool records the workloads. It then judges a new build with the same instructions, and one that
does 5% more work. Needs a GPU, and: pip install "cuda-bench[cu13,compare]" torch triton
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import asdict, dataclass
from pathlib import Path

from tabulate import tabulate
from workloads import MORE_WORK, SOURCE, WORKLOADS

from pytest_gpuperf.devices.gpu import open_gpu
from pytest_gpuperf.toolchain.nvcc import find_nvcc

HERE = Path(__file__).absolute().parent
THRESHOLD = 0.02
# The edition of the code, and its work.
LEGS = {"recorded": (1, 1.0), "same": (2, 1.0), "more": (2, MORE_WORK)}


@dataclass
class Judged:
    process_s: float
    sampling_s: float
    times_us: dict[str, float]
    verdicts: dict[str, str]  # slower, undecided or fine


class Runner:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        (folder / "pytest.ini").write_text("[pytest]\n")

    def run(self, leg: str, *arguments: object, **variables: str) -> tuple[float, str]:
        edition, work = LEGS[leg]
        variables |= {
            "PEERS_EDITION": str(edition),
            "PEERS_WORK": str(work),
            "PEERS_CUBIN": f"{self.folder}/{edition}.cubin",
        }
        started = time.perf_counter()
        done = subprocess.run(
            [sys.executable, *map(str, arguments)],
            env=os.environ | variables,
            cwd=self.folder,
            capture_output=True,
            text=True,
        )
        if done.returncode and not re.search(r"^gpuperf: \d+ regressed", done.stdout, re.MULTILINE):
            sys.exit(f"{arguments} failed:\n{done.stdout[-4000:]}\n{done.stderr[-4000:]}")
        return time.perf_counter() - started, done.stdout

    def pytest(self, leg: str, file: str, *options: str, **variables: str) -> float:
        # Whatever other plugins are installed stay out, for both tools that run under pytest.
        own = ["-c", "pytest.ini", f"--rootdir={HERE}", "--disable-plugin-autoload", "-p", "gpuperf", "-p", "benchmark"]
        own += ["-p", "no:cacheprovider"]
        return self.run(leg, "-m", "pytest", *own, HERE / file, *options, **variables)[0]

    def read(self, name: str) -> dict:
        return json.loads((self.folder / name).read_text())


def gpuperf(runner: Runner) -> list[Judged]:
    judged = []
    for leg, room in (("same", ""), ("more", "1")):
        options = ["peer_gpuperf.py", "--gpuperf-pipelines=vendor", f"--gpuperf-baselines=baselines-{leg}"]
        runner.pytest("recorded", *options, "--gpuperf-update", "--gpuperf-device=gpu", PEERS_ROOM=room)
        if leg == "same":  # fills the compile cache
            runner.pytest(leg, *options, "--gpuperf")
        process_s = runner.pytest(leg, *options, "--gpuperf", "--gpuperf-json=gpuperf.json", PEERS_ROOM=room)
        tests = dict(zip(WORKLOADS, runner.read("gpuperf.json")["tests"], strict=True))
        words = {"regressed": "slower", "inconclusive": "undecided", "passed": "fine", "improved": "fine"}
        judged.append(
            Judged(
                process_s,
                sum(test["timed_at"][1] - test["timed_at"][0] for test in tests.values()),
                {name: test["builds"][0]["median_us"] for name, test in tests.items()},
                {name: words[test["verdict"]] for name, test in tests.items()},
            )
        )
    return judged


def nvbench(runner: Runner) -> list[Judged]:
    """Its process is the run alone, without the comparison script. Sampling counts its cold and batch measurements."""
    judged = []
    for leg in LEGS:
        process_s, _ = runner.run(leg, HERE / "peer_nvbench.py", "--jsonbin", f"nvbench-{leg}.json")
        if leg == "recorded":
            continue
        figures = {
            benchmark["name"]: {s["tag"]: s["data"][0]["value"] for s in benchmark["states"][0]["summaries"]}
            for benchmark in runner.read(f"nvbench-{leg}.json")["benchmarks"]
        }
        compare = ["-m", "cuda.bench.scripts.nvbench_compare_robust", "--no-color"]
        _, table = runner.run(leg, *compare, "nvbench-recorded.json", f"nvbench-{leg}.json")
        words = {"SLOW": "slower", "AMBG": "undecided", "????": "undecided", "SAME": "fine", "FAST": "fine"}
        statuses = re.findall(r"^# (\w+)$.*?^\|[^\n]*?(SLOW|AMBG|SAME|FAST|\?{4})", table, re.MULTILINE | re.DOTALL)
        judged.append(
            Judged(
                process_s,
                sum(float(its[f"nv/{kind}/walltime"]) for its in figures.values() for kind in ("cold", "batch")),
                {name: 1e6 * float(its["nv/cold/time/gpu/median"]) for name, its in figures.items()},
                {name: words[dict(statuses)[name]] for name in WORKLOADS},
            )
        )
    return judged


def by_threshold(runs: list[tuple[float, dict[str, dict]]]) -> list[Judged]:
    """For tools with no rule of their own: slower by more than our threshold, as --benchmark-compare-fail has it."""
    (_, recorded), *others = runs
    return [
        Judged(
            process_s,
            sum(result["sampling_s"] for result in results.values()),
            {name: result["us"] for name, result in results.items()},
            {
                name: "slower" if result["us"] > (1 + THRESHOLD) * recorded[name]["us"] else "fine"
                for name, result in results.items()
            },
        )
        for process_s, results in others
    ]


def pytest_benchmark(runner: Runner) -> list[Judged]:
    runs = []
    for leg in LEGS:
        # --benchmark-json would also write every sample, which takes seconds.
        process_s = runner.pytest(leg, "peer_pytest_benchmark.py", f"--benchmark-save={leg}")
        saved = json.loads(max(runner.folder.glob(f".benchmarks/*/*_{leg}.json")).read_text())["benchmarks"]
        runs.append((process_s, {b["param"]: {"us": 1e6 * b["stats"]["median"], **b["extra_info"]} for b in saved}))
    return by_threshold(runs)


def do_bench(runner: Runner) -> list[Judged]:
    return by_threshold(
        [(runner.run(leg, HERE / "peer_do_bench.py", "do_bench.json")[0], runner.read("do_bench.json")) for leg in LEGS]
    )


TOOLS = {"pytest-gpuperf": gpuperf, "nvbench": nvbench, "pytest-benchmark": pytest_benchmark, "do_bench": do_bench}


def reading(name: str, same: Judged, more: Judged) -> str:
    return f"{same.times_us[name]:.1f} us: {same.verdicts[name]}, {more.verdicts[name]}"


def tables(results: dict[str, list[list[Judged]]]) -> str:
    def count(runs: list[Judged], word: str) -> str:
        return f"{sum(list(run.verdicts.values()).count(word) for run in runs)} of {len(runs) * len(WORKLOADS)}"

    rows = []
    for tool, repeats in results.items():
        same, more = map(list, zip(*repeats, strict=True))
        times = [f"{statistics.median(getattr(run, name) for run in same):.2f}" for name in ("sampling_s", "process_s")]
        rows.append(
            [
                tool,
                *times,
                count(same, "slower"),
                count(same, "undecided"),
                count(more, "slower"),
                count(more, "undecided"),
            ]
        )
    headers = [
        "tool",
        "sampling, s",
        "whole process, s",
        "same code: false alarms",
        "undecided",
        "5% more work: slower",
        "undecided",
    ]
    readings = [[name, *(reading(name, *repeats[0]) for repeats in results.values())] for name in WORKLOADS]
    both = ((rows, headers), (readings, ["workload", *results]))
    return "\n\n".join(tabulate(*table, "github", disable_numparse=True) for table in both)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tools", nargs="+", choices=TOOLS, default=list(TOOLS))
    parser.add_argument("--repeats", type=int, default=1, help="times are then medians, and counts are sums")
    parser.add_argument("--json", type=Path, help="also write every figure here")
    arguments = parser.parse_args()
    device = open_gpu()
    device.close()
    results = {tool: [] for tool in arguments.tools}
    for tool in arguments.tools * arguments.repeats:
        print(f"running {tool}", file=sys.stderr, flush=True)
        with tempfile.TemporaryDirectory() as temporary:
            folder = Path(temporary)
            (folder / "workloads.cu").write_bytes(SOURCE.read_bytes())
            for edition in (1, 2):
                options = ["-cubin", f"-arch={device.hardware.arch}", f"-DEDITION={edition}"]
                find_nvcc(None).run([*options, "workloads.cu", "-o", f"{edition}.cubin"], folder)
            results[tool].append(TOOLS[tool](Runner(folder)))
        if arguments.json:
            arguments.json.write_text(json.dumps(results, default=asdict, indent=1))
    print(f"{device.hardware.model}, driver {device.environment['driver']}\n\n{tables(results)}")


if __name__ == "__main__":
    main()

"""Prints the table in docs/results.md from one JSON report of `kernels/` for each card."""

import argparse
import json
from pathlib import Path
from statistics import geometric_mean

from tabulate import tabulate


def builds_by_kernel(report: Path) -> tuple[str, dict[tuple[str, str], list[dict]]]:
    tests = json.loads(report.read_text())["tests"]
    kernels = {}
    for test in tests:
        file, _, name = test["id"].partition("::test_")
        kernels[Path(file).stem.removeprefix("test_"), name] = test["builds"]
    return tests[0]["hardware"], kernels


def rate(build: dict) -> str:
    return f"{build['tflop_per_s']:.3g} TFLOP/s" if build["tflop_per_s"] else f"{build['gb_per_s']:.0f} GB/s"


def table(kernels: dict[tuple[str, str], list[dict]]) -> str:
    rows = []
    for group in dict.fromkeys(kind for kind, _ in kernels):
        members = {name: builds for (kind, name), builds in kernels.items() if kind == group}
        for name, (vendor, optimized) in members.items():
            speedup = "{speedup:.2f} ({speedup_low:.2f} to {speedup_high:.2f})".format(**optimized)
            times = (f"{build['median_us']:.1f}" for build in (vendor, optimized))
            rows.append([group, name, *times, speedup, rate(optimized), optimized["ulps_from_vendor"]])
        mean = geometric_mean(optimized["speedup"] for _, optimized in members.values())
        rows.append([f"**{group}**", "**geometric mean**", "", "", f"**{mean:.2f}**", "", ""])
    headers = ["kind", "kernel", "vendor, us", "specialize, us", "speed-up", "specialize's rate", "ULPs apart"]
    return tabulate(rows, headers, "github", disable_numparse=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("reports", nargs="+", type=Path)
    for hardware, kernels in map(builds_by_kernel, parser.parse_args().reports):
        print(f"### {hardware}\n\n{table(kernels)}\n")

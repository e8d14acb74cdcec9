"""Prints the table in docs/reference/results.md from one JSON report of `kernels/` for each card."""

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


def groups(kernels: dict[tuple[str, str], list[dict]]) -> dict[str, dict[str, list[dict]]]:
    found = {}
    for (kind, name), builds in kernels.items():
        found.setdefault(kind, {})[name] = builds
    return found


def comparison(kernels: dict[tuple[str, str], list[dict]]) -> str:
    """Of a run with several pipelines."""
    rows = []
    for group, members in groups(kernels).items():
        for name, (vendor, *others) in members.items():
            speedups = {b["name"]: f"{b['speedup']:.2f}" + " (fell back)" * bool(b["fallback"]) for b in others}
            ulps = max(build["ulps_from_vendor"] for build in others)
            rows.append(
                {
                    "kind": group,
                    "kernel": name,
                    "vendor, us": f"{vendor['median_us']:.1f}",
                    **speedups,
                    "ULPs apart": ulps,
                }
            )
        _, *columns = zip(*members.values(), strict=True)
        means = {column[0]["name"]: f"**{geometric_mean(b['speedup'] for b in column):.2f}**" for column in columns}
        rows.append({"kind": f"**{group}**", "kernel": "**geometric mean**", **means})
    return tabulate(rows, "keys", "github", disable_numparse=True)


def table(kernels: dict[tuple[str, str], list[dict]]) -> str:
    if len(next(iter(kernels.values()))) > 2:
        return comparison(kernels)
    rows = []
    for group, members in groups(kernels).items():
        for name, (vendor, optimized) in members.items():
            speedup = "{speedup:.2f} ({speedup_low:.2f} to {speedup_high:.2f})".format(**optimized)
            times = (f"{build['median_us']:.1f}" for build in (vendor, optimized))
            rows.append([group, name, *times, speedup, rate(optimized), optimized["ulps_from_vendor"]])
        mean = geometric_mean(optimized["speedup"] for _, optimized in members.values())
        rows.append([f"**{group}**", "**geometric mean**", "", "", f"**{mean:.2f}**", "", ""])
    headers = ["kind", "kernel", "vendor, us", "optimized, us", "speed-up", "its rate", "ULPs apart"]
    return tabulate(rows, headers, "github", disable_numparse=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("reports", nargs="+", type=Path)
    for hardware, kernels in map(builds_by_kernel, parser.parse_args().reports):
        print(f"### {hardware}\n\n{table(kernels)}\n")

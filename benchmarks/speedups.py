"""Prints a table of speed-ups in docs/reference/results.md from the JSON report of a run with several pipelines."""

import argparse
import json
from pathlib import Path
from statistics import geometric_mean

from tabulate import tabulate


def rate(build: dict) -> str:
    if build["tflop_per_s"]:
        return f"{build['tflop_per_s']:.3g} TFLOP/s"
    return f"{build['gb_per_s']:.0f} GB/s"


def kind_of(test: dict) -> str:
    return Path(test["id"].partition("::")[0]).stem.removeprefix("test_")


def row(test: dict) -> dict:
    vendor, *others = test["builds"]
    cells = {"kind": kind_of(test), "kernel": test["id"].partition("::test_")[2]}
    cells["vendor, us"] = f"{vendor['median_us']:.1f}"
    for build in others:
        cells[build["name"]] = f"{build['speedup']:.2f}" + (" (fell back)" if build["fallback"] else "")
    cells[f"{others[-1]['name']}'s rate"] = rate(others[-1])
    cells["ULPs apart"] = max(build["ulps_from_vendor"] for build in others)
    return cells


def mean_row(kind: str, tests: list[dict]) -> dict:
    cells = {"kind": f"**{kind}**", "kernel": "**geometric mean**"}
    for column in zip(*(test["builds"][1:] for test in tests), strict=True):
        cells[column[0]["name"]] = f"**{geometric_mean(build['speedup'] for build in column):.2f}**"
    return cells


def table(tests: list[dict], *, has_one_mean: bool) -> str:
    groups: dict[str, list[dict]] = {}
    for test in tests:
        groups.setdefault("all" if has_one_mean else kind_of(test), []).append(test)
    rows = []
    for kind, members in groups.items():
        rows += [*map(row, members), mean_row(kind, members)]
    return tabulate(rows, "keys", "github", disable_numparse=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("report", type=Path)
    parser.add_argument("--one-mean", action="store_true", help="over all tests, and not one for each file")
    arguments = parser.parse_args()
    print(table(json.loads(arguments.report.read_text())["tests"], has_one_mean=arguments.one_mean))

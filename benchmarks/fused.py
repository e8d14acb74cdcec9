"""Prints the tables in docs/reference/results.md from one JSON report of kernels/test_fused.py for each card."""

import argparse
import json
from pathlib import Path

from speedups import rate
from tabulate import tabulate


def table(tests: list[dict]) -> str:
    rows = []
    for test in tests:
        if "test_short" in test["id"]:
            continue
        for build in (each for each in test["builds"] if each["name"].endswith("vendor")):
            variant = build["name"].removesuffix("vendor").rstrip("/")
            speed = "{speedup:.2f} ({speedup_low:.2f} to {speedup_high:.2f})".format(**build) if variant else "1"
            name = "" if variant else test["id"].rpartition("::")[2]
            rows.append([name, variant or "CUDA", f"{build['median_us']:.1f}", rate(build), speed])
    return tabulate(rows, ["test", "variant", "us", "rate", "speed, to CUDA's"], "github", disable_numparse=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("reports", nargs="+", type=Path, help="runs with --gpuperf-html also hold the copy rate")
    for report in parser.parse_args().reports:
        tests = json.loads(report.read_text())["tests"]
        copying = ", copying at {copy_gb_per_s:.0f} GB/s".format(**peaks) if (peaks := tests[0]["peaks"]) else ""
        print(f"### {tests[0]['hardware']}{copying}\n\n{table(tests)}\n")

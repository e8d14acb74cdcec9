"""Runs random kernels' code for several architectures on the CPU, and holds it to what sm_90's code gives there.

    python benchmarks/architectures.py 5000-5499

It needs no GPU. agreement.py holds sm_90's code on the CPU to a GPU, and with --arch, these architectures' too.
"""

import argparse
import multiprocessing
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from agreement import BATCH, difference, prepare, seeds_in
from tabulate import tabulate

ORACLE = "sm_90"
OUTCOMES = ("agree", "refused", "disagree")


def outcome_of(case, arch):
    """With the reason, unless the two agree."""
    got, wanted = (case.outputs[f"vendor for {each}, on the CPU"] for each in (arch, ORACLE))
    for outputs in (got, wanted):
        if isinstance(outputs, str):
            return "refused" if "cannot be lifted" in outputs else "disagree", outputs
    problem = difference(got, wanted, is_emulated=True)
    return "disagree" if problem else "agree", problem


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("seeds", type=seeds_in)
    parser.add_argument("--arch", nargs="+", default=["sm_75", "sm_100", "sm_103", "sm_120", "sm_121"])
    arguments = parser.parse_args()
    batches = [list(arguments.seeds[start : start + BATCH]) for start in range(0, len(arguments.seeds), BATCH)]
    run = partial(prepare, archs=[ORACLE, *arguments.arch], target=None, rebuilds=False)
    counts = {arch: Counter() for arch in arguments.arch}
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        for case in (case for cases in pool.map(run, batches) for case in cases):
            for arch in arguments.arch:
                outcome, reason = outcome_of(case, arch)
                counts[arch][outcome] += 1
                if reason:
                    print(f"seed {case.seed}, {arch}: {reason}", flush=True)
    rows = [[arch, *(own[outcome] for outcome in OUTCOMES)] for arch, own in counts.items()]
    print(tabulate(rows, ["architecture", *OUTCOMES], "github"))
    return any(own["disagree"] for own in counts.values())


if __name__ == "__main__":
    raise SystemExit(main())

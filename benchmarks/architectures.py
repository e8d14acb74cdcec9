"""Runs random kernels' code for several architectures on the CPU, and holds it to what their sm_90 code gives.

python benchmarks/architectures.py 6000-6499            # the sm_90 code runs on a Hopper GPU
python benchmarks/architectures.py 6000-6499 --no-gpu   # it runs on the CPU too
"""

import argparse
import multiprocessing
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from agreement import BATCH, difference, prepare, run_on, seeds_in
from tabulate import tabulate

from pytest_gpuperf.devices.gpu import open_gpu

ORACLE = "sm_90"
OUTCOMES = ("agree", "refused", "disagree")


def outcome_of(got, wanted):
    """With the reason, unless the two agree."""
    for outputs in (got, wanted):
        if isinstance(outputs, str):
            return "refused" if "cannot be lifted" in outputs else "disagree", outputs
    problem = difference(got, wanted, is_emulated=True)
    return "disagree" if problem else "agree", problem


def on_cpu(case, arch):
    return case.outputs[f"vendor for {arch}, on the CPU"]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("seeds", type=seeds_in)
    parser.add_argument("--arch", nargs="+", default=["sm_75", "sm_100", "sm_103", "sm_120", "sm_121"])
    parser.add_argument("--no-gpu", action="store_true")
    arguments = parser.parse_args()
    batches = [list(arguments.seeds[start : start + BATCH]) for start in range(0, len(arguments.seeds), BATCH)]
    gpu = None if arguments.no_gpu else open_gpu()
    archs, target = (arguments.arch, ORACLE) if gpu else ([ORACLE, *arguments.arch], None)
    run = partial(prepare, archs=archs, target=target, rebuilds=False)
    counts = {arch: Counter() for arch in arguments.arch}
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        for case in (case for cases in pool.map(run, batches) for case in cases):
            wanted = run_on(gpu, case) if gpu else on_cpu(case, ORACLE)
            for arch in arguments.arch:
                outcome, reason = outcome_of(on_cpu(case, arch), wanted)
                counts[arch][outcome] += 1
                if reason:
                    print(f"seed {case.seed}, {arch}: {reason}", flush=True)
    if gpu:
        print(f"The sm_90 code ran on an {gpu.hardware.model}.")
        gpu.close()
    rows = [[arch, *(own[outcome] for outcome in OUTCOMES)] for arch, own in counts.items()]
    print(tabulate(rows, ["architecture", *OUTCOMES], "github"))
    return any(own["disagree"] for own in counts.values())


if __name__ == "__main__":
    raise SystemExit(main())

"""Prints the CPU time that `optimized` takes for each textbook test, from an empty cache. Needs no GPU."""

import argparse
import multiprocessing
import os
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import textbook
from tabulate import tabulate

from pytest_gpuperf.model.hardware import Hardware
from pytest_gpuperf.pipelines import OPTIMIZED, VENDOR, pipeline_named
from pytest_gpuperf.plugin.project import project_settings
from pytest_gpuperf.subjects.jobs import BuildContext
from pytest_gpuperf.toolchain.compiler import Compiler
from pytest_gpuperf.workload.binding import MAIN


def cpu_s():
    """Of this process, and of all that it has started."""
    return sum(os.times()[:4])


def row(name):
    launches, settings = textbook.launches_of(name, np.random.default_rng(0)), project_settings(None)
    with tempfile.TemporaryDirectory() as cache_dir:
        context = BuildContext(settings, Compiler(settings.nvcc, Path(cache_dir)), Hardware.without_gpu("sm_90"))
        started = cpu_s()
        job = context.jobs({MAIN: launches})[1][MAIN]
        pipeline_named(VENDOR).build(job)
        with_vendor = cpu_s()
        pipeline_named(OPTIMIZED).build(job)
        ended = cpu_s()
    return name, len(launches), with_vendor - started, ended - with_vendor, ended - started


def main():
    argparse.ArgumentParser(description=__doc__).parse_args()
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        rows = list(pool.map(row, textbook.NAMES))
    print(tabulate(rows, ["test", "kernels", "vendor, s", "then optimized, s", "both, s"], "github", floatfmt=".1f"))


if __name__ == "__main__":
    main()

"""Times many layouts of the training and the textbook kernels, and stores the table that the cost model is fitted to.

python benchmarks/layouts.py table.json              # needs a GPU
python benchmarks/layouts.py table.json gemm fir     # only these
"""

import argparse
import json
import multiprocessing
import tempfile
from concurrent.futures import ProcessPoolExecutor, as_completed
from dataclasses import asdict
from pathlib import Path

import numpy as np
import textbook
import training.launches
from agreement import outputs_of

from pytest_gpuperf.devices.gpu import open_gpu
from pytest_gpuperf.devices.protocol import Method, Sampling
from pytest_gpuperf.errors import GpuperfError, LiftError
from pytest_gpuperf.pipelines.fitting import product_of
from pytest_gpuperf.pipelines.restructure import Restructure, original_of
from pytest_gpuperf.pipelines.specialize import Specialize
from pytest_gpuperf.pipelines.vendor import Vendor
from pytest_gpuperf.plugin.project import project_settings
from pytest_gpuperf.sass.restructurer import Restructurer
from pytest_gpuperf.sass.routes import lifting
from pytest_gpuperf.subjects.jobs import BuildContext
from pytest_gpuperf.toolchain.compiler import Compiler
from pytest_gpuperf.workload.binding import MAIN

_LAUNCHES = textbook.LAUNCHES | training.launches.LAUNCHES
NAMES = list(_LAUNCHES)
_ROUNDS, _TIMEOUT_S = 5, 10
_SHARES = 2  # of a kernel's layouts, each built by one process


def job_of(name, hardware, cache_dir):
    """With the contents of its buffers."""
    settings = project_settings(None)
    context = BuildContext(settings, Compiler(settings.nvcc, cache_dir), hardware)
    workload, jobs = context.jobs({MAIN: [_LAUNCHES[name](np.random.default_rng(0))]})
    return jobs[MAIN], workload.contents


@lifting()
def _built(name, share, count, hardware, cache_dir):
    """Rows of the table, each with its program. The first share has the plain pipelines and the contents too."""
    job, contents = job_of(name, hardware, cache_dir)
    kernel, rows = job.sites[0].kernel, []
    if not share:
        rows += [({"name": type(each).__name__.lower()}, each.build(job).program) for each in (Vendor(), Specialize())]
    try:
        restructurer = Restructurer(original_of(job, 0, kernel), cache_dir)
    except LiftError as error:
        print(f"{name}: {error}", flush=True)
        return name, rows, None if share else contents
    plan = restructurer.plan()
    offers = {offer.name: offer for offer in [plan.named(restructurer.launched().name), *plan.varied(count)]}
    for offer in list(offers.values())[share::_SHARES]:
        try:
            built = Restructure(Specialize()).assembled(job, 0, kernel, restructurer.build(offer))
        except Exception as error:  # one layout's failure must not hide the others' times
            print(f"{name}, {offer.name}: {error!r}", flush=True)
            continue
        rows.append((asdict(offer), product_of(job, [built]).program))
    return name, rows, None if share else contents


def _measured(gpu, rows, contents):
    with gpu.bench(contents, _TIMEOUT_S) as bench:
        wanted, sound = outputs_of(bench, rows[0][1]), []
        for row, program in rows:
            outputs = outputs_of(bench, program)
            if isinstance(outputs, str):
                row["problem"] = outputs
                continue
            if not all(outputs[name] is data or np.array_equal(outputs[name], data) for name, data in wanted.items()):
                row["problem"] = "other bits"
            sound.append((row, program))
        programs = {program.key: program for _, program in sound}
        times_us = bench.sample(list(programs.values()), _ROUNDS, Sampling(Method.STREAM, "cold"))
    medians_us = dict(zip(programs, np.median(times_us, axis=0).round(2).tolist(), strict=True))
    for row, program in sound:
        (code,) = program.codes
        row |= {"us": medians_us[program.key], "registers": code.registers, "spill_bytes": code.spill_bytes}
    return [row for row, _ in rows]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("table", type=Path)
    parser.add_argument("names", nargs="*", default=NAMES)
    parser.add_argument("--count", type=int, default=24, help="of layouts for each kernel")
    arguments = parser.parse_args()
    gpu, table, waiting = open_gpu(), {}, {}
    spawning = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as cache_dir, ProcessPoolExecutor(mp_context=spawning) as pool:
        given = arguments.count, gpu.hardware, Path(cache_dir)
        tasks = [pool.submit(_built, name, share, *given) for name in arguments.names for share in range(_SHARES)]
        for task in as_completed(tasks):
            try:
                name, rows, contents = task.result()
                shares = waiting.setdefault(name, [])
                shares.insert(0 if contents else len(shares), (rows, contents))
                if len(shares) == _SHARES:
                    table[name] = _measured(gpu, [row for rows, _ in waiting.pop(name) for row in rows], shares[0][1])
            except GpuperfError as error:
                print(error, flush=True)
            arguments.table.write_text(json.dumps({"hardware": gpu.hardware.model, "kernels": table}))
    gpu.close()


if __name__ == "__main__":
    main()

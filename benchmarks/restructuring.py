"""Restructures random loop nests in several layouts each, and compares their outputs with the vendor's, bit for bit.

python benchmarks/restructuring.py 0-999         # these seeds, on a GPU
python benchmarks/restructuring.py 0-9 --cpu     # no GPU: both builds are emulated
"""

import argparse
import math
import multiprocessing
import random
import tempfile
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

from agreement import outputs_of, seeds_in
from random_kernels.nests import launch, write_source
from tabulate import tabulate

from pytest_gpuperf.devices.cpu.device import Cpu
from pytest_gpuperf.devices.gpu import open_gpu
from pytest_gpuperf.errors import LiftError
from pytest_gpuperf.pipelines.fitting import product_of
from pytest_gpuperf.pipelines.protocol import Job, Site
from pytest_gpuperf.pipelines.restructure import Restructure, original_of
from pytest_gpuperf.pipelines.specialize import Specialize
from pytest_gpuperf.sass.restructure.pipeline import OPENED, PARALLEL_LOOPS, UNROLLED
from pytest_gpuperf.sass.restructure.regrouping import RegroupThreads
from pytest_gpuperf.sass.restructurer import Restructurer
from pytest_gpuperf.sass.routes import lifting
from pytest_gpuperf.subjects.jobs import typed
from pytest_gpuperf.toolchain.compiler import Compiler
from pytest_gpuperf.toolchain.units import CubinUnit
from pytest_gpuperf.workload.binding import MAIN, bind

_BATCH = 4  # kernels in a file, which shares out the time that the headers take
_TIMEOUT_S = 20
# The launches are small. With a small card to fill, the cost model offers them the layouts of large ones too.
_SM_COUNTS = (1, 4, 132)
_SEEDS_FOR_A_SPLIT = 6  # most layouts merge threads, so one seed in so many gets none that does
_FORM_WEIGHTS = {PARALLEL_LOOPS: 1000, UNROLLED: 2, OPENED: 1}


@dataclass
class Case:
    seed: int
    contents: dict
    vendor: object
    programs: dict = field(default_factory=dict)  # by the layout's name
    changes: set = field(default_factory=set)
    refusal: str | None = None
    problems: list = field(default_factory=list)


def _weight(offer):
    return math.prod(_FORM_WEIGHTS[step] for step in offer.form)


def drawn(offers, seed):
    """One of each kind, whatever it costs: a layout that is no good must be right too. Rare forms are preferred."""
    rng, by_kind = random.Random(seed), {}
    is_split = seed % _SEEDS_FOR_A_SPLIT == _SM_COUNTS.index(max(_SM_COUNTS))
    for offer in offers:
        if not (is_split and offer.kind == RegroupThreads.name and max(offer.settings["copies"]) > 1):
            by_kind.setdefault(offer.kind, []).append(offer)
    return [rng.choices(own, list(map(_weight, own)))[0] for own in by_kind.values()]


def _restructure(case, job, kernel):
    try:
        restructurer = Restructurer(original_of(job, 0, kernel), job.compiler.cache_dir)
    except LiftError as error:
        case.refusal = str(error)
        return
    for offer in drawn(restructurer.plan().offers, case.seed):
        made = restructurer.build(offer)
        case.programs[offer.name] = product_of(job, [Restructure(Specialize()).assembled(job, 0, kernel, made)]).program
        case.changes.update(done.change for done in made.done)


def prepare(seeds, arch, cache_dir):
    with tempfile.TemporaryDirectory() as folder:
        path, compiler = Path(folder, "nests.cu"), Compiler(None, cache_dir)
        write_source(seeds, path)
        launches = [launch(seed, path) for seed in seeds]
        unit = compiler.read(launches[0].kernel.source, [each.kernel.name for each in launches], arch)
        codes = compiler.assemble(unit)
    cases = []
    for seed, each in zip(seeds, launches, strict=True):
        name, workload = each.kernel.name, bind({MAIN: [typed(each, unit)]})
        binary = CubinUnit(path, {name: unit.kernels[name]}, codes[name].cubin)
        sm_count = _SM_COUNTS[seed % len(_SM_COUNTS)]
        job = Job(compiler, [binary], [Site(0, name, *workload.launches[MAIN])], workload.buffers, sm_count)
        case = Case(seed, workload.contents, job.program([job.vendor_codes(0)]))
        try:
            with lifting():
                _restructure(case, job, name)
        except Exception as error:  # one kernel's failure must not hide the others' results
            case.problems.append(f"it does not build: {error!r}")
        cases.append(case)
    return cases


def compare(bench, case):
    with bench as observer:
        wanted = outputs_of(observer, case.vendor) if case.programs else {}
        if isinstance(wanted, str):
            case.problems.append(f"the vendor's build: {wanted}")
            return
        for layout, program in case.programs.items():
            outputs = outputs_of(observer, program)
            if isinstance(outputs, str):
                case.problems.append(f"{layout}: {outputs}")
                continue
            for name, data in outputs.items():
                if (differs := data != wanted[name]).any():
                    case.problems.append(
                        f"{layout}: `{name}` differs in {differs.sum()} bytes from {differs.argmax()} on"
                    )


def emulated(seeds, arch, cache_dir):
    cases = prepare(seeds, arch, cache_dir)
    with closing(Cpu(cache_dir, _TIMEOUT_S, _TIMEOUT_S)) as cpu:
        for case in cases:
            compare(cpu.bench(case.contents), case)
    return cases


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("seeds", nargs="+", type=seeds_in)
    parser.add_argument("--cpu", action="store_true")
    arguments = parser.parse_args()
    gpu = None if arguments.cpu else open_gpu()
    seeds, counts = [seed for seeds in arguments.seeds for seed in seeds], Counter()
    batches = [seeds[start : start + _BATCH] for start in range(0, len(seeds), _BATCH)]
    work, arch = (prepare, gpu.hardware.arch) if gpu else (emulated, "sm_90")
    spawning = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as cache_dir, ProcessPoolExecutor(mp_context=spawning) as pool:
        for task in [pool.submit(work, batch, arch, Path(cache_dir)) for batch in batches]:
            for case in task.result():
                if gpu:
                    compare(gpu.bench(case.contents, _TIMEOUT_S), case)
                counts.update({"kernels": 1, "refused": bool(case.refusal), "wrong": bool(case.problems)})
                counts.update({"builds": len(case.programs), **dict.fromkeys(case.changes, 1)})
                for problem in filter(None, [*case.problems, case.refusal]):
                    print(f"seed {case.seed}, {problem}", flush=True)
    if gpu:
        gpu.close()
    print(tabulate(counts.items(), [f"on an {gpu.hardware.model}" if gpu else "on the CPU", "count"], "github"))
    return bool(counts["wrong"])


if __name__ == "__main__":
    raise SystemExit(main())

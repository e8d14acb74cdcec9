"""Runs random kernels as the vendor built them, as lifted, and on the CPU, and compares the outputs.

    python benchmarks/agreement.py 0-999                     # these seeds, on a GPU
    python benchmarks/agreement.py 0-9 475 --record kept.npz # also keeps what the vendor's builds gave
    python benchmarks/agreement.py 475 --against kept.npz    # no GPU: the lifted builds run on the CPU too

Code for another --arch cannot run on the card, so what is lifted from it is assembled for the card.
"""

import argparse
import multiprocessing
import tempfile
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from random_kernels.generator import launch, write_source

from pytest_gpuperf.devices.cpu.device import Cpu
from pytest_gpuperf.devices.gpu import open_gpu
from pytest_gpuperf.equivalence.compare import find_mismatch
from pytest_gpuperf.equivalence.tolerance import Bounds, Tolerance
from pytest_gpuperf.errors import GpuperfError
from pytest_gpuperf.pipelines.fitting import first_that_fit, product_of
from pytest_gpuperf.pipelines.lift import Lift
from pytest_gpuperf.pipelines.protocol import Job, Site
from pytest_gpuperf.pipelines.tweaks import Tweaks
from pytest_gpuperf.subjects.jobs import typed
from pytest_gpuperf.toolchain.compiler import Compiler
from pytest_gpuperf.toolchain.units import CubinUnit
from pytest_gpuperf.workload.binding import MAIN, bind

BATCH = 8  # kernels in a file, which shares out the time that the headers take
_TIMEOUT_S = 10


@dataclass
class Case:
    seed: int
    contents: dict = field(default_factory=dict)
    programs: dict = field(default_factory=dict)  # for the GPU, by what they are
    outputs: dict = field(default_factory=dict)  # likewise; each maps names to bytes, or is why there are none
    refusal: str | None = None


def outputs_of(observer, program):
    try:
        seen = observer.observe(program)
    except GpuperfError as error:
        return str(error)
    if seen.stray_writes or seen.changed_inputs:
        return "it wrote outside its outputs"
    return {name: runs[0] for name, runs in seen.outputs.items()}


def _lifted(job, pipeline, target):
    unit, drafts = pipeline.drafts(job, 0)
    forms = {name: draft.forms(Tweaks()) for name, draft in drafts.items()}
    unit = replace(unit, flags=replace(unit.flags, target=target))
    return product_of(job, [first_that_fit(job, unit, forms, job.vendor_codes(0))]).program


def prepare(seeds, archs, target, cache_dir=None, *, rebuilds=True):
    """Builds each kernel, and runs it on the CPU. With no `target` for a GPU, the lifted builds run there too."""
    with tempfile.TemporaryDirectory() as folder:
        path, cache_dir = Path(folder, "random.cu"), cache_dir or Path(folder, "cache")
        write_source(seeds, path)
        launches = {seed: launch(seed, path) for seed in seeds}
        compiler, source = Compiler(None, cache_dir), launches[seeds[0]].kernel.source
        names = [each.kernel.name for each in launches.values()]
        units = {arch: compiler.read(source, names, arch) for arch in {*archs, target} - {None}}
        codes = {arch: compiler.assemble(unit) for arch, unit in units.items()}
        cases = []
        with closing(Cpu(cache_dir, _TIMEOUT_S, _TIMEOUT_S)) as cpu:
            for (seed, each), name in zip(launches.items(), names, strict=True):
                workload = bind({MAIN: [typed(each, units[archs[0]])]})
                cases.append(case := Case(seed, workload.contents))
                for arch, unit in units.items():
                    binary = CubinUnit(path, {name: unit.kernels[name]}, codes[arch][name].cubin)
                    job = Job(compiler, [binary], [Site(0, name, *workload.launches[MAIN])], workload.buffers, 1)
                    vendor = job.program([job.vendor_codes(0)])
                    if arch == target:
                        case.programs["vendor"] = vendor
                    if arch in archs:
                        _add_builds(case, job, vendor, arch, target, cpu, rebuilds)
        return cases


def _add_builds(case, job, vendor, arch, target, cpu, rebuilds):
    pipelines = {"lift": Lift(), "lift-unoptimized": Lift(optimizes=False)} if rebuilds else {}
    try:
        lifted = {f"{name} from {arch}": _lifted(job, each, target or arch) for name, each in pipelines.items()}
    except GpuperfError as error:
        case.refusal = str(error)
        return
    case.programs |= lifted if target else {}
    with cpu.bench(case.contents) as observer:
        for name, program in {f"vendor for {arch}": vendor, **({} if target else lifted)}.items():
            case.outputs[f"{name}, on the CPU"] = outputs_of(observer, program)


def difference(outputs, wanted, *, is_emulated):
    """Only on the CPU, and only in `near`, may any bit differ."""
    if isinstance(outputs, str):
        return outputs
    for name, data in outputs.items():
        dtype = np.float32 if name == "near" and is_emulated else np.uint32
        got, expected = data.view(dtype), wanted[name].view(dtype)
        bounds = Bounds(expected, got.dtype, Tolerance(rtol=0, is_emulated=True))
        if dtype is np.float32 and (worst := find_mismatch(got, bounds)):
            return f"`near` has {worst.actual} for {worst.expected}"
        if dtype is np.uint32 and (differs := got != expected).any():
            return f"`{name}` differs in {differs.sum()} words, first in word {differs.argmax()}"
    return None


def differences(case, wanted):
    found = {name: difference(outputs, wanted, is_emulated="CPU" in name) for name, outputs in case.outputs.items()}
    return {name: problem for name, problem in found.items() if problem}


def recorded(archive, seed):
    return {name: rows[archive["seeds"].tolist().index(seed)] for name, rows in archive.items() if name != "seeds"}


def run_on(gpu, case):
    """Returns the vendor build's outputs."""
    with gpu.bench(case.contents, _TIMEOUT_S) as bench:
        case.outputs |= {name: outputs_of(bench, program) for name, program in case.programs.items()}
    return case.outputs.pop("vendor")


def seeds_in(text):
    first, _, last = text.partition("-")
    return range(int(first), int(last or first) + 1)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("seeds", nargs="+", type=seeds_in)
    parser.add_argument("--arch", nargs="+", default=["sm_90", "sm_80"])
    parser.add_argument("--record", type=Path)
    parser.add_argument("--against", type=Path)
    arguments = parser.parse_args()
    archive = dict(np.load(arguments.against)) if arguments.against else None
    gpu = None if archive else open_gpu()
    seeds, counts, kept = [seed for seeds in arguments.seeds for seed in seeds], Counter(), []
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        batches = [seeds[start : start + BATCH] for start in range(0, len(seeds), BATCH)]
        tasks = [pool.submit(prepare, batch, arguments.arch, gpu and gpu.hardware.arch) for batch in batches]
        for case in (case for task in tasks for case in task.result()):
            wanted = recorded(archive, case.seed) if archive else run_on(gpu, case)
            kept.append(wanted)
            problems = {"vendor": wanted} if isinstance(wanted, str) else differences(case, wanted)
            counts["disagree" if problems else "refused" if case.refusal else "lift and agree"] += 1
            for name, problem in (problems | ({"refused": case.refusal} if case.refusal else {})).items():
                print(f"seed {case.seed}, {name}: {problem}", flush=True)
    if gpu:
        gpu.close()
    print(f"Of {len(seeds)} kernels{f' on an {gpu.hardware.model}' if gpu else ''}: {dict(counts)}")
    if arguments.record:
        np.savez_compressed(
            arguments.record, seeds=seeds, **{name: [outputs[name] for outputs in kept] for name in kept[0]}
        )
    return bool(counts["disagree"])


if __name__ == "__main__":
    raise SystemExit(main())

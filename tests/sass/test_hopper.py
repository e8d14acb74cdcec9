"""The kernels of hopper.cu give on the CPU, and once lifted, the bits that a GPU gave for the vendor's build.

To record that again, on a GPU: PYTHONPATH=tests python tests/sass/test_hopper.py
"""

import math
from contextlib import closing
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from support import DATA

from pytest_gpuperf import InOut, Kernel, Out, Scratch, TensorMap
from pytest_gpuperf.devices.cpu.device import Cpu
from pytest_gpuperf.devices.gpu import open_gpu
from pytest_gpuperf.pipelines.lift import Lift
from pytest_gpuperf.pipelines.protocol import Job, Site
from pytest_gpuperf.settings import default_cache_dir
from pytest_gpuperf.subjects.jobs import typed
from pytest_gpuperf.toolchain.compiler import Compiler
from pytest_gpuperf.toolchain.units import CubinUnit
from pytest_gpuperf.workload.binding import MAIN, bind

SOURCE, RECORDED = Path(__file__).with_name("hopper.cu"), DATA / "hopper-outputs.npz"
X = (np.arange(1, 8193, dtype=np.uint64) ** 3 * 2654435761 >> np.uint64(11)).astype(np.uint32)
SWIZZLE_MODES = {0: 0, 128: 1, 64: 2, 32: 3}


def launch(name, *more, grid=1, block=256, y=None, **attributes):
    return Kernel(SOURCE, name)(grid, block, (X, Out(1024, np.uint32) if y is None else y, *more), **attributes)


def corner_arguments(corner):
    return len(corner), *corner, *[0] * (5 - len(corner))


def load(dtype, shape, box, corner, skipped=0, **more):
    tensor = X.view(dtype)[: math.prod(shape)].reshape(shape).copy()
    steps = *more.get("element_strides", [1] * len(box))[:-1], 1
    size_bytes = tensor.itemsize * math.prod(-(-size // step) for size, step in zip(box, steps, strict=True))
    return launch("load_tile", TensorMap(tensor, box, **more), size_bytes, skipped, *corner_arguments(corner))


def store(shape, box, corner, **more):
    y = InOut(np.zeros(1024, np.uint32))
    return launch("store_tile", TensorMap(y, box, shape=shape, **more), *corner_arguments(corner), y=y)


def product(name, swizzle=128, *, start=0, first_line=0, adds=1):
    """Its cores overlap, and their two strides differ."""
    layout = start // 16 | 2048 // 16 << 16 | 1024 // 16 << 32 | first_line << 49 | SWIZZLE_MODES[swizzle] << 62
    if not swizzle:
        layout = start // 16 | 384 // 16 << 16 | 256 // 16 << 32
    return launch(name, layout, adds, block=128)


PLAIN = (
    *("clamps_and_halves", "vector_atomics"),
    *("to_small_floats", "from_small_floats", "limited_floats", "store_matrices", "integer_products"),
    *(
        "double_products",
        "elect",
        "mbarrier_counts",
        "copies_at_a_barrier",
        "copies_in_a_pipeline",
        "bulk_copies",
        "predicated_copy",
    ),
)
PRODUCTS = (
    *("half_sums", "held_halves", "tf32_tiles", "held_tf32", "small_float_tiles", "held_small_floats"),
    *("integer_tiles", "held_integers"),
)
IN_CLUSTERS = {
    "cluster_places": launch("cluster_places", grid=(6, 2, 2), block=32, cluster=(3, 1, 2)),
    "cluster_copies": launch(
        "cluster_copies", TensorMap(X[:256].reshape(16, 16).copy(), (2, 16)), grid=4, block=64, cluster=4
    ),
}
ON_LATER_GPUS_TOO = {
    **{name: launch(name) for name in PLAIN},
    **IN_CLUSTERS,
    "numbered_barriers": launch("numbered_barriers", 128),
    "dependent_launch": launch("dependent_launch"),
    "grid_sync": launch("grid_sync", grid=16, block=64, cooperative=True),
    "load of one axis": load("u1", (1000,), (256,), (800,)),
    "load before the start": load("f4", (20, 24), (8, 12), (-3, -4)),
    **{f"load with NaN of {t}": load(t, (20, 24), (8, 16), (15, 16), fill="nan") for t in ("f2", "f4", "f8")},
    **{f"load with swizzle {s}": load("f2", (40, 96), (20, s // 2), (25, 48), swizzle=s) for s in (32, 64, 128)},
    "load of short rows": load("f4", (40, 32), (16, 8), (3, 4), swizzle=128),
    "load within a swizzle": load("f4", (40, 32), (16, 32), (3, 0), skipped=384, swizzle=128),
    "load with strides": load("i4", (9, 20, 32), (5, 8, 16), (1, 15, 4), element_strides=(2, 3, 1)),
    "load with an inner stride": load("i4", (20, 32), (4, 16), (1, 4), element_strides=(1, 2)),
    "load of five axes": load("u2", (3, 4, 5, 6, 16), (2, 2, 3, 4, 8), (1, 3, -1, 4, 8)),
    "store of four axes": store((2, 4, 8, 16), (2, 3, 4, 8), (0, 2, 6, 12)),
    "store with a swizzle": store((32, 32), (24, 16), (10, 8), swizzle=64),
    "store with a ragged edge": store((30, 21), (8, 16), (25, 12), strides=(32, 1)),
}
LAUNCHES = {
    **ON_LATER_GPUS_TOO,
    **{name: product(name) for name in PRODUCTS},
    **{f"{name} with swizzle {s}": product(name, s) for name in ("tiles", "transposed_tiles") for s in SWIZZLE_MODES},
    "tiles further along": product("tiles", start=96, adds=0),
    "tiles from another line": product("tiles", start=384, first_line=3),
    "own_tensor_map": launch("own_tensor_map", TensorMap(X[:256].reshape(16, 16).copy(), (2, 16)), Scratch(128, "u1")),
}
# Blackwell initialises each lane's own mbarrier with a plain store, and sm_120 has no multicast.
CASES = {
    "sm_90a": list(LAUNCHES),
    "sm_100a": [case for case in ON_LATER_GPUS_TOO if case != "mbarrier_counts"],
    "sm_120a": [case for case in ON_LATER_GPUS_TOO if case not in ("mbarrier_counts", "cluster_copies")],
}
LIFTED = [case for case in LAUNCHES if case not in IN_CLUSTERS]


@cache
def compiled(compiler, arch):
    """The file is compiled once."""
    names = list(dict.fromkeys(LAUNCHES[case].kernel.name for case in CASES[arch]))
    source = Kernel(SOURCE, names[0], options=[f"-arch={arch}"]).source
    unit = compiler.read(source, names, arch.removesuffix("a"))
    return unit, compiler.assemble(unit)


def job_of(compiler, case, arch="sm_90a"):
    (unit, codes), name = compiled(compiler, arch), LAUNCHES[case].kernel.name
    workload = bind({MAIN: [typed(LAUNCHES[case], unit)]})
    binary = CubinUnit(SOURCE, {name: unit.kernels[name]}, codes[name].cubin)
    return workload.contents, Job(compiler, [binary], [Site(0, name, *workload.launches[MAIN])], workload.buffers, 1)


def vendor_program(job):
    return job.program([job.vendor_codes(0)])


def output(observer, program):
    """It is the same under every poison."""
    seen = observer.observe(program)
    assert (seen.stray_writes, seen.changed_inputs) == ([], {})
    first, *others = seen.outputs["y"]
    for other in others:
        np.testing.assert_array_equal(other.view(np.uint32), first.view(np.uint32))
    return first.view(np.uint32)


@pytest.fixture(scope="module")
def compiler(cache_home):
    """One for all tests, which share what it has compiled."""
    return Compiler(None, cache_home / "pytest-gpuperf")


@pytest.fixture(scope="module")
def emulator(compiler):
    with closing(Cpu(compiler.cache_dir, 20, 20)) as cpu:
        yield cpu


@pytest.mark.parametrize(
    ("case", "arch"),
    [
        pytest.param(case, arch, marks=() if arch == "sm_90a" else pytest.mark.nightly)
        for arch in CASES
        for case in CASES[arch]
    ],
)
def test_the_cpu_gives_what_a_gpu_gave(compiler, emulator, case, arch):
    contents, job = job_of(compiler, case, arch)
    with emulator.bench(contents) as observer:
        np.testing.assert_array_equal(output(observer, vendor_program(job)), np.load(RECORDED)[case])


@pytest.mark.parametrize(
    "case", [pytest.param(c, marks=() if c in ("bulk_copies", "held_halves") else pytest.mark.nightly) for c in LIFTED]
)
def test_a_lifted_build_gives_on_the_cpu_what_a_gpu_gave(compiler, emulator, case):
    contents, job = job_of(compiler, case)
    with emulator.bench(contents) as observer:
        program = Lift(falls_back=False).build(job).program
        np.testing.assert_array_equal(output(observer, program), np.load(RECORDED)[case])


@pytest.mark.gpu
@pytest.mark.parametrize("case", LIFTED)
def test_lifted_builds_give_on_a_gpu_what_the_vendors_gave(compiler, real_gpu, case):
    contents, job = job_of(compiler, case)
    lifted = [Lift(falls_back=False, optimizes=optimizes).build(job).program for optimizes in (True, False)]
    with real_gpu.bench(contents, 5) as bench:
        for program in (vendor_program(job), *lifted):
            np.testing.assert_array_equal(output(bench, program), np.load(RECORDED)[case])


def record():
    compiler, outputs = Compiler(None, default_cache_dir()), {}
    with closing(open_gpu()) as gpu:
        for case in LAUNCHES:
            contents, job = job_of(compiler, case)
            with gpu.bench(contents, 5) as bench:
                outputs[case] = output(bench, vendor_program(job))
    np.savez_compressed(RECORDED, **outputs)


if __name__ == "__main__":
    record()

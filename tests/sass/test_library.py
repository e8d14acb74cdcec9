"""The kernels of library.cu give on the CPU, and once lifted, what a GPU gave for the vendor's build.

To record that again, on a GPU: PYTHONPATH=tests python tests/sass/test_library.py
"""

import re
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from support import DATA
from support.building import build_context

from pytest_gpuperf import Kernel, Out
from pytest_gpuperf.devices.cpu.device import Cpu
from pytest_gpuperf.devices.gpu import open_gpu
from pytest_gpuperf.pipelines.lift import Lift
from pytest_gpuperf.pipelines.protocol import Job, Site
from pytest_gpuperf.settings import default_cache_dir
from pytest_gpuperf.toolchain.compiler import Compiler
from pytest_gpuperf.toolchain.units import CubinUnit

SOURCE, RECORDED = Path(__file__).with_name("library.cu"), DATA / "library-outputs.npz"
NAMES = re.findall(r"^KERNEL\((\w+)\)", SOURCE.read_text(), re.MULTILINE)
APPROXIMATE = {"special_math": 1e-5, "half_math": 2e-3}
BLACKWELL = ("sm_100", "sm_103", "sm_120", "sm_121")
X = (np.arange(1, 1025, dtype=np.uint64) ** 3 * 2654435761 >> np.uint64(7)).astype(np.uint32)


def jobs(compiler, arch):
    """The file is compiled once. Each job has that cubin, and one launch."""
    y = Out(256, np.uint32)
    workload, by_variant = build_context(compiler, arch).jobs({"": [Kernel(SOURCE, n)(1, 256, (X, y)) for n in NAMES]})
    whole, found = by_variant[""], {}
    for name, site in zip(NAMES, whole.sites, strict=True):
        unit = CubinUnit(SOURCE, {name: whole.units[0].kernels[name]}, whole.vendor_codes(0)[name].cubin)
        found[name] = Job(compiler, [unit], [Site(0, name, site.launch)], whole.buffers, whole.sm_count)
    return workload.contents, found


def output(observer, program):
    seen = observer.observe(program)
    assert not seen.stray_writes
    assert not seen.changed_inputs
    return seen.outputs["y"][0].view(np.uint32)


def vendor_program(job):
    return job.program([job.vendor_codes(0)])


@pytest.mark.parametrize(
    ("arch", "lifts"),
    [
        ("sm_80", False),
        ("sm_90", False),
        pytest.param("sm_90", True, marks=pytest.mark.nightly),
        *(pytest.param(arch, False, marks=pytest.mark.nightly) for arch in ("sm_86", *BLACKWELL)),
    ],
)
def test_the_cpu_gives_what_a_gpu_gave(compiler, arch, lifts):
    (contents, found), recorded = jobs(compiler, arch), np.load(RECORDED)
    with closing(Cpu(compiler.cache_dir, 20, 20)) as cpu, cpu.bench(contents) as observer:
        for name, job in found.items():
            lifted = [Lift(falls_back=False).build(job).program] if lifts else []
            for got in (output(observer, program) for program in (vendor_program(job), *lifted)):
                if name in APPROXIMATE:
                    np.testing.assert_allclose(
                        got.view("f4"), recorded[name].view("f4"), APPROXIMATE[name], err_msg=name
                    )
                else:
                    np.testing.assert_array_equal(got, recorded[name], err_msg=name)


@pytest.mark.gpu
def test_lifted_builds_give_the_vendors_bits_on_a_gpu(compiler, real_gpu):
    contents, found = jobs(compiler, real_gpu.hardware.arch)
    builds = {
        n: [Lift(falls_back=False, optimizes=o).build(job).program for o in (True, False)] for n, job in found.items()
    }
    with real_gpu.bench(contents, 5) as bench:
        for name, job in found.items():
            for program in builds[name]:
                np.testing.assert_array_equal(output(bench, program), output(bench, vendor_program(job)), err_msg=name)


if __name__ == "__main__":
    with closing(open_gpu()) as gpu:
        contents, found = jobs(Compiler(None, default_cache_dir()), gpu.hardware.arch)
        with gpu.bench(contents, 5) as bench:
            np.savez_compressed(RECORDED, **{name: output(bench, vendor_program(job)) for name, job in found.items()})

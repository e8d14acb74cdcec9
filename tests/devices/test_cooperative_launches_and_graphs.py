import json

import cupy  # noqa: F401  (pytester would forget it, and it cannot load twice)
import pytest

SWAP = '''
import cupy
from pytest_gpuperf import as_graph

SOURCE = """#include <cooperative_groups.h>
extern "C" __global__ void swap(const float* x, float* between, float* y) {
  between[blockIdx.x] = x[blockIdx.x];
  cooperative_groups::this_grid().sync();
  y[blockIdx.x] = between[gridDim.x - 1 - blockIdx.x];
}"""

def test_swap(gpuperf):
    n = BLOCKS * gpuperf.device.sm_count
    x = gpuperf.rng.random(n, dtype=np.float32)
    args = x, Scratch(n, "f4"), Out(n, "f4")
    gpuperf(LAUNCH, reference=x[::-1])
'''
ASKED = 'Kernel(SOURCE, "swap")(n, 1024, args, cooperative=True)'
RAW = 'Kernel(cupy.RawKernel(SOURCE, "swap", enable_cooperative_groups=True))(n, 1024, args)'
CHAIN = """
from pytest_gpuperf import as_graph

def test_chain(gpuperf):
    x, between, y = gpuperf.rng.random(4096, dtype=np.float32), Scratch(4096, "f4"), Out(4096, "f4")
    twice = Kernel("twice.cu", "twice")
    gpuperf({}([twice(16, 256, (x, between, 4096)), twice(16, 256, (between, y, 4096))]), reference=4 * x)
"""


def write(project, launch=ASKED, blocks=2):
    project.tests(SWAP.replace("LAUNCH", launch).replace("BLOCKS", str(blocks)))


@pytest.mark.gpu
@pytest.mark.parametrize("launch", [ASKED, RAW, f"as_graph({ASKED})"], ids=["asked", "raw", "graph"])
def test_blocks_can_wait_for_each_other(project, gpu, launch):
    write(project, launch)
    assert project.update().build()["checked_on"] == "gpu"
    project.gate().ends("unchanged")


@pytest.mark.parametrize("launch", [ASKED, RAW], ids=["asked", "raw"])
def test_the_cpu_checks_it_and_its_code_is_gated(project, cpu, launch):
    write(project, launch, blocks=1)
    assert project.update().build()["checked_on"] == "cpu"
    (stored,) = map(json.loads, project.baselines.values())
    assert stored["calls"][""]["vendor"]["launches"][0]["cooperative"]
    project.gate("--gpuperf-strict").ends("unchanged")


def test_a_grid_that_cannot_be_resident_is_refused(project):
    write(project, blocks=3)
    project.run().ends("invalid", fails=True).says("has 396 blocks, but only 264 can run at once")


def test_it_is_not_exported(project):
    write(project)
    project.run("--gpuperf-export=fast").says("it has a cooperative launch")


def test_a_graph_is_raced_against_the_launches_that_it_replaces(project, device):
    project.tests(CHAIN.format("list"))
    project.update()
    project.tests(CHAIN.format("as_graph"))
    project.update().ends("passed").says("(2 in a graph)")
    project.gate().ends("unchanged")

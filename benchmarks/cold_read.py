"""The gate's time for a read from a cold cache, beside the same kernel timed by hand after two kinds of flush."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
from tabulate import tabulate

from pytest_gpuperf import InOut, Kernel

MEGABYTES, BLOCKS_PER_SM, ROUNDS = (4, 16, 64, 256), 8, 100
SOURCE = """
extern "C" __global__ void read_all(const float4* x, float* y, long n) {
  float sum = 0;
  for (long i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) {
    float4 v = x[i];
    sum += v.x + v.y + v.z + v.w;
  }
  if (sum == 123.456f) *y = sum;
}
"""


def values(megabytes):
    return np.random.default_rng(0).random(megabytes << 18, "f4")


@pytest.mark.parametrize("megabytes", MEGABYTES)
def test_read(gpuperf, megabytes):
    x, blocks = values(megabytes), BLOCKS_PER_SM * gpuperf.device.sm_count
    gpuperf(Kernel(SOURCE, "read_all")(blocks, 256, (x, InOut(np.zeros(1, "f4")), x.size // 4)))


def by_the_gate_us():
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report.json")
        options = ["--gpuperf-device=gpu", "--gpuperf-pipelines=vendor", f"--gpuperf-baselines={folder}"]
        command = [sys.executable, "-m", "pytest", __file__, "--gpuperf", f"--gpuperf-json={report}", *options]
        subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
        return [test["builds"][0]["median_us"] for test in json.loads(report.read_text())["tests"]]


def by_hand_us(megabytes, *, is_clean):
    """The flush overwrites twice the cache's size. A clean one then reads as much from elsewhere."""
    import cupy

    card, kernel = cupy.cuda.runtime.getDeviceProperties(0), cupy.RawKernel(SOURCE, "read_all")
    x, y = cupy.asarray(values(megabytes)), cupy.zeros(1, "f4")
    overwritten, other = cupy.ones((2, card["l2CacheSize"] // 2), "f4")

    def read(array):
        kernel((BLOCKS_PER_SM * card["multiProcessorCount"],), (256,), (array, y, np.int64(array.size // 4)))

    times_us = []
    for _ in range(ROUNDS):
        start, stop = cupy.cuda.Event(), cupy.cuda.Event()
        for _ in range(3):  # so that the host stays ahead
            overwritten.data.memset_async(0, overwritten.nbytes)
            if is_clean:
                read(other)
        start.record()
        read(x)
        stop.record()
        stop.synchronize()
        times_us.append(1e3 * cupy.cuda.get_elapsed_time(start, stop))
    return float(np.median(times_us))


def main():
    rows = []
    for megabytes, gate_us in zip(MEGABYTES, by_the_gate_us(), strict=True):
        clean_us, dirty_us = by_hand_us(megabytes, is_clean=True), by_hand_us(megabytes, is_clean=False)
        rows.append([megabytes, gate_us, clean_us, f"{gate_us / clean_us - 1:+.1%}", dirty_us])
    headers = ["MB", "the gate, us", "after writing, then reading, us", "difference", "after writing alone, us"]
    print(tabulate(rows, headers, "github", floatfmt=".2f", disable_numparse=[3]))


if __name__ == "__main__":
    main()

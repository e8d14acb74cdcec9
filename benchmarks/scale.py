"""How a run's time and host memory grow with the number of tests, and with the size of a test's arrays."""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from tabulate import tabulate

KERNEL = """
__constant__ int edition = EDITION;
__global__ void twice(const float* x, float* y, size_t n) {
  asm volatile("" ::"r"(edition));  // another edition is changed code, with the same instructions
  size_t i = blockIdx.x * size_t(blockDim.x) + threadIdx.x;
  if (i < n) y[i] = 2 * x[i];
}
"""
TESTS = """
import os
import numpy as np, pytest
from pytest_gpuperf import Kernel, Out

twice = Kernel("twice.cu", "twice", defines={{"EDITION": os.environ["EDITION"]}})

@pytest.mark.parametrize("number", range({tests}))
def test_twice(gpuperf, number):
    x = gpuperf.rng.random({size}, dtype=np.float32)
    launch = twice(-(-x.size // 256), 256, (x, Out(x.size, np.float32), x.size))
    gpuperf(launch, reference=lambda: 2 * x, cache="warm")
"""


def peak_mb(pid: int) -> dict[int, float]:
    """The most that the process, and each Python process under it, has had resident so far."""
    peaks = {}
    with suppress(OSError, TypeError):
        if b"python" in Path(f"/proc/{pid}/cmdline").read_bytes().split(b"\0")[0]:
            peaks[pid] = int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) * 1024 / 1e6
            for other in Path("/proc").glob("[0-9]*/stat"):
                with suppress(OSError):
                    # A child looks as large as its parent until it has started its own program.
                    is_child = other.read_text().rpartition(")")[2].split()[1] == str(pid)
                    if is_child and b"pytest_gpuperf.devices" in other.with_name("cmdline").read_bytes():
                        peaks |= peak_mb(int(other.parent.name))
    return peaks


def run(folder: Path, edition: int, *options: str) -> tuple[float, dict[int, float]]:
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "--gpuperf-pipelines=vendor",
        "--gpuperf-json=report.json",
        *options,
    ]
    started, peaks = time.perf_counter(), {}
    with (
        (folder / "log").open("w") as log,
        subprocess.Popen(command, cwd=folder, env=os.environ | {"EDITION": str(edition)}, stdout=log) as process,
    ):
        while process.poll() is None:
            peaks |= peak_mb(process.pid)
            time.sleep(0.02)
    if process.returncode:
        sys.exit((folder / "log").read_text()[-4000:])
    return time.perf_counter() - started, peaks


def measure(tests: int, array_mb: float, device: str) -> list[object]:
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        (folder / "twice.cu").write_text(KERNEL)
        (folder / "test_scale.py").write_text(TESTS.format(tests=tests, size=round(array_mb * 1e6 / 8)))
        update_s, first = run(folder, 1, "--gpuperf-update", f"--gpuperf-device={device}")
        gate_s, second = run(folder, 2, "--gpuperf", f"--gpuperf-device={device}")
        verdicts = {test["verdict"] for test in json.loads((folder / "report.json").read_text())["tests"]}
    peaks = max(first, second, key=lambda peaks: sum(peaks.values())).values()
    memory = f"{sum(peaks):.0f} ({' + '.join(f'{peak:.0f}' for peak in peaks)})"
    return [tests, f"{array_mb:g}", f"{update_s:.1f}", f"{gate_s:.1f}", memory, ", ".join(sorted(verdicts))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=("gpu", "cpu"), default="gpu")
    device = parser.parse_args().device
    measure(1, 1, device)  # fills the compile cache
    rows = []
    for tests, array_mb in ((1, 1), (1, 100), (1, 1000), (100, 1), (1000, 1)):
        rows.append(measure(tests, array_mb, device))
        print(*rows[-1], file=sys.stderr, flush=True)
    headers = ["tests", "arrays, MB", "recording, s", "gating changed code, s", "peak MB (pytest + worker)", "verdicts"]
    print(tabulate(rows, headers, "github", disable_numparse=True))


if __name__ == "__main__":
    main()

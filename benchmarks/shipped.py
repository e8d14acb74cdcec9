"""Exports the textbook matrix product, and times it from CuPy, PyTorch and C++ beside the gate. Needs a GPU."""

import argparse
import importlib
import json
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
from tabulate import tabulate

HERE = Path(__file__).resolve().parent
N, ROUNDS, FLUSH_BYTES = 2048, 24, 128 << 20
GRID, BLOCK = (N // 32, N // 8), (32, 8)
# Few enough that the stream never fills, which would make the host wait for the GPU.
CALLS, BATCHES = 200, 9


def export(work: Path, options: list[str]) -> dict[str, float]:
    test = f"{HERE.parent}/kernels/test_textbook.py::test_matmul"
    command = [sys.executable, "-m", "pytest_gpuperf", "export", work / "fast", test, f"--gpuperf-json={work}/r.json"]
    subprocess.run([*command, *options], check=True, capture_output=True)
    return {
        build["name"]: build["median_us"] for build in json.loads((work / "r.json").read_text())["tests"][0]["builds"]
    }


def kernel_us(launch) -> float:
    """Between two events, with the L2 cache overwritten, and the stream still busy."""
    import cupy

    flush, events = cupy.empty(FLUSH_BYTES, "u1"), [(cupy.cuda.Event(), cupy.cuda.Event()) for _ in range(ROUNDS)]
    launch()
    for start, stop in events:
        flush.fill(0)
        start.record()
        launch()
        stop.record()
    cupy.cuda.runtime.deviceSynchronize()
    return median(1e3 * cupy.cuda.get_elapsed_time(*pair) for pair in events)


def calls_us(launches: list) -> list[float]:
    """In turns, since the host's own speed wanders."""
    import cupy

    times = np.empty((BATCHES, len(launches)))
    for batch, index in np.ndindex(times.shape):
        launch, started = launches[index], time.perf_counter()
        for _ in range(CALLS):
            launch()
        times[batch, index] = (time.perf_counter() - started) / CALLS * 1e6
        cupy.cuda.runtime.deviceSynchronize()
    return np.median(times, axis=0).tolist()


def from_python(work: Path) -> list[tuple[str, float, float]]:
    import cupy
    import torch

    sys.path.insert(0, str(work))
    matmul = importlib.import_module("fast").load("matmul")
    vendor = json.loads((work / "fast/manifest.json").read_text())["kernels"]["matmul"]["architectures"].popitem()[1]
    plain = cupy.RawModule(path=str(work / "fast" / vendor["vendor"]["cubin"])).get_function(vendor["vendor"]["entry"])
    values = np.random.default_rng(0).standard_normal((3, N, N), dtype=np.float32)
    arrays, tensors, sizes = [*map(cupy.asarray, values)], [torch.tensor(v).cuda() for v in values], [np.int32(N)] * 3
    shifted = cupy.zeros(N * N + 1, "f4")[1:]
    launches = {
        "CuPy's RawKernel, the vendor's build": (plain, (*arrays, *sizes), None),
        "the loader, CuPy": (matmul, (*arrays, N, N, N), True),
        "the loader, PyTorch": (matmul, (*tensors, N, N, N), True),
        "the loader, CuPy, falling back": (matmul, (*arrays[:2], shifted, N, N, N), False),
    }
    calls = [partial(kernel, GRID, BLOCK, arguments) for kernel, arguments, _ in launches.values()]
    assert [call() for call in calls] == [is_tuned for _, _, is_tuned in launches.values()]
    return list(zip(launches, map(kernel_us, calls), calls_us(calls), strict=True))


def from_cpp(work: Path) -> list[tuple[str, float, float]]:
    subprocess.run(["nvcc", "-O2", "-arch=native", f"-I{work}", HERE / "shipped.cu", "-o", work / "main"], check=True)
    lines = subprocess.run([work / "main"], check=True, capture_output=True, text=True).stdout.splitlines()
    return [(name, float(kernel), float(call)) for name, kernel, call in (line.split(";") for line in lines)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options go to pytest.")
    options = parser.parse_known_args()[1]
    with tempfile.TemporaryDirectory() as folder:
        rows = [(f"the gate, {name}", us, None) for name, us in export(Path(folder), options).items()]
        rows += from_python(Path(folder)) + from_cpp(Path(folder))
    print(tabulate(rows, ["launched by", "the kernel, us", "the call on the host, us"], "github", floatfmt=".1f"))

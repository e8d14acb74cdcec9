"""The nine workloads of workloads.cu. Every kernel takes (output, x, z, work) and a block of 256."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

SOURCE = Path(__file__).with_suffix(".cu")
BLOCK, WORDS = 256, 18_000_000
MORE_WORK = 1.05


@dataclass(frozen=True)
class Workload:
    kernel: str
    work: int
    grid: Callable[[int], int]


def _a_thread_each(work: int) -> int:
    return -(-work // BLOCK)


WORKLOADS = {
    "axpy_tiny": Workload("axpy", 65_536, _a_thread_each),
    "axpy_small": Workload("axpy", 2_000_000, _a_thread_each),
    "axpy_large": Workload("axpy", 16_000_000, _a_thread_each),
    "rowsum": Workload("rowsum", 16_000, lambda work: work),
    "gemm": Workload("gemm", 1600, lambda work: 1024),
    "histogram": Workload("histogram", 4_000_000, _a_thread_each),
    "gather": Workload("gather", 4_000_000, _a_thread_each),
    "colsum": Workload("colsum", 1000, lambda work: 16),
    "tensor": Workload("tensor", 1000, lambda work: 1056),
}


def inputs() -> tuple[np.ndarray, np.ndarray]:
    x, z = np.random.default_rng(1).random((2, WORDS), dtype=np.float32)
    return x, z


def work_now(name: str) -> int:
    """peers.py says through the environment what each run is to do."""
    return round(WORKLOADS[name].work * float(os.environ["PEERS_WORK"]))


def cupy_launchers() -> dict[str, Callable[..., None]]:
    """For the peers, which get a finished cubin. A launcher may be given a stream."""
    import cupy

    module = cupy.RawModule(path=os.environ["PEERS_CUBIN"])
    arrays = cupy.zeros(WORDS, np.float32), *map(cupy.asarray, inputs())

    def launcher(name: str) -> Callable[..., None]:
        kernel, work = module.get_function(WORKLOADS[name].kernel), work_now(name)
        grid, arguments = (WORKLOADS[name].grid(work),), (*arrays, np.int32(work))
        return lambda stream=None: kernel(grid, (BLOCK,), arguments, stream=stream)

    return {name: launcher(name) for name in WORKLOADS}

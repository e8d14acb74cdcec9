"""A worker process with TraceDevice where CUDA would be, so that locks, transfers and Ctrl-C are tested with no GPU."""

import ctypes
import os
import sys
import time
import types
import zlib
from pathlib import Path

import numpy as np

from pytest_gpuperf.devices import process
from pytest_gpuperf.devices.cuda import worker
from pytest_gpuperf.pipelines import lift, restructure
from pytest_gpuperf.toolchain.compiler import Compiler
from support.caches import in_the_same_cache
from support.trace_device import TraceDevice, fit_and_tag, no_plan

CONFTEST = f"""
import sys
sys.path.insert(0, {str(Path(__file__).parent.parent)!r})
from support.trace_worker import install
install()
"""


def install():
    process.WORKER_MODULE, process.start_worker = __name__, process.Worker
    lift.first_that_fit = fit_and_tag
    restructure.plan_of = no_plan
    Compiler.caching_in = in_the_same_cache


class Requests:
    """TRACE_GPUS lists the cards' model numbers. Each request that uses a card is logged in TRACE_LOG."""

    def __init__(self, announce, window):
        self._device, self._memory = TraceDevice(), {}
        self._window = np.ctypeslib.as_array((ctypes.c_uint8 * process.WINDOW_BYTES).from_address(window))

    def describe(self, slot):
        models = os.environ.get("TRACE_GPUS", "1").split(",")
        index = slot % len(models)
        card = {"model": f"NVIDIA Trace {models[index]}", "arch": "sm_90", "sm_count": 132, "memory_bytes": 80 * 10**9}
        return card | {"index": index, "uuid": f"trace{index}", "environment": {"driver": "unknown"}}

    def _work(self, do):
        started, result = time.time(), do()
        if log := os.environ.get("TRACE_LOG"):
            with Path(log).open("a") as file:
                file.write(f"{self._index} {os.getpid()} {started} {time.time()}\n")
        return result

    def open(self, index, cache_dir):
        self._index = index
        self._work(lambda: time.sleep(0.1))

    def allocate(self, buffers):
        self._memory |= {buffer.name: np.zeros(buffer.size_bytes, "u1") for buffer in buffers}

    def write(self, name, start, size):
        self._memory[name][start : start + size] = self._window[:size]

    def read(self, name, start, size):
        self._window[:size] = self._memory[name][start : start + size]

    def unload(self, keys):
        pass

    def clear(self):
        self._memory = {}

    def run_poisoned(self, program, poison):
        with self._device.bench(self._memory, 0) as bench:
            outputs = {name: runs[0] for name, runs in self._work(lambda: bench.observe(program)).outputs.items()}
        self._memory |= outputs
        return {name: zlib.crc32(data) for name, data in outputs.items()}, [], []

    def shrink(self, name, how):
        self._memory[name].view("f")[:] *= 0.75

    def verify_samples(self, key, checksums):
        pass

    def next_odd_outputs(self, keys):
        return None

    def sample(self, *arguments):
        return self._work(lambda: self._device.sample(*arguments))

    def conditions(self):
        return self._device.conditions()


if __name__ == "__main__":
    sys.modules["cupy.cuda"] = None
    sys.modules["pytest_gpuperf.devices.cuda.requests"] = types.SimpleNamespace(Requests=Requests)
    worker.main()

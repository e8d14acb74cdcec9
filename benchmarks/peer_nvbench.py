"""The workloads under nvbench, with its defaults."""

import sys

import cupy
from cuda import bench
from workloads import cupy_launchers


def register(name, launch):
    def benchmark(state):
        stream = cupy.cuda.Stream.from_external(state.get_stream())
        state.exec(lambda _: launch(stream))

    bench.register(benchmark).set_name(name)


for pair in cupy_launchers().items():
    register(*pair)
bench.run_all_benchmarks(sys.argv)

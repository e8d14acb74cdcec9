"""The workloads under Triton's do_bench, with its defaults. It writes each one's time, and the time that took."""

import json
import sys
import time
from pathlib import Path

from triton.testing import do_bench
from workloads import cupy_launchers

launchers, results = cupy_launchers(), {}
do_bench(launchers["axpy_tiny"])  # the first call imports PyTorch and sets up Triton's driver
for name, launch in launchers.items():
    started = time.perf_counter()
    results[name] = {"us": 1e3 * do_bench(launch), "sampling_s": time.perf_counter() - started}
Path(sys.argv[1]).write_text(json.dumps(results))

"""A card's noise floor: how well it tells two copies of one kernel apart."""

import time
from dataclasses import dataclass

import numpy as np

from pytest_gpuperf.devices.protocol import Bench
from pytest_gpuperf.gate.race import Question, run_race
from pytest_gpuperf.gate.sampling import Sampler
from pytest_gpuperf.model.hardware import Hardware
from pytest_gpuperf.model.program import Program
from pytest_gpuperf.stats import call_alpha
from pytest_gpuperf.subjects.builds import vendor_build
from pytest_gpuperf.toolchain.compiler import Compiler
from pytest_gpuperf.workload.arrays import Out
from pytest_gpuperf.workload.binding import Workload
from pytest_gpuperf.workload.kernel import Kernel

# Floats to scale, and the cache mode.
CASES = ((1 << 8, "warm"), (1 << 8, "cold"), (1 << 21, "cold"), (1 << 24, "cold"))
_BLOCK = 256
_SPREAD_ROUNDS = 100
# As in a run of this many tests.
_ALPHA = call_alpha(100, 1)


@dataclass(frozen=True)
class Noise:
    method: str
    median_us: float
    spread: float  # half of all rounds have the two copies closer than this
    verdict: str
    rounds: int
    seconds: float


def twins(compiler: Compiler, hardware: Hardware, size: int) -> tuple[Workload, list[Program]]:
    arguments = np.ones(size, np.float32), Out(size, np.float32), size
    kernels = [Kernel("noise.cu", "scale", defines={"EDITION": edition}) for edition in (1, 2)]
    built = [vendor_build(kernel(size // _BLOCK, _BLOCK, arguments), compiler, hardware) for kernel in kernels]
    return built[0][0], [program for _, program in built]


def measure(bench: Bench, programs: list[Program], cache: str, threshold: float, budget_s: float) -> Noise:
    sampling = Sampler(bench, programs, cache).best()
    first_us, second_us = bench.sample(programs, _SPREAD_ROUNDS, sampling).T
    question, started = Question(programs[0].key, programs[1].key, 1 + threshold, asks_mean=True), time.monotonic()
    answer = run_race(bench, programs, [question], sampling, alpha=_ALPHA, budget_s=budget_s).answers[question]
    spread = float(np.median(abs(second_us / first_us - 1)))
    return Noise(
        sampling.method, float(np.median(first_us)), spread, answer.verdict, answer.rounds, time.monotonic() - started
    )

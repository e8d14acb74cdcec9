"""Counts the gate's false alarms, and the slowdowns that it catches, on a GPU.

The races are the gate's own, without the checks around them. Each loads both arms afresh, and has the
alpha of a run of nine tests. They go round the nine workloads, with a cold and a warm cache.
"""

import argparse
import itertools
import statistics
import sys
import tempfile
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
from neighbour import busy_card
from tabulate import tabulate
from workloads import BLOCK, SOURCE, WORDS, WORKLOADS, inputs

from pytest_gpuperf import Kernel, Out
from pytest_gpuperf.devices.gpu import open_gpu
from pytest_gpuperf.gate.race import Question, run_race
from pytest_gpuperf.gate.sampling import SHORT_US, Sampler
from pytest_gpuperf.model.arguments import Argument
from pytest_gpuperf.stats import call_alpha
from pytest_gpuperf.subjects.builds import vendor_build
from pytest_gpuperf.toolchain.compiler import Compiler

LIMIT, ALPHA, BUDGET_S = 1.02, call_alpha(9, 1), 3.0
CASES = list(itertools.product(WORKLOADS, ("cold", "warm")))
# The most work that the arrays have room for.
MOST_WORK = {"rowsum": WORDS // 1024, "gemm": 4096, "colsum": WORDS // 4096}


class Track:
    def __init__(self, device, cache_dir):
        compiler, arrays = Compiler(None, cache_dir), (Out(WORDS, "f4"), *inputs())
        self._device, self._built, self._loads = device, {}, itertools.count()
        for kernel in {workload.kernel for workload in WORKLOADS.values()}:
            launch = Kernel(SOURCE, kernel, defines={"EDITION": 1})(1, BLOCK, (*arrays, 0))
            self._built[kernel] = vendor_build(launch, compiler, device.hardware)

    def bench(self, name):
        return self._device.bench(self._built[WORKLOADS[name].kernel][0].contents, 10)

    def program(self, name, work):
        """Under a hash of its own, so that it is loaded anew."""
        program = self._built[WORKLOADS[name].kernel][1]
        (step,) = program.steps
        arguments = (*step.call.arguments[:3], Argument("work", np.int32(work).tobytes()))
        call = replace(step.call, grid=(WORKLOADS[name].grid(work), 1, 1), arguments=arguments)
        return replace(
            program, steps=(replace(step, code=replace(step.code, code_hash=str(next(self._loads))), call=call),)
        )

    def measure(self, bench, name, cache, works, rounds=96):
        """The first one's time, and the second's ratio to it."""
        programs = [self.program(name, work) for work in works]
        first, second = bench.sample(programs, rounds, Sampler(bench, programs, cache).best()).T
        return float(np.median(first)), float(np.median(second / first))

    def slower_work(self, bench, name, cache, work, slowdown):
        """More work is not as much more time, so the work that takes `slowdown` times as long is searched for."""
        low, high, more, tried = work, None, round(work * slowdown), {}
        while more not in tried and len(tried) < 12:
            tried[more] = ratio = self.measure(bench, name, cache, (work, more))[1]
            if abs(ratio - slowdown) < 0.002:
                break
            low, high = (more, high) if ratio < slowdown else (low, more)
            most = MOST_WORK.get(WORKLOADS[name].kernel, WORDS)
            more = (low + high) // 2 if high else min(2 * more - work, most)
        best = min(tried, key=lambda more: abs(tried[more] - slowdown))
        return best, self.measure(bench, name, cache, (work, best), 256)[1]

    def race(self, bench, name, cache, works):
        programs, started = [self.program(name, work) for work in works], time.perf_counter()
        question = Question(programs[0].key, programs[1].key, LIMIT, 1 / LIMIT, asks_mean=True)
        sampling = Sampler(bench, programs, cache).best()
        answer = run_race(bench, programs, [question], sampling, alpha=ALPHA, budget_s=BUDGET_S).answers[question]
        return answer, time.perf_counter() - started


def row(label, races):
    counts = Counter(answer.verdict for answer, _ in races)
    verdicts = [counts[verdict] for verdict in ("regressed", "passed", "improved", "inconclusive")]
    rounds, times_ms = [answer.rounds for answer, _ in races], [1e3 * seconds for _, seconds in races]
    spans = [f"{statistics.median(values):.0f} ({max(values):.0f})" for values in (rounds, times_ms)]
    return [label, len(races), *verdicts, *spans]


def long_cases(track):
    cases = []
    for name, cache in CASES:
        with track.bench(name) as bench:
            if track.measure(bench, name, cache, [WORKLOADS[name].work] * 2, 4)[0] >= SHORT_US:
                cases.append((name, cache))
    return cases


def round_the_cases(track, cases, total, label, slowdown=None):
    races, ratios = [], []
    for index, (name, cache) in enumerate(cases):
        work = more = WORKLOADS[name].work
        with track.bench(name) as bench:
            if slowdown:
                more, ratio = track.slower_work(bench, name, cache, work, slowdown)
                ratios.append(ratio)
            its = [track.race(bench, name, cache, (work, more)) for _ in range(index, total, len(cases))]
            disturbed = bench.conditions().disturbances
        if its:
            print(
                *row(f"{label}: {name}, {cache}", its), *(f"{r:.3f}" for r in ratios[-1:]), *disturbed, file=sys.stderr
            )
        races += its
    return row(label + (f" (measured: {min(ratios) - 1:.1%} to {max(ratios) - 1:.1%})" if slowdown else ""), races)


def two_microseconds(track, total):
    """An axpy that takes 2 us from launch to launch, against the one that then takes 5% longer."""
    name, work = "axpy_tiny", 250_000
    with track.bench(name) as bench:
        for _ in range(5):
            work = round(work * 2 / track.measure(bench, name, "warm", (work, work), 16)[0])
        more, _ = track.slower_work(bench, name, "warm", work, 1.05)
        for cache in ("warm", "cold"):
            us, ratio = track.measure(bench, name, cache, (work, more), 256)
            label = f"the 2 us kernel, 5% slower, {cache} cache (reads {us:.2f} us and {ratio - 1:+.1%})"
            yield row(
                label, [track.race(bench, name, cache, (work, more)) for _ in range(total if cache == "warm" else 3)]
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--twins", type=int, default=2000, help="races of identical code, half of them on a busy card")
    parser.add_argument("--slowdowns", type=int, default=200)
    arguments, device = parser.parse_args(), open_gpu()
    with tempfile.TemporaryDirectory() as cache_dir:
        track = Track(device, Path(cache_dir))
    rows = []
    if arguments.twins:
        rows.append(round_the_cases(track, CASES, arguments.twins // 2, "identical code, quiet card"))
        with busy_card():
            rows.append(round_the_cases(track, CASES, arguments.twins // 2, "identical code, busy card"))
    rows.append(round_the_cases(track, CASES, arguments.slowdowns, "5% slower, quiet card", 1.05))
    rows.append(round_the_cases(track, long_cases(track), arguments.slowdowns, "3% slower, 50 us or more", 1.03))
    rows += two_microseconds(track, max(1, arguments.slowdowns // 10))
    device.close()
    headers = [
        "candidate",
        "races",
        "regressed",
        "passed",
        "improved",
        "inconclusive",
        "rounds: median (most)",
        "ms: median (most)",
    ]
    print(f"{device.hardware.model}\n\n{tabulate(rows, headers, 'github')}")


if __name__ == "__main__":
    main()

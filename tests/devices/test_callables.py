"""Callables on a real GPU. Each run has a process of its own, since they use its CUDA context."""

import json
from importlib.util import find_spec

import pytest

pytestmark = [pytest.mark.gpu, pytest.mark.alone]  # each run ends with a CUDA context, outside the card's lock

# What is timed, and how, if a callable cannot be captured.
UNCAPTURED = ("-o", "gpuperf_capture_callables=false")

HEAD = '''
import cupy
from pytest_gpuperf import Function

SOURCE = """extern "C" __global__ void spin(const float* x, float* y, long long ns, long long offset) {
  long long start, now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
  do asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now)); while (now - start < ns);
  y[threadIdx.x + offset] = 2 * x[threadIdx.x];
}"""
X, SPIN = np.arange(32, dtype="f4"), cupy.RawKernel(SOURCE, "spin")

def spin(x, y, ns=500_000, offset=0):
    SPIN((1,), (32,), (x, y, np.int64(ns), np.int64(offset)))

def gate(gpuperf, function, *args, **kwargs):
    return gpuperf(Function(function)(X, Out(32, "f4"), *args, **kwargs), reference=2 * X)
'''


def run(project, tests, *flags):
    project.tests(HEAD, tests)
    return project.gate(*flags, subprocess=True)


def test_work_on_any_stream_is_timed_as_a_launch_is(project):
    done = run(
        project,
        """
        SIDE = cupy.cuda.Stream(non_blocking=True)

        def on(stream):
            def elsewhere(x, y):
                with stream():
                    spin(x, y)
            return elsewhere

        def test_streams(gpuperf):
            y, streams = Out(32, "f4"), {"side": lambda: SIDE, "ptds": lambda: cupy.cuda.Stream.ptds}
            streams["fresh"] = lambda: cupy.cuda.Stream(non_blocking=True)
            variants = {name: Function(on(stream))(X, y) for name, stream in streams.items()}
            variants["default"] = Function(spin)(X, y)
            with SIDE:
                gpuperf(Kernel(SOURCE, "spin")(1, 32, (X, y, 500_000, 0)), variants=variants, reference=2 * X)
                assert cupy.cuda.get_current_stream() == SIDE
        """,
        *UNCAPTURED,
    ).ends("new")
    times_us = {build["name"]: build["median_us"] for build in done.tests[0]["builds"]}
    assert times_us == pytest.approx(dict.fromkeys(times_us, times_us["vendor"]), rel=0.02)


def test_one_that_waits_or_fills_the_stream_is_timed_with_the_host(project):
    done = run(
        project,
        """
        def test_synchronises(gpuperf):
            gate(gpuperf, lambda x, y: (spin(x, y), cupy.cuda.Device().synchronize()))

        def test_copies_back(gpuperf):
            x, y = cupy.asarray(X), cupy.empty(32, "f4")
            assert gpuperf(lambda: spin(x, y) or y.get(), reference=2 * X)[0][3] == 6

        def test_floods(gpuperf):
            gate(gpuperf, lambda x, y: [spin(x, y, 0) for _ in range(3000)])
        """,
        *UNCAPTURED,
    )
    assert done.verdicts == ["new"] * 3, done.output
    for build in (done.build(test=n) for n in range(3)):
        assert build["median_us"] > 500
        assert "includes the host's work" in build["notes"][0]


WAITING = """
import os, time

def waits(x, y):
    spin(x, y, int(os.environ["SPIN_NS"]))
    cupy.cuda.Device().synchronize()
    until = time.perf_counter() + float(os.environ["HOST_S"])
    while time.perf_counter() < until:
        pass
"""


def stored_busy_us(project):
    entries = {
        data["test"].partition("::test_")[2]: data["calls"][""] for data in map(json.loads, project.baselines.values())
    }
    return {name: builds["vendor"]["timing"].get("busy_us") for name, builds in entries.items()}


def test_the_hosts_speed_neither_hides_nor_fakes_a_slowdown(project, monkeypatch):
    def gated(spin_ns, host_s, flag):
        monkeypatch.setenv("SPIN_NS", str(spin_ns))
        monkeypatch.setenv("HOST_S", str(host_s))
        return project.run(flag, *UNCAPTURED, subprocess=True)

    project.tests(HEAD, WAITING, "def test_it(gpuperf):\n    gate(gpuperf, waits)")
    gated(1_000_000, 0.001, "--gpuperf-update").ends("new")
    gated(1_000_000, 0.0015, "--gpuperf").ends("passed")
    gated(1_200_000, 0.0008, "--gpuperf").ends("regressed", fails=True)


def test_a_trace_counts_all_work_on_the_gpu_once(project):
    tests = """
        def synchronised(gpuperf, function):
            gate(gpuperf, lambda x, y: (function(x, y), cupy.cuda.Device().synchronize()))

        def test_overlapping(gpuperf):
            side = cupy.cuda.Stream(non_blocking=True)
            def both(x, y):
                spin(x, y, 5_000_000)
                with side:
                    spin(x, y)
            synchronised(gpuperf, both)

        def test_graph(gpuperf):
            x, y, stream = cupy.asarray(X), cupy.empty(32, "f4"), cupy.cuda.Stream(non_blocking=True)
            with stream:
                stream.begin_capture()
                spin(x, y), spin(x, y)
                graph = stream.end_capture()
            gpuperf(lambda: graph.launch() or y.get(), reference=2 * X)

        def test_copies_back(gpuperf):
            large = cupy.zeros(1 << 24, "u1")
            synchronised(gpuperf, lambda x, y: (spin(x, y), large.get()))

        def test_floods(gpuperf):
            gate(gpuperf, lambda x, y: [spin(x, y, 0) for _ in range(6000)])

        def test_only_queues(gpuperf):
            gate(gpuperf, spin)
        """
    project.tests(HEAD, tests)
    project.run("--gpuperf-update", *UNCAPTURED, subprocess=True)
    busy_us = stored_busy_us(project)
    assert busy_us.pop("floods") > 3000
    expected_us = {"overlapping": 5000, "graph": 1000, "copies_back": 500, "only_queues": None}
    assert busy_us == pytest.approx(expected_us, rel=0.02)


@pytest.mark.skipif(not find_spec("torch"), reason="needs PyTorch: pip install torch")
def test_tracing_and_pytorchs_profiler_leave_each_other_alone(project, monkeypatch):
    monkeypatch.setenv("SPIN_NS", "1000000")
    monkeypatch.setenv("HOST_S", "0")
    tests = """
        import torch

        def test_before(gpuperf):
            gate(gpuperf, waits)

        def test_during(gpuperf):
            with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
                gate(gpuperf, waits)
                torch.ones(8, device="cuda").cumsum(0).cpu()
            names = {event.name for event in profile.events()}
            assert "spin" in names and any("scan" in name.lower() for name in names)

        def test_after(gpuperf):
            gate(gpuperf, waits)
        """
    project.tests(HEAD, WAITING, tests)
    done = project.run("--gpuperf-update", *UNCAPTURED, subprocess=True)
    assert done.outcomes["passed"] == 3, done.output
    busy_us, right = stored_busy_us(project), pytest.approx(1000, rel=0.02)
    assert (busy_us["before"], busy_us["during"]) == (right, None)
    assert busy_us["after"] in (None, right)


def test_the_checks_on_launches_apply_and_an_exception_spoils_nothing(project):
    done = run(
        project,
        """
        def test_stray(gpuperf):
            gate(gpuperf, spin, offset=1)

        def test_changes_its_input(gpuperf):
            gate(gpuperf, lambda x, y: (spin(x, y), x.fill(1)))

        def test_raises(gpuperf):
            gpuperf(lambda: {}["missing"])

        def test_host_only(gpuperf):
            gpuperf(lambda: 2 * X)

        def test_in_place(gpuperf):
            gpuperf(Function(lambda x: x.__imul__(2))(InOut(X)), reference=2 * X, cache="warm")
        """,
    )
    assert done.verdicts == ["wrong", "wrong", "crashed", "invalid", "new"], done.output
    done.says("past the end of `y`", "the input `x` changed", "raised KeyError: 'missing'", "no GPU work")


def test_a_fault_takes_later_callables_along_but_no_launch(project):
    done = run(
        project,
        """
        def test_faults(gpuperf):
            gate(gpuperf, spin, offset=1 << 40)

        def test_later(gpuperf):
            gate(gpuperf, spin)

        def test_launch(gpuperf):
            gpuperf(Kernel(SOURCE, "spin")(1, 32, (X, Out(32, "f4"), 0, 0)), reference=2 * X)
        """,
    )
    assert done.verdicts == ["crashed", "crashed", "new"], done.output
    done.says("ILLEGAL_ADDRESS", "CUDA is lost to pytest's process")


def test_a_stall_times_out_and_passes(project):
    done = run(
        project,
        """
        def test_stalls(gpuperf):
            gate(gpuperf, spin, ns=3 * 10**9)

        def test_later(gpuperf):
            cupy.cuda.Device().synchronize()
            gate(gpuperf, spin)
        """,
        "--gpuperf-timeout=1",
    )
    assert done.verdicts == ["crashed", "new"], done.output
    done.says("did not finish within the timeout")


@pytest.mark.skipif(not find_spec("torch"), reason="needs PyTorch: pip install torch")
def test_pytorch_gets_tensors(project):
    done = run(
        project,
        """
        import torch

        def test_torch(gpuperf):
            x, y = torch.arange(4096, dtype=torch.bfloat16), Out(4096, torch.bfloat16)
            on_gpu, side = x.cuda(), torch.cuda.Stream()

            def on_a_stream():
                with torch.cuda.stream(side):
                    return 2 * on_gpu

            compiled = Function(torch.compile(lambda x: x + x))(x)
            variants = {"compiled": compiled, "side": on_a_stream, "back": lambda: (2 * on_gpu).cpu()}
            gpuperf(Function(torch.mul)(x, 2, out=y), variants=variants, reference=2 * x)
        """,
    ).ends("new")
    assert [bool(build["notes"]) for build in done.tests[0]["builds"]] == [False, False, False, True]

import json
import os
import signal

import pytest
from support import DATA
from support.caches import link_compiled_code
from support.project import twice_test

from pytest_gpuperf import sass
from pytest_gpuperf.devices.cpu import device
from pytest_gpuperf.devices.cpu.grid import scattered

pytestmark = pytest.mark.usefixtures("cpu")
VENDOR = "--gpuperf-pipelines=vendor"
TIGHT = "--gpuperf-cpu-budget=1"
# Some milliseconds for each block, and far more than a second for all.
SLOW = "float v = x[i]; for (int j = 0; j < n; j++) v = v * x[n] + x[n + 1];"


def kernel(
    project, body, *, grid=4, block=64, y="Out(size, 'f4')", call="reference=2 * x[:size]", n=0, after="", launches=1
):
    """`x` ends with a one and a zero."""
    head = "#include <cassert>\n__global__ void k(const float* x, float* y, int n, unsigned* count)"
    project.write("k.cu", f"{head} {{ int i = blockIdx.x * blockDim.x + threadIdx.x; {body} }}")
    project.tests(f"""
        def test_k(gpuperf):
            size = {grid * block}
            x = gpuperf.rng.random(max(size, {n}) + 2, dtype="f4")
            x[{n} : {n} + 2] = 1, 0
            y, count = {y}, Scratch(1, "u4", fill=0)
            result = gpuperf([Kernel("k.cu", "k")({grid}, {block}, (x, y, {n}, count))] * {launches}, {call})
            {after}
    """)


def slow(project, body, **more):
    kernel(project, f"{SLOW} {body}", grid=8192, n=20_000, **more)
    return project.run(VENDOR, TIGHT)


def test_with_no_gpu_numerics_are_checked_and_no_time_is_reported(project):
    project.tests(twice_test(after="assert (result[y] == 2 * x).all()"))
    project.write(
        "twice.cu",
        "__global__ void twice(const float* x, float* y, int) {"
        "  int i = blockIdx.x * 256 + threadIdx.x; y[i] = 2 * x[i]; }",
    )
    assert project.run().ends("passed").outcomes == {"passed": 1}
    run = project.gate().ends("new")
    run.says("nothing was timed, and numerics were left to the CPU")
    for build in run.tests[0]["builds"]:
        assert (build["checked_on"], build["median_us"], build["speedup"], build["samples_us"]) == (
            "cpu",
            None,
            None,
            [],
        )


def test_a_wrong_kernel_is_never_stored(project):
    kernel(project, "y[i] = 3 * x[i];")
    project.run("--gpuperf-update").ends("wrong", fails=True)
    assert not project.baselines


def test_modules_beside_the_test_do_not_hide_the_standard_library_from_child_processes(project, monkeypatch):
    for name in ("resource", "types"):
        monkeypatch.syspath_prepend(project.write(f"{name}.py", "raise SystemExit(1)").parent)
    kernel(project, "y[i] = 5.25f * x[i];")
    project.run(VENDOR).ends("wrong", fails=True)


def test_a_kernel_that_does_not_lift_is_unchecked_and_its_reference_is_not_computed(project):
    launch = f"Kernel({str(DATA / 'faults.cu')!r}, 'stalls')(4, 256, (np.ones(1000, 'f4'), Out(1000, 'f4'), 1000))"
    project.tests(f"def test_it(gpuperf): gpuperf({launch}, reference=lambda: 1 / 0)")
    run = project.run().ends("unchecked")
    assert (run.outcomes, run.build()["checked_on"]) == ({"skipped": 1}, None)
    run.says("Numerics were not checked", "SR_CLOCKLO", "it reads a clock")


def test_without_the_libraries_the_run_says_what_to_install(project, monkeypatch):
    monkeypatch.setattr(sass, "LIBRARIES", ("xdsl", "absent"))
    run = project.gate("--gpuperf-pipelines=lift").ends("new")
    run.says("numerics were not checked", 'lifting needs absent: pip install "pytest-gpuperf[cu13]"')
    assert "lifting needs absent" in run.build("lift")["fallback"]


@pytest.mark.parametrize(
    ("body", "phrases"),
    [
        ("y[i] = *(const float*)((const char*)x + n + 2);", ["MISALIGNED_ADDRESS", "4 bytes at byte 2 of `x`", "`LDG"]),
        ("y[i] = *(const float*)(size_t)n;", ["ILLEGAL_ADDRESS", "the address 0x0, outside all the arrays"]),
        (
            "__shared__ float s[32]; s[threadIdx.x] = x[i]; __syncthreads(); y[i] = s[n];",
            ["Thread (32, 0, 0) of block", "byte 128 of shared memory", "`STS"],
        ),
        ("assert(i != 7 + n); y[i] = 2 * x[i];", ["Thread (7, 0, 0) of block (0, 0, 0)", "assertion `i != 7 + n`"]),
        ("if (i == 70) __trap(); y[i] = 2 * x[i];", ["Thread (6, 0, 0) of block (1, 0, 0) traps"]),
        ("if (x[i] < 0.5f) y[i] = __shfl_sync(~n, x[i], 0); else __syncthreads(), y[i] = 1;", ["a deadlock"]),
        (
            "for (unsigned v = i; v != n + 1000; v = v * v % 999) ((volatile float*)y)[i] = v;",
            ["one of its threads alone", "timeout of 2 s"],
        ),
    ],
    ids=["misaligned", "null", "shared", "assert", "trap", "deadlock", "endless"],
)
def test_a_crash_is_located_and_costs_one_test(project, body, phrases):
    kernel(project, body)
    project.tests(twice_test(), name="test_next.py")
    run = project.run(VENDOR, "--gpuperf-timeout=2", TIGHT)
    assert run.verdicts[0] == "crashed"
    assert run.tests[1]["builds"][0]["checked_on"] == "cpu"
    run.says("kernel k:", *phrases)


def test_shared_memory_that_nothing_wrote_is_poisoned(project):
    kernel(project, "__shared__ float s[64]; if (i % 64) s[i % 64] = 0; __syncthreads(); y[i] = 2 * x[i] + s[n];")
    project.run(VENDOR).ends("wrong", fails=True).says("`y` depends on", "shared memory starts out poisoned")


def test_blocks_can_wait_for_later_blocks(project):
    meet = "if (!threadIdx.x) { atomicAdd(count, 1); while (*(volatile unsigned*)count < gridDim.x); }"
    kernel(project, f"{meet} __syncthreads(); y[i] = 2 * x[i];", grid=100)
    assert project.run(VENDOR).ends("passed").build()["checked_blocks"] is None


def test_struct_parameters_and_small_scalars_arrive(project):
    project.write(
        "k.cu",
        "struct S { int a[40]; char c; };\n"
        "__global__ void k(bool b, S s, short h, int* y) {"
        "  y[threadIdx.x] = s.a[threadIdx.x] + s.c + b + h; }",
    )
    project.tests("""
        def test_k(gpuperf):
            s = np.array((np.arange(40) ** 2, -3), np.dtype([("a", "i4", 40), ("c", "i1")], align=True))[()]
            gpuperf(Kernel("k.cu", "k")(1, 40, (True, s, -300, Out(40, "i4"))), reference=np.arange(40) ** 2 - 302)
    """)
    run = project.run("--gpuperf-pipelines=lift,lift-unoptimized", "--gpuperf-arch=sm_80,sm_90")
    assert {(b["verdict"], b["fallback"]) for test in run.tests for b in test["builds"]} == {("passed", None)}


def test_independent_blocks_are_sampled_and_the_report_says_so(project):
    run = slow(project, "y[i] = 2 * v;", after="result[y]").ends("passed")
    ran, total = run.build()["checked_blocks"]
    assert (0 < ran < total, total, run.outcomes) == (True, 8192, {"skipped": 1})
    run.says("cpu, sampled", f"only {ran} of its 8192 blocks were checked", "The CPU ran only some blocks")


@pytest.mark.parametrize("y", ["Out(size, 'f4')", "InOut(np.zeros(size, 'f4'))"])
@pytest.mark.parametrize(
    ("where", "verdict"), [("i == 8192 * 64 - 1", "wrong"), ("i == 3", "wrong"), ("false", "passed")]
)
def test_a_sample_has_the_first_block_and_the_last(project, y, where, verdict):
    assert slow(project, f"y[i] = 2 * v + ({where});", y=y).verdict == verdict


def test_with_no_reference_builds_are_compared_where_both_were_sampled(project):
    kernel(project, f"{SLOW} y[i] = 2 * v;", grid=8192, n=20_000, call="")
    run = project.run("--gpuperf-pipelines=lift", TIGHT).ends("passed")
    assert (run.build("lift")["fallback"], run.build("lift")["ulps_from_vendor"]) == (None, 0)


@pytest.mark.parametrize("total", [1, 2, 3, 64, 1000])
def test_the_scattered_order_has_every_block_once(total):
    assert sorted(map(scattered(total), range(total))) == list(range(total))


@pytest.mark.parametrize(
    ("body", "more", "reason"),
    [
        ("y[i] = 2 * v; atomicAdd(count, 1);", {}, "its blocks may affect each other"),
        ("y[i] = 2 * v;", {"launches": 2}, "a later launch may read"),
        ("if (v == 7) y[i] = 2 * v;", {}, "sampled wrote nothing of `y`"),
        ("if (i % 2) y[i] = v;", {"y": "Out(size, 'f4', where=np.arange(size) % 2 == 0)"}, "wrote nothing of `y`"),
    ],
)
def test_a_launch_that_is_too_big_and_cannot_be_sampled_is_unchecked(project, body, more, reason):
    run = slow(project, body, **more).ends("unchecked")
    assert (run.outcomes, run.build()["checked_on"]) == ({"skipped": 1}, None)
    run.says(reason, "--gpuperf-cpu-budget")


def test_one_block_that_takes_too_long_is_unchecked_and_not_a_crash(project):
    kernel(project, f"{SLOW} y[i] = 2 * v;", grid=1, block=1024, n=8_000_000)
    project.run(VENDOR, TIGHT).ends("unchecked").says("single blocks take too long")


def test_arrays_that_do_not_fit_in_memory_are_unchecked(project, monkeypatch):
    monkeypatch.setattr(device, "_memory_bytes", lambda: 10_000)
    kernel(project, "y[i] = 2 * x[i];", grid=40)
    project.run().ends("unchecked").says("half of this machine's memory")


@pytest.mark.parametrize(
    ("body", "verdict"),
    [("exp2f(x[i])", "passed"), ("exp2f(x[i]) * 1.00001f", "wrong"), ("x[i] * x[i] / x[i]", "wrong")],
)
def test_only_approximate_instructions_loosen_a_tolerance_and_only_so_far(project, body, verdict):
    reference = "np.exp2(x[:size]) * np.float32(1 + 2**-22)" if "exp" in body else "x[:size] * np.float32(1 + 2**-22)"
    kernel(project, f"y[i] = {body};", call=f"reference={reference}, rtol=0, atol=0")
    run = project.run(VENDOR)
    assert run.verdict == verdict
    assert ("was allowed an rtol of 9.5e-07" in run.output) == ("exp" in body)


def test_a_float_that_slips_into_a_kernel_for_doubles_is_wrong(project):
    kernel(project, "((double*)y)[i] = expf(x[i]);", y="Out(size, 'f8')", call="reference=np.exp(x[:size], dtype='f8')")
    (project.path / "k.cu").write_text((project.path / "k.cu").read_text().replace("float* y", "void* y"))
    project.run(VENDOR).ends("wrong", fails=True)


def test_a_variant_with_nothing_to_compare_it_with_is_unchecked(project):
    project.tests(f"""
        def test_it(gpuperf):
            arguments = 4, 256, (np.ones(1000, "f4"), Out(1000, "f4"), 1000)
            main, other = (Kernel({str(DATA / "faults.cu")!r}, name)(*arguments) for name in ("stalls", "writes_zeros"))
            gpuperf(main, variants={{"other": other}})
    """)
    assert "the vendor build gave nothing to compare" in project.run(VENDOR).build("other/vendor")["unchecked"]


@pytest.fixture
def sessions(project, monkeypatch):
    """Each program that really ran."""
    ran, observe = [], device._Session.observe
    monkeypatch.setattr(device._Session, "observe", lambda self: ran.append(self) or observe(self))
    ini = "[pytest]\ngpuperf_cache_dir = cache\ngpuperf_pipelines = vendor\nnorecursedirs = cache\n"
    project.write("pytest.ini", ini)
    link_compiled_code(project.path / "cache")
    return ran


def test_results_are_cached_by_code_and_inputs_but_judged_anew(project, sessions):
    for body, more, verdict, runs in (
        ("y[i] = 2 * x[i];", {}, "passed", 1),
        ("y[i] = 2 * x[i]; /* the same code */", {}, "passed", 1),
        ("y[i] = 2 * x[i];", {"call": "reference=3 * x[:size]"}, "wrong", 1),
        ("y[i] = 2 * x[i];", {"n": 5}, "passed", 2),
        ("y[i] = 3 * x[i];", {}, "wrong", 3),
    ):
        kernel(project, body, **more)
        assert (project.run().verdict, len(sessions)) == (verdict, runs)


@pytest.mark.parametrize(
    "damage", [lambda data: data[:-1], lambda data: data[::-1], lambda data: json.dumps([1]).encode()]
)
@pytest.mark.parametrize("is_entry", [True, False])
def test_a_damaged_result_is_made_again(project, sessions, damage, is_entry):
    kernel(project, "y[i] = 2 * x[i];")
    project.run().ends("passed")
    (path,) = (path for path in project.path.glob("cache/cpu-results/*") if (path.suffix == ".json") == is_entry)
    path.write_bytes(damage(path.read_bytes()))
    assert (project.run().verdict, project.run().verdict, len(sessions)) == ("passed", "passed", 2)


def test_a_cached_result_does_not_pass_where_its_reference_is_not_computed(project, sessions, monkeypatch):
    kernel(project, "y[i] = 7;", call="reference=lambda: 2 * x[:size]")
    project.run().ends("wrong", fails=True)
    monkeypatch.setattr(device, "_memory_bytes", lambda: 1000)
    project.run().ends("unchecked")


def test_results_and_compiled_code_stay_within_one_limit(project, empty_cache):
    project.write("pytest.ini", "[pytest]\ngpuperf_cache_size = 60kB\ngpuperf_pipelines = vendor\n")
    for n in (1, 2, 3, 4):
        kernel(project, "y[i] = 2 * x[i];", n=n)
        project.run().ends("passed")
        assert 0 < sum(path.stat().st_blocks * 512 for path in empty_cache.glob("*/*")) <= 60_000
    assert list(empty_cache.glob("cpu-results/*"))


def test_a_worker_that_dies_costs_one_test(project, monkeypatch):
    worker = device.Cpu.worker

    def doomed(cpu):
        monkeypatch.setattr(device.Cpu, "worker", worker)
        worker(cpu)._process.send_signal(signal.SIGKILL)
        return worker(cpu)

    monkeypatch.setattr(device.Cpu, "worker", doomed)
    kernel(project, "y[i] = x[i] + x[i] + n;")
    project.tests(twice_test(n=512), name="test_next.py")
    run = project.run(VENDOR)
    assert (run.verdicts[0], run.tests[1]["builds"][0]["checked_on"]) == ("crashed", "cpu")


def test_a_kernel_runs_on_a_python_without_memfd_create(project, sessions, monkeypatch):
    """As conda-forge's is."""
    monkeypatch.delattr(os, "memfd_create", raising=False)
    kernel(project, "y[i] = 2 * x[i];")
    run = project.run().ends("passed")
    assert (run.build()["checked_on"], len(sessions)) == ("cpu", 1)

"""Structs, tables, pointers into arrays, TMA descriptors, clusters and symbols, through whole runs."""

import json

import pytest
from support import DATA

# For each kind, the launch that makes the 1,024 values of `y` twice those of `x`.
KINDS = {
    "struct": """k("by_struct")(
        4, 256, ({"in": {"data": x, "size": 1024}, "out": {"data": y, "size": 1024}, "factor": 2},)
    )""",
    "structs_in_memory": """k("by_structs_in_memory")(
        4, 256, ([{"in": (At(x, i), 256), "out": (At(y, i), 256), "factor": 2} for i in range(0, 1024, 256)],)
    )""",
    "table": """k("by_table")(4, 256, (list(x.reshape(4, 256)), [At(y, 256 * i) for i in range(4)]))""",
    "at": """[k("by_pointer")(1, n, (At(x, i), At(y, i))) for i, n in ((0, 1), (1, 1023))]""",
    "symbols": """k("by_symbols")(
        4, 256, (x,), symbols={"factors": np.full(4, 0.75, "f4"), "bias": 0.5, "target": y}
    )""",
    "cluster": """k("by_cluster")(4, 256, (x, y), cluster=2)""",
    "tensor_map": """k("by_tensor_map")(4, 256, (tiles, y))""",
    "tensor_map_in_struct": """k("by_tensor_map_in_struct")(4, 256, ({"x": tiles, "y": y},))""",
    "tensor_map_in_memory": """k("by_tensor_map_in_memory")(4, 256, (tiles, y))""",
}
ALL_PIPELINES = "--gpuperf-pipelines=vendor,specialize,lift"
VENDOR = "--gpuperf-pipelines=vendor"


def write(project, kinds, call="", **defines):
    project.write("kernels.cu", (DATA / "library_kernels.cu").read_bytes())
    tests = [
        f"""
def test_{kind}(gpuperf):
    x, y = gpuperf.rng.standard_normal(1024, dtype=np.float32), Out(1024, np.float32)
    tiles = TensorMap(x, box=(8, 32), shape=(16, 64))
    gpuperf({KINDS[kind]}, reference=2 * x, {call})
"""
        for kind in kinds
    ]
    kernel = f"def k(name):\n    return Kernel('kernels.cu', name, defines={defines})"
    project.tests("from pytest_gpuperf import At, TensorMap", kernel, *tests)


def by_kind(run, build):
    return {test["id"].partition("::test_")[2]: run.build(build, at) for at, test in enumerate(run.tests)}


def test_each_kind_is_checked_under_each_pipeline_recorded_and_unchanged(project, checked_on):
    write(project, KINDS)
    run = project.update(ALL_PIPELINES)
    checked = [kind for kind, build in by_kind(run, "vendor").items() if build["checked_on"] == checked_on]
    assert checked == list(KINDS)
    assert [build["fallback"] for build in by_kind(run, "specialize").values()] == [None] * len(KINDS)
    refusals = {kind: build["fallback"] for kind, build in by_kind(run, "lift").items()}
    assert [kind for kind, refusal in refusals.items() if refusal] == ["symbols", "cluster"]
    assert "the host sets variables" in refusals["symbols"]
    assert "runs in clusters" in refusals["cluster"]

    recorded = project.baselines
    assert {json.loads(data)["format"] for data in recorded.values()} == {3}
    run = project.gate("--gpuperf-strict", ALL_PIPELINES)
    assert (run.verdicts, run.status) == (["unchanged"] * len(KINDS), 0)
    project.update(ALL_PIPELINES)
    assert project.baselines == recorded


@pytest.mark.gpu
@pytest.mark.parametrize("call", ["", "cache='warm'"])
def test_each_kind_is_regressed_after_five_percent_more_work(project, gpu, call):
    write(project, KINDS, call, STEPS=20000)
    project.update(VENDOR)
    write(project, KINDS, call, STEPS=21000)
    run = project.gate(VENDOR)
    assert run.verdicts == ["regressed"] * len(KINDS), run.output
    assert [build["ratio"] for build in by_kind(run, "vendor").values()] == pytest.approx([1.05] * len(KINDS), abs=0.01)


@pytest.mark.gpu
def test_each_kind_passes_the_sanitizer(project, gpu):
    write(project, ["table", "symbols", "tensor_map"])
    run = project.run("--gpuperf-sanitize", VENDOR)
    assert run.verdicts == ["passed"] * 3, run.output
    if not all(build["sanitized"] for build in by_kind(run, "vendor").values()):
        pytest.skip("compute-sanitizer does not work on this machine")


def test_with_no_gpu_an_edit_of_any_kind_is_untimed(project):
    write(project, KINDS)
    project.update(VENDOR)
    write(project, KINDS, STEPS=3)
    assert project.gate(VENDOR).verdicts == ["untimed"] * len(KINDS)


def test_a_write_past_an_array_in_a_struct_or_a_table_is_wrong(project, checked_on):
    write(project, ["struct", "table"], OVERRUN=1)
    run = project.run(VENDOR)
    assert run.verdicts == ["wrong", "wrong"]
    run.says("a write 0 bytes past the end of `p.out.data`", "element 1023 of `p.out.data` was never written")
    run.says("a write 0 bytes past the end of `ys[0]`")


def test_an_export_refuses_each_kind_and_says_why(project):
    write(project, KINDS)
    run = project.run("--gpuperf-export=fast", VENDOR)
    assert run.status == pytest.ExitCode.USAGE_ERROR
    run.says(
        "test_struct is not exported: `p` is a struct with pointers",
        "test_table is not exported: it passes a table",
        "test_at is not exported: `x` is a struct with pointers, an At or a TensorMap",
        "test_symbols is not exported: it sets variables",
        "test_cluster is not exported: it has a launch in clusters",
        "test_tensor_map is not exported",
    )
    assert not (project.path / "fast").exists()


def test_a_dict_behind_a_pointer_is_shared_only_where_the_same_one_is_passed(project, checked_on):
    project.write(
        "k.cu",
        """struct Queue { int next; };
        __global__ void put(Queue* q) { q->next = 5; }
        __global__ void get(const Queue* queue, int* y) { *y = queue->next; }""",
    )
    project.tests("""
        put, get, queue = Kernel("k.cu", "put"), Kernel("k.cu", "get"), {"next": 0}

        @pytest.mark.parametrize("read", [queue, dict(queue)])
        def test_it(gpuperf, read):
            gpuperf([put(1, 1, (queue,)), get(1, 1, (read, Out(1, "i4")))], reference=5)
    """)
    assert project.run(VENDOR).verdicts == ["passed", "wrong"]


ONES = "InOut(np.ones(8, 'f4'))"
SYMBOLS = """
__constant__ float factor;
__constant__ float offset = 0, gain = 1;
__device__ int launches;
__global__ void scale(float* y) { y[threadIdx.x] = y[threadIdx.x] * factor * gain + offset; }
__global__ void count(int* seen) { *seen = ++launches; }
"""


def symbols_test(launches, reference, y=ONES):
    return f"""
scale, count = Kernel("k.cu", "scale"), Kernel("k.cu", "count")

def test_it(gpuperf):
    y = {y}
    gpuperf({launches}, reference={reference})
"""


def test_a_constant_that_nothing_sets_is_a_warning(project, checked_on):
    project.write("k.cu", SYMBOLS)
    project.tests(symbols_test("scale(1, 8, (y,))", "0.0"))
    run = project.update(VENDOR)
    run.says("warning: scale reads the __constant__ `factor`, which nothing has set", "symbols={'factor': ...}")
    assert "`offset`" not in run.output
    run = project.gate("--gpuperf-strict", VENDOR).ends("unchanged", fails=True)
    assert "To make this the baseline" not in run.output


@pytest.mark.parametrize(
    ("launches", "reference", "y"),
    [
        ("[scale(1, 8, (y,), symbols={'factor': f}) for f in (2, 3, 3, 5)]", 90.0, ONES),
        ("[count(1, 1, (y,), symbols={'launches': 4, 'factor': 1}), count(1, 1, (y,))]", 6, "Out(1, 'i4')"),
        ("[count(1, 1, (y,), symbols={'launches': 4})] * 2", 5, "Out(1, 'i4')"),
        ("[count(1, 1, (y,)), count(1, 1, (Scratch(1, 'i4'),), symbols={'launches': 7})]", 1, "Out(1, 'i4')"),
        ("[scale(1, 8, (y,), symbols={'factor': 2, **more}) for more in ({}, {'gain': 5})]", 20.0, ONES),
    ],
    ids=["between launches", "before every run", "twice alike", "zeros at first", "its initialiser at first"],
)
def test_variables_are_set_where_the_launches_say(project, checked_on, launches, reference, y):
    project.write("k.cu", SYMBOLS)
    project.tests(symbols_test(launches, reference, y))
    assert "warning" not in project.update().ends("new").output
    project.gate("--gpuperf-strict").ends("unchanged")


def test_an_output_that_only_an_unused_variable_points_at_is_never_written(project, checked_on):
    project.write("k.cu", "__device__ float* target; __global__ void idle() {}")
    project.tests("""
        def test_it(gpuperf):
            gpuperf(Kernel("k.cu", "idle")(1, 1, (), symbols={"target": Out(4, "f4")}))
    """)
    project.run(VENDOR).ends("wrong", fails=True).says("element 0 of `target` was never written")


@pytest.mark.parametrize("fill", ["'f2', 1.5", "'f4', 1.5", "'f8', 1.5", "'u1', 7"])
def test_a_fill_of_any_width_comes_before_every_run(project, checked_on, fill):
    dtype, value = fill.split(", ")
    project.write(
        "k.cu",
        """__global__ void take(void* scratch, void* y) {
          ((char*)y)[threadIdx.x] = ((char*)scratch)[threadIdx.x];
          ((char*)scratch)[threadIdx.x] = 0;
        }""",
    )
    project.tests(f"""
        def test_it(gpuperf):
            work, y = Scratch(37, {dtype}, fill={value}), Out(37, {dtype})
            gpuperf(Kernel("k.cu", "take")(1, 37 * y.dtype.itemsize, (work, y)), reference={value}, rtol=0, atol=0)
    """)
    assert project.gate(VENDOR).ends("new").build()["checked_on"] == checked_on


@pytest.mark.gpu
def test_a_table_of_more_arrays_than_a_stream_can_restore_is_timed(project, gpu):
    project.write("k.cu", "__global__ void step(float** arrays) { arrays[blockIdx.x][threadIdx.x] += 1; }")
    project.tests("""
        def test_it(gpuperf):
            arrays = [InOut(np.full(32, index, "f4")) for index in range(1200)]
            expected = {array: array.array + 1 for array in arrays}
            gpuperf(Kernel("k.cu", "step")(1200, 32, (arrays,)), reference=expected)
    """)
    assert project.gate(VENDOR).ends("new").build()["median_us"] < 100


def test_variants_that_set_different_variables_are_each_checked(project, checked_on):
    project.write("k.cu", "__device__ float a = 1, b; __global__ void k(float* y) { *y = 10 * a + b; }")
    project.tests("""
        def test_it(gpuperf):
            y = Out(1, "f4")
            right, wrong = (Kernel("k.cu", "k")(1, 1, (y,), symbols={name: 5}) for name in "ab")
            gpuperf(right, variants={"other": wrong}, reference=50.0)
    """)
    run = project.run(VENDOR)
    assert (run.build()["verdict"], run.build("other/vendor")["verdict"]) == ("passed", "wrong")


@pytest.mark.gpu
@pytest.mark.parametrize(("dims", "call"), [("__cluster_dims__(16)", ""), ("", "cluster=16")])
def test_a_cluster_may_be_larger_than_all_cards_allow(project, gpu, dims, call):
    project.write("k.cu", f"__global__ void {dims} k(int* y) {{ y[blockIdx.x] = __clusterRelativeBlockRank(); }}")
    project.tests(f"""
        def test_it(gpuperf):
            gpuperf(Kernel("k.cu", "k")(32, 1, (Out(32, "i4"),), {call}), reference=np.arange(32) % 16)
    """)
    project.run().ends("passed")

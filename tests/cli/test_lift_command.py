import pytest
from support import DATA
from support.building import nvcc_output
from xdsl.parser import Parser

from pytest_gpuperf.cli import STAGES, main
from pytest_gpuperf.sass.dialect import context
from pytest_gpuperf.sass.nest.ops import NEST, Repeat
from pytest_gpuperf.sass.passes.pipeline import PASSES

SOURCE = (
    "template <int N> __global__ void sum(const float* x, float* y, int n) { y[threadIdx.x] = x[0] + x[1] * n + N; }"
)
LAUNCH = ["--grid", "1", "--block", "32", "--args", "x, y, 7"]
LISTED = "--stage layouts lists those that it has\n"
NOT_MLIR = {
    "sass": "LDG.E R",
    "llvm": "define ptx_kernel",
    "ptx": ".entry",
    "new-sass": "LDG.E.64",
    "cpu": "@thread(",
}


@pytest.fixture
def run(project, capsys):
    project.write("my kernels/sum.cu", SOURCE + "\ntemplate __global__ void sum<2>(const float*, float*, int);")

    def run(*words):
        status, (out, err) = main(["lift", *map(str, words)]), capsys.readouterr()
        return status, out + err

    return run


def test_every_pass_is_a_stage():
    assert STAGES[2 : 2 + len(PASSES)] == tuple(kind.name for kind in PASSES)


@pytest.mark.parametrize("stage", [stage for stage in STAGES if stage not in ("nest", "layouts")])
def test_each_stage_is_printed_and_the_mlir_parses_again(run, stage):
    status, text = run("my kernels/sum.cu", "sum<2>", "--stage", stage, *LAUNCH)
    assert status == 0, text
    if stage in NOT_MLIR:
        assert NOT_MLIR[stage] in text
    else:
        Parser(context(), text).parse_module().verify()
        assert text.count("sass.load") == (1 if stage in ("widen-loads", "optimized") else 2)


def test_a_nest_and_its_layouts_are_printed(run):
    rows = DATA / "nests.cu", "row_sums", "--grid", "8", "--block", "256", "--args", "x,y,2048,2048"
    dialects = context()
    dialects.load_dialect(NEST)
    nest = Parser(dialects, run(*rows, "--stage", "nest")[1]).parse_module()
    assert sum(isinstance(op, Repeat) for op in nest.walk()) == 1
    (predicted,) = (line for line in run(*rows, "--stage", "layouts")[1].splitlines() if "predicted" in line)
    assert predicted.startswith("spread over")
    assert "bar.warp.sync" in run(*rows, "--layout", "predicted", "--stage", "ptx")[1]
    assert run(*rows, "--layout", "blocks of 32", "--stage", "ptx")[1].startswith("// Launch 64 blocks of 32 threads.")
    assert run(*rows, "--layout", "") == (2, "gpuperf lift: the kernel has no layout ``: " + LISTED)
    assert run(*rows, "--layout", "tiles") == (2, "gpuperf lift: the kernel has no layout `tiles`: " + LISTED)


def test_the_layouts_say_why_none_is_taken(run):
    orbits = DATA / "nests.cu", "orbits", "--grid", "4096", "--block", "256", "--args", "x,y,1048576"
    assert "`optimized` takes none of these: its loops mostly compute" in run(*orbits, "--stage", "layouts")[1]


@pytest.mark.parametrize(
    ("arguments", "status", "printed"),
    [
        ("{x, y, {1000, 300}}", 0, "stops = #nest.numbers<1000>"),
        ("rows", 2, "is no number or pointer: give its fields in braces"),
        ("{x,y}", 2, "which has 3: `rows.from`"),
        ("{x,5,{1000,300}}", 2, "takes an array's name or None, not 5"),
        ("{{x},y,{1000,300}}", 2, "was given braces"),
        ("{x,y", 2, "--args takes a list such as"),
    ],
)
def test_a_struct_is_given_in_braces(run, arguments, status, printed):
    launch = "--grid", "4", "--block", "256", "--args", arguments
    ended, text = run(DATA / "nests.cu", "copied_rows", *launch, "--stage", "nest")
    assert (ended, printed in text) == (status, True), text


def test_a_cubin_needs_no_launch_and_no_architecture(run, compiler, project):
    cubin = nvcc_output(compiler, project.path / "my kernels" / "sum.cu", "cubin", arch="sm_80")
    assert "(%0: !sass.ptr, %1: !sass.ptr, %2: i32)" in run(cubin, "sum<2>")[1]
    assert ".target sm_80" in run(cubin, "sum<2>", "--stage", "ptx")[1]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["absent.cubin", "k"], "cannot read the kernel file"),
        (["my kernels/sum.cu", "other"], "sum"),
        (["my kernels/sum.cu", "sum<2>", "--layout", "predicted", "--stage", "mlir", *LAUNCH], "--layout goes with"),
        (["my kernels/sum.cu", "sum<2>", "--stage", "layouts"], "give --grid, --block and --args"),
        (["my kernels/sum.cu", "sum<2>", "--stage", "layouts", *LAUNCH], "not restructured: it does too little"),
        (["my kernels/sum.cu", "sum<2>", "--args", "x,y"], "--args gives 2, but sum<2> takes 3"),
        (["my kernels/sum.cu", "sum<2>", "--args", "x,y,z"], "is not a pointer, but was given the array z"),
        (["my kernels/sum.cu", "sum<2>", "--args", "x,y,1 2"], "'1 2' in --args is no array's name"),
        (["my kernels/sum.cu", "sum<2>", "--block", "32x8"], "--block takes one to three sizes"),
        (["my kernels/sum.cu", "sum<2>", "--arch", "hopper"], "is not an architecture"),
        ([DATA / "faults.cu", "stalls"], "it reads a clock"),
    ],
)
def test_bad_input_is_explained(run, words, message):
    status, text = run(*words)
    assert (status, message in text, "Traceback" in text) == (2, True, False), text


def test_the_machine_code_of_a_kernel_that_does_not_lift_can_still_be_read(run):
    assert "SR_CLOCKLO" in run(DATA / "faults.cu", "stalls", "--stage", "sass")[1]

"""Where a test's values land in an argument's bytes, and what is refused."""

import re
import struct
from collections import namedtuple

import numpy as np
import pytest
from support import DATA
from support.building import build_context, builder_of, builds_of, nvcc_output

from pytest_gpuperf import At, GpuperfError, InOut, Kernel, Out, Scratch, TensorMap
from pytest_gpuperf.model.arguments import Address, Tiling
from pytest_gpuperf.model.facts import facts_of
from pytest_gpuperf.model.hardware import Hardware
from pytest_gpuperf.pipelines.specialize import Specialize
from pytest_gpuperf.subjects.limits import check_launchable
from pytest_gpuperf.toolchain import sass

SOURCE = DATA / "structs.cu"
X, Y = np.arange(64, dtype=np.float32), Out(8, np.float32)
take, plain, paired = (Kernel(SOURCE, name) for name in ("take", "plain", "paired"))


@pytest.fixture
def vendor(compiler):
    return lambda launches: builds_of(compiler, launches, pipelines=("vendor",))["vendor"]


@pytest.fixture
def argument(vendor):
    return lambda fields: vendor(take(1, 1, (fields, Y))).program.launches[0].call.arguments[0]


# The offsets are those of the Itanium C++ ABI, worked out by hand.
@pytest.mark.parametrize(
    ("fields", "at", "data"),
    [
        ({}, 0, b""),
        ({"n": -2}, 0, struct.pack("<q", -2)),
        ({"letter": 65}, 8, b"A"),
        ({"in": {"strides": [[1], [3, 4]]}}, 24, struct.pack("<4i", 1, 0, 3, 4)),
        ({"in": (None, np.array([[1, 2], [3, 4]]))}, 24, struct.pack("<4i", 1, 2, 3, 4)),
        ({"scale": 1.5}, 40, struct.pack("<e", 1.5)),
        ({"mode": 1, "flag": True}, 42, b"\1\1"),
        ({"low": 5, "high": -2}, 44, bytes([0b11110_101])),
        ({"real": 2.0}, 48, struct.pack("<f", 2)),
        ({"pair": (1, 2)}, 56, struct.pack("<2f", 1, 2)),
        ({"pair": {"y": 2}}, 60, struct.pack("<f", 2)),
    ],
)
def test_a_field_lands_where_the_compiler_puts_it_and_the_rest_is_zero(argument, fields, at, data):
    packed = argument(fields)
    assert (packed.data, packed.pointers) == ((bytes(at) + data).ljust(256, b"\0"), ())


def test_pointers_lead_to_buffers_that_are_named_after_their_fields(vendor):
    fields = {"in": {"data": At(X, 3)}, "table": [X, None], "list": {"value": 1, "next": {}}, "map": TensorMap(X, 16)}
    program = vendor(take(1, 1, (fields, Y))).program
    pointers = program.launches[0].call.arguments[0].pointers
    assert [(pointer.at, pointer.address) for pointer in pointers] == [
        (16, Address("e.in.data", 12)),
        (64, Address("e.table")),
        (72, Address("*e.list")),
        (128, Address("e.in.data")),
    ]
    table, node, next_node = program.setup
    assert (table.size_bytes, [pointer.address for pointer in table.source.pointers]) == (16, [Address("e.in.data")])
    assert (node.source.data, next_node.source.data) == (struct.pack("<Qf4x", 0, 1), bytes(16))
    assert [pointer.address for pointer in node.source.pointers] == [next_node.target]


def test_a_launch_keeps_the_values_that_its_dict_had(vendor):
    fields, launches = {}, []
    for n in (1, 2):
        fields["n"] = n
        launches.append(take(1, 1, (fields, Y)))
    assert [launch.call.arguments[0].data[0] for launch in vendor(launches).program.launches] == [1, 2]


def test_a_list_is_one_table_until_it_is_edited(compiler):
    def launch(arrays):
        return [take(1, 1, ({"table": arrays}, Y))]

    arrays = [X]
    launches = {"": launch(arrays), "same": launch(arrays), "equal": launch([X])}
    arrays.append(X)
    _, jobs = build_context(compiler).jobs(launches | {"edited": launch(arrays)})
    tables = [job.sites[0].launch.tables[0].target.buffer for job in jobs.values()]
    assert tables == ["e.table", "e.table", "e.table#2", "e.table#3"]


@pytest.mark.parametrize(
    ("fields", "at", "data"),
    [
        ({"op": {}, "n": 7}, 4, struct.pack("<i", 7)),
        ({"op": ()}, 0, b""),
        ({"sizes": [1, 2]}, 8, struct.pack("<2i", 1, 2)),
        ({"sizes": {"elements": [0, 2]}}, 12, struct.pack("<i", 2)),
        ({"number": (1, 2)}, 24, struct.pack("<2f", 1, 2)),
    ],
)
def test_a_functor_takes_no_fields_and_a_wrapper_takes_its_elements(vendor, fields, at, data):
    packed = vendor(Kernel(SOURCE, "wrapped")(1, 1, (fields, {}, Y))).program.arguments
    assert (packed[0].data, packed[1].data) == ((bytes(at) + data).ljust(32, b"\0"), b"\0")


def test_a_named_tuple_is_one_struct_behind_a_pointer(vendor):
    node = namedtuple("Node", "value next")(1, None)
    (table,) = vendor(take(1, 1, ({"list": node}, Y))).program.setup
    assert table.source.data == struct.pack("<Qf4x", 0, 1)


def holding_itself():
    fields = {}
    fields["list"] = fields
    return fields


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"m": 1}, "has no field 'm'. Its fields are: n, letter, in, scale, mode, flag, low, high, whole, real, pair,"),
        ({"in": {"date": X}}, "`e.in` (View<const float>) has no field 'date'. Its fields are: data, strides"),
        ({"in": {"data": X.astype("f8")}}, "`e.in.data` (float*) takes an array of float32, but was given float64"),
        ({"in": {"data": [1.0]}}, "`e.in.data` (float*) takes a NumPy array"),
        ({"in": {"strides": [[1, 2, 3]]}}, "`e.in.strides[0]` (int[2]) has 2 elements, but was given 3"),
        ({"in": {"strides": 1}}, "takes a list of its elements, but was given the int 1"),
        ({"in": 1}, "takes a dict of fields"),
        ({"n": X}, "`e.n` (long) is not a pointer"),
        ({"n": 1.5}, "takes a whole number"),
        ({"n": {"value": 1}}, "`e.n` (long) takes a number"),
        ({"letter": 300}, "cannot hold 300"),
        ({"low": 8}, "has 3 bits, and cannot hold 8"),
        ({"high": -17}, "has 5 bits, and cannot hold -17"),
        ({"whole": 1, "real": 1.0}, "set only one of a union's"),
        ({"pair": (1, 2, 3)}, "was given 3 values. Its fields are: x, y"),
        ({"table": [X, X.astype("i4")]}, "`e.table[1]` (float*) takes an array of float32"),
        ({"handle": {"a": 1}}, "the compiler does not tell its layout"),
        ({"pair": TensorMap(X, 16)}, "`e.pair` (float2) is not a CUtensorMap"),
        (holding_itself(), "Does it hold itself?"),
    ],
    ids=lambda value: value[:40] if isinstance(value, str) else "",
)
def test_a_value_that_does_not_fit_its_field_is_refused(argument, fields, message):
    with pytest.raises(GpuperfError, match=re.escape(message)):
        argument(fields)


@pytest.mark.parametrize(
    ("symbols", "message"),
    [
        (
            {"weight": X[:4]},
            "no __constant__ or __device__ variable 'weight'. Its variables are: first::twin, first::w",
        ),
        ({"twin": 1.0}, "Name one of: first::twin, second::twin"),
        ({"weights": X[:5]}, "holds 16 bytes, but was given 20"),
        ({"weights": np.zeros(2)}, "takes an array of float32, but was given float64"),
        ({"weights": InOut(X[:4])}, "symbols= only sets variables"),
        ({"grid": np.zeros((2, 2), "f4")}, "has other rows than the array of shape (2, 2)"),
        ({"fixed": [3, 4]}, "is const"),
        ([X], "`symbols` must be a dict"),
    ],
    ids=lambda value: value[:40] if isinstance(value, str) else "",
)
def test_a_symbol_that_cannot_be_set_is_refused(vendor, symbols, message):
    with pytest.raises(GpuperfError, match=re.escape(message)):
        vendor(take(1, 1, ({}, Y), symbols=symbols))


def test_a_symbols_array_is_an_input_whose_values_do_not_change_the_program(vendor):
    one, other = (vendor(take(1, 1, ({}, Y), symbols={"weights": X[at : at + 4]})).program for at in (0, 1))
    assert one.fingerprint == other.fingerprint
    assert one.checksums != other.checksums
    assert (len(one.setup), len(one.steps), one.is_repeatable) == (1, 1, True)


@pytest.mark.parametrize(
    ("symbols", "size_bytes"),
    [({"weights": [1]}, 4), ({"weights": X[:1]}, 4), ({"grid": [[1]]}, 12), ({"grid": np.ones((1, 3), "f4")}, 12)],
)
def test_too_few_values_set_only_the_start_of_a_variable(vendor, symbols, size_bytes):
    (copy,) = vendor(take(1, 1, ({}, Y), symbols=symbols)).program.setup
    assert copy.size_bytes == size_bytes


@pytest.mark.parametrize("kind", ["ptx", "cubin"])
def test_a_file_with_no_source_takes_all_but_dicts(compiler, vendor, tmp_path, kind):
    source = tmp_path / "k.cu"
    source.write_text("""
        struct Pair { float *a, *b; };
        __constant__ float weights[4], unread;
        extern "C" __global__ void by_table(float** ys) { *ys[0] = weights[2]; }
        extern "C" __global__ void by_struct(Pair pair) { *pair.a = unread; }
    """)
    path = nvcc_output(compiler, source, kind)
    by_table = Kernel(path, "by_table")
    (warning,) = vendor(by_table(1, 1, ([At(Y, 1)],))).warnings
    assert "by_table reads the __constant__ `weights`" in warning
    build = vendor(by_table(1, 1, ([Y],), symbols={"weights": X[:4]}))
    assert (build.warnings, [copy.size_bytes for copy in build.program.setup]) == ((), [8, 16])
    with pytest.raises(GpuperfError, match=r"only C\+\+ source tells"):
        vendor(Kernel(path, "by_struct")(1, 1, ({"a": Y},)))


def test_source_that_only_nvrtc_compiles_takes_a_dict_too(vendor):
    cupy = pytest.importorskip("cupy")
    code = (
        'typedef long long int64_t; struct P { int64_t n; float* y; }; extern "C" __global__ void k(P p) { *p.y = 1; }'
    )
    (argument,) = vendor(Kernel(cupy.RawKernel(code, "k"))(1, 1, ({"n": 7, "y": Y},))).program.arguments
    assert (argument.data[:8], argument.pointers[0].at) == (struct.pack("<q", 7), 8)


def test_specialize_builds_in_a_structs_numbers_and_its_pointers_alignment(compiler):
    def opcodes(x):
        launch = Kernel(SOURCE, "sum_rows")(1, 7, ({"x": x, "y": Y, "columns": 8, "factor": 3},))
        return {
            name: sass.listing(build.program, compiler.cache_dir) for name, build in builds_of(compiler, launch).items()
        }

    def count(lines, word):
        return sum(word in line for line in lines)

    aligned, shifted = opcodes(X), opcodes(At(X, 1))
    assert count(aligned["vendor"], "BRA") > 1
    assert (count(aligned["specialize"], "BRA"), count(aligned["specialize"], "LDG.E.128")) == (1, 2)
    assert count(shifted["specialize"], "LDG.E.128") == 0


@pytest.mark.parametrize(("index", "alignment_bytes", "size_bytes"), [(0, 256, 256), (4, 16, 240), (3, 4, 244)])
def test_a_pointer_into_an_array_promises_only_what_holds_there(vendor, index, alignment_bytes, size_bytes):
    program = vendor(plain(1, 1, (At(X, index), Y))).program
    facts = facts_of(program.launches[0].call, {buffer.name: buffer for buffer in program.buffers})
    assert (facts.pointer(0).alignment_bytes, facts.pointer(0).size_bytes) == (alignment_bytes, size_bytes)


@pytest.mark.parametrize(("index", "flat"), [(5, 5), (24, 24), ((1, 2, 3), 23), ((1,), 12)])
def test_at_counts_elements_in_c_order(index, flat):
    assert At(Out((2, 3, 4), "f8"), index).offset_bytes == 8 * flat


def test_a_tensor_map_describes_a_part_of_an_array():
    tiles = TensorMap(At(Scratch((4, 64), "f2"), (1, 8)), (2, 32), shape=(3, 40), strides=(64, 1), swizzle=64)
    assert (tiles.offset_bytes, tiles.tiling) == (144, Tiling("float16", (3, 40), (128,), (2, 32), (1, 1), 64))


MATRIX = np.zeros((8, 64), np.float32)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: At(X, 65), "lies outside its array, which has 64 elements"),
        (lambda: At(X, -1), "lies outside"),
        (lambda: At(MATRIX, (0, 64)), "which has shape (8, 64)"),
        (lambda: At(X, 1.5), "must be a whole number"),
        (lambda: At([1, 2], 1), "At takes an array"),
        (lambda: TensorMap(MATRIX, 8), "for each of its 2 axes"),
        (lambda: TensorMap(MATRIX, (257, 4)), "from 1 to 256"),
        (lambda: TensorMap(MATRIX, (8, 3)), "the last axis of its box must be a multiple of 16 bytes, not 12"),
        (lambda: TensorMap(MATRIX[:, :6], (8, 4)), "the stride of axis 0 must be a multiple of 16 bytes, not 24"),
        (lambda: TensorMap(At(X, 1), 4, shape=8), "its start must be a multiple of 16 bytes"),
        (lambda: TensorMap(At(X, 4), 4), "reaches element 67, but its array has 64"),
        (lambda: TensorMap(MATRIX, (8, 64), swizzle=128), "may take at most that many bytes, not 256"),
        (lambda: TensorMap(MATRIX, (8, 4), swizzle=16), "must be one of 0, 32, 64, 128"),
        (lambda: TensorMap(MATRIX, (4, 4), shape=(8, 8), strides=(64, 2)), "strides must be 1"),
        (lambda: TensorMap(X.view("i4"), 4, fill="nan"), "cannot be filled with NaN"),
        (lambda: TensorMap(X.view("c16"), 4), "1, 2, 4 or 8 bytes"),
        (lambda: TensorMap(X.reshape([2] * 6), [2] * 6), "1 to 5 axes"),
    ],
    ids=lambda value: value[:40] if isinstance(value, str) else "",
)
def test_a_view_that_cannot_be_made_is_refused(make, message):
    with pytest.raises(GpuperfError, match=re.escape(message)):
        make()


@pytest.mark.parametrize(
    ("launch", "arch", "message"),
    [
        (plain(3, 1, (X, Y), cluster=2), "sm_90", "must be a multiple of its cluster, (2, 1, 1)"),
        (plain(32, 1, (X, Y), cluster=32), "sm_90", "sm_90 allows at most 16"),
        (plain(2, 1, (X, Y), cluster=2), "sm_80", "clusters, which sm_80 lacks"),
        (paired(4, 1, (Y,), cluster=4), "sm_90", "was compiled for the cluster (2, 1, 1), not (4, 1, 1)"),
        (paired(3, 1, (Y,)), "sm_90", "must be a multiple of its cluster"),
        (take(1, 1, ({"map": TensorMap(X, 16)}, Y)), "sm_89", "a TensorMap needs sm_90 or later"),
    ],
    ids=lambda value: value[:40] if isinstance(value, str) else "",
)
def test_a_launch_that_the_hardware_cannot_make_is_refused(vendor, launch, arch, message):
    with pytest.raises(GpuperfError, match=re.escape(message)):
        check_launchable(vendor(launch).program, Hardware.without_gpu(arch))


def test_private_fields_and_werror_cost_specialize_only_the_fields(compiler):
    code = """
        class Hidden { float* y; int n; public: __device__ void fill() const { *y = n; } };
        __global__ void k(Hidden hidden, int times) { for (int i = 0; i < times; i++) hidden.fill(); }
    """
    launch = Kernel(code, "k", options="-Werror all-warnings")(1, 1, ({"y": Y, "n": 3}, 2))
    builds = builds_of(compiler, launch)
    assert builds["specialize"].fallback is None
    assert builds["specialize"].program.code_hash != builds["vendor"].program.code_hash


def test_instantiations_whose_structs_have_the_same_bytes_are_told_nothing_of_each_others_fields(compiler):
    code = "template <class T> struct P { T v; }; template <class T> __global__ void k(P<T> p, float* y) { *y = p.v; }"
    launches = [Kernel(code, f"k<{kind}>")(1, 1, ({"v": v}, Y)) for kind, v in (("int", 0x3F800000), ("float", 1.0))]
    job = builder_of(compiler, launches).job
    _, drafts = Specialize().drafts(job, 0, job.units[0])
    assert [bool(re.search(r"ld\.param\.\w32", draft.ptx)) for draft in drafts.values()] == [True, True]


def test_a_kernel_whose_types_are_too_long_to_demangle_runs(project, cpu):
    project.write(
        "k.cu",
        """
        template <int... I> struct Op { struct Params { float* y; int value; }; };
        template <int N, int... I> struct Make : Make<N - 1, N, I...> {};
        template <int... I> struct Make<0, I...> { using type = Op<I...>; };
        template <class O> __global__ void k(typename O::Params p) { p.y[threadIdx.x] = p.value; }
        """,
    )
    project.tests("""
        def test_k(gpuperf):
            parameters = {"y": Out(32, "f4"), "value": 3}
            gpuperf(Kernel("k.cu", "k<Make<190>::type>")(1, 32, (parameters,)), reference=np.full(32, 3.0))
    """)
    project.run().ends("passed")

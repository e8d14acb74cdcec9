"""The passes that prepare a nest, each before and after."""

import numpy as np
import pytest
from support.nests import by_rows, elementwise, flat, floats, hopping, one_turn, original, outline, product, ragged
from xdsl.dialects import arith

from pytest_gpuperf import At, InOut, Out
from pytest_gpuperf.errors import LiftError
from pytest_gpuperf.sass import dialect as sass
from pytest_gpuperf.sass.cost.trips import trips_of
from pytest_gpuperf.sass.graph import kernels
from pytest_gpuperf.sass.lifter import lift
from pytest_gpuperf.sass.nest.copier import tidied
from pytest_gpuperf.sass.nest.ops import Repeat
from pytest_gpuperf.sass.nest.structure import structured
from pytest_gpuperf.sass.passes.division import FoldDivision
from pytest_gpuperf.sass.passes.pipeline import RECOVERY, run_passes
from pytest_gpuperf.sass.restructure.advancing import AdvanceLoads
from pytest_gpuperf.sass.restructure.batching import UnrollLongLoops
from pytest_gpuperf.sass.restructure.counting import CountLoops
from pytest_gpuperf.sass.restructure.hoisting import HoistInvariants
from pytest_gpuperf.sass.restructure.indices import TrimIndices, UnflattenIndices, interior
from pytest_gpuperf.sass.restructure.parallelizing import ParallelizeLoops
from pytest_gpuperf.sass.restructure.pipeline import nest_of, through
from pytest_gpuperf.sass.restructure.rerolling import RerollLoops
from pytest_gpuperf.sass.restructure.speculation import OpenBranches
from pytest_gpuperf.sass.restructure.spreading import spreadable_loops
from pytest_gpuperf.sass.restructure.sums import KeepSums
from pytest_gpuperf.sass.restructure.unrolling import UnrollShortLoops

COUNTED = (TrimIndices(), CountLoops())


@pytest.fixture
def lifted(compiler):
    def make(launch, passes=RECOVERY):
        given = original(compiler, launch)
        module = lift(given.cubin, [given.entry], compiler.cache_dir)
        run_passes(module, {given.entry: given.launch}, passes)
        return next(iter(kernels(module))), given.launch

    return make


@pytest.fixture
def nest(lifted):
    """After these passes; with none given, after all that come before a layout."""

    def make(launch, passes=None):
        function, facts = lifted(launch)
        return nest_of(function, facts) if passes is None else through(passes, tidied(structured(function, facts)))

    return make


def before_and_after(kernel, *passes):
    return outline(kernel), outline(through(passes, kernel))


def count(kernel, kind):
    return sum(isinstance(op, kind) for op in kernel.walk())


@pytest.mark.parametrize(
    ("launch", "reason"),
    [
        (flat("tickets", 64, InOut(np.zeros(2, "i4")), InOut(np.zeros(64, "i4")), 64), "the result of an atomic"),
        (elementwise("polled", 64), "volatile accesses"),
        (elementwise("swapped", 64), "its threads work together"),
        (elementwise("asserted", 64), "it calls printf or assert"),
        (elementwise("scale", 1), "at most one of its threads"),
    ],
    ids=["atomic", "volatile", "shuffle", "assert", "one thread"],
)
def test_a_kernel_whose_threads_can_tell_where_the_others_run_is_refused(nest, launch, reason):
    with pytest.raises(LiftError, match=reason):
        nest(launch)


def test_threads_that_fail_the_bounds_check_are_trimmed(nest):
    kernel = nest(elementwise("scale", 100), ())
    assert before_and_after(kernel, TrimIndices()) == ("[128] when (load4 store4)", "[100] load4 store4")


def test_a_flat_index_is_taken_apart(nest):
    kernel = nest(elementwise("transpose", 7 * 11, 11), [TrimIndices()])
    assert before_and_after(kernel, UnflattenIndices()) == ("[77] load4 store4", "[11, 7] load4 store4")
    assert count(through([UnflattenIndices()], kernel), arith.DivUIOp) == 0


def test_the_interior_has_no_tests_for_the_edges(nest):
    kernel = nest(elementwise("smooth", 100))
    assert outline(interior(kernel)) == "[1:98] load4 load4 load4 store4"
    assert [count(each, arith.MinSIOp | arith.MaxSIOp) > 0 for each in (kernel, interior(kernel))] == [True, False]


@pytest.mark.parametrize(
    ("name", "divisor", "divisions"), [("quotients", 7, 1), ("quotients", -12, 1), ("quotients_of_quotients", 5, 2)]
)
def test_division_by_a_known_value_needs_no_reciprocal(lifted, name, divisor, divisions):
    launch = flat(name, 64, np.arange(64, dtype="i4"), Out(64, "i4"), 64, divisor)
    before, _ = lifted(launch, [kind for kind in RECOVERY if kind is not FoldDivision])
    after, _ = lifted(launch)
    assert [count(each, sass.Approximate) for each in (before, after)] == [divisions, 0]


def test_a_loop_is_counted_and_then_rerolled(nest):
    kernel = nest(by_rows("row_sums", 64, 64), [TrimIndices()])
    sixteen = " ".join(["load4"] * 16)
    before, after = before_and_after(kernel, CountLoops())
    assert before.startswith(f"[64] while ({sixteen}) when (")
    assert after == f"[64] repeat 4 ({sixteen}) store4"
    assert outline(through([CountLoops(), RerollLoops()], kernel)) == "[64] repeat 64 (load4) store4"


def test_a_loop_that_data_ends_is_not_counted(nest):
    assert outline(nest(by_rows("until_negative", 64, 64))).startswith("[64] while (")


def test_a_loop_whose_limit_is_loaded_is_counted(nest):
    kernel = nest(ragged(64, 100))
    assert "while" not in outline(kernel)
    assert len(spreadable_loops(kernel)) == 1


@pytest.mark.parametrize(
    ("launch", "loop"),
    [
        (one_turn(1 << 24), "repeat 256 ("),
        (one_turn(3 << 24), "while ("),
        (hopping("hops", 0xF0000000, 0x3779B97F), "while ("),
        (hopping("hops", 0xF0000000, 0x10000000), "repeat 1..16 ("),
        (hopping("hops", 0xF0000000, 0x10000001), "while ("),
        (hopping("hops_to_equal", 5, 0x3779B97F), "while ("),
        (hopping("hops_to_equal", 5, 3), "repeat 1.."),
        (flat("long_sums", 64, floats(64), Out(64, "f4"), 64, np.uint32(2**31 - 1)), f"repeat {2**31 - 1} ("),
        (flat("long_sums", 64, floats(64), Out(64, "f4"), 64, np.uint32(2**31)), "while ("),
    ],
    ids=[
        "one turn",
        "three turns",
        "wraps",
        "just fits",
        "just wraps",
        "wraps until equal",
        "small steps until equal",
        "the most trips",
        "too many trips",
    ],
)
def test_a_loop_is_counted_only_if_its_count_is_sure(nest, launch, loop):
    assert loop in outline(nest(launch))


def test_a_narrow_loaded_limit_is_not_taken_for_half_its_range(nest):
    kernel = nest(flat("short_rows", 64, floats(64, 4), np.full(64, 3, "u2"), Out(64, "f4"), 64, 4))
    assert [trips_of(kernel, op) for op in kernel.walk() if isinstance(op, Repeat)] == [4]


def test_triangular_loops_are_unrolled_together(nest):
    kernel = nest(flat("triangles", 64, floats(64, 169), InOut(floats(64, 169)), 64, 13))
    assert outline(kernel).count("repeat") > 1
    assert outline(through([UnrollShortLoops(128, 1200)], kernel)) == "[64] " + " ".join(["load4 store4"] * 91)


@pytest.mark.parametrize(
    ("is_one_array", "after"), [(False, "load4 load4 store4 store4"), (True, "load4 store4 load4 store4")]
)
def test_a_load_moves_ahead_of_a_store_that_cannot_touch_it(nest, is_one_array, after):
    x, y = InOut(floats(65)), InOut(floats(64))
    kernel = nest(flat("two_updates", 64, x, At(x, 1) if is_one_array else y, 64))
    assert before_and_after(kernel, AdvanceLoads(32)) == ("[64] load4 store4 load4 store4", f"[64] {after}")


def test_a_gather_is_unrolled_as_far_as_a_plain_load(nest):
    plain = nest(by_rows("row_sums", 64, 64))
    gather = nest(flat("gathered_sums", 64, floats(64), np.zeros((64, 64), "i4"), Out(64, "f4"), 64, 64))
    for kernel in (plain, gather):
        assert outline(UnrollLongLoops(16).apply(kernel)).startswith("[64] repeat 4 (")


def test_a_sum_in_memory_is_kept_in_a_register(nest):
    kernel = nest(by_rows("sums_in_memory", 64, 64), COUNTED)
    assert "store4)" in outline(kernel)
    assert outline(through([KeepSums(), RerollLoops()], kernel)) == "[64] load4 repeat 64 (load4) store4"


def test_a_sum_that_the_loop_may_read_stays_in_memory(nest):
    both = InOut(floats(64 * 64))
    assert "store4)" in outline(nest(flat("sums_in_memory", 64, both, At(both, 8), 2, 64)))


def test_a_short_loop_is_unrolled_and_its_steady_loads_leave_the_outer_one(nest):
    kernel = nest(flat("nearest", 64, floats(64, 32), floats(40, 32), Out(64, "f4"), 64, 40, 32))
    unrolled = through([UnrollShortLoops(32, 640)], kernel)
    row = " ".join(["load4"] * 32)
    assert outline(kernel) == "[64] repeat 40 (repeat 32 (load4 load4)) store4"
    assert before_and_after(unrolled, HoistInvariants()) == (
        f"[64] repeat 40 ({row} {row}) store4",
        f"[64] {row} repeat 40 ({row}) store4",
    )


def test_a_grid_stride_loop_becomes_one_axis(nest):
    kernel = nest(flat("strided", 128, floats(1024), Out(1024, "f4"), 1024))
    assert before_and_after(kernel, ParallelizeLoops()) == ("[128] repeat 8 (load4 store4)", "[1024] load4 store4")


def test_a_loop_whose_trips_read_each_others_stores_is_neither_parallel_nor_spread(nest):
    kernel = nest(by_rows("recurrence", 64, 85, writes_rows=True))
    assert "repeat" in outline(kernel)
    assert (ParallelizeLoops().apply(kernel), spreadable_loops(kernel)) == (kernel, {})


def test_opening_a_branch_takes_its_arithmetic_off_the_chain(nest):
    kernel = nest(by_rows("positive_roots", 64, 64))
    opened = through([OpenBranches(), RerollLoops()], kernel)
    (before,), (after,) = (spreadable_loops(each).values() for each in (kernel, opened))
    has_root = [any(count(op, sass.Approximate) for op in phases.chain) for phases in (before, after)]
    assert has_root == [True, False]


def test_a_product_comes_down_to_its_one_trip(nest):
    assert outline(nest(product(50, 70, 32))) == "[70, 50] repeat 32 (load4 load4) store4"

"""Each pass on a few lines of MLIR, before and after."""

import re

import pytest
from xdsl.dialects import arith
from xdsl.parser import Parser

from pytest_gpuperf.model.facts import Constant, LaunchFacts, PointerFacts
from pytest_gpuperf.sass.dialect import context
from pytest_gpuperf.sass.passes.aliasing import MarkAliasing
from pytest_gpuperf.sass.passes.launch import FoldLaunch
from pytest_gpuperf.sass.passes.pipeline import run_passes
from pytest_gpuperf.sass.passes.pointers import RecoverPointers
from pytest_gpuperf.sass.passes.wide import RecoverWide
from pytest_gpuperf.sass.passes.widen import WidenLoads

P = "!sass.ptr"
TYPES = {"w": "i64", "p": P, "b": "i1"}  # by a name's first letter; all others are i32


def type_of(name):
    return TYPES.get(name[1], "i32")


def spelled(line):
    """`%x = load %p {...}` stands for the generic form of `sass.load`, in global memory."""
    match = re.fullmatch(r"\s*(?:(.*) = )?(\w+)((?: %[\w-]+)*)(?: \{(.*)\})?", line)
    if not match:
        return line
    results, name, operands, attributes = (match[1] or "").split(", "), match[2], match[3].split(), match[4]
    space = 'space = "global"' if name in ("load", "store", "atomic") else None
    types = f"({', '.join(map(type_of, operands))}) -> ({', '.join(type_of(r) for r in results if r)})"
    head = f"{match[1]} = " if match[1] else ""
    return f'{head}"sass.{name}"({", ".join(operands)}) {{{", ".join(filter(None, [space, attributes]))}}} : {types}'


def parsed(parameters, body):
    """`%c4` and `%w4` are the constant 4."""
    constants = sorted(set(re.findall(r"%[cw]-?\d+\b", body)))
    lines = [f"{name} = arith.constant {name[2:]} : {type_of(name)}" for name in constants]
    lines += map(spelled, body.splitlines())
    head = ", ".join(f"{name}: {type_of(name)}" for name in parameters.split())
    return Parser(context(), "\n".join([f"func.func @k({head}) {{", *lines, "func.return }"])).parse_module()


def outline(module):
    """With values numbered in order, and constants written where they are used."""
    module.verify()
    names, lines = {}, []
    for block in next(iter(module.ops)).body.blocks:
        names |= {argument: f"%{len(names) + at}" for at, argument in enumerate(block.args)}
        lines.append([str(argument.type) for argument in block.args])
        for op in block.ops:
            if not isinstance(op, arith.ConstantOp):
                names |= {result: f"%{len(names) + at}" for at, result in enumerate(op.results)}
                operands = [names.get(value) or str(value.owner.value) for value in op.operands]
                lines.append((op.name, operands, sorted(map(str, op.attributes.items()))))
    return lines


def check(kind, parameters, before, after=None, launch=None, new_parameters=None):
    module = parsed(parameters, before)
    run_passes(module, {"k": launch or LaunchFacts()}, [kind])
    assert outline(module) == outline(parsed(new_parameters or parameters, after or before)), str(module)


HALVES = """
    %low = arith.trunci %wa : i64 to i32
    %high = high %wa"""


def test_a_sum_with_a_carry_becomes_one_addition():
    before = f"""{HALVES}
        %sign = arith.shrsi %i, %c31 : i32
        %b = carry %low %i
        %sum = arith.addi %low, %i : i32
        %upper = add_high %sign %high %b
        %wsum = pack %sum %upper
        store %wsum %i"""
    after = """
        %wi = arith.extsi %i : i32 to i64
        %wsum = arith.addi %wa, %wi : i64
        store %wsum %i"""
    check(RecoverWide, "%wa %i", before, after)


def test_a_difference_with_a_borrow_becomes_one_subtraction():
    before = f"""{HALVES}
        %b = carry %low %i {{subtracts}}
        %rest = arith.subi %low, %i : i32
        %upper = add_high %high %c-1 %b
        %wrest = pack %rest %upper
        store %wrest %i"""
    after = """
        %wi = arith.extui %i : i32 to i64
        %wrest = arith.subi %wa, %wi : i64
        store %wrest %i"""
    check(RecoverWide, "%wa %i", before, after)


def test_a_carry_from_another_sum_is_left_alone():
    before = f"""{HALVES}
        %b = carry %low %c4
        %sum = arith.addi %low, %i : i32
        %upper = add_high %high %b
        %wsum = pack %sum %upper
        store %wsum %i"""
    check(RecoverWide, "%wa %i", before)


def test_two_words_that_go_round_a_loop_become_one_value():
    before = f"""{HALVES}
        cf.br ^loop(%low, %high : i32, i32)
    ^loop(%l: i32, %h: i32):
        %wat = pack %l %h
        store %wat %c0
        %b = carry %l %c4
        %l2 = arith.addi %l, %c4 : i32
        %h2 = add_high %h %b
        cf.cond_br %bmore, ^again, ^end
    ^again:
        cf.br ^loop(%l2, %h2 : i32, i32)
    ^end:"""
    after = """
        cf.br ^loop(%wa : i64)
    ^loop(%wat: i64):
        store %wat %c0
        %wnext = arith.addi %wat, %w4 : i64
        cf.cond_br %bmore, ^again, ^end
    ^again:
        cf.br ^loop(%wnext : i64)
    ^end:"""
    check(RecoverWide, "%wa %bmore", before, after)


def test_scalars_and_geometry_become_constants_and_decide_branches():
    before = """
        %threads = special {register = "ntid.x"}
        %x = special {register = "tid.x"}
        %y = special {register = "tid.y"}
        %size = arith.muli %threads, %n : i32
        %at = arith.addi %x, %y : i32
        %b = arith.cmpi slt, %n, %c1 : i32
        cf.cond_br %b, ^skip, ^work
    ^skip:
        func.return
    ^work:
        store %wa %at %size"""
    after = """
        %x = special {register = "tid.x", limit = 64 : i64}
        cf.br ^work
    ^work:
        store %wa %x %c192"""
    check(
        FoldLaunch,
        "%wa %n",
        before,
        after,
        LaunchFacts(block=(64, 1, 1), constants=(Constant(1, (3).to_bytes(4, "little")),)),
    )


def test_an_address_becomes_a_parameter_and_an_offset():
    before = """
        %wat = arith.addi %wi, %wa : i64
        %wother = arith.select %b, %wat, %wa : i64
        store %wother %c0"""
    after = f"""
        %pat = offset %pa %wi
        %pother = arith.select %b, %pat, %pa : {P}
        store %pother %c0"""
    check(RecoverPointers, "%wa %wi %b", before, after, LaunchFacts(pointers=(PointerFacts(0, 0),)), "%pa %wi %b")


def test_a_difference_of_two_pointers_is_a_number_that_a_pointer_can_move_by():
    before = """
        %wend = arith.addi %wa, %wi : i64
        %wlength = arith.subi %wend, %wa : i64
        %wat = arith.addi %wend, %wlength : i64
        store %wat %c0"""
    module = parsed("%wa %wi", before)
    run_passes(module, {"k": LaunchFacts(pointers=(PointerFacts(0, 0),))}, [RecoverPointers])
    *_, offset, store, _ = next(iter(module.ops)).body.block.ops
    assert store.operands[0] is offset.results[0]
    assert [str(operand.type) for operand in offset.operands] == [P, "i64"]


def test_a_choice_between_a_pointer_and_a_number_stays_an_integer():
    before = """
        %wat = arith.select %b, %wa, %wi : i64
        store %wat %c0"""
    after = "%wa = to_integer %pa" + before
    check(RecoverPointers, "%wa %wi %b", before, after, LaunchFacts(pointers=(PointerFacts(0, 0),)), "%pa %wi %b")


COPY = """
    %x = load %pa{}
    store %pb %x{}"""
APART, SAME = (
    LaunchFacts(pointers=(PointerFacts(0, 0), PointerFacts(1, 1))),
    LaunchFacts(pointers=(PointerFacts(0, 0), PointerFacts(1, 0))),
)


@pytest.mark.parametrize(
    ("launch", "marks"),
    [
        (APART, (" {buffer = 0, read_only}", " {buffer = 1}")),
        (SAME, (" {buffer = 0}", " {buffer = 0}")),
        (LaunchFacts(pointers=(PointerFacts(0, None), PointerFacts(1, None))), ("", "")),
    ],
    ids=["apart", "one buffer twice", "not known"],
)
def test_a_load_is_read_only_if_nothing_writes_its_buffer(launch, marks):
    check(MarkAliasing, "%pa %pb", COPY.format("", ""), COPY.format(*marks), launch)


@pytest.mark.parametrize(("is_input", "marks"), [(False, " {buffer = 0}"), (True, " {buffer = 0, read_only}")])
def test_a_store_to_an_unknown_address_may_change_anything_but_an_input(is_input, marks):
    body, launch = "%x = load %pa{}\nstore %wb %x", LaunchFacts(pointers=(PointerFacts(0, 0, is_read_only=is_input),))
    check(MarkAliasing, "%pa %wb", body.format(""), body.format(marks), launch)


def test_nothing_is_marked_if_one_pointer_may_reach_another_buffer():
    body = """
        %wa = to_integer %pa
        %wb = to_integer %pb
        %wgap = arith.subi %wa, %wb : i64
        %pat = offset %pb %wgap
        store %pat %c0
        %x = load %pa
        store %pb %x"""
    check(MarkAliasing, "%pa %pb", body, launch=APART)


ALIGNED = LaunchFacts(pointers=(PointerFacts(0, 0, alignment_bytes=256), PointerFacts(1, 1)))


def test_four_neighbours_become_one_load_where_the_first_stood():
    before = """
        %p4 = offset %pa %w4
        %p8 = offset %pa %w8
        %p12 = offset %p8 %w4
        %z = load %p8
        %x = load %pa
        %t = load %p12
        %y = load %p4
        store %pb %x %y %z %t"""
    after = """
        %p8 = offset %pa %w8
        %p0 = offset %p8 %w-8
        %x, %y, %z, %t = load %p0 {align = 16}
        store %pb %x %y %z %t"""
    check(WidenLoads, "%pa %pb", before, after, ALIGNED)


NEIGHBOURS = """
    %j = arith.muli %i, %c{step} : i32
    %k = arith.addi %j, %c1 : i32
    %wj = arith.extsi %j : i32 to i64
    %wk = arith.extsi %k : i32 to i64
    %wjb = arith.shli %wj, %w2 : i64
    %wkb = arith.shli %wk, %w2 : i64
    %pj = offset %pa %wjb
    %pk = offset %pa %wkb
    %x = load %pj {{buffer = 0}}
    {between}
    %y = load %pk {{buffer = 0}}
    store %pb %x %y"""


@pytest.mark.parametrize(
    ("step", "between", "loads"),
    [
        (2, "", 1),
        (2, "store %pb %i {buffer = 1}", 1),
        (3, "", 2),
        (2, "store %pa %i {buffer = 0}", 2),
        (2, "store %wjb %i", 2),
        (2, "barrier %c0", 2),
    ],
    ids=["aligned", "another buffer's store", "misaligned", "its own store", "an unknown store", "a barrier"],
)
def test_loads_are_joined_only_if_aligned_and_with_nothing_in_between(step, between, loads):
    module = parsed("%pa %pb %i", NEIGHBOURS.format(step=step, between=between))
    run_passes(module, {"k": ALIGNED}, [WidenLoads])
    assert str(module).count("sass.load") == loads


@pytest.mark.parametrize(("step", "is_joined"), [(16, True), (12, False)])
def test_a_loop_keeps_the_alignment_that_its_start_and_its_step_have(step, is_joined):
    body = f"""
        %pstart = offset %pa %w4
        cf.br ^loop(%pstart : {P})
    ^loop(%pat: {P}):
        %pbefore = offset %pat %w-4
        %x = load %pbefore
        %y = load %pat
        store %pb %x %y
        %pnext = offset %pat %w{step}
        cf.cond_br %b, ^again, ^end
    ^again:
        cf.br ^loop(%pnext : {P})
    ^end:"""
    module = parsed("%pa %pb %b", body)
    run_passes(module, {"k": ALIGNED}, [WidenLoads])
    assert str(module).count("sass.load") == (1 if is_joined else 2)

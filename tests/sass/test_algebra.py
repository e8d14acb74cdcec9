"""The arithmetic on indices, against Python's on every index."""

from itertools import product

from hypothesis import given
from hypothesis import strategies as st
from xdsl.dialects import arith
from xdsl.ir import Block

from pytest_gpuperf.sass.dialect import width
from pytest_gpuperf.sass.folding import relation_of, signed
from pytest_gpuperf.sass.nest.emitter import Emitter
from pytest_gpuperf.sass.nest.ops import Sum
from pytest_gpuperf.sass.nest.ranges import form_of, interval, known

BOX = (range(-3, 14), range(5))
ARITHMETIC = {
    arith.AddiOp: lambda a, b: a + b,
    arith.SubiOp: lambda a, b: a - b,
    arith.MuliOp: lambda a, b: a * b,
    arith.AndIOp: lambda a, b: a & b,
    arith.OrIOp: lambda a, b: a | b,
    arith.XOrIOp: lambda a, b: a ^ b,
    arith.MinSIOp: min,
    arith.MaxSIOp: max,
    arith.MinUIOp: lambda a, b: min(a % 2**32, b % 2**32),
}
BY_CONSTANT = {
    arith.DivUIOp: lambda a, b, bits=32: a % 2**bits // (b % 2**bits),
    arith.RemUIOp: lambda a, b: a % 2**32 % b,
    arith.ShLIOp: lambda a, b: a << b,
    arith.ShRSIOp: lambda a, b: a >> b,
    arith.ShRUIOp: lambda a, b: a % 2**32 >> b,
}
ORDERS = {"eq": int.__eq__, "ne": int.__ne__, "lt": int.__lt__, "le": int.__le__, "gt": int.__gt__, "ge": int.__ge__}

leaves = st.sampled_from(["x", "y", "x", "y", -1, 3, 8, 12, 2**31 - 5, -(2**31), 0x55555556])
expressions = st.recursive(
    leaves,
    lambda inner: (
        st.tuples(st.sampled_from(list(ARITHMETIC)), inner, inner)
        | st.tuples(st.sampled_from(list(BY_CONSTANT)), inner, st.sampled_from([1, 2, 3, 4, 6, 31]))
    ),
    max_leaves=6,
)


def wrapped(number, bits=32):
    return signed(number % 2**bits, bits)


def computed(expression, indices):
    if not isinstance(expression, tuple):
        return indices.get(expression, expression)
    kind, a, b = expression
    return wrapped((ARITHMETIC | BY_CONSTANT)[kind](computed(a, indices), computed(b, indices)))


def compared(relation, a, b):
    return ORDERS[relation[-2:]](*((a % 2**32, b % 2**32) if relation[0] == "u" else (a, b)))


def emitted(e, expression, indices):
    if not isinstance(expression, tuple):
        return indices[expression] if expression in indices else e.constant(expression)
    kind, a, b = expression
    return e.binary(kind, emitted(e, a, indices), emitted(e, b, indices))


def evaluated(value, given_values):
    if value in given_values or known(value) is not None:
        return given_values.get(value, known(value))
    op, bits = value.owner, width(value.type)
    operands = [evaluated(operand, given_values) for operand in op.operands]
    if isinstance(op, Sum):
        form = form_of(value)
        return wrapped(form.constant + sum(map(int.__mul__, form.terms.values(), operands)), bits)
    if isinstance(op, arith.CmpiOp):
        return -compared(relation_of(op.properties), *operands)
    if isinstance(op, arith.DivUIOp):
        return wrapped(BY_CONSTANT[arith.DivUIOp](*operands, bits), bits)
    if isinstance(op, arith.SelectOp):
        return operands[1] if operands[0] else operands[2]
    return wrapped((ARITHMETIC | BY_CONSTANT)[type(op)](*operands), bits)


def in_a_nest(write):
    """What `write` gives, and its values at each point of the box."""
    e, made = Emitter(Block()), []
    e.parallel(BOX, lambda indices: made.extend([indices, write(e, dict(zip("xy", indices, strict=True)))]))
    indices, value = made
    return value, [evaluated(value, dict(zip(indices, point, strict=True))) for point in product(*BOX)]


def at_each_point(expression):
    return [computed(expression, {"x": x, "y": y}) for x, y in product(*BOX)]


@given(expressions)
def test_an_index_keeps_its_values_and_lies_in_its_interval(expression):
    value, got = in_a_nest(lambda e, indices: emitted(e, expression, indices))
    assert got == at_each_point(expression)
    assert interval(value).low <= min(got) <= max(got) <= interval(value).high


@given(st.sampled_from(arith.CMPI_COMPARISON_OPERATIONS), expressions, expressions)
def test_a_comparison_keeps_its_answers(relation, a, b):
    _, got = in_a_nest(lambda e, indices: e.compare(relation, emitted(e, a, indices), emitted(e, b, indices)))
    wanted = [compared(relation, *pair) for pair in zip(at_each_point(a), at_each_point(b), strict=True)]
    assert list(map(bool, got)) == wanted


def test_a_row_and_a_column_come_back_out_of_their_flat_index():
    flat = arith.AddiOp, (arith.MuliOp, (arith.AddiOp, "x", 3), 12), "y"
    column, _ = in_a_nest(lambda e, indices: emitted(e, (arith.RemUIOp, flat, 6), indices))
    assert column is column.block.args[1]

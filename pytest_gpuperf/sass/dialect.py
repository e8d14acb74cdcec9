"""The `sass` dialect: what a GPU thread does that `arith`, `math` and `cf` cannot say.

Settings are attributes. An operation with `guarded` takes a last operand of type i1, and where that is false it does
nothing and its results are undefined. `at` is the address of the instruction that an operation came from.
"""

from functools import lru_cache
from typing import Any

from xdsl.context import Context
from xdsl.dialects import arith, builtin, cf, func, math
from xdsl.dialects.builtin import IntegerAttr, StringAttr, UnitAttr, VectorType, i64
from xdsl.ir import Attribute, Dialect, Operation, ParametrizedAttribute, SSAValue, TypeAttribute
from xdsl.irdl import IRDLOperation, irdl_attr_definition, irdl_op_definition, var_operand_def, var_result_def

Value = SSAValue[Any]
Setting = str | int | bool | None


@irdl_attr_definition
class PointerType(ParametrizedAttribute, TypeAttribute):
    """An address that is known to derive from a parameter."""

    name = "sass.ptr"


@irdl_attr_definition
class AggregateType(ParametrizedAttribute, TypeAttribute):
    """A parameter that is no single number. `sass.load` reads it."""

    name = "sass.aggregate"


POINTER, AGGREGATE = PointerType(), AggregateType()
F16X2, BF16X2 = VectorType(builtin.f16, [2]), VectorType(builtin.bf16, [2])


class SassOp(IRDLOperation):
    inputs = var_operand_def()
    outputs = var_result_def()


class Effect(SassOp):
    """Kept even if its results are not used, unless it is marked `removable`."""


class Collective(Effect):
    """Waits for the lanes in the mask that is its first operand."""


@irdl_op_definition
class Pack(SassOp):
    """The i64 with these low and high words."""

    name = "sass.pack"


@irdl_op_definition
class High(SassOp):
    """The high word of an i64."""

    name = "sass.high"


@irdl_op_definition
class Reinterpret(SassOp):
    """`arith.bitcast` between a word and a pair of halves."""

    name = "sass.reinterpret"


@irdl_op_definition
class Carry(SassOp):
    """Whether adding two words carries; with `subtracts`, whether subtracting them does not borrow."""

    name = "sass.carry"


@irdl_op_definition
class AddHigh(SassOp):
    """The sum of some words and of the carries from a lower word."""

    name = "sass.add_high"


@irdl_op_definition
class Permute(SassOp):
    """PTX's `prmt`: four bytes of two words, chosen by a third."""

    name = "sass.permute"


@irdl_op_definition
class ReverseBits(SassOp):
    name = "sass.reverse_bits"


@irdl_op_definition
class Dot(SassOp):
    """PTX's `dp4a`, with `types` such as "s32.u32"."""

    name = "sass.dot"


@irdl_op_definition
class Float(SassOp):
    """An `operation` (add, mul, fma, div, min, max, neg, abs) with its `rounding`, `ftz`, `sat`, `relu` and `nan`.

    A product with an `exponent` is multiplied by that power of two before it is rounded.
    """

    name = "sass.float"


@irdl_op_definition
class CompareFlushed(SassOp):
    """`arith.cmpf` with a `relation`, where subnormal numbers count as zero."""

    name = "sass.compare_flushed"


@irdl_op_definition
class Approximate(SassOp):
    """A `function` of the special function unit. `refined` marks a first guess on the way to an exact result."""

    name = "sass.approximate"


@irdl_op_definition
class Convert(SassOp):
    """PTX's `cvt` from `source` to `target`, with `rounding`, `integral`, `ftz`, `relu` and `satfinite`.

    Two operands fill a pair. A pair of 8-bit floats is an i16.
    """

    name = "sass.convert"


@irdl_op_definition
class Special(SassOp):
    """A `register` of PTX, such as "tid.x". It is below `limit`, if that is given."""

    name = "sass.special"


@irdl_op_definition
class AddressOf(SassOp):
    """The generic address of a `variable`, or of the start of the `space` "shared", "local" or "parameter"."""

    name = "sass.address_of"


@irdl_op_definition
class IsIn(SassOp):
    """Whether a generic address lies in `space`."""

    name = "sass.is_in"


@irdl_op_definition
class Offset(SassOp):
    """A pointer plus a number of bytes."""

    name = "sass.offset"


@irdl_op_definition
class ToInteger(SassOp):
    name = "sass.to_integer"


@irdl_op_definition
class Undefined(SassOp):
    """What a branch that was not taken leaves behind."""

    name = "sass.undefined"


@irdl_op_definition
class Unknown(SassOp):
    """A value that is not understood, for a `reason`. The kernel is refused if anything depends on it."""

    name = "sass.unknown"


@irdl_op_definition
class OutOfRange(SassOp):
    """FCHK: whether a quotient needs the slow path. None is left after `idioms`."""

    name = "sass.out_of_range"


@irdl_op_definition
class FastPath(Effect):
    """Stands where the branch to a division's slow path was, and takes its condition. None is left after `idioms`."""

    name = "sass.fast_path"


@irdl_op_definition
class Load(Effect):
    """From an address in `space`: global, generic, shared, local, constant (of a `bank`) or parameter.

    A parameter's address is the aggregate and an offset. `scope` makes an access strong, and `cache` and `prefetch`
    are hints. The passes add `align`, `read_only`, and the `buffer` that no other buffer's accesses overlap. Their own
    accesses to shared memory are `staged`, and so known not to be volatile.
    """

    name = "sass.load"


@irdl_op_definition
class Store(Effect):
    name = "sass.store"


@irdl_op_definition
class Atomic(Effect):
    """An `operation` of PTX's `atom`, on a `type`."""

    name = "sass.atomic"


@irdl_op_definition
class Copy(Effect):
    """PTX's `cp.async` of `size` bytes, to a shared address from a global one.

    The third operand says whether to copy, or how many bytes. The rest are zeros.
    """

    name = "sass.copy"


@irdl_op_definition
class BulkCopy(Effect):
    """PTX's `cp.async.bulk` to the space `target` from the space `source`. Takes their addresses and a size in bytes.

    A copy to shared memory then takes its mbarrier, and if it `multicasts` the mask of the blocks. A `hinted` one takes
    a cache policy last. In a cluster, the top byte of a shared target's address, or an mbarrier's, is a block's rank.
    """

    name = "sass.bulk_copy"


@irdl_op_definition
class TensorCopy(Effect):
    """PTX's `cp.async.bulk.tensor` of a tile, to the space `target`.

    Takes the addresses of the tile and of its tensor map, a coordinate for each of the `axes`, and what a bulk copy
    takes after its size.
    """

    name = "sass.tensor_copy"


@irdl_op_definition
class CommitCopies(Effect):
    """Ends a group of a thread's copies, or of its `bulk` copies to global memory."""

    name = "sass.commit_copies"


@irdl_op_definition
class WaitForCopies(Effect):
    """Until at most `pending` of those groups are left."""

    name = "sass.wait_for_copies"


@irdl_op_definition
class InitMbarrier(Effect):
    """Takes its address and the arrivals in each phase."""

    name = "sass.init_mbarrier"


@irdl_op_definition
class InvalidateMbarrier(Effect):
    name = "sass.invalidate_mbarrier"


@irdl_op_definition
class Arrive(Effect):
    """At an mbarrier, which may be `remote`. Takes a count of arrivals if it `arrives`, or of bytes if it `expects`.

    With both, it is one arrival. It `completes` bytes that were expected, or `drops` out of later phases. Its result,
    if any, has the phase in its top bit.
    """

    name = "sass.arrive"


@irdl_op_definition
class ArriveAfterCopies(Effect):
    """PTX's `cp.async.mbarrier.arrive`. One that is `extra` holds the phase back, but is none of its arrivals."""

    name = "sass.arrive_after_copies"


@irdl_op_definition
class TestPhase(Effect):
    """Whether an mbarrier has left the phase with this parity. One that `tries` may wait for a while."""

    name = "sass.test_phase"


@irdl_op_definition
class Order(Effect):
    """A PTX `instruction` that only orders, waits or hints, such as a fence or a sleep. `$0` is its first operand."""

    name = "sass.order"


@irdl_op_definition
class Time(Effect):
    """PTX's `%globaltimer`. It may decide when a thread sleeps, as in `cuda::barrier`, but is never stored."""

    name = "sass.time"


@irdl_op_definition
class Prefetch(Effect):
    """Of a global address, into a cache `level`."""

    name = "sass.prefetch"


@irdl_op_definition
class Trap(Effect):
    name = "sass.trap"


@irdl_op_definition
class Call(Effect):
    """Of the driver's `function` vprintf or __assertfail."""

    name = "sass.call"


@irdl_op_definition
class Barrier(Effect):
    """Takes its number, maybe a count of threads, and with a `reduction` a predicate. `arrives` does not wait."""

    name = "sass.barrier"


@irdl_op_definition
class ClusterBarrier(Effect):
    """One half of PTX's `barrier.cluster`: it `arrives`, or else waits."""

    name = "sass.cluster_barrier"


@irdl_op_definition
class ActiveMask(Effect):
    name = "sass.active_mask"


@irdl_op_definition
class Yield(Effect):
    """Only on the way to the CPU: lets the warp's other lanes catch up, or with `spins` lets any thread run."""

    name = "sass.yield"


@irdl_op_definition
class SyncWarp(Collective):
    """It is `unasked` in a kernel whose source has no such instruction: ptxas adds some to gather a warp again."""

    name = "sass.sync_warp"


@irdl_op_definition
class Shuffle(Collective):
    """PTX's `shfl.sync` in a `mode`."""

    name = "sass.shuffle"


@irdl_op_definition
class Vote(Collective):
    """PTX's `vote.sync` in a `mode`."""

    name = "sass.vote"


@irdl_op_definition
class Elect(Collective):
    """PTX's `elect.sync`: the lane that is chosen, and whether it is this one."""

    name = "sass.elect"


@irdl_op_definition
class Match(Collective):
    """PTX's `match.any.sync`."""

    name = "sass.match"


@irdl_op_definition
class Reduce(Collective):
    """PTX's `redux.sync` with an `operation`, on a `type`."""

    name = "sass.reduce"


@irdl_op_definition
class LoadMatrices(Collective):
    """PTX's `ldmatrix`, maybe `transposed`."""

    name = "sass.load_matrices"


@irdl_op_definition
class StoreMatrices(Collective):
    """PTX's `stmatrix`, likewise."""

    name = "sass.store_matrices"


@irdl_op_definition
class Transpose(Collective):
    """PTX's `movmatrix`."""

    name = "sass.transpose"


@irdl_op_definition
class MultiplyMatrices(Collective):
    """PTX's `mma.sync` of `rows`, 8 columns and a `depth`, on the registers of A, B and C.

    Their types are `a_type`, `b_type` and `sums`. With `satfinite`, integers do not wrap.
    """

    name = "sass.multiply_matrices"


@irdl_op_definition
class MultiplyTiles(Collective):
    """PTX's `wgmma` of 64 rows, `columns` and a `depth`, with the types and `satfinite` of `mma.sync`.

    Takes whether to add C, the descriptor of B, that of A or its four words if `a_in_registers`, and the words of C.
    Each factor may be `negated` or `transposed`: those settings hold "a", "b" or "ab".
    """

    name = "sass.multiply_tiles"


@irdl_op_definition
class Pin(Effect):
    """Its operand, which no compiler may read earlier than here. `wgmma` writes its results after it has returned."""

    name = "sass.pin"


@irdl_op_definition
class Data(Effect):
    """In a module: a variable or a constant bank, with its `symbol`, `space`, `size` and `contents` in hexadecimal."""

    name = "sass.data"


def context() -> Context:
    """All that is needed to parse a lifted module."""
    operations = [v for v in globals().values() if isinstance(v, type) and issubclass(v, SassOp) and "name" in vars(v)]
    made = Context()
    for dialect in (builtin.Builtin, arith.Arith, cf.Cf, func.Func, math.Math):
        made.load_dialect(dialect)
    made.load_dialect(Dialect("sass", list(operations), [PointerType, AggregateType]))
    return made


@lru_cache(maxsize=1024, typed=True)
def _attribute(setting: str | int | bool) -> Attribute:
    if isinstance(setting, str):
        return StringAttr(setting)
    return UnitAttr() if setting is True else IntegerAttr(setting, i64)


def attributes(**settings: Setting) -> dict[str, Attribute]:
    """None and False are left out."""
    return {name: _attribute(value) for name, value in settings.items() if value is not None and value is not False}


def settings_of(op: Operation) -> dict[str, Setting]:
    """What `attributes` made its attributes from."""
    settings: dict[str, Setting] = {}
    for name, attribute in op.attributes.items():
        if isinstance(attribute, IntegerAttr):
            settings[name] = attribute.value.data
        else:
            settings[name] = attribute.data if isinstance(attribute, StringAttr) else True
    return settings


def text(op: Operation, name: str) -> str:
    found = op.attributes.get(name)
    return found.data if isinstance(found, StringAttr) else ""


def number(op: Operation, name: str, default: int = 0) -> int:
    found = op.attributes.get(name)
    return found.value.data if isinstance(found, IntegerAttr) else default


def integers(op: Operation, name: str) -> tuple[int, ...]:
    found = op.attributes.get(name)
    return tuple(found.get_values()) if isinstance(found, builtin.DenseArrayBase) else ()


def flag(op: Operation, name: str) -> bool:
    return name in op.attributes


def guard_of(op: Operation) -> Value | None:
    return op.operands[-1] if flag(op, "guarded") else None


def inputs_of(op: Operation) -> list[Value]:
    """Without the guard."""
    return list(op.operands)[: -1 if flag(op, "guarded") else None]


def width(kind: Attribute) -> int:
    """In bits."""
    if isinstance(kind, builtin.IntegerType):
        return int(kind.width.data)
    if isinstance(kind, VectorType | builtin.Float32Type):
        return 32
    return 16 if isinstance(kind, builtin.Float16Type | builtin.BFloat16Type) else 64

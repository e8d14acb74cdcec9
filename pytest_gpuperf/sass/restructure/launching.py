"""What the passes that lay a nest over threads share: numbering, the new launch, and arrays in shared memory."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.dialects.builtin import DenseArrayBase, i32
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute

from pytest_gpuperf.sass import dialect as sass
from pytest_gpuperf.sass.builder import integer_type
from pytest_gpuperf.sass.dialect import Value, width
from pytest_gpuperf.sass.nest.copier import Copier
from pytest_gpuperf.sass.nest.emitter import Emitter
from pytest_gpuperf.sass.nest.memory import WIDEST_BYTES

WORD_BYTES = 4
VECTOR_WORDS = WIDEST_BYTES // WORD_BYTES
BANKS = 32  # of shared memory, each a word wide
MOST_THREADS = (1 << 31) - 1  # that a 32-bit index can number
MOST_SHARED_BYTES = 48 * 1024  # that a kernel can have without asking at its launch


def coordinates(e: Emitter, number: Value, sizes: Sequence[int]) -> list[Value]:
    """Of a number that counts through a box, along its first axis first. They are in the box whatever it is."""
    found = []
    for size in sizes:
        number, own = e.divided(number, size)
        found.append(own)
    return found


def lead_first(lead: int, axes: int) -> list[int]:
    """The axes in the order in which a block's threads are numbered."""
    return sorted(range(axes), key=lambda axis: axis != lead)


def block_name(threads: Sequence[int], lead: int) -> str:
    return "x".join(map(str, threads)) + (f" along axis {lead}" if lead else "")


def ceil_div(whole: int, size: int) -> int:
    return -(-whole // size)


def with_launch(copier: Copier, blocks: int, threads: int, **settings: sass.Setting) -> FuncOp:
    """The new kernel, for a grid and a block of one dimension."""
    kernel = copier.finished(blocks=blocks, threads=threads, **settings)
    kernel.attributes.pop("required_threads", None)
    kernel.attributes["max_threads"] = DenseArrayBase.from_list(i32, [threads, 1, 1])
    return kernel


def words_of(kind: Attribute) -> int:
    return math.ceil(width(kind) / 32)


@dataclass(frozen=True)
class SharedArray:
    """Of one value of the old kernel, in whole words."""

    e: Emitter
    start: Value  # in bytes
    kind: Attribute

    def _address(self, position: Value) -> Value:
        return self.e.linear((self.start, 1), (position, WORD_BYTES * words_of(self.kind)))

    def put(self, position: Value, value: Value) -> None:
        e, bits = self.e, self.e.bits(value)
        words = [e.low(bits), e.high(bits)] if words_of(self.kind) == 2 else [e.resize(bits, i32)]
        e.effect(sass.Store, [self._address(position), *words], (), sass.attributes(space="shared", staged=True))

    def get(self, position: Value) -> Value:
        e, kinds = self.e, [i32] * words_of(self.kind)
        words = e.effect(sass.Load, [self._address(position)], kinds, sass.attributes(space="shared", staged=True))
        bits = e.pack(*words) if words[1:] else e.resize(words[0], integer_type(width(self.kind)))
        return e.bitcast(bits, self.kind)

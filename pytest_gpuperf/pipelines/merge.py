"""Lets one thread block do the work of several, so that a value they all load is loaded once.

In a matrix product, blocks side by side read the same rows of A, and blocks above each other the
same columns of B. A merged thread runs the same thread of each of its blocks in lock step: whatever
depends on the block's index along an axis is repeated along that axis, and the rest is done once.
Each result still comes from the same operations in the same order.

This needs independent threads that take the same path. The exception is a bounds check ahead of all
loops and memory accesses: where the copies disagree there, the thread runs them one after another.
"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import product

from pytest_gpuperf.model.steps import Dim3
from pytest_gpuperf.pipelines.statements import AXES, Body, Statement, independent_body

Axes = frozenset[int]

_FACTORS = (1, 2, 4)
_MOST_COPIES = 16
# Merging costs registers and parallelism, so each doubling must cut the loads by this much.
_GAIN_PER_DOUBLING = 1.15
# A load in a loop counts this many times, for each level.
_LOOP_WEIGHT = 16
# Past this, ptxas takes seconds, and the code outgrows the instruction cache.
MOST_STATEMENTS = 8000


class Merger:
    def __init__(self, body: Body, grid: Dim3) -> None:
        self._body, self._grid = body, grid
        self._axes: dict[str, Axes] = defaultdict(frozenset)  # which block indices a register depends on
        for statement in body.statements:
            if statement.geometry and statement.geometry[1] == "ctaid":
                self._axes[statement.geometry[0]] |= {statement.geometry[2]}
        changed = True
        while changed:
            changed = False
            for statement in body.statements:
                axes = self._depends_on(statement)
                for register in statement.written:
                    changed |= self._axes[register] != axes
                    self._axes[register] = axes
        self._statements, self._divergent = Counter(map(self._depends_on, body.statements)), self._divergent_axes()
        self._merged: dict[Dim3, str] = {}

    def _depends_on(self, statement: Statement) -> Axes:
        return frozenset().union(*(self._axes[register] for register in statement.registers))

    def _copies(self, statement: Statement, factors: Dim3) -> list[tuple[int, ...]]:
        axes = self._depends_on(statement)
        return list(product(*(range(factor if axis in axes else 1) for axis, factor in enumerate(factors))))

    def _divergent_axes(self) -> Axes:
        """Those along which blocks may part ways after it is too late to start again."""
        statements = self._body.statements
        starts = [loop.start for loop in self._body.loops]
        starts += [at for at, statement in enumerate(statements) if statement.touches_memory]
        late_branches = [statement for statement in statements[min(starts, default=0) :] if statement.branch_to]
        return frozenset().union(*map(self._depends_on, late_branches))

    def factors(self, offered: Sequence[int]) -> list[list[int]]:
        """For each axis, those of `offered` by which it can be merged."""
        return [
            [factor for factor in offered if size % factor == 0 and (factor == 1 or axis not in self._divergent)]
            for axis, size in enumerate(self._grid)
        ]

    def statement_count(self, factors: Dim3) -> float:
        """After merging. Infinite if the grid or the kernel's branches rule these factors out."""
        is_valid = all(factor in valid for factor, valid in zip(factors, self.factors(factors), strict=True))
        return _copies_of(self._statements, factors) if is_valid else math.inf

    def allows(self, factors: Dim3) -> bool:
        return self.statement_count(factors) <= MOST_STATEMENTS

    def choices(self, fewest_blocks: int) -> list[Dim3]:
        """The factors that are worth merging by, best first."""
        loops, loads = self._body.loops, Counter[Axes]()
        for at, statement in enumerate(self._body.statements):
            if size := statement.loaded_bytes:
                loads[self._depends_on(statement)] += size * _LOOP_WEIGHT ** sum(at in loop for loop in loops)

        def cost(factors: Dim3) -> float:
            loaded = _copies_of(loads, factors)
            return float(loaded / math.prod(factors) * _GAIN_PER_DOUBLING ** math.log2(math.prod(factors)))

        xs, ys, zs = self.factors(_FACTORS)
        worthwhile = [
            factors
            for factors in product(xs, ys, zs)
            if math.prod(factors) <= min(_MOST_COPIES, math.prod(self._grid) // fewest_blocks)
            and cost(factors) < cost((1, 1, 1))
            and self.allows(factors)
        ]
        # Among equals, prefer y: what neighbours in x share tends to be a broadcast, which is cheap anyway.
        return sorted(worthwhile, key=lambda factors: (cost(factors), factors))

    def merged(self, factors: Dim3) -> str:
        """The kernel, for a grid that is smaller by `factors`."""
        if factors not in self._merged:
            self._merged[factors] = self._write(factors)
        return self._merged[factors]

    def _write(self, factors: Dim3) -> str:
        body = self._body
        suffixes = ["", *map(_suffix, product(*map(range, factors)))]
        lines = [f".reg {kind} {prefix}{s}<{count}>;" for kind, prefix, count in body.declarations for s in suffixes]
        lines += [".reg .pred %parted, %differs;", ".reg .b32 %copy, %within;"]
        lines += [line for statement in body.statements for line in self._in_lock_step(statement, factors)]
        if any(statement.guard and len(self._copies(statement, factors)) > 1 for statement in body.statements):
            lines += self._one_after_another(factors)
        return "\n".join([body.head, "{", *lines, "}"])

    def _for_copy(self, text: str, copy: tuple[int, ...]) -> str:
        def rename(register: re.Match[str]) -> str:
            own = tuple(index if axis in self._axes[register[0]] else 0 for axis, index in enumerate(copy))
            return register[1] + _suffix(own) + register[2]

        return self._body.register.sub(rename, text)

    def _geometry(self, read: tuple[str, str, int], factors: Dim3, within: str) -> str:
        """A read of the block's index or the grid's size, as the original launch would answer it."""
        target, which, axis = read
        if which == "nctaid":
            return f"mov.u32 {target}, {self._grid[axis]};"
        return f"mov.u32 {target}, %ctaid.{AXES[axis]}; mad.lo.u32 {target}, {target}, {factors[axis]}, {within};"

    def _in_lock_step(self, statement: Statement, factors: Dim3) -> Iterator[str]:
        first, *others = copies = self._copies(statement, factors)
        if statement.label:
            yield f"{statement.label}_merged:"
        elif statement.branch_to:
            if statement.guard and others:
                yield "mov.pred %parted, 0;"
                for copy in others:
                    both = ", ".join(self._for_copy(statement.guard, each) for each in (first, copy))
                    yield f"xor.pred %differs, {both}; or.pred %parted, %parted, %differs;"
                yield "@%parted bra $L_one_after_another;"
            yield self._for_copy(statement.text.replace(statement.branch_to, f"{statement.branch_to}_merged"), first)
        else:
            for copy in copies:
                read = statement.geometry
                text = self._geometry(read, factors, str(copy[read[2]])) if read else statement.text
                yield self._for_copy(text, copy)

    def _one_after_another(self, factors: Dim3) -> Iterator[str]:
        yield from ("ret;", "$L_one_after_another:", "mov.u32 %copy, 0;", "$L_next_copy:", '.pragma "nounroll";')
        for statement in self._body.statements:
            if read := statement.geometry:
                yield f"div.u32 %within, %copy, {math.prod(factors[: read[2]])};"
                yield f"rem.u32 %within, %within, {factors[read[2]]};"
                yield self._geometry(read, factors, "%within")
            else:
                yield "bra $L_copy_done;" if re.match(r"ret\b", statement.text) else statement.text
        yield from ("$L_copy_done:", "add.u32 %copy, %copy, 1;", f"setp.lt.u32 %parted, %copy, {math.prod(factors)};")
        yield from ("@%parted bra $L_next_copy;", "ret;")


@lru_cache(maxsize=64)
def merger_for(kernel: str, grid: Dim3) -> Merger | None:
    """A search comes back to the same PTX many times."""
    body = independent_body(kernel)
    return Merger(body, grid) if body else None


def _copies_of(counts: Mapping[Axes, int], factors: Dim3) -> int:
    return sum(count * math.prod(factors[axis] for axis in axes) for axes, count in counts.items())


def _suffix(copy: tuple[int, ...]) -> str:
    return f"_{'_'.join(map(str, copy))}_"

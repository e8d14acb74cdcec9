"""From a kernel's instructions to a function in MLIR."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from xdsl.dialects import cf, func
from xdsl.dialects.builtin import DenseArrayBase, ModuleOp, i1, i32
from xdsl.ir import Block, Region

from pytest_gpuperf.errors import LiftError
from pytest_gpuperf.model.steps import Dim3
from pytest_gpuperf.sass import dialect as sass
from pytest_gpuperf.sass.banks import Banks, parameter_type
from pytest_gpuperf.sass.builder import Builder
from pytest_gpuperf.sass.families import meaning_of
from pytest_gpuperf.sass.flow import END, INDIRECT_BRANCHES, START, Node, Place, slow_division, split
from pytest_gpuperf.sass.idioms import replace_idioms
from pytest_gpuperf.sass.image import Image, read_image
from pytest_gpuperf.sass.instructions import INSTRUCTION_BYTES
from pytest_gpuperf.sass.machine import ALL_LANES, MASK, Machine
from pytest_gpuperf.sass.registers import Join, Registers, merged, passed_values
from pytest_gpuperf.toolchain.cubin import MAX_THREADS, REQNTID


class _Lifter:
    def __init__(self, image: Image, data: dict[str, sass.Data]) -> None:
        self._image, self._nodes = image, split(image)
        entry = Block(arg_types=[parameter_type(span) for span in image.parameters])
        self.region, self._b = Region(entry), Builder(entry)
        self._banks = Banks(image, self._b, entry, data)
        self._edge_counts = Counter([START, *(target for node in self._nodes.values() for target in node.targets)])
        self._joins: dict[Place, Join] = {}
        self._arrivals: dict[Place, tuple[Block, Registers]] = {}
        self._arrive(START, entry, Registers({MASK: self._b.constant(ALL_LANES)}))

    def _new_block(self) -> Block:
        self.region.add_block(block := Block())
        return block

    def _arrive(self, place: Place, block: Block, registers: Registers) -> None:
        """From the end of `block`, which has no terminator yet. With no other way in, the code goes on in it."""
        if place == END:
            block.add_op(func.ReturnOp())
        elif self._edge_counts[place] == 1:
            self._arrivals[place] = block, registers.copy()
        else:
            self._joins.setdefault(place, Join(Block())).edges.append((block, registers))

    def run(self) -> None:
        for place in self._nodes:
            if place in self._joins:
                join = self._joins[place]
                self.region.add_block(join.block)
                self._lift(place, join.block, merged(join, is_complete=len(join.edges) == self._edge_counts[place]))
            elif place != END:
                self._lift(place, *self._arrivals.pop(place))
        passed = passed_values(list(self._joins.values()), self._b)
        for join in self._joins.values():
            for edge, _ in join.edges:
                edge.add_op(cf.BranchOp.create(operands=passed[edge], successors=[join.block]))

    def _lift(self, place: Place, block: Block, registers: Registers) -> None:
        node, m = self._nodes[place], Machine(self._b.move_to(block), self._banks, registers)
        m.caller = place[1] - INSTRUCTION_BYTES if place[1:] else None
        for instruction in node.body:
            if m.begin(instruction):
                meaning_of(instruction)(m)
                m.end()
        if node.last:
            m.begin(node.last)
            if node.last.opcode == "BPT":
                m.effect(sass.Trap, ())
            if node.last.opcode == "RET" and m.caller in self._image.synchronising:
                m.write(MASK, m.b.constant(ALL_LANES))  # the mask was for this call alone
            m.guard = None
        *tested, fallback = self._ways(m, node)
        for condition, target in tested:
            taken, onward = self._new_block(), self._new_block()
            block.add_op(cf.ConditionalBranchOp(condition, taken, (), onward, ()))
            self._arrive(target, taken, registers)
            block = onward
        self._arrive(fallback[1], block, registers)

    def _ways(self, m: Machine, node: Node) -> Sequence[tuple[sass.Value, Place]]:
        """The first whose condition holds is taken, else the last."""
        b, always = m.b, m.b.constant(1, i1)
        if node.last and node.last.opcode in INDIRECT_BRANCHES:
            register, offset = m.operands(2)
            address = b.add(m.word(register), m.number(offset) + node.last.address + INSTRUCTION_BYTES)
            return [(b.compare("eq", address, target[0]), target) for target in node.targets]
        condition = always
        for operand in node.conditions:
            condition = b.and_(condition, m.predicate(operand))
        if not node.conditions:
            return [(always, node.targets[0])]
        ways = list(zip((condition, b.not_(condition)), node.targets, strict=True))
        for (is_slow, target), fast in zip(ways, ways[::-1], strict=True):
            if flushing := slow_division(self._image, target):
                m.effect(sass.FastPath, [is_slow], ftz=flushing == "ftz")
                return [fast]
        return ways


def lift_image(image: Image, data: dict[str, sass.Data]) -> func.FuncOp:
    if image.needs_cluster and not image.cluster:
        raise LiftError("it runs in clusters")
    if patched := image.cubin.relocations.get(f".text.{image.entry}"):
        at = min(patch.offset for patch in patched) // INSTRUCTION_BYTES
        raise image.instructions[at].refusal("the loader changes this instruction")
    lifter = _Lifter(image, data)
    lifter.run()
    function = func.FuncOp(image.entry, (lifter.region.blocks[0].arg_types, ()), lifter.region)
    function.attributes |= sass.attributes(
        shared_base=image.shared_base,
        shared_bytes=image.cubin.shared_bytes(image.entry),
        local_bytes=image.local_bytes,
        parameters_at=image.parameters[0].start if image.parameters else None,
    )
    arrays = {
        "parameter_offsets": [span.start - image.parameters[0].start for span in image.parameters],
        "parameter_sizes": [len(span) for span in image.parameters],
        "max_threads": image.cubin.block_attribute(image.entry, MAX_THREADS),
        "required_threads": image.cubin.block_attribute(image.entry, REQNTID),
    }
    function.attributes |= {name: DenseArrayBase.from_list(i32, list(v)) for name, v in arrays.items() if v}
    replace_idioms(function, image)
    return function


def lift(
    cubin: bytes,
    entries: Sequence[str],
    cache_dir: Path,
    *,
    host_sets_constants: bool = False,
    cluster: Dim3 | None = None,
) -> ModuleOp:
    """Kernels of one module share its variables. Raises LiftError, naming the instruction that is not understood."""
    data: dict[str, sass.Data] = {}
    functions = []
    for entry in dict.fromkeys(entries):
        try:
            image = read_image(cubin, entry, cache_dir)
            image = replace(image, host_sets_constants=host_sets_constants, cluster=cluster)
            functions.append(lift_image(image, data))
        except LiftError as error:
            raise LiftError(f"{entry} cannot be lifted: {error}") from None
    return ModuleOp([*data.values(), *functions])

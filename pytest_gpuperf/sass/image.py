"""What a cubin says about one kernel: its instructions, parameters, constants and variables."""

import struct
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from pytest_gpuperf.errors import CompileError, LiftError
from pytest_gpuperf.model.steps import Dim3
from pytest_gpuperf.sass.generations import Generation, generation_of
from pytest_gpuperf.sass.instructions import Instruction, read_instructions, section_of
from pytest_gpuperf.sass.lane_loops import LaneLoop, lane_loops
from pytest_gpuperf.toolchain import cubin as elf
from pytest_gpuperf.toolchain.elf import Relocation, Symbol
from pytest_gpuperf.toolchain.sass import disassemble

_NO_REGISTER = 0xFFFFFFFF
USER_BANK = 3  # of `__constant__` variables
ADDRESS_BANK = 4  # the loader fills it with the addresses of variables and of the driver's functions


@dataclass(frozen=True)
class Image:
    cubin: elf.Cubin
    entry: str
    instructions: list[Instruction]
    host_sets_constants: bool = False  # then the cubin does not tell what `USER_BANK` holds
    cluster: Dim3 | None = None  # of the launch that it is lifted for

    @property
    def generation(self) -> Generation:
        return generation_of(self.cubin.sm)

    @cached_property
    def parameters(self) -> list[range]:
        return self.cubin.parameters_in_bank(self.entry)

    @property
    def shared_base(self) -> int:
        """The address of the kernel's first byte of shared memory."""
        return self.cubin.reserved_shared_bytes

    @property
    def local_bytes(self) -> int:
        return -(-self.cubin.local_bytes(self.entry) // 16) * 16

    @property
    def needs_cluster(self) -> bool:
        return any(self.cubin.attribute(self.entry, each) for each in (elf.CTA_PER_CLUSTER, elf.EXPLICIT_CLUSTER))

    @cached_property
    def opcodes(self) -> frozenset[str]:
        return frozenset(instruction.opcode for instruction in self.instructions)

    @cached_property
    def lane_loops(self) -> dict[int, LaneLoop]:
        """By the address of each instruction in one."""
        return lane_loops(self.instructions)

    def _words(self, attribute: int) -> list[int]:
        return [word for (word,) in struct.iter_unpack("<I", b"".join(self.cubin.attribute(self.entry, attribute)))]

    @cached_property
    def synchronising(self) -> frozenset[int]:
        """The addresses of what `.sync` instructions became. In a converged warp, `__syncwarp` is a NOP."""
        return frozenset(self._words(elf.COOP_GROUP_INSTR_OFFSETS))

    @cached_property
    def warp_wide(self) -> frozenset[int]:
        """Those of them that are known to be for the whole warp."""
        if not self.generation.lists_whole_warps:
            return frozenset()
        pairs = zip(self._words(elf.COOP_GROUP_INSTR_OFFSETS), self._words(elf.COOP_GROUP_MASK_REGIDS), strict=False)
        return frozenset(address for address, register in pairs if register == _NO_REGISTER)

    @cached_property
    def branch_targets(self) -> dict[int, list[int]]:
        """Of each indirect branch, by its address."""
        words, targets = self._words(elf.INDIRECT_BRANCH_TARGETS), {}
        while len(words) >= 3:
            targets[words[0]], words = list(dict.fromkeys(words[3 : 3 + words[2]])), words[3 + words[2] :]
        return targets

    def bank(self, number: int) -> tuple[str, bytes] | None:
        """A name that is unique in the cubin, and the contents, unless they hold addresses."""
        for name in (f".nv.constant{number}.{self.entry}", f".nv.constant{number}"):
            if (data := self.cubin.section(name)) and not self.cubin.relocations.get(name):
                return name.removeprefix(".nv."), data
        return None

    def address_slot(self, offset: int) -> Relocation | None:
        slots = self.cubin.relocations.get(f".nv.constant{ADDRESS_BANK}", [])
        return next((slot for slot in slots if slot.offset <= offset < slot.offset + 8), None)

    def initial_value(self, symbol: Symbol) -> bytes | None:
        """Of a variable in global memory, unless it holds addresses. Empty for all zeros."""
        is_global = (symbol.section or "").startswith(".nv.global")
        return self.cubin.initial_value(symbol) if is_global else None


def listing_of(data: bytes, entry: str, cache_dir: Path) -> str:
    try:
        return section_of(disassemble(data, entry, cache_dir), entry)
    except CompileError as error:
        raise LiftError(str(error)) from None


def read_image(data: bytes, entry: str, cache_dir: Path) -> Image:
    cubin = elf.read_cubin(data)
    generation_of(cubin.sm)  # which refuses an unknown one before it is disassembled
    return Image(cubin, entry, read_instructions(listing_of(data, entry, cache_dir), cubin.section(f".text.{entry}")))

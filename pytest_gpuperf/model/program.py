"""What a pipeline makes, a device runs and a baseline stores."""

import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from pytest_gpuperf.model.arguments import Address, Argument
from pytest_gpuperf.model.buffers import Buffer, Role
from pytest_gpuperf.model.hashing import short_hash
from pytest_gpuperf.model.steps import Code, Copy, Fill, HostCall, KernelLaunch, MemoryStep, Step, Variable, known_total

# As `captured_from`, for a launch that a test made with no call of the fixture.
FROM_A_TEST = "<test>"


@dataclass(frozen=True)
class Program:
    steps: tuple[Step, ...]  # in order, and timed together
    buffers: tuple[Buffer, ...]  # in order of first use
    setup: tuple[MemoryStep, ...] = ()  # before every run, and outside its time
    captured_from: str | None = None  # the name of the callable that queued these steps

    @classmethod
    def of(cls, steps: Iterable[Step], buffers: Iterable[Buffer], setup: Iterable[MemoryStep] = ()) -> "Program":
        """Buffers that no step names come last."""
        steps, setup = tuple(steps), tuple(setup)
        by_name = {buffer.name: buffer for buffer in buffers}
        used = [name for step in (*steps, *setup) for name in step.buffer_names]
        in_order = dict.fromkeys([*used, *by_name])
        return cls(steps, tuple(by_name[name] for name in in_order), setup)

    def rebound(self, bound: Mapping[str, Buffer]) -> "Program":
        """On other buffers, given by the names of its own."""
        names = {old: buffer.name for old, buffer in bound.items()}
        steps = [step.renamed(names) for step in self.steps]
        setup = [step.renamed(names) for step in self.setup]
        program = Program.of(steps, [bound[buffer.name] for buffer in self.buffers], setup)
        return replace(program, captured_from=self.captured_from)

    def with_codes(self, replacements: Mapping[Code, Code]) -> "Program":
        steps = list(self.steps)
        for position, step in enumerate(steps):
            if isinstance(step, KernelLaunch) and step.code in replacements:
                steps[position] = replace(step, code=replacements[step.code])
        return replace(self, steps=tuple(steps))

    @cached_property
    def launches(self) -> list[KernelLaunch]:
        return [step for step in self.steps if isinstance(step, KernelLaunch)]

    @cached_property
    def copies(self) -> list[Copy]:
        return [step for step in (*self.setup, *self.steps) if isinstance(step, Copy)]

    @property
    def variables(self) -> list[Variable]:
        """Those that the host sets."""
        targets = [step.target for step in (*self.setup, *self.steps) if isinstance(step, Fill | Copy)]
        return [target for target in targets if isinstance(target, Variable)]

    @property
    def arguments(self) -> list[Argument]:
        """All that the host hands to the device: the launches' own, then those that it copies there."""
        passed = [argument for launch in self.launches for argument in launch.call.arguments]
        return passed + [copy.source for copy in self.copies if isinstance(copy.source, Argument)]

    @property
    def has_tensor_maps(self) -> bool:
        return any(pointer.tiling for argument in self.arguments for pointer in argument.pointers)

    @property
    def host_call(self) -> HostCall | None:
        return next((step for step in self.steps if isinstance(step, HostCall)), None)

    @property
    def is_replayable(self) -> bool:
        """Whether its own bytes are enough to run it: in another process, or in a later run."""
        return self.host_call is None

    @property
    def callable_name(self) -> str | None:
        return self.host_call.name if self.host_call else self.captured_from

    @property
    def is_of_callable(self) -> bool:
        """Whether it calls Python or was captured from a call, and so may depend on what no test spells out."""
        return self.callable_name is not None

    @property
    def preparation(self) -> list[MemoryStep]:
        """All that comes before a run, but for putting back what each InOut held."""
        fills = [Fill(Address(buffer.name), buffer.fill, buffer.size_bytes) for buffer in self.buffers if buffer.fill]
        return [*fills, *self.setup]

    @property
    def is_repeatable(self) -> bool:
        """Whether it can run many times in one graph, each run leaving the next just what the first had."""
        if not self.is_replayable or any(buffer.is_restored or buffer.is_working_memory for buffer in self.buffers):
            return False
        # Only a constant keeps its value, as no kernel can write to it.
        only_constants = all(isinstance(step.target, Variable) and step.target.is_constant for step in self.setup)
        return only_constants and len(self.steps) == len(self.launches)

    @cached_property
    def fingerprint(self) -> str:
        """Equal for programs that run the same code in the same way, whatever the names and values."""
        numbers = {buffer.name: index for index, buffer in enumerate(self.buffers)}
        steps = [step.identity(numbers) for step in self.steps if not isinstance(step, HostCall)]
        buffers = [(str(buffer.role), buffer.layout, buffer.fill) for buffer in self.buffers]
        setup = [step.identity(numbers) for step in self.setup]
        return short_hash((steps, buffers, *setup))

    @property
    def outline(self) -> list[object]:
        """Equal for two captures of the same work, whose fingerprints differ by what lay in their structs' padding."""
        sizes = [step.size_bytes for step in self.steps if isinstance(step, Fill | Copy)]
        return [*(launch.outline for launch in self.launches), *sizes]

    @property
    def steady_fingerprint(self) -> str:
        """As `fingerprint`, but the same for each capture of a call."""
        return short_hash(self.outline) if self.captured_from else self.fingerprint

    @property
    def lacks_code(self) -> bool:
        """Whether it was stored, and some of its binaries are not loaded."""
        return any(launch.code.absent for launch in self.launches)

    @property
    def stored_identity(self) -> object:
        """All that a baseline keeps of it, but for the names of its kernels and arrays."""
        return self.fingerprint, self.checksums, self.callable_name

    @cached_property
    def key(self) -> str:
        """Equal for programs that also use the same buffers, so that running one stands for both."""
        parts: list[object] = [self.fingerprint, [buffer.name for buffer in self.buffers]]
        if self.host_call:  # nothing shows whether two callables do the same
            parts.append(self.host_call.variant)
        for variable in self.variables:
            # A code hash does not tell two variables with the same initial value apart.
            parts.append((variable.symbol, zlib.crc32(self.launches[variable.launch].code.cubin)))
        return short_hash(tuple(parts))

    @property
    def checksums(self) -> list[str | None]:
        return [buffer.checksum for buffer in self.buffers]

    @property
    def array_bytes(self) -> int:
        """The least that a run moves, if it reads each input and writes each output once."""
        passes = {Role.INPUT: 1, Role.OUT: 1, Role.INOUT: 2, Role.SCRATCH: 0, Role.STATE: 0}
        return sum(buffer.size_bytes * passes[buffer.role] for buffer in self.buffers)

    @property
    def codes(self) -> list[Code]:
        """Each kernel once, however often it is launched."""
        by_hash = {launch.code.code_hash: launch.code for launch in self.launches}
        return list(by_hash.values())

    @property
    def code_hash(self) -> str | None:
        """None, as are the figures below, for a program that has no machine code."""
        hashes = [code.code_hash for code in self.codes]
        if len(hashes) > 1:
            return short_hash(hashes)
        return hashes[0] if hashes else None

    @property
    def registers(self) -> int | None:
        return max((code.registers for code in self.codes), default=None)

    @property
    def spill_store_bytes(self) -> int | None:
        return known_total(code.spill_store_bytes for code in self.codes)

    @property
    def spill_load_bytes(self) -> int | None:
        return known_total(code.spill_load_bytes for code in self.codes)

    @property
    def spill_bytes(self) -> int | None:
        return known_total(code.spill_bytes for code in self.codes)

    @property
    def local_bytes(self) -> int | None:
        return known_total(code.local_bytes for code in self.codes)

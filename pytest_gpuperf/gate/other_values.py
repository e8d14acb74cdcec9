"""Finds outputs that are kept from an earlier call, by running once more with other values at the same addresses.

No reference knows those values, and they may lack what a kernel relies on. So the only fault is an output that keeps
its very bytes, even on zeros, while a *witness* gives other results.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache

from pytest_gpuperf.devices.protocol import Bench
from pytest_gpuperf.errors import DeviceFaultError, InputError
from pytest_gpuperf.gate.checker import Checker, Finding
from pytest_gpuperf.gate.comparisons import BuildUnderTest
from pytest_gpuperf.model.array_types import Bytes
from pytest_gpuperf.model.buffers import Role
from pytest_gpuperf.model.other_values import shrinking_of
from pytest_gpuperf.model.program import Program
from pytest_gpuperf.pipelines import VENDOR
from pytest_gpuperf.subjects.builds import Build
from pytest_gpuperf.verdicts import Verdict

_NOTHING_MOVED = "no output changed when its inputs were made a quarter smaller, so a result that it kept could pass"


def _float_inputs(program: Program) -> set[str]:
    given = [buffer for buffer in program.buffers if buffer.role in (Role.INPUT, Role.INOUT)]
    return {buffer.name for buffer in given if buffer.size_bytes and shrinking_of(buffer.dtype)}


def _witnesses(plan: BuildUnderTest, plans: Sequence[BuildUnderTest]) -> dict[str, Program]:
    """Those that can run in the worker."""
    others = {"the stored binary": plan.stand_in} | {other.name: other.program for other in plans}
    return {name: other for name, other in others.items() if other.is_replayable and other.key != plan.program.key}


class OtherValues:
    def __init__(self, checker: Checker, contents: Mapping[str, Bytes]) -> None:
        self._checker, self._contents = checker, contents
        self._examined: set[str] = set()

    @property
    def _bench(self) -> Bench:
        assert isinstance(self._checker.bench, Bench)
        return self._checker.bench

    def examine(self, plans: Sequence[BuildUnderTest], findings: Mapping[str, Finding]) -> dict[str, Finding]:
        """Each of the vendor's builds, once. Our pipelines know no values."""
        vendors = [plan for plan in plans if plan.build.pipeline == VENDOR]
        updated = {}
        for plan in vendors:
            key = plan.program.key
            if key not in self._examined:
                self._examined.add(key)
                with suppress(DeviceFaultError, InputError):  # it relies on the test's values, if only for a shape
                    updated[key] = self._examine(plan.build, _witnesses(plan, vendors), findings[key])
        return updated

    def _examine(self, build: Build, witnesses: Mapping[str, Program], finding: Finding) -> Finding:
        subject = build.called or build.program
        inputs = _float_inputs(subject)
        unmoved = self._unmoved_outputs(build, inputs) if inputs else set()
        if not unmoved:
            return finding
        unmoved_by_zeros = cache(lambda: self._unmoved_outputs(build, inputs, by_zeros=True))
        for witness, outputs in self._outputs_of(subject, witnesses, inputs):
            for name in sorted(unmoved & outputs.keys()):
                if not self._checker.examine_run({name: outputs[name]}).failure:
                    continue
                # A mask of the larger half rightly stays, and a witness that is told the threshold gives another.
                unmoved &= unmoved_by_zeros()
                if name in unmoved:
                    problem = (
                        f"`{name}` stays the same when the inputs get other values at the same addresses, but "
                        f"{witness} gives other results for those. Is a result kept from an earlier call?"
                    )
                    return replace(finding, failure=Verdict.WRONG, problems=(problem,))
        has_moved = any(buffer.is_output and buffer.name not in unmoved for buffer in subject.buffers)
        return finding if has_moved else replace(finding, notes=(*finding.notes, _NOTHING_MOVED))

    def _unmoved_outputs(self, build: Build, inputs: Collection[str], *, by_zeros: bool = False) -> set[str]:
        """A fault in pytest's process cannot be undone, so a callable's launches are tried in the worker first."""
        unmoved: set[str] = set()
        if launches := build.program if build.program.is_replayable else build.unused_replay:
            unmoved = self._bench.unmoved_outputs(launches, inputs, by_zeros=by_zeros)
            if not unmoved:
                return unmoved
        # A replay holds any number that the host worked out from the test's values, so only the call itself can tell.
        return self._bench.unmoved_outputs(build.called, inputs, by_zeros=by_zeros) if build.called else unmoved

    def _outputs_of(
        self, subject: Program, witnesses: Mapping[str, Program], inputs: Collection[str]
    ) -> Iterator[tuple[str, Mapping[str, Bytes]]]:
        """Each witness's, on the other values. The first is the subject itself, on copies of its inputs."""
        originals = {f"copy of {name}": name for name in inputs}
        self._bench.add({copy: self._contents[name] for copy, name in originals.items()})
        buffers = {buffer.name: buffer for buffer in subject.buffers}
        buffers |= {name: replace(buffers[name], name=copy) for copy, name in originals.items()}
        for witness, program in {"a run at new addresses": subject.rebound(buffers), **witnesses}.items():
            with suppress(DeviceFaultError, InputError):  # as when the copies do not fit
                outputs = self._bench.outputs_on_other_values(program, [*inputs, *originals])
                yield witness, {originals.get(name, name): data for name, data in outputs.items()}

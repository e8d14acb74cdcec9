"""One call of the fixture, as a search sees it. Several share a search if they are to share a recipe."""

import inspect
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

from pytest_gpuperf.files import decode
from pytest_gpuperf.gate.build import Built
from pytest_gpuperf.gate.expect import Expectation, expectations, initial_values
from pytest_gpuperf.gate.request import Request
from pytest_gpuperf.model.array_types import Bytes
from pytest_gpuperf.model.hashing import short_hash
from pytest_gpuperf.model.program import Program
from pytest_gpuperf.pipelines import VENDOR, pipeline_named
from pytest_gpuperf.subjects.captured import builder_of
from pytest_gpuperf.subjects.jobs import BuildContext
from pytest_gpuperf.subjects.limits import check_launchable
from pytest_gpuperf.subjects.recipes import Builder
from pytest_gpuperf.toolchain.preprocess import users_spans
from pytest_gpuperf.toolchain.units import SourceUnit, TritonUnit
from pytest_gpuperf.workload.binding import MAIN


@dataclass(frozen=True)
class Subject:
    request: Request
    builder: Builder
    prefix: str  # of its buffers' names, which keeps them apart from other subjects' on one bench
    vendor: Program
    expected: dict[str, Expectation]

    @classmethod
    def of(cls, request: Request, context: BuildContext, memory_bytes: int, prefix: str) -> "Subject":
        launches = request.subjects.launches[MAIN]
        workload, jobs = context.jobs({MAIN: launches}, memory_bytes)
        vendor = pipeline_named(VENDOR).build(jobs[MAIN]).program
        check_launchable(vendor, context.hardware)
        expected = {prefix + name: e for name, e in expectations(request, workload, will_run=True).items()}
        builder = Builder(context, workload, jobs[MAIN], request.subjects.tunable, launches)
        return cls(request, builder, prefix, _prefixed(vendor, prefix), expected)

    @classmethod
    def of_captured(cls, built: Built, context: BuildContext) -> "Subject":
        vendor = built.builds[0].program
        return cls(built.request, builder_of(vendor, built.workload, context), "", vendor, dict(built.expectations))

    def placed(self, program: Program) -> Program:
        return _prefixed(program, self.prefix)

    def contents(self, instead: Mapping[str, Bytes]) -> dict[str, Bytes]:
        return {self.prefix + name: data for name, data in {**self.builder.workload.contents, **instead}.items()}

    def expected_on(self, instead: Mapping[str, Bytes]) -> dict[str, Expectation]:
        """The reference holds only for the test's own values."""
        if not instead:
            return self.expected
        contents, expected = self.contents(instead), {}
        for name, expectation in self.expected.items():
            initial = initial_values(expectation.output, contents.get(name))
            expected[name] = replace(expectation, reference=None, initial=initial)
        return expected

    @property
    def identity(self) -> str:
        """Equal as long as earlier trials' results still hold, whatever the machine and the checkout's place."""
        request, units = self.request, [unit for unit in self.builder.job.units if isinstance(unit, SourceUnit)]
        # The vendor's code shows neither what an edit means to other settings, nor what other macros would compile.
        words = [
            w for u in units for start, end in users_spans(u.source.text) for w in u.source.text[start:end].split()
        ]
        words += [unit.toolkit + unit.identity for unit in self.builder.job.units if isinstance(unit, TritonUnit)]
        if tunable := self.builder.tunable:
            words += [word for unit in units for word in (unit.given.text or "").split()]
            for file in (file for unit in units for file in unit.source.users_files):
                with suppress(OSError):
                    words += decode(file.read_bytes()).split()
            with suppress(OSError, TypeError):
                words += inspect.getsource(tunable.function).split()
        tolerances = [expectation.tolerance for expectation in self.expected.values()]
        return short_hash((self.vendor.steady_fingerprint, self.vendor.checksums, request.cache, tolerances, words))


def _prefixed(program: Program, prefix: str) -> Program:
    return program.rebound({buffer.name: replace(buffer, name=prefix + buffer.name) for buffer in program.buffers})

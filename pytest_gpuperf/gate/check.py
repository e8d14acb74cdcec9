"""The second stage: whether each of today's builds gives the right results."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from pytest_gpuperf.devices.protocol import Bench, Sanitized
from pytest_gpuperf.errors import InputError, UncheckedError
from pytest_gpuperf.gate.blind_spots import blind_spots
from pytest_gpuperf.gate.build import Built
from pytest_gpuperf.gate.checker import Checker, Finding
from pytest_gpuperf.model.program import Program
from pytest_gpuperf.settings import Settings
from pytest_gpuperf.subjects.builds import Build
from pytest_gpuperf.subjects.substitutes import Substitute
from pytest_gpuperf.verdicts import Verdict
from pytest_gpuperf.workload.arrays import Array


@dataclass(frozen=True)
class Checked:
    findings: Mapping[str, Finding]  # by the program's key
    unchecked: Mapping[str, str]  # why a program has no finding, likewise
    outputs: Mapping[str, Array]  # the vendor build's, if they are right and whole
    blind_spots: tuple[str, ...] = ()


def check(built: Built, checker: Checker, settings: Settings) -> Checked:
    programs = {build.program.key: build.program for build in built.builds}
    findings: dict[str, Finding] = {}
    unchecked: dict[str, str] = {}
    substitutes = {build.program.key: build.substitute for build in built.builds if build.substitute}
    for key, program in programs.items():
        try:
            findings[key] = (
                _of_substitute(substitutes[key], checker) if key in substitutes else checker.examine(program)
            )
        except UncheckedError as error:
            unchecked[key] = str(error)
    for build in built.builds:
        finding = findings.get(build.program.key)
        if finding and not finding.failure:
            findings[build.program.key] = _with_alternatives(finding, build, checker)
    if settings.sanitize and isinstance(checker.bench, Bench):
        findings |= _sanitized(checker.bench, list(programs.values()), findings, must_run=settings.strict)

    vendor = findings.get(built.builds[0].program.key)
    is_whole = vendor is not None and vendor.blocks is None
    has_passed = vendor is not None and vendor.failure is None
    outputs = checker.vendor_outputs if is_whole else {}
    spots = tuple(blind_spots(built.expectations, outputs)) if has_passed else ()
    return Checked(findings, unchecked, outputs, spots)


def _of_substitute(substitute: Substitute, checker: Checker) -> Finding:
    finding = checker.examine(substitute.program, substitute.doubt)
    return replace(finding, notes=(substitute.note, *finding.notes), arch=substitute.arch)


def _with_alternatives(finding: Finding, build: Build, checker: Checker) -> Finding:
    """The first that fails fails the build."""
    notes = finding.notes
    for other in build.alternatives:
        if other.program is None:
            notes += (f"{other.label} was not checked: {other.why_not_built}",)
        elif other.program.key != build.checked_program.key:
            try:
                found = checker.examine(other.program)
            except UncheckedError as error:
                notes += (f"{other.label} was not checked: {error}",)
                continue
            if found.failure:
                return finding.failing_as(found, other.label)
    return replace(finding, notes=notes)


def _sanitized(
    bench: Bench, programs: Sequence[Program], findings: Mapping[str, Finding], *, must_run: bool
) -> dict[str, Finding]:
    to_run = [program for program in programs if not findings[program.key].stalled]  # it would only stall for longer
    updated = {}
    for program, results in zip(to_run, bench.sanitize(to_run), strict=True):
        updated[program.key] = _with_results(findings[program.key], results, must_run=must_run)
    return updated


def _with_results(finding: Finding, results: Sequence[Sanitized], *, must_run: bool) -> Finding:
    if not results:
        return replace(finding, notes=(*finding.notes, "not sanitized, as it runs only in pytest's own process"))
    errors, warnings, gaps = [], [], []
    for result in results:
        if not result.ran:
            gaps.append(f"{result.tool} did not run: {result.text}")
        elif result.errors:
            noun = "error" if result.errors == 1 else "errors"
            errors.append(f"{result.tool} found {result.errors} {noun}:\n{result.text}")
        elif result.text:
            warnings.append(f"{result.tool} warns:\n{result.text}")
    if must_run and gaps and not (finding.failure or errors):
        raise InputError(f"{gaps[0]}\n--gpuperf-strict makes this a failure.")
    return replace(
        finding,
        failure=finding.failure or (Verdict.WRONG if errors else None),
        problems=(*finding.problems, *errors),
        sanitized=tuple(result.tool for result in results if result.ran),
        notes=(*warnings, *gaps),
    )

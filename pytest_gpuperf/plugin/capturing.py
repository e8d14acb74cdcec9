"""--gpuperf-capture: gates the matching kernels that a test launches, though it does not use the fixture."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace

import pytest

from pytest_gpuperf.capture.assembly import Assembler, Captured
from pytest_gpuperf.capture.launches import MOST_HELD_BYTES, MOST_LAUNCHES, SingleLaunch, kernel_name, matches
from pytest_gpuperf.devices.protocol import GpuDevice
from pytest_gpuperf.errors import CaptureError, InputError
from pytest_gpuperf.gate.launch_names import name_launches
from pytest_gpuperf.gate.request import Request
from pytest_gpuperf.gate.run import Gate
from pytest_gpuperf.gate.summarize import Outcome
from pytest_gpuperf.model.program import FROM_A_TEST
from pytest_gpuperf.model.steps import KernelLaunch
from pytest_gpuperf.pipelines import VENDOR
from pytest_gpuperf.plugin.call_log import CallLog
from pytest_gpuperf.report.next_step import failure_message
from pytest_gpuperf.stats import call_alpha
from pytest_gpuperf.subjects.given import Subjects
from pytest_gpuperf.toolchain.short_names import short_name
from pytest_gpuperf.verdicts import BROKEN, BuildReport, CallReport, Verdict


def _captured_or_why_not(launch: SingleLaunch) -> Captured | str:
    try:
        return Assembler(()).of_launch(launch.recording, FROM_A_TEST)
    except CaptureError as error:
        return str(error)


def _missed_kernels(pattern: str, stored: Mapping[str, KernelLaunch], launched: Iterable[str]) -> set[str]:
    expected = [launch.code.entry for launch in stored.values() if matches(pattern, launch.code.entry)]
    return set(map(kernel_name, expected)) - set(map(kernel_name, launched))


def _replaced(missed: set[str], stored: Mapping[str, KernelLaunch], launches: Sequence[SingleLaunch]) -> dict[str, str]:
    """A single new kernel faces a single one that is gone. Where there are more, some may have been fused or split."""
    known = {kernel_name(launch.code.entry) for launch in stored.values()}
    added = {launch.kernel for launch in launches} - known
    return dict(zip(added, missed, strict=True)) if len(added) == len(missed) == 1 else {}


def _named(
    launches: Sequence[SingleLaunch], stored: Mapping[str, KernelLaunch], former: Mapping[str, str]
) -> list[tuple[str, Captured | str]]:
    assembled = list(map(_captured_or_why_not, launches))
    today = []
    for launch, captured in zip(launches, assembled, strict=True):
        kernel = former.get(launch.kernel, launch.kernel)
        today.append((kernel, captured.program.launches[0] if isinstance(captured, Captured) else None))
    return list(zip(name_launches(today, stored), assembled, strict=True))


class CapturedTest:
    def __init__(
        self,
        gate: Gate,
        gpu: GpuDevice,
        log: CallLog,
        tests: int,
        rerun: Sequence[str],
        tune: Callable[[Request], Request] | None,
    ) -> None:
        self._gate, self._gpu, self._log = gate, gpu, log
        self._tests, self._rerun, self._tune = tests, rerun, tune

    @contextmanager
    def gating(self, pattern: str) -> Iterator[None]:
        """Around the test's body. Its launches are gated only if it passes."""
        try:
            with self._gpu.collecting(pattern) as collector:
                yield
        except CaptureError as error:
            raise InputError(f"--gpuperf-capture cannot work, as {error}") from None
        self._log.kernels_seen = sorted(set(map(short_name, collector.entries)))
        if collector.left_out:
            self._log.remarks.append(
                f"{self._log.test} has {collector.left_out} more launches that match, past the limit of "
                f"{MOST_LAUNCHES} launches or {MOST_HELD_BYTES >> 30} GiB for a test"
            )
        stored = self._gate.baselines.stored_launches(self._log.test, self._gpu.hardware)
        missed = _missed_kernels(pattern, stored, collector.entries)
        failures = self._warn_of(missed)
        former = {} if self._gate.settings.update else _replaced(missed, stored, collector.launches)
        for name, captured in _named(collector.launches, stored, former):
            self._log.names.append(name)
            if isinstance(captured, Captured):
                outcome = self._judge(name, captured)
            else:
                outcome = self._not_captured(name, captured)
            self._log.add(self._gpu.hardware, outcome, is_first_device=True)
            if outcome.has_failed:
                failures.append(failure_message(outcome.report, self._rerun))
        if failures:
            pytest.fail("\n".join(failures), pytrace=False)

    def _warn_of(self, missed: Collection[str]) -> list[str]:
        """A wrapper may have switched to a slower kernel that the pattern does not match. Returns the failures."""
        if not missed:
            return []
        warning = self._gate.baselines.kernels_not_launched(self._log.test, self._gpu.hardware, missed)
        self._log.remarks.append(warning)
        if self._gate.settings.strict and not self._gate.settings.accepts(self._log.test):
            return [f"{warning}\n--gpuperf-strict makes this warning a failure."]
        return []

    def _judge(self, name: str, captured: Captured) -> Outcome:
        broken = []
        for interpretation in captured.interpretations(self._gate.settings.cache_dir):
            outcome = self._run(name, interpretation)
            if outcome.report.builds[0].verdict not in BROKEN:
                return outcome
            broken.append(outcome)
        vendor = broken[0].report.builds[0]  # the test has passed, so the fault is the replay's
        untrusted = self._not_captured(name, f"its replay is {vendor.verdict}: {'; '.join(vendor.notes)}")
        return replace(untrusted, recorded=broken[0].recorded)

    def _run(self, name: str, captured: Captured) -> Outcome:
        request = Request(
            self._log.test,
            name,
            Subjects({}, captured=captured),
            threshold=self._gate.settings.threshold,
            alpha=call_alpha(self._tests, len(self._log.names)),
            reference=dict(captured.real_results.values()),
        )
        if self._tune:
            request = self._tune(request)
        return self._gate.run(request, self._gpu)

    def _not_captured(self, name: str, reason: str) -> Outcome:
        verdict, notes = Verdict.INCONCLUSIVE.value, (f"it was not captured, as {reason}",)
        row = BuildReport(VENDOR, verdict, failed=self._gate.settings.strict, notes=notes)
        return Outcome(CallReport(self._log.test, name, self._gpu.hardware.name, verdict, (row,)))
